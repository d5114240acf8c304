"""Works out what follows from the positions alone, such as rope's tables, a step early and beside the head."""

import functools
from typing import Any

import torch
from torch import Tensor

from ..._torch.graphs import Branch
from ..._torch.program import Buffer, Node, Program, Ref, mapped

_aten = torch.ops.aten
_MOVES = _aten.bmm, _aten.mm, _aten.cat, _aten.clone, _aten.repeat, _aten._to_copy


def _is_safe(function: Any) -> bool:
    """Even for the position after the last, unlike a look-up in a table."""
    return torch.Tag.pointwise in getattr(function, "tags", ()) or getattr(function, "overloadpacket", None) in _MOVES


def _advance(branch: Branch, counters: list[Tensor], ahead: Program) -> None:
    with branch.fork():
        torch._foreach_add_(counters, 1)
        ahead.run()


class Lookahead:
    """Runs a program and then adds one to its counters."""

    def __init__(self, program: Program, counters: list[Tensor]) -> None:
        device = counters[0].device
        inputs = {buffer for buffer in program.readers if any(buffer.value is counter for counter in counters)}
        known: set[Buffer | None] = {None, *inputs}
        early, late = [], []
        for node in program.nodes:
            is_pure = not node.writes and not any(one and one.written for one in node.outputs)
            if (
                is_pure
                and _is_safe(node.function)
                and not known.isdisjoint(node.reads)
                and all(one.fixed or one in known for one in node.reads)
            ):
                known.update(node.outputs)
                early.append(node)
            else:
                late.append(node)

        kept = {
            one: Buffer(one.size, torch.empty(one.size, dtype=torch.uint8, device=device))
            for node in late
            for one in node.reads
            if one in known - inputs
        }
        for source, target in kept.items():
            refs = [Ref(one, torch.uint8, (one.size,), (1,), 0) for one in (target, source)]
            early.append(Node(Tensor.copy_, refs, {}, [None], [target]))
        ahead = Program(early, Ref(next(iter(inputs)), counters[0].dtype, (), (), 0))
        ahead.run()

        def moved(ref: Ref) -> Ref:
            return ref._replace(buffer=kept.get(ref.buffer, ref.buffer))

        last = max(place for place, node in enumerate(late) if not known.isdisjoint(node.reads))
        late = [
            node
            if kept.keys().isdisjoint(node.reads)
            else Node(
                node.function,
                mapped(Ref, moved, node.arguments),
                mapped(Ref, moved, node.options),
                node.outputs,
                node.writes,
            )
            for node in late
        ]
        self._branch = Branch(device)
        advance = functools.partial(_advance, self._branch, counters, ahead)
        late.insert(last + 1, Node(advance, (), {}, [], list(inputs)))
        self._program = Program(late, program.result)

    def run(self) -> Tensor:
        result = self._program.run()
        self._branch.join()
        return result
