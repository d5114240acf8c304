"""A SwiGLU MLP without biases, whose GEMMs apply the gate and its derivative.

The backward pass makes the hidden values again, so only what goes into the gate is kept.
"""

import math
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._backend import chosen
from .._torch.routing import needs_gradient, tracked
from .._torch.saved import as_allocated
from .._ways import refuse_gradient

_SWIGLU = "stacked", 1.0, math.inf, 0.0


def _multiply_into(out: Tensor, a: Tensor, b: Tensor, backend: str) -> Tensor:
    _native.matmul_into(out, a, b, None, None, None, None, 0.0, "exact", False, backend)
    return out


def _columns_of(both: Tensor, first: tuple[Tensor, ...]) -> list[tuple[Tensor, Tensor]]:
    return list(zip(both.chunk(len(first), 1), first, strict=True))


def _run(x: Tensor, last: Tensor, first: tuple[Tensor, ...], keeps: bool, backend: str) -> tuple[Tensor, Any]:
    pair = first if len(first) == 2 else first[0].chunk(2)
    fused = _native.gated_matmul(x, pair, None, None, None, keeps, *_SWIGLU, backend)
    if fused is None:
        both = x.new_empty(len(x), 2 * last.shape[1])
        for part, weight in _columns_of(both, first):
            _multiply_into(part, x, weight.t(), backend)
        fused = _native.moe_gate(both, *_SWIGLU), both
    return _native.linear(fused[0], last, None, backend), fused[1]


def _forward(ctx: Any, x: Tensor, last: Tensor, *first: Tensor) -> tuple[Tensor, Tensor]:
    """As a result, `both` leads a second derivative back to x even when x is not kept."""
    ctx.backend = chosen.name
    ctx.set_materialize_grads(False)
    out, both = _run(x.flatten(0, -2), last, first, True, ctx.backend)
    ctx.save_for_backward(x if any(ctx.needs_input_grad[2:]) else None, both, last, *first)
    return _shaped(out, x), both


def _shaped(out: Tensor, x: Tensor) -> Tensor:
    """Not a view, which a caller could not change in place."""
    return out.resize_(*x.shape[:-1], out.shape[1])


def _gradient_of(weight: Tensor, dy: Tensor, a: Tensor, backend: str) -> Tensor:
    return _multiply_into(torch.empty_like(weight), dy.t(), a, backend)


def _gradients(ctx: Any, dout: Tensor, x: Tensor, both: Tensor, last: Tensor, *first: Tensor) -> tuple[Any, ...]:
    need_x, need_last, *need_first = ctx.needs_input_grad
    dy, both, backend = dout.flatten(0, -2).contiguous(), as_allocated(both), ctx.backend
    fused = _native.gated_matmul_backward(dy, last, both, None, None, None, need_last, *_SWIGLU, backend)
    if fused is None:
        ones = dy.new_ones(len(dy), dtype=torch.float32)
        fused = _native.moe_gate_backward(_native.linear(dy, last.t(), None, backend), both, ones, *_SWIGLU)
    parts = _columns_of(fused[0], first)
    dlast = _gradient_of(last, dy, fused[1], backend) if need_last else None
    del fused
    dfirst = [
        _gradient_of(weight, part, x.flatten(0, -2), backend) if needed else None
        for (part, weight), needed in zip(parts, need_first, strict=True)
    ]
    if not need_x:
        return None, dlast, *dfirst
    dx = _native.linear(parts[0][0], first[0].t(), None, backend)
    for part, weight in parts[1:]:
        _native.add_product(dx, part, weight, backend)
    return _shaped(dx, dout), dlast, *dfirst


_final_gradients = tracked(
    "gated_mlp_backward",
    lambda _, *arguments: _gradients(*arguments),
    refuse_gradient("gated_mlp: second derivatives are not supported"),
)


def _backward(ctx: Any, dout: Tensor | None, dboth: None) -> Any:
    if dout is None:
        return (None,) * len(ctx.needs_input_grad)
    return (_final_gradients if torch.is_grad_enabled() else _gradients)(ctx, dout, *ctx.saved_tensors)


_tracked = tracked("gated_mlp", _forward, _backward)


def gated_mlp(x: Tensor, last: Tensor, *first: Tensor) -> Tensor:
    """`first` is the gate's weight and the linear part's, or both stacked.

    It is for eager calls on plain tensors of one 16-bit dtype, whose shapes the caller has checked.
    """
    if needs_gradient((x, last, *first)):
        out: Tensor = _tracked(x, last, *first)[0]
        return out
    return _shaped(_run(x.flatten(0, -2), last, first, False, chosen.name)[0], x)
