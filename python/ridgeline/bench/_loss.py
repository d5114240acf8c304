"""How Ridgeline and its peers spell the mean cross-entropy. A call gives the gradients of all but the target."""

import functools

import torch
from torch import Tensor
from torch.nn import functional

from .._ops.cross_entropy import cross_entropy, linear_cross_entropy
from .._timed import Case, Knob
from ._variants import Call, Function, Inputs, Variant, Variants, optional

OPS = "cross_entropy_train", "linear_cross_entropy_train"


def _bind(loss: Function, inputs: Inputs) -> Call:
    target = inputs["target"].long()
    given = (tensor for name, tensor in inputs.items() if name not in ("target", "dlosses"))
    leaves = [tensor.detach().requires_grad_() for tensor in given]
    return lambda: torch.autograd.grad(loss(*leaves, target), leaves)


def _variant(loss: Function) -> Variant:
    return Variant(functools.partial(_bind, loss))


def _of_logits(logits: Tensor, target: Tensor) -> Tensor:
    """In fp32, as Transformers does it."""
    return functional.cross_entropy(logits.float(), target)


def _of_head(x: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return _of_logits(functional.linear(x, weight), target)


def _compiled(loss: Function) -> Variant:
    torch.compiler.reset()
    return _variant(torch.compile(loss, fullgraph=True, dynamic=False))


def _liger(is_linear: bool) -> Variant:
    if not is_linear:
        raise NotImplementedError("it overwrites the logits, so its calls cannot be repeated")
    loss = optional("liger", ".transformers.functional").liger_fused_linear_cross_entropy
    knob = Knob({"the weight's gradient summed in fp32": torch.float32, "in its own dtype": None})
    return _variant(lambda *tensors: loss(*tensors, accum_dtype=knob.value))._replace(knob=knob)


def _quack(is_linear: bool) -> Variant:
    loss = optional("quack").cross_entropy
    return _variant((lambda x, weight, target: loss(functional.linear(x, weight), target)) if is_linear else loss)


def variants(case: Case) -> Variants:
    is_linear = case["op"].startswith("linear")
    theirs: Function = _of_head if is_linear else _of_logits
    return {
        "ridgeline": functools.partial(_variant, linear_cross_entropy if is_linear else cross_entropy),
        "torch": functools.partial(_variant, theirs),
        "torch_compiled": functools.partial(_compiled, theirs),
        "liger": functools.partial(_liger, is_linear),
        "quack": functools.partial(_quack, is_linear),
    }
