"""The MoE cases' variants. Each is the whole layer, from the router to the weighted sum."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dynamo import maybe_mark_dynamic

from .._moe.layer import MoE
from .._mxfp4 import MXFP4
from .._ops.mxfp4 import dequantize_mxfp4
from .._timed import Case
from . import _liger_experts
from ._variants import Call, Function, Inputs, Variant, Variants, optional

OPS = {"moe", "moe_layer", "moe_train"}
_E4M3 = torch.float8_e4m3fn
_TRAINED = "x", "router_weight", "w1", "w2"


class _Layer(NamedTuple):
    top_k: int
    alpha: float
    limit: float
    linear_offset: float
    fp8: bool  # the activations


def _weight(inputs: Inputs, name: str) -> Tensor | MXFP4:
    scales = inputs.get(f"{name}'s scales")
    return inputs[name] if scales is None else MXFP4(inputs[name], scales)


def _ridgeline(layer: _Layer, inputs: Inputs) -> Call:
    module = MoE(
        inputs["router_weight"],
        inputs.get("router_bias"),
        _weight(inputs, "w1"),
        inputs.get("w1's bias"),
        _weight(inputs, "w2"),
        inputs.get("w2's bias"),
        top_k=layer.top_k,
        alpha=layer.alpha,
        limit=layer.limit,
        linear_offset=layer.linear_offset,
        activation_dtype=_E4M3 if layer.fp8 else torch.bfloat16,
        scale1=inputs.get("w1's scale"),
        scale2=inputs.get("w2's scale"),
    )
    return functools.partial(module, inputs["x"])


def _as_operand(rows: Tensor, fp8: bool) -> tuple[Tensor, Tensor | None]:
    """In fp8 each row is rounded under a power of two, as the reference rounds the tokens."""
    if not fp8:
        return rows.bfloat16(), None
    peak = rows.abs().amax(-1, keepdim=True).float().clamp(min=2.0**-100)
    scale = (peak.view(torch.int32) & 0x7F800000).view(torch.float32) / 128
    return (rows / scale).to(_E4M3), scale.squeeze(-1)


def _widened(inputs: Inputs, name: str, fp8: bool) -> tuple[Tensor, Tensor | None]:
    """[experts, in, out] in the activations' dtype, and in fp8 a scale for each output."""
    weight = _weight(inputs, name)
    if isinstance(weight, Tensor):
        scale = inputs.get(f"{name}'s scale")
        if scale is not None and scale.dim() == 3:
            raise NotImplementedError("torch's grouped product takes no block scales")
        return weight.mT, None if scale is None else scale.expand(weight.shape[:2]).contiguous()
    wide = dequantize_mxfp4(weight)
    if not fp8:
        return wide.mT, None
    scale = 2.0 ** (weight.scales.amax(-1).float() - 127 - 6)  # the largest code, 6, becomes 384
    return wide.div_(scale.bfloat16()[..., None]).to(_E4M3).mT, scale


def _product(a: tuple[Tensor, Tensor | None], w: tuple[Tensor, Tensor | None], ends: Tensor) -> Tensor:
    if a[1] is None or w[1] is None:
        return torch._grouped_mm(a[0], w[0], ends)
    return torch._scaled_grouped_mm(a[0], w[0], a[1], w[1], ends, out_dtype=torch.bfloat16, use_fast_accum=True)


