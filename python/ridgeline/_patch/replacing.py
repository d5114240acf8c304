"""Decides what becomes of each of a model's modules."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch.nn import Module, Parameter
from transformers import PreTrainedModel

from . import attention, experts, layers, sequences

# Each architecture's module in transformers.models, and how the names of its classes start.
FAMILIES = {
    "llama": "Llama",
    "qwen2": "Qwen2",
    "qwen2_moe": "Qwen2Moe",
    "qwen3": "Qwen3",
    "qwen3_moe": "Qwen3Moe",
    "gpt_oss": "GptOss",
}
_PREFIXES = {f"transformers.models.{name}.modeling_{name}": prefix for name, prefix in FAMILIES.items()}


class Left(Exception):
    """Says why a module stays as it is."""


def _kind_of(module: Module) -> str | None:
    """By the exact class, since a subclass may compute something else."""
    kind = type(module)
    if kind is torch.nn.Linear:
        return "Linear"
    prefix = _PREFIXES.get(kind.__module__)
    return None if prefix is None else kind.__name__.removeprefix(prefix)


def _require_plain(module: Module) -> None:
    if "forward" in vars(module):
        raise Left("something has already replaced its forward")
    for parameter in module.parameters(recurse=False):
        if type(parameter) is not Parameter:
            raise Left(f"a weight is a {type(parameter).__name__}, and Ridgeline takes only plain tensors")
        if parameter.device.type not in ("cuda", "cpu"):
            raise Left(f"its weights are on {parameter.device.type}")


def _set_forward(module: Module, undoing: ExitStack, forward: Callable[..., Any], *state: Any) -> None:
    vars(module)["forward"] = functools.partial(forward, module, *state)  # unlike a bound method, this can be pickled
    undoing.callback(vars(module).pop, "forward", None)


def _require_silu(config: Any) -> None:
    if config.hidden_act not in ("silu", "swish"):
        raise Left(f"its activation is {config.hidden_act}, not silu")


def _require_our_attention(model: Any) -> None:
    config = model.config
    dim = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    if dim % 8 != 0 or dim > 256:
        raise Left(f"its heads have {dim} dimensions, not a multiple of 8 up to 256")
    if config.attention_dropout > 0:
        raise Left("Ridgeline's attention has no dropout")


def _replace_interface(model: Any, module: Module, undoing: ExitStack) -> str:
    """Transformers chooses attention for the whole model, so this speaks for the decoder."""
    _require_our_attention(model)
    previous = model.config._attn_implementation
    if previous == attention.NAME and sequences.add_offsets in module._forward_pre_hooks.values():
        raise Left("it is already patched")
    attention.register()
    model.set_attn_implementation(attention.NAME)
    undoing.callback(model.set_attn_implementation, previous)
    undoing.callback(model.register_forward_pre_hook(sequences.add_offsets, with_kwargs=True).remove)
    return "attention" if model.dtype in layers.HALVES else f"attention, only under autocast: it takes no {model.dtype}"


def _replace_attention(model: Any, module: Module, undoing: ExitStack) -> str:
    _require_our_attention(model)
    _set_forward(module, undoing, attention.forward)
    return "rope" if model.dtype in layers.HALVES else "rope, only with Ridgeline's attention"


def _replace_norm(model: Any, module: Module, undoing: ExitStack) -> str:
    _set_forward(module, undoing, layers.norm_forward)
    return "rms_norm"


def _replace_mlp(model: Any, module: Module, undoing: ExitStack) -> str:
    _require_silu(model.config)
    _set_forward(module, undoing, layers.mlp_forward)
    return "swiglu"


def _replace_linear(model: Any, module: Any, undoing: ExitStack) -> str:
    if not module.weight.is_cuda or torch.cuda.get_device_capability(module.weight.device) != (9, 0):
        raise Left("Ridgeline's matmul is known to be faster than torch's only on Hopper")
    _set_forward(module, undoing, layers.linear_forward)
    return "matmul"


def _replace_experts(model: Any, module: Module, undoing: ExitStack) -> str:
    if module.training:
        raise Left("it is being trained, and Ridgeline's MoE has no gradient; for inference, call eval() first")
    _require_silu(model.config)
    if _kind_of(module) != "Experts":
        raise Left(f"it is a {type(module).__name__}; load the model with Mxfp4Config(dequantize=True)")
    fused = experts.FusedExperts(module)
    undoing.callback(experts.restore_layout, module)
    if fused.layer is None:
        raise Left(fused.note)
    _set_forward(module, undoing, experts.forward, fused)
    undoing.callback(module.register_load_state_dict_post_hook(fused.after_loading).remove)  # type: ignore[no-untyped-call]
    return fused.note


def _replace_router(model: Any, module: Module, undoing: ExitStack) -> str:
    _set_forward(module, undoing, experts.router_forward)
    return "moe_route"


_REPLACERS = {
    "Model": _replace_interface,
    "Attention": _replace_attention,
    "RMSNorm": _replace_norm,
    "MLP": _replace_mlp,
    "Linear": _replace_linear,
    "Experts": _replace_experts,
}


def replace_all(root: Module, undoing: ExitStack) -> tuple[dict[str, str], dict[str, str]]:
    """The modules that were replaced and those that were left, as Patch holds them."""
    replaced: dict[str, str] = {}
    left: dict[str, str] = {}

    def attempt(name: str, replace: Callable[..., str], model: Any, module: Module) -> bool:
        try:
            if replace is not _replace_interface:
                _require_plain(module)
            replaced[name] = replace(model, module, undoing)
        except Left as reason:
            left[name] = str(reason)
        return name in replaced

    def visit(name: str, module: Module, model: Any) -> None:
        if isinstance(module, PreTrainedModel):
            model = module if module.config.model_type in FAMILIES else None
            if model is None:
                left[name] = f"it is a {module.config.model_type}; Ridgeline knows {', '.join(FAMILIES)}"
        kind = _kind_of(module) if model is not None else None
        inner = f"{name}." if name else ""
        if kind == "MLP" and hasattr(module, "router"):  # gpt-oss's, whose router suits only our experts
            if attempt(f"{inner}experts", _replace_experts, model, module.get_submodule("experts")):
                attempt(f"{inner}router", _replace_router, model, module.get_submodule("router"))
            return
        if kind in _REPLACERS:
            attempt(name, _REPLACERS[kind], model, module)
        for child_name, child in module.named_children():
            visit(inner + child_name, child, model)

    visit("", root, None)
    if not replaced and not left:
        left[""] = "it holds no model of Transformers"
    return replaced, left
