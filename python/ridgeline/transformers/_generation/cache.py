"""A cache of fixed size that takes a dynamic one's place for some steps. It counts its tokens on the device."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary
from transformers import cache_utils

from ..._torch.program import leaves
from ..._torch.recording import Unrepeatable
from ..._torch.routing import KERNELS


def _append(keys: Tensor, values: Tensor, new_keys: Tensor, new_values: Tensor, count: Tensor, first: int) -> None:
    row = (count - first).view(1)
    keys.index_copy_(2, row, new_keys)
    values.index_copy_(2, row, new_values)


# One op, so that the fusion rules can find it.
torch.library.custom_op("ridgeline::append", _append, mutates_args=("keys", "values"))
APPEND = torch.ops.ridgeline.append.default
KERNELS[APPEND] = _append


def _with_room(held: Tensor, steps: int) -> Tensor:
    batch, heads, length, dim = held.shape
    whole = held.new_empty(batch, heads, length + steps, dim)
    whole[:, :, :length], whole[:, :, length:] = held, 0
    return whole


class Rooms:
    """Spares a copy of the prompt's keys and values, by storing them with room for the first steps."""

    def __init__(self) -> None:
        self._wholes = WeakTensorKeyDictionary()  # by the part that a layer holds

    @contextlib.contextmanager
    def left_in(self, cache: Any, steps: int) -> Iterator[None]:
        empty = [one for one in cache.layers if type(one) is cache_utils.DynamicLayer and not one.is_initialized]
        for layer in empty if steps > 0 else ():
            layer.update = functools.partial(self._fill, layer, steps)  # type: ignore[method-assign]
        try:
            yield
        finally:
            for layer in empty:
                vars(layer).pop("update", None)

    def _fill(self, layer: Any, steps: int, keys: Tensor, values: Tensor, *rest: Any, **options: Any) -> Any:
        del layer.update
        if not keys.dim() == values.dim() == 4 or keys.dtype != values.dtype:
            return layer.update(keys, values, *rest, **options)
        layer.lazy_initialization(keys, values)
        wholes = [_with_room(one, steps) for one in (keys, values)]
        layer.keys, layer.values = parts = [whole[:, :, :-steps] for whole in wholes]
        self._wholes.update(dict(zip(parts, wholes, strict=True)))
        return layer.keys, layer.values

    def around(self, held: Tensor, steps: int) -> Tensor:
        whole: Tensor | None = self._wholes.pop(held, None)  # type: ignore[no-untyped-call]
        return whole if whole is not None and whole.shape[2] == held.shape[2] + steps else _with_room(held, steps)


class _Layer(cache_utils.CacheLayerMixin):
    """Even a sliding one only grows, and leaves its window to the mask."""

    is_compileable = True
    keys: Tensor
    values: Tensor

    def __init__(self, source: Any, count: Tensor, steps: int, rooms: Rooms) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.source, self.count, self.is_sliding, self.is_initialized = source, count, source.is_sliding, True
        self.held: int = source.keys.shape[2]
        self.first: int = source.get_seq_length() - self.held
        self.keys, self.values = rooms.around(source.keys, steps), rooms.around(source.values, steps)
        source.keys, source.values = self.keys[:, :, : self.held], self.values[:, :, : self.held]  # frees its own

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        pass

    def update(self, key_states: Tensor, value_states: Tensor, *rest: Any, **options: Any) -> tuple[Tensor, Tensor]:
        pairs = (self.keys, key_states), (self.values, value_states)
        if any(new.shape[2] != 1 or torch.result_type(held, new) != held.dtype for held, new in pairs):
            raise Unrepeatable("a step changes the cache's form")
        APPEND(self.keys, self.values, *(new.to(held.dtype) for held, new in pairs), self.count, self.first)
        return self.keys, self.values

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.keys.shape[2], self.first

    def get_seq_length(self) -> Any:
        return self.count

    def get_max_length(self) -> int:
        return self.keys.shape[2]

    def give_back(self, steps: int) -> None:
        new = slice(self.held, self.held + steps)
        self.source.update(self.keys[:, :, new], self.values[:, :, new])
        del self.keys, self.values


def _is_attention(layer: Any) -> bool:
    growing = type(layer) in (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)
    return growing and layer.is_initialized and layer.keys.dim() == 4 and not getattr(layer, "record_past", False)


def is_recurrent(layer: Any) -> bool:
    return type(layer) is cache_utils.LinearAttentionLayer


class FixedCache:
    """Recurrent layers are already fixed, and are shared with the source."""

    def __init__(self, source: Any, steps: int, device: torch.device, rooms: Rooms) -> None:
        lengths = {layer.get_seq_length() for layer in source.layers if _is_attention(layer)}
        if len(lengths) != 1 or not all(_is_attention(layer) or is_recurrent(layer) for layer in source.layers):
            raise Unrepeatable("its cache has layers of another kind")
        self.length: int = lengths.pop()
        self.count = torch.full((), self.length, device=device)
        self.cache = copy.copy(source)
        self.cache.layers = [
            one if is_recurrent(one) else _Layer(one, self.count, steps, rooms) for one in source.layers
        ]
        self._growing = [layer for layer in self.cache.layers if not is_recurrent(layer)]

    def recurrent_state(self) -> list[Tensor]:
        return leaves(Tensor, [vars(layer) for layer in self.cache.layers if is_recurrent(layer)])

    @contextlib.contextmanager
    def undoing_recurrence(self) -> Iterator[None]:
        saved = [(tensor, tensor.clone()) for tensor in self.recurrent_state()]
        try:
            yield
        finally:
            for tensor, value in saved:
                tensor.copy_(value)

    def state(self) -> list[Tensor]:
        return [
            self.count,
            *self.recurrent_state(),
            *(x for layer in self._growing for x in (layer.keys, layer.values)),
        ]

    def give_back(self, steps: int) -> None:
        """Adds the first so many steps to the source."""
        for layer in self._growing:
            layer.give_back(steps)
