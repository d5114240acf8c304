"""What PyTorch needs of attention: shape rules, gradients, autocast and sharding."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from .. import _native
from .._arrays import HAVE_TORCH
from ._defining import define, refuse_gradient

if TYPE_CHECKING or HAVE_TORCH:
    import torch
    from torch import Tensor

    from .._torch.routing import autocast_dtype, cast
    from .._torch.sharding import Dims, leading
    from .._torch.wanted import for_autograd


def over_every_score(mask: Tensor, q: Any, k: Any) -> Tensor:
    """The kernels sum its gradient over sequences and heads, and autograd over the rest. They refuse a wrong shape."""
    if not (isinstance(q, Tensor) and isinstance(k, Tensor) and q.dim() == k.dim() == 4):
        return mask
    *outer, rows, columns = (1, 1, *mask.shape) if mask.dim() < 2 else mask.shape
    if columns == 1 and mask.dtype == q.dtype:
        mask = mask.float()  # a row's gradients all but cancel, so they must be summed before they are rounded
    return mask.expand(*outer, q.shape[2] if rows == 1 else rows, k.shape[2] if columns == 1 else columns)


def _fake_ordered_like(x: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    """Follows order_of() in the binding: a compiled program relies on these strides."""
    strides = x.stride()
    outer = [i for i in range(x.dim() - 1) if strides[i] == 0]
    inner = sorted((i for i in range(x.dim() - 1) if i not in outer), key=lambda i: -strides[i])
    return torch.empty_permuted((*x.shape[:-1], dim), (*outer, *inner, x.dim() - 1), dtype=dtype, device=x.device)


def _fake_results(op: str, q: Tensor, v: Tensor, packed: bool, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    if q.dim() != (3 if packed else 4):
        wanted = "[tokens, heads, dim]" if packed else "[batch, heads, length, dim]"
        raise ValueError(f"{op}: q is {list(q.shape)}; it must be {wanted}")
    lse_shape = (q.shape[1], q.shape[0]) if packed else q.shape[:3]
    return _fake_ordered_like(q, v.shape[-1], dtype), q.new_empty(lse_shape, dtype=torch.float32)


def _fake(q: Tensor, k: Tensor, v: Tensor, q_offsets: Tensor | None, *rest: Any) -> tuple[Tensor, Tensor]:
    packed = q_offsets is not None
    out_dtype = rest[-2] or (torch.bfloat16 if q.itemsize == 1 else q.dtype)
    return _fake_results("attention_packed" if packed else "attention", q, v, packed, out_dtype)


def _fake_backward(*arguments: Any) -> tuple[Tensor, ...]:
    lse, q, k, v, _, _, sinks, _, mask, *_, learns_sinks, learns_mask, _ = arguments[3:]
    dsinks = sinks.new_empty(sinks.shape) if learns_sinks else lse.new_empty(0)
    dmask = mask.new_empty(mask.shape) if learns_mask else lse.new_empty(0)
    return *(_fake_ordered_like(x, x.shape[-1], x.dtype) for x in (q, k, v)), dsinks, dmask


_INPUTS = (
    "Tensor q, Tensor k, Tensor v, Tensor? q_offsets, Tensor? k_offsets, Tensor? sinks, Tensor? alibi_slopes,"
    " Tensor? attn_mask, Tensor? dropout_seed"
)
_SINKS, _SLOPES, _MASK, _SEED, _SAVED, _TENSORS = 5, 6, 7, 8, 9, 13  # places and counts among the forward's arguments
_SCORING = "bool causal, float? scale, SymInt? window, SymInt? left, SymInt? right, float? softcap"

_attention_backward = define(
    _native.attention_backward,
    f"(Tensor dout, Tensor? dlse, Tensor out, Tensor lse, {_INPUTS}, {_SCORING}, float dropout_p, bool deterministic,"
    " bool learns_sinks, bool learns_mask, str backend) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _fake_backward,
)


def _dims(*arguments: Any) -> Dims:
    q_offsets, slopes, mask, pages = arguments[3], arguments[_SLOPES], arguments[_MASK], arguments[_TENSORS - 1]
    heads, lse, each = ("bH..", "bH.", "bH") if q_offsets is None else (".H.", "H.", ".H")
    keys = heads if pages is None else ".H.."
    modifiers = leading(slopes, each), leading(mask, "bH.."), "."
    return Dims((heads, keys, keys, ".", ".", "H", *modifiers, "H", "H", "H", ".."), (heads, lse), _SEED)


def _decode_dims(*arguments: Any) -> Dims:
    pages, slopes = arguments[4], arguments[9]
    cache = "bH.." if pages is None else ".H.."
    return Dims(("bH..", cache, cache, "b", "b.", "H", "H", "H", "b", leading(slopes, "bH")), ("bH..", "bH."))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *ctx.scoring, ctx.deterministic, _, ctx.backend = inputs[_TENSORS:]
    if ctx.deterministic is None and torch.are_deterministic_algorithms_enabled():
        ctx.deterministic = True
    ctx.paged = inputs[_TENSORS - 1] is not None
    ctx.save_for_backward(*output, *inputs[:_SAVED])
    ctx.set_materialize_grads(False)  # lse is rarely used


def _backward(ctx: Any, dout: Tensor | None, dlse: Tensor | None) -> tuple[Tensor | None, ...]:
    saved, needs = ctx.saved_tensors, ctx.needs_input_grad
    out, _, _, k = saved[:4]
    if k.itemsize == 1:
        raise NotImplementedError("attention: fp8 inputs have no backward pass; detach them and the sinks")
    if ctx.paged:
        raise NotImplementedError("attention_packed: a paged cache has no backward pass; use no_grad")
    if needs[_SLOPES]:
        raise NotImplementedError("attention: alibi_slopes have no gradient; detach them, or learn an attn_mask")
    if dout is None:
        dout = torch.zeros_like(out)
    deterministic = torch.are_deterministic_algorithms_enabled() if ctx.deterministic is None else ctx.deterministic
    dq, dk, dv, dsinks, dmask = _attention_backward.general(
        dout, dlse, *saved, *ctx.scoring, deterministic, needs[_SINKS], needs[_MASK], ctx.backend
    )
    return for_autograd(ctx, (dq, dk, dv, None, None, dsinks, None, dmask, *(None,) * (_TENSORS - _MASK - 1)))


_attention = define(
    functools.partial(_native.attention, None, True),
    f"({_INPUTS}, Tensor? scale_q, Tensor? scale_k, Tensor? scale_v, Tensor? pages, {_SCORING}, float dropout_p,"
    " bool? deterministic, ScalarType? out_dtype, str backend) -> (Tensor, Tensor)",
    _fake,
    _save,
    _backward,
    dims=_dims,
    name="attention",
)


def _for_cache(q: Any, cache: Any, dtype: torch.dtype) -> Any:
    """Casting a cache would cost more than the op."""
    return cast(q, cache.dtype if isinstance(cache, Tensor) and cache.itemsize > 1 else dtype)


def _autocast_attention(q: Any, k: Any, v: Any, *rest: Any) -> Any:
    dtype = autocast_dtype(q)
    if dtype is not None and rest[_TENSORS - 4] is not None:
        q = _for_cache(q, k, dtype)
    elif dtype is not None:
        q, k, v = cast(q, dtype), cast(k, dtype), cast(v, dtype)
    return _attention.general(q, k, v, *rest)


ATTENTION = _attention._replace(general=_autocast_attention)

_decode = define(
    functools.partial(_native.attention_decode, None, True),
    "(Tensor q, Tensor k_cache, Tensor v_cache, Tensor lengths, Tensor? pages, Tensor? scale_k, Tensor? scale_v,"
    f" Tensor? sinks, Tensor? starts, Tensor? alibi_slopes, {_SCORING}, str backend) -> (Tensor, Tensor)",
    lambda q, k, v, *rest: _fake_results("attention_decode", q, v, False, q.dtype),
    backward=refuse_gradient("attention_decode has no gradient; use no_grad, or attention to train"),
    dims=_decode_dims,
    name="attention_decode",
)


def _autocast_decode(q: Any, k_cache: Any, *rest: Any) -> Any:
    dtype = autocast_dtype(q)
    return _decode.general(q if dtype is None else _for_cache(q, k_cache, dtype), k_cache, *rest)


ATTENTION_DECODE = _decode._replace(general=_autocast_decode)
