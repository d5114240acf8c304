"""Records the ops of one call as a Program, and refuses a call that would not do the same next time."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from .._ways import DIRECT
from .program import Buffer, Node, Program, Ref, leaves, mapped
from .routing import KERNELS, shortcut, way_after_autocast

_aten = torch.ops.aten
_INDEXING = _aten.index, _aten.index_put, _aten.index_put_
_COPIES = _aten._to_copy.default, _aten.copy_.default
_MOST_KEPT_BYTES = 1 << 20  # of a value that is computed once
_FIXED, _FORESEEN, _VARYING = range(3)


class Unrepeatable(Exception):
    """Says why."""


@functools.cache
def _tags_of(op: Any) -> frozenset[torch.Tag]:
    return frozenset(op.tags)


@functools.cache
def _writes_values(op: Any) -> bool:
    return op._schema.is_mutable and torch.Tag.inplace_view not in op.tags


def _written_by(op: Any, arguments: Sequence[Any], options: dict[str, Any]) -> list[Tensor]:
    given = dict(zip((one.name for one in op._schema.arguments), arguments, strict=False)) | options
    return leaves(
        Tensor, [given.get(one.name) for one in op._schema.arguments if one.alias_info and one.alias_info.is_write]
    )


def _shape_needs_values(op: Any, arguments: Sequence[Any]) -> bool:
    if op.overloadpacket in _INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in arguments[1])
    return torch.Tag.dynamic_output_shape in _tags_of(op)


class _Recorder(TorchDispatchMode):
    def __init__(self, device: torch.device, state: Sequence[Tensor], foreseen: Sequence[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.device = device
        self.nodes: list[Node] = []
        self.buffers: dict[weakref.ref[Any], Buffer] = {}  # a storage has one Python object for as long as it lives
        self.levels: dict[Buffer, int] = {}
        self.kept: dict[Buffer, Tensor] = {}
        self.state = {self.ref(tensor).buffer for tensor in (*state, *foreseen)}
        self.levels |= dict.fromkeys(self.state, _VARYING) | {self.ref(one).buffer: _FORESEEN for one in foreseen}

    def ref(self, tensor: Tensor) -> Ref:
        if (
            type(tensor) not in (Tensor, Parameter)
            or tensor.layout != torch.strided
            or tensor.is_conj()
            or tensor.is_neg()
        ):
            raise Unrepeatable(f"it computes with a {type(tensor).__name__} that is no plain array")
        storage = tensor.untyped_storage()
        key = weakref.ref(storage)
        buffer = self.buffers.get(key)
        if buffer is None:
            buffer = self.buffers[key] = Buffer(storage.nbytes(), tensor)
            self.levels[buffer] = _FIXED
        return Ref(buffer, tensor.dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    def _output(self, tensor: Tensor, level: int) -> Buffer | None:
        storage = tensor.untyped_storage()
        key = weakref.ref(storage)
        if key in self.buffers:
            return None
        buffer = self.buffers[key] = Buffer(storage.nbytes())
        self.levels[buffer] = level
        if level == _FIXED and buffer.size <= _MOST_KEPT_BYTES:
            self.kept[buffer] = tensor
        return buffer

    def __torch_dispatch__(self, op: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        if torch.is_inference_mode_enabled():  # which shows composite ops whole, hiding their reads by the host
            with self:
                if (results := op.decompose(*arguments, **options)) is not NotImplemented:
                    return results
        if op is _aten.lift_fresh.default:
            op = _aten.lift_fresh_copy.default
        return op(*arguments, **options) if op.is_view else self._run(op, arguments, options)

    def take(self, op: Any, tensors: Sequence[Any], arguments: Sequence[Any]) -> Any:
        self.__exit__(None, None, None)  # type: ignore[no-untyped-call]
        try:
            return self._run(op, arguments, {}) if way_after_autocast(*tensors) == DIRECT else None
        finally:
            self.__enter__()  # type: ignore[no-untyped-call]

    def _run(self, op: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        node = Node(op, mapped(Tensor, self.ref, arguments), options and mapped(Tensor, self.ref, options), [])
        level = max(map(self.levels.__getitem__, node.reads), default=_FIXED)
        if _writes_values(op):
            node.writes = [self.ref(tensor).buffer for tensor in _written_by(op, arguments, options)]
        self._check(node, arguments, level)
        results = KERNELS.get(op, op)(*arguments, **options)
        node.outputs = [self._output(tensor, level) for tensor in leaves(Tensor, results)]
        if (
            not node.outputs
            and results is not None
            and level > (_FORESEEN if arguments[0].dtype == torch.bool else _FIXED)
        ):
            raise Unrepeatable("the host reads one of its values")
        if op in _COPIES and level != _FIXED and results.device != self.device:
            raise Unrepeatable(f"it moves values to {results.device}")
        for buffer in node.writes:
            buffer.written, self.levels[buffer] = True, max(level, self.levels[buffer])
        if node.writes or any(node.outputs):
            self.nodes.append(node)
        return results

    def _check(self, node: Node, arguments: Sequence[Any], level: int) -> None:
        op = node.function
        if level != _FIXED and _shape_needs_values(op, arguments):
            raise Unrepeatable(f"the shapes in {op} depend on its values")
        if torch.Tag.nondeterministic_seeded in _tags_of(op) and "attention" not in op.name():  # those only for dropout
            raise Unrepeatable("it draws random numbers")
        harmless = op is _aten.copy_.default and level == _FORESEEN  # as when rope chooses its frequencies
        if (
            node.writes
            and not harmless
            and any(buffer.value is not None and buffer not in self.state for buffer in node.writes)
        ):
            raise Unrepeatable("it changes a tensor of its own")

    def program(self, result: Tensor) -> Program:
        """What is the same in every run is computed no more."""
        for buffer in self.levels:
            buffer.fixed = buffer.value is not None and not buffer.written and buffer not in self.state
        nodes = []
        for node in self.nodes:
            new = [buffer for buffer in node.outputs if buffer is not None]
            if (
                not node.writes
                and all(one.fixed for one in node.reads)
                and all(one in self.kept and not one.written for one in new)
            ):
                for buffer in new:
                    buffer.value, buffer.fixed = self.kept[buffer], True
            else:
                nodes.append(node)
        return Program(nodes, self.ref(result))


class _HostReads(TorchFunctionMode):
    """Reading the host's own memory takes no op."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if (
            function in (Tensor.tolist, Tensor.numpy, Tensor.__array__)
            and self.recorder.levels[self.recorder.ref(arguments[0]).buffer] != _FIXED
        ):
            raise Unrepeatable("the host reads one of its values")
        return function(*arguments, **(options or {}))


def record(
    call: Callable[[], Tensor], device: torch.device, state: Sequence[Tensor], foreseen: Sequence[Tensor]
) -> tuple[Program, Tensor]:
    """Gives the program, and the call's own result.

    `state` may change between runs, and the call may write to it. `foreseen` changes too, but the caller vouches that
    the host's questions about it keep their answers.
    """
    recorder = _Recorder(device, state, foreseen)
    with shortcut(recorder.take), recorder, _HostReads(recorder) if device.type == "cpu" else contextlib.nullcontext():
        result = call()
    return recorder.program(result), result
