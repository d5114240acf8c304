"""rope stands apart from the other ops, since only one of its inputs has a gradient."""

import numpy as np
import pytest
import torch
from oracle import FLOATS, assert_close, check, rope

import ridgeline as rl


def inputs(device, dtype, dim=64):
    x = torch.randn(2, 7, 3, dim, device=device).to(dtype).requires_grad_()
    angles = 10 * torch.randn(7, 1, dim // 2, device=device)
    return [x, angles.cos().to(dtype), angles.sin().to(dtype)]


@pytest.mark.parametrize("dim", [2, 22, 64, 128])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_matches_fp64_with_angles_that_broadcast(device, dtype, dim):
    check(rl.rope, rope, inputs(device, dtype, dim))


@pytest.mark.parametrize("dim", [2, 22, 128])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_half_may_have_its_own_angles(device, dtype, dim):
    def right(x, cos, sin):
        a, b = x.chunk(2, -1)
        return x * cos + torch.cat([-b, a], -1) * sin

    check(rl.rope, right, [inputs(device, dtype, dim)[0], *inputs(device, dtype, 2 * dim)[1:]])


@pytest.mark.parametrize(("dim", "turned"), [(6, 2), (64, 64), (64, 32), (80, 20), (80, 48)])
@pytest.mark.parametrize("for_each_element", [False, True])
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_turns_the_start_of_a_head(device, dtype, interleaved, for_each_element, dim, turned):
    def ours(x, cos, sin):
        return rl.rope(x, cos, sin, interleaved=interleaved, rotary_dim=turned if for_each_element else None)

    def right(x, cos, sin):
        start, axis = x[..., :turned], -1 if interleaved else -2
        a, b = start.unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(axis)
        if not for_each_element:
            cos, sin = (torch.stack([table, table], axis).flatten(-2) for table in (cos, sin))
        return torch.cat([start * cos + torch.stack([-b, a], axis).flatten(-2) * sin, x[..., turned:]], -1)

    check(ours, right, [inputs(device, dtype, dim)[0], *inputs(device, dtype, turned * (1 + for_each_element))[1:]])


def test_compiles_whole(device):
    check(torch.compile(rl.rope, fullgraph=True, backend="aot_eager"), rope, inputs(device, torch.float32))


def test_autocast_keeps_the_dtype_of_x(device):
    x, cos, sin = inputs(device, torch.float32)
    with torch.autocast(device, torch.bfloat16):
        out = rl.rope(x.bfloat16(), cos, sin)
    assert out.dtype == torch.bfloat16
    assert_close(out, rope(x.double(), cos.double(), sin.double()))


def test_takes_numpy():
    x, cos, sin = (np.array(values, np.float32) for values in ([1, 2, 3, 4], [1, 0], [0, 1]))
    assert rl.rope(x, cos, sin).tolist() == [1, -4, 3, 2]


def test_refusals(device):
    x, cos, sin = inputs(device, torch.float32)
    for wrong in (cos[:5], cos[0, 0, 0]):
        with pytest.raises(ValueError, match="it must broadcast"):
            rl.rope(x, wrong, sin)
    for table, rotary_dim in (cos.repeat(1, 1, 3), None), (cos, 48), (cos, -2):
        with pytest.raises(ValueError, match="a column of cos for each one or for each pair"):
            rl.rope(x, table, table, rotary_dim=rotary_dim)
    with pytest.raises(NotImplementedError, match="cos and sin have no gradient"):
        rl.rope(x, cos.requires_grad_(), sin).sum().backward()
