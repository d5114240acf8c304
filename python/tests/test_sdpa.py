"""rl.scaled_dot_product_attention, against torch's in fp64."""

import functools
import inspect

import pytest
import torch
import torch.nn.functional as F
from oracle import BOUNDS, SLACK, assert_close, check
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right, causal_upper_left

import ridgeline as rl
from ridgeline._ops import sdpa as module

ours, torchs = rl.scaled_dot_product_attention, F.scaled_dot_product_attention
BOUND = SLACK * BOUNDS[torch.float16]
USUAL = (2, 3, 5, 16), (2, 3, 7, 16), (2, 3, 7, 16)


def draw(device, shapes=USUAL, dtype=torch.float16):
    return [torch.randn(shape, device=device).to(dtype).requires_grad_() for shape in shapes]


def right(*arguments, **options):
    with sdpa_kernel(SDPBackend.MATH):
        return torchs(*arguments, **options)


@pytest.fixture
def no_fallback(monkeypatch):
    monkeypatch.setattr(module, "_torchs", None)


@pytest.fixture(params=["imported", "assigned over torch's"])
def installed(request, monkeypatch):
    if request.param != "imported":
        monkeypatch.setattr(F, "scaled_dot_product_attention", ours)


def test_the_signature_is_torchs():
    arguments = torch.ops.aten.scaled_dot_product_attention.default._schema.arguments
    parameters = inspect.signature(ours).parameters.values()
    assert [(p.name, p.kind == p.KEYWORD_ONLY, None if p.default is p.empty else p.default) for p in parameters] == [
        (a.name, a.kwarg_only, a.default_value) for a in arguments
    ]


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        (USUAL, {}),
        ([(2, 3, 9, 16), (2, 3, 4, 16), (2, 3, 4, 16)], {"scale": 0.4}),
        ([(1, 2, 6, 13), (1, 2, 6, 13), (1, 2, 6, 256)], {"scale": -0.2}),
        ([(5, 8), (7, 8), (7, 8)], {}),
        ([(3, 5, 8), (3, 7, 8), (7, 8)], {}),
        ([(2, 3, 2, 5, 8), (2, 1, 2, 7, 8), (3, 2, 7, 8)], {}),
        ([(2, 3, 5, 8), (2, 1, 7, 8), (2, 1, 7, 8)], {}),
        ([(2, 1, 5, 8), (1, 3, 7, 8), (2, 3, 7, 8)], {}),
        ([(5, 8), (7, 8), (2, 3, 7, 8)], {}),
        ([(2, 6, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8)], {"enable_gqa": True}),
        ([(2, 2, 6, 5, 8), (3, 7, 8), (2, 3, 7, 8)], {"enable_gqa": True}),
    ],
)
def test_shapes(device, no_fallback, shapes, options, is_causal):
    both = (functools.partial(f, is_causal=is_causal, **options) for f in (ours, right))
    check(*both, draw(device, shapes), BOUND)


@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(
    ("leading", "shape"),
    [
        ((2, 3), (5, 7)),
        ((2, 3), (3, 5, 7)),
        ((2, 3), (2, 1, 1, 7)),
        ((3,), (3, 5, 7)),
        ((2, 4, 3), (4, 1, 5, 7)),
        ((2, 4, 3), (2, 1, 3, 1, 7)),
        ((2, 4, 3), (1, 1, 3, 5, 7)),
    ],
)
def test_masks(device, no_fallback, leading, shape, dtype):
    inputs = draw(device, [(*leading, length, 16) for length in (5, 7, 7)])
    if dtype == torch.bool:
        mask = torch.rand(shape, device=device) < 0.7
        check(lambda *qkv: ours(*qkv, mask), lambda *qkv: right(*qkv, mask), inputs, BOUND)
    else:
        check(ours, right, inputs + draw(device, [shape], dtype), BOUND)


def test_a_query_that_sees_no_key(device, no_fallback):
    q = torch.zeros(3, 1, device=device, dtype=torch.float16, requires_grad=True)
    v = q.new_tensor([[1], [2], [6]])
    out = ours(q, v, v, torch.tensor([[1, 0, 1], [0, 0, 0], [0, 1, 0]], device=device).bool())
    out.sum().backward()
    assert out.flatten().tolist() == [3.5, 0, 2]
    assert q.grad.isfinite().all() and q.grad[1] == 0


def test_dropout(device, no_fallback):
    q, v = (x.to(device, torch.float16) for x in (torch.zeros(8, 64, 64), torch.eye(64)))
    out = ours(q, q, v, None, 0.25)
    assert out.unique().tolist() == pytest.approx([0, 1 / 64 / 0.75], rel=1e-2)
    assert (out == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)


