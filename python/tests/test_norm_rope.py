"""The norm of each head with its rotation, which patched models run in training, against fp64."""

import pytest
import torch
from oracle import BOUNDS, assert_close

import ridgeline as rl
from ridgeline import _native
from ridgeline._ops.norm_rope import DIMS, norm_rope

EPS = 1e-6


def reference(x, weight, cos, sin, offset):
    normed = x * (x.square().mean(-1, keepdim=True) + EPS).rsqrt() * (weight + offset)
    cos, sin = (table.repeat(1, 1, x.shape[-1] // table.shape[-1])[:, :, None] for table in (cos, sin))
    first, second = normed.chunk(2, -1)
    return normed * cos + torch.cat([-second, first], -1) * sin


def inputs(device, shape, dtype=torch.bfloat16, rows=1, share=1):
    """The tables are random, so that no half could stand for the other."""
    _, length, _, dim = shape
    sizes = torch.logspace(-3, 2, length)[:, None, None]  # from where eps shows
    tables = [torch.randn(rows, length, dim // share) for _ in range(2)]
    given = torch.randn(shape) * sizes, torch.randn(dim), *tables, torch.randn(shape) * sizes.clamp(max=1)
    return [tensor.to(device, dtype) for tensor in given]


def results(run, x, weight, cos, sin, dy):
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    out = run(x, weight, cos, sin)
    return out, *torch.autograd.grad(out, (x, weight), dy)


def ours(x, weight, cos, sin, offset=0.0):
    return norm_rope(x, weight, cos, sin, EPS, offset)


def check(tensors, offset=0.0):
    got = results(lambda *given: ours(*given, offset), *tensors)
    right = results(lambda *given: reference(*given, offset), *(tensor.double() for tensor in tensors))
    for one, wanted in zip(got, right, strict=True):
        assert_close(one, wanted, BOUNDS[one.dtype])
    return got


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("dim", DIMS)
@pytest.mark.parametrize(
    ("shape", "rows", "share", "offset"),
    [((1, 1, 1), 1, 1, 0.0), ((3, 7, 5), 3, 1, 1.0), ((2, 33, 16), 1, 2, 0.0), ((2, 9, 3), 2, 2, 1.0)],
)
def test_values_and_gradients(device, dtype, dim, shape, rows, share, offset):
    check(inputs(device, (*shape, dim), dtype, rows, share), offset)


@pytest.mark.parametrize("shape", [(1, 4099, 7, 128), (3, 3001, 5, 256)], ids=str)
def test_many_tokens_give_the_same_bits_each_time(device, shape):
    """A warp then takes several batches of heads, and dweight takes up to three folds."""
    tensors = inputs(device, shape)
    assert all(map(torch.equal, check(tensors), results(ours, *tensors)))


@pytest.mark.parametrize(
    "lay_out",
    [
        lambda x: x.transpose(0, -2).contiguous().transpose(0, -2),
        lambda x: torch.cat([x, x], -1)[..., : x.shape[-1]],
        lambda x: torch.cat([x, x], -1).roll(1, -1)[..., 1 : x.shape[-1] + 1],
        lambda x: x.repeat_interleave(2, -1)[..., ::2],
    ],
    ids=["transposed", "padded", "misaligned", "strided"],
)
def test_any_layout_gives_the_same_bits(device, lay_out):
    tensors = inputs(device, (2, 5, 3, 64), rows=2)
    moved = [lay_out(tensor[None])[0] if tensor.dim() == 1 else lay_out(tensor) for tensor in tensors]
    assert all(map(torch.equal, results(ours, *moved), results(ours, *tensors)))


def test_it_is_one_op_each_way_and_a_frozen_weight_changes_nothing(device):
    x, weight, cos, sin, dy = tensors = inputs(device, (2, 5, 3, 128))
    found = []
    trace = _native.trace_kernels(
        lambda: found.extend(torch.autograd.grad(ours(x.requires_grad_(), *tensors[1:4]), x, dy))
    )
    assert trace.split("; ") == ["cpu" if device == "cpu" else "sm80_heads"] * 2
    assert torch.equal(found[0], results(ours, x, weight, cos, sin, dy)[1])


def test_batch_invariance_gives_the_bits_of_the_two_ops(device):
    x, weight, cos, sin, _ = inputs(device, (2, 5, 3, 128))
    with rl.batch_invariant():
        right = rl.rope(rl.rms_norm(x, weight, eps=EPS), cos[:, :, None], sin[:, :, None])
        assert torch.equal(ours(x, weight, cos, sin), right)


def test_what_the_kernels_cannot_take_is_refused(device):
    x, weight, cos, sin, _ = inputs(device, (2, 5, 3, 64))
    for message, given in {
        "must be a 16-bit": (x[..., :32], weight[:32], cos[..., :32], sin[..., :32]),
        "weight is": (x, weight.float(), cos, sin),
        "cos is": (x, weight, cos[:, :4], sin),
        "sin is": (x, weight, cos, sin[..., :32]),
        "start on 16 bytes": (x, torch.cat([weight, weight])[1:65], cos, sin),
    }.items():
        with pytest.raises(ValueError, match=message):
            _native.norm_rope(*given, EPS, 0.0, "auto")
