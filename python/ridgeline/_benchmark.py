"""Checks and times the user's own callables."""

import contextlib
import copy
import functools
import json
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from ._arrays import DTYPE_NAMES, FAMILIES, Family
from ._timed import LONGEST_REASON, Case, TimedVariant, VariantFailed, VariantSource, as_tuple

# What `ridgeline report` reads back.
_MOST_EXTENTS = 16
_LARGEST_EXTENT = 10**15

Timing = Literal["graph", "events", "isolated", "sustained"]
Cache = Literal["rotating", "warm", "cold"]


@dataclass(frozen=True)
class Result:
    """One variant. Only one that is "ok" has a time, and only one that is not has a reason."""

    status: Literal["ok", "wrong", "skipped"]
    reason: str | None
    median_us: float | None
    spread: float | None
    error: float | None
    max_abs_error: float | None


class Benchmark(Mapping[str, Result]):
    """The results by variant. It prints as a table, and `record` is the result file's content."""

    def __init__(self, record: dict[str, Any], table: str) -> None:
        self.record = record
        self._table = table
        self._results = {
            row["variant"]: Result(*(row.get(field.name) for field in fields(Result))) for row in record["rows"]
        }

    def __getitem__(self, variant: str) -> Result:
        return self._results[variant]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        row = self.record["rows"][0]
        return f"On {self.record['meta']['device']}. Timing: {row['timing']}. Cache: {row['cache']}.{self._table}"


class _Variant:
    """A user's callable. Once it has raised it is not called again, and fails in the same way."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call
        self.error: Exception | None = None

    def __call__(self, *inputs: Any) -> Any:
        if self.error is None:
            try:
                return self._call(*inputs)
            except Exception as error:
                self.error = error
        reason = f"{type(self.error).__name__}: {self.error}"[:LONGEST_REASON]
        raise VariantFailed(reason.encode(errors="replace").decode()) from self.error


class _UsersVariants(VariantSource):
    def __init__(self, family: Family, variants: Mapping[str, _Variant], inputs: tuple[Any, ...]) -> None:
        super().__init__(family)
        self._variants, self._inputs = variants, inputs

    def prepare(self, cases: list[Case], card: int | None) -> list[str]:
        return list(self._variants)

    def _copy_of(self, array: Any) -> Any:
        """deepcopy keeps the strides, but refuses what autograd has computed."""
        twin = copy.deepcopy(self.family.untracked(array))
        return twin.requires_grad_() if getattr(array, "requires_grad", False) else twin

    def timed_variants(self, case: Case, inputs: list[dict[str, Any]], outputs: dict[str, Any]) -> list[TimedVariant]:
        destinations = [self.family.module.from_dlpack(output) for output in outputs.values()]
        copies = [self._inputs, *(tuple(map(self._copy_of, self._inputs)) for _ in inputs[1:])]
        return [
            TimedVariant(name, [functools.partial(call, *arrays) for arrays in copies], self.family, destinations)
            for name, call in self._variants.items()
        ]


def _dtype_name(array: Any) -> str:
    for ours, theirs in DTYPE_NAMES.items():
        if str(array.dtype).removeprefix("torch.") == theirs:
            return ours
    raise TypeError(f"benchmark: a result is {array.dtype}; use one of {', '.join(DTYPE_NAMES.values())}")


def _extents(shape: Sequence[int]) -> list[int]:
    try:
        extents = [operator.index(extent) for extent in shape]
    except TypeError:
        raise TypeError(f"benchmark: shape is {shape!r}; give a sequence of integers, such as (M, N, K)") from None
    if len(extents) > _MOST_EXTENTS or not all(0 <= extent <= _LARGEST_EXTENT for extent in extents):
        raise ValueError(f"benchmark: shape is {shape!r}; give up to {_MOST_EXTENTS} extents, each from 0 to 1e15")
    return extents


def _first_results(variants: Sequence[_Variant], inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Those of the first variant that does not raise. If all do, there is no case to record."""
    for variant in variants:
        with contextlib.suppress(VariantFailed):
            return as_tuple(variant(*inputs))
    assert variants[0].error is not None
    raise variants[0].error


def _describe(results: tuple[Any, ...], reference: Any) -> tuple[Family, int | None, list[tuple[str, Any]]]:
    """The family and card of a variant's results, and each one's dtype and right values."""
    if not results or results[0] is None:
        raise TypeError("benchmark: each callable must return its result, an array or a tuple of arrays")
    right = results if reference is None else as_tuple(reference() if callable(reference) else reference)
    if len(right) != len(results):
        raise ValueError(f"benchmark: there are {len(results)} results, but the reference has {len(right)}")
    family = FAMILIES[type(results[0])]
    values = [FAMILIES[type(array)].host_doubles(array) for array in right]
    return family, family.device_index(results[0]), list(zip(map(_dtype_name, results), values, strict=True))


def benchmark(
    variants: Mapping[str, Callable[..., Any]],
    *,
    inputs: Sequence[Any] = (),
    reference: Any = None,
    tolerance: float | None = None,
    timing: Timing = "graph",
    cache: Cache | None = None,
    name: str = "custom",
    shape: Sequence[int] | None = None,
    flops: float = 0,
    bytes: float | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Benchmark:
    """Checks each variant, then times those that are right, by the method of `ridgeline bench`.

    A variant takes the arrays in `inputs`, queues its work on the current stream, and returns an array or a tuple of
    them. The calls rotate through copies of `inputs`; without any, the cache is by default warm.
    `reference` is the right result, or a callable that gives it; by default it is the first variant's. `tolerance`
    bounds each row's relative L2 error, by default according to the first variant's dtype. `shape` names the case in
    the record, in place of the first result's shape. A variant that raises is recorded as skipped, with its message.
    """
    from . import _measure

    if not isinstance(variants, Mapping) or not all(isinstance(k, str) and callable(v) for k, v in variants.items()):
        raise TypeError("benchmark: variants must map names to callables")
    if not variants:
        raise ValueError("benchmark: there are no variants")
    if not isinstance(inputs, tuple | list) or not all(hasattr(array, "__dlpack__") for array in inputs):
        raise TypeError("benchmark: inputs must be a tuple or list of arrays")
    if cache is None:
        cache = "rotating" if inputs else "warm"
    for what, mode, modes in ("timing", timing, get_args(Timing)), ("cache", cache, get_args(Cache)):
        if mode not in modes:
            raise ValueError(f"benchmark: {what} is {mode!r}; use one of {', '.join(map(repr, modes))}")
    for what, number in (("tolerance", tolerance), ("flops", flops), ("bytes", bytes)):
        if number is not None and not 0 <= number < math.inf:
            raise ValueError(f"benchmark: {what} is {number}; it must be finite, and 0 or more")
    extents = None if shape is None else _extents(shape)

    guarded = {label: _Variant(call) for label, call in variants.items()}
    family, card, outputs = _describe(_first_results(list(guarded.values()), tuple(inputs)), reference)
    if extents is None:
        extents = list(outputs[0][1].shape)
    variant_source = _UsersVariants(family, guarded, tuple(inputs))
    input_bytes = sum(array.nbytes for array in inputs) if inputs else None
    path = None if out is None else os.fspath(out)
    # One that raises only while it is timed, as in a graph's capture, ends that attempt and is skipped in the next.
    while True:
        with contextlib.suppress(VariantFailed), variant_source.scope:
            record, table = _measure.measure_case(
                variant_source, name, extents, outputs, tolerance, flops, bytes, input_bytes, card, timing, cache, path
            )
            return Benchmark(json.loads(record), table)
