"""Puts off the norms of an attention layer's heads in training, so that they run in one kernel with its rope."""

import inspect
import types
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from .._ops.norm_rope import DIMS, norm_rope
from .._ops.rows import rms_norm
from ._fusing import NormCall, Outline, branches_before, call_of, counted, is_like, other_arguments, outline_of
from ._probing import HALVES, outcome, probe
from ._rewriting import our_name, with_our_names


class Normed:
    """The placeholder for the rms_norm of x's heads. It can only have its other dimensions swapped, and be turned."""

    def __init__(self, x: Tensor, call: NormCall) -> None:
        self.x, self.call = x, call

    def transpose(self, one: int, other: int) -> "Normed":
        if not (0 <= one < 3 and 0 <= other < 3):
            raise ValueError("a head must stay in the last dimension")
        return type(self)(self.x.transpose(one, other), self.call)

    def value(self) -> Any:
        weight, _, eps, offset = self.call
        order = (1, 2) if self.x.stride(1) < self.x.stride(2) else (1, 1)  # the result keeps it in memory
        return rms_norm(self.x.transpose(*order), weight, eps=eps, weight_offset=offset or 0.0).transpose(*order)

    def fits(self, table: Any, axis: int, width: int) -> bool:
        """Whether `table` has `width` angles for each token, if the heads lie along `axis`."""
        batch, length = self.x.shape[0], self.x.shape[3 - axis]
        return any(is_like(table, self.x, (rows, length, width)) for rows in (1, batch)) and not table.requires_grad

    def turned(self, cos: Tensor, sin: Tensor, axis: int) -> Tensor:
        weight, _, eps, offset = self.call
        if axis == 2:
            return norm_rope(self.x, weight, cos, sin, eps, offset or 0.0)
        return norm_rope(self.x.transpose(1, 2), weight, cos, sin, eps, offset or 0.0).transpose(1, 2)


def call_norm(child: Module, x: Any) -> Any:
    call = call_of(child, x)
    takes = call is not None and call.offset is not None and x.dim() == 4 and x.shape[3] in DIMS and x.dtype in HALVES
    return Normed(x, call) if call and takes and x.numel() > 0 else child(x)


class _Stop(Exception):
    pass


class _Untouchable:
    """Ends a probe at its first use."""

    def __getattr__(self, name: str) -> Any:
        raise _Stop

    def __iter__(self) -> Any:  # as the pair of tables
        return iter((self, self))


@probe
def _only_turns_them(outline: Outline, rotation: str) -> bool:
    """Whether the code hands what each norm gives to the function of that name, and then lets go of it."""
    kind, living = counted(Normed)
    normed: list[str] = []
    turned: list[bool] = []

    def projection(width: int) -> Any:
        return lambda x: x.new_zeros(*x.shape[:-1], width)

    def norm(name: str) -> Any:
        return lambda x: normed.append(name) or kind(x, None)  # type: ignore[func-returns-value]

    def rotate(*arguments: Any, **options: Any) -> Any:
        turned.extend(isinstance(one, Normed) and one.x._version == 0 for one in arguments[:-2])
        return _Untouchable() if len(arguments) == 3 else (_Untouchable(), _Untouchable())

    members = {name: projection(width) for name, width in outline.layers if width is not None}
    members |= {our_name(name): norm(name) for name in outline.norms} | {"config": _Untouchable()}
    own = with_our_names(outline.function, list(outline.norms))
    ours = types.FunctionType(own.__code__, own.__globals__ | {rotation: rotate}, closure=own.__closure__)
    options = dict.fromkeys(other_arguments(outline.function), _Untouchable())

    def lets_go() -> bool:
        try:
            outline.run(ours, members, torch.zeros(2, 3, 8), **options)
        except _Stop:  # the forward's variables live as long as this does
            return not living
        return False

    return bool(outcome(lets_go)) and sorted(normed) == sorted(outline.norms) and sum(turned) == len(normed)


def norms_before(module: Module, rotation: str) -> tuple[str, ...]:
    """The children whose results go straight to the global function `rotation`."""
    function = inspect.unwrap(type(module).forward)
    outline = outline_of(module, function)
    fits = outline.norms and not branches_before(function, rotation) and _only_turns_them(outline, rotation)
    return outline.norms if fits else ()
