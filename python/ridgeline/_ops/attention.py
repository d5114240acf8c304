"""Attention: dense, varlen and decoding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, overload

from .. import _native
from .._arrays import HAVE_TORCH
from .._backend import chosen
from ._defining import DIRECT, GENERAL, Array, define, is_dynamo_compiling, refuse_gradient, way_for

if TYPE_CHECKING or HAVE_TORCH:
    import torch
    from torch import Tensor

    from .._torch.routing import autocast_dtype, cast
    from .._torch.sharding import Dims

if TYPE_CHECKING:
    from typing_extensions import Unpack

    class _DecodeOptions(TypedDict, total=False):
        pages: Any
        starts: Any
        scale: float | None
        window: int | None
        sinks: Any

    class _Options(TypedDict, total=False):
        causal: bool
        scale: float | None
        window: int | None
        sinks: Any
        deterministic: bool | None
        scale_q: Any
        scale_k: Any
        scale_v: Any
        out_dtype: Any
        attn_mask: None
        dropout_p: float


def _refuse_mask_and_dropout(op: str, attn_mask: Any, dropout_p: float) -> None:
    if attn_mask is not None:
        raise ValueError(f"{op}: attn_mask is not supported; causal, window and packed sequences are the only masks")
    if dropout_p != 0:
        raise ValueError(f"{op}: dropout_p is {dropout_p}, but dropout is not supported; use 0")


def _attend(
    ways: Sequence[Callable[..., Any]],
    without_lse: Callable[..., Any],
    arrays: tuple[Any, ...],
    options: tuple[Any, ...],
    return_lse: bool,
) -> Any:
    """Only a direct call can leave the log-sum-exp out, since any other may have a backward pass."""
    way = GENERAL if is_dynamo_compiling() else way_for(*arrays)
    if way == DIRECT and not return_lse:
        return without_lse(*arrays, *options, chosen.name)
    results = ways[way](*arrays, *options, chosen.name)
    return results if return_lse else results[0]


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
    window: int | None = None,
    sinks: Any = None,
    return_lse: bool = False,
    deterministic: bool | None = None,
    scale_q: Any = None,
    scale_k: Any = None,
    scale_v: Any = None,
    out_dtype: Any = None,
    attn_mask: None = None,
    dropout_p: float = 0.0,
) -> Any:
    """softmax(scale * q @ k') @ v, for q [batch, heads, queries, dim] and k and v [batch, kv_heads, keys, dim].

    `causal` lines the last query up with the last key, and `window` counts the query's own key. `sinks` is [heads]. The
    result's dimensions lie in memory in q's order. With return_lse, it is (that, the log-sum-exp). scale_q, scale_k,
    scale_v and out_dtype are for fp8 inputs. A mask or dropout is refused.
    """
    _refuse_mask_and_dropout("attention", attn_mask, dropout_p)
    arrays = q, k, v, None, None, sinks, scale_q, scale_k, scale_v
    options = causal, scale, window, deterministic, out_dtype
    return _attend(ATTENTION, _native.attention_without_lse, arrays, options, return_lse)


@overload
def attention_packed(
    q: Array,
    k: Array,
    v: Array,
    q_offsets: Array,
    k_offsets: Array,
    *,
    return_lse: Literal[False] = ...,
    **options: Unpack[_Options],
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
    **options: Unpack[_Options],
) -> tuple[Array, Array]: ...
def attention_packed(
    q: Any,
    k: Any,
    v: Any,
    q_offsets: Any,
    k_offsets: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    sinks: Any = None,
    return_lse: bool = False,
    deterministic: bool | None = None,
    scale_q: Any = None,
    scale_k: Any = None,
    scale_v: Any = None,
    out_dtype: Any = None,
    attn_mask: None = None,
    dropout_p: float = 0.0,
) -> Any:
    """`attention` on sequences laid end to end: q is [queries, heads, dim], and k and v are [keys, kv_heads, dim].

    The offsets are int32 [sequences + 1], on q's device. The log-sum-exp is [heads, queries].
    """
    _refuse_mask_and_dropout("attention_packed", attn_mask, dropout_p)
    if q_offsets is None:
        raise TypeError("attention_packed: q_offsets is None; it must be an array")
    arrays = q, k, v, q_offsets, k_offsets, sinks, scale_q, scale_k, scale_v
    options = causal, scale, window, deterministic, out_dtype
    return _attend(ATTENTION, _native.attention_without_lse, arrays, options, return_lse)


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
    scale: float | None = None,
    window: int | None = None,
    sinks: Any = None,
    return_lse: bool = False,
) -> Any:
    """Causal attention of each sequence's newest tokens, q [batch, heads, queries, dim], to a cache that includes them.

    The caches are [batch, kv_heads, capacity, dim], or [pages, kv_heads, page_size, dim] with `pages`, which is int32
    [batch, pages_per_sequence]. `lengths` is int32 [batch], on q's device. So is `starts`, the row of each
    sequence's first key in a contiguous cache. There is no gradient.
    """
    arrays = q, k_cache, v_cache, lengths, pages, sinks, starts
    return _attend(ATTENTION_DECODE, _native.attention_decode_without_lse, arrays, (scale, window), return_lse)


# What PyTorch needs: shape rules, gradients, autocast and sharding.


def _fake_ordered_like(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Follows order_of() in the binding: a compiled program relies on these strides."""
    strides = x.stride()
    outer = [i for i in range(x.dim() - 1) if strides[i] == 0]
    inner = sorted((i for i in range(x.dim() - 1) if i not in outer), key=lambda i: -strides[i])
    return torch.empty_permuted(x.shape, (*outer, *inner, x.dim() - 1), dtype=dtype, device=x.device)


def _fake_results(op: str, q: Tensor, packed: bool, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    if q.dim() != (3 if packed else 4):
        wanted = "[tokens, heads, dim]" if packed else "[batch, heads, length, dim]"
        raise ValueError(f"{op}: q is {list(q.shape)}; it must be {wanted}")
    lse_shape = (q.shape[1], q.shape[0]) if packed else q.shape[:3]
    return _fake_ordered_like(q, dtype), q.new_empty(lse_shape, dtype=torch.float32)


def _fake(q: Tensor, k: Tensor, v: Tensor, q_offsets: Tensor | None, *rest: Any) -> tuple[Tensor, Tensor]:
    packed = q_offsets is not None
    out_dtype = rest[-2] or (torch.bfloat16 if q.itemsize == 1 else q.dtype)
    return _fake_results("attention_packed" if packed else "attention", q, packed, out_dtype)


def _fake_backward(*arguments: Any) -> tuple[Tensor, ...]:
    lse, q, k, v, _, _, sinks, *_, frozen_sinks, _ = arguments[3:]
    dsinks = lse.new_empty(0) if sinks is None or frozen_sinks else sinks.new_empty(sinks.shape)
    return *(_fake_ordered_like(x, x.dtype) for x in (q, k, v)), dsinks


_attention_backward = define(
    _native.attention_backward,
    "(Tensor dout, Tensor? dlse, Tensor out, Tensor lse, Tensor q, Tensor k, Tensor v, Tensor? q_offsets,"
    " Tensor? k_offsets, Tensor? sinks, bool causal, float? scale, SymInt? window, bool deterministic,"
    " bool frozen_sinks, str backend) -> (Tensor, Tensor, Tensor, Tensor)",
    _fake_backward,
)


def _dims(q: Tensor, k: Tensor, v: Tensor, q_offsets: Tensor | None, *rest: Any) -> Dims:
    heads, lse = ("bH..", "bH.") if q_offsets is None else (".H.", "H.")
    return Dims((heads, heads, heads, ".", ".", "H", "H", "H", "H"), (heads, lse))


def _decode_dims(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, lengths: Tensor, pages: Tensor | None, *rest: Any
) -> Dims:
    cache = "bH.." if pages is None else ".H.."
    return Dims(("bH..", cache, cache, "b", "b.", "H", "b"), ("bH..", "bH."))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *ctx.scoring, ctx.deterministic, _, ctx.backend = inputs[9:]
    if ctx.deterministic is None and torch.are_deterministic_algorithms_enabled():
        ctx.deterministic = True
    ctx.save_for_backward(*output, *inputs[:6])
    ctx.set_materialize_grads(False)  # lse is rarely used


def _backward(ctx: Any, dout: Tensor | None, dlse: Tensor | None) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    out, _, q = saved[:3]
    if q.itemsize == 1:
        raise NotImplementedError("attention: fp8 inputs have no backward pass; detach them and the sinks")
    if dout is None:
        dout = torch.zeros_like(out)
    deterministic = torch.are_deterministic_algorithms_enabled() if ctx.deterministic is None else ctx.deterministic
    need_sinks = ctx.needs_input_grad[5]
    dq, dk, dv, dsinks = _attention_backward.general(
        dout, dlse, *saved, *ctx.scoring, deterministic, not need_sinks, ctx.backend
    )
    return dq, dk, dv, None, None, dsinks if need_sinks else None, *(None,) * 9


_attention = define(
    _native.attention,
    "(Tensor q, Tensor k, Tensor v, Tensor? q_offsets, Tensor? k_offsets, Tensor? sinks, Tensor? scale_q,"
    " Tensor? scale_k, Tensor? scale_v, bool causal, float? scale, SymInt? window, bool? deterministic,"
    " ScalarType? out_dtype, str backend) -> (Tensor, Tensor)",
    _fake,
    _save,
    _backward,
    dims=_dims,
)


def _autocast_attention(q: Any, k: Any, v: Any, *rest: Any) -> Any:
    dtype = autocast_dtype(q)
    if dtype is not None:
        q, k, v = cast(q, dtype), cast(k, dtype), cast(v, dtype)
    return _attention.general(q, k, v, *rest)


ATTENTION = _attention._replace(general=_autocast_attention)

_decode = define(
    _native.attention_decode,
    "(Tensor q, Tensor k_cache, Tensor v_cache, Tensor lengths, Tensor? pages, Tensor? sinks, Tensor? starts,"
    " float? scale, SymInt? window, str backend) -> (Tensor, Tensor)",
    lambda q, *rest: _fake_results("attention_decode", q, False, q.dtype),
    backward=refuse_gradient("attention_decode has no gradient; use no_grad, or attention to train"),
    dims=_decode_dims,
)


def _autocast_decode(q: Any, k_cache: Any, *rest: Any) -> Any:
    if autocast_dtype(q) is not None and isinstance(k_cache, Tensor):  # casting a cache would cost more than the op
        q = cast(q, k_cache.dtype)
    return _decode.general(q, k_cache, *rest)


ATTENTION_DECODE = _decode._replace(general=_autocast_decode)
