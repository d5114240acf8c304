"""Cross-entropy, from logits or from a linear head."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from .. import _native
from .._arrays import HAVE_TORCH
from .._backend import chosen
from ._defining import DIRECT, GENERAL, Array, define, is_dynamo_compiling, way_for

if TYPE_CHECKING or HAVE_TORCH:
    import torch
    from torch import Tensor

    from .._torch.routing import autocast_dtype, cast, needs_gradient, way_after_autocast
    from .._torch.sharding import WHOLE, Dims, is_distributed, leading
    from .._torch.wanted import bits_of, each_wanted, for_autograd

Reduction = Literal["mean", "sum", "none"]


def cross_entropy(
    logits: Array,
    target: Array,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
) -> Array:
    """The loss in fp32 of logits [..., classes] against target [...], which is int32 or int64.

    `softcap` first turns each logit z into softcap * tanh(z / softcap). `z_loss` adds so many times the square of each
    token's log-sum-exp. The mean is over the tokens that are not ignored.
    """
    _check_reduction("cross_entropy", reduction)
    target = _narrowed(target)
    run = _cross_entropy[GENERAL if is_dynamo_compiling() else way_for(logits, target)]
    losses, _ = run(logits, target, ignore_index, label_smoothing, softcap, z_loss, chosen.name)
    result: Array = _reduced(losses, target, ignore_index, reduction)
    return result


def linear_cross_entropy(
    x: Array,
    weight: Array,
    target: Array,
    *,
    bias: Array | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    low_rank: tuple[Array, Array] | None = None,
    allow_tf32: bool = False,
    scratch_bytes: int = 768 << 20,
) -> Array:
    """cross_entropy(x @ weight.T + bias, target), for x [..., width] and weight [classes, width].

    It holds the logits of only a chunk of the tokens, in about `scratch_bytes`. `low_rank` is a second such x and
    weight, whose product is added to the logits, as LoRA's is.
    """
    _check_reduction("linear_cross_entropy", reduction)
    low_x, low_weight = (None, None) if low_rank is None else low_rank
    head: list[Any] = [_as_rows("x", x, target), weight, None, low_weight, bias]
    if low_rank is not None:
        head[2] = _as_rows("low_rank[0]", low_x, target)
    flat = _narrowed(target).reshape(-1)
    options = ignore_index, label_smoothing, softcap, z_loss, allow_tf32, scratch_bytes, chosen.name
    result: Array
    if not is_dynamo_compiling() and way_for(*head, flat) == DIRECT:
        losses = _linear.direct(*head, flat, *options)
    else:
        if isinstance(x, Tensor) and (dtype := autocast_dtype(x)) is not None:
            head = [cast(tensor, dtype) for tensor in head]
        if reduction != "none" and _may_hasten_gradients(head, flat):
            share = torch.ones((), dtype=torch.float32, device=flat.device)
            if reduction == "mean":
                share = share / (flat != ignore_index).sum()
            wanted = [needs_gradient([tensor]) for tensor in head]
            result = _total.general(*head, flat, share, bits_of(wanted), *options)[0]
            return result
        losses = _linear.general(*head, flat, *options)
    result = _reduced(losses.reshape(target.shape), target, ignore_index, reduction)  # type: ignore[attr-defined]
    return result


def _check_reduction(op: str, reduction: object) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{op}: reduction is {reduction!r}; use 'mean', 'sum' or 'none'")


def _narrowed(target: Any) -> Any:
    """The kernels read the low half of an int64, which must not turn a wild target into a class."""
    return target.clip(-(2**31), 2**31 - 1) if getattr(target, "itemsize", 0) == 8 else target


def _as_rows(name: str, x: Any, target: Any) -> Any:
    for label, array in (name, x), ("target", target):
        if not hasattr(array, "reshape"):
            raise TypeError(f"linear_cross_entropy: {label} has type {type(array).__name__}, which is no array")
    if x.ndim == 0 or x.shape[:-1] != target.shape:
        raise ValueError(
            f"linear_cross_entropy: {name} is {list(x.shape)} but target is {list(target.shape)};"
            " there must be a target for each row"
        )
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _reduced(losses: Any, target: Any, ignore_index: int, reduction: Reduction) -> Any:
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / (target != ignore_index).sum(dtype=losses.dtype)


# What PyTorch needs: shape rules, gradients and sharding.

_SETTINGS = "int ignore_index, float label_smoothing, float? softcap, float z_loss"


def _fake(logits: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    tokens = logits.shape[:-1]
    return logits.new_empty(tokens, dtype=torch.float32), logits.new_empty((*tokens, 2), dtype=torch.float32)


def _dims(logits: Tensor, *rest: Any) -> Dims:
    names = leading(logits, WHOLE)
    return Dims([names, names[:-1]], [names[:-1], names])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(output[1], *inputs[:2])
    ctx.options = inputs[2:]


def _backward(ctx: Any, dlosses: Tensor, _: Any) -> tuple[Tensor | None, ...]:
    return _cross_entropy_backward.general(dlosses, *ctx.saved_tensors, *ctx.options), *[None] * 6


_cross_entropy = define(
    _native.cross_entropy,
    f"(Tensor logits, Tensor target, {_SETTINGS}, str backend) -> (Tensor, Tensor)",
    _fake,
    _save,
    _backward,
    dims=_dims,
)
_cross_entropy_backward = define(
    _native.cross_entropy_backward,
    f"(Tensor dlosses, Tensor statistics, Tensor logits, Tensor target, {_SETTINGS}, str backend) -> Tensor",
    lambda dlosses, statistics, logits, *rest: logits.new_empty(logits.shape),
)

# A head is its first five arguments, of which `wanted` has a bit for each.
_HEAD = "Tensor x, Tensor weight, Tensor? low_x, Tensor? low_weight, Tensor? bias, Tensor target"
_OPTIONS = f"{_SETTINGS}, bool allow_tf32, int scratch_bytes, str backend"
_GRADIENTS = "Tensor, Tensor, Tensor, Tensor, Tensor"


def _fake_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    return each_wanted(arguments[7], arguments[:5], lambda like: like.new_empty(like.shape))


def _run(*arguments: Any) -> tuple[Tensor, ...]:
    """The losses, and then the gradients."""
    results = iter(_native.linear_cross_entropy(*arguments))
    return next(results), *each_wanted(arguments[7], arguments[:5], lambda _: next(results))


_linear_backward = define(
    lambda *arguments: _run(*arguments)[1:],
    f"({_HEAD}, Tensor dlosses, int wanted, {_OPTIONS}) -> ({_GRADIENTS})",
    _fake_gradients,
    name="linear_cross_entropy_backward",
)


def _save_head(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:6])
    ctx.options = inputs[6:]


def _recompute(ctx: Any, dlosses: Tensor) -> tuple[Tensor | None, ...]:
    arguments = *ctx.saved_tensors[:6], dlosses, bits_of(ctx.needs_input_grad), *ctx.options
    return for_autograd(ctx, _linear_backward.general(*arguments))


_linear = define(
    lambda *arguments: _native.linear_cross_entropy(*arguments[:6], None, 0, *arguments[6:])[0],
    f"({_HEAD}, {_OPTIONS}) -> Tensor",
    lambda x, *rest: x.new_empty(x.shape[:1], dtype=torch.float32),
    _save_head,
    _recompute,
    dims=lambda *arguments: Dims([f"m{WHOLE}", 2 * WHOLE, f"m{WHOLE}", 2 * WHOLE, WHOLE, "m"], ["m"]),
    name="linear_cross_entropy",
)


# One loss for all tokens has gradients that are known up to a factor, so the forward pass works them out while it has
# the logits. That spares a fourth product.


def _may_hasten_gradients(head: Sequence[Any], target: Any) -> bool:
    """In fp16 they would underflow before a loss scale could lift them."""
    has_range = getattr(head[0], "dtype", None) in (torch.bfloat16, torch.float32)
    return has_range and needs_gradient(head) and not any(is_distributed(tensor) for tensor in (*head, target))


def _run_total(*arguments: Any) -> tuple[Tensor, ...]:
    target, share = arguments[5:7]
    losses, *gradients = _run(*arguments[:6], share.expand(target.shape), *arguments[7:])
    return losses.sum() * share, *gradients


def _save_total(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:7])
    ctx.options, ctx.gradients = inputs[8:], output[1:]
    ctx.wanted = inputs[7]


def _backward_total(ctx: Any, dloss: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    """The first pass takes the gradients away, so that autograd can keep them without a copy."""
    if dloss is None:
        return (None,) * len(ctx.needs_input_grad)
    gradients, ctx.gradients = ctx.gradients, None
    if gradients is None or torch.is_grad_enabled() or bits_of(ctx.needs_input_grad) & ~ctx.wanted:
        target, share = ctx.saved_tensors[5:]
        return _recompute(ctx, (dloss * share).expand(target.shape))
    if way_after_autocast(dloss, *gradients) != DIRECT:
        return for_autograd(ctx, [(gradient * dloss).to(gradient.dtype) for gradient in gradients])
    for gradient in gradients:
        if gradient.numel() > 0:
            _native.rescale(gradient, dloss)
    return for_autograd(ctx, gradients)


_total = define(
    _run_total,
    f"({_HEAD}, Tensor share, int wanted, {_OPTIONS}) -> (Tensor, {_GRADIENTS})",
    lambda *arguments: (arguments[6].new_empty(()), *_fake_gradients(*arguments)),
    _save_total,
    _backward_total,
    name="linear_cross_entropy_total",
)
