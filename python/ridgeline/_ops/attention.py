"""Attention: dense, varlen and decoding."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypedDict, overload

from .. import _native
from .._arrays import FAMILIES, HAVE_TORCH
from .._backend import chosen
from ._attention_rules import ATTENTION, ATTENTION_DECODE, over_every_score
from ._defining import DIRECT, GENERAL, Array, Ways, is_dynamo_compiling, way_for, write_into

if TYPE_CHECKING or HAVE_TORCH:
    import torch
    from torch import Tensor

    from .._torch.routing import needs_gradient

if TYPE_CHECKING:
    from typing_extensions import Unpack

    Window = int | tuple[int | None, int | None] | None

    class _CommonOptions(TypedDict, total=False):
        causal: bool
        scale: float | None
        window: Window
        softcap: float | None
        alibi_slopes: Any
        sinks: Any
        scale_k: Any
        scale_v: Any
        out: Any

    class _DecodeOptions(_CommonOptions, total=False):
        pages: Any
        starts: Any

    class _Options(_CommonOptions, total=False):
        attn_mask: Any
        dropout_p: float
        dropout_seed: Any
        deterministic: bool | None
        scale_q: Any
        out_dtype: Any

    class _PackedOptions(_Options, total=False):
        pages: Any


def _sides(window: Any) -> tuple[Any, Any, Any]:
    """The window as one number, or else its two sides."""
    if not isinstance(window, tuple | list):
        return window, None, None
    if len(window) != 2:
        raise ValueError(f"attention: window is {window}; it must be a number or a pair (left, right)")
    return None, None if window[0] == -1 else window[0], None if window[1] == -1 else window[1]


def _seed_for(q: Any, dropout_p: float, given: Any) -> Any:
    if given is not None or not dropout_p:
        return given
    if HAVE_TORCH and isinstance(q, Tensor):
        return torch.randint(0, 2**31 - 1, (2,), dtype=torch.int32, device=q.device)
    return FAMILIES[type(q)].random_seed(q)


def _attend(
    op: str, ways: Ways, kernel: Any, arrays: tuple[Any, ...], options: tuple[Any, ...], return_lse: bool, out: Any
) -> Any:
    """Only a direct call can leave the log-sum-exp out, since any other may have a backward pass."""
    if out is not None:

        def anew() -> Any:
            with torch.autocast("cuda" if out.is_cuda else "cpu", enabled=False):
                return ways.general(*arrays, *options, chosen.name)

        written = write_into(op, out, arrays, lambda: kernel(out, True, *arrays, *options, chosen.name)[1], anew)
        return (out, written) if return_lse else out
    way = GENERAL if is_dynamo_compiling() else way_for(*arrays)
    if way == DIRECT:
        return kernel(None, bool(return_lse), *arrays, *options, chosen.name)
    results = ways[way](*arrays, *options, chosen.name)
    return results if return_lse else results[0]


def _out_dtype(out_dtype: Any, out: Any) -> Any:
    if out is None:
        return out_dtype
    if out_dtype is not None and out_dtype != out.dtype:
        raise ValueError(f"attention: out is {out.dtype} but out_dtype is {out_dtype}")
    return getattr(out, "dtype", None)


@overload
def attention(
    q: Array, k: Array, v: Array, *, return_lse: Literal[False] = ..., **options: Unpack[_Options]
) -> Array: ...
@overload
def attention(
    q: Array, k: Array, v: Array, *, return_lse: Literal[True], **options: Unpack[_Options]
) -> tuple[Array, Array]: ...
def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: Window = None,
    softcap: float | None = None,
    alibi_slopes: Any = None,
    sinks: Any = None,
    return_lse: bool = False,
    deterministic: bool | None = None,
    scale_q: Any = None,
    scale_k: Any = None,
    scale_v: Any = None,
    out_dtype: Any = None,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    dropout_seed: Any = None,
    out: Any = None,
) -> Any:
    """softmax(scale * q @ k') @ v, for q [batch, heads, queries, dim] and k and v [batch, kv_heads, keys, dim].

    v's dim may differ from q's. `causal` and `window` line the last query up with the last key. A window is one number,
    which counts the query's own key, or the keys (left, right) of that. A scaled score is capped by `softcap`, and then
    takes ALiBi and `attn_mask`, which is boolean or added. `sinks` is [heads]. The result's dimensions lie in memory in
    q's order. With return_lse, it is (that, the log-sum-exp). scale_q, scale_k, scale_v and out_dtype are for fp8.
    """
    if attn_mask is not None and HAVE_TORCH and needs_gradient((attn_mask,)):
        attn_mask = over_every_score(attn_mask, q, k)
    seed = _seed_for(q, dropout_p, dropout_seed)
    arrays = q, k, v, None, None, sinks, alibi_slopes, attn_mask, seed, scale_q, scale_k, scale_v, None
    options = causal, scale, *_sides(window), softcap, dropout_p, deterministic, _out_dtype(out_dtype, out)
    return _attend("attention", ATTENTION, _native.attention, arrays, options, return_lse, out)


@overload
def attention_packed(
    q: Array,
    k: Array,
    v: Array,
    q_offsets: Array,
    k_offsets: Array,
    *,
    return_lse: Literal[False] = ...,
    **options: Unpack[_PackedOptions],
) -> Array: ...
@overload
def attention_packed(
    q: Array,
    k: Array,
    v: Array,
    q_offsets: Array,
    k_offsets: Array,
    *,
    return_lse: Literal[True],
    **options: Unpack[_PackedOptions],
) -> tuple[Array, Array]: ...
def attention_packed(
    q: Any,
    k: Any,
    v: Any,
    q_offsets: Any,
    k_offsets: Any,
    *,
    pages: Any = None,
    causal: bool = False,
    scale: float | None = None,
    window: Window = None,
    softcap: float | None = None,
    alibi_slopes: Any = None,
    sinks: Any = None,
    return_lse: bool = False,
    deterministic: bool | None = None,
    scale_q: Any = None,
    scale_k: Any = None,
    scale_v: Any = None,
    out_dtype: Any = None,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    dropout_seed: Any = None,
    out: Any = None,
) -> Any:
    """`attention` on sequences laid end to end: q is [queries, heads, dim], and k and v are [keys, kv_heads, dim].

    The offsets are int32 [sequences + 1], on q's device. The log-sum-exp is [heads, queries]. There is no attn_mask.
    With `pages`, which is int32 [sequences, pages_per_sequence], k and v are [pages, kv_heads, page_size, dim],
    k_offsets only count each sequence's keys, and there is no gradient.
    """
    if q_offsets is None:
        raise TypeError("attention_packed: q_offsets is None; it must be an array")
    seed = _seed_for(q, dropout_p, dropout_seed)
    arrays = q, k, v, q_offsets, k_offsets, sinks, alibi_slopes, attn_mask, seed, scale_q, scale_k, scale_v, pages
    options = causal, scale, *_sides(window), softcap, dropout_p, deterministic, _out_dtype(out_dtype, out)
    return _attend("attention_packed", ATTENTION, _native.attention, arrays, options, return_lse, out)


@overload
def attention_decode(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    lengths: Array,
    *,
    return_lse: Literal[False] = ...,
    **options: Unpack[_DecodeOptions],
) -> Array: ...
@overload
def attention_decode(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    lengths: Array,
    *,
    return_lse: Literal[True],
    **options: Unpack[_DecodeOptions],
) -> tuple[Array, Array]: ...
def attention_decode(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    lengths: Any,
    *,
    pages: Any = None,
    starts: Any = None,
    causal: bool = True,
    scale: float | None = None,
    window: Window = None,
    softcap: float | None = None,
    alibi_slopes: Any = None,
    sinks: Any = None,
    scale_k: Any = None,
    scale_v: Any = None,
    return_lse: bool = False,
    out: Any = None,
) -> Any:
    """Attention of each sequence's newest tokens, q [batch, heads, queries, dim], to a cache that includes them.

    The caches are [batch, kv_heads, capacity, dim], or [pages, kv_heads, page_size, dim] with `pages`, which is int32
    [batch, pages_per_sequence]. `lengths` is int32 [batch], on q's device. So is `starts`, the place of each
    sequence's first key. An e4m3 cache is multiplied by scale_k and scale_v. There is no gradient.
    """
    arrays = q, k_cache, v_cache, lengths, pages, scale_k, scale_v, sinks, starts, alibi_slopes
    options = causal, scale, *_sides(window), softcap
    return _attend("attention_decode", ATTENTION_DECODE, _native.attention_decode, arrays, options, return_lse, out)
