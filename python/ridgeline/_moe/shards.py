"""Which part of the experts a rank holds."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._fp8 import WEIGHT_BLOCK
from .._mxfp4 import MXFP4
from .packing import BLOCK
from .weights import Product


class Shard(NamedTuple):
    experts: slice
    blocks: slice  # of each expert's hidden values

    def sizes(self) -> tuple[int, int]:
        """(experts, hidden)"""
        return self.experts.stop - self.experts.start, (self.blocks.stop - self.blocks.start) * BLOCK


def shard_of(rank: int, tp: int, ep: int, experts: int, hidden: int) -> Shard:
    first, count, start, width = _native.moe_shard(experts, hidden, tp, ep, rank)
    return Shard(slice(first, first + count), slice(start // BLOCK, (start + width) // BLOCK))


def _copied(part: Tensor, whole: Tensor) -> Tensor:
    """A view would keep every rank's weights alive."""
    return part.detach().clone(memory_format=torch.contiguous_format).requires_grad_(whole.requires_grad)


def _cut_bias_or_scale(tensor: Tensor | None, experts: slice, rows: Callable[[Tensor], Tensor]) -> Tensor | None:
    if tensor is None or tensor.numel() == 1:
        return tensor
    return _copied(rows(tensor[experts]) if tensor.dim() == 2 else tensor[experts], tensor)


def _cut_block_scales(scales: Tensor, experts: slice, axis: int, parts: list[tuple[int, int]], extent: int) -> Tensor:
    """`parts` are the ranges of that axis of the weights which are kept, in order."""
    side = WEIGHT_BLOCK[0]
    if parts[0][0] == 0 and sum(stop - start for start, stop in parts) == extent:
        return _copied(scales[experts], scales)
    pieces = [scales[experts].narrow(axis, start // side, (stop - start) // side) for start, stop in parts]
    return _copied(torch.cat(pieces, axis), scales)


def require_whole_blocks(products: tuple[Product, Product], tp: int, hidden: int) -> None:
    """Every rank refuses alike, so that none is left waiting for the others."""
    side = WEIGHT_BLOCK[0]
    if tp > 1 and hidden % (tp * side) and any(one.scale is not None and one.scale.dim() == 3 for one in products):
        raise ValueError(f"MoE: with block scales, tp={tp} must cut the {hidden} hidden values at multiples of {side}")


def cut(first: Product, second: Product, shard: Shard, hidden: int, gate_order: str) -> tuple[Product, Product]:
    experts, blocks = shard
    start, stop = blocks.start * BLOCK, blocks.stop * BLOCK

    def rows(tensor: Tensor) -> Tensor:
        """Each gate stays with its linear row."""
        if gate_order == "stacked":
            return torch.unflatten(tensor, 1, (2, tensor.shape[1] // 2))[:, :, start:stop].flatten(1, 2)
        return tensor[:, 2 * start : 2 * stop]

    w1, w2 = first.weight, second.weight
    w1 = MXFP4(*(rows(t[experts]) for t in w1)) if isinstance(w1, MXFP4) else _copied(rows(w1[experts]), w1)
    if isinstance(w2, MXFP4):
        w2 = MXFP4(*(t[experts, :, blocks] for t in w2))
    else:
        w2 = _copied(w2[experts, :, start:stop], w2)

    b1, scale1 = (_cut_bias_or_scale(t, experts, rows) for t in (first.bias, first.scale))
    b2, scale2 = (_cut_bias_or_scale(t, experts, lambda whole: whole) for t in (second.bias, second.scale))
    if first.scale is not None and first.scale.dim() == 3:
        stacked = [(start, stop), (hidden + start, hidden + stop)]
        scale1 = _cut_block_scales(
            first.scale, experts, 1, stacked if gate_order == "stacked" else [(2 * start, 2 * stop)], 2 * hidden
        )
    if second.scale is not None and second.scale.dim() == 3:
        scale2 = _cut_block_scales(second.scale, experts, 2, [(start, stop)], hidden)
    return Product(w1, b1, scale1), Product(w2, b2 if start == 0 else None, scale2)
