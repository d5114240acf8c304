"""rl.grouped_matmul against a loop over the groups in fp64."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import FLOATS, assert_close, check, doubles, int32

import ridgeline as rl


def both(sizes, device):
    ends = list(itertools.accumulate(sizes))

    def right(a, b):
        parts = [a[end - size : end] @ matrix for size, end, matrix in zip(sizes, ends, b, strict=True)]
        return torch.cat([*parts, a.new_zeros(len(a) - ends[-1], b.shape[2])])

    offsets = int32(ends, device)
    return lambda a, b: rl.grouped_matmul(a, b, offsets), right


def operands(device, dtype, rows, groups, k, n, transposed=False):
    b = torch.randn(groups, n, k).mT if transposed else torch.randn(groups, k, n)
    return [one.to(device, dtype).requires_grad_() for one in (torch.randn(rows, k), b)]


@given(
    sizes=st.lists(st.sampled_from([0, 1, 7, 64, 130, 300]), min_size=1, max_size=5),
    spare=st.sampled_from([0, 3]),
    k=st.sampled_from([16, 21, 72, 264]),
    n=st.sampled_from([16, 35, 200]),
    transposed=st.booleans(),
)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_any_groups(device, dtype, sizes, spare, k, n, transposed):
    check(*both(sizes, device), operands(device, dtype, sum(sizes) + spare, len(sizes), k, n, transposed))


def test_a_group_never_reads_its_neighbours(device):
    a, b = operands(device, torch.bfloat16, 40, 4, 64, 64, transposed=True)
    offsets, dy = int32([9, 9, 20, 30], device), torch.ones(40, 64, device=device, dtype=a.dtype)
    with torch.no_grad():
        a[:9] = a[20:] = dy[:9] = dy[20:] = b[:2] = b[3] = torch.nan
    out = rl.grouped_matmul(a, b, offsets)
    da, db = torch.autograd.grad(out, (a, b), dy)
    assert all(one.isfinite().all() for one in (out[9:20], da[9:20], db[2]))
    assert not any(one.any() for one in (out[30:], da[30:], db[1])) and db.stride() == b.stride()


@pytest.mark.parametrize("ends", [[5, 3], [-1, 4], [2, 9]])
def test_bad_offsets_are_never_silent(device, ends):
    a, b = operands(device, torch.float16, 8, 2, 16, 16)
    if device == "cpu":
        with pytest.raises(ValueError, match="offsets may not decrease"):
            rl.grouped_matmul(a, b, int32(ends, device))
    else:
        out = rl.grouped_matmul(a, b, int32(ends, device))
        assert all(one.isnan().all() for one in (out, *torch.autograd.grad(out.sum(), (a, b))))


def test_second_derivatives(device):
    inputs = operands(device, torch.float32, 12, 3, 5, 6)
    results = []
    for function, leaves in zip(both([4, 0, 7], device), (inputs, doubles(inputs)), strict=True):
        first = torch.autograd.grad(function(*leaves).square().sum(), leaves, create_graph=True)
        results.append(torch.autograd.grad(sum(one.square().sum() for one in first), leaves))
    for got, right in zip(*results, strict=True):
        assert_close(got, right, 1e-4)


def test_compiled_and_under_autocast(device):
    ours, right = both([4, 0, 7], device)
    a, b = inputs = operands(device, torch.float32, 12, 3, 16, 24, transposed=True)
    check(torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager"), right, inputs)
    with torch.autocast(device, torch.bfloat16):
        assert torch.equal(ours(a, b), ours(a.bfloat16(), b.bfloat16()))


@pytest.mark.gpu
def test_a_graph_follows_its_offsets():
    a, b = (one.detach() for one in operands("cuda", torch.bfloat16, 500, 3, 64, 512))
    offsets, graph = int32([500, 500, 500], "cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = rl.grouped_matmul(a, b, offsets)
    offsets.copy_(int32([1, 200, 460], "cuda"))
    graph.replay()
    assert_close(out, both([1, 199, 260], "cuda")[1](a.double(), b.double()))


def test_numpy_and_bad_arguments():
    a, b, offsets = np.ones((3, 2), np.float32), np.ones((2, 2, 1), np.float32), np.array([1, 2], np.int32)
    assert rl.grouped_matmul(a, b, offsets).tolist() == [[2], [2], [0]]
    with pytest.raises(ValueError, match=r"offsets is int32 \[1\]; it must be int32 \[2\]"):
        rl.grouped_matmul(a, b, offsets[:1])
    with pytest.raises(ValueError, match=r"\[rows, K\] and \[groups, K, N\]"):
        rl.grouped_matmul(a, b[0], offsets)
    with pytest.raises(ValueError, match="b is fp16"):
        rl.grouped_matmul(a, b.astype(np.float16), offsets)
