"""Puts our rotary embedding into an attention layer's own forward.

Transformers has no interface for it: the forward calls a function of its file. So the stand-in is that very code, with
one global name changed.
"""

import dis
import functools
import inspect
import itertools
import types
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from torch import Tensor
from torch.nn import Module

from .. import _native
from .._ops.rows import rope
from .._torch.routing import autocast_dtype, directly
from ._probing import FLOATS, PLAIN, Left, agree, noise, outcome, probe


class Rotation(NamedTuple):
    """What a function of (tensors..., cos, sin) is known to compute."""

    own: Any
    tensors: int
    axis: int  # at which the tables get a dimension for the heads
    ranks: tuple[int, ...]
    tables: Literal["elements", "pairs", "pairs twice"]  # what they have a column for
    interleaved: bool
    partial: bool  # whether narrower tables turn only the start of a head
    keeps_dtype: bool  # with tables of another

    def _turn(self, x: Tensor, cos: Tensor, sin: Tensor, width: int) -> Tensor:
        turn = functools.partial(rope, interleaved=self.interleaved, rotary_dim=width)
        if cos.dim() == 4 and x.shape[2] > 1 and x.stride(1) < x.stride(2):  # the result keeps that order in memory
            return turn(x.transpose(1, 2), cos.transpose(1, 2), sin.transpose(1, 2)).transpose(1, 2)
        return turn(x, cos, sin)

    def _covers(self, x: Any, width: int) -> bool:
        return type(x) in PLAIN and x.dim() > 0 and (width == x.shape[-1] or (self.partial and width < x.shape[-1]))

    def _takes(self, x: Any, like: Tensor, shape: Any) -> bool:
        if x.dtype != like.dtype or x.dim() != len(shape) or x.shape[-1] % 2 != 0:
            return False
        return all(shape[i] == x.shape[i] or shape[i] == 1 for i in range(len(shape) - 1))

    def run(self, arguments: tuple[Any, ...], axis: int) -> Any:
        """None for a call that it cannot take."""
        *tensors, cos, sin = arguments
        x = tensors[0]
        if not (type(x) in PLAIN and type(cos) in PLAIN and type(sin) in PLAIN and (x.is_cuda or x.is_cpu)):
            return None
        if cos.dim() == 0 or cos.shape != sin.shape:
            return None
        width = cos.shape[-1] * (2 if self.tables == "pairs" else 1)
        if width % 2 != 0 or not (self._covers(x, width) and self._covers(tensors[-1], width)):
            return None
        cos, sin = cos.contiguous(), sin.contiguous()  # gpt-oss's are transposed, which would halve the kernel's rate
        if self.tables == "pairs twice":
            cos, sin = cos[..., : width // 2], sin[..., : width // 2]
        is_usual = axis == 1 and self.tensors == 2 and 4 in self.ranks
        if is_usual and (both := directly(_native.rope_of_heads, (*tensors, cos, sin), self.interleaved, width)):
            return both
        if x.dtype not in FLOATS or x.dim() not in self.ranks or cos.dtype != sin.dtype:
            return None
        if cos.requires_grad or sin.requires_grad or cos.device != x.device:
            return None
        if cos.dtype != x.dtype:
            if not self.keeps_dtype and autocast_dtype(x) is None:
                return None
            cos, sin = cos.to(x.dtype), sin.to(x.dtype)
        cos, sin = cos.unsqueeze(axis), sin.unsqueeze(axis)
        for tensor in tensors:
            if not self._takes(tensor, x, cos.shape):
                return None
        turned = [self._turn(tensor, cos, sin, width) for tensor in tensors]
        return turned[0] if self.tensors == 1 else tuple(turned)


@probe
def _rotation_like(function: Any, tensors: int, has_axis: bool) -> Rotation | None:
    def agrees(rotation: Rotation, rank: int, width: int, axis: int | None = None) -> bool:
        inputs = [noise(*(3,) * (rank - 1), 16) for _ in range(tensors)]
        arguments = *inputs, *(noise(*(3,) * (rank - 2), width).detach() for _ in range(2))
        options = {} if axis is None else {"unsqueeze_dim": axis}
        ours = rotation._replace(ranks=(rank,), partial=True)
        return agree(lambda: function(*arguments, **options), lambda: ours.run(arguments, axis or ours.axis), inputs)

    forms: Any = itertools.product((False, True), ("elements", "pairs", "pairs twice"), (1, -2))
    for interleaved, tables, axis in forms:
        rotation = Rotation(function, tensors, axis, (), tables, interleaved, False, False)
        width = 8 if tables == "pairs" else 16
        ranks = tuple(rank for rank in (4, 3) if agrees(rotation, rank, width))
        # With three dimensions the two axes are one, so four decide.
        if 4 not in ranks and (axis == 1 or not ranks):
            continue
        if has_axis and not all(agrees(rotation, ranks[0], width, other) for other in range(1, ranks[0] - 1)):
            continue
        x, table = noise(*(3,) * (ranks[0] - 1), 16).bfloat16(), noise(*(3,) * (ranks[0] - 2), width)

        def dtype_with(table: Tensor, x: Tensor = x) -> Any:
            return outcome(lambda: function(*[x] * tensors, table, table)[0].dtype)

        if dtype_with(table.bfloat16()) == x.dtype:
            partial = agrees(rotation, ranks[0], width // 2)
            return rotation._replace(ranks=ranks, partial=partial, keeps_dtype=dtype_with(table) == x.dtype)
    return None


def _substitute(namespace: dict[str, Any], name: str, rotation: Rotation) -> Callable[..., Any]:
    def rotate(*arguments: Any, **options: Any) -> Any:
        own = namespace[name]  # which another library may replace at any time
        out = None
        known = own is rotation.own and len(arguments) == rotation.tensors + 2
        if known and (not options or (len(options) == 1 and "unsqueeze_dim" in options)):
            out = rotation.run(arguments, options.get("unsqueeze_dim", rotation.axis))
        return own(*arguments, **options) if out is None else out

    return rotate


def _with_globals_renamed(function: Any, names: dict[str, str]) -> Any:
    """A decorator's wrapper is copied too, round the copy of what it wraps."""
    code, cells = function.__code__, function.__closure__
    if inner := getattr(function, "__wrapped__", None):
        renamed = _with_globals_renamed(inner, names)
        if function.__globals__.get("__name__", "").startswith("kernels."):
            return (
                renamed  # that wrapper only picks the Hub's rotary embedding, and cannot be compiled when checkpointed
            )
        cells = tuple(types.CellType(renamed) if _holds(cell, inner) else cell for cell in cells or ())
    else:
        code = code.replace(co_names=tuple(names.get(name, name) for name in code.co_names))
    twin = types.FunctionType(code, function.__globals__, function.__name__, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _holds(cell: types.CellType, function: Any) -> bool:
    return outcome(lambda: cell.cell_contents) is function


class AttentionWithRope(NamedTuple):
    own: Any  # the class's forward
    rotations: tuple[tuple[str, Rotation], ...]  # by their global names
    note: str = "rope"

    def forward_for(self, base: Any) -> Callable[..., Any]:
        own, namespace = self.own, inspect.unwrap(self.own).__globals__
        names = {name: f"_ridgeline_{name}" for name, _ in self.rotations}
        for name, rotation in self.rotations:
            namespace[names[name]] = _substitute(namespace, name, rotation)
        ours = _with_globals_renamed(own, names)

        def forward(module: Any, *arguments: Any, **options: Any) -> Any:
            return (ours if base.forward is own else base.forward)(module, *arguments, **options)

        return forward


def _parameters_of(function: Any) -> list[str]:
    # With the package `kernels`, such a function is a module.
    signature = outcome(lambda: inspect.signature(function.forward if isinstance(function, Module) else function))
    return [] if signature is None or isinstance(function, type) else list(signature.parameters)


def attention_with_rope(module: Module) -> AttentionWithRope | None:
    own = type(module).forward
    inner = inspect.unwrap(own)
    if not isinstance(inner, types.FunctionType):
        return None
    functions = {name: inner.__globals__.get(name) for name in inner.__code__.co_names}
    signatures = {name: _parameters_of(function) for name, function in functions.items() if callable(function)}
    rotary = {name: names for name, names in signatures.items() if ["cos", "sin"] in (names[1:3], names[2:4])}
    if not rotary:
        return None
    attributes = {
        step.argval
        for step in dis.get_instructions(inner)
        if step.opname != "LOAD_GLOBAL" and step.opcode in dis.hasname
    }
    rotations = []
    for name, parameters in rotary.items():
        function = functions[name]
        origin = getattr(function, "__globals__", {}).get("__name__", function.__module__)
        if name not in attributes and origin == inner.__globals__["__name__"]:
            rotations.append((name, _rotation_like(function, parameters.index("cos"), "unsqueeze_dim" in parameters)))
    if not rotations or not all(rotation for _, rotation in rotations):
        raise Left("its rotary embedding is not that of rope")
    return AttentionWithRope(own, tuple(rotations))
