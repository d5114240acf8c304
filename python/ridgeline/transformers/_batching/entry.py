"""Wraps the one entry point of continuous batching. For a model without our attention the wrapper does nothing.

It has no interface for another attention: it knows its own by name, and newer versions refuse the rest.
"""

import copy
import functools
from typing import Any

from transformers import ContinuousBatchingConfig
from transformers.generation.continuous_batching import ContinuousMixin, initialization

from .._implementations import ATTENTION, NAME, own_implementation
from .served import Served
from .streams import in_order

_start: Any = ContinuousMixin.init_continuous_batching


def _start_with_its_own(model: Any, *arguments: Any) -> Any:
    config = model.config
    parts = {"": config} | {name: getattr(config, name) for name in config.sub_configs}
    names = {name: getattr(part, ATTENTION) for name, part in parts.items() if part is not None}
    own = next(filter(None, (own_implementation(module, ATTENTION) for module in model.modules())), None)
    model.set_attn_implementation(own or model.get_correct_attn_implementation(None))
    try:
        manager = _start(model, *arguments)
    except BaseException:
        model.set_attn_implementation(names)
        raise
    manager._original_attn_impl = names  # which it sets again when it stops
    return manager


def _start_with_ours(served: Served, generation_config: Any, settings: Any, hints: Any) -> Any:
    """Transformers would turn its block table off for any attention but FlashAttention 2 and 3."""
    resolved = copy.copy(settings or ContinuousBatchingConfig())
    initialization.resolve_using_hints(resolved, hints)
    initialization.resolve_without_hints(resolved)
    if settings is not None:
        settings = copy.copy(settings)
        settings.max_blocks_per_request = 0
    manager = _start(served, generation_config, settings, hints)
    if manager.batch_processor is None and served.can_use_block_table():
        manager.continuous_batching_config.max_blocks_per_request = resolved.max_blocks_per_request
    return manager


@functools.wraps(_start)
def _init_continuous_batching(
    self: Any, generation_config: Any = None, continuous_batching_config: Any = None, workload_hints: Any = None
) -> Any:
    arguments = generation_config, continuous_batching_config, workload_hints
    if not hasattr(self, "config") or getattr(self.config.get_text_config(), ATTENTION) != NAME:
        return _start(self, *arguments)
    kept = getattr(self, "_cached_continuous_batching_manager", None)
    served = Served.of(self) if kept is None else kept.model
    if isinstance(served, Served):
        return in_order(_start_with_ours(served, *arguments))
    return in_order(_start_with_its_own(self, *arguments))


def serve_continuous_batching() -> None:
    ContinuousMixin.init_continuous_batching = _init_continuous_batching  # type: ignore[method-assign]
