"""The ops in PyTorch's own terms, to be run in fp64, and the comparison with them."""

import functools
import itertools
from typing import NamedTuple

import torch
import torch.nn.functional as F

import ridgeline as rl

BOUNDS = {torch.float32: 2e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}
FLOATS = list(BOUNDS)
SLACK = 3  # for gradients and attention
ACTIVATIONS = {None: lambda z: z, "relu": F.relu, "leaky_relu": F.leaky_relu, "gelu": F.gelu, "silu": F.silu}


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def assert_close(got, right, bound=None):
    """By each row's relative L2 error. A row that cancels is judged against the average of those that have terms."""
    assert got.shape == right.shape
    if got.numel() == 0:
        return
    sizes = torch.atleast_1d(right).norm(dim=-1)
    average = sizes.sum().item() / max(sizes.count_nonzero().item(), 1)
    error = (torch.atleast_1d(got.double() - right).norm(dim=-1) / sizes.clamp_min(max(average, 1e-30))).max().item()
    assert error <= (bound or BOUNDS[got.dtype]), f"an error of {error:.2e} in {list(got.shape)}"


def rms_norm(x, weight, residual=0, eps=1e-5):
    return F.rms_norm(x + residual, weight.shape, weight, eps)


def rope(x, cos, sin):
    turned = torch.complex(*x.chunk(2, -1)) * torch.complex(cos, sin)
    return torch.cat([turned.real, turned.imag], -1)


def _sides(window):
    left, right = (window - 1, None) if isinstance(window, int) else window or (None, None)
    return (torch.inf if side in (None, -1) else side for side in (left, right))


def attention(
    q,
    k,
    v,
    causal=False,
    scale=None,
    window=None,
    sinks=None,
    softcap=None,
    alibi_slopes=None,
    attn_mask=None,
    kept=None,
):
    """out and lse, for [..., heads, length, dim]. Dropout multiplies the weights by `kept`, which may have more."""
    k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    queries, keys = scores.shape[-2:]
    ahead = torch.arange(keys, device=q.device) - torch.arange(keys - queries, keys, device=q.device)[:, None]
    left, right = _sides(window)
    seen = (ahead >= -left) & (ahead <= (0 if causal else right))
    if softcap is not None:
        scores = softcap * torch.tanh(scores / softcap)
    if alibi_slopes is not None:
        scores = scores - alibi_slopes.double()[..., None, None] * ahead.abs()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        seen = seen & attn_mask
    elif attn_mask is not None:
        scores, seen = scores + attn_mask, seen & ~attn_mask.isneginf()

    # Without sinks, only a query that sees nothing gets one, which keeps NaN out of its gradients.
    blind = ~seen.any(-1)
    sink = torch.where(blind, 0, -torch.inf) if sinks is None else sinks[:, None]
    scores = torch.cat([scores.masked_fill(~seen, -torch.inf), sink.expand(scores.shape[:-1])[..., None]], -1)
    lse, weights = scores.logsumexp(-1), scores.softmax(-1)[..., :-1]
    if kept is not None:
        weights = weights * kept[..., :queries, :keys]
    return weights @ v, lse.masked_fill(blind, -torch.inf) if sinks is None else lse


def _of_sequence(index, options):
    ranks = {"alibi_slopes": 2, "kept": 4}
    return {name: x[index] if name in ranks and x.dim() == ranks[name] else x for name, x in options.items()}


def attention_packed(q, k, v, q_offsets, k_offsets, **options):
    out, lse = q.new_zeros((*q.shape[:2], v.shape[-1])), q.new_full((q.shape[1], q.shape[0]), -torch.inf)
    for i, (queries, keys) in enumerate(zip(itertools.pairwise(q_offsets), itertools.pairwise(k_offsets), strict=True)):
        rows = slice(*queries)
        part, lse[:, rows] = attention(
            *(x.transpose(0, 1) for x in (q[rows], k[slice(*keys)], v[slice(*keys)])), **_of_sequence(i, options)
        )
        out[rows] = part.transpose(0, 1)
    return out, lse


def attention_decode(q, k_cache, v_cache, lengths, causal=True, **options):
    results = [
        attention(query, k[:, :length], v[:, :length], causal, **_of_sequence(i, options))
        for i, (query, k, v, length) in enumerate(zip(q, k_cache, v_cache, lengths, strict=True))
    ]
    return tuple(torch.stack(parts) for parts in zip(*results, strict=True))


