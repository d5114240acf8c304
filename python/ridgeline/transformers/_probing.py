"""Finds out what a module computes, by running its class's code on a dummy and comparing the results with ours.

A snapshot holds all that the code reads of the module, but for the values of its weights. What a probe found stays true
while the snapshot does, so that is checked at each call.
"""

import contextlib
import dis
import functools
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.modules import module as torch_module

from .._backend import backend
from ._recomputation import History, as_in_forward

HALVES = (torch.bfloat16, torch.float16)
FLOATS = (*HALVES, torch.float32)
PLAIN = (Tensor, Parameter)

_interceptions: History = weakref.WeakKeyDictionary()


class Left(Exception):
    """Says why a module stays as it is."""


def member(module: Any, name: str) -> Any:
    """getattr, which takes a microsecond to find a parameter."""
    parameters = module._parameters
    return parameters[name] if name in parameters else getattr(module, name)


def is_intercepted(module: Module) -> bool:
    """Whether a hook or a wrapper would miss a call that bypassed it."""
    own = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    shared = (
        torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )
    return as_in_forward(_interceptions, module, bool(own or shared) or "forward" in module.__dict__)


class Partial(NamedTuple):
    """A functools.partial by its value, since each module has one of its own."""

    func: Any
    args: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]

    def matches(self, other: Any) -> bool:
        """Field by field, as Dynamo can follow it."""
        is_like = isinstance(other, functools.partial) and other.func is self.func
        return is_like and tuple(other.args) == self.args and other.keywords == dict(self.keywords)


def _by_value(value: Any) -> Any:
    return (
        Partial(value.func, value.args, (*value.keywords.items(),)) if isinstance(value, functools.partial) else value
    )


class Snapshot(NamedTuple):
    kind: Any
    methods: tuple[tuple[str, Any], ...]  # from the one that is called
    settings: tuple[tuple[str, Any], ...]
    weights: tuple[tuple[str, tuple[int, ...]], ...]  # with their shapes
    layers: tuple[str, ...]  # children with weights, which a stand-in still calls
    bypassed: tuple[tuple[str, "Snapshot"], ...]  # children without, such as the activation

    def numbers(self) -> list[float]:
        return [float(value) for _, value in self.settings if type(value) in (int, float)]

    def holds_for(self, module: Any, skip: int = 0) -> bool:
        """The first `skip` methods may be wrapped on the instance."""
        for i, (name, function) in enumerate(self.methods):
            if getattr(self.kind, name) is not function or (i >= skip and name in module.__dict__):
                return False
        for name, value in self.settings:
            own = getattr(module, name)
            if not (value.matches(own) if type(value) is Partial else own == value):
                return False
        for name, snapshot in self.bypassed:
            child = getattr(module, name)
            if type(child) is not snapshot.kind or is_intercepted(child) or not snapshot.holds_for(child, 1):
                return False
        return True

    def dummy(self, training: bool = False, **members: Any) -> Any:
        module = object.__new__(self.kind)
        Module.__init__(module)
        children = {name: snapshot.dummy(training) for name, snapshot in self.bypassed}
        for name, value in (dict(self.settings) | children | members).items():
            is_partial = type(value) is Partial
            setattr(
                module,
                name,
                functools.partial(value.func, *value.args, **dict(value.keywords)) if is_partial else value,
            )
        module.training = training
        return module


def is_setting(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(is_setting, value))
    return value is None or isinstance(
        value, bool | int | float | str | torch.dtype | types.FunctionType | types.BuiltinFunctionType
    )


def own_method(kind: type, name: str) -> types.FunctionType:
    """Refuses an override, which may do more than a probe can see."""
    owners = [owner for owner in kind.__mro__ if name in vars(owner) and owner is not Module]
    function = getattr(kind, name, None)
    if not isinstance(function, types.FunctionType) or not owners:
        raise Left(f"its {name} is no plain method")
    origin = function.__globals__.get("__name__", "")
    from_library = origin.startswith(("transformers.", "torch."))
    if not from_library and (len(owners) > 1 or origin != owners[0].__module__):
        raise Left(f"its class's {name} is overridden")
    if any(step.opname in ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF") for step in dis.get_instructions(function)):
        raise Left(f"its {name} changes something")
    return function


def snapshot_of(module: Module, method: str = "forward") -> Snapshot:
    kind = type(module)
    methods = {method: own_method(kind, method)}
    settings: dict[str, Any] = {}
    weights: dict[str, tuple[int, ...]] = {}
    layers: dict[str, None] = {}
    bypassed: dict[str, Snapshot] = {}
    unread = [methods[method].__code__]
    while unread:
        code = unread.pop()
        unread += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
        for name in (*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str))):
            if name in methods or name == "training" or hasattr(Module, name) or not hasattr(module, name):
                continue
            value = getattr(module, name)
            if isinstance(value, types.MethodType):
                methods[name] = own_method(kind, name)
                unread.append(methods[name].__code__)
            elif isinstance(value, Tensor):
                weights[name] = tuple(value.shape)
            elif isinstance(value, Module) and (value._modules or value._parameters or value._buffers):
                layers[name] = None
            elif isinstance(value, Module):
                bypassed[name] = snapshot_of(value)
            elif is_setting(_by_value(value)):
                settings[name] = _by_value(value)
            else:
                raise Left(f"it reads its {name}, which could change what it computes")
    return Snapshot(
        kind, (*methods.items(),), (*settings.items(),), (*weights.items(),), (*layers,), (*bypassed.items(),)
    )


@contextlib.contextmanager
def _laboratory() -> Iterator[None]:
    """Whatever mode the caller is in, and without moving its random numbers on."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.device("cpu"),
        torch.autocast("cpu", enabled=False),
        torch.random.fork_rng(devices=[]),
        backend("auto"),
    ):
        torch.default_generator.manual_seed(0)
        yield


def probe(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of hashable arguments that runs dummies."""

    @functools.cache
    def run(*arguments: Any) -> Any:
        with _laboratory():
            return function(*arguments)

    return run


def noise(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.float32).requires_grad_()


def rows(*shape: int) -> Tensor:
    """From so small that a norm's eps shows, to so large that any clamp does."""
    x = noise(*shape).detach() + 0.5
    sizes = torch.logspace(-7, 4, x.numel() // shape[-1], dtype=torch.float32)
    return (x * sizes.view(*shape[:-1], 1)).requires_grad_()


def outcome(call: Callable[[], Any]) -> Any:
    """None if it raises, as foreign code will on inputs that it was not meant for."""
    try:
        return call()
    except Exception:
        return None


def agree(
    theirs: Callable[[], Any], ours: Callable[[], Any], leaves: Sequence[Tensor], tolerance: float = 1e-3
) -> bool:
    """In their results, and in the gradients of `leaves`."""

    def results(call: Callable[[], Any]) -> list[Tensor]:
        given = call()
        outputs = list(given) if isinstance(given, tuple) else [given]
        waves = [torch.arange(out.numel(), dtype=out.dtype).cos().view(out.shape) for out in outputs]
        return [*outputs, *torch.autograd.grad(outputs, leaves, waves)]

    def close(right: Tensor, got: Tensor) -> bool:
        if right.shape != got.shape or right.dtype != got.dtype:
            return False
        return bool(((got - right).double().norm(dim=-1) <= tolerance * right.double().norm(dim=-1)).all())

    return bool(outcome(lambda: all(close(*pair) for pair in zip(results(theirs), results(ours), strict=True))))
