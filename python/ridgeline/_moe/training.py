"""The experts with a backward pass: two grouped matmuls on rows that are sorted by expert.

Only the first one's result is kept for the backward pass, which gathers the tokens and applies the gate again.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._ops.grouped_matmul import gradient_of_b
from .._torch.routing import define
from .._torch.wanted import bits_of, each_wanted, for_autograd
from .frozen import Frozen

_ARGUMENTS = "Tensor x, Tensor weights, Tensor w1, Tensor? b1, Tensor w2, Tensor? b2"
_TRAINED = 6  # those arguments
# A weight in MXFP4 has either scales or an encoding.
_CONSTANTS = "Tensor ids, Tensor? scales1, Tensor? scales2"
_OPTIONS = (
    "int hidden, int? encoding1, int? encoding2, str gate_order, float alpha, float limit, float linear_offset,"
    " str backend"
)
_TENSORS = _TRAINED + 3


class _Sorted(NamedTuple):
    """A slot is one of a token's choices. Those that name no expert come last, and belong to no group."""

    slots: Tensor  # of each row
    places: Tensor  # the row of each slot, or -1
    ends: Tensor  # of each expert's rows

    @staticmethod
    def of(ids: Tensor, experts: int) -> "_Sorted":
        keys = (
            ids.flatten().clamp(-1, experts).remainder(experts + 1).to(torch.int16 if experts < 2**15 else torch.int32)
        )
        keys, slots = keys.sort(stable=True)  # so that the weights' gradients repeat
        rows = torch.arange(len(slots), dtype=torch.int32, device=ids.device)
        places = torch.empty_like(rows).scatter_(0, slots, rows.masked_fill_(keys == experts, -1))
        every_expert = torch.arange(experts, dtype=keys.dtype, device=ids.device)
        return _Sorted(
            slots, places.view(ids.shape), torch.searchsorted(keys, every_expert, right=True, out_int32=True)
        )

    def tokens(self) -> Tensor:
        return self.slots // max(self.places.shape[1], 1)


def _matrices(w1: Tensor, w2: Tensor, width: int, formats: Sequence[Any]) -> list[Tensor | Frozen]:
    scales1, scales2, hidden, encoding1, encoding2, gate_order = formats[:6]
    both = (
        Frozen(w1, scales1, encoding1, 2 * hidden, width, gate_order),
        Frozen(w2, scales2, encoding2, width, hidden, "interleaved"),
    )
    return [one if one.data.dtype == torch.uint8 else one.data for one in both]


def _multiply(a: Tensor, matrix: Tensor | Frozen, transposed: bool, ends: Tensor, bias: Any, backend: str) -> Any:
    if isinstance(matrix, Frozen):
        return matrix.multiply(a, transposed, ends, bias, backend)
    return _native.grouped_matmul(a, matrix.mT if transposed else matrix, ends, bias, backend)


def _forward(x: Tensor, weights: Tensor, w1: Tensor, b1: Any, w2: Tensor, b2: Any, ids: Tensor, *rest: Any) -> Any:
    (first, second), (*gate, backend) = _matrices(w1, w2, x.shape[1], rest), rest[5:]
    order = _Sorted.of(ids, len(w1))
    both = _multiply(x.index_select(0, order.tokens()), first, True, order.ends, b1, backend)
    outputs = _multiply(_native.moe_gate(both, *gate), second, True, order.ends, b2, backend)
    return _native.moe_combine(outputs, order.places, weights.float().contiguous()), both, *order


