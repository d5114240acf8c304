"""Converting to and from block-scaled fp8."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import _native
from .._arrays import HAVE_TORCH
from .._backend import chosen
from .._fp8 import FP8
from ._defining import GENERAL, define, is_dynamo_compiling, way_for

if TYPE_CHECKING or HAVE_TORCH:
    import torch
    from torch import Tensor


def _sides(op: str, block: Any) -> Any:
    if not isinstance(block, tuple | list) or [type(side) for side in block] != [int, int]:
        raise TypeError(f"{op}: block is {block!r}; it must be two integers, such as (1, 128) or (128, 128)")
    return block


def quantize_fp8(x: Any, *, block: tuple[int, int] = (1, 128)) -> FP8:
    """Rounds x to e4m3, under a scale for each block of its last two dimensions: its largest magnitude over 448.

    The default suits tokens, and (128, 128) a weight. There is no gradient.
    """
    x = x.detach() if getattr(x, "requires_grad", False) else x
    run = _quantize[GENERAL if is_dynamo_compiling() else way_for(x)]
    return FP8(*run(x, *_sides("quantize_fp8", block), chosen.name))


def dequantize_fp8(x: FP8, *, block: tuple[int, int], out_dtype: Any = None) -> Any:
    """The values times their scales, by default in bf16. The two shapes alone do not determine the block."""
    if not isinstance(x, FP8):
        raise TypeError(f"dequantize_fp8: x has type {type(x).__name__}; wrap it as FP8(values, scales)")
    run = _dequantize[GENERAL if is_dynamo_compiling() else way_for(*x)]
    return run(*x, *_sides("dequantize_fp8", block), out_dtype, chosen.name)


# What PyTorch needs: shape rules.


def _fake_quantize(x: Tensor, rows: int, columns: int, backend: str) -> tuple[Tensor, Tensor]:
    last = [(extent + side - 1) // side for extent, side in zip(x.shape[::-1], (columns, rows), strict=False)]
    scales = x.new_empty((*x.shape[:-2], *last[::-1]), dtype=torch.float32)
    return x.new_empty(x.shape, dtype=torch.float8_e4m3fn), scales


def _refuse(ctx: Any, *gradients: Tensor) -> None:
    raise NotImplementedError("dequantize_fp8: values and scales have no gradient; detach them")


_quantize = define(
    _native.quantize_fp8, "(Tensor x, int rows, int columns, str backend) -> (Tensor, Tensor)", _fake_quantize
)
_dequantize = define(
    _native.dequantize_fp8,
    "(Tensor values, Tensor scales, int rows, int columns, ScalarType? out_dtype, str backend) -> Tensor",
    lambda values, *rest: values.new_empty(values.shape, dtype=rest[-2] or torch.bfloat16),
    backward=_refuse,
)
