"""Attention under autocast, tracing and graph capture, and what it refuses."""

import contextlib

import oracle
import pytest
import torch
from oracle import BOUNDS, SLACK, assert_close, check, int32
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode

import ridgeline as rl

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")
BOUND = SLACK * BOUNDS[torch.float16]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def draw(device, batch=2, length=12, requires_grad=True):
    """q, k and v in [batch, length, heads, dim] storage, and sinks."""
    q, k, v = (torch.randn(batch, length, heads, 16, device=device).half().transpose(1, 2) for heads in (4, 2, 2))
    return [x.requires_grad_(requires_grad) for x in (q, k, v, torch.randn(4, device=device))]


def test_autocast_casts_as_torchs_attention_does(device):
    q, k = torch.randn(2, 1, 2, 12, 16, device=device, requires_grad=True)
    v = torch.randn_like(q).half()
    with torch.autocast(device, torch.bfloat16):
        out, theirs = rl.attention(q, k, v), scaled_dot_product_attention(q, k, v)
    assert out.dtype == theirs.dtype
    assert torch.equal(out, rl.attention(q.bfloat16(), k.bfloat16(), v.bfloat16()))
    assert torch.autograd.grad(out.sum(), q)[0].dtype == torch.float32


def test_autocast_gives_a_decoding_query_the_caches_dtype(device):
    q, k, v, _ = draw(device, requires_grad=False)
    lengths = int32([12, 12], device)
    with torch.autocast(device, torch.bfloat16):
        assert torch.equal(rl.attention_decode(q.float(), k, v, lengths), rl.attention_decode(q, k, v, lengths))


@contextlib.contextmanager
def deterministic_algorithms(enabled):
    torch.use_deterministic_algorithms(enabled)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    ("given", "in_forward", "in_backward", "wanted"),
    [
        (None, False, False, False),
        (None, True, False, True),
        (None, False, True, True),
        (True, False, False, True),
        (False, True, True, False),
    ],
)
def test_deterministic_follows_torchs_setting_by_default(given, in_forward, in_backward, wanted):
    asked = []

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            if function is torch.ops.ridgeline.attention_backward.default:
                asked.append(arguments[[a.name for a in function._schema.arguments].index("deterministic")])
            return function(*arguments, **(keywords or {}))

    with deterministic_algorithms(in_forward):
        loss = rl.attention(*draw("cpu")[:3], deterministic=given).sum()
    with deterministic_algorithms(in_backward), Spy():
        loss.backward()
    assert asked == [wanted]


def registered_calls(device):
    q, k, v, sinks = draw(device)
    packed = [x.detach().transpose(1, 2).flatten(0, 1).requires_grad_() for x in (q, k, v)]
    offsets = int32([0, 5, 24], device)
    constants = [x.detach() for x in (q, k, v, sinks)]
    out, lse = rl.attention(*constants[:3], return_lse=True)
    return {
        "attention": [
            (q, k, v, None, None, sinks, None, None, None, True, None, 5, True, None),
            (*packed, offsets, offsets, None, None, None, None, False, 0.5, None, True, None),
        ],
        "attention_backward": [
            (out, dlse, out, lse, *constants[:3], None, None, constants[3], False, None, None, True, frozen)
            for dlse, frozen in [(None, True), (lse, False)]
        ],
        "attention_decode": [(*constants[:3], int32([12, 12], device), None, constants[3], None, None, 5)],
    }


@pytest.mark.parametrize("name", ["attention", "attention_backward", "attention_decode"])
def test_opcheck(device, name):
    for arguments in registered_calls(device)[name]:
        torch.library.opcheck(getattr(torch.ops.ridgeline, name).default, (*arguments, "auto"))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_graph_serves_all_lengths(device, backend):
    options = {"causal": True, "window": 7}
    compiled = torch.compile(
        lambda q, k, v, sinks: rl.attention(q, k, v, sinks=sinks, return_lse=True, **options),
        fullgraph=True,
        dynamic=True,
        backend=backend,
    )
    for batch, length, stance in [(3, 12, "default"), (5, 33, "fail_on_recompile")]:
        with torch.compiler.set_stance(stance):
            inputs = draw(device, batch, length)
            check(compiled, lambda q, k, v, sinks: oracle.attention(q, k, v, sinks=sinks, **options), inputs, BOUND)


def test_packed_and_decode_compile(device):
    def both(q, k, v, offsets, lengths):
        packed = (x.transpose(1, 2).flatten(0, 1) for x in (q, k, v))
        return rl.attention_packed(*packed, offsets, offsets), rl.attention_decode(q[:, :, :1], k, v, lengths)

    arguments = *draw(device, requires_grad=False)[:3], int32([0, 5, 24], device), int32([9, 12], device)
    compiled = torch.compile(both, fullgraph=True, dynamic=True, backend="aot_eager")
    assert all(map(torch.equal, compiled(*arguments), both(*arguments)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float8_e4m3fn], ids=str)
