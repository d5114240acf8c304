"""How Ridgeline and its peers spell a product with a quantised weight. A function's arguments are the inputs."""

import functools
from typing import Any

import torch
from torch import Tensor

from .._fp8 import FP8
from .._mxfp4 import MXFP4
from .._ops.linear import linear
from .._ops.matmul import matmul
from .._timed import Case, Knob
from ._variants import Variant, Variants, optional, variant_of

DTYPES = "e4m3-block", "fp8w", "mx4w"


def _ours(x: Tensor, values: Tensor, scales: Tensor, x_scales: Tensor) -> Tensor:
    return matmul(x, values.T, scale_a=x_scales, scale_b=scales.T)


def _torch(x: Tensor, values: Tensor, scales: Tensor, x_scales: Tensor) -> Any:
    if scales.shape[1] % 4 != 0:
        raise NotImplementedError("its results are wrong unless K has a multiple of four blocks")
    return torch._scaled_mm(x, values.T, x_scales, scales.T, out_dtype=torch.bfloat16)


def _deepgemm() -> Variant:
    deep_gemm = optional("deepgemm")
    knob = Knob({"without PDL": False, "with PDL": True})

    def product(x: Tensor, values: Tensor, scales: Tensor, x_scales: Tensor) -> Tensor:
        out = x.new_empty(len(x), len(values), dtype=torch.bfloat16)
        deep_gemm.set_pdl(knob.value)
        deep_gemm.fp8_gemm_nt((x, x_scales), (values, scales), out, compiled_dims="nk")
        return out

    return variant_of(product, knob)


def variants(case: Case) -> Variants:
    if case["op"] == "linear":
        kind = MXFP4 if case["dtype"] == "mx4w" else FP8
        return {"ridgeline": lambda: variant_of(lambda x, *weight: linear(x, kind(*weight), allow_fp8=False))}
    return {
        "ridgeline": functools.partial(variant_of, _ours),
        "torch": functools.partial(variant_of, _torch),
        "deepgemm": _deepgemm,
    }
