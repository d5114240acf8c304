"""A model's forward pass for its next steps, as a program that advances its own inputs."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._torch.recording import Unrepeatable, record
from .._masks import Padding, replayed_step
from .cache import FixedCache
from .fusion import fused
from .lookahead import Lookahead


def _padding_of(mask: Tensor | None) -> Padding:
    if mask is None:
        return Padding()
    real = mask.bool()
    whole, on_the_left = torch.stack([real.all(), (real[:, 1:] >= real[:, :-1]).all()]).tolist()
    if whole:
        return Padding()
    return Padding((~real).sum(1, dtype=torch.int32)) if on_the_left else Padding(is_scattered=True)


class Segment:
    """`inputs` are the model's for the next step."""

    def __init__(
        self, model: Any, inputs: dict[str, Any], cache_name: str, steps: int, watches_positions: bool
    ) -> None:
        self.steps = steps
        self.tokens: Tensor = inputs["input_ids"].clone()
        self.device = self.tokens.device
        self.cache = FixedCache(inputs[cache_name], steps, self.device)
        mask, positions = inputs.get("attention_mask"), inputs.get("position_ids")
        if mask is not None and (
            not isinstance(mask, Tensor) or mask.shape != (len(self.tokens), self.cache.length + 1)
        ):
            raise Unrepeatable("its mask is not one of padding")
        self._counters = [self.cache.count]
        inputs = inputs | {"input_ids": self.tokens, cache_name: self.cache.cache}
        if mask is not None:
            inputs["attention_mask"] = pad(mask, (0, steps - 1), value=1)
        if positions is not None:
            inputs["position_ids"] = positions.clone()
            self._counters.append(inputs["position_ids"])

        recurrent = self.cache.recurrent_state()
        saved = [tensor.clone() for tensor in recurrent]

        def restore() -> None:
            for tensor, value in zip(recurrent, saved, strict=True):
                tensor.copy_(value)

        try:
            with replayed_step(_padding_of(mask)):
                program, logits = record(
                    lambda: model(**inputs, return_dict=True).logits[:, -1],
                    self.device,
                    state=[self.tokens, *self._counters, *self.cache.state()],
                    foreseen=self._counters[1:] if watches_positions else [],
                )
            restore()
            with self._without_autocast():
                again = program.run()
            # A kernel that does not pass through torch's dispatcher is missing from the program.
            if not torch.allclose(again, logits, rtol=0, atol=0, equal_nan=True):
                raise Unrepeatable("its recorded ops do not give its logits")
        finally:
            restore()
        self.vocabulary = logits.shape[1]
        with self._without_autocast():
            self._program = Lookahead(fused(program), self._counters)

    def _without_autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)  # its casts are among the ops

    def forward(self) -> Tensor:
        """The logits that follow `tokens`."""
        with self._without_autocast():
            return self._program.run()
