"""Ridgeline as an implementation of Transformers' attention interface, which is a mask function and an attention."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask, sdpa_mask
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.gpt_oss.modeling_gpt_oss import eager_attention_forward as attention_with_sinks

from .._attention import attention, attention_decode, attention_packed
from .._ops import rope
from .layers import HALVES
from .sequences import Keys, find_keys, real_keys

NAME = "ridgeline"


def register() -> None:
    AttentionInterface.register(NAME, attend)
    AttentionMaskInterface.register(NAME, make_mask)


def _takes(dtype: torch.dtype, device: torch.device) -> bool:
    if device.type not in ("cuda", "cpu"):
        return False
    return dtype in HALVES or (dtype == torch.float32 and torch.is_autocast_enabled(device.type))


def make_mask(*, attention_mask: Any, **options: Any) -> Any:
    """Keys, or else the mask of the implementation that `attend` falls back on."""
    if isinstance(attention_mask, Keys):  # `generate` makes a static cache's mask ahead of the model
        return attention_mask
    causal = not options.get("use_vmap") and "allow_is_bidirectional_skip" not in options
    device = options["device"]
    if not (causal and _takes(options["dtype"], device)):
        own = eager_mask if options["config"].model_type == "gpt_oss" else sdpa_mask
        return own(attention_mask=attention_mask, **options)
    queries, keys, first_key = options["q_length"], options["kv_length"], options["kv_offset"]
    used = options["q_offset"] + (queries - first_key)
    real = real_keys(attention_mask, first_key, keys)
    return find_keys(options["batch_size"], queries, keys, used, real, options.get("local_size"), device)


def _tokens(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(0, 1)


def _as_pages(cache: Tensor) -> Tensor:
    """The same memory in pages of one key, so that a table can leave padding out without a copy.

    Key i of sequence b is the page b * heads * keys + i.
    """
    batch, heads, keys, dim = cache.shape
    return cache.contiguous().as_strided((((batch - 1) * heads + 1) * keys, heads, 1, dim), (dim, keys * dim, dim, 1))


def _decode(q: Tensor, k: Tensor, v: Tensor, mask: Keys, options: dict[str, Any]) -> Tensor:
    assert mask.lengths is not None
    pages = None
    if mask.places is not None and mask.row_starts is not None:
        pages = torch.add(mask.places, mask.row_starts, alpha=k.shape[1])
        k, v = _as_pages(k), _as_pages(v)
    out: Tensor = attention_decode(q, k, v, mask.lengths, pages=pages, **options)
    return out


def _attend_to_gathered(q: Tensor, k: Tensor, v: Tensor, mask: Keys, options: dict[str, Any]) -> Tensor:
    queries, keys = mask.queries, mask.keys
    assert queries is not None and keys is not None and mask.query_ranks is not None
    q, k, v = (_tokens(x).index_select(0, which.order) for x, which in ((q, queries), (k, keys), (v, keys)))
    out: Tensor = attention_packed(q, k, v, queries.offsets, keys.offsets, causal=True, **options)
    return out.index_select(0, mask.query_ranks)


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **given: Any
) -> tuple[Tensor, Tensor | None]:
    """From [batch, heads, length, dim] to [batch, length, heads, dim]. A query that is padding gives zeros."""
    mask, sinks = attention_mask, given.get("s_aux")
    if not isinstance(mask, Keys):
        own: Any = sdpa_attention_forward if sinks is None else attention_with_sinks
        result: tuple[Tensor, Tensor | None] = own(module, query, key, value, mask, **given)
        return result
    if key.shape[2] != mask.total:
        raise ValueError(f"the cache gave {key.shape[2]} keys, but told the mask that it would give {mask.total}")
    if given.get("dropout"):
        raise ValueError("Ridgeline's attention has no dropout; undo the patch, or set attention_dropout to 0")
    if given.get("output_attentions"):
        raise ValueError("Ridgeline's attention has no weights to return; use set_attn_implementation('eager')")

    options: dict[str, Any] = {"scale": given.get("scaling"), "window": mask.window, "sinks": sinks}
    if mask.lengths is not None:
        return _decode(query, key, value, mask, options).transpose(1, 2), None
    batch, heads, length, dim = query.shape
    if mask.used is None:
        return _attend_to_gathered(query, key, value, mask, options).view(batch, length, heads, dim), None
    if mask.used != mask.total:
        key, value = key[:, :, : mask.used], value[:, :, : mask.used]
    offsets = given.get("cu_seq_lens_q")
    if offsets is None or mask.used != length:
        return attention(query, key, value, causal=True, **options).transpose(1, 2), None
    offsets = offsets.to(query.device, torch.int32)
    out = attention_packed(_tokens(query), _tokens(key), _tokens(value), offsets, offsets, causal=True, **options)
    return out.view(batch, length, heads, dim), None


def forward(
    module: Any,
    hidden_states: Tensor,
    position_embeddings: tuple[Tensor, Tensor],
    attention_mask: Any = None,
    past_key_values: Any = None,
    **given: Any,
) -> Any:
    """The attention module's. Transformers has no interface for the rotary embedding, so it all has to be said here."""
    if not isinstance(attention_mask, Keys):
        return type(module).forward(
            module, hidden_states, position_embeddings, attention_mask, past_key_values, **given
        )
    dim = module.head_dim
    heads = *hidden_states.shape[:-1], -1, dim
    q = module.q_proj(hidden_states).view(heads)
    k = module.k_proj(hidden_states).view(heads)
    v = module.v_proj(hidden_states).view(heads).transpose(1, 2)
    if hasattr(module, "q_norm"):
        q, k = module.q_norm(q).to(v.dtype), module.k_norm(k).to(v.dtype)

    # Llama and Qwen give each angle twice, and gpt-oss once.
    cos, sin = (table[:, :, None, : dim // 2] for table in position_embeddings)
    q, k = rope(q, cos, sin).transpose(1, 2), rope(k, cos, sin).transpose(1, 2)
    if past_key_values is not None:
        k, v = past_key_values.update(k, v, module.layer_idx)
    dropout = module.attention_dropout if module.training else 0.0
    sinks = getattr(module, "sinks", None)
    out, _ = ALL_ATTENTION_FUNCTIONS[NAME](
        module, q, k, v, attention_mask, dropout=dropout, scaling=module.scaling, s_aux=sinks, **given
    )
    return module.o_proj(out.flatten(2)), None
