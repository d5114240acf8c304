"""The registered ops: torch.compile, export, and tensors that are more than their memory."""

import pytest
import torch
from oracle import OPS, as_tuple, assert_close, check, rms_norm
from torch.fx.experimental.proxy_tensor import make_fx

import ridgeline as rl

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def registered_calls(device):
    def t(*shape, grad=True):
        return torch.randn(shape, device=device, requires_grad=grad)

    def constants(*shapes):
        return [t(*shape, grad=False) for shape in shapes]

    return {
        "add": [(t(3, 1, 8), t(4, 8))],
        "row_sum": [(t(3, 8),)],
        "softmax": [(t(8, 3, grad=False).t().requires_grad_(),)],
        "softmax_backward": [constants((3, 8), (3, 8))],
        "rms_norm": [(t(3, 8), t(8, grad=False), None, None, 1e-5, 1.0)],
        "rms_norm_and_sum": [(t(3, 8), t(8), None, t(3, 8), 1e-5, 0.0)],
        "rms_norm_backward": [
            (*constants((3, 8), (3, 8), (8,)), None, None, 1e-5, 0.0, wanted, False) for wanted in (False, True)
        ],
        "layer_norm": [(t(3, 8), t(8), t(8), None, 1e-5, None)],
        "geglu": [(t(3, 8), t(3, 8), "tanh")],
        "matmul": [
            (t(2, 3, 8), t(8, 5), t(5), None, None, activation, 0.01, "exact", False, None)
            for activation in ("relu", "gelu")
        ],
    }


@pytest.mark.parametrize("name", registered_calls("cpu"))
def test_opcheck(device, name):
    for arguments in registered_calls(device)[name]:
        torch.library.opcheck(getattr(torch.ops.ridgeline, name).default, (*arguments, "auto"))


@pytest.mark.parametrize("name", OPS)
def test_one_graph_serves_all_shapes(device, name):
    op = OPS[name]
    compiled = torch.compile(op.ours, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, columns, stance in [(6, 40, "default"), (9, 33, "fail_on_recompile"), (17, 130, "fail_on_recompile")]:
        with torch.compiler.set_stance(stance):
            check(compiled, op.right, op.inputs(device, torch.float32, rows, columns, requires_grad=True))


def test_inductor_compiles_a_block(device):
    def block(x, weight, w):
        normed, total = rl.rms_norm(x, weight, residual=x, return_sum=True)
        return rl.add(rl.softmax(rl.matmul(normed, w.t())), total)

    def right(x, weight, w):
        return (rms_norm(x, weight, x) @ w.t()).softmax(-1) + 2 * x

    compiled = torch.compile(block, fullgraph=True, dynamic=True)
    for rows in (5, 19):
        shapes = [(rows, 16), (16,), (16, 16)]
        check(compiled, right, [torch.randn(shape, device=device, requires_grad=True) for shape in shapes])


def test_compiled_out_and_autocast(device):
    a, b = OPS["matmul"].inputs(device)
    out = a.new_zeros(6, 24)
    torch.compile(lambda: rl.matmul(a, b, out=out), fullgraph=True, backend="aot_eager")()
    assert torch.equal(out, rl.matmul(a, b))
    compiled = torch.compile(rl.matmul, fullgraph=True, backend="aot_eager")
    with torch.autocast(device, torch.bfloat16):
        assert torch.equal(compiled(a, b), rl.matmul(a.bfloat16(), b.bfloat16()))
    assert compiled(a, b).dtype == torch.float32


def test_compiled_code_obeys_the_back_end():
    x = torch.ones(4, 8)
    compiled = torch.compile(rl.softmax, fullgraph=True, backend="aot_eager")
    compiled(x)
    with rl.backend("sm80"), pytest.raises(ValueError, match="no kernel"):
        compiled(x)

    def held(x):
        with rl.backend("sm80"):
            return rl.softmax(x)

    with pytest.raises(ValueError, match="no kernel"):
        torch.compile(held, fullgraph=True, backend="aot_eager")(x)
    assert compiled(x).eq(1 / 8).all()


@pytest.mark.parametrize("activation", ["gelu", "silu"])
def test_a_program_exported_for_inference_can_be_trained(activation):
    op = OPS[f"matmul_{activation}"]

    class Module(torch.nn.Module):
        def forward(self, a, b, bias):
            return op.ours(a, b, bias)

    program = torch.export.export(Module(), tuple(op.inputs("cpu")))
    check(program.module(), op.right, op.inputs("cpu", requires_grad=True))


def test_tracers_of_real_tensors_see_the_op():
    x, other = torch.randn(2, 4, 8)
    for traced in (make_fx(lambda x: rl.softmax(x))(x), torch.jit.trace(rl.softmax, x)):
        assert torch.equal(traced(other), rl.softmax(other))


def test_vmap():
    x = torch.randn(3, 4, 8)
    assert_close(torch.vmap(rl.softmax)(x), x.double().softmax(-1))


@pytest.mark.parametrize("name", OPS)
def test_meta_tensors(name):
    op = OPS[name]
    on_meta, on_cpu = (as_tuple(op.ours(*op.inputs(device, torch.float16))) for device in ("meta", "cpu"))
    assert [(t.shape, t.dtype, t.stride()) for t in on_meta] == [(t.shape, t.dtype, t.stride()) for t in on_cpu]
