"""The steps of flash_attn_with_kvcache. Only the device reads lengths and tables, so that a graph can capture them."""

from typing import Any

import torch
from torch import Tensor

from .._ops.attention import attention_decode, attention_packed
from .._ops.rows import rope

# Decoding splits the keys among thread blocks but rereads them for every 16 to 64 rows, so longer chunks are prefilled.
_MAX_DECODED_QUERIES = 32


def check(name: str, x: Tensor, dtype: torch.dtype, shape: tuple[int | None, ...], device: torch.device) -> None:
    """torch's indexing would broadcast or convert a wrong argument, and write it into the cache. None is any size."""
    if not isinstance(x, Tensor):
        raise TypeError(f"flash_attn_with_kvcache: {name} has type {type(x).__name__}, not torch.Tensor")
    fits = x.dim() == len(shape) and all(n is None or n == size for n, size in zip(shape, x.shape, strict=True))
    if not fits or x.dtype != dtype or x.device != device:
        wanted = ", ".join("any" if n is None else str(n) for n in shape)
        raise ValueError(
            f"flash_attn_with_kvcache: {name} is {x.dtype} {list(x.shape)} on {x.device};"
            f" it must be {dtype} [{wanted}] on {device}"
        )


def _unsigned(indices: Tensor) -> Tensor:
    """Puts a negative index out of range. torch would count it from the end, in another sequence's rows."""
    return indices & 0x7FFFFFFF


def positions_from(first: Tensor, count: int) -> Tensor:
    positions = _unsigned(first)[:, None]
    return positions.long() if count == 1 else positions + torch.arange(count, device=first.device)


def rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    if x.shape[-1] % 2 != 0:  # rope takes only whole pairs
        return torch.cat([rotate(x[..., :-1], cos, sin, interleaved), x[..., -1:]], -1)
    return rope(x, cos[:, :, None], sin[:, :, None], interleaved=interleaved, rotary_dim=2 * cos.shape[-1])


def append(k_cache: Tensor, v_cache: Tensor, k: Tensor, v: Tensor, positions: Tensor, pages: Tensor | None) -> None:
    if pages is None:
        place = torch.arange(k.shape[0], device=k.device)[:, None], positions
    else:
        page_size = k_cache.shape[1]
        place = _unsigned(pages.gather(1, positions // page_size)), positions % page_size
    k_cache.index_put_(place, k)
    v_cache.index_put_(place, v)


def attend(
    q: Tensor, k: Tensor, v: Tensor, ends: Tensor, starts: Tensor | None, pages: Tensor | None, options: dict[str, Any]
) -> tuple[Tensor, Tensor | None]:
    """The result and, if the options ask for it, the log-sum-exp."""
    batch, queries = q.shape[:2]
    k, v = k.transpose(1, 2), v.transpose(1, 2)
    if queries <= _MAX_DECODED_QUERIES or starts is not None:
        lengths = ends if starts is None else ends - starts
        results = attention_decode(q.transpose(1, 2), k, v, lengths, pages=pages, starts=starts, **options)
        out, lse = results if options["return_lse"] else (results, None)
        return out.transpose(1, 2), lse

    counting = torch.arange(batch + 1, dtype=torch.int32, device=q.device)
    k_offsets = torch.nn.functional.pad(ends.cumsum(0, dtype=torch.int32), (1, 0))
    pages = counting[:-1, None] if pages is None else pages
    results = attention_packed(q.flatten(0, 1), k, v, counting * queries, k_offsets, pages=pages, **options)
    if not options["return_lse"]:
        return results.unflatten(0, (batch, queries)), None
    out, lse = results
    return out.unflatten(0, (batch, queries)), lse.unflatten(1, (batch, queries)).transpose(0, 1).contiguous()
