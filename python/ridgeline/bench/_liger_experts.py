"""Liger's fused experts, whose autotuners compile some 200 kernels one after another unless a cache has them."""

import contextlib
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from ._variants import Function, optional


def function() -> Function:
    """It takes x, w1 with its gates stacked, w2, and each token's ids and weights."""
    apply = optional("liger", ".ops.fused_moe").LigerFusedMoEFunction.apply

    def experts(x: Tensor, w1: Tensor, w2: Tensor, ids: Tensor, weights: Tensor) -> Any:
        return apply(x, w1, w2, ids.int(), weights.to(x.dtype))  # the dtypes that its patch of a model passes

    return experts


def _autotuners() -> list[Any]:
    kernels = vars(optional("liger", ".ops.fused_moe_kernels")).values()
    return [kernel for kernel in kernels if isinstance(getattr(kernel, "configs", None), list)]


def most_candidates() -> int:
    return max((len(tuner.configs) for tuner in _autotuners()), default=0)


def compile_candidate(number: int, width: int, hidden: int, top_k: int, device: str = "cuda") -> None:
    """That of each autotuner, none of which then times anything. The kernels serve any number of tokens and experts."""
    tokens, experts = 256, 16
    shapes = (tokens, width), (experts, 2 * hidden, width), (experts, width, hidden), (tokens, top_k)
    x, w1, w2, weights = (torch.zeros(one, dtype=torch.bfloat16, device=device, requires_grad=True) for one in shapes)
    ids = torch.arange(tokens * top_k, device=device).view(tokens, top_k) % experts
    with contextlib.ExitStack() as narrowed:
        for tuner in _autotuners():
            narrowed.enter_context(mock.patch.object(tuner, "configs", [tuner.configs[number % len(tuner.configs)]]))
        function()(x, w1, w2, ids, weights).backward(torch.zeros_like(x))
