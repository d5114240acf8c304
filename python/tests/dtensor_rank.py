"""One rank of test_ranks.py: each op on DTensors, however they are split."""

import functools
import itertools

import oracle
import pytest
import torch
import torch.distributed as dist
from moe_oracle import checkpoint, draw_tokens
from oracle import OPS, as_tuple, assert_close, int32
from rank import DEVICE, RANK, RANKS, joined
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode

import ridgeline as rl


def split(tensor, dim):
    placement = Replicate() if dim is None else Shard(dim)
    return distribute_tensor(tensor.detach(), MESH, [placement], src_data_rank=None).requires_grad_(
        tensor.requires_grad
    )


def check(op, inputs, dims, bound=1e-4):
    """Against the same op on whole tensors, with the gradients."""
    parts = [split(tensor, dim) for tensor, dim in zip(inputs, dims, strict=True)]
    got, right = [out.full_tensor() for out in as_tuple(op(*parts))], as_tuple(op(*inputs))
    leaves = [i for i, tensor in enumerate(inputs) if tensor.requires_grad]
    if leaves:
        dys = [torch.randn_like(out) for out in right]
        got += [gradient.full_tensor() for gradient in torch.autograd.grad(got, [parts[i] for i in leaves], dys)]
        right += torch.autograd.grad(right, [inputs[i] for i in leaves], dys)
    for one, wanted in zip(got, right, strict=True):
        assert_close(one, wanted.double(), bound)


