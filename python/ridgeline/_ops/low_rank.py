"""A LoRA adapter's update, as one node of autograd. Its products are so thin that the host's time is their cost."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .. import _native
from .._backend import chosen
from .._torch.routing import tracked


def _forward(ctx: Any, x: Tensor, first: Tensor, second: Tensor, scale: float) -> Any:
    down, up = first.to(x.dtype, copy=True), torch.mul(second, scale, out=x.new_empty(second.shape))
    narrow = _native.linear(x, down, None, chosen.name)
    ctx.save_for_backward(x, narrow)
    ctx.kept = down, up, scale, first.dtype, second.dtype, chosen.name  # too small to be worth a checkpoint's hooks
    return _native.linear(narrow, up, None, chosen.name)


@once_differentiable
def _backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    (x, narrow), (down, up, scale, first_dtype, second_dtype, backend) = ctx.saved_tensors, ctx.kept
    need_x, need_first, need_second, _ = ctx.needs_input_grad

    def product(a: Tensor, b: Tensor, dtype: torch.dtype | None = None) -> Any:
        return _native.matmul(a, b, None, None, None, None, 0.0, "exact", False, dtype, backend)

    def of_weight(of_results: Tensor, inputs: Tensor, dtype: torch.dtype) -> Any:
        return product(of_results.flatten(0, -2).mT, inputs.flatten(0, -2), dtype)

    dnarrow = product(dy, up)
    dsecond = of_weight(dy, narrow, second_dtype) if need_second else None
    return (
        product(dnarrow, down) if need_x else None,
        of_weight(dnarrow, x, first_dtype) if need_first else None,
        dsecond if dsecond is None or scale == 1 else dsecond.mul_(scale),
        None,
    )


# scale * x @ first.T @ second.T, for plain tensors on one device, with the weights rounded to x's 16-bit dtype.
low_rank_update = tracked("low_rank_update", _forward, _backward)
