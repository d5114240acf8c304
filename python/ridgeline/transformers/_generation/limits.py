"""When a model's steps may be replayed, and for how long."""

from typing import Any

from torch.nn import Module
from torch.nn.modules import module as modules
from transformers import GenerationMixin

_KNOWN_CODE = "transformers", "torch", "peft", "ridgeline"
_LOOP = "generate", "_sample", "_prefill", "_update_model_kwargs_for_generation"


def _is_known(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] in _KNOWN_CODE


def _has_hooks(module: Module) -> bool:
    """Transformers' own do nothing unless a call asks for the layers' outputs."""
    others = (
        hook for hook in module._forward_hooks.values() if getattr(hook, "__name__", "") != "output_capturing_hook"
    )
    return bool(module._forward_pre_hooks) or any(others)


def objection_to(model: Any) -> str | None:
    """A replay runs none of the model's Python code."""
    kind = type(model)
    if any(getattr(kind, name, None) is not getattr(GenerationMixin, name) for name in _LOOP):
        return "it has a generation loop of its own"
    is_hybrid = getattr(model, "_is_stateful", False)  # later versions mark these as compilable instead
    if model.config.is_encoder_decoder or not (model._can_compile_fullgraph or is_hybrid):
        return "Transformers does not run it on a cache of fixed size"
    if modules._global_forward_hooks or modules._global_forward_pre_hooks:
        return "there are global hooks"
    for module in model.modules():
        if _has_hooks(module) or "forward" in vars(module) or module._compiled_call_impl is not None:
            return f"its {type(module).__name__} has a hook or a wrapper"
        base = getattr(type(module), "_ridgeline_base", type(module))
        if not _is_known(base.forward) or not _is_known(type(module).forward):
            return f"its {type(module).__name__} runs code from elsewhere"
    return "it is in training mode" if model.training else None


class Thresholds:
    """The lengths at which a model's Python code takes another branch."""

    def __init__(self, model: Any) -> None:
        config = model.config.get_text_config(decoder=True)
        lengths = [
            getattr(config, name, None) for name in ("original_max_position_embeddings", "max_position_embeddings")
        ]
        self.last: int | None = None  # beyond which every step is different
        self.watches_positions = False
        for module in model.modules():
            kinds = vars(module).get("rope_type", "")
            for layer, kind in (kinds if isinstance(kinds, dict) else {None: kinds}).items():
                if kind == "longrope":
                    settings = module.config.rope_parameters
                    lengths.append((settings if layer is None else settings[layer])["original_max_position_embeddings"])
                elif "dynamic" in str(kind):
                    self.last = min(module.original_max_seq_len, self.last or module.original_max_seq_len)
                self.watches_positions |= kind == "longrope" or "dynamic" in str(kind)
        self._lengths = [length for length in (*lengths, self.last) if isinstance(length, int)]

    def steps_from(self, lengths: list[int], wanted: int) -> int:
        """Up to the next threshold, for each way in which the model may count the next step's tokens."""
        if self.last is not None and max(lengths) > self.last:
            return 0
        return min([wanted, *(limit - length + 1 for limit in self._lengths for length in lengths if length <= limit)])
