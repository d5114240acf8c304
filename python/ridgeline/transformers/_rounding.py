"""Lets a norm round its result to fp8, once for all the quantised layers that read it."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module
from torch.utils.weak import WeakTensorKeyDictionary

from .. import _native
from .._fp8 import MOST_UNROUNDED
from .._torch.routing import directly
from ._probing import is_intercepted

# The block whose fp8 layers read a norm's result. As an attribute, it would be copied with the norm.
readers: WeakKeyDictionary[Module, Module] = WeakKeyDictionary()
_rounded: Any = WeakTensorKeyDictionary()  # of each such result: its version, and its values and their scales


def name_readers(model: Module, fp8_layers: set[Module]) -> None:
    """Families agree on these names. A wrong guess would only cost time, since a layer looks up the tensor it gets."""
    for layer in model.modules():
        parts = layer._modules
        second = "pre_feedforward_layernorm" if "pre_feedforward_layernorm" in parts else "post_attention_layernorm"
        for norm, reader in (("input_layernorm", "self_attn"), (second, "mlp")) if "input_layernorm" in parts else ():
            own, block = parts.get(norm), parts.get(reader)
            if own is not None and block is not None and not fp8_layers.isdisjoint(block.children()):
                readers[own] = block


def may_be_rounded(x: Any) -> bool:
    return type(x) is Tensor and x.is_cuda and x.dim() > 1 and x.numel() > MOST_UNROUNDED * x.shape[-1]


def rounding_norm(norm: Module, x: Tensor, weight: Tensor, eps: float, offset: float) -> Tensor | None:
    """None for a call that it cannot take. A hook could change the result through `.data`, which leaves no trace."""
    reader = readers[norm]
    if not may_be_rounded(x) or any(map(is_intercepted, (norm, reader, *reader.children()))):
        return None
    needs_gradients = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(needs_gradients):  # inference tensors have no version
        results = directly(_native.rounding_norm, x, weight, eps, offset)
    if results is None:
        return None
    out: Tensor = results[0]
    _rounded[out] = out._version, *results[1:]
    return out


def rounded(x: Any) -> tuple[Any, Any]:
    """Its values and their scales, or None for both unless it is still as a norm left it."""
    known = None if is_dynamo_compiling() or not _rounded or type(x) is not Tensor else _rounded.get(x)
    return (None, None) if known is None or known[0] != x._version else known[1:]
