"""A stand-in for a router that takes the softmax of its largest logits. It serves only inference."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn import Module, Parameter

from .. import _native
from .._backend import chosen
from .._moe.experts import MOST_CHOICES
from .._ops.moe import ROUTE_AS_TOPK
from .._torch.routing import autocast_dtype, directly, needs_gradient
from ._layers import guarded, hopper_cards, inputs_of, run_linear
from ._probing import HALVES, PLAIN, Left, Snapshot, member, outcome, probe, snapshot_of


class Router(NamedTuple):
    snapshot: Snapshot
    weight: str
    bias: str | None
    top_k: int
    widens: bool = False  # whether its weights are fp32 whatever the logits are
    cards: tuple[int, ...] = ()  # where the logits are our matmul's
    note: str = "moe_route, where no gradient is needed"

    def route(self, logits: Tensor, run: Any = ROUTE_AS_TOPK.general) -> tuple[Tensor, Tensor, Tensor]:
        ids, weights = run(logits, self.top_k, torch.float32 if self.widens else logits.dtype, chosen.name)
        return logits, weights, ids

    def run(self, module: Any, x: Any) -> Any:
        weight, bias = member(module, self.weight), None if self.bias is None else member(module, self.bias)
        if module.training or type(x) not in PLAIN or type(weight) not in PLAIN or x.dim() != 2:
            return None
        is_ours = weight.device.index in self.cards and not is_dynamo_compiling()
        if is_ours and (logits := directly(_native.linear, x, weight, bias)) is not None:
            return self.route(logits, _native.route_as_topk)
        if not (x.is_cuda or x.is_cpu) or x.dtype not in HALVES or weight.dtype != x.dtype:
            return None
        if autocast_dtype(x) is not None or needs_gradient((x, weight, bias)):
            return None
        logits = run_linear(x, weight, bias, self.cards)
        return self.route(torch.nn.functional.linear(x, weight, bias) if logits is None else logits)

    def forward_for(self, base: Any) -> Callable[..., Any]:
        return guarded(base, self.snapshot, 1, self.run)


@probe
def _router_like(snapshot: Snapshot) -> Router | None:
    (weight, (experts, width)), *biases = sorted(snapshot.weights, key=lambda item: -len(item[1]))
    weights = {name: torch.randn(shape, dtype=torch.float32) / width**0.5 for name, shape in snapshot.weights}
    x = torch.randn(24, width, dtype=torch.float32) * torch.logspace(-1, 1.5, 24, dtype=torch.float32)[:, None]

    def theirs(dtype: torch.dtype) -> Any:
        module = snapshot.dummy(False, **{name: Parameter(value.to(dtype)) for name, value in weights.items()})
        return module.forward(x.to(dtype))

    def recognise() -> Router | None:
        right, in_bf16 = theirs(torch.float32), [out.dtype for out in theirs(torch.bfloat16)]
        bias = biases[0][0] if biases else None
        router = Router(snapshot, weight, bias, right[2].shape[1], in_bf16[1] == torch.float32)
        if router.top_k > min(experts, MOST_CHOICES) or (in_bf16[0], in_bf16[2]) != (torch.bfloat16, torch.int64):
            return None
        with torch.no_grad():
            got = router.route(torch.nn.functional.linear(x, weights[weight], None if bias is None else weights[bias]))
        torch.testing.assert_close(got, right, rtol=1e-4, atol=1e-6)
        return router

    found: Router | None = outcome(recognise)
    return found


def router(module: Module) -> Router | None:
    ranks = sorted(parameter.dim() for parameter in module.parameters(recurse=False))
    if module._modules or ranks not in ([2], [1, 2]) or not hasattr(module, "top_k") or inputs_of(module) != 1:
        return None
    snapshot = snapshot_of(module)
    found: Router | None = (
        _router_like(snapshot) if sorted(len(shape) for _, shape in snapshot.weights) == ranks else None
    )
    if found is None:
        raise Left("its routing is not that of moe_route")
    return found._replace(cards=hopper_cards())
