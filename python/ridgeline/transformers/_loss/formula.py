"""How logits follow from a head, in the terms that the fused loss takes."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._ops.cross_entropy import linear_cross_entropy


@dataclass
class Uses:
    """What has become of one product's logits, through any tensor that follows from them."""

    is_watched: bool = False  # something wants to see their gradient
    is_unwinding: bool = False  # a backward pass is going through their ops with no gradient


class Term(NamedTuple):
    x: Tensor
    weight: Tensor
    bias: Tensor | None
    uses: Uses
    scale: float = 1

    @property
    def requires_grad(self) -> bool:
        return any(one is not None and one.requires_grad for one in (self.x, self.weight, self.bias))


class Formula(NamedTuple):
    """The sum of the terms, or `cap` times its tanh."""

    terms: tuple[Term, ...]
    cap: float | None = None
    selections: tuple[Callable[[Tensor], Tensor], ...] = ()  # of rows, to be applied to each x

    def is_sum(self) -> bool:
        return self.cap is None and not self.selections

    def times(self, factor: float) -> "Formula":
        if self.cap is not None:
            return self._replace(cap=self.cap * factor)
        return self._replace(terms=tuple(term._replace(scale=term.scale * factor) for term in self.terms))

    def selecting(self, selection: Callable[[Tensor], Tensor]) -> "Formula":
        return self._replace(selections=(*self.selections, selection))

    def loss(self, target: Tensor, **options: Any) -> Tensor:
        dtype, rows, biases = self.terms[0].x.dtype, [], []
        for x, _, bias, _, scale in self.terms:
            factor = scale * (self.cap or 1)  # the op divides by its cap
            selected = functools.reduce(lambda tensor, selection: selection(tensor), self.selections, x)
            rows.append((selected if math.isclose(factor, 1) else selected * factor).to(dtype))
            biases += [] if bias is None else [bias if math.isclose(factor, 1) else bias * factor]
        weight, *others = (term.weight.to(dtype) for term in self.terms)
        return linear_cross_entropy(
            rows[0],
            weight,
            target,
            bias=functools.reduce(torch.add, biases) if biases else None,
            low_rank=(torch.cat(rows[1:], -1), torch.cat(others, -1)) if others else None,
            softcap=self.cap,
            allow_tf32=torch.backends.cuda.matmul.fp32_precision == "tf32",
            **options,
        )
