"""The experts as a function of plain weights, by the fused kernels where those take the call."""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._backend import chosen
from .._ops.moe import MOE
from .._torch.routing import autocast_dtype, cast, needs_gradient, way_for
from .._ways import GENERAL
from . import training
from .packing import BLOCK

MOST_CHOICES = 8  # of the fused kernels
_MOST_EXPERTS = 512
_FLOATS = torch.bfloat16, torch.float16, torch.float32


class Gate(NamedTuple):
    """As rl.MoE's options."""

    order: str
    alpha: float
    limit: float
    linear_offset: float


def call_fused(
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


def _fused_kernels_take(w1: Tensor, w2: Tensor, choices: int) -> bool:
    experts, width, hidden = w2.shape
    if w1.dtype != torch.bfloat16 or width % BLOCK or hidden % BLOCK or experts > _MOST_EXPERTS:
        return False
    if not (0 < choices <= MOST_CHOICES and w1.is_contiguous() and w2.is_contiguous()):
        return False
    return is_dynamo_compiling() or (w1.data_ptr() | w2.data_ptr()) % 16 == 0


def run_experts(
    x: Tensor, ids: Tensor, weights: Tensor, tensors: tuple[Any, ...], gate: Gate, is_training: bool
) -> Any:
    """For matrices that fit together. In training, the two passes of gradient checkpointing take the same kernels."""
    w1, _, w2, _ = tensors
    if is_training or needs_gradient((x, weights, *tensors)) or not _fused_kernels_take(w1, w2, ids.shape[1]):
        return training.EXPERTS.general(x, weights, *tensors, ids, *gate, chosen.name)[0]
    experts, width, hidden = w2.shape
    return call_fused(x, ids, weights, tensors, (experts, hidden, width, None, None), gate, x.dtype)


def _check(tensors: dict[str, Any], gate: Gate) -> None:
    x, w2 = tensors["x"], tensors["w2"]
    if x.dim() == 0 or w2.dim() != 3 or 0 in w2.shape or tensors["expert_ids"].dim() == 0:
        raise ValueError(
            "moe_experts: x must be [..., width], expert_ids [..., k] and w2 [experts, width, hidden], with no empty"
            f" expert; they are {list(x.shape)}, {list(tensors['expert_ids'].shape)} and {list(w2.shape)}"
        )
    (experts, width, hidden), slots = w2.shape, (*x.shape[:-1], tensors["expert_ids"].shape[-1])
    wanted = {
        "x": ((*slots[:-1], width), _FLOATS),
        "expert_ids": (slots, (torch.int32, torch.int64)),
        "expert_weights": (slots, _FLOATS),
        "w1": ((experts, 2 * hidden, width), (x.dtype,)),
        "w2": (w2.shape, (x.dtype,)),
        "b1": ((experts, 2 * hidden), _FLOATS),
        "b2": ((experts, width), _FLOATS),
    }
    for name, tensor in tensors.items():
        shape, dtypes = wanted[name]
        if tensor.shape != shape or tensor.dtype not in dtypes or tensor.device != x.device:
            raise ValueError(
                f"moe_experts: {name} is {tensor.dtype} {list(tensor.shape)} on {tensor.device}; it must be"
                f" {' or '.join(map(str, dtypes))} {list(shape)} on {x.device}"
            )
    if not (0 < gate.alpha < math.inf and gate.limit > 0 and abs(gate.linear_offset) < math.inf):
        raise ValueError(f"moe_experts: alpha and limit must be positive, and only limit may be infinite; not {gate}")


def moe_experts(
    x: Tensor,
    expert_ids: Tensor,
    expert_weights: Tensor,
    w1: Tensor,
    w2: Tensor,
    *,
    b1: Tensor | None = None,
    b2: Tensor | None = None,
    alpha: float = 1.702,
    limit: float | None = 7.0,
    linear_offset: float = 1.0,
    gate_order: Literal["interleaved", "stacked"] = "interleaved",
) -> Tensor:
    """The weighted sum of each token's experts, with the maths and the defaults of `MoE`, and with gradients.

    x is [..., width], and expert_ids and expert_weights [..., k]; an id that names no expert adds nothing. w1 is
    [experts, 2 * hidden, width] and w2 [experts, width, hidden], in x's dtype and with any strides.
    """
    tensors = {"x": x, "expert_ids": expert_ids, "expert_weights": expert_weights, "w1": w1, "w2": w2}
    tensors |= {name: bias for name, bias in (("b1", b1), ("b2", b2)) if bias is not None}
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"moe_experts: {name} has type {type(tensor).__name__}, not torch.Tensor; MoE takes MXFP4")
    if (dtype := autocast_dtype(x)) is not None:
        x, w1, w2 = cast(x, dtype), cast(w1, dtype), cast(w2, dtype)
    gate = Gate(gate_order, float(alpha), math.inf if limit is None else float(limit), float(linear_offset))
    _check(tensors | {"x": x, "w1": w1, "w2": w2}, gate)
    slots = math.prod(x.shape[:-1]), expert_ids.shape[-1]
    ids = expert_ids.reshape(slots).clamp(-1, len(w1))  # so that no int64 wraps round to an expert's
    rows = x.reshape(slots[0], x.shape[-1])
    out: Tensor = run_experts(rows, ids, expert_weights.reshape(slots), (w1, b1, w2, b2), gate, is_training=False)
    return out.view(x.shape)
