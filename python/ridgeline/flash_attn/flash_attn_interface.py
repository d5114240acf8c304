"""FlashAttention 2's functions. Tensors are [batch, length, heads, dim], or [tokens, heads, dim] for varlen."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from .._backend import batch_invariant
from .._ops.attention import _seed_for, attention, attention_packed
from .._torch.routing import autocast_dtype
from . import _cache, _probabilities

Window = Sequence[int] | Tensor


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """The result, or with return_attn_probs (that, the log-sum-exp [batch, heads, queries], S_dmask).

    `causal` and `window_size` line the last query up with the last key. S_dmask is empty without dropout.
    """
    _check_rank("flash_attn_func", "[batch, length, heads, dim]", 4, q=q, k=k, v=v)
    options = _scoring(softmax_scale, causal, window_size, softcap, alibi_slopes)

    def attend(v: Tensor, **more: Any) -> Any:
        results = attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), **options, **more)
        return (results[0].transpose(1, 2), results[1]) if isinstance(results, tuple) else results.transpose(1, 2)

    return _run(attend, v, dropout_p, deterministic, return_attn_probs, lambda probe: _probabilities.dense(probe, q, v))


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """`flash_attn_func` for kv [batch, keys, 2, kv_heads, dim]."""
    k, v = _unpack("flash_attn_kvpacked_func", "kv", kv, ("batch", "length"), 2)
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    return flash_attn_func(q, k, v, *options)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """`flash_attn_func` for qkv [batch, length, 3, heads, dim]."""
    q, k, v = _unpack("flash_attn_qkvpacked_func", "qkv", qkv, ("batch", "length"), 3)
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    return flash_attn_func(q, k, v, *options)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """`flash_attn_func` on sequences laid end to end. The log-sum-exp is [heads, queries].

    With block_table, k and v are [pages, page_size, kv_heads, dim], and there is no gradient. The kernels need no
    greatest lengths, so those only size S_dmask.
    """
    op = "flash_attn_varlen_func"
    if block_table is not None:
        _check_rank(op, "[pages, page_size, kv_heads, dim], since there is a block_table", 4, k=k, v=v)
        if return_attn_probs and dropout_p != 0:
            raise ValueError(f"{op}: there is no S_dmask with a block_table; leave out dropout_p or return_attn_probs")
        k, v = k.transpose(1, 2), v.transpose(1, 2)
    options = _scoring(softmax_scale, causal, window_size, softcap, alibi_slopes)

    def attend(v: Tensor, **more: Any) -> Any:
        return attention_packed(q, k, v, cu_seqlens_q, cu_seqlens_k, pages=block_table, **options, **more)

    def s_dmask(probe: _probabilities.Attend) -> Tensor:
        return _probabilities.varlen(probe, q, v, cu_seqlens_q, cu_seqlens_k, int(max_seqlen_q), int(max_seqlen_k))

    return _run(attend, v, dropout_p, deterministic, return_attn_probs, s_dmask)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """`flash_attn_varlen_func` for kv [keys, 2, kv_heads, dim]."""
    k, v = _unpack("flash_attn_varlen_kvpacked_func", "kv", kv, ("tokens",), 2)
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    return flash_attn_varlen_func(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, *options)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """`flash_attn_varlen_func` for qkv [tokens, 3, heads, dim]."""
    q, k, v = _unpack("flash_attn_varlen_qkvpacked_func", "qkv", qkv, ("tokens",), 3)
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic, return_attn_probs
    return flash_attn_varlen_func(q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *options)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Window = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes any k and v into the caches at row cache_seqlens, and attends to the rows from cache_leftpad to there.

    The caches are [sequences, capacity, kv_heads, dim], or [pages, page_size, kv_heads, dim] with block_table. The
    rotary tables [positions, rotary_dim / 2] turn k by its rows, and q likewise; but unless attention is causal or has
    a window, all queries are at cache_seqlens. A positive num_splits makes the split independent of the batch.
    There is no gradient.
    """
    op = "flash_attn_with_kvcache"
    _check_rank(op, "[batch, length, heads, dim]", 4, q=q, k_cache=k_cache, v_cache=v_cache)
    if (k is None) != (v is None) or (rotary_cos is None) != (rotary_sin is None):
        raise ValueError(f"{op}: give both or neither of k and v, and of rotary_cos and rotary_sin")
    if k is None and rotary_cos is not None:
        raise ValueError(f"{op}: rotary_cos and rotary_sin need k and v")
    if k is not None and cache_seqlens is None:
        raise ValueError(f"{op}: k and v need cache_seqlens, which says where they go")
    if block_table is not None and cache_batch_idx is not None:
        raise ValueError(f"{op}: give block_table or cache_batch_idx, not both")

    batch, dtype, device = q.shape[0], q.dtype, q.device
    _cache.check("k_cache", k_cache, dtype, (None, None, None, q.shape[3]), device)
    _cache.check("v_cache", v_cache, dtype, (*k_cache.shape[:3], None), device)
    pages, capacity = block_table, k_cache.shape[1]
    if block_table is not None:
        _cache.check("block_table", block_table, torch.int32, (batch, None), device)
        capacity *= block_table.shape[1]
    elif cache_batch_idx is not None:
        _cache.check("cache_batch_idx", cache_batch_idx, torch.int32, (batch,), device)
        pages = cache_batch_idx[:, None]
    elif k_cache.shape[0] < batch:
        raise ValueError(f"{op}: q has {batch} sequences, but the caches have {k_cache.shape[0]}")
    if cache_leftpad is not None:
        _cache.check("cache_leftpad", cache_leftpad, torch.int32, (batch,), device)
    if k is not None and v is not None:
        _cache.check("k", k, dtype, (batch, None, *k_cache.shape[2:]), device)
        _cache.check("v", v, dtype, (batch, k.shape[1], *v_cache.shape[2:]), device)
    if rotary_cos is not None and rotary_sin is not None:
        _cache.check("rotary_cos", rotary_cos, dtype, (None, None), device)
        _cache.check("rotary_sin", rotary_sin, dtype, tuple(rotary_cos.shape), device)

    new = 0 if k is None else k.shape[1]
    ends = capacity if cache_seqlens is None else cache_seqlens
    if isinstance(ends, int):
        if not 0 <= ends <= capacity - new:
            raise ValueError(f"{op}: cache_seqlens is {ends}; with {new} new keys it must be 0 to {capacity - new}")
        ends = torch.full((batch,), ends, dtype=torch.int32, device=device)
    _cache.check("cache_seqlens", ends, torch.int32, (batch,), device)
    options = _scoring(softmax_scale, causal, window_size, softcap, alibi_slopes) | {"return_lse": return_softmax_lse}

    with torch.no_grad(), _without_autocast(q):
        if k is not None and v is not None:
            positions = _cache.positions_from(ends, new)
            if rotary_cos is not None and rotary_sin is not None:
                cos, sin = rotary_cos[positions], rotary_sin[positions]
                k = _cache.rotate(k, cos, sin, rotary_interleaved)
                q_positions = q.shape[1] if causal or options["window"] is not None else 1
                if q_positions != new:
                    rows = _cache.positions_from(ends, q_positions)
                    cos, sin = rotary_cos[rows], rotary_sin[rows]
                q = _cache.rotate(q, cos, sin, rotary_interleaved)
            _cache.append(k_cache, v_cache, k, v, positions, pages)
            ends = ends + new
        if pages is None and k_cache.shape[0] > batch:
            k_cache, v_cache = k_cache[:batch], v_cache[:batch]
        with batch_invariant() if num_splits > 0 else nullcontext():
            out, lse = _cache.attend(q, k_cache, v_cache, ends, cache_leftpad, pages, options)
    return out if lse is None else (out, _flash_lse(lse))


