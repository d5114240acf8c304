"""Wraps the one entry point of continuous batching. For a model without our attention the wrapper does nothing.

It has no interface for another attention: it knows its own by name, and newer versions refuse the rest.
"""

import copy
import functools
import weakref
from typing import Any

import torch
from transformers import ContinuousBatchingConfig
from transformers.generation.continuous_batching import ContinuousMixin, initialization

from .._implementations import ATTENTION, NAME, own_implementation
from .served import Served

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


def _step_after_its_inputs(manager: Any) -> None:
    """Unless batching is asynchronous, Transformers fills the inputs on one stream and reads them on another."""
    batches = manager.batch_processor.inputs_and_outputs
    if batches.compute_stream is not None and not hasattr(batches, "h2d_stream"):
        batches.compute_stream.wait_stream(torch.cuda.current_stream(batches.compute_stream.device))
    type(manager)._generation_step(manager)


def _start_with_ours(served: Served, generation_config: Any, settings: Any, hints: Any) -> Any:
    """Transformers would turn its block table off for any attention but FlashAttention 2 and 3."""
    resolved = copy.copy(settings or ContinuousBatchingConfig())
    initialization.resolve_using_hints(resolved, hints)
    initialization.resolve_without_hints(resolved)
    if settings is not None:
        settings = copy.copy(settings)
        settings.max_blocks_per_request = 0
    manager = _start(served, generation_config, settings, hints)
    own = weakref.ref(manager)  # a cycle would keep its cache alive
    manager._generation_step = lambda: _step_after_its_inputs(own())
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
    return _start_with_ours(served, *arguments) if isinstance(served, Served) else _start_with_its_own(self, *arguments)


def serve_continuous_batching() -> None:
    ContinuousMixin.init_continuous_batching = _init_continuous_batching  # type: ignore[method-assign]
