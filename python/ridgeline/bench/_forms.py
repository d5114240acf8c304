"""How Ridgeline and PyTorch each spell the suites' ops. A function's arguments are the workload's inputs, in order."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _ops
from .._contestants import Case

VARIANTS = ["ridgeline", "torch", "torch_decomposed", "torch_compiled"]
_EPS = 1e-5

Function = Callable[..., Any]


class Forms(NamedTuple):
    ridgeline: Function
    fused: Function
    decomposed: Function | None = None  # from elementary ops, in fp32


def _softmax_decomposed(x: Tensor) -> Tensor:
    z = x.float()
    powers = (z - z.detach().amax(-1, keepdim=True)).exp()
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)


def _rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """torch has no such op. In 16 bits this would round three times, and miss the bound."""
    a, b = x.float().chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


def _rms_norm_fused(x: Tensor, weight: Tensor, residual: Tensor | None = None) -> Tensor:
    return torch.rms_norm(x if residual is None else x + residual, weight.shape, weight, _EPS)


def _rms_norm_decomposed(x: Tensor, weight: Tensor, residual: Tensor | None = None) -> Tensor:
    z = x.float() if residual is None else x.float() + residual
    return (z * (z.square().mean(-1, keepdim=True) + _EPS).rsqrt() * weight).to(x.dtype)


def _fp8_matmul(fast: bool) -> Forms:
    accumulation: Any = "fast" if fast else "exact"
    half = torch.float16
    return Forms(
        lambda a, b, sa, sb: _ops.matmul(a, b, scale_a=sa, scale_b=sb, accumulation=accumulation, out_dtype=half),
        lambda a, b, sa, sb: torch._scaled_mm(a, b, sa, sb, out_dtype=half, use_fast_accum=fast),
        lambda a, b, sa, sb: ((a.half() @ b.half()) * (sa * sb)).half(),
    )


def _torch_matmul_with(switch: str, a: Tensor, b: Tensor) -> Tensor:
    setattr(torch.backends.cuda.matmul, switch, True)
    try:
        return torch.matmul(a, b)
    finally:
        setattr(torch.backends.cuda.matmul, switch, False)


_TF32_MATMUL = Forms(
    lambda a, b: _ops.matmul(a, b, allow_tf32=True), lambda a, b: _torch_matmul_with("allow_tf32", a, b)
)
_FP16_SUMS_MATMUL = Forms(
    lambda a, b: _ops.matmul(a, b, accumulation="fast"),
    lambda a, b: _torch_matmul_with("allow_fp16_accumulation", a, b),
)

# Each variant has one lambda round it, so that none gains by the way in which it is called.
_FORMS = {
    "add": Forms(
        lambda x, y: _ops.add(x, y), lambda x, y: torch.add(x, y), lambda x, y: (x.float() + y.float()).to(x.dtype)
    ),
    "swiglu": Forms(lambda gate, up: _ops.swiglu(gate, up), lambda gate, up: torch.nn.functional.silu(gate) * up),
    "rope": Forms(lambda x, cos, sin: _ops.rope(x, cos, sin), _rope),
    "row_sum": Forms(lambda x: _ops.row_sum(x), lambda x: x.sum(-1, dtype=torch.float32), lambda x: x.float().sum(-1)),
    "softmax": Forms(lambda x: _ops.softmax(x), lambda x: torch.softmax(x, -1), _softmax_decomposed),
    "rms_norm": Forms(
        lambda x, weight, residual=None: _ops.rms_norm(x, weight, eps=_EPS, residual=residual),
        _rms_norm_fused,
        _rms_norm_decomposed,
    ),
    "matmul": Forms(lambda a, b: _ops.matmul(a, b), lambda a, b: torch.matmul(a, b)),
}


def forms_of(case: Case) -> Forms | None:
    """None for a backward pass alone, and for the mixture-of-experts layer."""
    if "scale_a" in case["inputs"]:
        return _fp8_matmul(bool(case["options"].get("fast_accumulation")))
    if case["op"] == "matmul" and case["options"].get("tf32"):
        return _TF32_MATMUL
    if case["op"] == "matmul" and case["options"].get("fast_accumulation"):
        return _FP16_SUMS_MATMUL
    if case["op"] == "matmul" and case["inputs"]["a"][0] == "int8":
        return _FORMS["matmul"]._replace(fused=lambda a, b: torch._int_mm(a, b))
    return _FORMS.get(case["op"].removesuffix("_train"))


def compiled(forms: Forms) -> Function:
    """For one shape, which gives Inductor the most to work with."""
    torch.compiler.reset()
    return torch.compile(forms.fused, fullgraph=True, dynamic=False)


def bind(function: Function, inputs: dict[str, Tensor]) -> Callable[[], Any]:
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