def _check_rank(op: str, wanted: str, rank: int, **tensors: Tensor) -> None:
    for name, x in tensors.items():
        if not isinstance(x, Tensor):
            raise TypeError(f"{op}: {name} has type {type(x).__name__}, not torch.Tensor")
        if x.dim() != rank:
            raise ValueError(f"{op}: {name} is {list(x.shape)}; it must be {wanted}")


def _unpack(op: str, name: str, x: Tensor, leading: tuple[str, ...], count: int) -> tuple[Tensor, ...]:
    if x.dim() != len(leading) + 3 or x.shape[-3] != count:
        raise ValueError(f"{op}: {name} is {list(x.shape)}; it must be [{', '.join(leading)}, {count}, heads, dim]")
    return x.unbind(-3)


def _scoring(
    scale: float | None, causal: bool, window: Window, softcap: float, slopes: Tensor | None
) -> dict[str, Any]:
    left, right = (None if side < 0 else int(side) for side in window)
    return {
        "scale": scale,
        "causal": bool(causal),
        "window": None if left is None and right is None else (left, right),
        "softcap": None if softcap <= 0 else softcap,
        "alibi_slopes": slopes,
    }


def _without_autocast(x: Tensor) -> AbstractContextManager[Any]:
    """FlashAttention has no autocast rule: its result has its inputs' dtype."""
    return nullcontext() if autocast_dtype(x) is None else torch.autocast(x.device.type, enabled=False)


def _flash_lse(lse: Tensor) -> Tensor:
    """FlashAttention 2 gives +inf for a query that sees no key."""
    return lse.masked_fill(lse == -torch.inf, torch.inf)


def _run(
    attend: Callable[..., Any],
    v: Tensor,
    dropout_p: float,
    deterministic: bool,
    return_attn_probs: bool,
    s_dmask: Callable[[_probabilities.Attend], Tensor],
) -> Any:
    options: dict[str, Any] = {"dropout_p": dropout_p, "deterministic": True if deterministic else None}
    with _without_autocast(v):
        if not return_attn_probs:
            return attend(v, **options)
        options["dropout_seed"] = _seed_for(v, dropout_p, None)
        out, lse = attend(v, return_lse=True, **options)
        if dropout_p == 0:
            return out, _flash_lse(lse), out.new_empty(0)
        with torch.no_grad():
            signed = s_dmask(lambda values, drop: attend(values, **options) if drop else attend(values))
        return out, _flash_lse(lse), signed
