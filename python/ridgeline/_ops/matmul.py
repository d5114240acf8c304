"""Matmul, with its epilogue."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from .. import _native
from .._arrays import HAVE_TORCH
from .._backend import chosen
from ._defining import DIRECT, GENERAL, Array, Ways, define, is_dynamo_compiling, tracked, way_for, write_into

if TYPE_CHECKING or HAVE_TORCH:
    import torch
    from torch import Tensor

    from .._torch.routing import autocast_dtype, cast, needs_gradient, way_after_autocast
    from .._torch.sharding import WHOLE, Dims, leading

Activation = Literal["relu", "leaky_relu", "gelu", "silu"]


def matmul(
    a: Array,
    b: Array,
    *,
    bias: Array | None = None,
    activation: Activation | None = None,
    negative_slope: float = 0.01,
    scale_a: Array | None = None,
    scale_b: Array | None = None,
    accumulation: Literal["exact", "fast"] = "exact",
    allow_tf32: bool = False,
    out_dtype: Any = None,
    out: Array | None = None,
) -> Array:
    """activation(scale_a * scale_b * (a @ b) + bias), for a [..., M, K] and b [..., K, N], whose batches broadcast.

    bias is [N] or [..., 1, N]. Scales are fp32: one element, or one a row of a or a column of b. fp8 may instead
    have block scales, [..., M, K / 128] and [..., K / 128, N / 128] with the counts rounded up. The result has a's
    dtype, except that fp8 gives bf16 and int8 gives int32. `out` may not overlap an input, and has no gradient.
    `allow_tf32` lets fp32 operands be rounded to 11 bits for the tensor cores, in the gradients too.
    """
    result: Array
    if out is None:
        run = MATMUL[GENERAL if is_dynamo_compiling() else way_for(a, b, bias, scale_a, scale_b)]
        result = run(
            a, b, bias, scale_a, scale_b, activation, negative_slope, accumulation, allow_tf32, out_dtype, chosen.name
        )
        return result

    if out_dtype is not None and getattr(out, "dtype", out_dtype) != out_dtype:
        raise ValueError(f"matmul: out_dtype is {out_dtype}, which is not out's dtype; give only one of them")
    _matmul_into(out, a, b, bias, scale_a, scale_b, activation, negative_slope, accumulation, allow_tf32, chosen.name)
    return out


# What PyTorch needs: shape rules, gradients, autocast and sharding.

# Their derivatives need their input, which the fused kernel never stores.
_SMOOTH = "gelu", "silu"


def _fake(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    if a.dim() < 2 or b.dim() < 2 or a.shape[-1] != b.shape[-2]:
        raise ValueError(f"matmul: a is {list(a.shape)} but b is {list(b.shape)}; a's columns must equal b's rows")
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])  # type: ignore[no-untyped-call]
    widened = torch.bfloat16 if a.is_floating_point() else torch.int32
    out_dtype = rest[-2] or (widened if a.itemsize == 1 else a.dtype)
    return a.new_empty((*batch, a.shape[-2], b.shape[-1]), dtype=out_dtype)


def _dims(a: Tensor, b: Tensor, bias: Any, scale_a: Any, scale_b: Any, activation: str | None, *rest: Any) -> Dims:
    if (
        a.itemsize == 1
        and scale_b is not None
        and scale_b.dim() > 1
        and scale_b.shape[-2:] not in ((1, 1), (1, b.shape[-1]))
    ):
        whole = leading(b, 2 * WHOLE)  # block scales, whose blocks a shard could cut
        rows = leading(a, f"m{WHOLE}")
        return Dims(
            (rows, whole, leading(bias, 2 * WHOLE), rows, whole), [leading(a if a.dim() > b.dim() else b, f"m{WHOLE}")]
        )
    k = "k" if bias is None and activation is None else WHOLE  # neither can be applied to a partial sum
    scales = (
        ("m" if scale_a is not None and scale_a.dim() == 1 else leading(scale_a, f"m{WHOLE}")),
        leading(scale_b, "mn"),
    )
    inputs = leading(a, f"m{k}"), leading(b, f"{k}n"), leading(bias, "mn"), *scales
    return Dims(inputs, [leading(a if a.dim() > b.dim() else b, "mn")])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, bias, scale_a, scale_b, ctx.activation, ctx.negative_slope, _, ctx.allow_tf32, _, ctx.backend = inputs
    kept = (
        a if ctx.needs_input_grad[1] or ctx.activation in _SMOOTH else None
    )  # beside a frozen weight, no gradient reads it
    ctx.save_for_backward(kept, b, bias, scale_a, scale_b, None if ctx.activation is None else output)
    if ctx.activation == "leaky_relu" and ctx.negative_slope < 0:
        raise ValueError(f"matmul: negative_slope is {ctx.negative_slope}; a gradient needs it to be 0 or more")


def _product(ctx: Any, a: Tensor, b: Tensor) -> Any:
    return _matmul.general(a, b, None, None, None, None, 0.0, "exact", ctx.allow_tf32, None, ctx.backend)


def _sum_to(gradient: Tensor, like: Tensor) -> Tensor:
    """Undoes broadcasting, and gives the sum the precision of what it is the gradient of."""
    extra = gradient.dim() - like.dim()
    dims = [*range(extra), *(extra + i for i, extent in enumerate(like.shape) if extent == 1)]
    return gradient.sum(dims, dtype=like.dtype).view(like.shape) if dims else gradient


def _gradient_of_b(ctx: Any, a: Tensor, b: Tensor, dz: Tensor) -> Any:
    if b.dim() == 2 and a.dim() > 2:  # one long sum, rather than a rounded product for each batch
        a, dz = a.flatten(0, -2), dz.flatten(0, -2)
    if b.stride(-1) != 1:  # in the layout of a transposed weight, which autograd would otherwise copy it to
        return _product(ctx, dz.mT, a).mT
    return _product(ctx, a.mT, dz)


def _gradients(ctx: Any, dz: Tensor, a: Tensor | None, b: Tensor, need_a: bool, need_b: bool) -> Any:
    """Of a @ b, where all three have one dtype. Only b's gradient needs a."""
    if a is None:
        return _product(ctx, dz, b.mT), None
    if not is_dynamo_compiling() and way_after_autocast(dz, a, b) == DIRECT:
        both = _native.matmul_backward(dz, a, b, need_a, need_b, ctx.allow_tf32, ctx.backend)
        if both is not None:
            return both
    return _product(ctx, dz, b.mT) if need_a else None, _gradient_of_b(ctx, a, b, dz) if need_b else None


