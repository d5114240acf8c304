"""MXFP4 and the mixture-of-experts layer in fp64, and checkpoints to try them on."""

import torch
from oracle import BOUNDS, SLACK

import ridgeline as rl

BF16, E4M3 = torch.bfloat16, torch.float8_e4m3fn
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
PLAIN = {"alpha": 1, "limit": None, "linear_offset": 0}

# Activations by weights.
FORMATS = ["bf16_bf16", "bf16_mxfp4", "e4m3_e4m3", "e4m3_blocks", "e4m3_mxfp4"]


def bound_of(formats):
    return 6e-2 if formats.startswith("e4m3") else SLACK * BOUNDS[BF16]


def decode(w):
    codes = torch.stack([w.blocks & 15, w.blocks >> 4], -1).flatten(-2).long()
    values = torch.tensor(E2M1 + [-value for value in E2M1], dtype=torch.float64, device=codes.device)[codes]
    scales = (w.scales.double() - 127).exp2().masked_fill(w.scales == 255, torch.nan)
    return (values * scales[..., None]).flatten(-2)


def route(logits, top_k):
    ids = logits.sort(dim=-1, descending=True, stable=True).indices[..., :top_k].sort().values
    return ids, logits.double().gather(-1, ids).softmax(-1)


def draw_tokens(*shape, device):
    """Eighths that e4m3 holds exactly. The logits' sums are then exact too, so rounding cannot change the routing."""
    return (torch.randint(-15, 16, shape) / 8).to(device, BF16)


def draw_routing(*shape, experts, device):
    return torch.randint(experts, shape).to(device), torch.rand(shape).add(0.1).to(device)


def _draw_weights(kind, shape, device):
    """Weights and their scale, under which a product has about the size of its input."""
    size = shape[-1] ** -0.5
    if kind == "bf16":
        return (torch.randn(shape) * size).to(device, BF16), None
    if kind == "e4m3":
        return torch.randn(shape).to(E4M3).to(device), (torch.rand(shape[:2]).add(0.5) * size).to(device)
    if kind == "blocks":
        counts = shape[0], *(-(-extent // 128) for extent in shape[1:])
        return torch.randn(shape).to(E4M3).to(device), (torch.rand(counts).mul(2).add(0.2) * size).to(device)
    blocks = torch.randint(256, (*shape[:2], shape[2] // 32, 16), dtype=torch.uint8)
    scales = torch.randint(3, blocks.shape[:3]) + 124 + round(torch.tensor(size).log2().item())
    return rl.MXFP4(blocks.to(device), scales.to(device, torch.uint8)), None


def checkpoint(formats, device, experts=6, hidden=96, width=64, biases=True, **options):
    """rl.MoE's arguments, by name."""
    activations, kind = formats.split("_")
    w1, scale1 = _draw_weights(kind, (experts, 2 * hidden, width), device)
    w2, scale2 = _draw_weights(kind, (experts, width, hidden), device)

    def bias(*shape):
        return (torch.randint(-8, 9, shape) / 16).to(device, BF16) if biases else None

    return {
        "router_weight": (torch.randint(-2, 3, (experts, width)) / 16).to(device, BF16),
        "router_bias": bias(experts),
        "w1": w1,
        "b1": bias(experts, 2 * hidden),
        "w2": w2,
        "b2": bias(experts, width),
        "scale1": scale1,
        "scale2": scale2,
        "activation_dtype": E4M3 if activations == "e4m3" else None,
        **options,
    }


def _product(x, expert, w, scale, bias):
    if scale is not None and scale.dim() == 3:
        rows, columns = (torch.arange(extent, device=w.device) // 128 for extent in w.shape[1:])
        w, scale = {expert: w[expert].double() * scale[expert][rows][:, columns]}, None
    y = x @ (decode(rl.MXFP4(*(t[expert] for t in w))) if isinstance(w, rl.MXFP4) else w[expert].double()).T
    if scale is not None:
        y = y * (scale if scale.numel() == 1 else scale[expert])
    return y if bias is None else y + bias[expert]


def moe(layer, x, ids=None, weights=None):
    """`layer` is what checkpoint() gives."""
    layer = {"top_k": 4, "alpha": 1.702, "limit": 7, "linear_offset": 1, "gate_order": "interleaved", **layer}
    x = x.double()
    if ids is None:
        logits = _product(x, ..., layer["router_weight"], None, layer["router_bias"])
        ids, weights = route(logits.to(BF16), layer["top_k"])
    limit = layer["limit"] or torch.inf
    out = torch.zeros_like(x)
    for expert in range(len(layer["w1"].scales if isinstance(layer["w1"], rl.MXFP4) else layer["w1"])):
        chosen = (ids == expert).any(-1)
        h = _product(x[chosen], expert, layer["w1"], layer["scale1"], layer["b1"])
        gate, linear = h.chunk(2, -1) if layer["gate_order"] == "stacked" else (h[:, ::2], h[:, 1::2])
        gate, linear = gate.clamp(max=limit), linear.clamp(-limit, limit)
        hidden = gate * (layer["alpha"] * gate).sigmoid() * (linear + layer["linear_offset"])
        share = weights.double().where(ids == expert, 0).sum(-1, keepdim=True)
        out[chosen] += share[chosen] * _product(hidden, expert, layer["w2"], layer["scale2"], layer["b2"])
    return out
