"""Stand-ins for linear layers, norms and gated MLPs."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module, Parameter

from .. import _native
from .._ops import gated_mlp as _ops
from .._ops.matmul import matmul
from .._ops.rows import geglu, layer_norm, rms_norm, swiglu
from .._torch.routing import autocast_dtype, directly, way_after_autocast
from .._torch.sharding import is_distributed
from .._ways import GENERAL
from ._fp8 import frozen
from ._probing import (
    FLOATS,
    HALVES,
    PLAIN,
    Left,
    Snapshot,
    agree,
    is_intercepted,
    member,
    noise,
    outcome,
    probe,
    rows,
    snapshot_of,
)
from ._quantized import QuantizedLinear
from ._rounding import may_be_rounded, readers, rounded, rounding_norm
from ._shared_input import shared_product


def _takes(x: Any, other: Any) -> bool:
    """Any other subclass, such as a quantised weight, has a meaning that only torch's own ops know."""
    if type(x) in PLAIN and type(other) in PLAIN:
        return bool(
            (other.is_cuda if x.is_cuda else x.is_cpu and other.is_cpu) and not (x.is_nested or other.is_sparse)
        )
    return is_distributed(x) and is_distributed(other)


def _are_alike(x: Any, other: Any) -> bool:
    return _takes(x, other) and other.shape == x.shape and other.dtype == x.dtype


def guarded(base: Any, snapshot: Snapshot, inputs: int, run: Callable[..., Any]) -> Callable[..., Any]:
    """`run` gives None for a call that it cannot take."""

    def forward(module: Any, *arguments: Any, **options: Any) -> Any:
        fits = len(arguments) == inputs and not options and snapshot.holds_for(module, 1)
        out = run(module, *arguments) if fits else None
        return base.forward(module, *arguments, **options) if out is None else out

    return forward


