"""A matmul for each group of consecutive rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import _native
from .._arrays import HAVE_TORCH
from .._backend import chosen
from ._defining import GENERAL, Array, define, is_dynamo_compiling, way_for

if TYPE_CHECKING or HAVE_TORCH:
    from torch import Tensor

    from .._torch.routing import autocast_dtype, cast
    from .._torch.sharding import WHOLE, Dims


def grouped_matmul(a: Array, b: Array, offsets: Array) -> Array:
    """a[rows of g] @ b[g] for each group g, for a [rows, K] and b [groups, K, N].

    offsets is int32 [groups], and holds the end of each group's rows. Only the device reads it. Rows past the last
    group give zeros.
    """
    way = GENERAL if is_dynamo_compiling() else way_for(a, b, offsets)
    operands: Any = a, b
    if way == GENERAL and isinstance(a, Tensor) and (dtype := autocast_dtype(a)) is not None:
        operands = cast(a, dtype), cast(b, dtype)
    result: Array = _grouped[way](*operands, offsets, chosen.name)
    return result


# What PyTorch needs: shape rules, gradients and sharding. Each op's gradients are the two ops, to any order.


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.backend = inputs[3]


def gradient_of_b(run: Any, dy: Tensor, a: Tensor, b: Tensor, offsets: Tensor, backend: str) -> Any:
    """In b's layout, which autograd would otherwise copy it to."""
    return run(dy, a, offsets, backend) if b.stride(-1) == 1 else run(a, dy, offsets, backend).mT


def _gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    a, b, offsets = ctx.saved_tensors
    need_a, need_b = ctx.needs_input_grad[:2]
    dy = dy.contiguous()  # that of a sum has zero strides, which the tensor cores cannot read
    da = _grouped.general(dy, b.mT, offsets, ctx.backend) if need_a else None
    return da, gradient_of_b(_backward.general, dy, a, b, offsets, ctx.backend) if need_b else None, None, None


def _second_gradients(ctx: Any, ddb: Tensor) -> tuple[Tensor | None, ...]:
    dy, a, offsets = ctx.saved_tensors
    return (
        _grouped.general(a, ddb, offsets, ctx.backend),
        _grouped.general(dy, ddb.mT, offsets, ctx.backend),
        None,
        None,
    )


_grouped = define(
    lambda a, b, offsets, backend: _native.grouped_matmul(a, b, offsets, None, backend),
    "(Tensor a, Tensor b, Tensor offsets, str backend) -> Tensor",
    lambda a, b, *rest: a.new_empty(a.shape[0], b.shape[2]),
    _save,
    _gradients,
    dims=lambda *arguments: Dims([f"{WHOLE}k", f"{WHOLE}kn", WHOLE], [f"{WHOLE}n"]),
    name="grouped_matmul",
)
_backward = define(
    _native.grouped_matmul_backward,
    "(Tensor dy, Tensor a, Tensor offsets, str backend) -> Tensor",
    lambda dy, a, offsets, backend: a.new_empty(offsets.shape[0], a.shape[1], dy.shape[1]),
    _save,
    _second_gradients,
)
