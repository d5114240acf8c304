"""Transformers models of the real sizes with random weights, and twins of them that hold those weights otherwise."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from .._fp8 import WEIGHT_BLOCK
from .._moe.packing import BLOCK, pack
from .._mxfp4 import MXFP4
from .._ops.fp8 import dequantize_fp8, quantize_fp8
from .._ops.mxfp4 import dequantize_mxfp4, quantize_mxfp4

LLAMA: dict[str, Any] = {
    "model_type": "llama",
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5e5},
}
QWEN3: dict[str, Any] = {"model_type": "qwen3", "rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}
QWEN3_MOE: dict[str, Any] = QWEN3 | {"model_type": "qwen3_moe", "norm_topk_prob": True}
GPT_OSS: dict[str, Any] = {"model_type": "gpt_oss"}

_MOST_CODES = 32
_ROWS_APART = 8  # neighbours' first matrices; not BLOCK, or their hidden values would meet the same columns
_QUANTISED_AT_ONCE = 16  # experts


def random_model(model_type: str, sizes: dict[str, int], device: torch.device, **settings: Any) -> Any:
    from transformers import AutoConfig, AutoModelForCausalLM

    if sizes["experts"]:
        experts = {"num_local_experts": sizes["experts"], "num_experts_per_tok": sizes["top_k"]}
        settings = experts | {"moe_intermediate_size": sizes["hidden"]} | settings
    if sizes["window"]:
        settings["sliding_window"] = sizes["window"]
    config = AutoConfig.for_model(
        model_type,
        num_hidden_layers=sizes["layers"],
        hidden_size=sizes["width"],
        intermediate_size=sizes["hidden"],
        num_attention_heads=sizes["heads"],
        num_key_value_heads=sizes["kv_heads"],
        head_dim=sizes["dim"],
        vocab_size=sizes["vocabulary"],
        **copy.deepcopy(settings),
    )
    torch.manual_seed(0)
    with device:
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]


def compact_model(sizes: dict[str, int], device: torch.device, **settings: Any) -> Any:
    """A frozen model that fits a card even in fp32, and whose choice of experts no rounding can change.

    A layer's experts are overlapping windows of two matrices. The first few values of the residual stream, which no
    layer writes, hold a one-hot code of the token, and the routers read nothing else.
    """
    count = sizes["experts"]
    if count:
        settings["num_local_experts"] = 1
    model = random_model(sizes=sizes, device=device, **settings).eval().requires_grad_(False)
    for layer in _linear_layers(model).values() if sizes["fp8"] else ():
        layer.weight.copy_(dequantize_fp8(quantize_fp8(layer.weight, block=WEIGHT_BLOCK), block=WEIGHT_BLOCK))
    if not count:
        return model
    codes, deviation = min(_MOST_CODES, sizes["width"] // 8), model.config.initializer_range
    code_of_token = torch.arange(sizes["vocabulary"], device=device) % codes
    model.get_input_embeddings().weight[:, :codes] = 3 * deviation * torch.nn.functional.one_hot(code_of_token, codes)
    for layer in model.model.layers:
        router, experts = (
            next(one for name, one in layer.mlp.named_children() if (name == "experts") == wanted)
            for wanted in (False, True)
        )
        model.config.num_local_experts = router.num_experts = experts.num_experts = count
        for module in router, experts:
            for name, one in list(module.named_parameters()):
                if one.dim() < 3:
                    setattr(module, name, Parameter(one.new_zeros(count, *one.shape[1:]), False))
        _route_by_codes(router.weight, codes, sizes["top_k"])
        _overlap_experts(experts, sizes, codes, deviation)
        layer.self_attn.o_proj.weight[:codes] = 0
    return model


def _linear_layers(model: Any) -> dict[str, torch.nn.Linear]:
    return {name: one for name, one in model.model.named_modules() if isinstance(one, torch.nn.Linear)}


def _route_by_codes(router: Tensor, codes: int, top_k: int) -> None:
    """The codes share the experts out evenly, and each one's logits for its own stand far above the rest."""
    turns = torch.arange(codes * top_k, device=router.device).view(codes, top_k) % len(router)
    chosen = torch.randperm(len(router), device=router.device)[turns]
    levels = torch.linspace(0, 1, top_k, dtype=router.dtype, device=router.device)
    router[:, :codes] = router.new_full((codes, len(router)), -1).scatter_(1, chosen, levels.expand(codes, -1)).T


