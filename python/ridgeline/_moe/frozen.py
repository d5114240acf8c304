"""Quantised weights in the grouped matmuls of training, which widen them a few experts at a time."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._fp8 import WEIGHT_BLOCK

_MOST_BYTES = 1 << 29  # that are wide at any time
_FEWEST_PARTS = 4


class Frozen(NamedTuple):
    """Either a checkpoint's e4m3 values or MXFP4 blocks with their scales, or packed bytes with their encoding."""

    data: Tensor
    scales: Tensor | None
    encoding: int | None
    rows: int
    columns: int
    gate_order: str

    def _widened(self, part: slice) -> Any:
        if self.scales is not None and self.data.dtype != torch.uint8:
            return _native.dequantize_fp8(self.data[part], self.scales[part], *WEIGHT_BLOCK, torch.bfloat16, "auto")
        if self.scales is not None:
            return _native.dequantize_mxfp4(self.data[part], self.scales[part], torch.bfloat16, "auto")
        return _native.widen_experts(self.data[part], self.rows, self.columns, self.gate_order, self.encoding)

    def multiply(self, a: Tensor, transposed: bool, ends: Tensor, bias: Tensor | None, backend: str) -> Tensor:
        """Each expert's rows of a times its matrix, or that one's transpose."""
        experts = len(self.data)
        out: Tensor = a.new_empty(len(a), self.rows if transposed else self.columns)
        step = max(min(_MOST_BYTES // (2 * self.rows * self.columns), experts // _FEWEST_PARTS), 1)
        for first in range(0, experts, step):
            part = slice(first, first + step)
            wide, own_bias = self._widened(part), None if bias is None else bias[part]
            _native.grouped_matmul_into(out, a, wide.mT if transposed else wide, ends, own_bias, first, backend)
            del wide  # before the next is made
        return out
