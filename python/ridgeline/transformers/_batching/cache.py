"""One way to use Transformers' paged cache, which it rebuilt after 5.17."""

from typing import Any, NamedTuple

from torch import Tensor


class Place(NamedTuple):
    """Where a layer keeps its keys and values."""

    group: int  # which of a batch's indices and tables it uses
    kind: str  # which of its offsets
    window: int | None
    pages: tuple[Tensor, ...] | None  # two of [pages, page_size, heads, dim], unless it keeps a ring or latents
    spare_row: int  # which padding may write to


def _has_allocators(cache: Any) -> bool:
    return hasattr(cache, "layer_to_allocator")


def place_of(cache: Any, layer: int) -> Place:
    if _has_allocators(cache):
        own = cache.layer_to_allocator[layer]
        pages = own.get_cache_for_block_table(layer) if own.supports_block_table else None
        return Place(own.index, own.layer_type, getattr(own, "sliding_window", None), pages, own.write_trash_index)
    (group, index), window = cache.layer_index_to_group_indices[layer], cache.sliding_windows[layer]
    if window != 1:
        return Place(group, "sliding_attention", window, None, cache.write_trash_index)
    pages = tuple(rows[index].unflatten(0, (-1, cache.block_size)) for rows in (cache.key_cache, cache.value_cache))
    return Place(group, "full_attention", None, pages, cache.write_trash_index)


def update(cache: Any, k: Tensor, v: Tensor, layer: int, given: dict[str, Any]) -> Any:
    """Stores the new keys and values, and gives those that the batch asks to read, or else the new ones."""
    if _has_allocators(cache):
        return cache.update(k, v, layer, given)
    return [x.transpose(0, 1)[None] for x in cache.update(k, v, layer, given["read_index"], given["write_index"])]
