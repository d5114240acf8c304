"""The ops that work along the last dimension."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, overload

from .. import _native
from .._arrays import HAVE_TORCH
from .._backend import chosen
from ._defining import GENERAL, Array, Ways, define, is_dynamo_compiling, tracked, way_for, write_into

if TYPE_CHECKING or HAVE_TORCH:
    import torch
    from torch import Tensor

    from .._torch.routing import autocast_dtype, cast, way_after_autocast
    from .._torch.sharding import WHOLE, Dims, leading


def add(x: Array, y: Array) -> Array:
    """x + y, whose shapes broadcast and whose dtypes are the same."""
    result: Array = ADD[GENERAL if is_dynamo_compiling() else way_for(x, y)](x, y, chosen.name)
    return result


def swiglu(gate: Array, up: Array) -> Array:
    """silu(gate) * up, whose shapes and dtypes are the same."""
    result: Array = SWIGLU[GENERAL if is_dynamo_compiling() else way_for(gate, up)](gate, up, chosen.name)
    return result


def rope(x: Array, cos: Array, sin: Array) -> Array:
    """The rotary position embedding: the halves (a, b) of x [..., dim] become (a * cos - b * sin, b * cos + a * sin).

    cos and sin are [..., dim / 2], or [..., dim] if each half of the result has its own. They have x's dtype, and
    broadcast to its other dimensions. Only x has a gradient.
    """
    result: Array = ROPE[GENERAL if is_dynamo_compiling() else way_for(x, cos, sin)](x, cos, sin, False, chosen.name)
    return result


def row_sum(x: Array) -> Array:
    """The sum over the last dimension, in fp32."""
    result: Array = ROW_SUM[GENERAL if is_dynamo_compiling() else way_for(x)](x, chosen.name)
    return result


def softmax(x: Array) -> Array:
    """The softmax over the last dimension."""
    result: Array = SOFTMAX[GENERAL if is_dynamo_compiling() else way_for(x)](x, chosen.name)
    return result


@overload
def rms_norm(
    x: Array,
    weight: Array,
    *,
    eps: float = ...,
    residual: Array | None = ...,
    return_sum: Literal[False] = ...,
    out: Array | None = ...,
) -> Array: ...
@overload
def rms_norm(
    x: Array,
    weight: Array,
    *,
    eps: float = ...,
    residual: Array | None = ...,
    return_sum: Literal[True],
    out: Array | None = ...,
) -> tuple[Array, Array]: ...
@overload
def rms_norm(
    x: Array,
    weight: Array,
    *,
    eps: float = ...,
    residual: Array | None = ...,
    return_sum: bool,
    out: Array | None = ...,
) -> Array | tuple[Array, Array]: ...
def rms_norm(
    x: Any, weight: Any, *, eps: float = 1e-5, residual: Any = None, return_sum: bool = False, out: Any = None
) -> Any:
    """z / sqrt(mean(z^2) + eps) * weight over the last dimension, where z = x + residual.

    weight has x's dtype or fp32. With return_sum, the result is (that, z). `out` may be x, and has no gradient.
    """
    if out is not None:
        z = _rms_norm_into(out, x, weight, residual, eps, return_sum, chosen.name)
        return (out, z) if return_sum else out
    ways = RMS_NORM_AND_SUM if return_sum else RMS_NORM
    return ways[GENERAL if is_dynamo_compiling() else way_for(x, weight, residual)](
        x, weight, residual, eps, chosen.name
    )


# What PyTorch needs: shape rules, gradients, autocast and sharding.


def _elementwise(x: Tensor, y: Tensor, backend: str) -> Dims:
    return Dims((leading(x, ""), leading(y, "")), [leading(x if x.dim() > y.dim() else y, "")])


def _rowwise(*arguments: Any) -> Dims:
    """Rows stay whole. Every result has the shape of the first tensor."""
    names = [leading(tensor, WHOLE) for tensor in arguments if tensor is None or isinstance(tensor, Tensor)]
    return Dims(names, names[:1] * 2)


def _fake_like(x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(x.shape)


def _differ(x: Tensor, other: Any) -> bool:
    """Whether autocast has left two tensors in different dtypes, which torch's own ops would widen to fp32."""
    return isinstance(other, Tensor) and x.dtype != other.dtype and autocast_dtype(x) is not None


