"""Chooses a call's way into its kernel, and makes the two ways that need torch."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _len_torch_dispatch_stack  # no public name tells these
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from .. import _native
from .._backend import chosen
from .._ways import GENERAL, TRACKED, Ways, refuse_gradient
from .sharding import Dims, is_distributed, run_sharded

KERNELS: dict[Any, Callable[..., Any]] = {}  # of the registered ops, for callers that need nothing of the dispatcher
_is_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]


class _Shortcut(threading.local):
    take: Callable[..., Any] | None = None


_shortcut = _Shortcut()


@contextlib.contextmanager
def shortcut(take: Callable[..., Any]) -> Iterator[None]:
    """For a dispatch mode that is about to be entered, since the dispatcher takes longer to reach it than our ops do.

    While it is the only mode, take(op, tensors, arguments) is offered each call first. It gives None to decline.
    """
    outer, _shortcut.take = _shortcut.take, take if _len_torch_dispatch_stack() == 0 else None
    try:
        yield
    finally:
        _shortcut.take = outer


def _router(*watchers: Callable[[], object]) -> _native.Router:
    tracers = _len_torch_dispatch_stack, _are_functorch_transforms_active, _is_tracing
    return _native.Router(Tensor, Parameter, (*tracers, *watchers), is_grad_enabled, forward_ad, chosen)


_before_autocast = _router(*(functools.partial(torch.is_autocast_enabled, kind) for kind in ("cuda", "cpu")))
# Dynamo can trace none of these.
way_for, directly = _before_autocast.way_for, _before_autocast.directly
way_after_autocast = _router().way_for


def is_transformed() -> bool:
    """Whether the ops are being traced or rewritten. A dispatch mode that only watches them does not count."""
    if _are_functorch_transforms_active() or _is_tracing() or forward_ad._current_level >= 0:
        return True
    from torch.fx.experimental.proxy_tensor import get_proxy_mode  # slow to import

    return get_proxy_mode() is not None


def needs_gradient(tensors: Sequence[Any]) -> bool:
    return is_grad_enabled() and any(isinstance(tensor, Tensor) and tensor.requires_grad for tensor in tensors)


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    kind = "cuda" if tensor.is_cuda else "cpu" if tensor.is_cpu else None
    return torch.get_autocast_dtype(kind) if kind is not None and torch.is_autocast_enabled(kind) else None


def cast(tensor: Any, dtype: torch.dtype) -> Any:
    """As autocast does, this leaves alone all but fp16, bf16 and fp32 tensors."""
    eligible = isinstance(tensor, Tensor) and tensor.dtype in (torch.float16, torch.bfloat16, torch.float32)
    return tensor.to(dtype) if eligible else tensor


def write_into(op: str, out: Any, inputs: Sequence[Any], in_place: Callable[[], Any], anew: Callable[[], Any]) -> Any:
    """As with torch's own `out`, there is neither autocast nor a gradient.

    `in_place` gives the op's further result, if any, and `anew` gives the one for `out` and that.
    """
    if not isinstance(out, Tensor):
        return in_place()
    if needs_gradient((out, *inputs)):
        raise ValueError(f"{op}: `out` has no gradient, but a tensor requires one; leave `out` out, or use no_grad")
    if not is_dynamo_compiling() and way_after_autocast(out, *inputs) != GENERAL:
        further = in_place()
        torch.autograd.graph.increment_version(out)  # so that a backward pass that saved it notices
        return further
    result, further = anew()
    if (result.shape, result.dtype, result.device) != (out.shape, out.dtype, out.device):
        raise ValueError(
            f"{op}: out is {out.dtype} {list(out.shape)} on {out.device} but the result is {result.dtype}"
            f" {list(result.shape)} on {result.device}"
        )
    out.copy_(result)
    return further


def _refuse_what_the_dispatcher_mishandles(op: str, tensors: Sequence[Any]) -> None:
    for tensor in tensors:
        if tensor is None:
            continue
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{op}: an argument has type {type(tensor).__name__}, not torch.Tensor")
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:  # type: ignore[no-untyped-call]
            raise NotImplementedError(f"{op}: forward-mode derivatives are not supported")


def tracked(name: str, forward: Callable[..., Any], backward: Callable[..., Any]) -> Any:
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(f"Ridgeline{name.title().replace('_', '')}", (torch.autograd.Function,), methods)
    return function.apply


def define(
    kernel: Callable[..., Any],
    schema: str,
    fake: Callable[..., Any],
    save: Callable[[Any, tuple[Any, ...], Any], None] | None = None,
    backward: Callable[..., Any] | None = None,
    *,
    dims: Callable[..., Dims] | None = None,
    name: str | None = None,
) -> Ways:
    """Registers ridgeline::<name>, by default the kernel's. The general way that it returns knows nothing of autocast.

    `save` and `backward` are as torch.library.register_autograd takes them. A backward kernel has neither, nor
    `dims`, the rule for DTensors, since it sees only their local parts.
    """
    name = name or kernel.__name__
    tensor_count = schema.partition("->")[0].count("Tensor")
    refuse = refuse_gradient(f"{name.removesuffix('_backward')}: second derivatives are not supported")

    def forward(ctx: Any, *arguments: Any) -> Any:
        output = kernel(*arguments)
        if save is not None:
            save(ctx, arguments, output)
        return output

    registered = torch.library.custom_op(
        f"ridgeline::{name}", lambda *args: kernel(*args), mutates_args=(), schema=schema
    )
    op = getattr(torch.ops.ridgeline, name).default
    KERNELS[op] = kernel
    registered.register_fake(fake)
    registered.register_autograd(backward or refuse, setup_context=save)

    apply = tracked(name, forward, backward or refuse)

    def general(*arguments: Any) -> Any:
        tensors = arguments[:tensor_count]
        way = GENERAL if is_dynamo_compiling() else way_after_autocast(*tensors)
        if way != GENERAL:
            return apply(*arguments) if way == TRACKED else kernel(*arguments)
        take = None if is_dynamo_compiling() else _shortcut.take
        if take is not None and _len_torch_dispatch_stack() == 1 and (out := take(op, tensors, arguments)) is not None:
            return out
        _refuse_what_the_dispatcher_mishandles(name, tensors)
        if dims is not None and any(is_distributed(tensor) for tensor in tensors):
            return run_sharded(name, general, dims(*arguments), arguments)
        return registered(*arguments)

    return Ways(kernel, apply, general)
