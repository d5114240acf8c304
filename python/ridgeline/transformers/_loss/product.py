"""A linear layer that gives deferred logits."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._ops.rows import row_sum
from .formula import Formula, Term, Uses
from .logits import DeferredLogits, Memory, StaleLogits

Product = Callable[[Tensor, Tensor, Tensor | None], Tensor]


def _version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _promise(product: Product, term: Term, is_shared: bool) -> Callable[[], Tensor]:
    """Fused optimisers and writes through `.data` count no version, so a shared weight's sums are kept too."""
    x, weight, bias = term.x.detach(), term.weight.detach(), None if term.bias is None else term.bias.detach()
    version, sums = _version_of(weight), row_sum(weight).view(torch.int32) if is_shared else None

    def compute() -> Tensor:
        is_changed = version != _version_of(weight) or weight.untyped_storage().size() == 0
        if is_changed or (sums is not None and not torch.equal(sums, row_sum(weight).view(torch.int32))):
            raise StaleLogits(
                "the head's weight has changed since the model ran. A patched model that is given labels works its"
                " logits out only when they are read, so read them before the optimiser's step, with"
                " outputs.logits.detach()"
            )
        with torch.autocast(x.device.type, enabled=False):
            return product(x, weight, bias).contiguous()

    return compute


class _DeferredLinear(torch.autograd.Function):
    """It gets a gradient only if something reads the logits."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, product: Product, is_shared: bool) -> Tensor:
        term = Term(x, weight, bias, Uses())
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x, weight)
        ctx.product, ctx.uses = product, term.uses
        layout = torch.empty(*x.shape[:-1], len(weight), dtype=x.dtype, device="meta")
        return DeferredLogits.of(layout, x.device, Memory(_promise(product, term, is_shared)), Formula((term,)))

    @staticmethod
    def backward(ctx: Any, dlogits: Tensor | None) -> tuple[Tensor | None, ...]:
        ctx.uses.is_unwinding = False
        if dlogits is None:
            return (None,) * 5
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


def deferred_linear(x: Tensor, weight: Tensor, bias: Tensor | None, product: Product, is_shared: bool) -> Any:
    """product(x, weight, bias), for tensors of one dtype. A weight is shared if anything else can write to it."""
    own = x.clone(), weight, None if bias is None else bias.clone()  # these two are small
    return _DeferredLinear.apply(*own, product, is_shared)  # type: ignore[no-untyped-call]
