import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._backend import backend, chosen
from .._fp8 import FP8
from .._mxfp4 import MXFP4
from .._ops.matmul import matmul
from .._ops.moe import MOE, moe_route
from .._torch.routing import autocast_dtype, cast, needs_gradient, way_for
from .._ways import GENERAL
from . import exchange
from .exchange import Tokens
from .experts import Gate, Layer
from .shards import cut, require_whole_blocks, shard_of
from .weights import Experts, Product, Router, keeping_dtypes, product_of, require_shape, require_tensor, sizes_of


def _uses_e4m3(activation_dtype: torch.dtype | None, *products: Product) -> bool:
    if activation_dtype is None:
        return any(product.is_e4m3() for product in products)
    if activation_dtype not in (torch.bfloat16, torch.float8_e4m3fn):
        raise ValueError(f"MoE: activation_dtype is {activation_dtype!r}; use torch.bfloat16 or torch.float8_e4m3fn")
    for product in products:
        if isinstance(product.weight, Tensor) and product.weight.dtype != activation_dtype:
            raise ValueError(
                f"MoE: activation_dtype is {activation_dtype} but a weight is {product.weight.dtype};"
                " only MXFP4 multiplies a dtype other than its own"
            )
    return activation_dtype == torch.float8_e4m3fn


def _as_int32(ids: Tensor) -> Tensor:
    if ids.dtype == torch.int64:
        return ids.clamp(-1, 2**31 - 1).int()  # so that no id wraps round to an expert's
    if ids.dtype != torch.int32:
        raise ValueError(f"MoE: expert_ids is {ids.dtype}; use int32 or int64")
    return ids


