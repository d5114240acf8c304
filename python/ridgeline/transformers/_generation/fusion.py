"""Rewrites a step's ops as fewer launches. Each rule replaces one node, and what it absorbs falls away unread."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _native
from ..._backend import chosen, is_invariant
from ..._fp8 import WEIGHT_BLOCK
from ..._torch.program import Buffer, Node, Program, Ref
from .._layers import hopper_cards
from .._probing import HALVES
from .cache import APPEND

_aten, _ours = torch.ops.aten, torch.ops.ridgeline
_MOST_TOKENS = 64  # beyond which the tiled GEMM is faster
_MOST_FP8_TOKENS = 32  # likewise, with tokens that are rounded to fp8
_MOST_GEMV_TOKENS = 2  # the GEMV can start with a norm, and the stream-K kernel can end with one
_MOST_COLUMNS = 1 << 16
_MOST_LAYERS = 3
_MOST_DIM = 256

Rule = Callable[[Program, Node], Iterable[Node] | None]


class Linears(NamedTuple):
    """The arguments of _native.linears."""

    x: Ref
    weights: list[Tensor]
    biases: list[Tensor | None]
    scales: list[Tensor | None]  # of quantised weights
    gate: str | None = None
    norm_weight: Tensor | None = None
    eps: float = 0.0
    weight_offset: float = 0.0
    norm_is_last: bool = False
    residual: Ref | None = None

    def is_mxfp4(self) -> bool:
        return self.weights[0].dtype == torch.uint8

    def joined(self, *others: "Linears") -> "Linears":
        """Of lone layers."""
        layers = self, *others
        weights, biases = [one.weights[0] for one in layers], [one.biases[0] for one in layers]
        return Linears(self.x, weights, biases, [one.scales[0] for one in layers])

    def node(self, outputs: list[Buffer | None]) -> Node:
        return Node(_native.linears, (*self, chosen.name), {}, outputs)


def _linears_in(node: Node | None) -> Linears | None:
    return Linears(*node.arguments[:-1]) if node is not None and node.function is _native.linears else None


def _plain_linear(node: Node | None) -> Linears | None:
    linears = _linears_in(node)
    return linears if linears and len(linears.weights) == 1 and linears.residual is None else None


def _private_maker(program: Program, ref: Ref, reader: Node) -> Node | None:
    """The node that makes all of this for that reader alone."""
    return program.makers.get(ref.buffer) if ref.is_whole() and program.is_only_for(ref.buffer, reader) else None


def _streams(card: torch.device) -> bool:
    return card.index in hopper_cards() and not chosen.name.startswith("sm80")


def _most_tokens(device: torch.device) -> float:
    if device.type != "cuda":  # whose own kernels are faster than our reference
        return math.inf if chosen.name.startswith("cpu") else 0
    if _streams(device):
        return math.inf if is_invariant() else _MOST_TOKENS
    return 0 if is_invariant() else 2 * _MOST_GEMV_TOKENS


def _layer(x: Ref, weight: Tensor, scales: Tensor | None, bias: Ref | None, out: Buffer | None) -> Node | None:
    """A quantised weight's rows are its bytes."""
    vector, rows = None if bias is None else bias.constant(), len(weight)
    if x.dtype not in HALVES or not x.is_whole() or x.as_rows().shape[0] > _most_tokens(weight.device):
        return None
    if rows == 0 or not 0 < x.shape[-1] <= _MOST_COLUMNS or not weight[0].is_contiguous() or weight.stride(0) <= 0:
        return None
    if (weight.data_ptr() | weight[0].nbytes | weight.stride(0) * weight.itemsize) % 16 != 0:
        return None
    if bias is not None and (vector is None or vector.shape != (rows,) or vector.stride(0) != 1):
        return None
    return Linears(x.as_rows(), [weight], [vector], [scales]).node([out])


def _linear(x: Ref, transposed: Ref, bias: Ref | None, out: Buffer | None) -> Node | None:
    weight = transposed.constant()
    if weight is None or weight.dim() != 2 or weight.dtype != x.dtype:
        return None
    return _layer(x, weight.t(), None, bias, out)


def _quantized_linear(node: Node) -> Node | None:
    x, data, scale_ref, bias, is_mxfp4, *_ = node.arguments
    weight, scales = data.constant(), scale_ref.constant()
    if weight is None or scales is None or not scales.is_contiguous():
        return None
    if is_mxfp4 and (x.dtype != torch.bfloat16 or (weight.is_cuda and not _streams(weight.device))):
        return None
    if not is_mxfp4 and math.prod(x.shape[:-1]) > _MOST_FP8_TOKENS and not is_invariant():
        return None
    return _layer(x, weight, scales, bias, node.outputs[0])


