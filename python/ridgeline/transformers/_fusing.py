"""What the stand-ins that fuse a norm with its neighbours in training have in common.

Each runs its class's own forward, and lets a placeholder travel through that code in place of a tensor. A probe first
shows that the code does nothing with the placeholder but what it supports.
"""

import dis
import inspect
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from .._torch.routing import autocast_dtype, is_transformed
from ._layers import Norm, norm
from ._probing import FLOATS, PLAIN, is_intercepted, is_setting, member, outcome
from ._rewriting import can_rename, our_name


def is_training(module: Module) -> bool:
    """Training mode counts without gradients too, since reentrant checkpointing runs a layer both ways."""
    if not (module.training or torch.is_grad_enabled()) or is_dynamo_compiling() or is_transformed():
        return False
    return hasattr(module, "_ridgeline_base")  # something may have kept our forward from before an unpatch


class NormCall(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    eps: float
    offset: float | None  # None for a layer norm


def call_of(child: Any, x: Any) -> NormCall | None:
    """What child(x) would compute. None unless it is a patched norm whose call nothing would miss."""
    kind = type(child)
    found = vars(kind).get("_ridgeline_stand_in")
    if not isinstance(found, Norm) or found.gated or kind.forward is not kind._ridgeline_forward:
        return None
    if kind.__call__ is not Module.__call__ or is_intercepted(child) or not found.snapshot.holds_for(child, 1):
        return None
    if type(x) is not Tensor or x.dtype not in FLOATS or x.is_nested or x.dim() == 0 or not (x.is_cuda or x.is_cpu):
        return None
    if found.offset is None and x.dtype != torch.float32 and autocast_dtype(x) is not None:
        return None
    weight = x.new_ones(x.shape[-1]) if found.weight is None else member(child, found.weight)
    bias = None if found.bias is None else member(child, found.bias)
    fits = all(is_like(one, x, x.shape[-1:]) for one in ((weight,) if bias is None else (weight, bias)))
    return NormCall(weight, bias, found.eps, found.offset) if fits else None


def is_like(tensor: Any, x: Tensor, shape: Any) -> bool:
    if type(tensor) not in PLAIN or tensor.is_nested or tensor.layout != torch.strided:
        return False
    return bool(tensor.dtype == x.dtype and tensor.device == x.device and tensor.shape == shape)


def methods_for(norms: Iterable[str], call: Callable[[Module, Any], Any]) -> dict[str, Any]:
    """What a rewritten forward finds in place of those children. Each runs call(child, x)."""

    def method(name: str) -> Any:
        return lambda module, x: call(getattr(module, name), x)

    return {our_name(name): method(name) for name in norms}


class Outline(NamedTuple):
    """A forward, and the members of its module that it names."""

    function: Any
    settings: tuple[tuple[str, Any], ...]
    norms: tuple[str, ...]
    layers: tuple[tuple[str, int | None], ...]  # the other children, with the width of a projection's result

    def run(self, function: Any, members: dict[str, Any], *arguments: Any, **options: Any) -> Any:
        return function(types.SimpleNamespace(**dict(self.settings), **members), *arguments, **options)


def _is_norm(child: Module) -> bool:
    found = getattr(type(child), "_ridgeline_stand_in", None) or outcome(lambda: norm(child))
    return isinstance(found, Norm) and not found.gated


def outline_of(module: Module, function: Any) -> Outline:
    names = function.__code__.co_names
    children = {name: child for name, child in module._modules.items() if name in names and child is not None}
    norms = [name for name, child in children.items() if _is_norm(child) and can_rename(function, name, False)]
    return Outline(
        function,
        tuple((name, value) for name, value in vars(module).items() if name in names and is_setting(value)),
        tuple(norms),
        tuple((name, getattr(child, "out_features", None)) for name, child in children.items() if name not in norms),
    )


def branches_before(function: Any, name: str | None = None) -> bool:
    """Before its last use of `name`, or anywhere. Without a branch, one probe stands for every call."""
    steps = list(dis.get_instructions(function))
    uses = [i for i, step in enumerate(steps) if step.opcode in dis.hasname and step.argval == name]
    has_handlers = bool(getattr(function.__code__, "co_exceptiontable", None))
    return has_handlers or any(step.opcode in dis.hasjrel + dis.hasjabs for step in steps[: max(uses, default=None)])


def other_arguments(function: Any) -> list[str]:
    """Those after the module and its input."""
    parameters = list(inspect.signature(function).parameters.values())[2:]
    return [one.name for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]


def counted(kind: Any) -> tuple[Any, "weakref.WeakSet[Any]"]:
    """A subclass and its living instances, which show a probe whether the code has kept a placeholder."""
    living: weakref.WeakSet[Any] = weakref.WeakSet()

    def start(self: Any, *arguments: Any) -> None:
        kind.__init__(self, *arguments)
        living.add(self)

    return type(kind.__name__, (kind,), {"__init__": start}), living
