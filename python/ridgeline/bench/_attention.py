"""The attention suites' variants. The peers are torch's fused attention, each held to one of its back ends."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from .._ops.attention import attention, attention_decode, attention_packed
from .._timed import Case, Knob
from ._variants import Call, Function, Inputs, Variant, Variants, bind, optional, variant_of

OPS = ("attention", "attention_train", "attention_decode", "attention_latent", "attention_packed")
_LATENT_VALUES = 512
_PEERS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash2": SDPBackend.FLASH_ATTENTION}
_PEERS_ON_HOST = {"torch": SDPBackend.FLASH_ATTENTION}


class _Scoring(NamedTuple):
    causal: bool
    window: int | None
    softcap: float | None


def _fused(backend: SDPBackend, scoring: _Scoring, q: Tensor, k: Tensor, v: Tensor, *scales: Tensor) -> Tensor:
    causal, window, softcap = scoring
    if scales:
        raise NotImplementedError("torch's fused attention takes no fp8")
    if softcap is not None:
        raise NotImplementedError("torch's fused attention has no soft cap")
    if v.shape[-1] != q.shape[-1] and backend == SDPBackend.FLASH_ATTENTION:
        raise NotImplementedError("it needs values as wide as the keys")
    queries, keys = q.shape[2], k.shape[2]
    if window is not None and window < keys:
        raise NotImplementedError("torch's fused attention has no window")
    # torch's own flag would line up the first query with the first key.
    mask = causal_lower_right(queries, keys) if causal and 1 < queries < keys else None
    with sdpa_kernel(backend):
        return scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal and queries == keys, enable_gqa=q.shape[1] != k.shape[1]
        )


def _flash4(scoring: _Scoring, decoding: bool) -> tuple[Function, Knob | None]:
    causal, window, softcap = scoring
    flash = optional("fa4").flash_attn_func
    splits = Knob({"one split": 1, "its own choice of splits": 0})
    sides = (None, None) if window is None else (window - 1, 0)

    def attend(q: Tensor, k: Tensor, v: Tensor, *scales: Tensor) -> Any:
        if scales:
            raise NotImplementedError("its fp8 is for Blackwell, and has other scales")
        by_token = (tensor.transpose(1, 2) for tensor in (q, k, v))
        out = flash(*by_token, causal=causal, window_size=sides, softcap=softcap or 0.0, num_splits=splits.value)[0]
        return out.transpose(1, 2)

    return attend, splits if decoding else None


def _unpaged(cache: Tensor, pages: Tensor) -> Tensor:
    """The peers are given each sequence's keys in one piece. Ids that no query sees may be of no page."""
    return cache[pages.clamp(0, len(cache) - 1)].transpose(1, 2).flatten(2, 3)


def _with_values(inputs: Inputs) -> Inputs:
    """Those of a latent cache are the first columns of its keys."""
    return {"v_cache": inputs["k_cache"][..., :_LATENT_VALUES]} | inputs


def _bind_decoding(function: Function, window: int | None, inputs: Inputs) -> Call:
    if "scale_k" in inputs:
        raise NotImplementedError("it takes no e4m3 cache under a 16-bit q")
    q, caches = inputs["q"], [inputs["k_cache"], _with_values(inputs)["v_cache"]]
    if "pages" in inputs:
        caches = [_unpaged(cache, inputs["pages"]) for cache in caches]
    length = int(inputs["lengths"].max())
    first = 0 if window is None else max(length - window - q.shape[2] + 1, 0)
    return functools.partial(function, q, *(cache[:, :, first:length] for cache in caches))


def _bind_packed(function: Function, batch: int, keys: int, inputs: Inputs) -> Call:
    """The sequences are equally long, so the peers take them as a batch."""

    def batched(name: str) -> Tensor:
        if name != "q" and "pages" in inputs:
            return _unpaged(inputs[name], inputs["pages"])[:, :, :keys].transpose(1, 2).contiguous().transpose(1, 2)
        return torch.unflatten(inputs[name], 0, (batch, -1)).transpose(1, 2)

    q, k, v = map(batched, "qkv")
    return lambda: function(q, k, v).transpose(1, 2).flatten(0, 1)


def variants(case: Case, on_card: bool) -> Variants:
    decoding, packed = case["op"] in ("attention_decode", "attention_latent"), case["op"] == "attention_packed"
    given: dict[str, Any] = case["options"]
    scoring = _Scoring(bool(given.get("causal")) or decoding, given.get("window"), given.get("softcap"))
    options = scoring._asdict()

    def ours(inputs: Inputs) -> Call:
        arrays: dict[str, Any] = _with_values(inputs) if decoding else inputs
        if decoding:
            return functools.partial(attention_decode, **arrays, **options)
        if packed:
            return functools.partial(attention_packed, **arrays, **options)
        if inputs["q"].itemsize == 1:
            return functools.partial(attention, **arrays, **options, out_dtype=torch.float16)
        return bind(functools.partial(attention, **options), inputs)

    def peer(function: Function, knob: Knob | None = None) -> Variant:
        if decoding:
            return Variant(functools.partial(_bind_decoding, function, scoring.window), knob)
        if packed:
            return Variant(functools.partial(_bind_packed, function, case["shape"][0], case["shape"][2]), knob)
        return variant_of(function, knob)

    found: Variants = {"ridgeline": lambda: Variant(ours)}
    for name, backend in (_PEERS if on_card else _PEERS_ON_HOST).items():
        found[name] = functools.partial(peer, functools.partial(_fused, backend, scoring))
    found["fa4"] = lambda: peer(*_flash4(scoring, decoding))
    return found
