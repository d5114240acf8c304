"""Judges the tensors and keywords of a call of attention, and turns them into our ops' arguments."""

from typing import Any

from torch import Tensor

from .._torch.routing import autocast_dtype, cast
from ._families import Family, family_of
from ._implementations import ATTENTION, own_implementation
from ._probing import HALVES, PLAIN

MOST_DIM = 256
_UNDERSTOOD = frozenset(
    {
        *("dropout", "scaling", "is_causal", "s_aux", "deterministic", "output_attentions"),
        *("position_ids", "cu_seq_lens_q", "cu_seq_lens_k"),
        *("sliding_window", "max_length_q", "max_length_k", "seq_idx"),  # the mask and the offsets say the same
        # These only pass through on their way to other parts of the model.
        *("use_cache", "cache_position", "return_dict", "output_hidden_states", "output_router_logits"),
        *("labels", "shift_labels", "num_items_in_batch", "logits_to_keep", "token_type_ids", "mm_token_type_ids"),
    }
)
_OF_SOME_FAMILIES = (
    "softcap",
    "position_bias",
)  # from a caller, each of Transformers' attentions takes these its own way


def understands(family: Family, name: str) -> bool:
    if name in _OF_SOME_FAMILIES:
        return name in family.keywords and name in family.eager_parameters
    return name in _UNDERSTOOD


def has_unknown(family: Family, given: dict[str, Any]) -> bool:
    if _UNDERSTOOD.issuperset(given):  # a generator would cost a microsecond in every layer
        return False
    return any(value is not None and not understands(family, name) for name, value in given.items())


def options_for(module: Any, given: dict[str, Any]) -> dict[str, Any] | None:
    """None for a call that our kernels cannot take. The mask and a position bias are left to the caller."""
    family = family_of(type(module))
    scale, sinks = given.get("scaling"), given.get("s_aux")
    if not family.fuses or has_unknown(family, given) or not (sinks is None or type(sinks) in PLAIN):
        return None
    if isinstance(scale, Tensor) or (scale is not None and scale <= 0):
        return None
    options = {"scale": scale, "sinks": sinks}
    cap = given.get("softcap")
    if cap is not None and own_implementation(module, ATTENTION) != "sdpa":  # which ignores it
        if isinstance(cap, Tensor) or cap <= 0:
            return None
        options["softcap"] = cap
    if dropout := given.get("dropout"):
        if not (module.training and 0 < dropout < 1):  # out of training, sdpa applies it and the eager one does not
            return None
        options["dropout_p"] = dropout
    return options


def operands(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
    """As autocast makes them. None unless our kernels take them."""
    if type(q) not in PLAIN or type(k) not in PLAIN or type(v) not in PLAIN or not (q.is_cuda or q.is_cpu):
        return None
    if dtype := autocast_dtype(q):
        q, k, v = cast(q, dtype), cast(k, dtype), cast(v, dtype)
    if q.dtype not in HALVES or k.dtype != q.dtype or v.dtype != q.dtype or not q.dim() == k.dim() == v.dim() == 4:
        return None
    (batch, heads, queries, dim), (rows, kv_heads, keys, v_dim) = q.shape, v.shape
    if k.shape != (batch, kv_heads, keys, dim) or rows != batch or 0 in (batch, queries, kv_heads, keys):
        return None
    return (q, k, v) if heads % kv_heads == 0 and 0 < dim <= MOST_DIM and 0 < v_dim <= MOST_DIM else None
