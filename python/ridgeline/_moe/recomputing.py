"""Frozen, quantised experts with a backward pass. The forward pass is that of inference, and keeps only its inputs.

As in training.py it is two ops, so that a checkpoint's recomputation stops before any product.
"""

from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._torch.routing import define
from .._torch.wanted import for_autograd
from . import training
from .training import ARGUMENTS, CONSTANTS, OPTIONS, TENSORS

_SCHEMA = f"{ARGUMENTS}, {CONSTANTS}, {OPTIONS}"
_X_AND_WEIGHTS = 0b11


def _backward(dout: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    x, weights, w1, b1, w2, b2, ids, _, _, *options = arguments
    dout, bias = dout.contiguous(), None if b2 is None else b2.bfloat16()
    if w1.dtype == torch.uint8 and (
        both := _native.moe_frozen_backward(dout, x, ids, weights, w1, b1, w2, bias, *options)
    ):
        return both[0], both[1].to(weights.dtype)
    kept = training.forward(*arguments)[2:]
    dx, dweights, *_ = training.backward(dout, *kept, *arguments, _X_AND_WEIGHTS)
    return dx, dweights


_BACKWARD = define(
    _backward,
    f"(Tensor dout, {_SCHEMA}) -> (Tensor, Tensor)",
    lambda dout, x, weights, *_: (x.new_empty(x.shape), weights.new_empty(weights.shape)),
    name="moe_frozen_backward",
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:TENSORS])
    ctx.options = inputs[TENSORS:]


def _carrier(x: Tensor, *_: Any) -> Tensor:
    return training.carrier_for(x)


_KEEP = define(
    _carrier,
    f"({_SCHEMA}) -> Tensor",
    _carrier,
    _save,
    lambda ctx, dout: for_autograd(ctx, _BACKWARD.general(dout, *ctx.saved_tensors, *ctx.options)),
    name="moe_frozen_inputs",
)


def _forward(carrier: Tensor, x: Tensor, weights: Tensor, w1: Tensor, *rest: Any) -> Any:
    b1, w2, b2, ids, scales1, scales2, hidden, encoding1, encoding2, *gate, backend = rest
    arrays = x, ids, weights, None, None, None, w1, b1, scales1, w2, b2, scales2
    sizes = len(w1), hidden, x.shape[1], encoding1, encoding2
    return _native.moe(*arrays, *sizes, False, *gate, ids.shape[1], 0, x.dtype, backend)


_FORWARD = define(
    _forward,
    f"(Tensor carrier, {_SCHEMA}) -> Tensor",
    lambda carrier, *_: carrier.new_empty(carrier.shape),
    lambda ctx, inputs, output: None,
    lambda ctx, dout: (dout, *(None for _ in ctx.needs_input_grad[1:])),
    name="moe_frozen",
)


def run(x: Tensor, weights: Tensor, *rest: Any) -> Tensor:
    """It takes the arguments of training.run, of which only these two may need a gradient."""
    out: Tensor = _FORWARD.general(_KEEP.general(x, weights, *rest), x.detach(), weights.detach(), *rest)
    return out
