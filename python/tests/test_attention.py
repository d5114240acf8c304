"""Attention's values and gradients, against PyTorch in fp64."""

import functools

import oracle
import pytest
import torch
from oracle import BOUNDS, SLACK, assert_close, check, doubles, int32
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import ridgeline as rl

HALVES = [torch.float16, torch.bfloat16]
FP8_BOUNDS = {torch.float8_e4m3fn: 6e-2, torch.float8_e5m2: 1.2e-1}


def draw(device, dtype, *shapes, deviation=1, requires_grad=True):
    return [(deviation * torch.randn(shape, device=device)).to(dtype).requires_grad_(requires_grad) for shape in shapes]


def check_attention(ours, right, inputs):
    check(ours, right, inputs, SLACK * BOUNDS[inputs[0].dtype])


def dirty_the_allocator(device):
    [torch.full((size,), torch.nan, device=device) for size in (2**10, 2**14, 2**16, 2**18, 2**22) * 4]


def require_room(gibibytes):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gibibytes << 30:
        pytest.skip(f"the card lacks {gibibytes} GiB")


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize(
    ("heads", "kv_heads", "queries", "keys", "dim", "options"),
    [
        (2, 2, 130, 130, 64, {}),
        (2, 2, 130, 130, 128, {"causal": True}),
        (6, 2, 33, 200, 40, {"causal": True, "scale": -0.3}),
        (2, 1, 150, 20, 8, {"causal": True}),
        (2, 1, 140, 170, 256, {"causal": True, "window": 17}),
        (2, 2, 5, 0, 16, {}),
        (2, 2, 0, 5, 16, {}),
    ],
)
@pytest.mark.parametrize("deterministic", [False, True])
def test_matches_fp64(device, dtype, heads, kv_heads, queries, keys, dim, options, deterministic):
    check_attention(
        functools.partial(rl.attention, **options, deterministic=deterministic),
        lambda *qkv: oracle.attention(*qkv, **options)[0],
        draw(device, dtype, (2, heads, queries, dim), *[(2, kv_heads, keys, dim)] * 2),
    )


def test_the_oracle_agrees_with_torchs_attention():
    q, k, v = draw("cpu", torch.float64, (2, 4, 9, 8), (2, 2, 9, 8), (2, 2, 9, 8))
    theirs = scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    assert_close(oracle.attention(q, k, v, causal=True)[0], theirs, 1e-13)


@pytest.mark.parametrize("used", [slice(0, 1), slice(1, 2), slice(0, 2)], ids=["out", "lse", "both"])
@pytest.mark.parametrize("frozen", [[], [3], [0, 1, 2]], ids=["none frozen", "sinks frozen", "qkv frozen"])
@pytest.mark.parametrize("sinks_dtype", [torch.float16, torch.float32], ids=str)
def test_gradients_of_sinks_and_through_lse(device, sinks_dtype, frozen, used):
    inputs = draw(device, torch.float16, (2, 4, 70, 64), (2, 2, 50, 64), (2, 2, 50, 64))
    inputs += draw(device, sinks_dtype, 4, deviation=2)
    for index in frozen:
        inputs[index].requires_grad_(False)
    options = {"causal": True, "window": 20}

    def right(q, k, v, sinks):
        out, lse = oracle.attention(q, k, v, sinks=sinks, **options)
        return (out, lse + 0 * v.sum())[used]

    check_attention(lambda q, k, v, s: rl.attention(q, k, v, sinks=s, return_lse=True, **options)[used], right, inputs)


def test_asking_for_lse_leaves_the_result_alone(device):
    q, k, v = draw(device, torch.bfloat16, *[(2, 2, 150, 64)] * 3, requires_grad=False)
    assert torch.equal(rl.attention(q, k, v), rl.attention(q, k, v, return_lse=True)[0])


def test_a_query_that_sees_no_key_gives_zero(device):
    q, k, v = draw(device, torch.float16, (1, 1, 5, 8), (1, 1, 2, 8), (1, 1, 2, 8))
    out, lse = rl.attention(q, k, v, causal=True, return_lse=True)
    assert not out[0, 0, :3].any() and lse[0, 0, :3].isneginf().all()
    assert torch.equal(out[0, 0, 3], v[0, 0, 0])


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 0, 1)], ids=["BHSD", "BSHD", "SBHD"])
def test_slices_of_a_fused_qkv_keep_their_order(device, order):
    (fused,) = draw(device, torch.bfloat16, (*((2, 3, 40)[i] for i in order), 3, 64))

    def split(fused):
        return fused.permute(3, *map(order.index, range(3)), 4).unbind()

    check_attention(lambda x: rl.attention(*split(x)), lambda x: oracle.attention(*split(x))[0], [fused])
    qkv = split(fused)
    out = rl.attention(*qkv)
    for result in (out, *torch.autograd.grad(out.sum(), qkv)):
        assert result.permute(*order, 3).is_contiguous()


