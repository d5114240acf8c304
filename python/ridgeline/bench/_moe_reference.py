"""The right gradients of `moe_train`. The router's takes the whole layer in fp64, for which the host is too slow."""

import torch
from torch import Tensor

from ._variants import Inputs


def _exact(tensor: Tensor) -> Tensor:
    return tensor.double().requires_grad_()


def fill_gradients(inputs: Inputs, top_k: int) -> None:
    x, router = _exact(inputs["x"]), _exact(inputs["router_weight"])
    logits = x @ router.T
    rounded = logits + (logits.bfloat16() - logits).detach()
    best, ids = (part[:, :top_k] for part in rounded.sort(stable=True, descending=True))
    weights = best.softmax(-1)
    for expert in range(len(router)):
        tokens, places = torch.where(ids == expert)
        w1, w2 = _exact(inputs["w1"][expert]), _exact(inputs["w2"][expert])
        both = x[tokens] @ w1.T
        out = weights[tokens, places, None] * (torch.nn.functional.silu(both[:, 0::2]) * both[:, 1::2] @ w2.T)
        out.backward(inputs["dy"][tokens].double(), retain_graph=True)  # type: ignore[no-untyped-call]
        for name, leaf in ("right dw1", w1), ("right dw2", w2):
            inputs[name][expert].view(leaf.shape).copy_(leaf.grad)  # type: ignore[arg-type]
    for name, leaf in ("right dx", x), ("right drouter", router):
        inputs[name].copy_(leaf.grad)  # type: ignore[arg-type]