def test_autocast_casts_as_torchs_does(device, no_fallback):
    q, k, v, mask = draw(device, (*USUAL, (5, 7)), torch.float32)
    with torch.autocast(device, torch.bfloat16):
        out = ours(q, k, v.half(), mask)
    assert torch.equal(out, ours(q.bfloat16(), k.bfloat16(), v.half().bfloat16(), mask.bfloat16()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(("bias", "diagonal"), [(causal_upper_left, 0), (causal_lower_right, 2)])
def test_causal_biases(device, installed, bias, diagonal, dtype):
    seen = torch.ones(5, 7, dtype=torch.bool, device=device).tril(diagonal)
    inputs = draw(device, dtype=dtype)
    check(lambda *qkv: ours(*qkv, bias(5, 7)), lambda *qkv: right(*qkv, seen), inputs, BOUND)
    with pytest.raises(ValueError, match="is_causal"):
        ours(*inputs, bias(5, 7), is_causal=True)


@pytest.mark.parametrize(
    ("shapes", "dtype", "options"),
    [
        (USUAL, torch.float32, {"is_causal": True, "scale": 0.3}),
        (USUAL, torch.float64, {"dropout_p": 0.5}),
        ([(1, 2, 5, 264)] * 3, torch.float16, {}),
        ([(2, 5, 8), (2, 0, 8), (2, 0, 8)], torch.float16, {}),
        ([(6, 5, 8), (2, 7, 8), (3, 7, 8)], torch.float16, {"enable_gqa": True}),
    ],
)
def test_the_rest_goes_to_torch(device, installed, shapes, dtype, options):
    inputs, results = draw(device, shapes, dtype), []
    for function in ours, torchs:
        torch.manual_seed(1)
        results.append(function(*inputs, **options))
    assert torch.equal(*results)


def test_subclasses_and_meta_tensors_go_to_torch(installed):
    class Subclass(torch.Tensor):
        pass

    assert type(ours(*(x.as_subclass(Subclass) for x in draw("cpu")))) is Subclass
    assert ours(*draw("meta")).is_meta


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_nested_tensors_go_to_torch(installed):
    x = torch.nested.nested_tensor([torch.randn(2, length, 8).half() for length in (3, 5)])
    assert all(map(torch.equal, ours(x, x, x).unbind(), torchs(x, x, x).unbind()))


def test_derivatives_that_only_torch_has(device):
    q, k, v = draw(device)
    gradients = [torch.func.grad(lambda q, f=f: f(q, k, v).sum())(q) for f in (ours, torchs)]
    assert_close(gradients[0], gradients[1].double(), BOUND)
    with sdpa_kernel(SDPBackend.MATH):
        (dq,) = torch.autograd.grad(ours(q, k, v).sum(), q, create_graph=True)
    dq.sum().backward()


@pytest.mark.parametrize(
    "call",
    [
        lambda f, q, k, v: f(q, k.bfloat16(), v),
        lambda f, q, k, v: f(q, k[..., :8], v),
        lambda f, q, k, v: f(q.repeat(1, 2, 1, 1), k, v),
        lambda f, q, k, v: f(q, k[:, :2], v[:, :2], enable_gqa=True),
        lambda f, q, k, v: f(q[0, 0, 0], k, v),
        lambda f, q, k, v: f(q, k, None),
        lambda f, q, k, v: f(q, k, v, q.new_zeros(5, 6)),
        lambda f, q, k, v: f(q, k, v, q.new_zeros(4, 2, 3, 5, 7)),
        lambda f, q, k, v: f(q, k, v, q.new_zeros(5, 7).int()),
        lambda f, q, k, v: f(q, k, v, q.new_zeros(5, 7).bfloat16()),
        lambda f, q, k, v: f(q[0], k[0], v[0], q.new_zeros(5, 7), is_causal=True),
        lambda f, q, k, v: f(q, k, v, None, 0.0, None),
        lambda f, q, k, v: f(q, k, v, scale="1"),
    ],
)
def test_errors_are_torchs(call):
    inputs, errors = draw("cpu"), []
    for function in ours, torchs:
        with pytest.raises((RuntimeError, TypeError, IndexError)) as error:
            call(function, *inputs)
        errors.append((error.type, str(error.value)))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_compiles_whole(device, installed, dtype):
    def both(f, q, k, v, mask):
        return f(q, k, v, is_causal=True, enable_gqa=True), f(q[0], k[0, :1], v[0, :1], mask)

    torch.compiler.reset()
    compiled = torch.compile(functools.partial(both, ours), fullgraph=True, dynamic=True, backend="aot_eager")
    for queries, keys in (5, 7), (9, 6):
        inputs = draw(device, [(2, 4, queries, 16), *[(2, 2, keys, 16)] * 2, (queries, keys)], dtype)
        check(compiled, functools.partial(both, right), inputs, BOUND)
