"""Converting to and from MXFP4."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from .. import _native
from .._arrays import HAVE_TORCH
from .._backend import chosen
from .._mxfp4 import MXFP4
from ._defining import GENERAL, define, is_dynamo_compiling, way_for

if TYPE_CHECKING or HAVE_TORCH:
    import torch
    from torch import Tensor

    from .._torch.sharding import Dims, leading


def quantize_mxfp4(w: Any, *, scaling: Literal["ocp", "unclipped"] = "ocp") -> MXFP4:
    """Rounds w [..., K], where K is a multiple of 32, to nearest.

    With m a block's largest magnitude, its scale is 2^(floor(log2 m) - 2), or 2^ceil(log2(m / 6)) if "unclipped".
    """
    return MXFP4(*QUANTIZE_MXFP4[GENERAL if is_dynamo_compiling() else way_for(w)](w, scaling, chosen.name))


def dequantize_mxfp4(w: MXFP4, *, out_dtype: Any = None) -> Any:
    """The values [..., K]: by default in bf16, or in fp32 for an array library without it."""
    if not isinstance(w, MXFP4):
        raise TypeError(f"dequantize_mxfp4: w has type {type(w).__name__}; wrap it as MXFP4(blocks, scales)")
    return DEQUANTIZE_MXFP4[GENERAL if is_dynamo_compiling() else way_for(*w)](*w, out_dtype, chosen.name)


# What PyTorch needs: shape rules, gradients, autocast and sharding.


def _fake_quantize(w: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    if w.dim() == 0 or w.shape[-1] % 32 != 0:
        raise ValueError(f"quantize_mxfp4: w is {list(w.shape)}; its last dimension must be a multiple of 32")
    shape = *w.shape[:-1], w.shape[-1] // 32
    return w.new_empty((*shape, 16), dtype=torch.uint8), w.new_empty(shape, dtype=torch.uint8)


def _fake_dequantize(blocks: Tensor, scales: Tensor, out_dtype: torch.dtype | None, backend: str) -> Tensor:
    if scales.dim() == 0 or blocks.shape != (*scales.shape, 16):
        raise ValueError(
            f"dequantize_mxfp4: blocks is {list(blocks.shape)} and scales is {list(scales.shape)};"
            " they must be [..., K / 32, 16] and [..., K / 32]"
        )
    return scales.new_empty((*scales.shape[:-1], scales.shape[-1] * 32), dtype=out_dtype or torch.bfloat16)


# Autograd never passes through either, since one side is bytes.
QUANTIZE_MXFP4 = define(
    _native.quantize_mxfp4,
    "(Tensor w, str scaling, str backend) -> (Tensor, Tensor)",
    _fake_quantize,
    dims=lambda w, *options: Dims([leading(w, ".")], [leading(w, ".") + ".", leading(w, ".")]),
)
DEQUANTIZE_MXFP4 = define(
    _native.dequantize_mxfp4,
    "(Tensor blocks, Tensor scales, ScalarType? out_dtype, str backend) -> Tensor",
    _fake_dequantize,
    dims=lambda blocks, scales, *options: Dims([leading(blocks, ".."), leading(scales, ".")], [leading(scales, ".")]),
)
