"""Subclasses of torch's modules, with the same constructors, initial values and state-dict keys."""

from typing import Any

import torch
from torch import Tensor

from ._ops.matmul import Activation, matmul
from ._ops.rows import rms_norm

__all__ = ["Linear", "RMSNorm"]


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


class RMSNorm(torch.nn.RMSNorm):
    """torch.nn.RMSNorm."""

    def forward(self, x: Tensor) -> Tensor:
        shape = self.normalized_shape
        eps = torch.finfo(torch.float32).eps if self.eps is None else self.eps
        weight = self.weight if self.elementwise_affine else x.new_ones(shape)
        if len(shape) == 1:
            return rms_norm(x, weight, eps=eps)
        if x.shape[-len(shape) :] != shape:
            raise ValueError(f"RMSNorm: x is {list(x.shape)}; it must end in {list(shape)}")
        return rms_norm(x.flatten(-len(shape)), weight.flatten(), eps=eps).view(x.shape)