def test_broadcast_and_transposed_inputs(device):
    def spread(q, k, v):
        return q.expand(2, 2, 30, 16), k.mT, v.expand(2, 2, 20, 16)

    inputs = draw(device, torch.float16, (2, 1, 30, 16), (2, 2, 16, 20), (1, 2, 20, 16))
    check_attention(lambda *x: rl.attention(*spread(*x)), lambda *x: oracle.attention(*spread(*x))[0], inputs)


@pytest.mark.parametrize("out_dtype", [None, torch.float16], ids=str)
@pytest.mark.parametrize("dtype", FP8_BOUNDS, ids=str)
def test_fp8_with_scales(device, dtype, out_dtype):
    q, k, v = draw(device, dtype, (2, 4, 70, 64), (2, 2, 200, 64), (2, 2, 200, 64), requires_grad=False)
    sq, sk, sv = (0.3 + torch.rand(size, device=device) for size in (4, 1, 2))
    out = rl.attention(q, k, v, causal=True, scale_q=sq, scale_k=sk, scale_v=3 * sv, out_dtype=out_dtype)
    assert out.dtype == (out_dtype or torch.bfloat16)
    scaled = (x.double() * scale[:, None, None] for x, scale in [(q, sq), (k, sk), (v, 3 * sv)])
    assert_close(out, oracle.attention(*scaled, causal=True)[0], FP8_BOUNDS[dtype])


def test_fp8_sums_keep_their_bits_over_a_long_context(device):
    q = torch.zeros(1, 1, 1, 128, device=device).to(torch.float8_e4m3fn)
    kv = torch.ones(1, 1, 1, 128, device=device).to(q.dtype).repeat(1, 1, 131072, 1)
    assert rl.attention(q, kv, kv, out_dtype=torch.float16).eq(1).all()


def check_packed(q_offsets, k_offsets, inputs, **options):
    """Returns the output and the gradients."""
    device = inputs[0].device

    def ours(q, k, v):
        dirty_the_allocator(device)
        return rl.attention_packed(q, k, v, int32(q_offsets, device), int32(k_offsets, device), **options)

    check_attention(ours, lambda *qkv: oracle.attention_packed(*qkv, q_offsets, k_offsets, **options)[0], inputs)
    out = ours(*inputs)
    dirty_the_allocator(device)
    return out, *torch.autograd.grad(out.sum(), inputs)


def test_packed_with_every_option(device):
    bounds = [0, 3, 140, 141, 200], [0, 150, 170, 171, 260]
    offsets = [int32(values, device) for values in bounds]
    options = {"causal": True, "window": 40, "scale": 0.2}
    check_attention(
        lambda q, k, v, sinks: rl.attention_packed(q, k, v, *offsets, sinks=sinks, return_lse=True, **options),
        lambda q, k, v, sinks: oracle.attention_packed(q, k, v, *bounds, sinks=sinks, **options),
        draw(device, torch.float16, (200, 4, 64), (260, 2, 64), (260, 2, 64), 4),
    )


def test_packed_with_far_more_queries_than_keys(device):
    q, k, v = draw(device, torch.float16, (256, 1, 32), (3, 1, 32), (3, 1, 32), deviation=3)
    out = rl.attention_packed(q, k, v, int32([0, 76, 110, 256], device), int32([0, 1, 2, 3], device), causal=True)
    dq, dk, dv = torch.autograd.grad(out.sum(), (q, k, v))
    right = torch.zeros_like(out)
    right[[75, 109, 255]] = v
    assert torch.equal(out, right) and dv.eq(1).all()
    # One key's weight is 1 whatever its score, so these cancel.
    assert max(dq.abs().max(), dk.abs().max()) < BOUNDS[torch.float16]


def test_packed_with_one_query_a_sequence_only_on_average(device):
    inputs = draw(device, torch.bfloat16, (2, 9, 64), (8, 3, 64), (8, 3, 64))
    check_packed([0, 1, 1, 2], [0, 3, 3, 8], inputs, causal=True)


