import sys
from collections.abc import Callable
from typing import Any

import torch

from .._arrays import FAMILIES
from .._backend import backend as held_to
from .._timed import Case, TimedVariant, VariantSource, refused
from . import _loss, _models, _moe, _moe_reference, _ops
from ._precompile import precompile, use_own_cache
from ._variants import OPTIONAL, Inputs, Variant, version_of


def _tensors(arrays: dict[str, Any]) -> Inputs:
    return {name: torch.from_dlpack(array) for name, array in arrays.items()}  # type: ignore[attr-defined]


def _version(peer: str) -> str:
    if peer in OPTIONAL:
        return version_of(OPTIONAL[peer])
    if peer == "cudnn":
        return f"{torch.backends.cudnn.version()} through torch {torch.__version__}"  # type: ignore[no-untyped-call]
    return _models.version() if peer.startswith("transformers") else str(torch.__version__)


class _Weighed(TimedVariant):
    """Its peak is what one call takes above its inputs."""

    def deliver(self) -> tuple[bool, str]:
        delivered, note = super().deliver()
        if delivered and (device := self.destinations[0].device).type == "cuda":
            before = torch.cuda.memory_allocated(device)
            torch.cuda.reset_peak_memory_stats(device)
            self.calls[0]()
            self.peak_bytes = torch.cuda.max_memory_allocated(device) - before
        return delivered, note


class TorchVariants(VariantSource):
    def __init__(self) -> None:
        super().__init__(FAMILIES[torch.Tensor])
        self._cache = use_own_cache()
        self._peers: set[str] = set()

    def prepare(self, cases: list[Case], card: int | None) -> list[str]:
        of_ops = [case for case in cases if "model" not in case]
        if card is not None:
            if not torch.cuda.is_available():
                raise RuntimeError(f"torch {torch.__version__} cannot use the card; try --backend cpu")
            precompile(cases, self.run, card, self._cache)
        names = [name for case in of_ops for name in _ops.variants(case, card is not None)]
        return names if len(of_ops) == len(cases) else [*names, *_models.PEERS]

    def enter(self, card: int | None, stream: int, backend: Any) -> None:
        super().enter(card, stream, backend)
        self.scope.enter_context(held_to(backend))
        if card is not None:  # the harness allocates beside torch, and needs the room
            self.scope.callback(torch.cuda.empty_cache)

    def timed_variants(self, case: Case, inputs: list[dict[str, Any]], outputs: dict[str, Any]) -> list[TimedVariant]:
        copies, destinations = [_tensors(arrays) for arrays in inputs], list(_tensors(outputs).values())
        if "model" in case:
            found = _models.timed_variants(case, copies[0]["right"], destinations[0], self.run)
        else:
            if case["op"] == "moe_train":
                _moe_reference.fill_gradients(copies[0], case["moe"][0])
            variants = _ops.variants(case, destinations[0].is_cuda)
            kind = _Weighed if case["op"] in (*_loss.OPS, *_moe.OPS) else TimedVariant
            found = [
                self._timed_variant(kind, name, make, copies, destinations)
                for name, make in variants.items()
                if self.run.has(name)
            ]
        self._peers.update(one.name for one in found if not one.name.startswith("ridgeline"))
        return found

    def _timed_variant(
        self, kind: type[TimedVariant], name: str, make: Callable[[], Variant], copies: list[Inputs], outs: list[Any]
    ) -> TimedVariant:
        try:
            bind, knob, note, synchronises = make()
            if synchronises and self.run.in_graphs:
                raise NotImplementedError("it waits for the card, so only --timing events can time it")
            calls = [bind(inputs) for inputs in copies]
        except Exception as error:
            return refused(name, error, self.family)
        return kind(name, calls, self.family, outs, (Exception,), knob=knob, note=note)

    def versions(self) -> dict[str, str]:
        return {peer: _version(peer) for peer in self._peers if OPTIONAL.get(peer, "torch") in sys.modules}