def check_any_split(op, inputs, **options):
    cases = list(itertools.product(*([None, *range(tensor.dim())] for tensor in inputs)))
    # Ranks that share a card take turns on it, so each collective is slow.
    for dims in cases[:: max(len(cases) // (2 if DEVICE == "cuda" else 20), 1) | 1]:
        check(op, inputs, dims, **options)


def halves(*shapes, requires_grad=True):
    return [torch.randn(shape, device=DEVICE).half().requires_grad_(requires_grad) for shape in shapes]


def check_ops():
    for op in OPS.values():  # 5 and 41 do not divide evenly
        check_any_split(op.ours, op.inputs(DEVICE, rows=5, columns=41, requires_grad=True))
    check_any_split(rl.rope, [*halves((3, 4, 16)), *halves((3, 1, 8), (3, 1, 8), requires_grad=False)], bound=3e-3)
    check_any_split(functools.partial(rl.moe_route, top_k=2), halves((5, 8), requires_grad=False))
    check_any_split(lambda w: rl.dequantize_mxfp4(rl.quantize_mxfp4(w)), halves((3, 64), requires_grad=False))
    target = torch.tensor([3, -100, 0, 6, 1], device=DEVICE)
    check_any_split(lambda z: rl.cross_entropy(z, target), halves((5, 7)), bound=3e-3)
    check_any_split(lambda x, w: rl.linear_cross_entropy(x, w, target), halves((5, 8), (7, 8)), bound=3e-3)
    check_any_split(lambda a, b: rl.grouped_matmul(a, b, int32([2, 5], DEVICE)), halves((5, 6), (2, 6, 7)), bound=3e-3)
    layer = rl.MoE(**checkpoint("bf16_mxfp4", DEVICE))
    check_any_split(layer, [draw_tokens(5, 64, device=DEVICE)], bound=1e-2)

    def attention(q, k, v, sinks):
        return rl.attention(q, k, v, causal=True, sinks=sinks, return_lse=True)

    offsets, lengths = int32([0, 2, 7], DEVICE), int32([3, 7, 5], DEVICE)
    for kv_heads, dim in itertools.product((2, 1), (0, 1, 2)):
        inputs = halves((3, 4, 7, 16), (3, kv_heads, 7, 16), (3, kv_heads, 7, 16), (4,))
        check(attention, inputs, (dim, dim, None, 0), 1e-2)
        packed = halves((7, 4, 16), (7, kv_heads, 16), (7, kv_heads, 16))
        check(lambda *qkv: rl.attention_packed(*qkv, offsets, offsets), packed, (dim,) * 3, 1e-2)
        cache = halves((3, 4, 1, 16), (3, kv_heads, 7, 16), (3, kv_heads, 7, 16), requires_grad=False)
        check(lambda *qkv: rl.attention_decode(*qkv, lengths), cache, (dim,) * 3, 1e-2)


def check_attentions_options():
    def scored(q, k, v, mask, slopes):
        return rl.attention(q, k, v, attn_mask=mask, alibi_slopes=slopes, softcap=3.0, window=(4, 1))

    def paged(q, k, v, slopes):
        return rl.attention_packed(q, k, v, offsets, offsets, pages=pages, alibi_slopes=slopes)

    def decoded(q, k, v, slopes):
        return rl.attention_decode(q, k, v, lengths, pages=pages, alibi_slopes=slopes, softcap=3.0, causal=False)

    offsets, lengths = int32([0, 2, 7, 7], DEVICE), int32([3, 7, 5], DEVICE)
    pages = int32([[2, 0], [1, 2], [0, 1]], DEVICE)
    for dim, slopes_shape in itertools.product((0, 1, 2), [(4,), (3, 4)]):
        slopes = torch.rand(slopes_shape, device=DEVICE)
        for mask_shape in [(3, 4, 7, 7), (3, 1, 7, 7), (4, 1, 7), (7, 7)]:
            inputs = halves((3, 4, 7, 16), (3, 2, 7, 16), (3, 2, 7, 8), mask_shape)
            check(scored, [*inputs, slopes], (dim, dim, dim, None, None), 1e-2)
        tokens, q, k, v = halves((7, 4, 16), (3, 4, 2, 16), (3, 2, 4, 16), (3, 2, 4, 8), requires_grad=False)
        check(paged, [tokens, k, v, slopes], (dim, dim, dim, None), 1e-2)
        check(decoded, [q, k, v, slopes], (dim, dim, dim, None), 1e-2)


def check_that_shards_drop_different_weights_and_replicas_the_same(mesh):
    q = torch.zeros(4, 4, 16, 16, dtype=torch.float16, device=DEVICE)
    v = torch.eye(16, dtype=q.dtype, device=DEVICE).repeat(4, 4, 1, 1).requires_grad_()  # so out is the weights
    drawn = functools.partial(rl.attention, dropout_p=0.5)
    calls = [drawn, functools.partial(drawn, dropout_seed=int32([3, -4], DEVICE))]
    if DEVICE == "cpu":
        calls.append(torch.compile(lambda *qkv: drawn(*qkv), fullgraph=True, backend="aot_eager"))
    splits = itertools.product((Replicate(), Shard(0), Shard(1)), repeat=mesh.ndim)
    for placements, attend, seed in itertools.product(splits, calls, (0, RANK)):
        torch.manual_seed(seed)
        parts = [distribute_tensor(x.detach(), mesh, placements, src_data_rank=None) for x in (q, q, v)]
        out = attend(*parts[:2], parts[2].requires_grad_()).full_tensor()
        (dv,) = torch.autograd.grad(out, parts[2], v.detach())
        assert len(out.flatten(0, 1).unique(dim=0)) == 16 and torch.equal(dv.full_tensor(), out.mT)
        first = out.detach().clone()
        dist.broadcast(first, 0)
        assert torch.equal(out, first)
        torch.compiler.reset()
    torch.manual_seed(0)


def check_that_the_usual_splits_move_nothing():
    x, w1, w2, weight, q = halves((6, 16), (16, 32), (32, 16), (16,), (1, 4, 7, 16))
    with CommDebugMode() as mode:
        hidden = rl.matmul(split(x, None), split(w1, 1))
        out = rl.matmul(rl.swiglu(hidden, hidden), split(w2, 0))
        normed = rl.rms_norm(split(x, 0), split(weight, None))
        heads = rl.attention(*[split(q, 1)] * 3)
    assert mode.get_total_counts() == 0
    assert out.placements[0].is_partial() and normed.placements[0].is_shard(0) and heads.placements[0].is_shard(1)
    with pytest.raises(TypeError, match="both DTensors and a plain tensor"):
        rl.rms_norm(split(x, 0), weight)
    if DEVICE == "cpu":
        compiled = torch.compile(rl.rms_norm, fullgraph=True, backend="aot_eager")
        assert_close(
            compiled(split(x, 0), split(weight, None)).full_tensor(), oracle.rms_norm(x.double(), weight.double())
        )


with joined():
    MESH = init_device_mesh(DEVICE, (RANKS,))
    check_ops()
    check_attentions_options()
    check_that_shards_drop_different_weights_and_replicas_the_same(MESH)
    check_that_the_usual_splits_move_nothing()
