"""A stand-in for a pre-norm layer in training, whose norms also do the additions of its residual stream."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from .._backend import is_invariant
from .._ops.residual import norm_on_stream
from ._fusing import (
    Outline,
    branches_before,
    call_of,
    counted,
    is_like,
    is_training,
    methods_for,
    other_arguments,
    outline_of,
)
from ._probing import noise, outcome, own_method, probe
from ._rewriting import our_name, with_our_names


class Stream:
    """The placeholder for x + addend. It can only be added to, normed and returned."""

    __iadd__ = None  # the model's own code would write into the caller's tensor

    def __init__(self, x: Any, addend: Any = None) -> None:
        self.x, self.addend = x, addend

    def __add__(self, other: Any) -> "Stream":
        return type(self)(self.value(), value_of(other))

    __radd__ = __add__

    def value(self) -> Any:
        if self.addend is not None:
            self.x, self.addend = self.x + self.addend, None
        return self.x

    def normed(self, child: Module) -> Any:
        # Widening an addend first would cost more than torch's addition. With batch invariance the norm reads the
        # rounded sum, as it does in inference.
        if type(self.x) is not Tensor or is_invariant() or not is_like(self.addend, self.x, self.x.shape):
            self.value()
        call = call_of(child, self.x)
        if call is None:
            return child(self.value())
        out, self.x = norm_on_stream(self.x, self.addend, *call)
        self.addend = None
        return out


def value_of(given: Any) -> Any:
    return given.value() if isinstance(given, Stream) else given


def _call_norm(child: Module, x: Any) -> Any:
    return x.normed(child) if isinstance(x, Stream) else child(x)


def _on_a_stream(function: Any) -> Any:
    def forward(module: Any, *arguments: Any, **options: Any) -> Any:
        if arguments and type(arguments[0]) is Tensor:
            return value_of(function(module, Stream(arguments[0]), *arguments[1:], **options))
        return function(module, *arguments, **options)

    return forward


class PreNormLayer(NamedTuple):
    own: Any  # the class's forward
    norms: tuple[str, ...]
    note: str = "residuals added in its norms, in training"

    def methods(self) -> dict[str, Any]:
        return methods_for(self.norms, _call_norm)

    def forward_for(self, base: Any) -> Callable[..., Any]:
        own, ours = self.own, with_our_names(self.own, list(self.norms), _on_a_stream)

        def forward(module: Any, *arguments: Any, **options: Any) -> Any:
            run = ours if is_training(module) and base.forward is own else base.forward
            return run(module, *arguments, **options)

        return forward


def _branch(*arguments: Any, **options: Any) -> Any:
    """It works in place, which shows any addition that has been put off for too long."""
    given = [*arguments, *options.values()]
    if any(isinstance(one, Stream) for one in given):
        raise TypeError("only a norm may get the stream")
    return next(one for one in given if isinstance(one, Tensor)).mul_(1.5)


@probe
def _keeps_to_its_stream(outline: Outline) -> bool:
    kind, living = counted(Stream)
    normed: list[bool] = []

    def norm(x: Any) -> Any:
        normed.append(isinstance(x, Stream))
        return value_of(x).tanh()

    # Each extent is 2, so that a branch's result also unpacks as a pair.
    x, options = noise(2, 2, 2, 2).detach(), dict.fromkeys(other_arguments(outline.function))
    branches = {name: _branch for name, _ in outline.layers}
    plain_members = branches | dict.fromkeys(outline.norms, Tensor.tanh)
    members = branches | {our_name(name): norm for name in outline.norms}
    ours = with_our_names(outline.function, list(outline.norms))

    def agrees() -> bool:
        right = outline.run(outline.function, plain_members, x.clone(), **options)
        return torch.equal(value_of(outline.run(ours, members, kind(x.clone()), **options)), right)

    return bool(outcome(agrees)) and any(normed) and not living


def pre_norm_layer(module: Module) -> PreNormLayer | None:
    own = outcome(lambda: own_method(type(module), "forward")) if len(module._modules) > 1 else None
    if own is None or not inspect.isfunction(inner := inspect.unwrap(own)) or branches_before(inner):
        return None
    outline = outline_of(module, inner)
    return PreNormLayer(own, outline.norms) if outline.norms and _keeps_to_its_stream(outline) else None
