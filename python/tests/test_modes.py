"""Autocast, grad modes, back ends, streams, graphs and devices."""

import threading

import pytest
import torch
from oracle import OPS, as_tuple, assert_close, rms_norm

import ridgeline as rl
from ridgeline import _arrays, _native


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", OPS)
def test_modes_without_gradients(device, name, mode):
    op = OPS[name]
    inputs = op.inputs(device, requires_grad=True)
    with mode():
        outputs, rights = as_tuple(op.ours(*inputs)), as_tuple(op.right(*(t.double() for t in inputs)))
    for output, right in zip(outputs, rights, strict=True):
        assert not output.requires_grad
        assert output.is_inference() == (mode is torch.inference_mode)
        assert_close(output, right)


@pytest.mark.parametrize("shape", [(5, 4), (5, 3, 4)])
def test_autocast_linear_then_rms_norm_with_an_fp32_weight(device, shape):
    linear, norm = rl.nn.Linear(4, 4, device=device), rl.nn.RMSNorm(4, eps=1e-5, device=device)
    with torch.autocast(device, torch.bfloat16):
        hidden = linear(torch.randn(shape, device=device))
        out = norm(hidden)
    out.backward(torch.ones_like(out))

    assert hidden.dtype == out.dtype == torch.bfloat16
    assert {p.grad.dtype for p in (linear.weight, linear.bias, norm.weight)} == {torch.float32}
    right = rms_norm(hidden.double(), norm.weight.double())
    assert_close(out, right)
    assert_close(norm.weight.grad, right.flatten(0, -2).sum(0))


@pytest.mark.parametrize("name", ["add", "softmax", "matmul", "matmul_relu"])
def test_autocast_gives_torchs_dtypes(device, name):
    op = OPS[name]
    first, *others = op.inputs(device)
    inputs = [first.bfloat16(), *others]
    with torch.autocast(device, torch.bfloat16):
        got = op.ours(*inputs)
        theirs = (
            torch.nn.functional.linear(inputs[0], inputs[1].t(), inputs[2]) if len(inputs) == 3 else op.right(*inputs)
        )
    assert got.dtype == theirs.dtype
    assert_close(got, op.right(*(t.double() for t in inputs)))


def test_autocast_keeps_an_fp32_residual_stream(device):
    x, weight, residual = OPS["rms_norm_sum"].inputs(device)
    with torch.autocast(device, torch.bfloat16):
        _, total = rl.rms_norm(x.bfloat16(), weight.bfloat16(), residual=residual, return_sum=True)
    assert torch.equal(total, x.bfloat16() + residual)


def test_a_back_end_holds_for_one_block_of_one_thread():
    x = torch.ones(2, 4)
    results = []
    with rl.backend("sm90"):
        thread = threading.Thread(target=lambda: results.append(rl.row_sum(x)))
        thread.start()
        thread.join()
        with rl.backend("cpu"):
            results.append(rl.row_sum(x))
        with pytest.raises(ValueError, match="no kernel"):
            rl.row_sum(x)
    assert [result.tolist() for result in (*results, rl.row_sum(x))] == [[4, 4]] * 3


@pytest.mark.gpu
def test_the_backward_pass_keeps_the_forward_passs_back_end():
    a = torch.randn(1024, 1024, device="cuda", dtype=torch.float16, requires_grad=True)
    with rl.backend("sm80"):
        loss = rl.matmul(a, a).sum()
    assert [kernel[:4] for kernel in _native.trace_kernels(loss.backward).split("; ")] == ["sm80", "sm80"]


@pytest.fixture(params=["exchange table", "capsules"])
def either_route(request, monkeypatch):
    """A torch whose exchange table is of another version has only capsules."""
    if request.param == "capsules":
        monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", None, raising=False)
        monkeypatch.setitem(_arrays.FAMILIES, torch.Tensor, _arrays.Torch(torch))


def train_step(op, inputs):
    outputs = as_tuple(op.ours(*inputs))
    return *outputs, *torch.autograd.grad(outputs, inputs, [output.detach() for output in outputs])


def test_both_routes_are_right(device, either_route):
    op = OPS["rms_norm"]
    inputs = op.inputs(device, torch.bfloat16, requires_grad=True)
    assert_close(train_step(op, inputs)[0], op.right(*(t.double() for t in inputs)))


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPS)
def test_a_replay_equals_the_eager_call(name, either_route):
    op = OPS[name]
    inputs = op.inputs("cuda", torch.float16, 300, 1031, requires_grad=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = train_step(op, inputs)
    with torch.no_grad():
        for tensor in inputs:
            tensor.normal_(std=0.1)
    graph.replay()
    for replayed, eager in zip(captured, train_step(op, [t.detach().requires_grad_() for t in inputs]), strict=True):
        assert torch.equal(replayed, eager)


@pytest.mark.gpu
def test_runs_on_the_current_stream(either_route):
    x = torch.zeros(64, 64, device="cuda")
    rl.row_sum(x.fill_(0))  # loading a kernel would wait for the stream
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        assert rl.row_sum(x.fill_(1)).eq(64).all()


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPS)
def test_runs_on_the_tensors_own_device(name):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    op = OPS[name]
    inputs = op.inputs("cuda:1", torch.float16, requires_grad=True)
    results = train_step(op, inputs)
    assert torch.cuda.current_device() == 0
    assert {result.device for result in results} == {inputs[0].device}
    assert_close(results[0], as_tuple(op.right(*(t.double() for t in inputs)))[0])
