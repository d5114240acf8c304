"""Plans that turn a mask's description into calls of our attention ops. One plan serves all the layers of a kind.

Each takes q, k and v as [batch, heads, length, dim], and gives [batch, length, heads, dim]. Nothing here waits for the
card while a model is being compiled or captured.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.utils.import_utils import is_tracing

from .. import _native
from .._backend import is_invariant
from .._ops.attention import attention, attention_decode, attention_packed
from .._torch.routing import directly

Window = int | tuple[int, int] | None  # a pair only where attention is not causal


class Visibility(NamedTuple):
    """Which keys the queries see."""

    batch: int
    queries: int
    keys: int
    used: Any  # the keys up to the last query's own. A static cache counts them on the device.
    causal: bool
    window: Window
    device: torch.device
    real: Tensor | None = None  # [batch, keys]: False for padding
    starts: Tensor | None = None  # [batch, keys]: True where a document starts


def _tokens(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(0, 1)


def _chosen_first(chosen: Tensor) -> Tensor:
    return torch.argsort((~chosen).to(torch.uint8), stable=True)


class Whole(NamedTuple):
    used: int
    causal: bool
    window: Window
    mask: Tensor | None = None  # boolean or additive, with a column for every key

    def with_bias(self, bias: Tensor) -> "Whole":
        if self.mask is not None:
            bias = torch.where(self.mask, bias, -torch.inf) if self.mask.dtype == torch.bool else bias + self.mask
        return Whole(self.used, self.causal, self.window, bias)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
        used, mask = self.used, self.mask
        if used != k.shape[2]:
            k, v, mask = k[:, :, :used], v[:, :, :used], None if mask is None else mask[..., :used]
        out: Tensor = attention(q, k, v, causal=self.causal, window=self.window, attn_mask=mask, **options)
        return out.transpose(1, 2)


class Packed(NamedTuple):
    """Documents end to end, with no padding and no earlier keys."""

    offsets: Tensor
    causal: bool
    window: Window

    def attend(self, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
        tensors = _tokens(q), _tokens(k), _tokens(v), self.offsets, self.offsets
        out: Tensor = attention_packed(*tensors, causal=self.causal, window=self.window, **options)
        return out.unflatten(0, (q.shape[0], q.shape[2]))  # type: ignore[no-untyped-call, no-any-return]


class Gathered(NamedTuple):
    """The keys that are in use, and their queries, are copied end to end."""

    key_order: Tensor
    key_offsets: Tensor
    query_offsets: Tensor
    causal: bool
    window: Window
    query_order: Tensor | None = None
    query_ranks: Tensor | None = None  # undoes that
    trailing_offsets: Tensor | None = None  # of the padding after a document's real queries, which sees all its keys

    def attend(self, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
        shape = q.shape[0], q.shape[2]
        q = _tokens(q) if self.query_order is None else _tokens(q).index_select(0, self.query_order)
        k, v = (_tokens(x).index_select(0, self.key_order) for x in (k, v))
        out: Tensor = attention_packed(
            q, k, v, self.query_offsets, self.key_offsets, causal=self.causal, window=self.window, **options
        )
        if self.trailing_offsets is not None:
            out = out + attention_packed(q, k, v, self.trailing_offsets, self.key_offsets, **options)
        if self.query_ranks is not None:
            out = out.index_select(0, self.query_ranks)
        return out.unflatten(0, shape)  # type: ignore[no-untyped-call, no-any-return]


def _as_pages(cache: Tensor) -> Tensor:
    """The same memory in pages of one key, so that a table can leave keys out without a copy.

    Key i of sequence b is the page b * heads * keys + i.
    """
    batch, heads, keys, dim = cache.shape
    return cache.contiguous().as_strided((((batch - 1) * heads + 1) * keys, heads, 1, dim), (dim, keys * dim, dim, 1))


class Decoding(NamedTuple):
    """One query for each sequence, and no gradient."""

    lengths: Tensor
    window: int | None = None
    places: Tensor | None = None  # [batch, keys], if the keys that it sees are not the first
    row_starts: Tensor | None = None  # [batch, 1]: the keys of the rows before
    starts: Tensor | None = None  # [batch], if those that it sees follow padding

    def attend_directly(self, q: Any, k: Any, v: Any, options: dict[str, Any]) -> Any:
        """None unless the kernel takes the tensors as they are. Eager decoding is bound by the host's time."""
        if self.places is not None or "dropout_p" in options:
            return None
        sinks, scale, cap = options["sinks"], options["scale"], options.get("softcap")
        return directly(_native.decode_heads, q, k, v, self.lengths, self.starts, sinks, scale, self.window, cap)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
        pages = None
        if self.places is not None and self.row_starts is not None:
            pages = torch.add(self.places, self.row_starts, alpha=k.shape[1])
            k, v = _as_pages(k), _as_pages(v)
        out: Tensor = attention_decode(
            q, k, v, self.lengths, pages=pages, starts=self.starts, window=self.window, **options
        )
        return out.transpose(1, 2)


