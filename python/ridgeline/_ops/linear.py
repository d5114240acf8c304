"""A linear layer, whose weight may be quantised."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import _native
from .._arrays import HAVE_TORCH
from .._backend import chosen
from .._fp8 import FP8
from .._mxfp4 import MXFP4
from ._defining import GENERAL, Array, define, is_dynamo_compiling, way_for
from .matmul import matmul

if TYPE_CHECKING or HAVE_TORCH:
    from torch import Tensor

    from .._torch.routing import autocast_dtype, cast


def linear(x: Array, weight: Array | FP8 | MXFP4, bias: Array | None = None, *, allow_fp8: bool = True) -> Array:
    """x @ weight.T + bias, for x [..., K] and a weight [N, K].

    A quantised weight has no gradient. Beside an FP8 one, `allow_fp8` lets more than 32 tokens be rounded as
    quantize_fp8 does, on a card with fp8 tensor cores.
    """
    rows: Any = x
    result: Array
    if isinstance(weight, FP8 | MXFP4):
        way = GENERAL if is_dynamo_compiling() else way_for(x, *weight, bias)
        if way == GENERAL and isinstance(x, Tensor) and (dtype := autocast_dtype(x)) is not None:
            rows = cast(x, dtype)
        result = _linear[way](rows, *weight, bias, isinstance(weight, MXFP4), allow_fp8, chosen.name)
        return result
    matrix: Any = weight
    if not hasattr(matrix, "ndim"):
        raise TypeError(f"linear: weight has type {type(weight).__name__}; pass an array, or wrap it as FP8 or MXFP4")
    if matrix.ndim != 2:
        raise ValueError(f"linear: weight is {list(matrix.shape)}; it must be [N, K]")
    is_vector = getattr(x, "ndim", None) == 1
    out: Any = matmul(rows[None] if is_vector else rows, matrix.T, bias=bias)
    result = out[0] if is_vector else out
    return result


# What PyTorch needs: shape rules and gradients. Each op's gradient is the other, to any order.


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, data, scales, bias, ctx.is_mxfp4, _, ctx.backend = inputs
    ctx.save_for_backward(data, scales)
    ctx.bias_dtype = None if bias is None else bias.dtype


def _gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    need_x, need_data, need_scales, need_bias = ctx.needs_input_grad[:4]
    if need_data or need_scales:
        raise NotImplementedError("linear: a quantised weight and its scales have no gradient; detach them")
    dx = _backward.general(dy.contiguous(), *ctx.saved_tensors, ctx.is_mxfp4, ctx.backend) if need_x else None
    dbias = dy[None].sum(list(range(dy.dim())), dtype=ctx.bias_dtype) if need_bias else None
    return dx, None, None, dbias, None, None, None


def _save_again(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, data, scales, ctx.is_mxfp4, ctx.backend = inputs
    ctx.save_for_backward(data, scales)


def _second_gradients(ctx: Any, ddx: Tensor) -> tuple[Tensor | None, ...]:
    return _linear.general(ddx, *ctx.saved_tensors, None, ctx.is_mxfp4, False, ctx.backend), None, None, None, None


_linear = define(
    _native.quantized_linear,
    "(Tensor x, Tensor data, Tensor scales, Tensor? bias, bool is_mxfp4, bool allow_fp8, str backend) -> Tensor",
    lambda x, data, *rest: x.new_empty((*x.shape[:-1], data.shape[0])),
    _save,
    _gradients,
)
_backward = define(
    _native.quantized_linear_backward,
    "(Tensor dy, Tensor data, Tensor scales, bool is_mxfp4, str backend) -> Tensor",
    lambda dy, data, scales, is_mxfp4, backend: dy.new_empty((*dy.shape[:-1], data.shape[1] * (32 if is_mxfp4 else 1))),
    _save_again,
    _second_gradients,
)
