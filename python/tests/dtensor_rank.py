"""One rank of test_ranks.py: each op on DTensors, however they are split."""

import functools
import itertools

import oracle
import pytest
import torch
from moe_oracle import checkpoint, draw_tokens
from oracle import OPS, as_tuple, assert_close, int32
from rank import DEVICE, RANKS, joined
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
    check_that_the_usual_splits_move_nothing()