def _use_gemv(program: Program, node: Node) -> list[Node] | None:
    arguments, new = node.arguments, None
    if node.function is _aten.mm.default:
        new = _linear(arguments[0], arguments[1], None, node.outputs[0])
    elif node.function is _aten.bmm.default and (arguments[1].shape[0] == 1 or arguments[1].strides[0] == 0):
        weight = arguments[1]._replace(shape=arguments[1].shape[1:], strides=arguments[1].strides[1:])
        new = _linear(arguments[0], weight, None, node.outputs[0])
    elif node.function is _aten.addmm.default and not node.options:
        new = _linear(arguments[1], arguments[2], arguments[0], node.outputs[0])
    elif node.function is _ours.matmul.default and not any(arguments[3:6]) and arguments[9] is None:
        new = _linear(arguments[0], arguments[1], arguments[2], node.outputs[0])
    elif node.function is _ours.quantized_linear.default:
        new = _quantized_linear(node)
    return None if new is None else [new]


def _route_in_experts(program: Program, node: Node) -> list[Node] | None:
    if node.function is not _ours.moe.default:
        return None
    x, ids, weights, scale_x, router, router_bias, *rest = node.arguments

    def experts(logits: Ref | None, *routing: Ref | None) -> Node:
        return Node(_native.fused_moe, (logits, None, x, *routing, scale_x, None, None, *rest), {}, node.outputs)

    if ids is None:
        shape = x.shape[0], router.shape[0]
        logits = Ref(Buffer(2 * math.prod(shape)), x.dtype, shape, (shape[1], 1), 0)
        transposed = router._replace(shape=router.shape[::-1], strides=router.strides[::-1])
        first = _linear(x, transposed, router_bias, logits.buffer)
        return None if first is None else [first, experts(logits, None, None)]
    route = _private_maker(program, ids, node)
    if (
        route
        and route is _private_maker(program, weights, node)
        and route.function is _ours.route_as_topk.default
        and route.arguments[0].shape[:-1] == ids.shape[:-1]
    ):
        return [experts(route.arguments[0], None, None)]
    return [experts(None, ids, weights)]


