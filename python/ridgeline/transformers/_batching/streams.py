"""Orders the streams of a manager of batches. Left alone they race, most of all on a card that is shared."""

from typing import Any

import torch
from transformers.generation.continuous_batching import ContinuousBatchingManager
from transformers.generation.continuous_batching.model_runner import ModelRunner


class _Runner(ModelRunner):
    def compute_batch(self, *arguments: Any, **options: Any) -> None:
        """Unless batching is asynchronous, the inputs were filled on the current stream."""
        stream: Any = self.inputs_and_outputs.compute_stream
        stream.wait_stream(torch.cuda.current_stream(stream.device))
        super().compute_batch(*arguments, **options)


class _Manager(ContinuousBatchingManager):
    def __setattr__(self, name: str, value: Any) -> None:
        """A processor that is set has just cleared its buffers on the current stream, and fills them on another."""
        if name == "batch_processor" and value is not None:
            torch.cuda.current_stream(self.model.device).synchronize()
            value.model_runner.__class__ = _Runner
        super().__setattr__(name, value)


def in_order(manager: Any) -> Any:
    if manager.model.device.type == "cuda":
        manager.__class__ = _Manager
    return manager