class Op(NamedTuple):
    ours: object
    right: object
    shapes: object  # of the inputs, from (rows, columns)

    def inputs(self, device, dtype=torch.float32, rows=6, columns=40, requires_grad=False):
        shapes = self.shapes(rows, columns)
        return [torch.randn(shape, device=device).to(dtype).requires_grad_(requires_grad) for shape in shapes]


def _linear(activation):
    return Op(
        lambda a, b, bias: rl.matmul(a, b, bias=bias, activation=activation),
        lambda a, b, bias: ACTIVATIONS[activation](a @ b + bias),
        lambda r, c: [(2, r, c), (c, 24), (24,)],
    )


OPS = {
    "add": Op(rl.add, torch.add, lambda r, c: [(r, c), (r, c)]),
    "add_broadcast": Op(rl.add, torch.add, lambda r, c: [(r, 1, c), (3, c)]),
    "swiglu": Op(rl.swiglu, lambda gate, up: F.silu(gate) * up, lambda r, c: [(2, r, c), (2, r, c)]),
    "geglu": Op(rl.geglu, lambda gate, up: F.gelu(gate, approximate="tanh") * up, lambda r, c: [(r, c), (r, c)]),
    "geglu_exact": Op(
        functools.partial(rl.geglu, approximate="none"), lambda gate, up: F.gelu(gate) * up, lambda r, c: [(r, c)] * 2
    ),
    "row_sum": Op(rl.row_sum, functools.partial(torch.sum, dim=-1), lambda r, c: [(2, r, c)]),
    "softmax": Op(rl.softmax, functools.partial(torch.softmax, dim=-1), lambda r, c: [(r, c)]),
    "rms_norm": Op(rl.rms_norm, rms_norm, lambda r, c: [(2, r, c), (c,)]),
    "rms_norm_residual": Op(
        lambda x, w, r: rl.rms_norm(x, w, residual=r), rms_norm, lambda r, c: [(r, c), (c,), (r, c)]
    ),
    "rms_norm_sum": Op(
        lambda x, w, r: rl.rms_norm(x, w, eps=0.1, residual=r, return_sum=True),
        lambda x, w, r: (rms_norm(x, w, r, eps=0.1), x + r),
        lambda r, c: [(r, c), (c,), (r, c)],
    ),
    "rms_norm_offset": Op(
        lambda x, w: rl.rms_norm(x, w, weight_offset=1.0), lambda x, w: rms_norm(x, 1 + w), lambda r, c: [(r, c), (c,)]
    ),
    "layer_norm": Op(
        rl.layer_norm, lambda x, w, b: F.layer_norm(x, w.shape, w, b), lambda r, c: [(2, r, c), (c,), (c,)]
    ),
    "layer_norm_sum": Op(
        lambda x, w, r: rl.layer_norm(x, w, eps=0.1, residual=r, return_sum=True),
        lambda x, w, r: (F.layer_norm(x + r, w.shape, w, eps=0.1), x + r),
        lambda r, c: [(r, c), (c,), (r, c)],
    ),
    "matmul": Op(rl.matmul, torch.matmul, lambda r, c: [(r, c), (c, 24)]),
    "matmul_batched": Op(rl.matmul, torch.matmul, lambda r, c: [(2, 1, r, c), (3, c, 24)]),
    **{f"matmul_{activation}": _linear(activation) for activation in ACTIVATIONS},
}


def int32(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def doubles(tensors):
    return [tensor.detach().double().requires_grad_(tensor.requires_grad) for tensor in tensors]


def check(ours, right, inputs, output_bound=None):
    """The outputs, and the gradients of the inputs that require them. Neither inputs nor dy may change."""
    exact = doubles(inputs)
    outputs, right_outputs = as_tuple(ours(*inputs)), as_tuple(right(*exact))
    for got, wanted in zip(outputs, right_outputs, strict=True):
        assert_close(got, wanted, output_bound)
    if not any(tensor.requires_grad for tensor in inputs):
        return

    outputs, right_outputs = zip(
        *(pair for pair in zip(outputs, right_outputs, strict=True) if pair[1].requires_grad), strict=True
    )
    dys = [torch.randn_like(output) for output in outputs]
    exact_dys = doubles(dys)
    gradients = torch.autograd.grad(outputs, [t for t in inputs if t.requires_grad], dys)
    right_gradients = torch.autograd.grad(right_outputs, [t for t in exact if t.requires_grad], exact_dys)
    bound = SLACK * max(BOUNDS[tensor.dtype] for tensor in inputs)
    for got, wanted in zip(gradients, right_gradients, strict=True):
        assert_close(got, wanted, bound)
    for after, before in zip([*inputs, *dys], [*exact, *exact_dys], strict=True):
        assert torch.equal(after.double(), before)