def _backward(ctx: Any, dz: Tensor) -> tuple[Tensor | None, ...]:
    """Itself differentiable when that is asked for, to any order. Autograd sums over broadcast batches."""
    a, b, bias, scale_a, scale_b, out = ctx.saved_tensors
    need_a, need_b, need_bias, need_scale_a, need_scale_b = ctx.needs_input_grad[:5]
    if need_scale_a or need_scale_b or (b.itemsize == 1 and (need_a or need_b)):
        raise NotImplementedError("matmul: scales and fp8 operands have no gradient; detach them")

    if ctx.activation == "relu":
        dz = torch.ops.aten.threshold_backward(dz, out, 0)
    elif ctx.activation == "leaky_relu":
        dz = torch.ops.aten.leaky_relu_backward(dz, out, ctx.negative_slope, True)
    elif ctx.activation is not None:  # reached only by calling the registered op, as an exported program does
        z = _matmul.general(a, b, bias, scale_a, scale_b, None, 0.0, "exact", ctx.allow_tf32, dz.dtype, ctx.backend)
        (dz,) = torch.func.vjp(getattr(torch.nn.functional, ctx.activation), z)[1](dz)
    dbias = _sum_to(dz, bias) if need_bias else None

    if not (need_a or need_b):
        return None, None, dbias, *[None] * 8
    if scale_a is not None:
        dz = dz * (scale_a[:, None] if scale_a.dim() == 1 else scale_a)
    if scale_b is not None:
        dz = dz * scale_b
    if dz.dtype != b.dtype:
        dz = dz.to(b.dtype)
    da, db = _gradients(ctx, dz, a, b, need_a, need_b)
    return da, db, dbias, None, None, None, None, None, None, None, None


