"""The experts as a function, by the fused kernels where those take the call."""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import _native
from .._backend import chosen
from .._fp8 import FP8, blocks_of
from .._mxfp4 import MXFP4
from .._ops.moe import MOE
from .._torch.routing import autocast_dtype, cast, directly, needs_gradient
from . import recomputing, training
from .packing import BLOCK

MOST_CHOICES = 16  # of the fused kernels
_MOST_EXPERTS = 1024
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
    scales: tuple[Any, ...] = (None, None)  # of e4m3 weights, or of MXFP4 blocks that are not packed

    def _arguments(self, x: Tensor, ids: Tensor, weights: Tensor) -> tuple[Any, ...]:
        w1, b1, w2, b2 = self.tensors
        arrays = x, ids, weights, None, None, None, w1, b1, self.scales[0], w2, b2, self.scales[1]
        return (*arrays, *self.sizes, False, *self.gate, ids.shape[1], 0, x.dtype)

    def _fused_kernels_take(self, choices: int) -> bool:
        experts, hidden, width, *encodings = self.sizes
        w1, _, w2, _ = self.tensors
        if width % BLOCK or hidden % BLOCK or experts > _MOST_EXPERTS or not 0 < choices <= MOST_CHOICES:
            return False
        if None not in encodings:
            return True
        if w1.dtype != w2.dtype or w1.dtype not in (torch.bfloat16, torch.float8_e4m3fn):
            return False
        is_aligned = is_dynamo_compiling() or (w1.data_ptr() | w2.data_ptr()) % 16 == 0
        return bool(is_aligned and w1.is_contiguous() and w2.is_contiguous())

    def run(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        """With any gradient that is needed."""
        w1, b1, w2, b2 = self.tensors
        fusable = self._fused_kernels_take(ids.shape[1])
        if fusable and not is_dynamo_compiling():
            out: Tensor | None = directly(_native.moe, *self._arguments(x, ids, weights))
            if out is not None:
                return out
        if fusable and not needs_gradient((x, weights, *self.tensors)):
            return MOE.general(*self._arguments(x, ids, weights), chosen.name)  # type: ignore[no-any-return]
        _, hidden, _, *encodings = self.sizes
        run = recomputing.run if fusable and w1.itemsize == 1 and not needs_gradient(self.tensors) else training.run
        return run(x, weights, w1, b1, w2, b2, ids, *self.scales, hidden, *encodings, *self.gate, chosen.name)

    def run_quantised(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        """For tokens of any dtype."""
        return (
            self.run(x, ids, weights) if x.dtype is torch.bfloat16 else self.run(x.bfloat16(), ids, weights).to(x.dtype)
        )


def run_experts(x: Tensor, ids: Tensor, weights: Tensor, tensors: tuple[Any, ...], gate: Gate) -> Tensor:
    """For plain matrices that fit together."""
    experts, width, hidden = tensors[2].shape
    return Layer(tensors, (experts, hidden, width, None, None), gate).run(x, ids, weights)


def _check(tensors: dict[str, Any], gate: Gate) -> None:
    x, ids = tensors["x"], tensors["expert_ids"]
    w2 = tensors[next(name for name in ("w2", "w2.values", "w2.scales") if name in tensors)]
    if x.dim() == 0 or w2.dim() != 3 or 0 in w2.shape or ids.dim() == 0:
        raise ValueError(
            "moe_experts: x must be [..., width], expert_ids [..., k] and w2 [experts, width, hidden], with no empty"
            f" expert; they are {list(x.shape)}, {list(ids.shape)} and {list(w2.shape)}"
        )
    experts, width, hidden = w2.shape[0], w2.shape[1], w2.shape[2] * (BLOCK if "w2.blocks" in tensors else 1)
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
        if f"w{number}.values" in tensors:
            wanted[f"w{number}.values"] = (experts, rows, columns), (torch.float8_e4m3fn,)
            wanted[f"w{number}.scales"] = (experts, *blocks_of((rows, columns))), (torch.float32,)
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
    w1: Tensor | FP8 | MXFP4,
    w2: Tensor | FP8 | MXFP4,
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
    [experts, 2 * hidden, width] and w2 [experts, width, hidden], in x's dtype and with any strides, or frozen
    in FP8 or MXFP4.
    """
    tensors: dict[str, Any] = {"x": x, "expert_ids": expert_ids, "expert_weights": expert_weights}
    for name, w in ("w1", w1), ("w2", w2):
        tensors |= (
            {f"{name}.{part}": one for part, one in w._asdict().items()} if isinstance(w, FP8 | MXFP4) else {name: w}
        )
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

    if needs_gradient([tensor for name, tensor in tensors.items() if "." in name]):
        raise NotImplementedError("moe_experts: a quantised weight and its scales have no gradient; detach them")

    first, second = (w[0] if isinstance(w, FP8 | MXFP4) else tensors[name] for name, w in (("w1", w1), ("w2", w2)))
    slots, weights = (math.prod(x.shape[:-1]), expert_ids.shape[-1]), (first, b1, second, b2)
    ids = expert_ids.reshape(slots).clamp(-1, len(first))  # so that no int64 wraps round to an expert's
    tokens = tensors["x"].reshape(slots[0], x.shape[-1]), ids, expert_weights.reshape(slots)
    if is_plain:
        return run_experts(*tokens, weights, gate).view(x.shape)
    sizes = len(first), first.shape[1] // 2, x.shape[-1], None, None
    scales = tensors.get("w1.scales"), tensors.get("w2.scales")
    return Layer(weights, sizes, gate, scales).run(*tokens).view(x.shape)