Plan = Whole | Packed | Gathered | Decoding


def suits_decoding(q: Tensor, v: Tensor) -> bool:
    """Its kernel for other dims is slow, but unlike a mask it gives the same bits after any padding."""
    return (q.shape[-1] % 8 == 0 and v.shape[-1] % 8 == 0) or is_invariant()


def decoding_of_first(batch: int, used: int | Tensor, window: int | None, device: torch.device) -> Decoding:
    if isinstance(used, Tensor):
        return Decoding(used.int().repeat(batch), window)
    return Decoding(torch.full((batch,), used, dtype=torch.int32, device=device), window)


def decoding_after(starts: Tensor, used: int | Tensor, window: int | None) -> Decoding:
    return Decoding((used - starts).int(), window, starts=starts)


def decoding_of(seen: Tensor) -> Decoding:
    """For any choice of keys, [batch, keys]."""
    batch, keys = seen.shape
    row_starts = torch.arange(0, batch * keys, keys, dtype=torch.int32, device=seen.device)[:, None]
    return Decoding(seen.sum(1, dtype=torch.int32), None, _chosen_first(seen).int(), row_starts)


def _bounds_of(visibility: Visibility, documents: int) -> Tensor:
    """Where each document starts among the keys of all rows, and where the last one ends."""
    batch, keys, starts = visibility.batch, visibility.keys, visibility.starts
    if starts is None:
        return torch.arange(0, (batch + 1) * keys, keys, dtype=torch.int32, device=visibility.device)
    numbers = pad(starts[:, 1:], (1, 0), value=True).flatten().cumsum(0)
    if is_tracing(starts):
        # Empty documents stand for those that cannot be counted, and each costs scratch in the backward pass.
        count = min(batch * keys, batch + documents + max(512, batch * keys // 16))
        message = "a compiled model takes 512 packed documents, or one for every 16 tokens; give it cu_seq_lens_q"
        torch._assert_async(numbers[-1] <= count, message)
    else:
        count = int(numbers[-1])
    return torch.searchsorted(numbers, torch.arange(1, count + 2, device=numbers.device), out_int32=True)


def _gathered(visibility: Visibility, bounds: Tensor, trailing: Tensor | None) -> Gathered:
    batch, queries, keys, used, causal, window, device, real, starts = visibility

    def offsets(chosen: Tensor) -> Tensor:
        return pad(chosen.flatten().cumsum(0, dtype=torch.int32), (1, 0)).index_select(0, bounds)

    places = torch.arange(keys, device=device)
    seen = (places < used).expand(batch, keys) if real is None else (places < used) & real
    key_order = _chosen_first(seen.flatten())
    if not causal:
        return Gathered(key_order, offsets(seen), bounds // keys * queries if starts is None else bounds, False, None)

    is_query, own = places >= used - queries, places[:queries] + (used - queries)
    query_offsets = offsets(seen & is_query)
    turns = torch.where(seen, 0, 2 if trailing is None else 2 - trailing.long())
    order = turns.index_select(1, own).flatten().argsort(stable=True)
    trailing_offsets = None if trailing is None else offsets(trailing) + query_offsets[-1]
    return Gathered(key_order, offsets(seen), query_offsets, True, window, order, order.argsort(), trailing_offsets)


def plan_for(visibility: Visibility, documents: int) -> Plan | None:
    """None where it takes a mask, since padding has to keep its place. `documents` counts those that the host knows."""
    _, queries, keys, used, causal, window, device, real, starts = visibility
    if real is None and not isinstance(used, Tensor):
        if starts is None:
            return Whole(used, causal, window)
        if used == queries == keys:
            return Packed(_bounds_of(visibility, documents), causal, window)
    if isinstance(window, tuple):
        return None

    trailing = None
    if real is not None and causal:
        if is_tracing(real):
            return None
        places = torch.arange(keys, device=device)
        in_use = places < used
        counts = (real & in_use).cumsum(1)
        late = ~real & in_use & (counts > 0)  # padding that sees keys, and that a window counts
        if window is None:
            late = late & (places >= used - queries)
        has_late, has_holes = torch.stack([late.any(), (late & (counts < counts[:, -1:])).any()]).tolist()
        if has_holes or (has_late and window is not None):
            return None
        trailing = late if has_late else None
    return _gathered(visibility, _bounds_of(visibility, documents), trailing)