class MoE(torch.nn.Module):
    """The mixture-of-experts layer. The defaults are gpt-oss's. Expert e turns a token x into

        gate, linear = w1[e] @ x + b1[e]
        g = min(gate, limit)
        y = w2[e] @ (g * sigmoid(alpha * g) * (clamp(linear, -limit, limit) + linear_offset)) + b2[e]

    w1 is [experts, 2 * hidden, width] and w2 [experts, width, hidden], in bf16, float8_e4m3fn, FP8 or MXFP4. The
    router and any bias may be None. With tp or ep, every rank of the group passes the whole weights, and keeps its
    shard. With bf16 activations it has gradients, and those of its tensors that require one are its parameters.
    """

    def __init__(
        self,
        router_weight: Tensor | None,
        router_bias: Tensor | None,
        w1: Tensor | FP8 | MXFP4,
        b1: Tensor | None,
        w2: Tensor | FP8 | MXFP4,
        b2: Tensor | None,
        *,
        top_k: int = 4,
        alpha: float = 1.702,
        limit: float | None = 7.0,
        linear_offset: float = 1.0,
        gate_order: Literal["interleaved", "stacked"] = "interleaved",
        activation_dtype: torch.dtype | None = None,
        scale1: Tensor | None = None,
        scale2: Tensor | None = None,
        device: torch.device | str | int | None = None,
        tp: int = 1,
        ep: int = 1,
        group: "torch.distributed.ProcessGroup | None" = None,
    ) -> None:
        super().__init__()
        first, second = product_of(1, w1, b1, scale1), product_of(2, w2, b2, scale2)
        experts, hidden, width = self._sizes = sizes_of(first, second)
        require_shape("router_weight", router_weight, (experts, width))
        require_shape("router_bias", router_bias, (experts,))
        if router_weight is None and router_bias is not None:
            raise ValueError("MoE: there is a router_bias but no router_weight")
        if not isinstance(top_k, int):
            raise TypeError(f"MoE: top_k is {top_k!r}; it must be an integer")
        e4m3 = _uses_e4m3(activation_dtype, first, second)

        shard = shard_of(exchange.rank_in(group, tp, ep), tp, ep, experts, hidden)
        require_whole_blocks((first, second), tp, hidden)
        if tp * ep > 1:
            first, second = cut(first, second, shard, hidden, gate_order)
        self._top_k, self._tp, self._ep, self._group = top_k, tp, ep, group

        place = first.device() if device is None else torch.device(device)
        self.router = Router(router_weight, router_bias, place)
        self.experts = Experts(first, second, place, e4m3, gate_order)

        self._shard_sizes = *shard.sizes(), width
        swiglu = float(alpha), math.inf if limit is None else float(limit), float(linear_offset)
        self._options = e4m3, gate_order, *swiglu, top_k, shard.experts.start
        self._check_without_tokens()

    def forward(
        self,
        x: Tensor,
        *,
        expert_ids: Tensor | None = None,
        expert_weights: Tensor | None = None,
        scale_x: Tensor | None = None,
        out_dtype: torch.dtype | None = None,
        replicated: bool = False,
        max_tokens: int | None = None,
    ) -> Tensor:
        """The weighted sum of each token's experts, for x [..., width].

        expert_ids and expert_weights, both [..., k], replace the router; an id that names no expert adds nothing. In a
        group, ranks hold their own tokens, either equally many or up to max_tokens, or else the same `replicated` ones.
        """
        tokens = self._tokens(x, expert_ids, expert_weights, scale_x)
        dtype = torch.bfloat16 if out_dtype is None else out_dtype
        if max_tokens is not None and tokens.x.shape[0] > max_tokens:
            raise ValueError(f"MoE: x has {tokens.x.shape[0]} tokens, but max_tokens is {max_tokens}")
        if not self._options[0] and needs_gradient((*tokens, *self._weights())):  # that option is e4m3
            capacity = None if replicated else max_tokens if max_tokens is not None else tokens.x.shape[0]
            out = self._apply_with_gradients(tokens, dtype, capacity)
        elif self._tp * self._ep == 1:
            out = self._apply_shard(tokens, dtype)
        else:
            with torch.no_grad():
                out = self._apply_in_group(tokens, dtype, replicated, max_tokens)
            out = exchange.refusing_gradient(out, (*tokens, *self._weights()))
        return out if x.dim() == 2 else out.view(x.shape)

    def extra_repr(self) -> str:
        experts, hidden, width = self._sizes
        ranks = f", tp={self._tp}, ep={self._ep}" if self._tp * self._ep > 1 else ""
        return f"experts={experts}, width={width}, hidden={hidden}, top_k={self._top_k}{ranks}"

    def _tokens(self, x: Tensor, ids: Tensor | None, weights: Tensor | None, scales: Tensor | None) -> Tokens:
        require_tensor("x", x)
        width = self._sizes[2]
        if x.dim() == 0 or x.shape[-1] != width:
            raise ValueError(f"MoE: x is {list(x.shape)}; it must end in the layer's width, {width}")
        if autocast_dtype(x) is not None:
            x = cast(x, torch.bfloat16)
        rows = x if x.dim() == 2 else x.reshape(-1, width)
        if ids is None and weights is None:
            if self.router.weight is None:
                raise ValueError("MoE: this layer has no router; pass expert_ids and expert_weights")
            if x.dtype != torch.bfloat16:
                raise ValueError(f"MoE: x is {x.dtype}, but the router takes bfloat16")
            if scales is not None:
                raise ValueError("MoE: scale_x is for float8_e4m3fn tokens, with expert_ids and expert_weights")
            return Tokens(rows, None, None, None)

        if ids is None or weights is None:
            raise ValueError("MoE: pass both expert_ids and expert_weights, or neither")
        require_tensor("expert_ids", ids)
        if ids.dim() != x.dim() or ids.shape[:-1] != x.shape[:-1]:
            raise ValueError(f"MoE: expert_ids is {list(ids.shape)}; it must be [..., k] for x {list(x.shape)}")
        require_shape("expert_weights", weights, ids.shape)
        require_shape("scale_x", scales, (), (1,), x.shape[:-1], (*x.shape[:-1], 1))
        if x.dim() != 2:
            ids, weights = (table.reshape(rows.shape[0], ids.shape[-1]) for table in (ids, weights))
        return Tokens(rows, _as_int32(ids), weights, None if scales is None else scales.reshape(-1))

    def _weights(self) -> tuple[Tensor | None, ...]:
        router, experts = self.router, self.experts
        first = experts.gate_up_proj, experts.gate_up_proj_bias, experts.gate_up_proj_scale
        return router.weight, router.bias, *first, experts.down_proj, experts.down_proj_bias, experts.down_proj_scale

    def _apply_shard(self, tokens: Tokens, dtype: torch.dtype) -> Tensor:
        arrays = *tokens, *self._weights()
        out: Tensor = MOE[GENERAL if is_dynamo_compiling() else way_for(*arrays)](
            *arrays, *self._shard_sizes, *self.experts.encodings(), *self._options, dtype, chosen.name
        )
        return out

    def _apply_with_gradients(self, tokens: Tokens, dtype: torch.dtype, capacity: int | None) -> Tensor:
        x, ids, weights, scales = tokens
        if x.dtype != torch.bfloat16 or scales is not None:
            raise ValueError(f"MoE: x is {x.dtype}; with bf16 activations it must be bfloat16, and have no scale_x")
        if ids is None or weights is None:
            logits = self._logits(x)
            ids = moe_route(logits.detach(), top_k=self._top_k)[0]
            weights = logits.gather(1, ids.long()).softmax(1, dtype=torch.float32)
        w1, b1, _, w2, b2, _ = self._weights()[2:]
        sizes, gate = (*self._shard_sizes, *self.experts.encodings()), Gate(*self._options[1:5])

        def shard(x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
            if 0 in self._shard_sizes:  # zeros that autograd follows, so that this rank joins the backward collectives
                return (x[:, :0].sum() + weights[:, :0].sum()).to(dtype).expand(x.shape)
            own = ids.clamp(min=-1) - first if (first := self._options[-1]) else ids
            return Layer((w1, b1, w2, b2), sizes, gate).run(x, own, weights).to(dtype)

        if self._tp * self._ep == 1:
            return shard(x, ids, weights)
        return exchange.with_gradients(shard, (x, ids, weights), capacity, self._group)

    def _apply_in_group(self, tokens: Tokens, dtype: torch.dtype, replicated: bool, max_tokens: int | None) -> Tensor:
        if replicated:
            return exchange.sum_for_all(self._apply_shard(tokens, dtype), self._group)
        x, ids, weights, scales = tokens
        if ids is None or weights is None:
            ids, weights = moe_route(self._logits(x), top_k=self._top_k)
        count = x.shape[0]
        everyones = exchange.gather(x, ids, weights, scales, count if max_tokens is None else max_tokens, self._group)
        return exchange.sum_for_owners(self._apply_shard(everyones, dtype), self._group)[:count]

    def _logits(self, x: Tensor) -> Tensor:
        assert self.router.weight is not None
        with torch.autocast(x.device.type, enabled=False):
            return matmul(x, self.router.weight.t(), bias=self.router.bias)

    def _check_without_tokens(self) -> None:
        """So that the library objects to a dtype or option now, rather than at the first call."""
        x = self.experts.down_proj.new_empty(0, self._sizes[2], dtype=torch.bfloat16)
        ids = x.new_empty(0, 1, dtype=torch.int32) if self.router.weight is None else None
        with torch.no_grad(), backend("auto"):
            self._apply_shard(Tokens(x, ids, None if ids is None else ids.float(), None), x.dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        return super()._apply(keeping_dtypes(fn), recurse)  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "_w1" in self._buffers:
            self._migrate()

    def _migrate(self) -> None:
        """From a pickle of the first release, whose layer held every tensor itself."""
        if vars(self).pop("_version_of_packing") is not None:
            raise ValueError("MoE: an earlier release packed these weights; build the layer from the checkpoint")
        old: dict[str, Any] = self._buffers
        options: Any = self._options
        self._buffers, self._shard_sizes, self._options = {}, options[:3], options[5:]
        products = (Product(old[f"_w{i}"], old[f"_b{i}"], old[f"_scale{i}"]) for i in (1, 2))
        self.router = Router(old["_router_weight"], old["_router_bias"], old["_w1"].device)
        self.experts = Experts(next(products), next(products), old["_w1"].device, *options[5:7])
