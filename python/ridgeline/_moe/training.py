"""The experts with a backward pass: two grouped matmuls on rows that are sorted by expert.

Only the first one's result is kept for the backward pass, which applies the gate again. On Hopper the GEMMs
gather the tokens and apply the gate themselves, and elsewhere those are passes of their own.

The forward pass is two ops. The first saves all that the backward pass needs, so a checkpoint's recomputation can stop
before the second. That one hands the layer's gradient to the first, through a carrier that has a shape but no values.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._ops.grouped_matmul import gradient_of_b
from .._torch.routing import define
from .._torch.saved import as_allocated
from .._torch.wanted import bits_of, each_wanted, for_autograd
from .frozen import Frozen

ARGUMENTS = "Tensor x, Tensor weights, Tensor w1, Tensor? b1, Tensor w2, Tensor? b2"
_TRAINED = 6  # those arguments
# A quantised weight has either scales or an encoding.
CONSTANTS = "Tensor ids, Tensor? scales1, Tensor? scales2"
OPTIONS = (
    "int hidden, int? encoding1, int? encoding2, str gate_order, float alpha, float limit, float linear_offset,"
    " str backend"
)
TENSORS = _TRAINED + 3


class _Sorted(NamedTuple):
    """A slot is one of a token's choices. Those that name no expert come last, and belong to no group."""

    tokens: Tensor  # of each row
    factors: Tensor  # the weight of each row, in fp32
    places: Tensor  # the row of each slot, or -1
    ends: Tensor  # of each expert's rows


_ORDER = len(_Sorted._fields)


def _matrix(data: Tensor, *form: Any) -> Tensor | Frozen:
    return Frozen(data, *form) if data.itemsize == 1 else data


def _matrices(w1: Tensor, w2: Tensor, width: int, formats: Sequence[Any]) -> tuple[Tensor | Frozen, ...]:
    scales1, scales2, hidden, encoding1, encoding2, gate_order = formats[:6]
    return (
        _matrix(w1, scales1, encoding1, 2 * hidden, width, gate_order),
        _matrix(w2, scales2, encoding2, width, hidden, "interleaved"),
    )


def _multiply(a: Tensor, matrix: Tensor | Frozen, transposed: bool, ends: Tensor, bias: Any, backend: str) -> Any:
    if isinstance(matrix, Frozen):
        return matrix.multiply(a, transposed, ends, bias, backend)
    return _native.grouped_matmul(a, matrix.mT if transposed else matrix, ends, bias, backend)


def _halves(stacked: Tensor, gate_order: str) -> tuple[Tensor, ...]:
    return stacked.chunk(2, 1) if gate_order == "stacked" else (stacked[:, ::2], stacked[:, 1::2])


def _gated(x: Tensor, first: Tensor | Frozen, bias: Any, order: _Sorted, gate: Sequence[Any], backend: str) -> Any:
    """The hidden values, and what went into their gate."""
    tokens = order.tokens
    if isinstance(first, Tensor):
        biases = None if bias is None else _halves(bias, gate[0])
        if fused := _native.gated_matmul(x, _halves(first, gate[0]), biases, order.ends, tokens, True, *gate, backend):
            return fused
    both = _multiply(x.index_select(0, tokens), first, True, order.ends, bias, backend)
    return _native.moe_gate(both, *gate), both


def carrier_for(x: Tensor) -> Tensor:
    return x.new_empty_strided(x.shape, (0, 0))


def forward(x: Tensor, weights: Tensor, w1: Tensor, b1: Any, w2: Tensor, b2: Any, ids: Tensor, *rest: Any) -> Any:
    (first, _), (*gate, backend) = _matrices(w1, w2, x.shape[1], rest), rest[5:]
    ids = ids if ids.dtype == torch.int32 else ids.clamp(-1, len(w1)).int()
    order = _Sorted(*_native.moe_sort(ids.contiguous(), weights.float().contiguous(), len(w1)))
    return carrier_for(x), *_gated(x, first, b1, order, gate, backend), *order


