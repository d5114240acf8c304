"""A model as Transformers' manager of batches has to see it, which leaves the model and its config as they are."""

import copy
from typing import Any

import torch
from torch import Tensor
from transformers.generation.continuous_batching import PagedAttentionCache

from .._attention import STEP
from .._implementations import ATTENTION, NAME
from .._probing import outcome
from .._scoring import operands, options_for
from .step import Step

# The manager goes by the name. With "flash" it builds no masks and captures graphs, and with "paged|" 5.17 keeps it.
_NAME_FOR_MANAGER = f"paged|{NAME}_flash"


class _Trial:
    """Stands for the cache and the step in a short pass, which shows what the layers do with them."""

    def __init__(self, mask: Tensor) -> None:
        self.mask, self.fits, self.reads_pages = mask, True, True
        self.layers: list[int] = []
        self.cached: tuple[Tensor, Tensor] | None = None

    def update(self, k: Tensor, v: Tensor, layer: int, kwargs: Any) -> tuple[Tensor, Tensor]:
        self.cached = k, v
        return k, v

    def attend(self, module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, given: dict[str, Any]) -> Tensor:
        if given.pop("cache", None) is None:  # then the layer has used it, and may have worked on what it gave
            self.reads_pages &= self.cached is not None and self.cached[0] is k and self.cached[1] is v
        is_plain = mask is self.mask and given.get("position_bias") is None
        self.fits &= is_plain and options_for(module, given) is not None and operands(q, k, v) is not None
        self.layers.append(module.layer_idx)
        return v.new_zeros(1, q.shape[2], q.shape[1], v.shape[3])


class Served:
    def __init__(self, model: Any, trial: _Trial) -> None:
        config = copy.deepcopy(model.config)
        setattr(config, ATTENTION, _NAME_FOR_MANAGER)
        vars(self).update(config=config, _model=model, _trial=trial)

    @staticmethod
    @torch.no_grad()
    def of(model: Any) -> "Served | None":
        """None unless our kernels take the call of every layer."""
        ids = torch.arange(2, device=model.device)[None]
        trial = _Trial(torch.empty(1, 1, 0, 0, device=model.device))  # Transformers passes any 4-D mask on as it is
        inputs = {"position_ids": ids, "attention_mask": trial.mask, "use_cache": False, "cache": trial, STEP: trial}
        with torch.autocast(model.device.type, enabled=False):  # as in the manager's thread
            ran = outcome(lambda: model.eval()(input_ids=ids, **inputs)) is not None
        trial.cached = None
        fits = ran and trial.fits and trial.layers
        served: Served | None = outcome(lambda: Served(model, trial)) if fits else None  # a config may refuse flash
        return served

    def can_use_block_table(self) -> bool:
        config = self.config.get_text_config()
        kinds = getattr(config, "layer_types", None)
        slides = "sliding_attention" in kinds if kinds else getattr(config, "sliding_window", None) is not None
        return bool(self._trial.reads_pages) and not slides

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._model, name, value)

    def eval(self) -> "Served":
        self._model.eval()
        return self

    def __call__(self, **batch: Any) -> Any:
        if getattr(self._model.config.get_text_config(), ATTENTION) != NAME:
            raise RuntimeError("the model has lost Ridgeline's attention since this manager was made; make another")
        if isinstance(batch.get("cache"), PagedAttentionCache):
            batch = Step(batch, self._trial.layers, self._trial.reads_pages).inputs
            batch["attention_mask"] = self._trial.mask
        return self._model(**batch)
