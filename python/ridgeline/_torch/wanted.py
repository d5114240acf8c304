"""A registered op cannot give None, so it is told which gradients are wanted, and gives the others empty."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor


def bits_of(needs: Sequence[bool]) -> int:
    return sum(1 << i for i, needed in enumerate(needs) if needed)


def each_wanted(wanted: int, tensors: Sequence[Any], gradient_of: Callable[[Any], Tensor]) -> tuple[Tensor, ...]:
    return tuple(gradient_of(one) if wanted >> i & 1 else tensors[0].new_empty(0) for i, one in enumerate(tensors))


def for_autograd(ctx: Any, gradients: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
    """The gradients are those of the first arguments, and no other has one."""
    return tuple(gradients[i] if needed else None for i, needed in enumerate(ctx.needs_input_grad))
