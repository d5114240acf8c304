"""The three ways into a kernel, from cheapest: a direct call, an autograd.Function, and a registered op."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Ways(NamedTuple):
    """To call one op, by the numbers that a router gives. All take the same arguments."""

    direct: Callable[..., Any]
    tracked: Callable[..., Any]
    general: Callable[..., Any]  # right in every situation, and the only one that Dynamo can trace


DIRECT, TRACKED, GENERAL = range(3)


def refuse_gradient(message: str) -> Callable[..., Any]:
    """The backward pass of an op that has none."""

    def backward(ctx: Any, *gradients: Any) -> Any:
        raise NotImplementedError(message)

    return backward
