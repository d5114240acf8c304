"""Attention for one batch, whose sequences lie end to end. Nothing here waits for the card."""

from typing import Any

import torch
from torch import Tensor

from ..._ops.attention import attention_decode, attention_packed
from .._attention import STEP
from .._scoring import options_for
from .._sequences import suits_decoding
from .cache import Place, place_of, update


def _of_kind(value: Any, place: Place) -> Any:
    return value[place.kind] if isinstance(value, dict) else value


def _last_rows(table: Tensor, lengths: Tensor, size: int, spare_row: int) -> Tensor:
    last = (lengths.long() - 1).clamp(min=0)
    return torch.where(lengths > 0, table.gather(1, last[:, None] // size)[:, 0].long() * size + last % size, spare_row)


def _table_of(rows: Tensor, offsets: Tensor, most_keys: int, size: int) -> Tensor:
    """From the row of every key. What it holds past a sequence's end is never read."""
    firsts = offsets[:-1, None] + torch.arange(0, most_keys, size, device=rows.device)
    return (rows[firsts.clamp(max=len(rows) - 1)] // size).int()


class Step:
    """`inputs` are the model's. They ask the cache only to write, wherever our kernels can read its pages in place."""

    def __init__(self, batch: dict[str, Any], layers: list[int], reads_pages: bool) -> None:
        self.places = {layer: place_of(batch["cache"], layer) for layer in layers}
        self.q_offsets, self.k_offsets = batch["cu_seq_lens_q"], batch["cu_seq_lens_k"]
        most_queries, most_keys = (batch.get(f"max_length_{x}", batch.get(f"max_seqlen_{x}")) for x in "qk")
        self.decodes = most_queries == 1 and len(self.q_offsets) == batch["input_ids"].shape[1] + 1
        self.tables: dict[int, tuple[Tensor, Tensor]] = {}  # by group, with the sequences' lengths
        reads, writes = list(batch["read_index"]), list(batch["write_index"])
        for group, place in {place.group: place for place in self.places.values()}.items():
            if place.pages is None or not reads_pages:
                continue
            offsets, size = _of_kind(self.k_offsets, place), place.pages[0].shape[1]
            if batch["block_table"] is not None:
                self.tables[group] = batch["block_table"][group], offsets.diff()
                writes[group] = _last_rows(*self.tables[group], size, place.spare_row)
            elif len(reads[group]) > 0:
                self.tables[group] = _table_of(reads[group], offsets, _of_kind(most_keys, place), size), offsets.diff()
                reads[group] = reads[group][:0]
        self.inputs = batch | {"read_index": reads, "write_index": writes, "block_table": None, STEP: self}

    def attend(self, module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, given: dict[str, Any]) -> Tensor:
        options = options_for(module, {name: value for name, value in given.items() if name not in self.inputs})
        if options is None:
            raise ValueError(f"Ridgeline's paged attention cannot take a call with the keywords {sorted(given)}")
        if given.get("cache") is not None:  # newer layers have already updated it
            k, v = update(given["cache"], k, v, module.layer_idx, given)
        place = self.places[module.layer_idx]
        table, lengths = self.tables.get(place.group, (None, None))
        q, k, v = (x[0].transpose(0, 1) for x in (q, k, v))
        if place.pages is not None and table is not None and lengths is not None:
            k, v = (x.transpose(1, 2) for x in place.pages)
            if self.decodes and suits_decoding(q, v):
                newest: Tensor = attention_decode(q[:, :, None], k, v, lengths, pages=table, **options)
                return newest[None, :, :, 0].contiguous()
        offsets = self.q_offsets, _of_kind(self.k_offsets, place)
        out: Tensor = attention_packed(q, k, v, *offsets, pages=table, causal=True, window=place.window, **options)
        return out[None].contiguous()
