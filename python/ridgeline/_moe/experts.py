"""The experts as a function, by the fused kernels where those take the call."""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _native
from .._backend import chosen
from .._mxfp4 import MXFP4
from .._ops.moe import MOE
from .._torch.routing import autocast_dtype, cast, directly, needs_gradient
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


class Layer(NamedTuple):
    """Experts whose shapes fit together."""

    tensors: tuple[Any, ...]  # w1, b1, w2 and b2
    sizes: tuple[Any, ...]  # experts, hidden, width, and the encodings of packed weights
    gate: Gate
    scales: tuple[Any, ...] = (None, None)  # of weights that are a checkpoint's blocks, which cannot be fused

    def _arguments(self, x: Tensor, ids: Tensor, weights: Tensor, dtype: torch.dtype) -> tuple[Any, ...]:
        w1, b1, w2, b2 = self.tensors
        arrays = x, ids, weights, None, None, None, w1, b1, None, w2, b2, None
        return (*arrays, *self.sizes, False, *self.gate, ids.shape[1], 0, dtype)

    def fused_directly(self, x: Tensor, ids: Tensor, weights: Tensor) -> Any:
        """None unless nothing watches the call, and it needs no gradient."""
        return None if is_dynamo_compiling() else directly(_native.moe, *self._arguments(x, ids, weights, x.dtype))

    def fused(self, x: Tensor, ids: Tensor, weights: Tensor, dtype: torch.dtype) -> Tensor:
        out: Tensor = MOE.general(*self._arguments(x, ids, weights, dtype), chosen.name)
        return out

    def differentiable(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        _, hidden, _, *encodings = self.sizes
        w1, b1, w2, b2 = self.tensors
        return training.run(x, weights, w1, b1, w2, b2, ids, *self.scales, hidden, *encodings, *self.gate, chosen.name)


def _fused_kernels_take(w1: Tensor, w2: Tensor, choices: int) -> bool:
    experts, width, hidden = w2.shape
    if w1.dtype != torch.bfloat16 or width % BLOCK or hidden % BLOCK or experts > _MOST_EXPERTS:
        return False
    if not (0 < choices <= MOST_CHOICES and w1.is_contiguous() and w2.is_contiguous()):
        return False
    return is_dynamo_compiling() or (w1.data_ptr() | w2.data_ptr()) % 16 == 0


def run_experts(x: Tensor, ids: Tensor, weights: Tensor, tensors: tuple[Any, ...], gate: Gate) -> Tensor:
    """For plain matrices that fit together."""
    w1, _, w2, _ = tensors
    layer = Layer(tensors, (w2.shape[0], w2.shape[2], w2.shape[1], None, None), gate)
    if needs_gradient((x, weights, *tensors)) or not _fused_kernels_take(w1, w2, ids.shape[1]):
        return layer.differentiable(x, ids, weights)
    return layer.fused(x, ids, weights, x.dtype)


def _check(tensors: dict[str, Any], gate: Gate) -> None:
    x, ids, w2 = tensors["x"], tensors["expert_ids"], tensors["w2" if "w2" in tensors else "w2.scales"]
    if x.dim() == 0 or w2.dim() != 3 or 0 in w2.shape or ids.dim() == 0:
        raise ValueError(
            "moe_experts: x must be [..., width], expert_ids [..., k] and w2 [experts, width, hidden], with no empty"
            f" expert; they are {list(x.shape)}, {list(ids.shape)} and {list(w2.shape)}"
        )
    experts, width, hidden = w2.shape[0], w2.shape[1], w2.shape[2] * (1 if "w2" in tensors else BLOCK)
    slots = (*x.shape[:-1], ids.shape[-1])
    wanted = {
        "x": ((*slots[:-1], width), _FLOATS if "w1" in tensors and "w2" in tensors else _FLOATS[:1]),
        "expert_ids": (slots, (torch.int32, torch.int64)),
        "expert_weights": (slots, _FLOATS),
    }
    for number, rows, columns in (1, 2 * hidden, width), (2, width, hidden):
        wanted[f"w{number}"] = (experts, rows, columns), (x.dtype,)
        wanted[f"w{number}.blocks"] = (experts, rows, -(-columns // BLOCK), BLOCK // 2), (torch.uint8,)
        wanted[f"w{number}.scales"] = (experts, rows, -(-columns // BLOCK)), (torch.uint8,)
        wanted[f"b{number}"] = (experts, rows), _FLOATS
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
    w1: Tensor | MXFP4,
    w2: Tensor | MXFP4,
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
    [experts, 2 * hidden, width] and w2 [experts, width, hidden], in x's dtype and with any strides, or in MXFP4.
    """
    tensors: dict[str, Any] = {"x": x, "expert_ids": expert_ids, "expert_weights": expert_weights}
    for name, w in ("w1", w1), ("w2", w2):
        tensors |= {f"{name}.blocks": w.blocks, f"{name}.scales": w.scales} if isinstance(w, MXFP4) else {name: w}
    tensors |= {name: bias for name, bias in (("b1", b1), ("b2", b2)) if bias is not None}
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"moe_experts: {name} has type {type(tensor).__name__}, not torch.Tensor")
    is_plain = "w1" in tensors and "w2" in tensors
    if (dtype := autocast_dtype(x)) is not None:
        dtype = dtype if is_plain else torch.bfloat16
        tensors |= {name: cast(tensors[name], dtype) for name in ("x", "w1", "w2") if name in tensors}
    gate = Gate(gate_order, float(alpha), math.inf if limit is None else float(limit), float(linear_offset))
    _check(tensors, gate)

    first, second = (tensors[name if name in tensors else f"{name}.blocks"] for name in ("w1", "w2"))
    slots, weights = (math.prod(x.shape[:-1]), expert_ids.shape[-1]), (first, b1, second, b2)
    ids = expert_ids.reshape(slots).clamp(-1, len(first))  # so that no int64 wraps round to an expert's
    tokens = tensors["x"].reshape(slots[0], x.shape[-1]), ids, expert_weights.reshape(slots)
    if is_plain:
        return run_experts(*tokens, weights, gate).view(x.shape)
    sizes = len(first), first.shape[1] // 2, x.shape[-1], None, None
    scales = tensors.get("w1.scales"), tensors.get("w2.scales")
    return Layer(weights, sizes, gate, scales).differentiable(*tokens).view(x.shape)
