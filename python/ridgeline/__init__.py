"""Transformer kernels for PyTorch, NumPy and CuPy."""

from . import _arrays, _native
from ._backend import backend, batch_invariant
from ._benchmark import Benchmark, Result, benchmark
from ._fp8 import FP8
from ._mxfp4 import MXFP4
from ._ops.attention import attention, attention_decode, attention_packed
from ._ops.cross_entropy import cross_entropy, linear_cross_entropy
from ._ops.fp8 import dequantize_fp8, quantize_fp8
from ._ops.grouped_matmul import grouped_matmul
from ._ops.linear import linear
from ._ops.matmul import matmul
from ._ops.moe import moe_route
from ._ops.mxfp4 import dequantize_mxfp4, quantize_mxfp4
from ._ops.rows import add, geglu, layer_norm, rms_norm, rope, row_sum, softmax, swiglu

__all__ = [
    "FP8",
    "MXFP4",
    "Benchmark",
    "Result",
    "add",
    "attention",
    "attention_decode",
    "attention_packed",
    "backend",
    "batch_invariant",
    "benchmark",
    "cross_entropy",
    "dequantize_fp8",
    "dequantize_mxfp4",
    "geglu",
    "grouped_matmul",
    "layer_norm",
    "linear",
    "linear_cross_entropy",
    "matmul",
    "moe_route",
    "quantize_fp8",
    "quantize_mxfp4",
    "rms_norm",
    "rope",
    "row_sum",
    "softmax",
    "swiglu",
]
__version__: str = _native.version()

if _arrays.HAVE_TORCH:
    from . import flash_attn as flash_attn
    from . import nn as nn
    from ._moe.experts import moe_experts
    from ._moe.gpt_oss import load_gpt_oss_moe
    from ._moe.layer import MoE
    from ._ops.sdpa import scaled_dot_product_attention
    from ._patch import Patch, from_pretrained, generate, patch, unpatch

    __all__ += [
        "MoE",
        "Patch",
        "from_pretrained",
        "generate",
        "load_gpt_oss_moe",
        "moe_experts",
        "patch",
        "scaled_dot_product_attention",
        "unpatch",
    ]
else:

    def __getattr__(name: str) -> object:
        raise AttributeError(
            f"module 'ridgeline' has no attribute {name!r}. PyTorch is not installed, so it has only the ops; "
            "for models, run `pip install torch transformers accelerate`"
        )
