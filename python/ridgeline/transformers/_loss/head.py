"""A stand-in for a model with a linear head, which defers that product in the calls that have labels."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Linear, Module
from transformers.integrations.fsdp import is_fsdp_managed_module

from ..._torch.routing import autocast_dtype, cast, is_transformed
from .._layers import hopper_cards, run_linear
from .._probing import FLOATS, PLAIN, is_intercepted
from .logits import scope, within_model
from .product import deferred_linear


def _own_class(module: Module) -> Any:
    return getattr(type(module), "_ridgeline_base", type(module))


def _is_plain(module: Module) -> bool:
    """A hook or a wrapper may take a weight away once its layer has run, as sharding and offloading do."""
    known = _own_class(module).forward.__module__.startswith(("torch.nn.", "peft."))
    return known and not is_intercepted(module) and "forward" not in vars(module)


def _layers_of(model: Any) -> list[Linear]:
    """Those that give logits: the head, or its base layer and the last of each adapter."""
    head = model.get_output_embeddings()
    if not any(child is head for child in model.children()) or not all(map(_is_plain, head.modules())):
        return []
    layers = [one for one in head.modules() if _own_class(one).forward is Linear.forward]
    return [layer for layer in layers if layer.out_features == layers[0].out_features]


def _product(cards: tuple[int, ...], x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    out = run_linear(x, weight, bias, cards)
    return torch.nn.functional.linear(x, weight, bias) if out is None else out


def _defer(layer: Linear, is_sharded: bool, input: Tensor) -> Any:
    given = [input, layer.weight, *(() if layer.bias is None else (layer.bias,))]
    if is_dynamo_compiling() or not scope.in_model or is_transformed() or any(type(one) not in PLAIN for one in given):
        return type(layer).forward(layer, input)
    dtype = autocast_dtype(input)
    x, weight, *bias = tensors = [one if dtype is None else cast(one, dtype) for one in given]
    alike = all((one.dtype, one.device, one.layout) == (x.dtype, x.device, torch.strided) for one in tensors)
    fits = not x.is_nested and x.dim() > 1 and x.shape[-1:] == weight.shape[1:] and x.numel() * weight.numel() > 0
    if not (alike and fits and x.dtype in FLOATS and (x.is_cuda or x.is_cpu)):
        return type(layer).forward(layer, input)
    if is_sharded and weight is given[1]:  # FSDP may free it before the caller reads the logits
        weight = weight.clone()
    product = functools.partial(_product, hopper_cards() if hasattr(layer, "_ridgeline_base") else ())
    return deferred_linear(x, weight, bias[0] if bias else None, product, weight is given[1])


@contextlib.contextmanager
def _deferring(model: Any) -> Iterator[None]:
    """Adapters come and go after a patch, so each call finds its layers, and leaves nothing on them."""
    with contextlib.ExitStack() as afterwards:
        for layer in _layers_of(model):
            vars(layer)["forward"] = functools.partial(_defer, layer, is_fsdp_managed_module(model))
            afterwards.callback(vars(layer).pop, "forward", None)
        afterwards.enter_context(within_model())
        yield


class FusedLoss(NamedTuple):
    place: int  # of the labels among the arguments
    note: str = "linear_cross_entropy"

    def forward_for(self, base: Any) -> Callable[..., Any]:
        place = self.place

        def forward(module: Any, *arguments: Any, **options: Any) -> Any:
            labels = arguments[place] if place < len(arguments) else options.get("labels")
            if is_dynamo_compiling() or labels is None:
                return base.forward(module, *arguments, **options)
            with _deferring(module):
                return base.forward(module, *arguments, **options)

        return forward


def fused_loss(module: Any) -> FusedLoss | None:
    names = list(inspect.signature(type(module).forward).parameters)[1:]
    has_head = "labels" in names and any(child is module.get_output_embeddings() for child in module.children())
    return FusedLoss(names.index("labels")) if has_head else None