def _fake_forward(x: Tensor, weights: Tensor, w1: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    rows, int32 = weights.numel(), torch.int32
    order = (
        x.new_empty(rows, dtype=torch.long),
        x.new_empty(weights.shape, dtype=int32),
        x.new_empty(w1.shape[0], dtype=int32),
    )
    return x.new_empty(x.shape), x.new_empty(rows, 2 * rest[6]), *order


def _sums(rows: Tensor, factors: Tensor, order: _Sorted, backend: str) -> Any:
    """Of each expert's rows times their factors, as a product that is wide enough for the tensor cores."""
    columns = factors.to(rows.dtype)[:, None].expand(-1, 8).contiguous()
    return _native.grouped_matmul_backward(rows, columns, order.ends, backend)[:, 0].contiguous()


def _backward(dout: Tensor, both: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    order = _Sorted(*arguments[:3])
    x, weights, w1, b1, w2, b2, ids, *rest, wanted = arguments[3:]
    (first, second), (*gate, backend) = _matrices(w1, w2, x.shape[1], rest), rest[5:]
    need_x, need_weights, need_w1, need_b1, need_w2, need_b2 = (wanted >> i & 1 for i in range(_TRAINED))
    dx, dweights, dw1, db1, dw2, db2 = (x.new_empty(0) for _ in range(_TRAINED))
    tokens, factors = order.tokens(), weights.float().flatten()[order.slots]

    def of_weight(dy: Tensor, a: Tensor, weight: Tensor) -> Any:
        return gradient_of_b(_native.grouped_matmul_backward, a, dy, weight, order.ends, backend)

    dy = dout.index_select(0, tokens)
    dhidden = _multiply(dy, second, False, order.ends, None, backend)
    dboth, weighted, dfactors = _native.moe_gate_backward(dhidden, both, factors, *gate)
    if need_w2:
        dw2 = of_weight(dy, weighted, w2)
    if need_b2:
        db2 = _sums(dy, factors, order, backend).to(b2.dtype)
    del dy, dhidden, weighted
    if need_weights:
        dweights = dfactors[order.places.clamp(min=0)]
        if b2 is not None:
            options = None, None, None, None, 0.0, "exact", False, torch.float32, backend
            dweights += _native.matmul(dout, b2.to(dout.dtype).t(), *options).gather(
                1, ids.clamp(0, len(b2) - 1).long()
            )
        dweights = dweights.masked_fill_(order.places < 0, 0).to(weights.dtype)
    if need_b1:
        db1 = _sums(dboth, torch.ones_like(factors), order, backend).to(b1.dtype)
    if need_w1:
        dw1 = of_weight(dboth, x.index_select(0, tokens), w1)
    if need_x:
        dx = _native.moe_combine(_multiply(dboth, first, False, order.ends, None, backend), order.places, None)
    return dx, dweights, dw1, db1, dw2, db2


def _fake_backward(dout: Tensor, both: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    def like(tensor: Tensor) -> Tensor:
        is_transposed = tensor.dim() == 3 and tensor.stride(-1) != 1
        return tensor.new_empty(tensor.mT.shape).mT if is_transposed else tensor.new_empty(tensor.shape)

    return each_wanted(arguments[-1], arguments[3 : 3 + _TRAINED], like)


_EXPERTS_BACKWARD = define(
    _backward,
    f"(Tensor dout, Tensor both, Tensor slots, Tensor places, Tensor ends, {_ARGUMENTS}, {_CONSTANTS}, {_OPTIONS},"
    f" int wanted) -> ({', '.join(['Tensor'] * _TRAINED)})",
    _fake_backward,
    name="moe_experts_backward",
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output[1:], *inputs[:_TENSORS])
    ctx.options = inputs[_TENSORS:]


def _gradients(ctx: Any, dout: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    needs = ctx.needs_input_grad
    if dout is None:
        return (None,) * len(needs)
    return for_autograd(ctx, _EXPERTS_BACKWARD.general(dout, *ctx.saved_tensors, *ctx.options, bits_of(needs)))


# Its first result is the layer's. The caller checks the shapes.
EXPERTS = define(
    _forward,
    f"({_ARGUMENTS}, {_CONSTANTS}, {_OPTIONS}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _fake_forward,
    _save,
    _gradients,
    name="moe_experts",
)
