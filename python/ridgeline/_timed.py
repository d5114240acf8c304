"""Python callables as the C++ harness sees them. It does all the timing and judging."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

from . import _native
from ._arrays import Family

if TYPE_CHECKING:
    from typing_extensions import NotRequired


LONGEST_REASON = 2000  # that `ridgeline report` reads back


class Case(TypedDict):
    op: str
    shape: list[int]
    dtype: str
    options: dict[str, bool | int | str]
    inputs: dict[str, tuple[str, list[int], list[int]]]  # dtype, shape and strides
    model: "NotRequired[dict[str, int]]"  # the sizes of a whole model
    moe: "NotRequired[tuple[int, float, float, float]]"  # top-k, and SwiGLU's alpha, limit and linear offset


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


class VariantFailed(Exception):
    """Its message is the reason for which a variant is recorded as skipped."""


def _reason_of(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0][:LONGEST_REASON]


class Knob:
    """Something that a peer's user could tune. The harness gives it the fastest setting whose result is right."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.names, self._values = list(settings), list(settings.values())
        self.set(0)

    def set(self, index: int) -> None:
        self.value = self._values[index]


@dataclass
class TimedVariant:
    name: str
    calls: Sequence[Callable[[], Any]]  # what is timed, on each copy of the inputs
    family: Family
    destinations: Sequence[Any]  # the harness's outputs
    excuses: tuple[type[Exception], ...] = ()  # errors that only mean that the variant is skipped
    peak_bytes: float = 0  # of the card's memory, if deliver() measures that
    knob: Knob | None = None
    note: str = ""  # how a peer is called
    own_time: Callable[[], float] | None = None  # makes a call, and gives the microseconds of the part that counts

    def deliver(self) -> tuple[bool, str]:
        """Copies one call's results to the harness. Returns (True, the kernels that ran) or (False, why not)."""
        try:
            with contextlib.ExitStack() as afterwards:
                self._poison_outputs(afterwards)
                return True, _native.trace_kernels(self._copy_results) or self.note
        except VariantFailed as failure:
            return False, str(failure)
        except self.excuses as error:
            return False, _reason_of(error)

    def _results(self) -> list[Any]:
        results = as_tuple(self.calls[0]())
        if not all(isinstance(result, self.family.array_type) for result in results):
            raise TypeError(f"{self.name} must return its result, as one or more {self.family.module.__name__} arrays")
        got, wanted = ([list(array.shape) for array in arrays] for arrays in (results, self.destinations))
        if got != wanted:
            raise ValueError(f"{self.name} returns arrays of shapes {got}; the reference's are {wanted}")
        return [self.family.untracked(result) for result in results]

    def _copy_results(self) -> None:
        for destination, result in zip(self.destinations, self._results(), strict=True):
            destination[...] = result

    def _poison_outputs(self, afterwards: contextlib.ExitStack) -> None:
        """A kernel that writes nothing must not pass on an answer left in its buffer, or in recycled memory."""
        for first, second in zip(self._results(), self._results(), strict=True):
            if self.family.address(first) == self.family.address(second):  # the caller's own memory
                saved = self.family.empty(first, first.shape, first.dtype)
                saved[...] = first
                afterwards.callback(first.__setitem__, ..., saved)
            first[...] = second[...] = -1 if "int" in str(first.dtype) else float("nan")


def refused(name: str, error: Exception, family: Family) -> TimedVariant:
    """One that could not be set up, and is recorded as skipped."""
    reason = _reason_of(error)

    def refuse() -> None:
        raise VariantFailed(reason)

    return TimedVariant(name, [refuse], family, [])


@dataclass(frozen=True)
class Run:
    """What the command line says of how variants are timed."""

    peers: Sequence[str] | None = None  # all, unless some are named
    in_graphs: bool = False

    def has(self, variant: str) -> bool:
        return variant == "ridgeline" or self.peers is None or variant in self.peers


class VariantSource(ABC):
    """The Python side of measure::VariantSource. Closing `scope` restores the current stream."""

    def __init__(self, family: Family) -> None:
        self.family = family
        self.scope = contextlib.ExitStack()
        self.run = Run()

    def configure(self, peers: list[str] | None, in_graphs: bool) -> None:
        self.run = Run(peers, in_graphs)

    @abstractmethod
    def prepare(self, cases: list[Case], card: int | None) -> list[str]:
        """Hears of every case before any is timed. Returns the names that timed_variants may have."""

    def enter(self, card: int | None, stream: int, backend: Any) -> None:
        """Comes before each case."""
        self.scope.close()
        if card is not None:
            self.scope.enter_context(self.family.on_stream(card, stream))

    @abstractmethod
    def timed_variants(self, case: Case, inputs: list[dict[str, Any]], outputs: dict[str, Any]) -> list[TimedVariant]:
        """There is a set of inputs for each copy. The arrays speak DLPack, and last only for this case."""

    def versions(self) -> dict[str, str]:
        return {}
