"""Gives a module another forward, by changing its class to a subclass.

Nothing is bound to the instance, so copies and replicas compute with their own weights. A stand-in leaves to the
class's own forward any call that it cannot take, and every call once that forward has been overridden.
"""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from torch.nn import Module
from torch.nn.utils import parametrize
from transformers import PreTrainedModel

from . import _layers, _lora, _residual, _rope, _router
from ._loss import head
from ._probing import Left


class StandIn(Protocol):
    """Modules with equal ones share a class. One that has `methods()` gives that class those too."""

    def __hash__(self) -> int: ...

    @property
    def note(self) -> str: ...

    def forward_for(self, base: Any) -> Callable[..., Any]: ...


_RECOGNISERS = (
    _layers.linear,
    _lora.lora,
    _rope.attention_with_rope,
    _layers.norm,
    _layers.gated_mlp,
    _router.router,
    _residual.pre_norm_layer,
)


def _recognise(module: Module) -> StandIn | None:
    """None for a module that is nothing like our ops, and Left for one that nearly is."""
    if isinstance(module, PreTrainedModel):
        return head.fused_loss(module)
    for recognise in _RECOGNISERS:
        if stand_in := recognise(module):
            return stand_in
    return None


def _reduce(module: Any, protocol: int) -> Any:
    return _unfinished, (_original(module.__class__),), module.__getstate__()


@functools.cache
def _class_for(base: Any, stand_in: StandIn) -> type:
    forward: Any = stand_in.forward_for(base)
    forward.__signature__, forward.__doc__ = inspect.signature(base.forward), base.forward.__doc__
    members = {"forward": forward, "_ridgeline_base": base, "__reduce_ex__": _reduce}
    members |= {"_ridgeline_stand_in": stand_in, "_ridgeline_forward": forward, **getattr(stand_in, "methods", dict)()}
    if issubclass(base, PreTrainedModel):  # Transformers looks a model's source and settings up by these
        members |= {"__module__": base.__module__, "__qualname__": base.__qualname__}
    return type(base.__name__, (base,), members)


def _unfinished(base: Any) -> Any:
    """A copy or an unpickled module is recognised afresh, since its class or its machine may have changed."""
    return object.__new__(_unfinished_class(base))


@functools.cache
def _unfinished_class(base: Any) -> type:
    def finish(module: Any, state: Any) -> None:
        module.__class__ = base
        module.__setstate__(state)
        with contextlib.suppress(Left):
            replace(module)

    return type(base.__name__, (base,), {"__setstate__": finish})


def _is_checkpointing(forward: Any, inherited: Any) -> bool:
    """Newer Transformers wrap the forward of each subclass of a layer, and will do so again for a new one."""
    origin = getattr(forward, "__globals__", {}).get("__name__", "")
    return origin.startswith("transformers.") and getattr(forward, "__wrapped__", None) is inherited


@functools.cache
def _original(kind: Any) -> Any:
    """FSDP and parametrisations put classes of their own on top of ours."""
    if "_ridgeline_base" in vars(kind):
        return kind._ridgeline_base
    if not hasattr(kind, "_ridgeline_base"):
        return kind
    members = dict(vars(kind))
    if _is_checkpointing(members.get("forward"), super(kind, kind).forward):
        del members["forward"]
    return type(kind.__name__, tuple(map(_original, kind.__bases__)), members)


def _holders(module: Module) -> Iterator[tuple[Any, Callable[[Any], None]]]:
    """Where a wrapper on the instance may keep the method that it calls, each with the way to change it."""
    for name, value in vars(module).items():  # as Accelerate does
        yield value, functools.partial(vars(module).__setitem__, name)
    wrappers = [vars(module).get("forward")]
    for wrapper in wrappers:  # as tensor parallelism does
        for cell in getattr(wrapper, "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # it is empty
                yield cell.cell_contents, functools.partial(setattr, cell, "cell_contents")
                if isinstance(cell.cell_contents, types.FunctionType) and cell.cell_contents not in wrappers:
                    wrappers.append(cell.cell_contents)


def _own_forwards(module: Module) -> list[Callable[[Any], None]]:
    own = types.MethodType(type(module).forward, module)
    return [change for value, change in _holders(module) if isinstance(value, types.MethodType) and value == own]


def _change_class(module: Module, kind: Any) -> None:
    changes = _own_forwards(module)
    module.__class__ = kind
    for change in changes:
        change(types.MethodType(kind.forward, module))


def replace(module: Any) -> str | None:
    """What the module now runs."""
    if hasattr(type(module), "_ridgeline_base"):
        raise Left("it is already patched")
    stand_in = _recognise(module)
    if stand_in is None:
        return None
    if "_kernel_repo" in vars(module):
        raise Left("it runs a kernel from the Hub; load the model with use_kernels=False")
    if "forward" in vars(module) and not _own_forwards(module):
        raise Left("something has already replaced its forward")
    if parametrize.is_parametrized(module):
        raise Left("its weights are parametrised")
    _change_class(module, _class_for(module.__class__, stand_in))
    return stand_in.note


def restore(module: Any) -> None:
    if hasattr(type(module), "_ridgeline_base"):
        _change_class(module, _original(module.__class__))
