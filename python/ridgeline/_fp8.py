"""Block-scaled fp8, as checkpoints store it. Pickles name this module."""

from collections.abc import Sequence
from typing import Any, NamedTuple

WEIGHT_BLOCK = 128, 128
MOST_UNROUNDED = 32  # tokens beside an fp8 weight


class FP8(NamedTuple):
    """An array each of whose elements is a value times its block's scale. A weight's blocks are 128 x 128."""

    values: Any  # float8_e4m3fn [..., R, C]
    scales: Any  # fp32, with one for each block of the last two dimensions; those at the far edges may be cut short


def blocks_of(shape: Sequence[int]) -> tuple[int, ...]:
    """The shape of a weight's scales."""
    return (*shape[:-2], *(-(-extent // side) for extent, side in zip(shape[-2:], WEIGHT_BLOCK, strict=True)))
