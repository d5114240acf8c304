"""The ops that work along the last dimension."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from .. import _native
from .._arrays import HAVE_TORCH
from .._backend import chosen
from ._defining import GENERAL, Array, Ways, define, is_dynamo_compiling, way_for, write_into

if TYPE_CHECKING or HAVE_TORCH:
    import torch
    from torch import Tensor

    from .._torch.routing import autocast_dtype, cast, way_after_autocast
    from .._torch.sharding import WHOLE, Dims, leading
    from .._torch.wanted import for_autograd


def add(x: Array, y: Array) -> Array:
    """x + y, whose shapes broadcast and whose dtypes are the same."""
    result: Array = ADD[GENERAL if is_dynamo_compiling() else way_for(x, y)](x, y, chosen.name)
    return result


def swiglu(gate: Array, up: Array) -> Array:
    """silu(gate) * up, whose shapes and dtypes are the same."""
    result: Array = SWIGLU[GENERAL if is_dynamo_compiling() else way_for(gate, up)](gate, up, None, chosen.name)
    return result


def geglu(gate: Array, up: Array, *, approximate: Literal["tanh", "none"] = "tanh") -> Array:
    """gelu(gate) * up, whose shapes and dtypes are the same. `approximate` is as in torch's gelu."""
    if approximate not in ("tanh", "none"):
        raise ValueError(f"geglu: approximate is {approximate!r}; use 'none' or 'tanh'")
    result: Array = GEGLU[GENERAL if is_dynamo_compiling() else way_for(gate, up)](gate, up, approximate, chosen.name)
    return result


def rope(x: Array, cos: Array, sin: Array, *, interleaved: bool = False, rotary_dim: int | None = None) -> Array:
    """The rotary position embedding: each pair (a, b) of x [..., dim] becomes (a * cos - b * sin, b * cos + a * sin).

    It turns the first `rotary_dim` columns and copies the rest. A pair has one element from each half of those, or
    with `interleaved` two neighbours. cos and sin have a column for each pair, or else one for each element.
    By default rotary_dim is twice their width, or their width if that would pass dim.

    The tables have x's dtype, and broadcast to its other dimensions. Only x has a gradient.
    """
    run = ROPE[GENERAL if is_dynamo_compiling() else way_for(x, cos, sin)]
    result: Array = run(x, cos, sin, interleaved, rotary_dim, False, chosen.name)
    return result


def row_sum(x: Array) -> Array:
    """The sum over the last dimension, in fp32."""
    result: Array = ROW_SUM[GENERAL if is_dynamo_compiling() else way_for(x)](x, chosen.name)
    return result


def softmax(x: Array) -> Array:
    """The softmax over the last dimension."""
    result: Array = SOFTMAX[GENERAL if is_dynamo_compiling() else way_for(x)](x, chosen.name)
    return result


def rms_norm(
    x: Any,
    weight: Any,
    *,
    eps: float = 1e-5,
    residual: Any = None,
    return_sum: bool = False,
    weight_offset: float = 0.0,
    out: Any = None,
) -> Any:
    """z / sqrt(mean(z^2) + eps) * (weight + weight_offset) over the last dimension, where z = x + residual.

    weight has x's dtype or fp32. With return_sum, the result is (that, z). `out` may be x, and has no gradient.
    """
    if weight_offset is None:
        raise TypeError("rms_norm: weight_offset is None; it must be a number")
    if out is not None:
        z = _rms_norm_into(out, x, weight, residual, (eps, weight_offset), return_sum, chosen.name)
        return (out, z) if return_sum else out
    run = RMS_NORM[1 if return_sum else 0][GENERAL if is_dynamo_compiling() else way_for(x, weight, residual)]
    return run(x, weight, None, residual, eps, weight_offset, chosen.name)


def layer_norm(
    x: Any, weight: Any, bias: Any = None, *, eps: float = 1e-5, residual: Any = None, return_sum: bool = False
) -> Any:
    """(z - mean(z)) / sqrt(variance(z) + eps) * weight + bias over the last dimension, where z = x + residual.

    weight and bias both have x's dtype, or both fp32. With return_sum, the result is (that, z).
    """
    way = GENERAL if is_dynamo_compiling() else way_for(x, weight, bias, residual)
    return LAYER_NORM[1 if return_sum else 0][way](x, weight, bias, residual, eps, None, chosen.name)


# What PyTorch needs: shape rules, gradients, autocast and sharding.


def _elementwise(x: Tensor, y: Tensor, *options: Any) -> Dims:
    return Dims((leading(x, ""), leading(y, "")), [leading(x if x.dim() > y.dim() else y, "")])


def _rowwise(*arguments: Any) -> Dims:
    """Rows stay whole. Every result has the shape of the first tensor."""
    names = [leading(argument, WHOLE) if isinstance(argument, Tensor) else None for argument in arguments]
    return Dims(names, [leading(arguments[0], WHOLE)] * 2)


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
    def with_autocast(x: Any, y: Any, *options: Any) -> Any:
        if _differ(x, y):
            x, y = cast(x, torch.float32), cast(y, torch.float32)
        return ways.general(x, y, *options)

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


