"""Lets the linear layers that read one tensor add its gradients up in their products.

Each layer also gives an alias of its input, which only the next one reads. So in the backward pass it gets the later
layers' sum as a tensor that nothing else holds, and can add its own part into that.
"""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

from .._ops.matmul import matmul_and_alias
from .._torch.routing import autocast_dtype, needs_gradient


class _Chain:
    def __init__(self, x: Tensor) -> None:
        self.x, self.alias, self.state = x, x, (x._version, x.grad_fn)


class _Scope(threading.local):
    chain: _Chain | None = None


_scope = _Scope()


@contextlib.contextmanager
def sharing(arguments: Iterable[Any]) -> Iterator[None]:
    """For the first of them that needs a gradient."""
    x = next((one for one in arguments if type(one) is Tensor and needs_gradient((one,))), None)
    outer, _scope.chain = _scope.chain, None if x is None or x.is_inference() else _Chain(x)
    try:
        yield
    finally:
        _scope.chain = outer


def shared_product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    """A linear layer in x's 16-bit dtype. None unless x is shared, and has not been written to since."""
    chain = _scope.chain
    if chain is None or x is not chain.x or (x._version, x.grad_fn) != chain.state or not needs_gradient((x,)):
        return None
    if autocast_dtype(x) not in (None, x.dtype):
        return None
    out, chain.alias = matmul_and_alias(chain.alias, weight.t(), bias)
    return out
