"""Logits that are not worked out unless something other than a cross-entropy reads them.

They are an ordinary tensor to autograd, and every op on them is right: it has them worked out first. While the model
runs, the few ops that lie between a head and its loss only add to their formula.
"""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .._ops.cross_entropy import linear_cross_entropy
from .._ops.rows import row_sum
from .._torch.routing import autocast_dtype
from ._probing import FLOATS

_aten = torch.ops.aten
_RESHAPES = _aten.view.default, _aten._unsafe_view.default
_STALE = (
    "the head's weight or input has changed since these logits were promised. A patched model that is given labels"
    " works its logits out only when they are read, so read them before the optimiser's step, with"
    " outputs.logits.detach()"
)

Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]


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


class _Term(NamedTuple):
    x: Tensor
    weight: Tensor
    bias: Tensor | None
    scale: float = 1


class _Formula(NamedTuple):
    """The sum of the terms, or `cap` times its tanh."""

    terms: tuple[_Term, ...]
    cap: float | None = None
    selections: tuple[Callable[[Tensor], Tensor], ...] = ()  # of rows, to be applied to each x

    def times(self, factor: float) -> "_Formula":
        if self.cap is not None:
            return self._replace(cap=self.cap * factor)
        return self._replace(terms=tuple(term._replace(scale=term.scale * factor) for term in self.terms))

    def selecting(self, selection: Callable[[Tensor], Tensor]) -> "_Formula":
        return self._replace(selections=(*self.selections, selection))

    def loss(self, target: Tensor, **options: Any) -> Tensor:
        dtype, rows, biases = self.terms[0].x.dtype, [], []
        for x, _, bias, scale in self.terms:
            factor = scale * (self.cap or 1)  # the op divides by its cap
            selected = functools.reduce(lambda tensor, selection: selection(tensor), self.selections, x)
            rows.append((selected if math.isclose(factor, 1) else selected * factor).to(dtype))
            biases += [] if bias is None else [bias if math.isclose(factor, 1) else bias * factor]
        weight, *others = (term.weight.to(dtype) for term in self.terms)
        return linear_cross_entropy(
            rows[0],
            weight,
            target,
            bias=functools.reduce(torch.add, biases) if biases else None,
            low_rank=(torch.cat(rows[1:], -1), torch.cat(others, -1)) if others else None,
            softcap=self.cap,
            allow_tf32=torch.backends.cuda.matmul.fp32_precision == "tf32",
            **options,
        )


class _Memory:
    """What a tensor shares with its views."""

    def __init__(self, compute: Callable[[], Tensor]) -> None:
        self.compute = compute  # gives a new, dense tensor
        self.value: Tensor | None = None


