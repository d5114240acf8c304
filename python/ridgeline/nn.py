"""Subclasses of torch's modules, with the same constructors, initial values and state-dict keys."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._ops.matmul import Activation, matmul
from ._ops.rows import layer_norm, rms_norm

__all__ = ["LayerNorm", "Linear", "RMSNorm"]


class Linear(torch.nn.Linear):
    """torch.nn.Linear, with an optional fused activation."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        activation: Activation | None = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.activation = activation

    def forward(self, input: Tensor) -> Tensor:
        rows = input.unsqueeze(0) if input.dim() == 1 else input
        out = matmul(rows, self.weight.t(), bias=self.bias, activation=self.activation)
        return out.squeeze(0) if input.dim() == 1 else out

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", activation={self.activation}" if self.activation else "")


def _over_shape(norm: Callable[..., Tensor], module: Any, x: Tensor, eps: float, *biases: Tensor) -> Tensor:
    shape = module.normalized_shape
    weight = module.weight if module.elementwise_affine else x.new_ones(shape)
    if len(shape) == 1:
        return norm(x, weight, *biases, eps=eps)
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"{type(module).__name__}: x is {list(x.shape)}; it must end in {list(shape)}")
    return norm(x.flatten(-len(shape)), *(one.flatten() for one in (weight, *biases)), eps=eps).view(x.shape)


class RMSNorm(torch.nn.RMSNorm):
    """torch.nn.RMSNorm."""

    def forward(self, x: Tensor) -> Tensor:
        return _over_shape(rms_norm, self, x, torch.finfo(torch.float32).eps if self.eps is None else self.eps)


class LayerNorm(torch.nn.LayerNorm):
    """torch.nn.LayerNorm."""

    def forward(self, input: Tensor) -> Tensor:
        return _over_shape(layer_norm, self, input, self.eps, *([] if self.bias is None else [self.bias]))
