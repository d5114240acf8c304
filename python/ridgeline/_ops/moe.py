"""The mixture of experts' router, and the op beneath `MoE`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from .. import _native
from .._arrays import HAVE_TORCH
from .._backend import chosen
from ._defining import GENERAL, Array, define, is_dynamo_compiling, refuse_gradient, way_for

if TYPE_CHECKING or HAVE_TORCH:
    import torch
    from torch import Tensor

    from .._torch.sharding import Dims


def moe_route(logits: Array, *, top_k: int = 4) -> tuple[Array, Array]:
    """The ids of the top_k largest of logits [..., experts], and the softmax of those. There is no gradient.

    Both are [..., top_k]: the ids int32 and ascending, the weights fp32. Ties go to the lower expert.
    """
    array: Any = logits
    route = MOE_ROUTE[GENERAL if is_dynamo_compiling() else way_for(array)]
    if getattr(array, "ndim", 0) in (0, 2):  # the op refuses whatever has no dimensions
        ids, weights = route(array, top_k, chosen.name)
        return ids, weights
    *leading, experts = array.shape
    ids, weights = route(array.reshape(math.prod(leading), experts), top_k, chosen.name)
    return ids.reshape(*leading, top_k), weights.reshape(*leading, top_k)


# What PyTorch needs: shape rules, gradients, autocast and sharding.

NO_GRADIENT = "MoE is for inference unless its activations are bf16; use no_grad or inference_mode"


def _fake_route(logits: Tensor, top_k: int, backend: str) -> tuple[Tensor, Tensor]:
    shape = *logits.shape[:-1], top_k
    return logits.new_empty(shape, dtype=torch.int32), logits.new_empty(shape, dtype=torch.float32)


MOE_ROUTE = define(
    _native.moe_route,
    "(Tensor logits, SymInt top_k, str backend) -> (Tensor, Tensor)",
    _fake_route,
    backward=refuse_gradient("moe_route is for inference and has no gradient; use no_grad or inference_mode"),
    dims=lambda *arguments: Dims(["t."], ["t.", "t."]),
)

ROUTE_AS_TOPK = define(
    _native.route_as_topk,
    "(Tensor logits, SymInt top_k, ScalarType dtype, str backend) -> (Tensor, Tensor)",
    lambda x, k, dtype, backend: tuple(x.new_empty((*x.shape[:-1], k), dtype=d) for d in (torch.int64, dtype)),
)

MOE = define(
    _native.moe,
    "(Tensor x, Tensor? ids, Tensor? weights, Tensor? scale_x, Tensor? router_weight, Tensor? router_bias, Tensor w1,"
    " Tensor? b1, Tensor? scale1, Tensor w2, Tensor? b2, Tensor? scale2, int experts, int hidden, int width,"
    " int? encoding1, int? encoding2, bool e4m3, str gate_order, float alpha, float limit, float linear_offset,"
    " int top_k, int first_expert, ScalarType out_dtype, str backend) -> Tensor",
    lambda x, *rest: x.new_empty(x.shape, dtype=rest[-2]),
    backward=refuse_gradient(NO_GRADIENT),
    dims=lambda *arguments: Dims(("t.", "t.", "t.", "t", *(None,) * 8), ["t."]),
)