def _overlap_experts(experts: Any, sizes: dict[str, int], codes: int, deviation: float) -> None:
    count, width, hidden = sizes["experts"], sizes["width"], sizes["hidden"]
    first = experts.down_proj.new_empty(2 * hidden + (count - 1) * _ROWS_APART, width).normal_(std=deviation)
    # So that the mean of a token's experts is as large as one would be, and a wrong one shows.
    second = first.new_empty(width, hidden + (count - 1) * BLOCK).normal_(std=deviation * sizes["top_k"] ** 0.5)
    second[:codes] = 0
    if sizes["mxfp4"]:
        first, second = (dequantize_mxfp4(quantize_mxfp4(one)) for one in (first, second))
    windows = first.unfold(0, 2 * hidden, _ROWS_APART).mT, second.unfold(1, hidden, BLOCK).transpose(0, 1)
    for name, weight in zip(("gate_up_proj", "down_proj"), windows, strict=True):
        setattr(experts, name, Parameter(weight.mT if experts.is_transposed else weight, False))


def twin_of(model: Any, convert: Callable[[Tensor], Tensor] = lambda parameter: parameter) -> Any:
    """Modules and settings of its own, round the same parameters."""
    return copy.deepcopy(model, {id(parameter): convert(parameter) for parameter in model.parameters()})


def _widened(parameter: Tensor) -> Tensor:
    """Windows still overlap."""
    whole = parameter.detach().as_strided([parameter.untyped_storage().nbytes() // parameter.itemsize], [1], 0)
    wide = whole.to(torch.float32, copy=True)
    view = wide.as_strided(parameter.shape, parameter.stride(), parameter.storage_offset())
    return Parameter(view, parameter.requires_grad)


def in_fp32(model: Any) -> Any:
    """A twin that runs only Transformers' plainest code."""
    exact = twin_of(model, _widened)
    exact.set_attn_implementation("eager")
    exact.set_experts_implementation("eager")
    return exact


def separate_experts(model: Any, headroom: float = 1) -> Any:
    """Gives each its own memory, as loading would. The card must have room for `headroom` times as much."""
    wanted = headroom * sum(one.nbytes for one in model.parameters() if not one.is_contiguous())
    card = model.device
    if card.type == "cuda" and wanted > torch.cuda.mem_get_info(card)[1] - torch.cuda.memory_allocated(card):
        raise torch.OutOfMemoryError("its experts do not fit on the card in bf16")
    torch.cuda.empty_cache()  # or they would be cut from larger blocks, whose rest is lost
    for parameter in model.parameters():
        parameter.data = parameter.data.contiguous()
    return model


def in_mxfp4(stock: Any) -> Any:
    """A twin as from_pretrained would leave it, without 60 GB of files."""
    from ..transformers._experts import gate_of
    from ..transformers._mxfp4 import Mxfp4Experts

    torch.cuda.empty_cache()
    model = twin_of(stock)
    for layer in model.model.layers:
        wide = layer.mlp.experts
        packed = layer.mlp.experts = Mxfp4Experts(wide, gate_of(wide))  # type: ignore[arg-type]
        for name, packing in vars(packed).pop("unloaded").items():
            parts = (quantize_mxfp4(part.contiguous()) for part in getattr(wide, name).mT.split(_QUANTISED_AT_ONCE))
            weight = MXFP4(*map(torch.cat, zip(*parts, strict=True)))
            packed.packings[name] = pack(getattr(packed, name).data, weight, packing)
            del weight
            torch.cuda.empty_cache()
    return model


def in_fp8(stock: Any) -> Any:
    """A twin as from_pretrained would leave it."""
    from ..transformers._quantized import QuantizedLinear, round_in_norms

    model = twin_of(stock)
    for name, wide in _linear_layers(model).items():
        layer = QuantizedLinear(wide, is_mxfp4=False)
        layer.weight.data, layer.get_parameter("weight_scale_inv").data = quantize_fp8(wide.weight, block=WEIGHT_BLOCK)
        model.model.set_submodule(name, layer)
    round_in_norms(model)
    return model
