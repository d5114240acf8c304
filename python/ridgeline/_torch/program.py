"""A straight list of ops that can be rewritten and run again. Views are not ops: an argument says where it lies."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .routing import KERNELS

_PLAIN = frozenset({type(None), bool, int, float, str})


@dataclass(eq=False)
class Buffer:
    """One allocation."""

    size: int  # in bytes
    value: Tensor | None = None  # if it outlives a run
    fixed: bool = False  # whether it holds the same in every run
    written: bool = False  # in place, by some op


class Ref(NamedTuple):
    buffer: Buffer
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in order."""
        step = 1
        for extent, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if extent > 1 and stride != step:
                return False
            step *= extent
        return step * self.dtype.itemsize == self.buffer.size

    def as_rows(self) -> "Ref":
        """Of one that is whole."""
        return self._replace(shape=(math.prod(self.shape[:-1]), self.shape[-1]), strides=(self.shape[-1], 1))

    def within(self, base: Tensor) -> Tensor:
        if base.dtype != self.dtype:
            return base.new_empty(0, dtype=self.dtype).set_(
                base.untyped_storage(), self.offset, self.shape, self.strides
            )
        return base.as_strided(self.shape, self.strides, self.offset)

    def constant(self) -> Tensor | None:
        return self.within(self.buffer.value) if self.buffer.fixed and self.buffer.value is not None else None


def mapped(kind: type, change: Callable[[Any], Any], value: Any) -> Any:
    """As tree_map_only, which takes ten times as long."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(
            [
                change(item) if type(item) is kind else item if type(item) in _PLAIN else mapped(kind, change, item)
                for item in value
            ]
        )
    if type(value) is dict and value:
        return {name: mapped(kind, change, item) for name, item in value.items()}
    return value


def leaves(kind: type, value: Any) -> list[Any]:
    if isinstance(value, kind):
        return [value]
    items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    return [leaf for item in items if type(item) not in _PLAIN for leaf in leaves(kind, item)]


def _buffers_in(values: Iterable[Any], found: list[Buffer]) -> list[Buffer]:
    for value in values:
        if (kind := type(value)) is Ref:
            found.append(value.buffer)
        elif kind is tuple or kind is list:
            _buffers_in(value, found)
    return found


@dataclass(eq=False)
class Node:
    function: Any
    arguments: Sequence[Any]
    options: dict[str, Any]
    outputs: list[Buffer | None]  # for each tensor that it returns, if that is new
    writes: Sequence[Buffer] = ()
    reads: list[Buffer] = field(init=False)

    def __post_init__(self) -> None:
        self.reads = _buffers_in(self.options.values(), _buffers_in(self.arguments, []))


class Program:
    def __init__(self, nodes: Iterable[Node], result: Ref) -> None:
        """Leaves out the nodes on which nothing depends."""
        needed: set[Buffer | None] = {result.buffer}
        kept = []
        for node in reversed(list(nodes)):
            if not needed.isdisjoint(node.outputs) or (
                node.writes and any(one in needed or one.value is not None for one in node.writes)
            ):
                needed.difference_update(node.outputs)  # of two nodes that make a buffer, the later counts
                needed.update(node.reads)
                kept.append(node)
        self.nodes, self.result = kept[::-1], result

    # A rewrite makes many programs, and asks each for only some of these.
    @functools.cached_property
    def makers(self) -> dict[Buffer, Node]:
        return {buffer: node for node in self.nodes for buffer in node.outputs if buffer is not None}

    @functools.cached_property
    def places(self) -> dict[Node, int]:
        return {node: place for place, node in enumerate(self.nodes)}

    @functools.cached_property
    def readers(self) -> dict[Buffer, list[Node]]:
        readers: dict[Buffer, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for buffer in node.reads:
                if not (nodes := readers[buffer]) or nodes[-1] is not node:
                    nodes.append(node)
        return readers

    def is_only_for(self, buffer: Buffer, node: Node) -> bool:
        return self.readers[buffer] == [node] and buffer is not self.result.buffer

    def run(self) -> Tensor:
        values: dict[Buffer, Tensor] = {}

        def resolve(ref: Ref) -> Tensor:
            return ref.within(values[ref.buffer] if ref.buffer.value is None else ref.buffer.value)

        for node in self.nodes:
            function = KERNELS.get(node.function, node.function)
            results = function(*mapped(Ref, resolve, node.arguments), **mapped(Ref, resolve, node.options))
            for buffer, result in zip(node.outputs, leaves(Tensor, results), strict=True):
                if buffer is not None:
                    values[buffer] = result
            for buffer in node.reads:
                if self.readers[buffer][-1] is node and buffer is not self.result.buffer:
                    values.pop(buffer, None)
        return resolve(self.result)
