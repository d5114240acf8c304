"""Modules whose weights are frozen in block-scaled fp8, under the names that checkpoints give them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from .._fp8 import WEIGHT_BLOCK, blocks_of
from .._moe.experts import Gate, Layer
from .._moe.weights import keeping_dtypes
from ._experts import MATRICES
from ._probing import member

SCALES = "_scale_inv"  # follows a weight's name; its values are multiplied by them


def frozen(module: Module, name: str) -> tuple[Tensor, Tensor]:
    """A weight and its scales. Transformers and PEFT may ask for the gradient of every floating-point parameter."""
    data, scales = member(module, name), member(module, name + SCALES)
    return data.detach() if data.requires_grad else data, scales.detach() if scales.requires_grad else scales


class HasFrozenWeights(Module):
    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        biases = [one for name, one in self._parameters.items() if name.endswith("bias") and one is not None]
        cast, keep = {id(one) for bias in biases for one in (bias, bias.grad)}, keeping_dtypes(fn)
        return super()._apply(lambda tensor: (fn if id(tensor) in cast else keep)(tensor), recurse)  # type: ignore[no-untyped-call]

    def hold_empty(self, name: str, data: Tensor, scales: Tensor) -> None:
        self.register_parameter(name, Parameter(data, requires_grad=False))
        self.register_parameter(name + SCALES, Parameter(scales, requires_grad=False))

    def hold_empty_fp8(self, name: str, like: Tensor) -> None:
        scales = like.new_empty(blocks_of(like.shape), dtype=torch.float32)
        self.hold_empty(name, like.new_empty(like.shape, dtype=torch.float8_e4m3fn), scales)

    def finish_loading(self, path: str) -> None:
        for name in [name for name in self._parameters if name.endswith(SCALES)]:
            scales = self.get_parameter(name).detach()  # under another name they keep the checkpoint's dtype
            setattr(self, name, Parameter(scales.float() if scales.is_floating_point() else scales, False))
            weight = self.get_parameter(name.removesuffix(SCALES)).requires_grad_(False)
            if weight.is_floating_point() and scales.shape != (wanted := blocks_of(weight.shape)):
                raise ValueError(f"from_pretrained: {path}.{name} is {list(scales.shape)}; it must be {list(wanted)}")


class Fp8Experts(HasFrozenWeights):
    """Stands where Transformers' experts would, and takes the same calls. Its matrices are [experts, out, in]."""

    def __init__(self, wide: Any, gate: Gate) -> None:
        super().__init__()
        self.gate, self.training, self.num_experts = gate, wide.training, len(wide.down_proj)
        for name in MATRICES:
            self.hold_empty_fp8(name, getattr(wide, name).mT if wide.is_transposed else getattr(wide, name))
            self.register_parameter(f"{name}_bias", getattr(wide, f"{name}_bias") if wide.has_bias else None)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        (w1, scales1), (w2, scales2) = frozen(self, "gate_up_proj"), frozen(self, "down_proj")
        tensors = w1, member(self, "gate_up_proj_bias"), w2, member(self, "down_proj_bias")
        experts, width, hidden = w2.shape
        layer = Layer(tensors, (experts, hidden, width, None, None), self.gate, (scales1, scales2))
        return layer.run_quantised(hidden_states, top_k_index, top_k_weights)

    def extra_repr(self) -> str:
        return f"experts={self.num_experts}, {self.gate}"


def has_published_layout(wide: Any) -> bool:
    """Whether checkpoints have a layout for these experts in fp8. They quantise a gate apart from its linear half."""
    return not (wide.is_transposed or wide.has_bias or wide.down_proj.shape[2] % WEIGHT_BLOCK[0])
