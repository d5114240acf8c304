"""Attention under autocast, tracing and graph capture, and what it refuses."""

import contextlib

import numpy as np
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


def test_autocast_leaves_caches_masks_and_slopes_as_they_are(device):
    q, k, v, slopes = draw(device, requires_grad=False)
    options = {"attn_mask": 100 + torch.randn(12, 12, device=device), "alibi_slopes": slopes}
    rest = int32([0, 4, 12], device), int32([0, 9, 21], device)
    paged = {"pages": int32([[1], [0]], device)}
    tokens, lengths, fp8 = q[0].transpose(0, 1), int32([12, 12], device), k.to(torch.float8_e4m3fn)
    with torch.autocast(device, torch.bfloat16):
        masked = rl.attention(q.float(), k, v, **options)
        prefilled = rl.attention_packed(tokens.float(), k, v, *rest, **paged)
        decoded = rl.attention_decode(q.float(), fp8, fp8, lengths)
    assert torch.equal(masked, rl.attention(q.bfloat16(), k.bfloat16(), v.bfloat16(), **options))
    assert torch.equal(prefilled, rl.attention_packed(tokens, k, v, *rest, **paged))
    assert torch.equal(decoded, rl.attention_decode(q.bfloat16(), fp8, fp8, lengths))


def test_numpy_takes_the_options_and_has_its_own_generator():
    q, k, v, slopes = draw("cpu", requires_grad=False)
    tensors = {"q": q, "k": k, "v": v[..., :5], "alibi_slopes": slopes, "dropout_seed": int32([1, 2], "cpu")}
    options = {"window": (4, 2), "softcap": 2.0, "dropout_p": 0.3}
    for mask in (torch.rand(12, 12) < 0.7, torch.randn(4, 1, 12)):
        arrays = {name: x.numpy() for name, x in {**tensors, "attn_mask": mask}.items()}
        out = np.empty((2, 4, 12, 5), np.float16)
        assert rl.attention(**arrays, **options, out=out) is out
        assert torch.equal(torch.from_numpy(out), rl.attention(**tensors, attn_mask=mask, **options))

    def dropped(seed):
        np.random.seed(seed)
        return rl.attention(q.numpy(), k.numpy(), v.numpy(), dropout_p=0.5)

    assert np.array_equal(dropped(1), dropped(1)) and not np.array_equal(dropped(1), dropped(2))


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
    """Each op's leading arguments, and those of the others that are not None, False or 0."""
    q, k, v, sinks = draw(device)
    packed = [x.detach().transpose(1, 2).flatten(0, 1).requires_grad_() for x in (q, k, v)]
    offsets, lengths, pages = int32([0, 5, 17], device), int32([9, 11], device), int32([[1], [0]], device)
    *constants, slopes = [x.detach() for x in (q, k, v, sinks)]
    narrow, fp8 = v.detach()[..., :5], [x.to(torch.float8_e4m3fn) for x in constants[1:]]
    mask = torch.randn(4, 12, 12, device=device)
    scores = {"left": 5, "right": 2, "softcap": 3.0, "alibi_slopes": slopes}
    dropout = {"dropout_p": 0.25, "dropout_seed": int32([1, 2], device)}
    out, lse = rl.attention(*constants, return_lse=True)
    forward = [
        ((q, k, v), {"sinks": sinks, "causal": True, "window": 5}),
        ((*packed, offsets, offsets), {"scale": 0.5, **dropout}),
        ((q, k, narrow), {"attn_mask": mask.clone().requires_grad_(), **scores, **dropout}),
        ((q, k, v), {"attn_mask": mask > 0}),
        ((packed[0].detach(), *fp8, offsets, offsets), {"pages": pages, "scale_k": slopes[:2]}),
    ]
    backward = [
        ((out, None, out, lse, *constants), {"sinks": slopes, "learns_sinks": True}),
        ((out, lse, out, lse, *constants), {"sinks": slopes}),
        ((out, None, out, lse, *constants), {"attn_mask": mask, "learns_mask": True, **scores, **dropout}),
    ]
    return {
        "attention": [(first, {"deterministic": True, **rest}) for first, rest in forward],
        "attention_backward": [(first, {"deterministic": True, **rest}) for first, rest in backward],
        "attention_decode": [
            ((*constants, lengths), {"sinks": slopes, "causal": True, "window": 5}),
            ((*constants[:2], narrow, lengths, pages), {"starts": int32([3, 1], device), **scores}),
        ],
    }