def inputs_of(module: Module) -> int:
    """Those without a default. It is zero for a forward that takes anything else as well."""
    parameters = list(inspect.signature(type(module).forward).parameters.values())[1:]
    plain = all(parameter.kind == parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
    return sum(parameter.default is parameter.empty for parameter in parameters) if plain else 0


@functools.cache
def hopper_cards() -> tuple[int, ...]:
    return tuple(card for card in range(torch.cuda.device_count()) if torch.cuda.get_device_capability(card) == (9, 0))


class Linear(NamedTuple):
    own: Any  # torch's forward
    cards: tuple[int, ...]
    note: str = "matmul"

    def forward_for(self, base: Any) -> Callable[..., Any]:
        own, cards = self.own, self.cards

        def forward(module: Any, input: Tensor) -> Any:
            out = None
            if base.forward is own:
                out = run_linear(input, member(module, "weight"), member(module, "bias"), cards)
            return base.forward(module, input) if out is None else out

        return forward


def run_linear(x: Any, weight: Any, bias: Any, cards: tuple[int, ...]) -> Any:
    """None for a call that it cannot take."""
    if weight.device.index not in cards:
        return None
    if not is_dynamo_compiling() and (out := directly(_native.linear, x, weight, bias)) is not None:
        return out
    if not _takes(x, weight) or x.dim() < 2 or not (bias is None or type(bias) in PLAIN):
        return None
    halves = x.dtype in HALVES and weight.dtype == x.dtype
    if halves and not is_dynamo_compiling() and (out := shared_product(x, weight, bias)) is not None:
        return out
    if halves or (autocast_dtype(x) in HALVES and x.dtype in FLOATS and weight.dtype in FLOATS):
        return matmul(x, weight.t(), bias=bias)
    return None


def linear(module: Module) -> Linear | None:
    if not isinstance(module, torch.nn.Linear) or isinstance(module, QuantizedLinear):
        return None
    own: Any = type(module).forward
    if getattr(own, "__globals__", {}).get("__name__") != torch.nn.Linear.__module__:
        raise Left("its class has a forward of its own")
    if not hopper_cards():
        raise Left("Ridgeline's matmul is known to be faster than torch's only on Hopper")
    return Linear(own, hopper_cards())


class Norm(NamedTuple):
    snapshot: Snapshot
    weight: str | None
    bias: str | None
    offset: float | None  # that is added to the weight; None for a layer norm
    eps: float
    gated: bool  # by the silu of a second input
    widens: bool = False  # whether an fp32 weight makes the result fp32

    @property
    def note(self) -> str:
        return ("layer_norm" if self.offset is None else "rms_norm") + (", swiglu" if self.gated else "")

    def run(self, module: Any, x: Any, gate: Any = None) -> Any:
        if not isinstance(x, Tensor) or x.dtype not in FLOATS or x.dim() == 0:
            return None
        weight = x.new_ones(x.shape[-1]) if self.weight is None else member(module, self.weight)
        bias = None if self.bias is None else member(module, self.bias)
        if weight is None:
            return None
        is_plain = not self.gated and weight.dtype == x.dtype and not is_dynamo_compiling()
        if is_plain and module in readers and bias is None and self.offset is not None:
            out = rounding_norm(module, x, weight, self.eps, self.offset)
            if out is not None:
                return out
        if is_plain and (out := directly(_native.norm, x, weight, bias, None, self.eps, self.offset)) is not None:
            return out
        if not _takes(x, weight) or (weight.dtype != x.dtype and weight.dtype != torch.float32):
            return None
        if weight.shape != x.shape[-1:] or not (bias is None or _are_alike(weight, bias)):
            return None
        if self.gated and not _are_alike(x, gate):
            return None
        if self.offset is None and x.dtype != torch.float32 and autocast_dtype(x) is not None:
            return None  # torch's own layer_norm would widen, and one that is written out would not
        if self.widens and weight.dtype != x.dtype:
            x = x.float()
        if self.offset is None:
            out = layer_norm(x, weight, bias, eps=self.eps)
        else:
            out = rms_norm(x, weight, eps=self.eps, weight_offset=self.offset)
        return swiglu(gate.to(out.dtype), out) if self.gated else out

    def forward_for(self, base: Any) -> Callable[..., Any]:
        return guarded(base, self.snapshot, 1 + self.gated, self.run)


@probe
def _norm_like(snapshot: Snapshot, gated: bool) -> Norm | None:
    shapes = [shape for _, shape in snapshot.weights] + [
        value for _, value in snapshot.settings if type(value) is tuple
    ]
    width = next((shape[0] for shape in shapes if len(shape) == 1 and type(shape[0]) is int and shape[0] > 0), 48)
    weights = {name: Parameter(noise(width)) for name, _ in snapshot.weights}

    def agrees(norm: Norm, shape: tuple[int, ...], training: bool) -> bool:
        module = snapshot.dummy(training, **weights)
        inputs = [rows(*shape, width), noise(*shape, width)][: 1 + gated]
        return agree(lambda: module.forward(*inputs), lambda: norm.run(module, *inputs), [*inputs, *weights.values()])

    def dtype_of(weight_dtype: torch.dtype) -> Any:
        module = snapshot.dummy(False, **{key: Parameter(weight.to(weight_dtype)) for key, weight in weights.items()})
        return outcome(lambda: module.forward(*[noise(3, width).bfloat16()] * (1 + gated)).dtype)

    offsets = (None,) if len(weights) == 2 else (0.0, 1.0, None)
    numbers = *snapshot.numbers(), 1e-5  # torch's default, which some write into their code
    for names, eps, offset in itertools.product(itertools.permutations(weights), numbers, offsets):
        weight, bias = (*names, None, None)[:2]
        norm = Norm(snapshot, weight, bias, offset, eps, gated)
        if all(agrees(norm, *case) for case in (((12,), False), ((3, 4), True), ((2, 3, 2), False))):
            mixed = dtype_of(torch.float32)
            known = dtype_of(torch.bfloat16) == torch.bfloat16 and mixed is not None
            return norm._replace(widens=mixed == torch.float32) if known else None
    return None


def norm(module: Module) -> Norm | None:
    shapes = [parameter.shape for parameter in module.parameters(recurse=False)]
    if module._modules or [len(shape) for shape in shapes] not in ([], [1], [1, 1]) or inputs_of(module) not in (1, 2):
        return None
    found = None
    try:
        snapshot = snapshot_of(module)
        if [len(shape) for _, shape in snapshot.weights] in ([], [1], [1, 1]):
            found = _norm_like(snapshot, inputs_of(module) == 2)
    except Left:
        if shapes:
            raise
    if found is None and shapes:
        raise Left("its maths is not that of rms_norm or layer_norm")
    return found


FUSED_TOKENS = 1024


def _is_bare_linear(layer: Any) -> bool:
    is_ours = vars(type(layer)).get("_ridgeline_base") is torch.nn.Linear
    is_torchs = torch.nn.Linear.forward.__module__ == torch.nn.Linear.__module__
    return is_ours and is_torchs and not is_intercepted(layer) and member(layer, "bias") is None


class GatedMlp(NamedTuple):
    snapshot: Snapshot
    first: tuple[str, ...]  # the layers that read the input, in the order of their calls; one gives both halves
    gate: int  # which of the two it is
    last: str
    approximate: Any  # geglu's, or None for swiglu

    @property
    def note(self) -> str:
        return "swiglu" if self.approximate is None else "geglu"

    def _fused(self, module: Any, x: Any) -> Any:
        """None unless it has enough tokens for the GEMMs to hide the gate."""
        if (
            type(x) is not Tensor
            or is_dynamo_compiling()
            or x.dim() < 2
            or x.is_nested
            or x.numel() < FUSED_TOKENS * x.shape[-1]
        ):
            return None
        order = self.first[::-1] if self.gate else self.first
        layers = [getattr(module, name) for name in (self.last, *order)]
        if self.approximate is not None or self.gate == len(order) or not all(map(_is_bare_linear, layers)):
            return None
        tensors = [x, *(member(layer, "weight") for layer in layers)]
        if x.device.index not in hopper_cards() or way_after_autocast(*tensors) == GENERAL:
            return None
        dtype = autocast_dtype(x) or x.dtype
        dtypes = FLOATS if autocast_dtype(x) else (dtype,)
        hidden = tensors[1].shape[-1]
        shapes = [(x.shape[-1], hidden), *[(2 * hidden // len(order), x.shape[-1])] * len(order)]
        fits = dtype in HALVES and hidden > 0 and [one.shape for one in tensors[1:]] == shapes
        if not fits or any(one.dtype not in dtypes or one.device != x.device for one in tensors):
            return None
        return _ops.gated_mlp(*(one.to(dtype) for one in tensors))

    def _in_fp8(self, module: Any, x: Any) -> Any:
        """None unless the layers would each round their tokens to fp8, and no gradient is needed."""
        if is_dynamo_compiling() or self.approximate is not None or len(self.first) != 2:
            return None
        tensors: list[Tensor] = []
        for name in self.first[self.gate], self.first[1 - self.gate], self.last:
            layer = module._modules.get(name)
            if type(layer) is not QuantizedLinear or is_intercepted(layer) or member(layer, "bias") is not None:
                return None
            tensors += frozen(layer, "weight")
        takes = may_be_rounded(x) and tensors[0].is_floating_point()
        return directly(_native.fp8_mlp, x, *rounded(x), *tensors) if takes else None

    def run(self, module: Any, x: Any) -> Any:
        if (out := self._fused(module, x)) is not None or (out := self._in_fp8(module, x)) is not None:
            return out
        parts = [getattr(module, name)(x) for name in self.first]
        if len(parts) == 1:
            parts = parts[0].chunk(2, -1)
        gate, up = parts[self.gate], parts[1 - self.gate]
        fits = _are_alike(gate, up) and gate.dtype in FLOATS
        if self.approximate is None:
            hidden = swiglu(gate, up) if fits else torch.nn.functional.silu(gate) * up
        elif fits:
            hidden = geglu(gate, up, approximate=self.approximate)
        else:
            hidden = torch.nn.functional.gelu(gate, approximate=self.approximate) * up
        return getattr(module, self.last)(hidden)

    def forward_for(self, base: Any) -> Callable[..., Any]:
        return guarded(base, self.snapshot, 1, self.run)


@probe
def _mlp_like(snapshot: Snapshot) -> GatedMlp | None:
    def agrees(mlp: GatedMlp, shape: tuple[int, ...], training: bool) -> bool:
        calls: list[str] = []

        def layer(name: str, inputs: int, outputs: int) -> Callable[[Tensor], Tensor]:
            weight = noise(inputs, outputs)
            return lambda x: calls.append(name) or x @ weight  # type: ignore[func-returns-value]

        layers = {name: layer(name, 8, 32 // len(mlp.first)) for name in mlp.first}
        module, x = snapshot.dummy(training, **layers, **{mlp.last: layer(mlp.last, 16, 8)}), rows(*shape, 8)
        tolerance = 1e-3 if mlp.approximate is None else 5e-5  # the two forms of gelu are very close
        same = agree(lambda: module.forward(x), lambda: mlp.run(module, x), [x], tolerance)
        return same and calls == [*mlp.first, mlp.last] * 2

    orders = itertools.permutations(snapshot.layers)
    for approximate, (*first, last), gate in itertools.product((None, "tanh", "none"), orders, (0, 1)):
        mlp = GatedMlp(snapshot, tuple(first), gate, last, approximate)
        if agrees(mlp, (45,), False) and agrees(mlp, (3, 4), True):
            return mlp
    return None


def gated_mlp(module: Module) -> GatedMlp | None:
    def is_projection(child: Any) -> bool:
        return hasattr(child, "in_features")  # so are adapters and quantised layers

    layers = [
        child for child in module.children() if next(child.parameters(), None) is not None or is_projection(child)
    ]
    if len(layers) not in (2, 3) or not all(map(is_projection, layers)) or inputs_of(module) != 1:
        return None
    snapshot = snapshot_of(module)
    found: GatedMlp | None = _mlp_like(snapshot) if len(snapshot.layers) in (2, 3) and not snapshot.weights else None
    if found is None:
        raise Left("its maths is not that of swiglu or geglu")
    return found
