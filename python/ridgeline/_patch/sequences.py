"""Turns Transformers' masks and positions into the lengths, pages and offsets that Ridgeline's attention takes.

Nothing here waits for the card while a model is being compiled or captured.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.utils.import_utils import is_tracing


class Gathered(NamedTuple):
    """Some of a batch's tokens, as packed sequences."""

    order: Tensor  # of all the tokens, with those first
    offsets: Tensor


class Keys(NamedTuple):
    """Which keys the queries see. It stands in for the mask, so it is made once for all layers of a kind."""

    total: int  # that a layer is given
    window: int | None
    # Whole sequences: the keys that are in use, of which the last is the last query's.
    used: int | None = None
    # One query for each sequence: the number of its keys, and if there is padding, [batch, keys] their places.
    lengths: Tensor | None = None
    places: Tensor | None = None
    row_starts: Tensor | None = None  # [batch, 1]: the keys of the rows before
    # Anything else.
    queries: Gathered | None = None
    keys: Gathered | None = None
    query_ranks: Tensor | None = None  # undoes the queries' order

    ndim: int = 0  # Transformers asks, to tell a padding mask from a finished one


def _chosen_first(chosen: Tensor) -> Tensor:
    return torch.argsort((~chosen).to(torch.uint8), stable=True)


def _gathered(chosen: Tensor) -> Gathered:
    ends = chosen.sum(1).cumsum(0, dtype=torch.int32)
    return Gathered(_chosen_first(chosen.flatten()), torch.nn.functional.pad(ends, (1, 0)))


def find_keys(
    batch: int, queries: int, keys: int, used: int | Tensor, real: Tensor | None, window: int | None, device: Any
) -> Keys:
    """`used` is as in Keys, but a static cache counts on the device. `real` is [batch, keys], and False for padding."""
    decodes = queries == 1 and not torch.is_grad_enabled()
    if real is None and decodes:
        if isinstance(used, Tensor):
            return Keys(keys, window, lengths=used.int().repeat(batch))
        return Keys(keys, window, lengths=torch.full((batch,), used, dtype=torch.int32, device=device))
    if real is None and not isinstance(used, Tensor):
        return Keys(keys, window, used=used)

    positions = torch.arange(keys, device=device)
    seen = (positions < used).expand(batch, keys)
    if real is not None:
        seen = seen & real
    if decodes:
        if window is not None:
            seen = seen & (positions >= used - window)
        row_starts = torch.arange(0, batch * keys, keys, dtype=torch.int32, device=device)[:, None]
        return Keys(
            keys, None, lengths=seen.sum(1, dtype=torch.int32), places=_chosen_first(seen).int(), row_starts=row_starts
        )
    own = _gathered(seen.index_select(1, positions[:queries] + (used - queries)))
    return Keys(keys, window, queries=own, keys=_gathered(seen), query_ranks=own.order.argsort())


def real_keys(attention_mask: Tensor | None, first: int, keys: int) -> Tensor | None:
    """The padding mask's part for the keys from position `first` on. None if it is known to hide nothing."""
    if attention_mask is None or (not is_tracing(attention_mask) and bool(attention_mask.all())):
        return None
    part = attention_mask[:, first : first + keys]
    return torch.nn.functional.pad(part, (0, keys - part.shape[1]))  # a static cache reaches past the mask


def _offsets_of(positions: Tensor) -> Tensor | None:
    """A sequence starts wherever a position is not one more than the last. None if that is known of no row's middle."""
    starts = (torch.diff(positions, prepend=positions[:, :1]) != 1).flatten()
    tokens = starts.numel()
    # A traced program cannot count the sequences, so it gets one for each token, and most are empty.
    sequences = tokens if is_tracing(positions) else int(starts.sum())
    if sequences == positions.shape[0]:
        return None
    places = torch.arange(tokens, dtype=torch.int32, device=positions.device)
    return torch.nn.functional.pad(places.where(starts, tokens).sort().values[:sequences], (0, 1), value=tokens)


def add_offsets(decoder: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """A decoder's pre-hook. It gives a packed batch the offsets that DataCollatorWithFlattening would."""
    names = "input_ids", "attention_mask", "position_ids", "past_key_values", "inputs_embeds"
    given = {**dict(zip(names, arguments)), **options}  # noqa: B905
    positions = given.get("position_ids")
    tokens = given.get("inputs_embeds") if given.get("input_ids") is None else given["input_ids"]
    if positions is None or tokens is None or positions.dim() != 2 or positions.shape[1] == 1:
        return None
    if given.get("attention_mask") is not None or given.get("cu_seq_lens_q") is not None:
        return None
    offsets = _offsets_of(positions.expand(tokens.shape[0], -1))
    return None if offsets is None else (arguments, {**options, "cu_seq_lens_q": offsets, "cu_seq_lens_k": offsets})
