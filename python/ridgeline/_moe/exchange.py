"""What ranks send each other. Every size follows from shapes, so nothing here waits for a card."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import pad

from .._ops.moe import NO_GRADIENT
from .._torch.routing import needs_gradient, tracked
from .._ways import refuse_gradient


class Tokens(NamedTuple):
    """A row for each token. Without ids, they are yet to be routed."""

    x: Tensor
    ids: Tensor | None
    weights: Tensor | None
    scales: Tensor | None


def rank_in(group: Any, tp: int, ep: int) -> int:
    for name, value in ("tp", tp), ("ep", ep):
        if not isinstance(value, int) or value < 1:
            raise ValueError(f"MoE: {name} is {value!r}; it must be a positive integer")
    if group is None and tp * ep == 1:
        return 0
    if not dist.is_available() or not dist.is_initialized():
        raise ValueError(f"MoE: tp is {tp} and ep is {ep}; call torch.distributed.init_process_group first")
    rank, size = dist.get_rank(group), dist.get_world_size(group)
    if rank < 0:
        raise ValueError("MoE: this process is not in the group")
    if tp * ep != size:
        raise ValueError(f"MoE: tp is {tp} and ep is {ep}; their product must be the group's size, {size}")
    return rank


def _all_gather(rows: Tensor, capacity: int, filler: int, group: Any) -> Tensor:
    if rows.shape[0] < capacity:
        rows = pad(rows, (0, 0, 0, capacity - rows.shape[0]), value=filler)
    gathered = rows.new_empty(dist.get_world_size(group) * capacity, rows.shape[1])
    dist.all_gather_into_tensor(gathered, rows.contiguous(), group)
    return gathered


def gather(x: Tensor, ids: Tensor, weights: Tensor, scales: Tensor | None, capacity: int, group: Any) -> Tokens:
    """`capacity` rows from each rank. Those that it has no token for name no expert."""
    k = ids.shape[1]
    floats = [weights.float()] if scales is None else [weights.float(), scales.expand(x.shape[0])[:, None]]
    # As bits, so that one message holds them all, and since gloo has no fp8.
    table = _all_gather(torch.cat([ids, *(part.view(torch.int32) for part in floats)], 1), capacity, -1, group)
    x = _all_gather(x.view(torch.uint8) if x.itemsize == 1 else x, capacity, 0, group).view(x.dtype)
    numbers = table.view(torch.float32)
    return Tokens(x, table[:, :k], numbers[:, k : 2 * k], None if scales is None else numbers[:, 2 * k])


def sum_for_owners(partial: Tensor, group: Any) -> Tensor:
    own = partial.new_empty(partial.shape[0] // dist.get_world_size(group), partial.shape[1])
    dist.reduce_scatter_tensor(own, partial, group=group)
    return own


def sum_for_all(partial: Tensor, group: Any) -> Tensor:
    dist.all_reduce(partial, group=group)
    return partial


_send_back = tracked(
    "collective_backward",
    lambda _, gradient, back: back(gradient.contiguous()),
    refuse_gradient("MoE: second derivatives are not supported"),
)


class _Collective(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, there: Callable[[Tensor], Tensor], back: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.back = back
        return there(rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _send_back(gradient, ctx.back), None, None


def with_gradients(shard: Callable[..., Tensor], tokens: Sequence[Any], capacity: int | None, group: Any) -> Tensor:
    """The sum of every rank's shard(x, ids, weights). Without a capacity, all have the same tokens."""
    x, ids, weights = tokens
    count = x.shape[0]
    spread: Callable[[Tensor], Tensor] = Tensor.clone
    if capacity is not None:
        spread = functools.partial(_all_gather, capacity=capacity, filler=0, group=group)
        ids = _all_gather(ids, capacity, -1, group)

    def collect(partial: Tensor) -> Tensor:
        return (
            sum_for_all(partial.clone(), group) if capacity is None else sum_for_owners(partial, group)[:count].clone()
        )

    apply: Any = _Collective.apply
    partial = shard(apply(x, spread, collect), ids, apply(weights.float(), spread, collect))
    out: Tensor = apply(partial.contiguous(), collect, spread)
    return out


class _Refusal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, out: Tensor, *sources: Tensor | None) -> Tensor:
        return out.clone()

    backward = staticmethod(refuse_gradient(NO_GRADIENT))


def refusing_gradient(out: Tensor, sources: tuple[Tensor | None, ...]) -> Tensor:
    """Autograd does not see collectives, so it would take `out` for a constant."""
    result: Tensor = _Refusal.apply(out, *sources) if needs_gradient(sources) else out  # type: ignore[no-untyped-call]
    return result
