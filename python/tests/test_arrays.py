"""NumPy and CuPy. scripts/test-wheel also runs NumPy where torch is not installed."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from oracle import BOUNDS, OPS, SLACK, as_tuple, assert_close, attention

import ridgeline as rl


@pytest.fixture
def xp(device):
    return np if device == "cpu" else pytest.importorskip("cupy")


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("name", OPS)
def test_forward_ops_with_negative_strides(xp, name, dtype):
    op = OPS[name]
    tensors = op.inputs("cpu", dtype)
    results = as_tuple(op.ours(*(xp.asarray(tensor.flip(-1).numpy())[..., ::-1] for tensor in tensors)))
    for result, right in zip(results, as_tuple(op.right(*(t.double() for t in tensors))), strict=True):
        assert type(result) is xp.ndarray
        assert_close(torch.from_dlpack(result).cpu(), right)


def test_attention_keeps_the_order_of_qs_dimensions(xp):
    stored, order = torch.randn(3, 9, 2, 4, 16).half(), (0, 2, 3, 1, 4)
    qkv = stored.permute(order)
    out, lse = rl.attention(*xp.asarray(stored.numpy()).transpose(order), causal=True, return_lse=True)
    assert out.transpose(2, 0, 1, 3).flags.c_contiguous
    for got, right in zip((out, lse), attention(*qkv.double(), causal=True), strict=True):
        assert_close(torch.from_dlpack(got).cpu(), right, SLACK * BOUNDS[torch.float16])


def test_int8_and_out(xp):
    a = xp.full((3, 5), 100, xp.int8)
    out = xp.zeros((3, 3), xp.int32)
    assert rl.matmul(a, a.T, out=out) is out
    assert out.tolist() == rl.matmul(a, a.T).tolist() == [[50000] * 3] * 3


def test_a_read_only_array_is_only_an_input():
    ones = np.broadcast_to(np.float32(1), (4, 4))
    assert rl.row_sum(ones).tolist() == [4] * 4
    out = np.zeros((4, 4), np.float32)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="matmul: out is read-only"):
        rl.matmul(ones, ones, out=out)


@pytest.mark.parametrize("dtype", [">f4", object, np.complex64])
def test_dtypes_that_no_op_takes(dtype):
    with pytest.raises(TypeError, match="softmax: x is"):
        rl.softmax(np.ones((2, 2), dtype))


@pytest.mark.gpu
def test_cupy_graph_capture_on_its_current_stream():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros((8, 64), cupy.float32)
        rl.row_sum(x)
        stream.begin_capture()
        total = rl.row_sum(x)
        graph = stream.end_capture()
        x.fill(2)
        graph.launch(stream)
        assert total.tolist() == [128] * 8


def test_an_unaligned_array_is_only_an_input():
    x = np.frombuffer(bytearray(97), np.float32, offset=1).reshape(4, 6)
    x[:] = np.arange(24).reshape(4, 6)
    np.testing.assert_array_equal(rl.add(x[::-1, ::2], x[:, ::-2]), x[::-1, ::2] + x[:, ::-2])
    with pytest.raises(ValueError, match="matmul: out's elements are not aligned"):
        rl.matmul(np.ones((4, 2), np.float32), np.ones((2, 6), np.float32), out=x)
    with pytest.raises(ValueError, match="rms_norm: out's elements are not aligned"):
        rl.rms_norm(x, np.ones(6, np.float32), out=x)
    heads = np.ones((1, 1, 2, 8), np.float16)
    out = np.frombuffer(bytearray(33), np.float16, offset=1).reshape(heads.shape)
    with pytest.raises(ValueError, match="attention: out's elements are not aligned"):
        rl.attention(heads, heads, heads, out=out)


def test_without_torch_the_error_says_what_is_missing():
    program = "import sys; sys.modules['torch'] = None; import ridgeline as rl; rl.matmul; rl.patch"
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False).stderr
    assert "no attribute 'patch'. PyTorch is not installed" in errors
