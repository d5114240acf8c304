"""A stand-in for PEFT's LoRA layer in training, which multiplies by its adapter in bf16 as autocast would.

PEFT keeps adapters in fp32, and so widens each layer's input and result, at several times the cost of the products.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Linear, Module

from .._ops.low_rank import low_rank_update
from .._torch.routing import autocast_dtype, way_after_autocast
from .._ways import GENERAL
from . import _layers
from ._fusing import is_training
from ._probing import PLAIN, Left, is_intercepted, member

# All that the forward of PEFT 0.22 reads. Anything more could be a feature that this would drop.
_KNOWN_NAMES = {
    *("_check_forward_args", "_mixed_batch_forward", "_cast_input_dtype", "VARIANT_KWARG_KEYS", "pop", "keys", "to"),
    *("disable_adapters", "merged", "unmerge", "active_adapters", "lora_variant", "forward", "weight", "dtype"),
    *("base_layer", "lora_A", "lora_B", "lora_dropout", "scaling"),
}
_DTYPES = torch.float32, torch.bfloat16


def _weight_of(layer: Module) -> Tensor | None:
    """None unless that is all there is to the layer."""
    is_bare = vars(type(layer)).get("_ridgeline_base", type(layer)) is Linear and not is_intercepted(layer)
    weight: Tensor | None = member(layer, "weight") if is_bare and member(layer, "bias") is None else None
    return weight if weight is not None and type(weight) in PLAIN and weight.dtype in _DTYPES else None


def _run(module: Any, x: Any, cards: tuple[int, ...]) -> Any:
    """None for a call that it cannot take."""
    if type(x) is not Tensor or x.dtype != torch.bfloat16 or autocast_dtype(x) not in (None, x.dtype):
        return None
    names, parts = module.active_adapters, module._modules
    if module.disable_adapters or module.merged or len(names) != 1 or names[0] in module.lora_variant:
        return None
    name = names[0]
    if name not in parts["lora_A"]:
        return None
    first, second = _weight_of(parts["lora_A"][name]), _weight_of(parts["lora_B"][name])
    if first is None or second is None or way_after_autocast(x, first, second) == GENERAL:
        return None
    if x.dim() < 2 or x.device.index not in cards or not x.device == first.device == second.device:
        return None
    result = parts["base_layer"](x)
    total = result + low_rank_update(parts["lora_dropout"][name](x), first, second, module.scaling[name])
    return total if total.dtype == result.dtype else total.to(result.dtype)


class Lora(NamedTuple):
    own: Any  # PEFT's forward
    cards: tuple[int, ...]
    note: str = "its adapter in bf16, in training"

    def forward_for(self, base: Any) -> Callable[..., Any]:
        own, cards = self.own, self.cards

        def forward(module: Any, x: Any, *arguments: Any, **options: Any) -> Any:
            fits = not arguments and not options and base.forward is own and is_training(module)
            out = _run(module, x, cards) if fits else None
            return base.forward(module, x, *arguments, **options) if out is None else out

        return forward


def lora(module: Module) -> Lora | None:
    kind = type(module)
    if (kind.__module__, kind.__name__) != ("peft.tuners.lora.layer", "Linear") or not _layers.hopper_cards():
        return None
    own: Any = kind.forward
    is_pefts = getattr(own, "__globals__", {}).get("__name__") == kind.__module__
    if not is_pefts or not {"lora_variant"} <= set(own.__code__.co_names) <= _KNOWN_NAMES:
        raise Left("its forward is not that of a version of PEFT which Ridgeline knows")
    return Lora(own, _layers.hopper_cards())
