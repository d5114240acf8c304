from collections.abc import Callable
from typing import Any, NoReturn

import torch

from .._arrays import FAMILIES
from .._backend import backend as held_to
from .._contestants import Case, Contestant, Lineup
from . import _attention, _models
from ._forms import VARIANTS, bind, compiled, forms_of
from ._precompile import precompile, use_own_cache


def _absent() -> NoReturn:
    raise NotImplementedError("this op has no Python case; time it with `ridgeline bench`")


def _calls(case: Case, inputs: dict[str, torch.Tensor]) -> dict[str, Callable[[], Any]]:
    if case["op"] in _attention.OPS:
        return _attention.calls(case, inputs)
    forms = forms_of(case)
    if forms is None:
        return {VARIANTS[0]: _absent}
    functions = zip(VARIANTS, (*forms, compiled(forms)), strict=True)
    return {name: bind(function, inputs) for name, function in functions if function is not None}


class TorchLineup(Lineup):
    def __init__(self) -> None:
        super().__init__(FAMILIES[torch.Tensor])
        self._cache = use_own_cache()
        self._peers: set[str] = set()

    def prepare(self, cases: list[Case], card: int | None) -> list[str]:
        if card is not None:
            if not torch.cuda.is_available():
                raise RuntimeError(f"torch {torch.__version__} cannot use the card; try --backend cpu")
            precompile(cases, card, self._cache)
        return [*VARIANTS, *_attention.PEERS]

    def enter(self, card: int | None, stream: int, backend: Any) -> None:
        super().enter(card, stream, backend)
        self.scope.enter_context(held_to(backend))
        if card is not None:  # the harness allocates beside torch, and needs the room
            self.scope.callback(torch.cuda.empty_cache)

    def contestants(self, case: Case, inputs: dict[str, Any], outputs: dict[str, Any]) -> list[Contestant]:
        tensors = {name: torch.from_dlpack(array) for name, array in inputs.items()}  # type: ignore[attr-defined]
        destinations = [torch.from_dlpack(array) for array in outputs.values()]  # type: ignore[attr-defined]
        if "model" in case:
            self._peers.add(_models.PEER)
            return _models.contestants(case, tensors["right"], destinations[0])
        calls = _calls(case, tensors)
        self._peers.update(calls.keys() - {VARIANTS[0]})
        return [Contestant(name, call, self.family, destinations, (Exception,)) for name, call in calls.items()]

    def versions(self) -> dict[str, str]:
        versions = dict.fromkeys(self._peers, str(torch.__version__))
        if "cudnn" in versions:
            versions["cudnn"] = f"{torch.backends.cudnn.version()} through torch {torch.__version__}"  # type: ignore[no-untyped-call]
        if _models.PEER in versions:
            versions[_models.PEER] = _models.version()
        return versions
