"""Takes the place of torch's cross_entropy on deferred logits, where that changes no gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ..._torch.routing import autocast_dtype, tracked
from ..._ways import refuse_gradient
from .formula import Formula, Uses

_PRODUCT = "_DeferredLinearBackward"
_KNOWN_NODES = "Add", "Clone", "Div", "Mul", "Slice", "Tanh", "ToCopy", "UnsafeView", "View"


def _products_behind(node: Any) -> float:
    """How many ways autograd has to a deferred product. It is NaN if one leads through an op that no formula has."""
    if node is None or node.name() == _PRODUCT:
        return node is not None
    if node.name().rstrip("01").removesuffix("Backward") not in _KNOWN_NODES:
        return torch.nan
    return sum(_products_behind(before) for before, _ in node.next_functions)


_final_gradient = tracked(
    "cross_entropy_backward",
    lambda _, unfused, dloss, link: unfused(dloss),
    refuse_gradient("cross_entropy: second derivatives are not supported"),
)


class _EitherWay(torch.autograd.Function):
    """The loss's gradient goes to the fused op, or to the logits if by then something watches theirs."""

    @staticmethod
    def forward(
        ctx: Any, loss: Tensor, logits: Tensor, uses: list[Uses], unfused: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        ctx.set_materialize_grads(False)
        ctx.uses, ctx.unfused = uses, unfused
        link = loss.new_empty(0)  # leads a second derivative back to the logits, without keeping them
        ctx.save_for_backward(link)
        return loss.clone(), link

    @staticmethod
    def backward(ctx: Any, dloss: Tensor | None, dlink: None) -> tuple[Tensor | None, ...]:
        if dloss is not None and any(uses.is_watched for uses in ctx.uses):
            if ctx.unfused is None:
                raise RuntimeError("ask for the gradient of a patched model's logits before the first backward pass")
            return None, _final_gradient(ctx.unfused, dloss, *ctx.saved_tensors), None, None
        ctx.unfused = None  # which may hold a copy of the weight
        for uses in ctx.uses:
            uses.is_unwinding = True
        return dloss, None, None, None


def fused_loss(
    logits: Tensor, formula: Formula, compute: Callable[[], Tensor], target: Any, options: dict[str, Any]
) -> Any:
    """None for a call that our op cannot take. `compute` gives the logits' values."""
    options, uses = dict(options), [term.uses for term in formula.terms]
    if any(options.pop(name, None) is not None for name in ("weight", "size_average", "reduce")):
        return None
    if type(target) is not Tensor or target.dtype != torch.int64 or target.device != logits.device:
        return None
    if logits.dim() != 2 or target.shape != logits.shape[:1] or any(one.is_watched for one in uses):
        return None
    is_tracked = torch.is_grad_enabled() and logits.requires_grad
    if is_tracked and _products_behind(logits.grad_fn) != sum(term.requires_grad for term in formula.terms):
        return None  # as when a term is detached
    dtype = logits.dtype if autocast_dtype(logits) is None else torch.float32

    @torch.enable_grad()
    def unfused(dloss: Tensor) -> Tensor:
        values = compute().requires_grad_()
        return torch.autograd.grad(cross_entropy(values.to(dtype), target, **options), values, dloss)[0]

    with torch.set_grad_enabled(is_tracked), torch.autocast(logits.device.type, enabled=False):
        loss = formula.loss(target, **options).to(dtype)
    return _EitherWay.apply(loss, logits, uses, unfused)[0] if is_tracked else loss  # type: ignore[no-untyped-call]
