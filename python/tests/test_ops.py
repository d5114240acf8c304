"""Values and gradients, against PyTorch in fp64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracle import ACTIVATIONS, FLOATS, OPS, assert_close, check, doubles

import ridgeline as rl


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", OPS)
def test_matches_fp64(device, name, dtype, requires_grad):
    op = OPS[name]
    for rows, columns in [(6, 40), (33, 1031)]:
        check(op.ours, op.right, op.inputs(device, dtype, rows, columns, requires_grad))


def relaid(tensor, layout):
    if layout == "reversed dimensions":
        order = list(reversed(range(tensor.dim())))
        return tensor.permute(order).contiguous().permute(order)
    if layout == "stepped":
        return torch.stack([tensor, tensor + torch.nan], -1)[..., 0]
    if layout == "misaligned":
        return torch.nn.functional.pad(tensor, (1, 2), value=torch.nan)[..., 1:-2]
    return tensor


@given(data=st.data(), name=st.sampled_from(list(OPS)), rows=st.integers(0, 70), columns=st.integers(16, 300))
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_any_layout_and_any_frozen_inputs(device, dtype, data, name, rows, columns):
    op = OPS[name]
    layouts = st.sampled_from(["dense", "reversed dimensions", "stepped", "misaligned"])
    inputs = [
        relaid(tensor, data.draw(layouts)).requires_grad_(data.draw(st.booleans()))
        for tensor in op.inputs(device, dtype, rows, columns)
    ]
    check(op.ours, op.right, inputs)


def test_the_comparison_can_fail(device):
    op = OPS["matmul"]
    with pytest.raises(AssertionError):
        check(lambda a, b: rl.matmul(a[:, 1:], b[1:]), op.right, op.inputs(device, torch.bfloat16))


@pytest.mark.parametrize("name", OPS)
def test_the_gradient_of_a_sum_has_zero_strides(device, name):
    op = OPS[name]
    inputs = op.inputs(device, requires_grad=True)
    exact = doubles(inputs)
    for result in (op.ours(*inputs), op.right(*exact)):
        sum(output.sum() for output in result).backward()
    for tensor, right in zip(inputs, exact, strict=True):
        torch.testing.assert_close(tensor.grad.double(), right.grad, rtol=1e-4, atol=1e-4)


def test_outputs_are_row_major_and_ordinary(device):
    out = rl.softmax(torch.randn(8, 4, device=device).t())
    assert out.is_contiguous()
    out.resize_(100)


def test_row_sum_of_a_vector_is_an_fp32_scalar(device):
    total = rl.row_sum(torch.ones(4097, device=device, dtype=torch.float16))
    assert (total.shape, total.dtype, total.item()) == ((), torch.float32, 4097)


def test_a_lazily_negated_tensor_is_negative(device):
    x = torch.tensor([[1j, 2j]], device=device).conj().imag
    assert x.is_neg()
    assert rl.row_sum(x).item() == -3


def test_an_empty_sum_leaves_the_bias(device):
    a, b = torch.ones(2, 1, 0, device=device), torch.ones(2, 0, 1, device=device)
    assert rl.matmul(a, b, bias=torch.ones(1, device=device)).tolist() == [[[1]], [[1]]]


def test_int8_is_exact(device):
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in [(8, 64), (64, 64)])
    out = rl.matmul(a.to(device), b.to(device))
    assert out.dtype == torch.int32
    assert torch.equal(out.cpu(), a.int() @ b.int())


def test_int8_scales_to_a_float(device):
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8, device=device) for shape in [(8, 64), (64, 48)])
    scale = torch.rand(48, device=device) / 128
    assert_close(rl.matmul(a, b, scale_b=scale, out_dtype=torch.bfloat16), a.double() @ b.double() * scale)


def test_fp64_passes_gradcheck(device):
    inputs = [torch.randn(s, dtype=torch.float64, device=device, requires_grad=True) for s in [(2, 3, 4), (4, 5), (5,)]]
    assert torch.autograd.gradcheck(lambda a, b, bias: rl.matmul(a, b, bias=bias), inputs)


@pytest.mark.parametrize(
    ("dtype", "option", "bound"),
    [(torch.float32, {"allow_tf32": True}, 1e-3), (torch.float16, {"accumulation": "fast"}, 1e-2)],
)
def test_less_exact_modes_keep_their_bounds(device, dtype, option, bound):
    a, b, dy = (torch.randn(256, 256, dtype=dtype, device=device, requires_grad=True) for _ in range(3))
    out = rl.matmul(a, b, **option)
    results = (out, *torch.autograd.grad(out, (a, b), dy))
    for got, (x, y) in zip(results, [(a, b), (dy, b.T), (a.T, dy)], strict=True):
        expected = x.double() @ y.double()
        assert (got - expected).norm() < bound * expected.norm()


@pytest.mark.parametrize("accumulation", ["exact", "fast"])
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_fp8_with_scales(device, dtype, accumulation):
    a, b = (torch.randn(shape, device=device).to(dtype) for shape in [(48, 256), (48, 256)])
    per_row, per_column = torch.rand(2, 48, device=device) + 0.5
    out = rl.matmul(a, b.t(), scale_a=per_row, scale_b=per_column, accumulation=accumulation)
    assert out.dtype == torch.bfloat16
    assert_close(out, a.double() @ b.double().t() * per_row[:, None] * per_column)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradients_through_scales_a_wider_output_and_a_batched_bias(device, activation):
    per_row, per_column = torch.rand(2, 24, device=device) + 0.5
    a, b = (torch.randn(shape, device=device).half().requires_grad_() for shape in [(2, 24, 40), (40, 24)])
    bias = torch.randn(2, 1, 24, device=device, requires_grad=True)
    options = {"activation": activation, "scale_a": per_row, "scale_b": per_column, "out_dtype": torch.float32}
    check(
        lambda a, b, bias: rl.matmul(a, b, bias=bias, **options),
        lambda a, b, bias: ACTIVATIONS[activation](a @ b * per_row[:, None] * per_column + bias),
        [a, b, bias],
    )


@pytest.mark.parametrize("needed", [[0], [1], [0, 1]], ids=["a", "b", "both"])
@pytest.mark.parametrize("layout", ["dense", "reversed dimensions", "stepped"])
def test_the_direct_backward_pass_of_matmul_equals_the_differentiable_one(device, layout, needed):
    inputs = [relaid(tensor, layout) for tensor in OPS["matmul"].inputs(device, torch.float16)]
    leaves = [inputs[index].requires_grad_() for index in needed]
    out = rl.matmul(*inputs)
    dz = torch.randn_like(out)
    direct = torch.autograd.grad(out, leaves, dz, retain_graph=True)
    for got, wanted in zip(direct, torch.autograd.grad(out, leaves, dz, create_graph=True), strict=True):
        assert torch.equal(got, wanted) and got.stride() == wanted.stride()


def test_negative_slope(device):
    check(
        lambda a, b: rl.matmul(a, b, activation="leaky_relu", negative_slope=0.3),
        lambda a, b: torch.nn.functional.leaky_relu(a @ b, 0.3),
        OPS["matmul"].inputs(device, requires_grad=True),
    )


def test_out_is_written_in_place_and_nothing_beside_it(device):
    a, b = OPS["matmul"].inputs(device, torch.float16)
    frame = torch.zeros(6, 30, device=device)
    out = frame[:, 3:27]
    assert rl.matmul(a, b, out=out) is out
    assert_close(out, a.double() @ b.double())
    assert not frame[:, :3].any() and not frame[:, 27:].any()


def test_a_backward_pass_notices_that_out_overwrote_what_it_saved(device):
    a, b = OPS["matmul"].inputs(device)
    saved = torch.ones(6, 24, device=device)
    loss = (saved * torch.ones_like(saved, requires_grad=True)).sum()
    rl.matmul(a, b, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def second_derivatives(function, inputs):
    """Of a loss that is linear in the first output, so that the op's own curvature is all that there is."""
    output = function(*inputs)
    output = output[0] if isinstance(output, tuple) else output
    weights = torch.linspace(-1, 2, output.numel(), device=output.device, dtype=output.dtype).view(output.shape)
    first = torch.autograd.grad((output * weights).sum(), inputs, create_graph=True)
    penalty = sum(gradient.square().sum() for gradient in first) + inputs[0].sum()
    return torch.autograd.grad(penalty, inputs, materialize_grads=True)


