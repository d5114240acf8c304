"""Ridgeline as an implementation of Transformers' attention. A call that it cannot take goes to the model's own."""

import sys
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module
from torch.utils._pytree import tree_map_only
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from ._families import family_of
from ._implementations import ATTENTION, NAME, is_chosen, own_implementation
from ._masks import Description, Mask
from ._probing import FLOATS, HALVES, PLAIN, Left
from ._scoring import MOST_DIM, has_unknown, operands, options_for, understands
from ._sequences import Decoding, Whole, decoding_of_first, suits_decoding

STEP = "ridgeline_step"  # the keyword under which continuous batching hands a layer its own way to attend
_EQUAL = (None, NAME, "eager", "sdpa", "flex_attention", "flash_attention_2", "flash_attention_3", "flash_attention_4")


def _objection(layer: Any) -> str | None:
    """What the layer's code and attributes already show. Each call is judged again."""
    family = family_of(type(layer))
    dim = max(getattr(layer, name, None) or 0 for name in ("qk_head_dim", "head_dim", "attention_head_size"))
    if not family.fuses:
        return "Transformers allows it no fused attention"
    for keyword in family.keywords:
        if not understands(family, keyword):
            return f"Ridgeline's attention takes no {keyword}"
    return f"its heads have {dim} dimensions, more than {MOST_DIM}" if dim > MOST_DIM else None


def note_for(model: Any, layers: list[Module]) -> str:
    """Transformers chooses attention for a whole model."""
    if is_chosen(layers[0], ATTENTION):
        raise Left("it is already patched")
    for layer in layers:
        own = getattr(layer.config, ATTENTION)
        if own not in _EQUAL and "flash-attn" not in own:  # the latter are builds from the Hub
            raise Left(f"it runs the attention {own}")
        if unread := _unread_keywords(layer):
            raise Left(f"Ridgeline's attention takes no {unread[0]}")
    objections = [_objection(layer) for layer in layers]
    if all(objections):
        raise Left(objections[0])
    note = "attention" if model.dtype in HALVES else f"attention, only under autocast: it takes no {model.dtype}"
    return note + ", with no soft cap, since sdpa ignores it" * any(map(_loses_its_cap, layers))


def _loses_its_cap(layer: Any) -> bool:
    has_cap = "softcap" in family_of(type(layer)).keywords and getattr(layer, "attn_logit_softcapping", True)
    return bool(has_cap) and getattr(layer.config, ATTENTION) == "sdpa"


def _unread_keywords(layer: Any) -> list[str]:
    """Those meant for a fused attention. The layer applies them itself only for the implementations that it knows."""
    family = family_of(type(layer))
    return [name for name in family.keywords if not understands(family, name) and name not in family.eager_parameters]


def _documents(module: Any, causal: bool, query: Tensor, key: Tensor, given: dict[str, Any]) -> tuple[Any, Any]:
    """The positions or else the offsets that keep texts apart. A vision tower may be handed them too."""
    positions, offsets = given.get("position_ids"), given.get("cu_seq_lens_q")
    batch, _, queries, _ = query.shape
    if queries == 1 or (positions is None and offsets is None) or not hasattr(module.config, "vocab_size"):
        return None, None
    if not causal:
        crosses = module.config.is_encoder_decoder or getattr(module.config, "add_cross_attention", False)
        return None, None if crosses or queries != key.shape[2] else offsets
    if offsets is not None:
        return None, offsets
    return (positions if positions.shape in ((1, queries), (batch, queries)) else None), None  # type: ignore[union-attr]


def _wants_weights(module: Any, mask: Any, given: dict[str, Any]) -> bool:
    if "output_attentions" in given:
        return bool(given["output_attentions"])
    return bool(mask.description.wants_weights if isinstance(mask, Mask) else module.config.output_attentions)


def _may_remember(module: Module) -> bool:
    return not (is_dynamo_compiling() and module.training)  # a checkpointed layer may change nothing outside itself


def _own_attention(module: Any, mask: Any, given: dict[str, Any]) -> str:
    """The one that serves what we cannot, and so decides what a call means."""
    name, family = own_implementation(module, ATTENTION), family_of(type(module))
    if name in ("eager", "sdpa"):  # the others look themselves up in the config, which now names us
        return name
    unusual = has_unknown(family, given) or given.get("s_aux") is not None or given.get("softcap") is not None
    return "sdpa" if family.takes_sdpa and not unusual and not _wants_weights(module, mask, given) else "eager"


def _own_mask(module: Any, query: Tensor, key: Tensor, mask: Mask, given: dict[str, Any]) -> Any:
    """What that attention would have been given."""
    description, starts = mask.description, None
    if description.is_read(module):
        return mask.values()
    if description.keys == key.shape[2]:
        starts = description.document_starts(*_documents(module, description.causal, query, key, given))
    built = description.build(_own_attention(module, mask, given), _may_remember(module), skip=starts is None)
    return description.kept_apart(built, starts).to(query.device) if isinstance(built, Tensor) else built