def _route(logits: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    """Ids and weights. Ties go to the lower expert, as in the reference."""
    best, ids = (part[:, :top_k] for part in logits.sort(stable=True, descending=True))
    return ids, best.softmax(-1, dtype=torch.float32)


def _sorter(inputs: Inputs, top_k: int) -> Callable[[Tensor], tuple[Tensor, Tensor, Tensor, Tensor]]:
    """From the ids, it gives each sorted row's expert and slot, each slot's row, and each expert's end."""
    x = inputs["x"]
    every_expert = torch.arange(len(inputs["router_weight"]), dtype=torch.int16, device=x.device)
    every_row = torch.arange(len(x) * top_k, device=x.device)

    def sort(ids: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        experts, order = ids.short().flatten().sort()
        ends = torch.searchsorted(experts, every_expert, right=True, out_int32=True)
        return experts, order, torch.empty_like(order).scatter_(0, order, every_row).view(ids.shape), ends

    return sort


@functools.lru_cache(maxsize=1)
def _compiled_steps(layer: _Layer, sizes: tuple[int, ...]) -> tuple[Function, Function, Function]:
    """What lies round the two products, for a layer of these sizes and any number of tokens."""

    def gather(order: Tensor, x: Tensor) -> Any:
        return _as_operand(x[order // layer.top_k], layer.fp8)

    def activate(sums: Tensor, experts: Tensor, bias: Tensor | None) -> Any:
        both = sums.float() if bias is None else sums.float() + bias[experts.long()]
        gate, linear = both[:, 0::2].clamp(max=layer.limit), both[:, 1::2].clamp(-layer.limit, layer.limit)
        return _as_operand(gate * (layer.alpha * gate).sigmoid() * (linear + layer.linear_offset), layer.fp8)

    def combine(y: Tensor, places: Tensor, ids: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        total = torch.zeros((), device=y.device)
        for k in range(layer.top_k):
            chosen = y[places[:, k]].float()
            total = total + weights[:, k, None] * (chosen if bias is None else chosen + bias[ids[:, k]])
        return total.bfloat16()

    def for_any_tokens(step: Function, varying: int) -> Function:
        compiled = torch.compile(step, fullgraph=True)

        def call(*arguments: Any) -> Any:
            for tensor in arguments[:varying]:
                maybe_mark_dynamic(tensor, 0)
            return compiled(*arguments)

        return call

    torch.compiler.reset()
    return for_any_tokens(gather, 2), for_any_tokens(activate, 2), for_any_tokens(combine, 4)


def _grouped_mm(layer: _Layer, inputs: Inputs) -> Call:
    x, router, router_bias = inputs["x"], inputs["router_weight"], inputs.get("router_bias")
    if layer.fp8 and not x.is_cuda:
        raise NotImplementedError("torch has grouped fp8 products only on a card")
    gather, activate, combine = _compiled_steps(layer, (*inputs["w1"].shape, *inputs["w2"].shape))
    w1, w2 = (_widened(inputs, name, layer.fp8) for name in ("w1", "w2"))
    sort = _sorter(inputs, layer.top_k)

    def call() -> Any:
        # The logits are rounded once, or other experts would be chosen.
        logits = torch.mm(x, router.T, out_dtype=torch.float32) if x.is_cuda else x.float() @ router.T.float()
        logits = (logits if router_bias is None else logits + router_bias).bfloat16()
        ids, weights = _route(logits, layer.top_k)
        experts, order, places, ends = sort(ids)
        hidden = activate(_product(gather(order, x), w1, ends), experts, inputs.get("w1's bias"))
        return combine(_product(hidden, w2, ends), places, ids, weights, inputs.get("w2's bias"))

    return call


class _Permuted(torch.autograd.Function):
    """rows[order], whose gradient is a gather too. Autograd's own would add into zeros, which is far slower."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.save_for_backward(inverse)
        return rows[order]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient[ctx.saved_tensors[0]], None, None


def _grouped_mm_with_gradients(layer: _Layer, inputs: Inputs) -> Call:
    x, router, w1, w2 = (inputs[name] for name in _TRAINED)
    permuted: Function = _Permuted.apply
    sort = _sorter(inputs, layer.top_k)

    @torch.compile(fullgraph=True, dynamic=False)
    def gather(x: Tensor, order: Tensor, places: Tensor) -> Any:
        return permuted(x[:, None].expand(-1, layer.top_k, -1).flatten(0, 1), order, places.flatten())

    @torch.compile(fullgraph=True, dynamic=False)
    def activate(both: Tensor) -> Tensor:
        gate, linear = torch.unflatten(both.float(), 1, (-1, 2)).unbind(2)
        return (torch.nn.functional.silu(gate) * linear).bfloat16()

    @torch.compile(fullgraph=True, dynamic=False)
    def combine(y: Tensor, order: Tensor, places: Tensor, weights: Tensor) -> Any:
        return (permuted(y, places.flatten(), order).unflatten(0, places.shape) * weights[..., None]).sum(1).bfloat16()

    def call() -> Any:
        ids, weights = _route(x @ router.T, layer.top_k)
        _, order, places, ends = sort(ids)
        hidden = activate(torch._grouped_mm(gather(x, order, places), w1.mT, ends))
        return combine(torch._grouped_mm(hidden, w2.mT, ends), order, places, weights)

    return call


def _bind(forward: Callable[[Inputs], Call], inputs: Inputs, stacked: bool = False) -> Call:
    """Given dy, the call returns the output and then the gradients. `forward` may want w1's gates stacked."""
    if stacked:
        inputs = inputs | {"w1": torch.cat([inputs["w1"][:, 0::2], inputs["w1"][:, 1::2]], 1)}
    if "dy" not in inputs:
        return forward(inputs)
    leaves = {name: inputs[name].detach().requires_grad_() for name in _TRAINED}
    layer = forward(inputs | leaves)

    def train() -> tuple[Tensor, ...]:
        out = layer()
        dx, drouter, dw1, dw2 = torch.autograd.grad(out, list(leaves.values()), inputs["dy"])
        pairs = torch.unflatten(dw1, 1, (2, -1)).transpose(1, 2) if stacked else torch.unflatten(dw1, 1, (-1, 2))
        return out, dx, drouter, pairs, dw2

    return train


def _require_plain(case: Case) -> None:
    if case["dtype"] != "bf16x-bf16w" or case["options"].get("activation") != "silu":
        raise NotImplementedError("it has only bf16, and not gpt-oss's activation")


def _sonic(case: Case, layer: _Layer) -> Variant:
    sonic = optional("sonic")
    _require_plain(case)

    def forward(inputs: Inputs) -> Call:
        w1, w2 = (inputs[name].permute(1, 2, 0) for name in ("w1", "w2"))
        stream = torch.cuda.current_stream().cuda_stream
        arguments = inputs["x"], inputs["router_weight"], w1, None, w2, None, layer.top_k, stream
        return lambda: sonic.moe_TC_softmax_topk_layer(*arguments, is_inference_mode_enabled="dy" not in inputs)[0]

    return Variant(functools.partial(_bind, forward))


def _liger(case: Case, layer: _Layer) -> Variant:
    experts = _liger_experts.function()
    _require_plain(case)

    def forward(inputs: Inputs) -> Call:
        x, router, w1, w2 = (inputs[name] for name in _TRAINED)
        return lambda: experts(x, w1, w2, *_route(x @ router.T, layer.top_k))

    return Variant(functools.partial(_bind, forward, stacked=True), synchronises=True)


def variants(case: Case) -> Variants:
    if case["options"].get("ep", 1) != 1:
        return {}
    layer = _Layer(*case["moe"], fp8=case["dtype"].startswith("fp8x"))

    def variant(forward: Callable[[_Layer, Inputs], Call], note: str = "") -> Variant:
        return Variant(functools.partial(_bind, functools.partial(forward, layer)), note=note)

    theirs = _grouped_mm_with_gradients if case["op"] == "moe_train" else _grouped_mm
    return {
        "ridgeline": functools.partial(variant, _ridgeline),
        "grouped_mm": functools.partial(variant, theirs, f"weights in {'e4m3' if layer.fp8 else 'bf16'}"),
        "sonic": functools.partial(_sonic, case, layer),
        "liger": functools.partial(_liger, case, layer),
    }
