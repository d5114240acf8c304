"""Whole models: one step of a Transformers model, with `patch` and with its peers, on the same weights."""

import contextlib
import functools
import gc
import importlib.metadata
import importlib.util
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from .._arrays import FAMILIES
from .._patch import patch
from .._timed import Case, Run, TimedVariant, refused
from . import _generation, _model_steps
from ._model_steps import Steps
from ._precompile import pool_of_compilers
from ._random_models import twin_of
from ._variants import optional

_STOCK = "transformers"
PEERS = [_STOCK, "transformers_compiled", "liger"]
_ATTENTIONS = ["sdpa", "eager"]
_ATTENTIONS_ON_CARDS = ["flex_attention", "flash_attention_2", "flash_attention_3", "flash_attention_4"]


def version() -> str:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return f"{importlib.metadata.version(_STOCK)} on torch {torch.__version__}"
    return "not installed"


class _Model(TimedVariant):
    """What is checked is more than the one step that is timed. Both run within `scope`."""

    def __init__(
        self,
        name: str,
        steps: Steps,
        model: Any,
        note: str,
        out: Tensor,
        scope: Callable[[], Any] = contextlib.nullcontext,
    ) -> None:
        step = steps.bind(model)

        def call() -> Tensor:
            with scope():
                return step()

        super().__init__(name, [call], FAMILIES[Tensor], [out], note=note)
        self._steps, self._model, self._scope = steps, model, scope

    @functools.cached_property
    def result(self) -> Tensor:
        device = self._model.device
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        with self._scope():
            result = self._steps.checked_result(self._model)
        if device.type == "cuda" and self._model.training:  # in inference each would be charged for the other's experts
            self.peak_bytes = torch.cuda.max_memory_allocated(device) - self._steps.bytes_beside(self._model)
        return result

    def deliver(self) -> tuple[bool, str]:
        self.destinations[0].copy_(self.result)
        return True, self.note


def _seconds_of(call: Callable[[], Any], device: torch.device) -> float:
    """The best of a few calls. The first may compile."""
    times: list[float] = []
    while len(times) < 3 or (len(times) < 20 and sum(times[1:]) < 0.1):
        start = time.perf_counter()
        call()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times)


def _choose(names: list[str], choose: Callable[[str], None], call: Callable[[], Any], device: torch.device) -> str:
    """Leaves the fastest setting chosen, and lists each that ran."""
    seconds = {}
    for name in names:
        with contextlib.suppress(Exception):  # it is not installed, not for this model, or out of memory
            choose(name)
            seconds[name] = _seconds_of(call, device)
        gc.collect()
    if not seconds:
        raise RuntimeError(f"Transformers ran with none of {', '.join(names)}")
    best, *others = sorted(seconds, key=seconds.__getitem__)
    choose(best)
    slower = ", ".join(f"{name} {seconds[name] / seconds[best]:.2f}x" for name in others)
    return f"{best} ({slower})" if others else best


def _make_fastest(model: Any, call: Callable[[], Any]) -> str:
    from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

    device = model.device
    attentions = _ATTENTIONS + (_ATTENTIONS_ON_CARDS if device.type == "cuda" else [])
    note = _choose(attentions, model.set_attn_implementation, call, device)
    if hasattr(model.config, "num_local_experts"):
        theirs = [name for name in ALL_EXPERTS_FUNCTIONS if name != "ridgeline"]
        note += "; " + _choose(["eager", *theirs], model.set_experts_implementation, call, device)
    return note


def _compiled(steps: Steps, out: Tensor) -> _Model:
    model = twin_of(steps.model)
    for block in model.model.layers:
        block.compile(dynamic=False)
    model.loss_function = torch.compile(model.loss_function, dynamic=False)
    # What was fastest in eager mode may break the graphs.
    attentions = list(dict.fromkeys(["sdpa", model.config._attn_implementation]))
    note = _choose(attentions, model.set_attn_implementation, steps.bind(model), model.device)
    return _Model("transformers_compiled", steps, model, note, out)


def _liger(steps: Steps, out: Tensor) -> _Model:
    apply = getattr(optional("liger", ".transformers"), f"apply_liger_kernel_to_{steps.model.config.model_type}")
    model = twin_of(steps.model)
    # It also replaces names in the family's module, which the other variants must not see.
    family = sys.modules[type(model).__module__]
    stock = dict(vars(family))
    try:
        apply(model=model)
        replaced = {name: value for name, value in vars(family).items() if name in stock and value is not stock[name]}
    finally:
        vars(family).update(stock)
    note = f"{model.config._attn_implementation}; with its fused loss"
    liger = _Model("liger", steps, model, note, out, lambda: mock.patch.multiple(family, **replaced))
    liger.calls[0]()  # so that a failure only skips it
    return liger


def _variants_of(steps: Steps, right: Tensor, out: Tensor, run: Run) -> list[TimedVariant]:
    makers: dict[str, Callable[[Steps, Tensor], _Model]] = {_STOCK: lambda *_: stock()}
    if steps.model.training:
        makers |= {"transformers_compiled": _compiled, "liger": _liger}
    makers = {name: make for name, make in makers.items() if run.has(name)}

    @functools.cache
    def stock() -> _Model:
        model = steps.model_for_peers()
        return _Model(_STOCK, steps, model, _make_fastest(model, steps.bind(model)) if makers else "", out)

    def peer(name: str) -> TimedVariant:
        try:
            stock()  # the others start from its fastest settings
            return makers[name](steps, out)
        except Exception as error:
            return refused(name, error, FAMILIES[Tensor])

    right.copy_(steps.right_result(lambda: stock().result))
    peers = [peer(name) for name in makers]
    patched = steps.model_to_patch()
    kernels = "; ".join(dict.fromkeys(patch(patched).replaced.values()))
    return [_Model("ridgeline", steps, patched, kernels, out), *peers]


def timed_variants(case: Case, right: Tensor, out: Tensor, run: Run) -> list[TimedVariant]:
    """Also fills `right`."""
    for module, name in (_STOCK, "Transformers"), *([("peft", "PEFT")] if case["model"]["lora_rank"] else []):
        if importlib.util.find_spec(module) is None:
            return [refused("ridgeline", ImportError(f"this needs {name}, which is not installed"), FAMILIES[Tensor])]
    if not out.is_cuda and not case["options"].get("toy"):
        reason = NotImplementedError("on the CPU this suite has only its own small cases; leave --shape out")
        return [refused("ridgeline", reason, FAMILIES[Tensor])]
    gc.collect()  # the last case's models
    torch.cuda.empty_cache()  # or this one's first tensors would keep their large blocks from the card
    torch.compiler.reset()  # so that flex attention is compiled for this case's shapes
    with pool_of_compilers():
        if case["op"] in _generation.SETTINGS:
            return _generation.timed_variants(case, right, out, run)
        return _variants_of(_model_steps.STEPS[case["op"]](case["model"], *case["shape"], out), right, out, run)
