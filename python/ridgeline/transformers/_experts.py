"""Ridgeline's MoE as an implementation of Transformers' experts. It reads the parameters that each call finds."""

import itertools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from .._backend import chosen
from .._moe.packing import BLOCK
from .._ops.moe import MOE
from .._torch.routing import needs_gradient, way_for
from .._ways import GENERAL
from ._implementations import EXPERTS, NAME, is_chosen, own_implementation
from ._probing import PLAIN, Left, Snapshot, agree, probe, rows, snapshot_of

MOST_CHOICES = 8
_MOST_EXPERTS = 512
_EQUAL = (None, NAME, "eager", "auto", "grouped_mm", "batched_mm", "sonicmoe", "deepgemm")  # to the layer's own maths


class Gate(NamedTuple):
    """As rl.MoE's options."""

    order: str
    alpha: float
    limit: float
    linear_offset: float

    def apply(self, both: Tensor) -> Tensor:
        gate, linear = both.chunk(2, -1) if self.order == "stacked" else (both[..., ::2], both[..., 1::2])
        gate = gate.clamp(max=self.limit)
        return gate * torch.sigmoid(self.alpha * gate) * (linear.clamp(-self.limit, self.limit) + self.linear_offset)


@probe
def _gate_like(snapshot: Snapshot) -> Gate | None:
    both, numbers = rows(24, 64), [number for number in snapshot.numbers() if number > 0]
    modules = [snapshot.dummy(training) for training in (False, True)]
    for options in itertools.product(("stacked", "interleaved"), (1.0, *numbers), (math.inf, *numbers), (0.0, 1.0)):
        gate = Gate(*options)
        if all(agree(lambda: module._apply_gate(both), lambda: gate.apply(both), [both]) for module in modules):  # noqa: B023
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


def uses_interface(module: Module) -> bool:
    return all(name in vars(module) for name in ("config", "has_gate", "has_bias", "is_transposed"))


def _objection(first: Tensor, second: Tensor) -> str | None:
    """To weights [experts, out, in]."""
    if first.dtype != torch.bfloat16 or second.dtype != torch.bfloat16:
        return f"its weights are {first.dtype}, and Ridgeline's MoE takes bfloat16"
    experts, width, hidden = second.shape
    if width % BLOCK or hidden % BLOCK or first.shape != (experts, 2 * hidden, width):
        return "Ridgeline's MoE takes widths that are multiples of 32"
    if experts > _MOST_EXPERTS:
        return f"Ridgeline's MoE takes up to {_MOST_EXPERTS} experts"
    if not (first.is_contiguous() and second.is_contiguous()):
        return "its weights do not lie as [experts, out, in]; for gpt-oss, load the MXFP4 with rl.from_pretrained"
    return None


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
    if objection := _objection(*_weights_of(module)):
        raise Left(objection)
    if getattr(module.config, "num_experts_per_tok", 0) > MOST_CHOICES:
        raise Left(f"Ridgeline's MoE takes up to {MOST_CHOICES} experts for each token")
    return "MoE, where no gradient is needed"


def call_moe(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    tensors: tuple[Any, ...],
    sizes: tuple[Any, ...],
    gate: Gate,
    dtype: torch.dtype,
) -> Tensor:
    """`tensors` is w1, b1, w2 and b2, and `sizes` is experts, hidden, width and the two encodings."""
    w1, b1, w2, b2 = tensors
    arrays = x, ids, weights, None, None, None, w1, b1, None, w2, b2, None
    run = MOE[GENERAL if is_dynamo_compiling() else way_for(*arrays)]
    out: Tensor = run(*arrays, *sizes, False, *gate, ids.shape[1], 0, dtype, chosen.name)
    return out


def _run_ours(module: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor | None:
    # Never in training mode, so that the two passes of gradient checkpointing agree.
    if module.training or type(x) not in PLAIN or x.dtype != torch.bfloat16 or not (x.is_cuda or x.is_cpu):
        return None
    gate = gate_of(module)
    if gate is None or x.dim() != 2 or not 0 < ids.shape[-1] <= MOST_CHOICES or weights.dtype == torch.float64:
        return None
    w1, w2 = _weights_of(module)
    b1, b2 = (module.gate_up_proj_bias, module.down_proj_bias) if module.has_bias else (None, None)
    if (
        type(w1) not in PLAIN
        or type(w2) not in PLAIN
        or _objection(w1, w2)
        or needs_gradient((x, weights, w1, b1, w2, b2))
    ):
        return None
    if not is_dynamo_compiling() and (w1.data_ptr() | w2.data_ptr()) % 16:
        return None
    experts, width, hidden = w2.shape
    return call_moe(x, ids, weights, (w1, b1, w2, b2), (experts, hidden, width, None, None), gate, x.dtype)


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