def _fake_add(x: Tensor, y: Tensor, backend: str) -> Tensor:
    return x.new_empty(torch.broadcast_shapes(x.shape, y.shape))  # type: ignore[no-untyped-call]


def _add_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    x_shape, y_shape = ctx.shapes
    need_x, need_y, _ = ctx.needs_input_grad
    return dy.sum_to_size(x_shape) if need_x else None, dy.sum_to_size(y_shape) if need_y else None, None


def _save_add(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.shapes = inputs[0].shape, inputs[1].shape


def _widening(ways: Ways) -> Ways:
    def with_autocast(x: Any, y: Any, backend: str) -> Any:
        if _differ(x, y):
            x, y = cast(x, torch.float32), cast(y, torch.float32)
        return ways.general(x, y, backend)

    return ways._replace(general=with_autocast)


ADD = _widening(
    define(
        _native.add,
        "(Tensor x, Tensor y, str backend) -> Tensor",
        _fake_add,
        _save_add,
        _add_backward,
        dims=_elementwise,
    )
)


def _save_swiglu(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    gate, up, ctx.backend = inputs
    ctx.save_for_backward(gate, up)


_swiglu_backward = define(
    _native.swiglu_backward,
    "(Tensor dy, Tensor gate, Tensor up, str backend) -> (Tensor, Tensor)",
    lambda dy, *rest: (_fake_like(dy), _fake_like(dy)),
)
SWIGLU = _widening(
    define(
        _native.swiglu,
        "(Tensor gate, Tensor up, str backend) -> Tensor",
        _fake_like,
        _save_swiglu,
        lambda ctx, dy: (*_swiglu_backward.general(dy, *ctx.saved_tensors, ctx.backend), None),
        dims=_elementwise,
    )
)


def _save_rope(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, cos, sin, ctx.is_backward, ctx.backend = inputs
    ctx.save_for_backward(cos, sin)


def _rope_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    if any(ctx.needs_input_grad[1:3]):
        raise NotImplementedError("rope: cos and sin have no gradient; detach them")
    return _rope.general(dy, *ctx.saved_tensors, not ctx.is_backward, ctx.backend), None, None, None, None


_rope = define(
    _native.rope,
    "(Tensor x, Tensor cos, Tensor sin, bool backward, str backend) -> Tensor",
    _fake_like,
    _save_rope,
    _rope_backward,
    dims=_rowwise,
)


def _autocast_rope(x: Any, cos: Any, sin: Any, *options: Any) -> Any:
    if _differ(x, cos) or _differ(x, sin):
        cos, sin = cast(cos, x.dtype), cast(sin, x.dtype)
    return _rope.general(x, cos, sin, *options)


ROPE = _rope._replace(general=_autocast_rope)


def _save_row_sum(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.shape, ctx.dtype = inputs[0].shape, inputs[0].dtype


ROW_SUM = define(
    _native.row_sum,
    "(Tensor x, str backend) -> Tensor",
    lambda x, backend: x.new_empty(x.shape[:-1], dtype=torch.float32),
    _save_row_sum,
    lambda ctx, dy: (dy.to(ctx.dtype).unsqueeze(-1).expand(ctx.shape), None),
    dims=lambda x, backend: Dims([leading(x, "c")], [leading(x, "c")[:-1]]),
)


def _save_softmax(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.backend = inputs[-1]
    ctx.save_for_backward(output)


_softmax_backward = define(_native.softmax_backward, "(Tensor dy, Tensor y, str backend) -> Tensor", _fake_like)


def _softmax_gradient(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
    (y,) = ctx.saved_tensors
    return _softmax_backward[GENERAL if is_dynamo_compiling() else way_after_autocast(dy, y)](dy, y, ctx.backend), None


_softmax = define(
    _native.softmax, "(Tensor x, str backend) -> Tensor", _fake_like, _save_softmax, _softmax_gradient, dims=_rowwise
)


def _autocast_softmax(x: Any, backend: str) -> Any:
    if autocast_dtype(x) is not None and x.is_cuda:  # as torch.softmax does
        x = cast(x, torch.float32)
    return _softmax.general(x, backend)


def _tracked_softmax(ctx: Any, x: Tensor, backend: str) -> Any:
    """The usual forward pass in one frame, since torch's own softmax leaves so little to spare."""
    y = _native.softmax(x, backend)
    ctx.to_save, ctx.backend = (y,), backend
    return y


SOFTMAX = Ways(_softmax.direct, tracked("softmax", _tracked_softmax, _softmax_gradient), _autocast_softmax)


def _fake_rms_norm_backward(dy: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    frozen_weight = rest[-2]
    return _fake_like(x), weight.new_empty((0,) if frozen_weight else weight.shape)


_rms_norm_backward = define(
    _native.rms_norm_backward,
    "(Tensor dy, Tensor x, Tensor weight, Tensor? residual, Tensor? dsum, float eps, bool frozen_weight, str backend)"
    " -> (Tensor, Tensor)",
    _fake_rms_norm_backward,
)


def _save_rms_norm(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    x, weight, residual, ctx.eps, ctx.backend = inputs
    ctx.save_for_backward(x, weight, residual)


def _rms_norm_gradients(ctx: Any, dy: Tensor, dsum: Tensor | None = None) -> tuple[Tensor | None, ...]:
    need_x, need_weight, need_residual, _, _ = ctx.needs_input_grad
    x, weight, residual = ctx.saved_tensors
    run = _rms_norm_backward[GENERAL if is_dynamo_compiling() else way_after_autocast(dy, x, weight, residual, dsum)]
    dx, dweight = run(dy, x, weight, residual, dsum, ctx.eps, not need_weight, ctx.backend)
    return dx if need_x else None, dweight if need_weight else None, dx if need_residual else None, None, None


def _define_rms_norm(kernel: Callable[..., Any], returns: str, fake: Callable[..., Any]) -> Ways:
    schema = f"(Tensor x, Tensor weight, Tensor? residual, float eps, str backend) -> {returns}"
    ways = define(kernel, schema, fake, _save_rms_norm, _rms_norm_gradients, dims=_rowwise)

    def with_autocast(x: Any, weight: Any, residual: Any, eps: float, backend: str) -> Any:
        if _differ(x, residual):
            x, residual = cast(x, torch.float32), cast(residual, torch.float32)
        return ways.general(x, cast(weight, torch.float32) if _differ(x, weight) else weight, residual, eps, backend)

    return ways._replace(general=with_autocast)


RMS_NORM = _define_rms_norm(_native.rms_norm, "Tensor", _fake_like)
RMS_NORM_AND_SUM = _define_rms_norm(
    _native.rms_norm_and_sum, "(Tensor, Tensor)", lambda x, *rest: (_fake_like(x), _fake_like(x))
)


def _rms_norm_into(out: Any, x: Any, weight: Any, residual: Any, eps: float, returns_sum: bool, backend: str) -> Any:
    """Gives the sum, if that is asked for."""

    def anew() -> Any:
        with torch.autocast(x.device.type if x.is_cuda else "cpu", enabled=False):
            results = (RMS_NORM_AND_SUM if returns_sum else RMS_NORM).general(x, weight, residual, eps, backend)
        return results if returns_sum else (results, None)

    def in_place() -> Any:
        return _native.rms_norm_into(out, x, weight, residual, eps, returns_sum, backend)

    return write_into("rms_norm", out, (x, weight, residual), in_place, anew)
