"""Logits that are not worked out unless something other than a cross-entropy reads them.

They are an ordinary tensor to autograd, and every op on them is right: it has them worked out first. While the model
runs, the few ops that lie between a head and its loss only add to their formula.
"""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from .._probing import FLOATS
from .formula import Formula
from .fusing import fused_loss

_aten = torch.ops.aten
_RESHAPES = _aten.view.default, _aten._unsafe_view.default
_WATCHING = Tensor.register_hook, Tensor.retain_grad, torch.autograd.grad, torch.autograd.backward


class StaleLogits(RuntimeError):
    pass


class _Scope(threading.local):
    in_model = False


scope = _Scope()


@contextlib.contextmanager
def within_model() -> Iterator[None]:
    outer, scope.in_model = scope.in_model, True
    try:
        yield
    finally:
        scope.in_model = outer


class Memory:
    """What a tensor shares with its views."""

    def __init__(self, compute: Callable[[], Tensor]) -> None:
        self.compute = compute  # gives a new, dense tensor
        self.value: Tensor | None = None


class DeferredLogits(Tensor):
    _memory: Memory
    _formula: Formula

    @staticmethod
    def of(layout: Tensor, device: torch.device, memory: Memory, formula: Formula) -> "DeferredLogits":
        """`layout` is a meta tensor."""
        logits: DeferredLogits = Tensor._make_wrapper_subclass(
            DeferredLogits, layout.shape, layout.stride(), layout.storage_offset(), dtype=layout.dtype, device=device
        )
        logits._memory, logits._formula = memory, formula
        return logits

    def _within(self, memory: Tensor) -> Tensor:
        return memory.as_strided(self.shape, self.stride(), self.storage_offset())

    def _recipe(self) -> Callable[[], Tensor]:
        """Works these out afresh, whatever has since been written to them. It keeps no graph alive."""
        compute, layout = self._memory.compute, (self.shape, self.stride(), self.storage_offset())
        return lambda: compute().as_strided(*layout)

    def _value(self) -> Tensor:
        if self._memory.value is None:
            with torch.inference_mode(self.is_inference()):
                self._memory.value = self._memory.compute()
        return self._within(self._memory.value)

    def _view(self, op: Any, arguments: tuple[Any, ...]) -> Any:
        """None unless it only chooses among the tokens."""
        end = self.storage_offset() + self.shape[0] * self.stride(0)
        layout = op(self._within(torch.empty(end + self.numel(), dtype=self.dtype, device="meta")), *arguments)
        if op is _aten.detach.default:
            formula = self._formula
        elif op in _RESHAPES and layout.shape[-1:] == self.shape[-1:]:
            formula = self._formula.selecting(lambda x: x.reshape(*layout.shape[:-1], x.shape[-1]))
        elif op is _aten.slice.Tensor and (layout.shape == self.shape or arguments[0] % self.dim() < self.dim() - 1):
            formula = (
                self._formula if layout.shape == self.shape else self._formula.selecting(lambda x: op(x, *arguments))
            )
        else:
            return None
        return DeferredLogits.of(layout, self.device, self._memory, formula)

    def _formula_after(self, op: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Formula | None:
        formula = self._formula
        other: Any = arguments[0] if len(arguments) == 1 and not options else None
        if op is _aten._to_copy.default:  # as Accelerate widens a model's outputs
            stays = options.get("device", self.device) == self.device and options.get("dtype", self.dtype) in FLOATS
            if stays and (scope.in_model or options.get("dtype") not in (None, self.dtype)):
                return formula if "memory_format" not in options else None
        if not scope.in_model:
            return None
        if op is _aten.clone.default and options.get("memory_format") in (None, torch.contiguous_format):
            return formula
        if op in (_aten.mul.Tensor, _aten.div.Tensor) and type(other) in (int, float) and 0 < other < math.inf:
            return formula.times(other if op is _aten.mul.Tensor else 1 / other)
        if op is _aten.tanh.default and formula.cap is None:
            return formula._replace(cap=1)
        if op is _aten.add.Tensor and _is_pending(other) and (other.shape, other.device) == (self.shape, self.device):
            return (
                Formula(formula.terms + other._formula.terms) if formula.is_sum() and other._formula.is_sum() else None
            )
        return None

    def _deferring(self, op: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """None for an op that needs the values."""
        is_unpacked = op is _aten.detach.default and any(term.uses.is_unwinding for term in self._formula.terms)
        if is_unpacked or (scope.in_model and op in (*_RESHAPES, _aten.slice.Tensor, _aten.detach.default)):
            return self._view(op, arguments)
        formula = self._formula_after(op, arguments, options)
        if formula is None:
            return None

        recipes = [one._recipe() if isinstance(one, DeferredLogits) else one for one in (self, *arguments)]

        def compute() -> Any:
            return op(*(one() if callable(one) else one for one in recipes), **options).contiguous()

        dtype = options.get("dtype") or functools.reduce(
            torch.promote_types, [one.dtype for one in (self, *arguments) if isinstance(one, Tensor)]
        )
        return DeferredLogits.of(
            torch.empty(self.shape, dtype=dtype, device="meta"), self.device, Memory(compute), formula
        )

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_dispatch__(cls, op: Any, types: Any, arguments: tuple[Any, ...] = (), options: Any = None) -> Any:
        options, first = options or {}, arguments[0]
        if torch.Tag.inplace_view in op.tags and op is not _aten.detach_.default and isinstance(first, cls):
            raise NotImplementedError(f"{op} would change the shape of a patched model's logits; clone them first")
        if _is_pending(first) and first.is_inference() == torch.is_inference_mode_enabled():
            # Inference mode leaves ops such as `to` and `reshape` whole.
            result = op.decompose(*arguments, **options) if first.is_inference() else NotImplemented
            if result is NotImplemented:
                result = first._deferring(op, arguments[1:], options)
            if result is not None:
                return result
        arguments, options = tree_map_only(cls, cls._value, (arguments, options))
        return op(*arguments, **options)

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(cls, function: Any, types: Any, arguments: tuple[Any, ...] = (), options: Any = None) -> Any:
        options = options or {}
        if function in _WATCHING:
            _watch(function, arguments, options)
        if function == Tensor.data.__set__ and isinstance(arguments[0], cls):  # type: ignore[attr-defined]
            raise NotImplementedError("the data of a patched model's logits cannot be replaced; clone them first")
        with torch._C.DisableTorchFunctionSubclass():
            loss = None
            if function is torch.nn.functional.cross_entropy and scope.in_model and _is_pending(logits := arguments[0]):
                loss = fused_loss(logits, logits._formula, logits._recipe(), arguments[1], options)
            return function(*arguments, **options) if loss is None else loss

    def __repr__(self, **options: Any) -> str:  # type: ignore[override]
        try:
            return repr(_aten.alias(self))
        except StaleLogits:
            return f"<logits {list(self.shape)} that were not read before the head changed>"


def _through_values(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **options: getattr(_aten.alias(self), name)(*arguments, **options)


# These reach for a tensor's memory without the dispatcher, or can return it as it is.
for _name in (
    *("cpu", "numpy", "tolist", "data_ptr", "storage", "untyped_storage", "share_memory_"),
    *("__array__", "__dlpack__", "__reduce_ex__", "__deepcopy__"),
):
    setattr(DeferredLogits, _name, _through_values(_name))


def _is_pending(tensor: Any) -> bool:
    return isinstance(tensor, DeferredLogits) and tensor._memory.value is None


def _watch(function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    """FSDP hooks every output to learn when the backward pass starts, and needs no gradient for that."""
    hook = getattr(arguments[-1], "func", arguments[-1])
    if function is Tensor.register_hook and str(getattr(hook, "__module__", "")).startswith("torch.distributed."):
        return
    for logits in tree_leaves((arguments, options)):
        for term in logits._formula.terms if isinstance(logits, DeferredLogits) else ():
            term.uses.is_watched = True
