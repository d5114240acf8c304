"""Runs an op on the local parts of DTensors.

An op's rule names the dimensions of its tensors, as einsum does. Along each dimension of the mesh one name is split: in
the tensors that have it, while the others are whole. A result that lacks the name is a partial sum.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

WHOLE = "."  # a dimension that is never split


class Dims(NamedTuple):
    """A letter for each dimension. A capital is split only evenly, so that heads stay with their KV heads."""

    inputs: Sequence[str | None]  # None for a plain tensor that every rank holds
    outputs: Sequence[str]
    seed: int | None = None  # the place of an int32 input from which the op draws random numbers


def leading(tensor: Tensor | None, last: str) -> str:
    """The names of a tensor that ends in `last`. Those before are lined up from the right, as in broadcasting."""
    return "" if tensor is None else ("stuvwxyz" + last)[8 + len(last) - tensor.dim() :]


def is_distributed(tensor: Any) -> bool:
    return hasattr(tensor, "placements")  # importing DTensor would slow down every program's start


def _name_to_split(named: list[tuple[Any, str]], mesh_dim: int) -> str | None:
    """That of the largest tensor which is already split, so that the fewest bytes move."""
    from torch.distributed.tensor import Shard

    best, most = None, -1
    for tensor, names in named:
        placement = tensor.placements[mesh_dim]
        name = names[placement.dim] if type(placement) is Shard else WHOLE
        extents = [other.shape[own.index(name)] for other, own in named if name in own]
        uneven = name.isupper() and any(extent % tensor.device_mesh.size() for extent in extents)
        if name != WHOLE and not uneven and tensor.numel() > most:
            best, most = name, tensor.numel()
    return best


def _local_seed(seed: Tensor, mesh: Any, split: list[str | None]) -> Tensor:
    """Replicas take the seed of the first of them, since their generators may differ. Each shard then varies it."""
    from torch.distributed.tensor import DTensor, Replicate, Shard

    if seed.dtype != torch.int32:
        return seed  # for the op to refuse
    among_replicas = [Shard(0) if name is None else Replicate() for name in split]
    first = DTensor.from_local(seed[None], mesh, among_replicas, run_check=False).full_tensor()[0]
    shard = 0
    for mesh_dim, name in enumerate(split):
        if name is not None:
            shard = shard * mesh.size(mesh_dim) + mesh.get_local_rank(mesh_dim)
    return first ^ (shard * 0x9E3779B1 % 2**31)  # far apart, since a caller may count its seeds up


def run_sharded(op: str, run: Callable[..., Any], dims: Dims, arguments: Sequence[Any]) -> Any:
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    mesh = next(argument for argument in arguments if is_distributed(argument)).device_mesh
    named: dict[int, tuple[Any, str]] = {}
    for i, (tensor, names) in enumerate(zip(arguments, dims.inputs, strict=False)):
        if tensor is None or (names is None and not is_distributed(tensor)):
            continue
        if not is_distributed(tensor):
            if tensor.is_floating_point():
                raise TypeError(f"{op}: it got both DTensors and a plain tensor; distribute that one too")
            tensor = DTensor.from_local(tensor, mesh, [Replicate()] * mesh.ndim, run_check=False)
        if tensor.device_mesh != mesh:
            raise ValueError(f"{op}: its DTensors are on different meshes")
        padded = (names or "").rjust(tensor.dim(), WHOLE)  # the op itself refuses a wrong number of dimensions
        named[i] = tensor, "".join(WHOLE if n == 1 else name for n, name in zip(tensor.shape, padded, strict=False))
    split = [_name_to_split(list(named.values()), mesh_dim) for mesh_dim in range(mesh.ndim)]

    def placements(names: str, elsewhere: Any) -> list[Any]:
        return [Replicate() if s is None else Shard(names.index(s)) if s in names else elsewhere for s in split]

    local = list(arguments)
    for i, (tensor, names) in named.items():
        moved = tensor.redistribute(mesh, placements(names, Replicate()))
        local[i] = moved.to_local(grad_placements=placements(names, Partial()))
    if dims.seed is not None and local[dims.seed] is not None:
        local[dims.seed] = _local_seed(local[dims.seed], mesh, split)

    def distributed(part: Tensor, names: str) -> Any:
        shape, strides = list(part.shape), [1] * part.dim()
        for dim, name in enumerate(names):
            if name in split:
                shape[dim] = next(t.shape[own.index(name)] for t, own in named.values() if name in own)
        for dim in range(part.dim() - 1, 0, -1):
            strides[dim - 1] = strides[dim] * max(shape[dim], 1)
        whole = {"shape": tuple(shape), "stride": tuple(strides)}
        return DTensor.from_local(part.contiguous(), mesh, placements(names, Partial()), run_check=False, **whole)  # type: ignore[arg-type]

    results = run(*local)
    if isinstance(results, Tensor):
        return distributed(results, dims.outputs[0])
    return tuple(distributed(part, names) for part, names in zip(results, dims.outputs, strict=False))