def test_packed_keys_without_queries_have_no_gradient(device):
    shrink = 16 if device == "cpu" else 1
    q_offsets = [offset // shrink for offset in (0, 0, 1208, 2048, 2048)]
    k_offsets = [offset // shrink for offset in (0, 2538, 4280, 5120, 8192)]
    inputs = draw(device, torch.bfloat16, (q_offsets[-1], 4, 256), *[(k_offsets[-1], 1, 256)] * 2)
    _, _, *gradients = check_packed(q_offsets, k_offsets, inputs)
    assert not any(gradient[: k_offsets[1]].any() or gradient[k_offsets[3] :].any() for gradient in gradients)


def test_packed_rows_past_the_last_offset_are_zero(device):
    offsets = [0, 144, 432, 944]
    results = check_packed(offsets, offsets, draw(device, torch.float16, *[(946, 1, 32)] * 3))
    assert not any(result[944:].any() for result in results)


@pytest.mark.parametrize("page_size", [None, 16])
@pytest.mark.parametrize("window", [None, 50])
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_decode(device, dtype, window, page_size):
    lengths = [320, 3, 0, 171]
    q, k, v, sinks = draw(device, dtype, (4, 3, 8, 64), (4, 2, 320, 64), (4, 2, 320, 64), 8, requires_grad=False)
    q = q.transpose(1, 2)
    options = {"window": window, "scale": 0.2}
    rights = oracle.attention_decode(*doubles([q, k, v]), lengths, sinks=sinks.double(), **options)
    for sequence, length in enumerate(lengths):
        k[sequence, :, length:] = v[sequence, :, length:] = torch.nan
    if page_size is not None:
        places = torch.randperm(4 * 320 // page_size, device=device)
        k, v = (x.unflatten(2, (-1, page_size)).transpose(1, 2).flatten(0, 1)[places.argsort()] for x in (k, v))
        options["pages"] = places.view(4, -1).int()

    out, lse = rl.attention_decode(q, k, v, int32(lengths, device), sinks=sinks, return_lse=True, **options)
    assert out.stride() == q.stride()
    assert_close(out, rights[0], SLACK * BOUNDS[dtype])
    assert_close(lse, rights[1], SLACK * BOUNDS[torch.float32])


@pytest.mark.gpu
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("length", "dim", "deviation"), [(1024, 64, 1), (777, 128, 3), (2048, 128, 1)])
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_the_error_is_at_most_twice_torchs(dtype, length, dim, deviation, causal):
    *inputs, dout = draw("cuda", dtype, *[(2, 4, length, dim)] * 4, deviation=deviation)

    def results(function, inputs):
        out = function(*inputs)
        return out, *torch.autograd.grad(out, inputs, dout.to(out.dtype))

    rights = results(lambda *qkv: oracle.attention(*qkv, causal)[0], doubles(inputs))
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        theirs = results(functools.partial(scaled_dot_product_attention, is_causal=causal), inputs)
    ours = results(functools.partial(rl.attention, causal=causal), inputs)
    ratios = {
        f"{name}, L{power}": ((our - right).norm(power) / (their - right).norm(power)).item()
        for name, our, their, right in zip(("out", "dq", "dk", "dv"), ours, theirs, rights, strict=True)
        for power in (2, torch.inf)
    }
    assert all(ratio <= 2 for ratio in ratios.values()), ratios


@pytest.mark.gpu
def test_the_deterministic_backward_pass_repeats_its_bits():
    *inputs, dout = (x.transpose(1, 2) for x in draw("cuda", torch.bfloat16, *[(4, 4096, 16, 128)] * 4))
    out = rl.attention(*inputs, deterministic=True)
    first = torch.autograd.grad(out, inputs, dout, retain_graph=True)
    for _ in range(30):
        assert all(map(torch.equal, first, torch.autograd.grad(out, inputs, dout, retain_graph=True)))


@pytest.mark.gpu
def test_a_backward_pass_beyond_2_to_the_31_elements():
    require_room(40)
    q = torch.zeros(400, 4, 10496, 128, device="cuda", dtype=torch.bfloat16)
    k, v = draw("cuda", torch.bfloat16, *[(400, 4, 128, 128)] * 2)
    q[-1].normal_()
    out = rl.attention(q.requires_grad_(), k, v)
    gradients = torch.autograd.grad(out, (q, k, v), q.detach())

    last = doubles([x[-1] for x in (q, k, v)])
    right = oracle.attention(*last)[0]
    for got, wanted in zip((out, *gradients), (right, *torch.autograd.grad(right, last, last[0])), strict=True):
        assert_close(got[-1], wanted, SLACK * BOUNDS[torch.bfloat16])


@pytest.mark.parametrize("window", [None, 50])
@pytest.mark.parametrize("step", [1, 2])  # the second takes the ragged kernel
def test_decoding_after_padding(device, window, step):
    starts, lengths = [0, 17, 199, 200, -1, 101], [200, 120, 1, 0, 5, 100]
    q, k, v = draw(device, torch.float16, (6, 4, 1, 64 * step), *[(6, 2, 200, 64 * step)] * 2, requires_grad=False)
    q, k, v = (x[..., ::step] for x in (q, k, v))
    rolled = [torch.stack([row.roll(-start, 1) for row, start in zip(x, starts, strict=True)]) for x in (k, v)]
    right, _ = oracle.attention_decode(*doubles([q, *rolled]), lengths, window=window)
    for sequence, start in enumerate(starts[:4]):
        k[sequence, :, :start] = v[sequence, :, :start] = torch.nan

    options = {"starts": int32(starts, device), "window": window}
    out = rl.attention_decode(q, k, v, int32(lengths, device), **options)
    torch.testing.assert_close(out[:4].double(), right[:4], rtol=0, atol=4e-3)
    assert out[4:].isnan().all()  # their keys do not lie in the cache
