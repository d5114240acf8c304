"""The attention suites' variants. The peers are torch's fused attention, each held to one of its back ends."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from .._ops.attention import attention, attention_decode
from .._timed import Case, Knob
from ._variants import Call, Function, Inputs, Variant, Variants, bind, optional, variant_of

OPS = ("attention", "attention_train", "attention_decode")
_PEERS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash2": SDPBackend.FLASH_ATTENTION}
_PEERS_ON_HOST = {"torch": SDPBackend.FLASH_ATTENTION}


def _fused(
    backend: SDPBackend, causal: bool, window: int | None, q: Tensor, k: Tensor, v: Tensor, *scales: Tensor
) -> Tensor:
    if q.itemsize == 1:
        raise NotImplementedError("torch's fused attention takes no fp8")
    queries, keys = q.shape[2], k.shape[2]
    if window is not None and window < keys:
        raise NotImplementedError("torch's fused attention has no window")
    # torch's own flag would line up the first query with the first key.
    mask = causal_lower_right(queries, keys) if causal and 1 < queries < keys else None
    with sdpa_kernel(backend):
        return scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal and queries == keys, enable_gqa=q.shape[1] != k.shape[1]
        )


def _flash4(causal: bool, window: int | None, decoding: bool) -> tuple[Function, Knob | None]:
    flash = optional("fa4").flash_attn_func
    splits = Knob({"one split": 1, "its own choice of splits": 0})
    sides = (None, None) if window is None else (window - 1, 0)

    def attend(q: Tensor, k: Tensor, v: Tensor, *scales: Tensor) -> Any:
        if scales:
            raise NotImplementedError("its fp8 is for Blackwell, and has other scales")
        by_token = (tensor.transpose(1, 2) for tensor in (q, k, v))
        return flash(*by_token, causal=causal, window_size=sides, num_splits=splits.value)[0].transpose(1, 2)

    return attend, splits if decoding else None


def _unpaged(cache: Tensor, inputs: Inputs, window: int | None) -> Tensor:
    """The peers are given each sequence's keys in one piece."""
    if "pages" in inputs:
        cache = cache[inputs["pages"]].transpose(1, 2).flatten(2, 3)
    length = int(inputs["lengths"].max())
    first = 0 if window is None else max(length - window - inputs["q"].shape[2] + 1, 0)
    return cache[:, :, first:length]


def variants(case: Case, on_card: bool) -> Variants:
    decoding = case["op"] == "attention_decode"
    causal = bool(case["options"].get("causal")) or decoding
    window: Any = case["options"].get("window")

    def ours(inputs: Inputs) -> Call:
        arrays: dict[str, Any] = inputs
        if decoding:
            return functools.partial(attention_decode, **arrays, window=window)
        if inputs["q"].itemsize == 1:
            return functools.partial(attention, **arrays, causal=causal, window=window, out_dtype=torch.float16)
        return bind(functools.partial(attention, causal=causal, window=window), inputs)

    def peer(function: Function, knob: Knob | None = None) -> Variant:
        def decode(inputs: Inputs) -> Call:
            caches = (_unpaged(inputs[name], inputs, window) for name in ("k_cache", "v_cache"))
            return functools.partial(function, inputs["q"], *caches)

        return Variant(decode, knob) if decoding else variant_of(function, knob)

    found: Variants = {"ridgeline": lambda: Variant(ours)}
    for name, backend in (_PEERS if on_card else _PEERS_ON_HOST).items():
        found[name] = functools.partial(peer, functools.partial(_fused, backend, causal, window))
    found["fa4"] = lambda: peer(*_flash4(causal, window, decoding))
    return found
