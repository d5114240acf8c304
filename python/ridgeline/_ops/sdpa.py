"""torch's scaled_dot_product_attention, on Ridgeline's kernels wherever they take the call."""

import sys
from typing import Any

import torch
from torch import Tensor
from torch.backends.cuda import cudnn_sdp_enabled, flash_sdp_enabled, mem_efficient_sdp_enabled
from torch.nn import Parameter
from torch.nn.functional import scaled_dot_product_attention as _torchs  # bound now: a user may assign ours over it

from .._torch.routing import autocast_dtype, cast, is_transformed
from ._defining import GENERAL, is_dynamo_compiling, way_for
from .attention import attention

_MAX_DIM = 256


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As in torch.nn.functional: `is_causal` lines the first query up with the first key.

    A call that the kernels do not take goes to torch's function, as does a faulty one, so the errors are torch's.
    """
    # torch would read a CausalBias's unset elements as a mask once its function's name is bound to another.
    lower_right: Any = None
    if attn_mask is not None and _is_causal_bias(attn_mask):
        if is_causal:
            raise ValueError("scaled_dot_product_attention: attn_mask is a CausalBias, so is_causal must be False")
        bias: Any = attn_mask
        attn_mask, is_causal = None, True
        if bias.variant.name == "LOWER_RIGHT" and bias.seq_len_q != bias.seq_len_kv:
            lower_right = bias.seq_len_q, bias.seq_len_kv

    if (
        _are_plain(query, key, value, attn_mask)
        and type(is_causal) is type(enable_gqa) is bool
        and not (is_causal and attn_mask is not None)  # whether that is an error depends on torch's choice of kernel
        and isinstance(dropout_p, (int, float))
        and 0 <= dropout_p <= 1
        and (scale is None or isinstance(scale, (int, float)))
    ):
        if (dtype := autocast_dtype(query)) is not None:
            query, key, value, attn_mask = (cast(x, dtype) for x in (query, key, value, attn_mask))
        leading = _leading_shape(query, key, value, attn_mask, enable_gqa)
        if leading is not None and (lower_right is None or lower_right == (query.shape[-2], key.shape[-2])):
            causal, window = is_causal, None
            if is_causal and lower_right is None:
                queries, keys = query.shape[-2], key.shape[-2]
                if queries < keys:
                    key, value = key[..., :queries, :], value[..., :queries, :]
                elif queries > keys:
                    causal, window = False, (None, queries - keys)
            options = {"causal": causal, "window": window, "scale": scale, "dropout_p": dropout_p}
            return _attend(query, key, value, attn_mask, leading, **options)

    if lower_right is not None:
        attn_mask = torch.ones(lower_right, dtype=torch.bool, device=query.device).tril(lower_right[1] - lower_right[0])
        is_causal = False
    return _torchs(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)


def _is_causal_bias(mask: Any) -> bool:
    if type(mask) is Tensor:
        return False
    module = sys.modules.get("torch.nn.attention.bias")  # slow to import
    return module is not None and isinstance(mask, module.CausalBias)


def _are_plain(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> bool:
    """Whether these are ordinary tensors on one of our devices, in a mode that our ops serve."""
    tensors = (q, k, v) if mask is None else (q, k, v, mask)
    for x in tensors:
        if type(x) not in (Tensor, Parameter) or x.is_nested or x.layout != torch.strided or x.device != q.device:
            return False
    if not (q.is_cuda or q.is_cpu):
        return False
    if is_dynamo_compiling():
        return True
    # sdpa_kernel(SDPBackend.MATH) is how one asks for second derivatives.
    fused = flash_sdp_enabled() or mem_efficient_sdp_enabled() or cudnn_sdp_enabled()  # type: ignore[no-untyped-call]
    return fused and not (way_for(*tensors) == GENERAL and is_transformed())


def _broadcast(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...] | None:
    """torch.broadcast_shapes raises, which a compiled caller cannot catch."""
    if a == b:
        return a
    pairs = list(zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b, strict=True))
    if any(x != y and x != 1 and y != 1 for x, y in pairs):
        return None
    return tuple(y if x == 1 else x for x, y in pairs)


def _leading_shape(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, gqa: bool) -> tuple[int, ...] | None:
    """The result's batch dimensions and heads, or None if the dtypes or the shapes are not for our kernels."""
    if q.dtype not in (torch.float16, torch.bfloat16) or not q.dtype == k.dtype == v.dtype:
        return None
    qs, ks, vs = tuple(q.shape), tuple(k.shape), tuple(v.shape)
    if min(len(qs), len(ks), len(vs)) < (3 if gqa else 2) or q.numel() == 0 or k.numel() == 0 or v.numel() == 0:
        return None
    if qs[-1] != ks[-1] or ks[-2] != vs[-2] or qs[-1] > _MAX_DIM or vs[-1] > _MAX_DIM:
        return None
    k_leading, v_leading = ks[:-2], vs[:-2]
    if gqa:
        if ks[-3] != vs[-3] or qs[-3] % ks[-3] != 0:
            return None
        k_leading, v_leading = (*ks[:-3], qs[-3]), (*vs[:-3], qs[-3])
    leading = _broadcast(qs[:-2], k_leading)
    if leading is None:
        return None
    if mask is not None:
        scores = (*leading, qs[-2], ks[-2])
        if mask.dtype not in (torch.bool, torch.float32, q.dtype) or mask.dim() < 2:
            return None
        if _broadcast(scores, tuple(mask.shape)) != scores:
            return None
    return _broadcast(leading, v_leading)


def _with_one_batch(x: Tensor, batch: tuple[int, ...], heads: int) -> Tensor:
    return x.expand(*batch, heads, -1, -1).reshape(-1, heads, *x.shape[-2:])


def _heads(x: Tensor) -> int:
    return x.shape[-3] if x.dim() > 2 else 1


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, leading: tuple[int, ...], **options: Any) -> Tensor:
    if q.dim() == k.dim() == 4 and q.shape[:-2] == leading and k.shape[:-2] == v.shape[:-2] == (leading[0], _heads(k)):
        return attention(q, k, v, attn_mask=mask, return_lse=False, **options)
    batch, kv_heads = leading[:-1], max(_heads(k), _heads(v))
    q = _with_one_batch(q, batch, leading[-1] if leading else 1)
    k, v = _with_one_batch(k, batch, kv_heads), _with_one_batch(v, batch, kv_heads)
    if mask is not None and mask.dim() > 3 and len(batch) > 1:
        shared = all(size == 1 for size in mask.shape[:-3])
        mask = mask.flatten(0, -4) if shared else _with_one_batch(mask, batch, _heads(mask))
    out = attention(q, k, v, attn_mask=mask, return_lse=False, **options)
    return out.reshape(*leading, *out.shape[2:]).contiguous()  # as torch's is for these shapes