def _rows_for(program: Program, ref: Ref, reader: Node) -> Linears | None:
    """If it is some columns of a linear layer's result, the layer of just those."""
    linear = _plain_linear(program.makers.get(ref.buffer))
    if linear is None or not program.is_only_for(ref.buffer, reader) or ref.dtype != linear.x.dtype:
        return None
    (weight,), (bias,), (scales,) = linear.weights, linear.biases, linear.scales
    part = slice(ref.offset, ref.offset + ref.shape[-1])
    if part.stop > len(weight) or not ref._replace(shape=(*ref.shape[:-1], len(weight))).is_whole():
        return None
    if scales is not None:
        side = 1 if linear.is_mxfp4() else WEIGHT_BLOCK[0]
        if part.start % side != 0:
            return None
        scales = scales[part.start // side : -(-part.stop // side)]
    return Linears(linear.x, [weight[part]], [None if bias is None else bias[part]], [scales])


def _are_siblings(one: Linears, other: Linears) -> bool:
    return one.x == other.x and one.weights[0].dtype == other.weights[0].dtype


def _absorb_gate(program: Program, node: Node) -> list[Node] | None:
    if node.function not in (_ours.swiglu.default, _ours.geglu.default):
        return None
    gate, up = (_rows_for(program, ref, node) for ref in node.arguments[:2])
    if gate is None or up is None or not _are_siblings(gate, up):
        return None
    return [gate.joined(up)._replace(gate=node.arguments[2] or "silu").node(node.outputs)]


def _absorb_residual(program: Program, node: Node) -> list[Node] | None:
    terms = node.arguments
    if (
        node.function is not _aten.add.Tensor
        or node.options
        or not all(isinstance(term, Ref) and term.is_whole() for term in terms)
    ):
        return None
    if terms[0].shape != terms[1].shape or terms[0].dtype != terms[1].dtype or terms[0].buffer is terms[1].buffer:
        return None
    for term, residual in (terms[::-1], terms):
        maker = _private_maker(program, term, node)
        if (
            (linear := _plain_linear(maker))
            and term.dtype == linear.x.dtype
            and term.shape[-1:] == linear.weights[0].shape[:1]
        ):
            return [linear._replace(residual=residual.as_rows()).node(node.outputs)]
        if (
            maker
            and maker.function is _native.fused_moe
            and maker.arguments[1] is None
            and term.dtype == maker.arguments[-2] == torch.bfloat16
            and term.as_rows().shape == maker.arguments[2].shape
        ):
            return [
                Node(maker.function, (maker.arguments[0], residual.as_rows(), *maker.arguments[2:]), {}, node.outputs)
            ]
    return None


def _merge_siblings(program: Program, node: Node) -> list[Node] | None:
    """The first of the layers that read one input runs them all."""
    if (
        (own := _plain_linear(node)) is None
        or len(program.readers[own.x.buffer]) == 1
        or not _is_movable(program, node)
    ):
        return None
    found = ((other, _plain_linear(other)) for other in program.readers[own.x.buffer])
    siblings = {
        other: linear
        for other, linear in found
        if linear and _are_siblings(linear, own) and _is_movable(program, other)
    }
    place = list(siblings).index(node)
    if place % _MOST_LAYERS != 0:
        return []
    group = list(siblings.items())[place : place + _MOST_LAYERS]
    merged = Linears.joined(*(linear for _, linear in group))
    return [merged.node([other.outputs[0] for other, _ in group])]


def _norm_in(node: Node | None, dtype: torch.dtype) -> tuple[Ref, Tensor, float, float] | None:
    if node is None or node.function is not _ours.rms_norm.default:
        return None
    x, weight_ref, _, residual, eps, offset, _ = node.arguments
    weight = weight_ref.constant()
    if weight is None or residual is not None or not x.dtype == weight.dtype == dtype or weight.stride(0) != 1:
        return None
    return x, weight, eps, offset


def _absorb_last_norm(program: Program, node: Node) -> list[Node] | None:
    linears = _linears_in(node)
    if linears is None or len(linears.weights) > 1:
        return None
    if linears.x.shape[0] <= _MOST_GEMV_TOKENS and not (is_invariant() or linears.is_mxfp4()):
        return None
    for reader in program.readers[node.outputs[0]]:  # type: ignore[index]
        norm = _norm_in(reader, linears.x.dtype)
        if (
            norm
            and norm[0].is_whole()
            and norm[0].shape[-1] == len(linears.weights[0])
            and _is_movable(program, reader)
        ):
            _, weight, eps, offset = norm
            fused = linears._replace(norm_weight=weight, eps=eps, weight_offset=offset, norm_is_last=True)
            return [fused.node([*reader.outputs, *node.outputs])]
    return None


def _absorb_norm(program: Program, node: Node) -> list[Node] | None:
    """Its first reader makes the normalised rows, for any others too."""
    if (linears := _linears_in(node)) and linears.norm_weight is None:
        norm = _norm_in(program.makers.get(linears.x.buffer), linears.x.dtype)
        if (
            norm
            and norm[0].is_whole()
            and norm[0].as_rows().shape == linears.x.shape
            and program.readers[linears.x.buffer][0] is node
            and node.reads.count(linears.x.buffer) == 1
        ):
            x, weight, eps, offset = norm
            fused = linears._replace(x=x.as_rows(), norm_weight=weight, eps=eps, weight_offset=offset)
            return [fused.node([linears.x.buffer, *node.outputs])]
    return None


def _heads(ref: Ref, of: tuple[int, ...], like: tuple[int, ...]) -> Ref | None:
    """As [batch, heads, width]. It broadcasts to the shape `of`, which must be `like` or its transpose."""
    batch, heads, _, dim = like
    if of not in (like, (batch, 1, heads, dim)) or len(ref.shape) != 4 or ref.strides[-1] != 1:
        return None
    first, second = (0 if ref.shape[axis] == 1 else ref.strides[axis] for axis in (0, 1 if of == like else 2))
    return ref._replace(shape=(batch, heads, ref.shape[-1]), strides=(first, second, 1))


def _new_heads(program: Program, ref: Ref, reader: Node) -> tuple[Any, ...] | None:
    """How they are made: x, the norm's arguments and then rope's, as _native.append takes them."""
    like, x = ref.shape, _heads(ref, ref.shape, ref.shape)
    if x is None or ref.dtype not in HALVES or like[-1] > _MOST_DIM:
        return None
    norm: tuple[Any, ...] = None, 0.0, 0.0
    rope: tuple[Any, ...] = None, None, False, 0
    maker = _private_maker(program, ref, reader)
    if maker and maker.function is _ours.rope.default:
        source, cos, sin, interleaved, rotary_dim, backward, _ = maker.arguments
        parts = [_heads(one, source.shape, like) for one in (source, cos, sin)]
        if (
            all(parts)
            and not backward
            and source.dtype == cos.dtype == ref.dtype
            and not any(one.written for one in maker.reads)
        ):
            x, rope = parts[0], (*parts[1:], interleaved, like[-1] if rotary_dim is None else rotary_dim)
            maker = _private_maker(program, source, maker)
    if (
        (found := _norm_in(maker, ref.dtype))
        and not found[0].buffer.written
        and (source := _heads(found[0], found[0].shape, like))
    ):
        x, norm = source, found[1:]
    return x, *norm, *rope


def _with_output(q: tuple[Any, ...]) -> tuple[Any, ...]:
    batch, heads, dim = q[0].shape
    return q[0].new_empty(batch, heads, 1, dim), *q


def _append_with_q(count: Tensor, first: int, q: tuple[Any, ...], *rest: Any) -> Any:
    q = _with_output(q)
    _native.append(count, first, q, *rest)
    return q[0]


def _append_and_attend(count: Tensor, first: int, q: tuple[Any, ...], *rest: Any) -> Any:
    return _native.append_and_attend(count, first, _with_output(q), *rest)


def _absorb_into_append(program: Program, node: Node) -> list[Node] | None:
    if node.function is not APPEND:
        return None
    keys, values, new_keys, new_values, count, first = node.arguments
    k, v = _new_heads(program, new_keys, node), _new_heads(program, new_values, node)
    if k is None or v is None or new_keys.dtype != new_values.dtype:
        return None
    tail = (keys, *k), (values, *v), chosen.name
    attention = program.readers[keys.buffer][-1]
    if attention.function is _ours.attention_decode.default and len(program.readers[keys.buffer]) == 2:
        ref = attention.arguments[0]
        maker = _private_maker(program, ref, attention)
        is_ready = maker is not None and program.places[maker] < program.places[node]
        q = _new_heads(program, ref, attention) if is_ready and ref.shape[2] == 1 and not ref.buffer.written else None
        if q is not None and q[0].buffer is not ref.buffer and ref.dtype == new_keys.dtype:
            return [Node(_append_with_q, (count, first, q, *tail), {}, [ref.buffer], node.writes)]
    return [Node(_native.append, (count, first, None, *tail), {}, [], node.writes)]


def _suits_one_launch(attention: Node) -> bool:
    if attention.function is not _ours.attention_decode.default:
        return False
    given = {
        one.name: value for one, value in zip(attention.function._schema.arguments, attention.arguments, strict=True)
    }
    dim = given["k_cache"].shape[-1]
    return given["pages"] is None and given["softcap"] is None and dim == given["v_cache"].shape[-1] and dim % 8 == 0


def _with_attention_absorbed(program: Program) -> Program:
    """It reads the cache while the projections are being made, so the three must follow each other."""
    nodes = list(program.nodes)
    for place, (before, append, attention) in reversed(
        list(enumerate(zip(nodes, nodes[1:], nodes[2:], strict=False), 1))
    ):
        if _linears_in(before) and append.function is _append_with_q and _suits_one_launch(attention):
            count, first, q, k, v, _ = append.arguments
            made, keys, values, lengths, _, *options = attention.arguments
            reads_lse = attention.outputs[1] in program.readers
            if ([made.buffer], keys, values) == (append.outputs, k[0], v[0]) and not reads_lse:
                arguments = count, first, q, k, v, lengths, *options
                nodes[place : place + 2] = [
                    Node(_append_and_attend, arguments, {}, attention.outputs[:1], append.writes)
                ]
    return Program(nodes, program.result)


def _is_movable(program: Program, node: Node) -> bool:
    """Whether nothing that it or its sources touch is written in place, apart from a cache."""
    makers = (program.makers.get(one) for one in node.reads)
    sources = [node, *(one for one in makers if one and one.function is not _ours.attention_decode.default)]
    written = [one for source in sources for one in (*source.reads, *source.outputs) if one and one.written]
    return all(one in node.writes for one in written)


def _apply(program: Program, rule: Rule) -> Program:
    """A node goes once an earlier one has taken over its outputs."""
    nodes: list[Node] = []
    taken: set[Buffer | None] = set()
    for node in program.nodes:
        new = rule(program, node)
        if new is not None and _is_movable(program, node):
            nodes += new
            taken.update(buffer for one in new for buffer in one.outputs)
        elif taken.isdisjoint(node.outputs):
            nodes.append(node)
    return Program(nodes, program.result) if taken or nodes != program.nodes else program


def fused(program: Program) -> Program:
    rules = (
        _route_in_experts,
        _use_gemv,
        _absorb_gate,
        _absorb_residual,
        _merge_siblings,
        _absorb_last_norm,
        _absorb_norm,
        _absorb_into_append,
    )
    return _with_attention_absorbed(functools.reduce(_apply, rules, program))
