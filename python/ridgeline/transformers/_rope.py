"""Puts our rotary embedding into an attention layer's own forward.

Transformers has no interface for it: the forward calls a function of its file. So the stand-in is that very code, with
one global name changed.
"""

import functools
import inspect
import itertools
import types
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from .. import _native
from .._ops.rows import rope
from .._torch.routing import autocast_dtype, directly
from ._fusing import is_training, methods_for
from ._head_norms import Normed, call_norm, norms_before
from ._probing import FLOATS, PLAIN, Left, agree, noise, outcome, probe
from ._rewriting import can_rename, our_name, with_our_names
from ._shared_input import sharing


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

    def _run_directly(self, arguments: tuple[Any, ...], axis: int) -> Any:
        if axis != 1 or self.tensors != 2 or 4 not in self.ranks or is_dynamo_compiling():
            return None
        return directly(_native.rope_of_heads, *arguments, self.interleaved, self.tables, self.partial)

    def run(self, arguments: tuple[Any, ...], axis: int) -> Any:
        """None for a call that it cannot take."""
        if both := self._run_directly(arguments, axis):
            return both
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
        if both := self._run_directly((*tensors, cos, sin), axis):
            return both
        if self.tables == "pairs twice":
            cos, sin = cos[..., : width // 2], sin[..., : width // 2]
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

    def run_with_norms(self, arguments: tuple[Any, ...], axis: int) -> Any:
        """None unless every tensor still awaits its norm, and is to be turned whole."""
        *heads, cos, sin = arguments
        if self.interleaved or 4 not in self.ranks or axis not in (1, 2) or any(type(x) is not Normed for x in heads):
            return None
        for normed in heads:
            width = normed.x.shape[-1] // (2 if self.tables == "pairs" else 1)
            if not (normed.fits(cos, axis, width) and normed.fits(sin, axis, width) and cos.shape == sin.shape):
                return None
        if self.tables == "pairs twice":
            cos, sin = cos.chunk(2, -1)[0], sin.chunk(2, -1)[0]
        turned = [normed.turned(cos, sin, axis) for normed in heads]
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
        known, axis = own is rotation.own and len(arguments) == rotation.tensors + 2, rotation.axis
        if options:
            known, axis = known and list(options) == ["unsqueeze_dim"], options.get("unsqueeze_dim", axis)
        if not is_dynamo_compiling() and Normed in map(type, arguments):
            if known and (out := rotation.run_with_norms(arguments, axis)) is not None:
                return out
            arguments = tuple(one.value() if type(one) is Normed else one for one in arguments)
        out = rotation.run(arguments, axis) if known else None
        return own(*arguments, **options) if out is None else out

    return rotate


class AttentionWithRope(NamedTuple):
    own: Any  # the class's forward
    rotations: tuple[tuple[str, Rotation], ...]  # by their global names
    norms: tuple[str, ...]  # the children whose results go straight to a rotation

    @property
    def note(self) -> str:
        return "rope, with its heads' norms in training" if self.norms else "rope"

    def methods(self) -> dict[str, Any]:
        return methods_for(self.norms, call_norm)

    def forward_for(self, base: Any) -> Callable[..., Any]:
        own, namespace = self.own, inspect.unwrap(self.own).__globals__
        names = [name for name, _ in self.rotations]
        for name, rotation in self.rotations:
            namespace[our_name(name)] = _substitute(namespace, name, rotation)
        ours, in_training = with_our_names(own, names), with_our_names(own, [*names, *self.norms])

        def forward(module: Any, *arguments: Any, **options: Any) -> Any:
            if base.forward is not own:
                return base.forward(module, *arguments, **options)
            if not is_training(module):
                return ours(module, *arguments, **options)
            with sharing((*arguments, *options.values())):
                return in_training(module, *arguments, **options)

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
    rotations = []
    for name, parameters in rotary.items():
        function = functions[name]
        origin = getattr(function, "__globals__", {}).get("__name__", function.__module__)
        if can_rename(inner, name, True) and origin == inner.__globals__["__name__"]:
            rotations.append((name, _rotation_like(function, parameters.index("cos"), "unsqueeze_dim" in parameters)))
    if not rotations or not all(rotation for _, rotation in rotations):
        raise Left("its rotary embedding is not that of rope")
    (name, rotation), *others = rotations
    norms = () if others or rotation.interleaved else norms_before(module, name)
    return AttentionWithRope(own, tuple(rotations), norms)
