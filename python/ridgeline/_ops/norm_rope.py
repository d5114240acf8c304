"""rms_norm over each head and then rope, as one op. It needs torch, and serves patched models."""

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._backend import chosen, is_invariant
from .._torch.routing import define
from .._torch.wanted import for_autograd

DIMS = (64, 128, 256)


def norm_rope(x: Tensor, weight: Tensor, cos: Tensor, sin: Tensor, eps: float, weight_offset: float) -> Tensor:
    """For x [batch, length, heads, one of DIMS], and tables [batch or 1, length, dim or dim / 2] with no gradient.

    All have one 16-bit dtype. A pair has one element from each half of a head.
    """
    out: Tensor = _norm_rope.general(x, weight, cos, sin, eps, weight_offset, is_invariant(), chosen.name)
    return out


def _in_vectors(tensor: Tensor) -> Tensor:
    """The kernels read 16 bytes at a time."""
    *outer, last = tensor.stride()
    if last == 1 and tensor.data_ptr() % 16 == 0 and not any(stride % 8 for stride in outer):
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _forward(
    x: Tensor, weight: Tensor, cos: Tensor, sin: Tensor, eps: float, offset: float, apart: bool, backend: str
) -> Any:
    if apart:  # batch invariance is used to get the very bits of inference, which runs the two ops
        normed = _native.norm(x, weight, None, None, eps, offset, backend)
        return _native.rope(normed, cos[:, :, None], sin[:, :, None], False, x.shape[-1], False, backend)
    return _native.norm_rope(*map(_in_vectors, (x, weight, cos, sin)), eps, offset, backend)


def _backward_kernel(*arguments: Any) -> Any:
    return _native.norm_rope_backward(*map(_in_vectors, arguments[:5]), *arguments[5:])


def _fake_backward(dy: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), weight.new_empty(weight.shape if rest[-2] else (0,))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.eps, ctx.offset, _, ctx.backend = inputs
    ctx.save_for_backward(*tensors)


def _gradients(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    if any(ctx.needs_input_grad[2:]):
        raise NotImplementedError("norm_rope: cos and sin have no gradient; detach them")
    options = ctx.eps, ctx.offset, ctx.needs_input_grad[1], ctx.backend
    return for_autograd(ctx, _backward.general(dy, *ctx.saved_tensors, *options))


_INPUTS = "Tensor x, Tensor weight, Tensor cos, Tensor sin, float eps, float weight_offset"
_backward = define(
    _backward_kernel,
    f"(Tensor dy, {_INPUTS}, bool wants_dweight, str backend) -> (Tensor, Tensor)",
    _fake_backward,
    name="norm_rope_backward",
)
_norm_rope = define(
    _forward,
    f"({_INPUTS}, bool apart, str backend) -> Tensor",
    lambda x, *rest: x.new_empty(x.shape),
    _save,
    _gradients,
    name="norm_rope",
)
