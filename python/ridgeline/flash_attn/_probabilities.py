"""S_dmask: the probabilities, negative where they were dropped.

The kernels never hold that matrix, so it is read back from them: attention over one-hot values gives its columns.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_TILE = 128  # FlashAttention rounds both lengths up to a multiple of this

Attend = Callable[[Tensor, bool], Tensor]  # (values, whether to drop) -> the result


def _rounded(length: int) -> int:
    return (length + _TILE - 1) // _TILE * _TILE


def _signed(attend: Attend, q: Tensor, v: Tensor, positions: Tensor, keys: int) -> Tensor:
    """[..., heads, rounded keys] for each query. `positions` has each key's index in its sequence."""
    signed = q.new_empty(*q.shape[:-1], _rounded(keys))
    for first in range(0, keys, _TILE):
        one_hot = positions[:, None, None] == torch.arange(first, first + _TILE, device=q.device)
        values = one_hot.to(v.dtype).expand(*v.shape[:-1], _TILE).contiguous()
        whole = attend(values, False)
        signed[..., first : first + _TILE] = torch.where(attend(values, True) == 0, -whole, whole)
    return signed


def dense(attend: Attend, q: Tensor, v: Tensor) -> Tensor:
    queries, keys = q.shape[1], v.shape[1]
    signed = _signed(attend, q, v, torch.arange(keys, device=q.device), keys)
    return torch.nn.functional.pad(signed.transpose(1, 2), (0, 0, 0, _rounded(queries) - queries))


def varlen(
    attend: Attend, q: Tensor, v: Tensor, q_offsets: Tensor, k_offsets: Tensor, queries: int, keys: int
) -> Tensor:
    rows = torch.arange(v.shape[0], dtype=torch.int32, device=q.device)
    positions = rows - k_offsets[torch.searchsorted(k_offsets.contiguous(), rows, right=True) - 1]
    signed = torch.nn.functional.pad(_signed(attend, q, v, positions, keys), (0, 0, 0, 0, 0, 1))  # a row for padding
    rows = q_offsets[:-1, None] + torch.arange(_rounded(queries), device=q.device)
    return signed[torch.where(rows < q_offsets[1:, None], rows, q.shape[0])].transpose(1, 2).contiguous()
