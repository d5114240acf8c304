"""Block-scaled fp8 and MXFP4 weights, against their values in fp64."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from oracle import BOUNDS, FLOATS, assert_close, check

import ridgeline as rl

E4M3, BF16, SQUARE = torch.float8_e4m3fn, torch.bfloat16, (128, 128)


def spread(scales, shape, block):
    """A scale for each element."""
    for axis, side in zip((-1, -2)[: len(shape)], block[::-1], strict=False):
        scales = scales.repeat_interleave(side, axis).narrow(axis, 0, shape[axis])
    return scales


def values_of(given, block=SQUARE):
    if isinstance(given, rl.MXFP4):
        return (
            rl.dequantize_mxfp4(rl.MXFP4(*(one.cpu() for one in given)), out_dtype=torch.float32)
            .to(given[0].device)
            .double()
        )
    return given.values.double() * spread(given.scales.double(), given.values.shape, block)


def uneven(device, *shape):
    """Neighbouring blocks have very different sizes, so that a wrong scale shows."""
    sizes = 2.0 ** torch.randint(-3, 3, (*shape[:-2], -(-shape[-2] // 128), -(-shape[-1] // 128)))
    return (torch.randn(shape) * spread(sizes, shape, SQUARE)).to(device)


def weight_of(device, kind, rows, columns):
    drawn = uneven(device, rows, columns) / 16
    return rl.quantize_fp8(drawn, block=SQUARE) if kind == "fp8" else rl.quantize_mxfp4(drawn)


@given(
    shape=st.lists(st.sampled_from([1, 2, 5]), max_size=3),
    columns=st.sampled_from([1, 7, 128, 132, 1160]),
    block=st.sampled_from([(1, 128), (128, 128), (2, 3), (128, 1)]),
    dtype=st.sampled_from(FLOATS),
    is_strided=st.booleans(),
)
def test_quantising_rounds_to_nearest_under_each_blocks_scale(device, shape, columns, block, dtype, is_strided):
    x = torch.randn(*shape, columns).to(device, dtype)
    x = x.mT.contiguous().mT if is_strided and shape else x
    got = rl.quantize_fp8(x, block=block)
    wide = x.float().cpu().reshape(-1, 1, *(1, *x.shape)[-2:])
    peaks = F.max_pool2d(wide.abs(), block, ceil_mode=True).view(got.scales.shape)
    assert torch.equal(got.scales.cpu(), peaks / torch.full_like(peaks, 448))
    right = (x.float() / spread(got.scales, x.shape, block)).clamp(-448, 448).to(E4M3)
    assert torch.equal(got.values.float(), right.float())
    widened = (got.values.float() * spread(got.scales, x.shape, block)).to(dtype)
    assert torch.equal(rl.dequantize_fp8(got, block=block, out_dtype=dtype), widened)


def test_a_block_keeps_its_zeros_and_its_faults_to_itself(device):
    x = torch.ones(1, 640, device=device)
    x[0, :128], x[0, 128], x[0, 256], x[0, 384:512] = 0, torch.inf, torch.nan, 1e-37
    back = rl.dequantize_fp8(rl.quantize_fp8(x), block=(1, 128), out_dtype=torch.float32)[0]
    assert not back[:128].any() and back[128:384].isnan().all()
    torch.testing.assert_close(back[384:], x[0, 384:], rtol=0.07, atol=0)


def test_mxfp4_widens_every_code_under_every_scale(device):
    blocks = torch.arange(256, dtype=torch.uint8).view(16, 16).repeat(256, 1, 1)
    weight = rl.MXFP4(blocks, torch.arange(256, dtype=torch.uint8)[:, None].repeat(1, 16))
    got = rl.dequantize_mxfp4(rl.MXFP4(*(one.to(device) for one in weight)))
    torch.testing.assert_close(got.cpu(), values_of(weight).to(BF16), rtol=0, atol=0, equal_nan=True)


def test_ragged_blocks_have_their_own_scales(device):
    scales = torch.tensor([[1.0, 2.0], [4.0, 8.0]], device=device)
    weight, x = rl.FP8(torch.ones(160, 192, device=device).to(E4M3), scales), torch.ones(1, 192, device=device)
    right = [[256] * 128 + [1024] * 32]
    assert rl.linear(x.to(BF16), weight).tolist() == right
    assert rl.matmul(x.to(E4M3), weight.values.T, scale_a=x[:, :2], scale_b=scales.T).tolist() == right


@pytest.mark.parametrize("out_dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("a", "b"),
    [((150, 400), (264, 400)), ((3, 100), (300, 100)), ((2, 3, 5, 272), (130, 272)), ((2, 1, 9, 144), (3, 136, 144))],
    ids=str,
)
def test_matmul_with_block_scales(device, a, b, out_dtype):
    a, b = rl.quantize_fp8(uneven(device, *a)), rl.quantize_fp8(uneven(device, *b), block=SQUARE)
    bias = torch.randn(b.values.shape[-2], device=device, requires_grad=True)
    got = rl.matmul(a.values, b.values.mT, scale_a=a.scales, scale_b=b.scales.mT, bias=bias, out_dtype=out_dtype)
    assert_close(got, values_of(a, (1, 128)) @ values_of(b).mT + bias, max(BOUNDS[out_dtype], 1e-3))
    assert torch.equal(torch.autograd.grad(got.sum(), bias)[0], torch.full_like(bias, got[..., 0].numel()))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("kind", ["fp8", "mxfp4"])
@pytest.mark.parametrize("tokens", [(), (2,), (3, 5), (0,), (70,)], ids=str)
def test_linear_and_its_gradients(device, tokens, kind, dtype):
    weight = weight_of(device, kind, 264, 416)
    leaves = [torch.randn(shape).to(device, dtype).requires_grad_() for shape in ((*tokens, 416), (264,))]
    check(
        lambda x, bias: rl.linear(x, weight, bias, allow_fp8=False),
        lambda x, bias: F.linear(x, values_of(weight), bias),
        leaves,
    )


@pytest.mark.parametrize("kind", ["fp8", "mxfp4"])
def test_a_weight_of_several_slabs(device, kind):
    rows, columns = (9000, 8000) if device == "cuda" else (2300, 2016)
    weight, x = weight_of(device, kind, rows, columns), torch.randn(65, columns).to(device, BF16).requires_grad_()
    bias, exact = torch.randn(rows, device=device), values_of(weight)
    check(lambda x: rl.linear(x, weight, bias, allow_fp8=False), lambda x: F.linear(x, exact, bias.double()), [x])


def test_a_plain_weight_and_rows_that_lie_unevenly(device):
    x, weight = torch.randn(3, 4, 64, device=device).transpose(0, 1), torch.randn(20, 64, device=device)
    for rows in x, x[0, 0]:
        assert_close(rl.linear(rows, weight, weight[:, 0]), F.linear(rows, weight, weight[:, 0]).double())
    quantized = rl.quantize_fp8(weight, block=SQUARE)
    assert_close(rl.linear(x, quantized), x.double() @ values_of(quantized).T)


@pytest.mark.gpu
def test_only_many_tokens_are_rounded_to_fp8():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")
    weight, x = weight_of("cuda", "fp8", 384, 528), uneven("cuda", 200, 528).to(BF16)
    assert_close(rl.linear(x, weight), values_of(rl.quantize_fp8(x), (1, 128)) @ values_of(weight).T)
    assert_close(rl.linear(x[:32], weight), x[:32].double() @ values_of(weight).T)
    assert "sm90_block_scaled" in str(rl._native.trace_kernels(lambda: rl.linear(x, weight)))


@pytest.mark.parametrize("kind", ["fp8", "mxfp4"])
def test_batch_invariance(device, kind):
    weight, x = weight_of(device, kind, 256, 2048), torch.randn(300, 2048).to(device, BF16)
    with rl.batch_invariant():
        whole = rl.linear(x, weight)
        assert all(torch.equal(rl.linear(x[7 : 7 + count], weight), whole[7 : 7 + count]) for count in (1, 16, 100))


def test_autocast_compiling_and_second_derivatives(device):
    weight, x = weight_of(device, "fp8", 130, 160), torch.randn(3, 160, device=device, requires_grad=True)
    with torch.autocast(device, BF16):
        assert torch.equal(rl.linear(x, weight), rl.linear(x.to(BF16), weight))

    def run(x):
        return rl.linear(x, weight).square().sum(), *rl.quantize_fp8(x)

    for got, right in zip(torch.compile(run, backend="aot_eager", fullgraph=True)(x), run(x), strict=True):
        assert torch.equal(got.float(), right.float())
    (dx,) = torch.autograd.grad(run(x)[0], x, create_graph=True)
    exact = values_of(weight)
    assert_close(torch.autograd.grad(dx.sum(), x)[0], 2 * (exact.T @ exact).sum(0).expand(3, -1), 1e-4)


def test_bad_arguments():
    x, wide = torch.randn(2, 256), torch.randn(256, 256)
    weight, tokens = rl.quantize_fp8(wide, block=SQUARE), rl.quantize_fp8(x)
    for call, error, words in [
        (lambda: rl.linear(x, rl.quantize_fp8(wide)), ValueError, "block of 128 x 128"),
        (lambda: rl.linear(x[:, :200], weight), ValueError, r"must be \[..., 256\]"),
        (lambda: rl.linear(x, weight, x[0, :5]), ValueError, "bias is"),
        (lambda: rl.linear(x, tuple(weight)), TypeError, "wrap it as FP8"),
        (lambda: rl.linear(x, rl.MXFP4(*weight)), ValueError, "must be uint8"),
        (lambda: rl.quantize_fp8(x, block=(0, 128)), ValueError, "its sides"),
        (lambda: rl.quantize_fp8(x, block=128), TypeError, "two integers"),
        (lambda: rl.dequantize_fp8(weight, block=(1, 128)), ValueError, r"must be fp32 \[256, 2\]"),
        (lambda: rl.matmul(tokens[0], weight[0].T, scale_a=tokens[1], scale_b=x), ValueError, r"scale_b.*\[2, 2\]"),
    ]:
        with pytest.raises(error, match=words):
            call()
    with pytest.raises(NotImplementedError, match="detach"):
        rl.linear(x, rl.FP8(weight.values, weight.scales.requires_grad_())).sum().backward()