class DeferredLogits(Tensor):
    _memory: _Memory
    _formula: _Formula

    @staticmethod
    def of(layout: Tensor, device: torch.device, memory: _Memory, formula: _Formula) -> "DeferredLogits":
        """`layout` is a meta tensor."""
        logits: DeferredLogits = Tensor._make_wrapper_subclass(
            DeferredLogits, layout.shape, layout.stride(), layout.storage_offset(), dtype=layout.dtype, device=device
        )
        logits._memory, logits._formula = memory, formula
        return logits

    def _within(self, memory: Tensor) -> Tensor:
        return memory.as_strided(self.shape, self.stride(), self.storage_offset())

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

    def _formula_after(self, op: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> _Formula | None:
        formula, other = self._formula, arguments[0] if len(arguments) == 1 and not options else None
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
            both = formula, other._formula
            if all(one == _Formula(one.terms) for one in both):
                return _Formula(formula.terms + other._formula.terms)
        return None

    def _deferring(self, op: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """None for an op that needs the values."""
        if scope.in_model and op in (*_RESHAPES, _aten.slice.Tensor, _aten.detach.default):
            return self._view(op, arguments)
        formula = self._formula_after(op, arguments, options)
        if formula is None:
            return None

        def compute() -> Any:
            fresh = tree_map_only(DeferredLogits, lambda one: one._within(one._memory.compute()), (self, *arguments))
            return op(*fresh, **options).contiguous()

        dtype = options.get("dtype") or functools.reduce(
            torch.promote_types, [one.dtype for one in (self, *arguments) if isinstance(one, Tensor)]
        )
        return DeferredLogits.of(
            torch.empty(self.shape, dtype=dtype, device="meta"), self.device, _Memory(compute), formula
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
        with torch._C.DisableTorchFunctionSubclass():
            loss = _fused_loss(*arguments, **options) if function is torch.nn.functional.cross_entropy else None
            return function(*arguments, **(options or {})) if loss is None else loss


def _through_values(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **options: getattr(_aten.alias(self), name)(*arguments, **options)


# These reach for a tensor's memory without the dispatcher.
for _name in (
    *("numpy", "tolist", "data_ptr", "storage", "untyped_storage", "share_memory_"),
    *("__array__", "__dlpack__", "__reduce_ex__", "__deepcopy__", "__repr__"),
):
    setattr(DeferredLogits, _name, _through_values(_name))


def _is_pending(tensor: Any) -> bool:
    return isinstance(tensor, DeferredLogits) and tensor._memory.value is None


def _fused_loss(logits: Any, target: Tensor, **options: Any) -> Tensor | None:
    """None for a call of torch's cross_entropy that our op cannot take."""
    if not scope.in_model or not _is_pending(logits) or logits.dim() != 2 or target.shape != logits.shape[:1]:
        return None
    if any(options.pop(name, None) is not None for name in ("weight", "size_average", "reduce")):
        return None
    if type(target) is not Tensor or target.dtype != torch.int64 or target.device != logits.device:
        return None
    dtype = logits.dtype if autocast_dtype(logits) is None else torch.float32
    with (
        torch.set_grad_enabled(torch.is_grad_enabled() and logits.requires_grad),
        torch.autocast(logits.device.type, enabled=False),
    ):
        loss: Tensor = logits._formula.loss(target, **options).to(dtype)
    return loss


def _version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _promise(product: Product, term: _Term, is_shared: bool) -> Callable[[], Tensor]:
    """Fused optimisers and writes through `.data` count no version, so a shared weight's sums are kept too."""
    x, weight = term.x.detach(), term.weight.detach()
    bias = None if term.bias is None else term.bias.detach().clone()
    versions, sums = (_version_of(x), _version_of(weight)), row_sum(weight) if is_shared else None

    def compute() -> Tensor:
        if versions != (_version_of(x), _version_of(weight)) or weight.untyped_storage().size() == 0:
            raise RuntimeError(_STALE)
        if sums is not None and not torch.equal(sums.view(torch.int32), row_sum(weight).view(torch.int32)):
            raise RuntimeError(_STALE)
        with torch.autocast(x.device.type, enabled=False):
            return product(x, weight, bias).contiguous()

    return compute


class _DeferredLinear(torch.autograd.Function):
    """Its backward pass runs only for a caller who reads the logits."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, product: Product, is_shared: bool) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.product, term = product, _Term(x, weight, bias)
        layout = torch.empty(*x.shape[:-1], len(weight), dtype=x.dtype, device="meta")
        return DeferredLogits.of(layout, x.device, _Memory(_promise(product, term, is_shared)), _Formula((term,)))

    @staticmethod
    def backward(ctx: Any, dlogits: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        need_x, need_weight, need_bias = ctx.needs_input_grad[:3]
        rows = dlogits.flatten(0, -2)
        return (
            ctx.product(dlogits, weight.t(), None) if need_x else None,
            ctx.product(rows.t(), x.flatten(0, -2).t(), None) if need_weight else None,
            rows.sum(0) if need_bias else None,
            None,
            None,
        )


def deferred_linear(x: Tensor, weight: Tensor, bias: Tensor | None, product: Product, is_shared: bool) -> Tensor:
    """product(x, weight, bias), for tensors of one dtype. A weight is shared if anything else can write to it."""
    logits: Tensor = _DeferredLinear.apply(x, weight, bias, product, is_shared)  # type: ignore[no-untyped-call]
    return logits
