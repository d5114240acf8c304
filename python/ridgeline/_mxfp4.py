"""MXFP4, as checkpoints store it. Pickles name this module."""

from typing import Any, NamedTuple


class MXFP4(NamedTuple):
    """An array [..., K] of 4-bit values, in blocks of 32 that share a power of two."""

    blocks: Any  # uint8 [..., K / 32, 16]; a byte's low half comes first
    scales: Any  # uint8 [..., K / 32]: 2^(byte - 127), or NaN for 255
