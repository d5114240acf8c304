"""Ridgeline's MoE behind Transformers' experts. The module keeps its parameters, and serves calls with a gradient."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._moe.layer import MoE
from .._mxfp4 import MXFP4, dequantize_mxfp4, quantize_mxfp4
from .._ops import matmul, moe_route
from .._torch.routing import autocast_dtype, needs_gradient

_MOST_CHOICES = 8


def _as_mxfp4(w: Tensor) -> MXFP4 | None:
    """Only if that changes no value, as when Transformers has widened an MXFP4 checkpoint."""
    blocks, scales = quantize_mxfp4(w)
    exact = all(torch.equal(dequantize_mxfp4(MXFP4(blocks[e], scales[e])), w[e]) for e in range(len(w)))
    return MXFP4(blocks, scales) if exact else None


def _transposed_in_place(parameter: Tensor) -> Tensor:
    """The parameter keeps its shape and values, and shares its memory with the dense transpose that is returned."""
    parameter.data = parameter.data.mT.contiguous().mT
    return parameter.detach().mT


def restore_layout(module: Any) -> None:
    for parameter in module.parameters():
        with torch.inference_mode(parameter.is_inference()):
            parameter.data = parameter.data.contiguous()


def _layer_for(module: Any) -> tuple[MoE, str]:
    first, second = module.gate_up_proj, module.down_proj
    if first.dtype != torch.bfloat16:
        raise ValueError(f"its weights are {first.dtype}, and Ridgeline's MoE takes bfloat16")
    if any(extent % 32 for extent in second.shape[1:]):
        raise ValueError(f"its widths are {list(second.shape[1:])}, and Ridgeline's MoE takes multiples of 32")
    if module.config.num_experts_per_tok > _MOST_CHOICES:
        raise ValueError(f"Ridgeline's MoE takes up to {_MOST_CHOICES} experts for each token")
    if not module.is_transposed:  # Qwen's
        plain = {"alpha": 1, "limit": None, "linear_offset": 0, "gate_order": "stacked"}
        return MoE(None, None, first.detach(), None, second.detach(), None, **plain), "MoE"  # type: ignore[arg-type]

    w1: Tensor | MXFP4 | None = _as_mxfp4(first.detach().mT)
    w2: Tensor | MXFP4 | None = None if w1 is None else _as_mxfp4(second.detach().mT)
    note = "MoE, on an exact MXFP4 copy of the weights"
    if w1 is None or w2 is None:
        w1, w2, note = _transposed_in_place(first), _transposed_in_place(second), "MoE"
    b1, b2 = module.gate_up_proj_bias.detach(), module.down_proj_bias.detach()
    return MoE(None, None, w1, b1, w2, b2, alpha=module.alpha, limit=module.limit), note


def _stamp_of(module: Any) -> list[tuple[int, int]]:
    """Differs once a parameter has been moved, cast, replaced or written."""
    return [(p.data_ptr(), 0 if p.is_inference() else p._version) for p in module._parameters.values()]


class FusedExperts:
    """The layer for a module's present weights. If there can be none, `note` says why."""

    def __init__(self, module: Any) -> None:
        self.rebuild(module)

    def rebuild(self, module: Any) -> None:
        self.layer: MoE | None = None
        try:
            with torch.inference_mode(module.down_proj.is_inference()):
                self.layer, self.note = _layer_for(module)
        except ValueError as refusal:
            self.note = str(refusal)
        self.device = module.down_proj.device
        self.stamp = _stamp_of(module)

    def after_loading(self, module: Any, incompatible_keys: Any) -> None:
        self.rebuild(module)


def forward(module: Any, fused: FusedExperts, hidden_states: Tensor, ids: Tensor, weights: Tensor) -> Any:
    if module.training:  # with or without a gradient, so that checkpointing's two passes agree
        fused.layer, fused.stamp = None, []  # an optimiser need not leave a trace in the stamp
    elif not (torch.is_grad_enabled() and needs_gradient((hidden_states, weights, *module.parameters()))):
        if not is_dynamo_compiling() and fused.stamp != _stamp_of(module):
            fused.rebuild(module)
        if fused.layer is not None and hidden_states.dtype == torch.bfloat16 and hidden_states.device == fused.device:
            return fused.layer.forward(hidden_states, expert_ids=ids.int(), expert_weights=weights)
    return type(module).forward(module, hidden_states, ids.long(), weights.to(hidden_states.dtype))


def router_forward(module: Any, hidden_states: Tensor) -> Any:
    """gpt-oss's, with int32 ids and fp32 weights."""
    weight, bias = module.weight, module.bias
    plain = hidden_states.dtype == weight.dtype == torch.bfloat16 and autocast_dtype(hidden_states) is None
    if not plain or module.training or needs_gradient((hidden_states, weight, bias)):
        return type(module).forward(module, hidden_states)
    logits = matmul(hidden_states, weight.t(), bias=bias)
    ids, weights = moe_route(logits, top_k=module.top_k)
    return logits, weights, ids