def _save_gate(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    gate, up, *ctx.options = inputs
    ctx.save_for_backward(gate, up)


def _define_gate(name: str) -> Ways:
    arguments = "Tensor gate, Tensor up, str? approximate, str backend"
    backward = define(
        _native.gate_backward,
        f"(Tensor dy, {arguments}) -> (Tensor, Tensor)",
        lambda dy, *rest: (_fake_like(dy), _fake_like(dy)),
        name=f"{name}_backward",
    )

    def gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        return *backward.general(dy, *ctx.saved_tensors, *ctx.options), None, None

    schema = f"({arguments}) -> Tensor"
    return _widening(define(_native.gate, schema, _fake_like, _save_gate, gradients, dims=_elementwise, name=name))


SWIGLU, GEGLU = _define_gate("swiglu"), _define_gate("geglu")


def _save_rope(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, cos, sin, *ctx.options, ctx.is_backward, ctx.backend = inputs
    ctx.save_for_backward(cos, sin)


def _rope_backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    if any(ctx.needs_input_grad[1:3]):
        raise NotImplementedError("rope: cos and sin have no gradient; detach them")
    return _rope.general(dy, *ctx.saved_tensors, *ctx.options, not ctx.is_backward, ctx.backend), *[None] * 6


_rope = define(
    _native.rope,
    "(Tensor x, Tensor cos, Tensor sin, bool interleaved, SymInt? rotary_dim, bool backward, str backend) -> Tensor",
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


SOFTMAX = _softmax._replace(general=_autocast_softmax)


def _fake_norm_backward(dy: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return _fake_like(x), *(weight.new_empty(weight.shape if wanted else (0,)) for wanted in rest[-3:-1])


def _save_norm(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    x, weight, _, residual, *ctx.options, ctx.backend = inputs
    ctx.save_for_backward(x, weight, residual)


def _widening_norm(ways: Ways) -> Ways:
    def with_autocast(x: Any, weight: Any, bias: Any, residual: Any, eps: float, offset: Any, backend: str) -> Any:
        as_torch_does = offset is None and autocast_dtype(x) is not None and x.is_cuda
        if as_torch_does or _differ(x, residual):
            x, residual = cast(x, torch.float32), cast(residual, torch.float32)
        if _differ(x, weight) or _differ(x, bias):
            weight, bias = cast(weight, torch.float32), cast(bias, torch.float32)
        return ways.general(x, weight, bias, residual, eps, offset, backend)

    return ways._replace(general=with_autocast)


_NORM_OPTIONS = "float eps, float? weight_offset"
_RMS_NORM_BACKWARD, _LAYER_NORM_BACKWARD = (
    define(
        _native.norm_backward,
        f"(Tensor dy, Tensor x, Tensor weight, Tensor? residual, Tensor? dsum, {_NORM_OPTIONS}, bool wants_dweight,"
        " bool wants_dbias, str backend) -> (Tensor, Tensor, Tensor)",
        _fake_norm_backward,
        name=name,
    )
    for name in ("rms_norm_backward", "layer_norm_backward")
)


def norm_gradients(ctx: Any, dy: Tensor, dsum: Tensor | None = None) -> tuple[Tensor | None, ...]:
    """For a function whose arguments start with x, weight, bias and residual, and that saves what _save_norm does."""
    needed, (x, weight, residual) = ctx.needs_input_grad, ctx.saved_tensors
    backward = _LAYER_NORM_BACKWARD if ctx.options[1] is None else _RMS_NORM_BACKWARD
    run = backward[GENERAL if is_dynamo_compiling() else way_after_autocast(dy, x, weight, residual, dsum)]
    dx, dweight, dbias = run(dy, x, weight, residual, dsum, *ctx.options, needed[1], needed[2], ctx.backend)
    return for_autograd(ctx, (dx, dweight, dbias, dx))


def _define_norm(name: str) -> tuple[Ways, Ways]:
    """Without the sum, and with it. The kernels take a norm that has no weight_offset for layer_norm."""

    def ways(kernel: Callable[..., Any], suffix: str, returns: str, fake: Callable[..., Any]) -> Ways:
        schema = f"(Tensor x, Tensor weight, Tensor? bias, Tensor? residual, {_NORM_OPTIONS}, str backend) -> {returns}"
        defined = define(kernel, schema, fake, _save_norm, norm_gradients, dims=_rowwise, name=name + suffix)
        return _widening_norm(defined)

    with_sum = ways(
        _native.norm_and_sum, "_and_sum", "(Tensor, Tensor)", lambda x, *rest: (_fake_like(x), _fake_like(x))
    )
    return ways(_native.norm, "", "Tensor", _fake_like), with_sum


RMS_NORM, LAYER_NORM = _define_norm("rms_norm"), _define_norm("layer_norm")


def _rms_norm_into(out: Any, x: Any, weight: Any, residual: Any, options: Any, returns_sum: bool, backend: str) -> Any:
    """Gives the sum, if that is asked for."""

    def anew() -> Any:
        with torch.autocast(x.device.type if x.is_cuda else "cpu", enabled=False):
            results = RMS_NORM[1 if returns_sum else 0].general(x, weight, None, residual, *options, backend)
        return results if returns_sum else (results, None)

    def in_place() -> Any:
        return _native.norm_into(out, x, weight, None, residual, *options, returns_sum, backend)

    return write_into("rms_norm", out, (x, weight, residual), in_place, anew)