@pytest.mark.parametrize("name", ["attention", "attention_backward", "attention_decode"])
def test_opcheck(device, name):
    op = getattr(torch.ops.ridgeline, name).default
    usual = {"bool": False, "float": 0.0, "str": "auto"}
    for first, named in registered_calls(device)[name]:
        rest = [named.pop(one.name, usual.get(str(one.type))) for one in op._schema.arguments[len(first) :]]
        assert not named
        # It compares the inputs before and after by arithmetic, which fp8 lacks.
        checks = ("test_faketensor", "test_aot_dispatch_dynamic") if first[2].itemsize == 1 else None
        torch.library.opcheck(op, (*first, *rest), **({"test_utils": checks} if checks else {}))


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


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_graph_serves_masks_of_all_lengths(device, backend):
    options = {"window": (7, 2), "softcap": 3.0, "alibi_slopes": torch.rand(4, device=device)}
    compiled = torch.compile(
        lambda q, k, v, mask: rl.attention(q, k, v[..., :9], attn_mask=mask, **options),
        fullgraph=True,
        dynamic=True,
        backend=backend,
    )
    for batch, length, stance in [(3, 12, "default"), (5, 33, "fail_on_recompile")]:
        with torch.compiler.set_stance(stance):
            inputs = *draw(device, batch, length)[:3], torch.randn(4, 1, length, device=device, requires_grad=True)
            check(
                compiled,
                lambda q, k, v, m: oracle.attention(q, k, v[..., :9], attn_mask=m, **options)[0],
                inputs,
                BOUND,
            )


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_dropout_draws_for_each_call_and_keeps_it_for_the_gradients(device, backend):
    q, k, _, _ = draw(device)
    v = torch.eye(12, dtype=q.dtype, device=device).repeat(2, 4, 1, 1).requires_grad_()  # so out is the weights
    k = k.detach().repeat(1, 2, 1, 1)
    compiled = torch.compile(
        lambda *x: [rl.attention(*x, dropout_p=0.5) for _ in range(2)], fullgraph=True, backend=backend
    )
    torch.manual_seed(1)
    first, second = compiled(q, k, v)
    assert not torch.equal(first, second) and not torch.equal(first, compiled(q, k, v)[0])
    dout = torch.randn_like(first)
    assert_close(torch.autograd.grad(first, v, dout)[0], first.double().mT @ dout.double(), BOUND)
    torch.manual_seed(1)
    assert torch.equal(first, compiled(q, k, v)[0])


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
def test_each_replay_drops_other_weights():
    q, k, v, _ = draw("cuda", requires_grad=False)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = rl.attention(q, k, v, dropout_p=0.5)
    graph.replay()
    first = out.clone()
    graph.replay()
    assert not torch.equal(out, first)


@pytest.mark.gpu
def test_runs_on_the_tensors_own_device():
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    check(rl.attention, lambda *qkv: oracle.attention(*qkv)[0], draw("cuda:1")[:3], BOUND)
    assert torch.cuda.current_device() == 0


def packed(x, q_offsets, k_offsets):
    return rl.attention_packed(x[0], x[0], x[0], q_offsets, k_offsets)


FAULTS = [
    (lambda x, n: rl.attention(x, x, x, attn_mask=x), ValueError, r"must broadcast to \[2, 4, 6, 6\]"),
    (lambda x, n: rl.attention(x, x, x, attn_mask=n[:1]), ValueError, "the mask is int32"),
    (lambda x, n: rl.attention(x, x, x, attn_mask=[[True]]), TypeError, "attn_mask has type list"),
    (lambda x, n: rl.attention_packed(*[x[0]] * 3, n, n, attn_mask=n > 0), ValueError, "take no mask"),
    (lambda x, n: rl.attention(x, x, x, dropout_p=1.5), ValueError, "dropout is 1.5"),
    (lambda x, n: rl.attention(x, x, x, dropout_p="half"), TypeError, "dropout_p is 'half'"),
    (lambda x, n: rl.attention(x, x, x, dropout_p=0.1, dropout_seed=7), TypeError, "dropout_seed has type int"),
    (lambda x, n: rl.attention(x, x, x, dropout_p=0.1, dropout_seed=n[:1]), ValueError, r"must be \[2\] in int32"),
    (lambda x, n: rl.attention(x, x, x, softcap=-1.0), ValueError, "softcap is -1"),
    (lambda x, n: rl.attention(x, x, x, alibi_slopes=n.float()), ValueError, r"alibi_slopes is fp32 \[2\]"),
    (lambda x, n: rl.attention(x, x, x, window=(1, 2, 3)), ValueError, "a number or a pair"),
    (lambda x, n: rl.attention(x, x, x, window=(-2, 0)), ValueError, "a side of the window is -2"),
    (lambda x, n: rl.attention_packed(x[:, :, 0], x, x, n, n, pages=n), ValueError, r"pages is int32 \[2\]"),
    (lambda x, n: rl.attention_decode(x, x, x, n, causal=False, window=3), ValueError, "decode: a window needs"),
    (lambda x, n: rl.attention_decode(x, x, x, n, scale_k=n[:1].float()), ValueError, "scale_k is for fp8"),
    (lambda x, n: rl.attention(x[0], x[0], x[0]), ValueError, r"\[batch, heads, length, dim\]"),
    (lambda x, n: rl.attention(x[0, 0, 0, 0], x, x), ValueError, r"q is \[\]"),
    (lambda x, n: rl.attention(x, x[:, :3], x[:, :3]), ValueError, "q has 4 heads but k has 3"),
    (lambda x, n: rl.attention(*[x.repeat(1, 1, 1, 33)] * 3), ValueError, "dim is 264"),
    (lambda x, n: rl.attention(*[x.float()] * 3), ValueError, "fp32"),
    (lambda x, n: rl.attention(x, x, None), TypeError, "v has type NoneType"),
    (lambda x, n: rl.attention(x, x, x, window=3), ValueError, "a window needs causal"),
    (lambda x, n: rl.attention(x, x, x, causal=True, window=(2.5, 0)), TypeError, "is 2.5.* an integer"),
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
    with pytest.raises(NotImplementedError, match="alibi_slopes have no gradient"):
        rl.attention(q, k, v, alibi_slopes=sinks).sum().backward()
    with pytest.raises(NotImplementedError, match="a paged cache has no backward pass"):
        offsets = int32([0, 2], device)
        rl.attention_packed(q[:, :, 0], k, v, offsets, offsets, pages=int32([[1]], device)).sum().backward()
    with pytest.raises(NotImplementedError, match="fp8 inputs have no backward pass"):
        rl.attention(*(x.detach().to(torch.float8_e4m3fn) for x in (q, k, v)), sinks=sinks).sum().backward()
