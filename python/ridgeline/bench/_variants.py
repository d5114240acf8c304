"""What a variant of a case is made of, and the peers that are timed only where they are installed."""

import functools
import importlib
import importlib.metadata
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._timed import Knob

Inputs = dict[str, Tensor]
Call = Callable[[], Any]
Function = Callable[..., Any]

OPTIONAL = {
    "fa4": "flash_attn.cute",
    "quack": "quack",
    "deepgemm": "deep_gemm",
    "sonic": "sonicmoe",
    "liger": "liger_kernel",
}


class Variant(NamedTuple):
    bind: Callable[[Inputs], Call]  # whatever this does for one copy of the inputs is not timed
    knob: Knob | None = None
    note: str = ""
    synchronises: bool = False  # with the host, so that no graph can hold it


# By name. One that raises when it is made is recorded as skipped.
Variants = dict[str, Callable[[], Variant]]


@functools.cache
def _import(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except Exception as error:  # a package built for another torch or card fails in any way, and slowly
        return error


def optional(peer: str, submodule: str = "") -> Any:
    """The peer's module."""
    module = _import(OPTIONAL[peer] + submodule)
    if isinstance(module, Exception):
        raise ImportError(f"{OPTIONAL[peer]} cannot be imported: {module}")
    return module


@functools.cache
def version_of(module: str) -> str:
    """Of each distribution that provides it, since some are published under several names."""
    names = set(importlib.metadata.packages_distributions().get(module.partition(".")[0], ()))
    return ", ".join(f"{importlib.metadata.version(name)} ({name})" for name in sorted(names)) or "unknown"


def bind(function: Function, inputs: Inputs) -> Call:
    """Given dy, the call returns the output and then the gradients of all inputs but the residual, which shares x's."""
    dy = inputs.get("dy")
    if dy is None:
        return functools.partial(function, *inputs.values())
    leaves = {name: tensor.detach().requires_grad_() for name, tensor in inputs.items() if tensor is not dy}
    arguments = tuple(leaves.values())
    checked = len(leaves) - ("residual" in leaves)

    def train() -> tuple[Tensor, ...]:
        out = function(*arguments)
        return out, *torch.autograd.grad(out, arguments, dy)[:checked]

    return train


def variant_of(function: Function, knob: Knob | None = None, note: str = "") -> Variant:
    """For a function whose arguments are the inputs, in order."""
    return Variant(functools.partial(bind, function), knob, note)