@pytest.mark.parametrize("name", OPS)
def test_a_second_derivative_is_right_or_refused(device, name):
    op = OPS[name]
    inputs = op.inputs(device, requires_grad=True)
    if name.startswith(("softmax", "rms_norm", "layer_norm", "swiglu", "geglu")):
        with pytest.raises(NotImplementedError, match="second derivatives are not supported"):
            second_derivatives(op.ours, inputs)
        return
    rights = second_derivatives(op.right, doubles(inputs))
    for got, right in zip(second_derivatives(op.ours, inputs), rights, strict=True):
        assert_close(got, right, 1e-4)


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_frozen_weight_keeps_no_input(device, has_bias):
    a, b, bias = (torch.randn(shape).to(device, torch.bfloat16) for shape in ((2, 5, 8), (8, 16), (16,)))
    saved, dz = [], torch.randn(2, 5, 16).to(a)
    with torch.autograd.graph.saved_tensors_hooks(lambda one: saved.append(one.shape) or one, lambda one: one):
        out = rl.matmul(a.requires_grad_(), b, bias=bias if has_bias else None)
    assert a.shape not in saved
    assert torch.equal(torch.autograd.grad(out, a, dz)[0], rl.matmul(dz, b.mT))


def at_an_odd_address(tensor):
    memory = bytearray(tensor.nbytes + 1)
    moved = torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view(tensor.shape[::-1])
    assert moved.data_ptr() % 2 == 1
    return moved.permute(*reversed(range(tensor.dim()))).copy_(tensor).requires_grad_()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", OPS)
def test_a_host_tensor_may_start_at_any_byte(name, dtype):
    op = OPS[name]
    check(op.ours, op.right, [at_an_odd_address(tensor) for tensor in op.inputs("cpu", dtype)])
