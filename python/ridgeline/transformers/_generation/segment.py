"""A model's forward pass for its next steps, as a program that advances its own inputs."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._torch.recording import Unrepeatable, record
from .._masks import Padding, replayed_step
from .cache import FixedCache, Rooms
from .fusion import fused
from .lookahead import Lookahead


class Outlook(NamedTuple):
    """What the host must read from a step's inputs before it can record the step."""

    is_padded: bool = False
    is_scattered: bool = False  # rather than all on the left
    position: int | None = None  # the highest

    @staticmethod
    def of(inputs: dict[str, Any], steps_later: int = 0) -> "Outlook":
        mask, positions = inputs.get("attention_mask"), inputs.get("position_ids")
        position = None if positions is None else int(positions[..., -1].max()) + steps_later
        if not isinstance(mask, Tensor) or mask.dim() != 2:
            return Outlook(position=position)
        real = pad(mask.bool(), (0, steps_later), value=True)
        is_padded, is_scattered = torch.stack([~real.all(), (real[:, 1:] < real[:, :-1]).any()]).tolist()
        return Outlook(is_padded, is_scattered, position)

    def padding_of(self, mask: Tensor | None) -> Padding:
        if mask is None or self.is_scattered or not self.is_padded:
            return Padding(is_scattered=self.is_scattered)
        return Padding((mask == 0).sum(1, dtype=torch.int32))


class Segment:
    """`inputs` are the model's for the next step. Nothing but check() waits for the card."""

    def __init__(
        self,
        model: Any,
        inputs: dict[str, Any],
        cache_name: str,
        steps: int,
        watches_positions: bool,
        outlook: Outlook,
        rooms: Rooms,
    ) -> None:
        self.steps = steps
        self.tokens: Tensor = inputs["input_ids"].clone()
        self.device = self.tokens.device
        self.cache = FixedCache(inputs[cache_name], steps, self.device, rooms)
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

        with self.cache.undoing_recurrence(), replayed_step(outlook.padding_of(mask)):
            self._recorded, self._logits = record(
                lambda: model(**inputs, return_dict=True).logits[:, -1],
                self.device,
                state=[self.tokens, *self._counters, *self.cache.state()],
                foreseen=self._counters[1:] if watches_positions else [],
            )
        self.vocabulary = self._logits.shape[1]
        with self._without_autocast():
            self._program = Lookahead(fused(self._recorded), self._counters)

    def check(self) -> None:
        """Call it before the first step. A kernel that does not pass through torch's dispatcher was not recorded."""
        with self.cache.undoing_recurrence(), self._without_autocast():
            if not torch.allclose(self._recorded.run(), self._logits, rtol=0, atol=0, equal_nan=True):
                raise Unrepeatable("its recorded ops do not give its logits")

    def _without_autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)  # its casts are among the ops

    def forward(self) -> Tensor:
        """The logits that follow `tokens`."""
        with self._without_autocast():
            return self._program.run()