@pytest.mark.parametrize("strides", [(384, 96, 8, 1), (0, 8, 32, 1), (8, 0, 64, 1), (8, 16, 64, 1), (384, 96, 1, 12)])
def test_meta_tensors_are_laid_out_as_real_ones(strides, dtype):
    def layouts(device):
        q = torch.zeros(1024, dtype=dtype, device=device).as_strided((2, 4, 12, 8), strides)
        return [(x.shape, x.dtype, x.stride()) for x in rl.attention(q, q, q, return_lse=True)]

    assert layouts("meta") == layouts("cpu")


@pytest.mark.gpu
def test_a_replay_follows_new_values_offsets_and_lengths():
    q, k, v, _ = draw("cuda", length=300)
    offsets, lengths = int32([0, 5, 600], "cuda"), int32([9, 300], "cuda")

    def step(q, k, v):
        packed = (x.transpose(1, 2).flatten(0, 1) for x in (q, k, v))
        outputs = (
            rl.attention(q, k, v, causal=True, deterministic=True),
            rl.attention_packed(*packed, offsets, offsets, deterministic=True),
        )
        gradients = torch.autograd.grad(outputs, (q, k, v), [out.detach() for out in outputs])
        return *outputs, *gradients, rl.attention_decode(q[:, :, :1], k, v, lengths)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step(q, k, v)
    with torch.no_grad():
        q.normal_()
    offsets[1], lengths[0] = 411, 200
    graph.replay()
    assert all(map(torch.equal, captured, step(*(x.detach().requires_grad_() for x in (q, k, v)))))


@pytest.mark.gpu
def test_runs_on_the_tensors_own_device():
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    check(rl.attention, lambda *qkv: oracle.attention(*qkv)[0], draw("cuda:1")[:3], BOUND)
    assert torch.cuda.current_device() == 0


def packed(x, q_offsets, k_offsets):
    return rl.attention_packed(x[0], x[0], x[0], q_offsets, k_offsets)


FAULTS = [
    (lambda x, n: rl.attention(x, x, x, attn_mask=x), ValueError, "attention: attn_mask is not supported"),
    (lambda x, n: rl.attention(x, x, x, dropout_p=0.1), ValueError, "dropout is not supported"),
    (lambda x, n: rl.attention_packed(x, x, x, n, n, dropout_p=0.1), ValueError, "attention_packed: dropout_p"),
    (lambda x, n: rl.attention(x[0], x[0], x[0]), ValueError, r"\[batch, heads, length, dim\]"),
    (lambda x, n: rl.attention(x[0, 0, 0, 0], x, x), ValueError, r"q is \[\]"),
    (lambda x, n: rl.attention(x, x[:, :3], x[:, :3]), ValueError, "q has 4 heads but k has 3"),
    (lambda x, n: rl.attention(*[x[..., :4]] * 3), ValueError, "dim is 4"),
    (lambda x, n: rl.attention(*[x.float()] * 3), ValueError, "fp32"),
    (lambda x, n: rl.attention(x, x, None), TypeError, "v has type NoneType"),
    (lambda x, n: rl.attention(x, x, x, window=3), ValueError, "a window needs causal"),
    (lambda x, n: rl.attention(x, x, x, causal=True, window=(3, 0)), TypeError, r"window is \(3, 0\).* an integer"),
    (lambda x, n: rl.attention(x, x, x, causal="yes"), TypeError, "causal is 'yes'"),
    (lambda x, n: rl.attention(x, x, x, deterministic="no"), TypeError, "deterministic is 'no'"),
    (lambda x, n: rl.attention(x, x, x, sinks=x[0, 0, 0]), ValueError, r"sinks is fp16 \[8\]"),
    (lambda x, n: rl.attention(x, x, x, scale_q=n.float()), ValueError, "scale_q is for fp8"),
    (lambda x, n: packed(x, None, n), TypeError, "q_offsets is None"),
    (lambda x, n: packed(x, n, None), TypeError, "k_offsets has type NoneType"),
    (lambda x, n: packed(x, n.long(), n), TypeError, "q_offsets is torch.int64"),
    (lambda x, n: rl.attention_decode(x, x, x, [6, 6]), TypeError, "lengths has type list"),
    (lambda x, n: rl.attention_decode(x, x, x, n[:1]), ValueError, "attention_decode: lengths"),
]


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(("call", "kind", "message"), FAULTS, ids=[message for _, _, message in FAULTS])
def test_bad_input(device, call, kind, message, requires_grad):
    x = torch.ones(2, 4, 6, 8, device=device, dtype=torch.float16, requires_grad=requires_grad)
    with pytest.raises(kind, match=message):
        call(x, int32([0, 4], device))
    assert_close(rl.attention(x, x, x), x.double())


def test_derivatives_that_are_refused(device):
    q, k, v, sinks = draw(device)
    (dq,) = torch.autograd.grad(rl.attention(q, k, v).sum(), q, create_graph=True)
    with pytest.raises(NotImplementedError, match="attention: second derivatives are not supported"):
        dq.sum().backward()
    with pytest.raises(NotImplementedError, match="attention_decode has no gradient"):
        rl.attention_decode(q, k, v, int32([12, 12], device)).sum().backward()
    with pytest.raises(NotImplementedError, match="fp8 inputs have no backward pass"):
        rl.attention(*(x.detach().to(torch.float8_e4m3fn) for x in (q, k, v)), sinks=sinks).sum().backward()