def _fake_forward(x: Tensor, weights: Tensor, w1: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    rows, hidden, int32 = weights.numel(), rest[6], torch.int32
    order = (
        x.new_empty(rows, dtype=int32),
        x.new_empty(rows, dtype=torch.float32),
        x.new_empty(weights.shape, dtype=int32),
        x.new_empty(w1.shape[0], dtype=int32),
    )
    return carrier_for(x), x.new_empty(rows, hidden), x.new_empty(rows, 2 * hidden), *order


def _down(carrier: Tensor, hidden: Tensor, weights: Tensor, places: Tensor, ends: Tensor, *rest: Any) -> Any:
    w2, b2, scales, encoding, backend = rest
    second = _matrix(w2, scales, encoding, carrier.shape[1], hidden.shape[1], "interleaved")
    outputs = _multiply(hidden, second, True, ends, b2, backend)
    return _native.moe_combine(outputs, places, weights.float().contiguous())


def _columns(factors: Tensor, like: Tensor) -> Tensor:
    """For a weighted sum of each expert's rows, as a product that is wide enough for the tensor cores."""
    return factors.to(like.dtype)[:, None].expand(-1, 8).contiguous()


def _gathering(by_token: Tensor, tokens: Tensor) -> Callable[..., Any]:
    """grouped_matmul_backward, where `by_token` stands for its sorted rows."""

    def run(dy: Tensor, a: Tensor, ends: Tensor, backend: str) -> Any:
        db = _native.gathering_matmul_backward(dy, a, ends, tokens, dy is by_token, backend)
        if db is not None:
            return db
        dy, a = (one.index_select(0, tokens) if one is by_token else one for one in (dy, a))
        return _native.grouped_matmul_backward(dy, a, ends, backend)

    return run


def _gated_backward(
    dout: Tensor, second: Tensor | Frozen, both: Tensor, weighs: bool, order: _Sorted, gate: Sequence[Any], backend: str
) -> Any:
    """The gradient of `both`, the hidden values times their factors, and the gradient of those factors."""
    tokens, factors, _, ends = order
    if isinstance(second, Tensor) and (
        fused := _native.gated_matmul_backward(dout, second, both, factors, ends, tokens, weighs, *gate, backend)
    ):
        return *fused[:2], fused[2].sum(0)
    dhidden = _multiply(dout.index_select(0, tokens), second, False, ends, None, backend)
    return _native.moe_gate_backward(dhidden, both, factors, *gate)


def backward(dout: Tensor, both: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    both, order = as_allocated(both), _Sorted(*map(as_allocated, arguments[:_ORDER]))
    x, weights, w1, b1, w2, b2, ids, *rest, wanted = arguments[_ORDER:]
    (first, second), (*gate, backend) = _matrices(w1, w2, x.shape[1], rest), rest[5:]
    need_x, need_weights, need_w1, need_b1, need_w2, need_b2 = (wanted >> i & 1 for i in range(_TRAINED))
    dx, dweights, dw1, db1, dw2, db2 = (x.new_empty(0) for _ in range(_TRAINED))
    tokens, factors = order.tokens, order.factors

    dout = dout.contiguous()
    dboth, weighted, dfactors = _gated_backward(dout, second, both, bool(need_w2), order, gate, backend)
    if need_w2:
        dw2 = gradient_of_b(_gathering(dout, tokens), weighted, dout, w2, order.ends, backend)
    if need_b2:
        db2 = _gathering(dout, tokens)(dout, _columns(factors, dout), order.ends, backend)[:, 0].to(b2.dtype, copy=True)
    del weighted
    if need_weights:
        dweights = _native.moe_unsort(dfactors, order.places)
        if b2 is not None:
            options = None, None, None, None, 0.0, "exact", False, torch.float32, backend
            of_biases = _native.matmul(dout, b2.to(dout.dtype).t(), *options)
            dweights += of_biases.gather(1, ids.clamp(0, len(b2) - 1).long()).masked_fill_(order.places < 0, 0)
        dweights = dweights.to(weights.dtype)
    if need_b1:
        db1 = _native.grouped_matmul_backward(dboth, _columns(torch.ones_like(factors), dboth), order.ends, backend)
        db1 = db1[:, 0].to(b1.dtype, copy=True)
    if need_w1:
        dw1 = gradient_of_b(_gathering(x, tokens), x, dboth, w1, order.ends, backend)
    if need_x:
        dx = _native.moe_combine(_multiply(dboth, first, False, order.ends, None, backend), order.places, None)
    return dx, dweights, dw1, db1, dw2, db2


def _fake_backward(dout: Tensor, both: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    def like(tensor: Tensor) -> Tensor:
        is_transposed = tensor.dim() == 3 and tensor.stride(-1) != 1
        return tensor.new_empty(tensor.mT.shape).mT if is_transposed else tensor.new_empty(tensor.shape)

    return each_wanted(arguments[-1], arguments[_ORDER : _ORDER + _TRAINED], like)


_EXPERTS_BACKWARD = define(
    backward,
    f"(Tensor dout, Tensor both, Tensor tokens, Tensor factors, Tensor places, Tensor ends, {ARGUMENTS}, {CONSTANTS},"
    f" {OPTIONS}, int wanted) -> ({', '.join(['Tensor'] * _TRAINED)})",
    _fake_backward,
    name="moe_experts_backward",
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output[2:], *inputs[:TENSORS])
    ctx.options = inputs[TENSORS:]


def _gradients(ctx: Any, dout: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    needs = ctx.needs_input_grad
    if dout is None:
        return (None,) * len(needs)
    return for_autograd(ctx, _EXPERTS_BACKWARD.general(dout, *ctx.saved_tensors, *ctx.options, bits_of(needs)))


_EXPERTS = define(
    forward,
    f"({ARGUMENTS}, {CONSTANTS}, {OPTIONS}) -> ({', '.join(['Tensor'] * (3 + _ORDER))})",
    _fake_forward,
    _save,
    _gradients,
    name="moe_experts",
)

_DOWN = define(
    _down,
    "(Tensor carrier, Tensor hidden, Tensor weights, Tensor places, Tensor ends, Tensor w2, Tensor? b2, Tensor? scales,"
    " int? encoding, str backend) -> Tensor",
    lambda carrier, *_: carrier.new_empty(carrier.shape),
    lambda ctx, inputs, output: None,
    lambda ctx, dout: (dout, *(None for _ in ctx.needs_input_grad[1:])),
    name="moe_experts_down",
)


def run(x: Tensor, weights: Tensor, w1: Tensor, b1: Any, w2: Tensor, b2: Any, ids: Tensor, *rest: Any) -> Tensor:
    """The caller checks the shapes."""
    carrier, hidden, _, _, _, places, ends = _EXPERTS.general(x, weights, w1, b1, w2, b2, ids, *rest)
    _, scales, _, _, encoding, *_, backend = rest
    second = w2.detach(), None if b2 is None else b2.detach(), scales, encoding
    out: Tensor = _DOWN.general(carrier, hidden, weights.detach(), places, ends, *second, backend)
    return out