_matmul = define(
    _native.matmul,
    "(Tensor a, Tensor b, Tensor? bias, Tensor? scale_a, Tensor? scale_b, str? activation, float negative_slope,"
    " str accumulation, bool allow_tf32, ScalarType? out_dtype, str backend) -> Tensor",
    _fake,
    _save,
    _backward,
    dims=_dims,
)


def _plain_forward(ctx: Any, a: Tensor, b: Tensor, options: tuple[Any, ...]) -> Any:
    ctx.save_for_backward(a if ctx.needs_input_grad[1] else None, b)
    ctx.allow_tf32, _, ctx.backend = options[-3:]
    return _native.matmul(a, b, None, None, None, None, *options)


def _plain_backward(ctx: Any, dz: Tensor) -> tuple[Tensor | None, ...]:
    a, b = ctx.saved_tensors
    need_a, need_b, _ = ctx.needs_input_grad
    da, db = _gradients(ctx, dz, a, b, need_a, need_b)
    return da, db, None


# Autograd's time on the host grows with each argument, even one that is None.
_plain = tracked("matmul", _plain_forward, _plain_backward)


def _aliasing_forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, backend: str) -> tuple[Tensor, Tensor]:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(a if ctx.needs_input_grad[1] else None, b, bias)
    ctx.allow_tf32, ctx.backend = False, backend
    return _matmul.general(a, b, bias, None, None, None, 0.0, "exact", False, None, backend), a


def _aliasing_backward(ctx: Any, dz: Tensor | None, dalias: Tensor | None) -> tuple[Tensor | None, ...]:
    if dz is None:
        return dalias, None, None, None
    a, b, bias = ctx.saved_tensors
    _, need_b, need_bias, _ = ctx.needs_input_grad
    dbias = _sum_to(dz, bias) if need_bias else None
    is_plain = ctx.backend == "auto" and not torch.is_grad_enabled() and not is_dynamo_compiling()
    if dalias is not None and is_plain and dalias.is_contiguous() and way_after_autocast(dalias, dz, b) == DIRECT:
        dz = dz.flatten(0, -2)
        _native.add_product(dalias.flatten(0, -2), dz, b.mT, ctx.backend)
        return dalias, _gradients(ctx, dz, a.flatten(0, -2), b, False, True)[1] if need_b else None, dbias, None
    da, db = _gradients(ctx, dz, a, b, True, need_b)
    return da if dalias is None else da + dalias, db, dbias, None


_aliasing = tracked("matmul_and_alias", _aliasing_forward, _aliasing_backward)


def matmul_and_alias(a: Tensor, b: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    """a @ b + bias for a 16-bit matrix b, and an alias of a, which must need a gradient.

    The backward pass writes into the alias's gradient, so only another call of this may read the alias.
    """
    both: tuple[Tensor, Tensor] = _aliasing(a, b, bias, chosen.name)
    return both


def _tracked(a: Any, b: Any, bias: Any, scale_a: Any, scale_b: Any, activation: str | None, *options: Any) -> Any:
    if bias is scale_a is scale_b is activation is options[-2] is None and a.itemsize > 1:  # that option is out_dtype
        return _plain(a, b, options)
    if activation in _SMOOTH:
        return _general(a, b, bias, scale_a, scale_b, activation, *options)
    return _matmul.tracked(a, b, bias, scale_a, scale_b, activation, *options)


def _general(a: Any, b: Any, bias: Any, scale_a: Any, scale_b: Any, activation: str | None, *options: Any) -> Any:
    dtype = autocast_dtype(a)
    if dtype is not None:
        a, b = cast(a, dtype), cast(b, dtype)
    if activation in _SMOOTH and needs_gradient((a, b, bias)):
        return getattr(torch.nn.functional, activation)(_matmul.general(a, b, bias, scale_a, scale_b, None, *options))
    return _matmul.general(a, b, bias, scale_a, scale_b, activation, *options)


MATMUL = Ways(_matmul.direct, _tracked, _general)


def _matmul_into(out: Any, *arguments: Any) -> None:
    def product() -> Any:
        return _matmul.general(*arguments[:-1], out.dtype, arguments[-1]), None

    write_into("matmul", out, arguments[:5], lambda: _native.matmul_into(out, *arguments), product)
