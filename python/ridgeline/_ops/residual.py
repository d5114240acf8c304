"""A norm on a residual stream, for patched models. It needs torch, and serves only eager calls."""

from typing import Any

from torch import Tensor

from .._backend import chosen
from .._torch.routing import tracked
from .rows import LAYER_NORM, RMS_NORM, norm_gradients


def norm_on_stream(
    x: Tensor, addend: Tensor | None, weight: Tensor, bias: Tensor | None, eps: float, offset: float | None
) -> tuple[Tensor, Tensor]:
    """The norm of z = x + addend, and z. Whatever gradient z gets is added in the norm's backward kernel.

    It is a layer norm if `offset` is None. The tensors must have one dtype, which autocast would not change.
    """
    both: tuple[Tensor, Tensor] = _apply(x, weight, bias, addend, (eps, offset, chosen.name))
    return both


def _forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, addend: Any, options: tuple[Any, ...]) -> Any:
    *ctx.options, ctx.backend = options
    ctx.set_materialize_grads(False)
    alone, with_sum = LAYER_NORM if options[1] is None else RMS_NORM
    if addend is None:
        out, z = alone.general(x, weight, bias, None, *options), x
    else:
        out, z = with_sum.general(x, weight, bias, addend, *options)
    ctx.save_for_backward(z, weight, None)  # torch's own norm would read the rounded sum too
    return out, z


def _backward(ctx: Any, dy: Tensor | None, dz: Tensor | None) -> tuple[Tensor | None, ...]:
    if dy is None:  # the branch was cut off
        return dz, None, None, dz if ctx.needs_input_grad[3] else None, None
    return norm_gradients(ctx, dy, dz)


_apply = tracked("norm_on_stream", _forward, _backward)
