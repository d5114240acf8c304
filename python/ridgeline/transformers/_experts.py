"""Ridgeline's MoE as an implementation of Transformers' experts. It reads the parameters that each call finds."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from .._moe import experts
from .._moe.experts import Gate
from .._moe.packing import BLOCK
from .._torch.routing import autocast_dtype, cast
from ._implementations import EXPERTS, NAME, is_chosen, own_implementation
from ._probing import FLOATS, HALVES, PLAIN, Left, Snapshot, agree, probe, rows, snapshot_of

MATRICES = "gate_up_proj", "down_proj"
_EQUAL = (None, NAME, "eager", "auto", "grouped_mm", "batched_mm", "sonicmoe", "deepgemm")  # to the layer's own maths


def _apply(options: Gate, both: Tensor) -> Tensor:
    order, alpha, limit, linear_offset = options
    gate, linear = both.chunk(2, -1) if order == "stacked" else (both[..., ::2], both[..., 1::2])
    gate = gate.clamp(max=limit)
    return gate * torch.sigmoid(alpha * gate) * (linear.clamp(-limit, limit) + linear_offset)


@probe
def _gate_like(snapshot: Snapshot) -> Gate | None:
    both, numbers = rows(24, 64), [number for number in snapshot.numbers() if number > 0]
    modules = [snapshot.dummy(training) for training in (False, True)]
    for options in itertools.product(("stacked", "interleaved"), (1.0, *numbers), (math.inf, *numbers), (0.0, 1.0)):
        gate = Gate(*options)
        if all(agree(lambda: module._apply_gate(both), lambda: _apply(gate, both), [both]) for module in modules):  # noqa: B023
            return gate
    return None


_known: dict[type, tuple[tuple[Snapshot, Gate | None], ...]] = {}


def gate_of(module: Any) -> Gate | None:
    """None unless it is one that our kernels compute. No probe can run while Dynamo traces."""
    if not module.has_gate or getattr(module, "has_post_expert_norm", False):
        return None
    for snapshot, gate in _known.get(type(module), ()):
        if snapshot.holds_for(module):
            return gate
    if is_dynamo_compiling():
        return None
    try:
        snapshot = snapshot_of(module, "_apply_gate")
    except Left:
        return None
    gate = _gate_like(snapshot)
    _known[type(module)] = tuple((dict(_known.get(type(module), ())) | {snapshot: gate}).items())
    return gate if snapshot.holds_for(module) else None


def gate_if_quantisable(module: Any) -> Gate | None:
    return None if any(extent % BLOCK for extent in module.down_proj.shape[1:]) else gate_of(module)


def uses_interface(module: Module) -> bool:
    return all(name in vars(module) for name in ("config", "has_gate", "has_bias", "is_transposed"))


def _fit(first: Tensor, second: Tensor) -> bool:
    """Weights [experts, out, in]."""
    count, width, hidden = second.shape
    return first.dtype == second.dtype in FLOATS and first.shape == (count, 2 * hidden, width) and first.numel() > 0


def _weights_of(module: Any) -> tuple[Tensor, Tensor]:
    first, second = module.gate_up_proj, module.down_proj
    return (first.mT, second.mT) if module.is_transposed else (first, second)


def note_for(module: Any, siblings: list[Module]) -> str:
    if is_chosen(module, EXPERTS):
        raise Left("it is already patched")
    if (own := getattr(module.config, EXPERTS)) not in _EQUAL:
        raise Left(f"it runs the implementation {own}")
    if any(weight.itemsize == 1 for sibling in siblings for weight in sibling.parameters()):
        raise Left("the model has quantised experts, which Transformers serves apart")
    if gate_of(module) is None:
        raise Left("its activation is not that of Ridgeline's MoE")
    if not _fit(*_weights_of(module)):
        raise Left("its weights are not those of a gated MLP in fp16, bf16 or fp32")
    return "MoE"


def _run_ours(module: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Any:
    if type(x) not in PLAIN or not (x.is_cuda or x.is_cpu) or x.dim() != 2 or (gate := gate_of(module)) is None:
        return None
    w1, w2 = _weights_of(module)
    if type(w1) not in PLAIN or type(w2) not in PLAIN or not _fit(w1, w2) or x.shape[1] != w1.shape[2]:
        return None
    if ids.dim() != 2 or not ids.shape == weights.shape == (len(x), ids.shape[1]) or weights.dtype not in FLOATS:
        return None
    b1, b2 = (module.gate_up_proj_bias, module.down_proj_bias) if module.has_bias else (None, None)
    rows = x
    if (dtype := autocast_dtype(x)) is not None and x.dtype in FLOATS:
        rows, w1, w2 = cast(x, dtype), cast(w1, dtype), cast(w2, dtype)
    if rows.dtype != w1.dtype or rows.dtype not in HALVES:
        return None
    return experts.run_experts(rows, ids, weights, (w1, b1, w2, b2), gate).to(x.dtype)


def run_experts(module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor, **options: Any) -> Any:
    out = None if options else _run_ours(module, hidden_states, top_k_index, top_k_weights)
    if out is not None:
        return out
    name = own_implementation(module, EXPERTS)
    eager = own = type(module).forward
    while hasattr(eager, "__wrapped__"):
        eager = eager.__wrapped__
    if name is None or (name == "eager" and eager is own):  # an override hides the eager code
        name = "auto" if "auto" in ALL_EXPERTS_FUNCTIONS else "grouped_mm"
    run = ALL_EXPERTS_FUNCTIONS.get_interface(name, eager)
    return run(module, hidden_states, top_k_index, top_k_weights, **options)
