"""The forward passes of the plain layers. Each takes its module first, and leaves to it what Ridgeline cannot take."""

from typing import Any

import torch
from torch import Tensor

from .._ops import matmul, rms_norm, swiglu
from .._torch.routing import autocast_dtype

HALVES = (torch.bfloat16, torch.float16)
_FLOATS = (*HALVES, torch.float32)


def norm_forward(module: Any, hidden_states: Tensor) -> Any:
    weight: Tensor = module.weight
    if hidden_states.dtype in _FLOATS and weight.dtype in (hidden_states.dtype, torch.float32):
        return rms_norm(hidden_states, weight, eps=module.variance_epsilon)
    return type(module).forward(module, hidden_states)


def mlp_forward(module: Any, x: Tensor) -> Any:
    gate, up = module.gate_proj(x), module.up_proj(x)
    fits = gate.dtype in _FLOATS and up.dtype == gate.dtype
    return module.down_proj(swiglu(gate, up) if fits else module.act_fn(gate) * up)


def linear_forward(module: Any, input: Tensor) -> Any:
    weight: Tensor = module.weight
    in_halves = (input.dtype in HALVES and weight.dtype == input.dtype) or autocast_dtype(input) in HALVES
    if in_halves and input.is_cuda and input.dim() > 1:
        return matmul(input, weight.t(), bias=module.bias)
    return type(module).forward(module, input)
