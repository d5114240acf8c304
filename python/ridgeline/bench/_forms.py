"""How Ridgeline and its peers spell matmul and the row ops. A function's arguments are the inputs, in order."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._ops import rows
from .._ops.matmul import matmul
from .._timed import Case, Knob
from ._variants import Function, Variant, Variants, optional, variant_of

_EPS = 1e-5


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
        lambda a, b, sa, sb: matmul(a, b, scale_a=sa, scale_b=sb, accumulation=accumulation, out_dtype=half),
        lambda a, b, sa, sb: torch._scaled_mm(a, b, sa, sb, out_dtype=half, use_fast_accum=fast),
        lambda a, b, sa, sb: ((a.half() @ b.half()) * (sa * sb)).half(),
    )


def _torch_matmul_with(switch: str, a: Tensor, b: Tensor) -> Tensor:
    setattr(torch.backends.cuda.matmul, switch, True)
    try:
        return torch.matmul(a, b)
    finally:
        setattr(torch.backends.cuda.matmul, switch, False)


_TF32_MATMUL = Forms(lambda a, b: matmul(a, b, allow_tf32=True), lambda a, b: _torch_matmul_with("allow_tf32", a, b))
_FP16_SUMS_MATMUL = Forms(
    lambda a, b: matmul(a, b, accumulation="fast"),
    lambda a, b: _torch_matmul_with("allow_fp16_accumulation", a, b),
)

# Each variant has one lambda round it, so that none gains by the way in which it is called.
_FORMS = {
    "add": Forms(
        lambda x, y: rows.add(x, y), lambda x, y: torch.add(x, y), lambda x, y: (x.float() + y.float()).to(x.dtype)
    ),
    "swiglu": Forms(lambda gate, up: rows.swiglu(gate, up), lambda gate, up: torch.nn.functional.silu(gate) * up),
    "rope": Forms(lambda x, cos, sin: rows.rope(x, cos, sin), _rope),
    "row_sum": Forms(lambda x: rows.row_sum(x), lambda x: x.sum(-1, dtype=torch.float32), lambda x: x.float().sum(-1)),
    "softmax": Forms(lambda x: rows.softmax(x), lambda x: torch.softmax(x, -1), _softmax_decomposed),
    "rms_norm": Forms(
        lambda x, weight, residual=None: rows.rms_norm(x, weight, eps=_EPS, residual=residual),
        _rms_norm_fused,
        _rms_norm_decomposed,
    ),
    "matmul": Forms(lambda a, b: matmul(a, b), lambda a, b: torch.matmul(a, b)),
}


_ONLY_IN_CPP = "interleaved", "partial", "weight_offset"


def _forms_of(case: Case) -> Forms | None:
    """None for a case that only the C++ form times, such as a backward pass alone."""
    if case["op"].startswith(("rope", "rms_norm")) and any(map(case["options"].get, _ONLY_IN_CPP)):
        return None
    if "scale_a" in case["inputs"]:
        return _fp8_matmul(bool(case["options"].get("fast_accumulation")))
    if case["op"] == "matmul" and case["options"].get("tf32"):
        return _TF32_MATMUL
    if case["op"] == "matmul" and case["options"].get("fast_accumulation"):
        return _FP16_SUMS_MATMUL
    if case["op"] == "matmul" and case["inputs"]["a"][0] == "int8":
        return _FORMS["matmul"]._replace(fused=lambda a, b: torch._int_mm(a, b))
    return _FORMS.get(case["op"].removesuffix("_train"))


def _compiled(function: Function) -> Variant:
    """For one shape, which gives Inductor the most to work with."""
    torch.compiler.reset()
    return variant_of(torch.compile(function, fullgraph=True, dynamic=False))


def _quack_rows(op: str) -> Variant:
    quack = optional("quack")
    if op == "softmax":
        return variant_of(quack.softmax)
    return variant_of(lambda x, weight, residual=None: quack.rmsnorm(x, weight, residual=residual, eps=_EPS))


def _liger_rows(op: str) -> Variant:
    liger = optional("liger", ".functional")
    knob = Knob({name: name for name in ("nvidia-triton", "nvidia-cutedsl")})

    def rms_norm(x: Tensor, weight: Tensor, residual: Tensor | None = None) -> Any:
        if residual is None:
            return liger.rms_norm(x, weight, _EPS, impl=knob.value)
        return liger.fused_add_rms_norm(x, residual, weight, _EPS, impl=knob.value)[0]

    return variant_of(rms_norm if op == "rms_norm" else lambda x: liger.softmax(x, impl=knob.value), knob)


def _quack_matmul() -> Variant:
    """The harness chooses among its autotuner's candidates, on which the autotuner would spend 10 s a shape."""
    tuner = optional("quack", ".gemm_interface").gemm_tuned
    major, _ = torch.cuda.get_device_capability()
    configs = [candidate.kwargs["config"] for candidate in tuner.configs]
    knob = Knob(
        {
            f"tile {c.tile_m}x{c.tile_n}, cluster {c.cluster_m}x{c.cluster_n}, config {number}": c
            for number, c in enumerate(configs)
            if c.device_capacity == major
        }
    )

    def product(a: Tensor, b: Tensor) -> Tensor:
        out = a.new_empty(a.shape[0], b.shape[1])
        tuner.fn(a, b, out, config=knob.value)
        return out

    return variant_of(product, knob)


def _deepgemm_matmul() -> Variant:
    deep_gemm = optional("deepgemm")
    knob = Knob({"without PDL": False, "with PDL": True})

    def product(a: Tensor, b: Tensor) -> Tensor:
        out = a.new_empty(a.shape[0], b.shape[1])
        deep_gemm.set_pdl(knob.value)
        deep_gemm.bf16_gemm_nt(a, b.T, out, compiled_dims="nk")
        return out

    return variant_of(product, knob)


def variants(case: Case) -> Variants:
    forms = _forms_of(case)
    if forms is None:
        return {}
    named = zip(("ridgeline", "torch", "torch_decomposed"), forms, strict=True)
    found: Variants = {name: functools.partial(variant_of, form) for name, form in named if form is not None}
    found["torch_compiled"] = functools.partial(_compiled, forms.fused)
    op = case["op"].removesuffix("_train")
    if op in ("softmax", "rms_norm"):
        found["quack"] = functools.partial(_quack_rows, op)
        found["liger"] = functools.partial(_liger_rows, op)
    if case["op"] == "matmul" and case["dtype"] in ("fp16", "bf16"):
        found["quack"] = _quack_matmul
    if case["op"] == "matmul" and case["dtype"] == "bf16":
        found["deepgemm"] = _deepgemm_matmul
    return found