def _broadcasts(scores: Any, dtypes: tuple[torch.dtype, ...], query: Tensor, key: Tensor) -> bool:
    if type(scores) not in PLAIN or scores.dim() != 4 or scores.dtype not in dtypes or scores.device != query.device:
        return False
    return all(
        scores.shape[i] == 1 or scores.shape[i] == (key.shape[2] if i == 3 else query.shape[i]) for i in range(4)
    )


def _describes(module: Any, description: Description, query: Tensor, key: Tensor, causal: bool | None) -> bool:
    options, (batch, _, queries, _) = description.options, query.shape
    if description.is_read(module) or (causal is not None and causal != description.causal):
        return False
    return (batch, queries, key.shape[2]) == (options["batch_size"], options["q_length"], description.keys)


def _is_causal(module: Any, given: dict[str, Any]) -> Any:
    causal = given.get("is_causal")
    return getattr(module, "is_causal", None) if causal is None else causal


def _plan_for(module: Any, query: Tensor, key: Tensor, mask: Any, given: dict[str, Any], decodes: bool) -> Any:
    """With a position bias it is a Whole or None."""
    causal = _is_causal(module, given)
    if isinstance(mask, Mask) and _describes(module, description := mask.description, query, key, causal):
        plan = description.decoding if decodes else None
        if plan is None:
            documents = _documents(module, description.causal, query, key, given)
            plan = description.plan(*documents, given.get("position_bias") is not None, _may_remember(module))
        is_near = description.device == query.device
        return plan if is_near else tree_map_only(Tensor, lambda x: x.to(query.device), plan)

    (batch, _, queries, _), keys = query.shape, key.shape[2]
    if isinstance(mask, Mask):
        mask = _own_mask(module, query, key, mask, given)
    elif mask is None and (given.get("sliding_window") is not None or given.get("cu_seq_lens_q") is not None):
        return None  # only flash attention reads those
    if mask is not None:  # the eager attention would add a boolean one to the scores
        dtypes = (*FLOATS, torch.bool) if _own_attention(module, mask, given) == "sdpa" else FLOATS
        return Whole(keys, False, None, mask) if _broadcasts(mask, dtypes, query, key) else None
    if decodes:
        return decoding_of_first(batch, keys, None, query.device)
    if queries == 1 or causal is False or own_implementation(module, ATTENTION) == "eager":  # which reads no flag
        return Whole(keys, False, None)
    return Whole(keys, True, None) if causal and queries == keys else None


def _attend(module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, given: dict[str, Any]) -> Tensor | None:
    """None for a call that our kernels cannot take."""
    options, bias = options_for(module, given), given.get("position_bias")
    if options is None or _wants_weights(module, mask, given):
        return None
    if bias is None and type(mask) is Mask and type(step := mask.description.decoding) is Decoding:
        fits = not is_dynamo_compiling() and type(q) is type(k) is type(v) is Tensor and q.dim() == k.dim() == 4
        fits = fits and suits_decoding(q, v) and _describes(module, mask.description, q, k, _is_causal(module, given))
        if fits and (heads := step.attend_directly(q, k, v, options)) is not None:
            return heads  # type: ignore[no-any-return]
    if (tensors := operands(q, k, v)) is None:
        return None
    q, k, v = tensors
    if bias is not None and not _broadcasts(bias, FLOATS, q, k):
        return None
    is_step = q.shape[2] == 1 and not torch.is_grad_enabled() and bias is None and "dropout_p" not in options
    plan = _plan_for(module, q, k, mask, given, is_step and suits_decoding(q, v))
    if plan is None:
        return None
    if given.get("deterministic") and not isinstance(plan, Decoding):
        options["deterministic"] = True
    out: Tensor = (plan if bias is None else plan.with_bias(bias)).attend(q, k, v, options).contiguous()
    return out


def _leave(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, given: dict[str, Any]) -> Any:
    family = family_of(type(module))
    for keyword in _unread_keywords(module):
        if given.get(keyword) is not None:
            raise ValueError(
                f"Ridgeline's attention takes no {keyword}; load this model with another attn_implementation"
            )
    run = ALL_ATTENTION_FUNCTIONS["sdpa"]
    if family.eager and _own_attention(module, mask, given) == "eager":
        run = getattr(sys.modules[family.file], family.eager)
    if isinstance(mask, Mask):
        mask = _own_mask(module, query, key, mask, given)
    return run(module, query, key, value, mask, **given)


def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any = None, **given: Any) -> Any:
    """From [batch, heads, length, dim] to [batch, length, heads, dim]."""
    if STEP in given:
        return given.pop(STEP).attend(module, query, key, value, attention_mask, given), None
    if given.get("is_causal") is False and isinstance(attention_mask, Mask) and attention_mask.description.causal:
        # A layer may clear its flag because it has a mask, where sdpa would have been given none.
        given["is_causal"] = getattr(module, "is_causal", False)
    out = _attend(module, query, key, value, attention_mask, given)
    return _leave(module, query, key, value, attention_mask, given) if out is None else (out, None)
