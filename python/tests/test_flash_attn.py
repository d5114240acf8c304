"""ridgeline.flash_attn, against FlashAttention's documented maths in fp64."""

import functools
import itertools

import pytest
import torch
from oracle import BOUNDS, SLACK, assert_close, check, int32

from ridgeline import flash_attn as fa
from ridgeline.flash_attn import _cache, bert_padding

BOUND = SLACK * BOUNDS[torch.float16]
HEADS, KV_HEADS, DIM = 4, 2, 24
OPTIONS = [
    {},
    {"causal": True, "softmax_scale": 0.4, "deterministic": True},
    {"window_size": (3, 2), "softcap": 1.5},
    {"window_size": (-1, 1), "alibi_slopes": (HEADS,)},
    {"causal": True, "window_size": (4, 9), "alibi_slopes": (3, HEADS)},
]


def draw(device, *shapes, requires_grad=False):
    return [torch.randn(shape, device=device).half().requires_grad_(requires_grad) for shape in shapes]


def with_slopes(options, device):
    shape = options.get("alibi_slopes")
    return options if shape is None else options | {"alibi_slopes": torch.rand(shape, device=device)}


def probabilities(q, k, index, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0, **options):
    """Of the sequence at `index` in its batch: [heads, queries, keys], and the log-sum-exp."""
    scores = torch.einsum("qhd,khd->hqk", q, k.repeat_interleave(q.shape[1] // k.shape[1], 1))
    scores = scores * (softmax_scale or q.shape[-1] ** -0.5)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    ahead = torch.arange(-len(k), 0, device=q.device) - torch.arange(-len(q), 0, device=q.device)[:, None]
    if (slopes := options.get("alibi_slopes")) is not None:
        scores = scores - (slopes if slopes.dim() == 1 else slopes[index])[:, None, None] * ahead.abs()
    left, right = (torch.inf if side < 0 else side for side in window_size)
    weights = scores.exp() * ((ahead >= -left) & (ahead <= (0 if causal else right)))
    total = weights.sum(-1)
    return weights / torch.where(total == 0, 1, total)[..., None], torch.where(total == 0, torch.inf, total.log())


def weigh(weights, v):
    return torch.einsum("hqk,khd->qhd", weights, v.repeat_interleave(len(weights) // v.shape[1], 1))


def attend(qs, ks, vs, **options):
    return [weigh(probabilities(qs[i], ks[i], i, **options)[0], vs[i]) for i in range(len(qs))]


def split(x, offsets):
    return [x[first:end] for first, end in itertools.pairwise(offsets)]


def assert_lse(got, right):
    assert got.dtype == torch.float32 and got.is_contiguous()
    torch.testing.assert_close(got.double(), right.detach(), atol=5e-3, rtol=0)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(("queries", "keys"), [(7, 12), (12, 7)])
def test_dense(device, options, queries, keys):
    options = with_slopes(options, device)
    q, k, v = draw(device, (3, queries, HEADS, DIM), *[(3, keys, KV_HEADS, DIM)] * 2, requires_grad=True)
    ours = functools.partial(fa.flash_attn_func, **options)
    check(ours, lambda *qkv: torch.stack(attend(*qkv, **options)), [q, k, v], BOUND)

    out, lse, s_dmask = ours(q, k, v, return_attn_probs=True)
    assert out.is_contiguous() and s_dmask.shape == (0,)
    assert_lse(lse, torch.stack([probabilities(q[i].double(), k[i].double(), i, **options)[1] for i in range(3)]))


@pytest.mark.parametrize("options", OPTIONS)
def test_varlen(device, options):
    options, q_offsets, k_offsets = with_slopes(options, device), [0, 9, 9, 14], [0, 4, 6, 17]
    q, k, v = draw(device, (14, HEADS, DIM), *[(17, KV_HEADS, DIM)] * 2, requires_grad=True)

    def ours(*qkv, **more):
        offsets = int32(q_offsets, device), int32(k_offsets, device)
        return fa.flash_attn_varlen_func(*qkv, *offsets, 9, 11, **options, **more)

    def right(q, k, v):
        return torch.cat(attend(split(q, q_offsets), split(k, k_offsets), split(v, k_offsets), **options))

    check(ours, right, [q, k, v], BOUND)
    pairs = enumerate(zip(split(q.double(), q_offsets), split(k.double(), k_offsets), strict=True))
    lse = torch.cat([probabilities(*pair, i, **options)[1] for i, pair in pairs], 1)
    assert_lse(ours(q, k, v, return_attn_probs=True)[1], lse)


def test_varlen_with_a_block_table(device):
    q, k, v = draw(device, (8, HEADS, DIM), *[(5, 4, KV_HEADS, DIM)] * 2)
    table, offsets = int32([[3, 0], [1, 4]], device), (int32([0, 1, 8], device), int32([0, 5, 12], device))
    out = fa.flash_attn_varlen_func(q, k, v, *offsets, 7, 7, causal=True, block_table=table)
    ks, vs = ([x[pages].flatten(0, 1)[:n].double() for pages, n in zip(table, (5, 7), strict=True)] for x in (k, v))
    assert_close(out, torch.cat(attend(q.double().split([1, 7]), ks, vs, causal=True)), BOUND)
    with pytest.raises(ValueError, match="S_dmask"):
        fa.flash_attn_varlen_func(q, k, v, *offsets, 7, 7, 0.1, return_attn_probs=True, block_table=table)


def test_the_packed_forms_pass_on_every_argument(device):
    (dense,) = draw(device, (2, 9, 3, HEADS, DIM))
    flat, offsets = dense.flatten(0, 1), int32([0, 5, 18], device)
    lengths = offsets, offsets, 13, 13

    def run(function, *arguments):
        torch.manual_seed(1)
        return function(*arguments, 0.2, 0.3, True, (3, -1), 2.0, torch.ones(HEADS, device=device), True, True)

    for first, *others in [
        [
            run(fa.flash_attn_func, *dense.unbind(2)),
            run(fa.flash_attn_kvpacked_func, dense[:, :, 0], dense[:, :, 1:]),
            run(fa.flash_attn_qkvpacked_func, dense),
        ],
        [
            run(fa.flash_attn_varlen_func, *flat.unbind(1), *lengths),
            run(fa.flash_attn_varlen_kvpacked_func, flat[:, 0], flat[:, 1:], *lengths),
            run(fa.flash_attn_varlen_qkvpacked_func, flat, offsets, 13),
        ],
    ]:
        assert all(all(map(torch.equal, first, other)) for other in others)
    with pytest.raises(ValueError, match=r"\[batch, length, 2, heads, dim\]"):
        fa.flash_attn_kvpacked_func(dense[:, :, 0], dense)


@pytest.mark.parametrize("varlen", [False, True])
def test_s_dmask_tells_what_was_dropped(device, varlen):
    q_offsets, k_offsets = ([0, 7, 20], [0, 140, 260]) if varlen else ([0, 10, 20], [0, 130, 260])
    inputs = draw(device, (20, HEADS, DIM), *[(260, KV_HEADS, DIM)] * 2, requires_grad=True)

    def ours(*qkv, **more):
        torch.manual_seed(1)
        if not varlen:
            return fa.flash_attn_func(*(x.unflatten(0, (2, -1)) for x in qkv), 0.25, causal=True, **more)
        offsets = int32(q_offsets, device), int32(k_offsets, device)
        return fa.flash_attn_varlen_func(*qkv, *offsets, 13, 140, 0.25, causal=True, **more)

    s_dmask = ours(*inputs, return_attn_probs=True)[2]
    assert s_dmask.shape == (2, HEADS, 128, 256)
    assert ((s_dmask < 0).sum() / s_dmask.count_nonzero()).item() == pytest.approx(0.25, abs=0.02)

    def right(q, k, v):
        parts = []
        for i, own in enumerate(zip(split(q, q_offsets), split(k, k_offsets), split(v, k_offsets), strict=True)):
            weights = probabilities(*own[:2], i, causal=True)[0]
            signed = s_dmask[i, :, : len(own[0]), : len(own[1])]
            assert_close(signed.abs(), weights, BOUND)
            assert signed.count_nonzero() == s_dmask[i].count_nonzero()
            parts.append(weigh(weights * (signed >= 0) / 0.75, own[2]))
        return torch.cat(parts)

    check(lambda *qkv: ours(*qkv).flatten(0, -3), right, inputs, BOUND)


def rotated(x, cos, sin, interleaved):
    count = cos.shape[-1]
    a, b = (slice(0, 2 * count, 2), slice(1, 2 * count, 2)) if interleaved else (slice(count), slice(count, 2 * count))
    turned = torch.complex(x[..., a], x[..., b]) * torch.complex(cos.double(), sin.double())[:, None]
    x = x.clone()
    x[..., a], x[..., b] = turned.real, turned.imag
    return x


def cache_case(device, layout, queries, new):
    """The arguments of a call on 3 sequences with room for 64 keys, and each one's rows in the flattened caches."""
    shape = (13, 16) if "paged" in layout else (5, 64)
    names = "q", "k_cache", "v_cache", "k", "v"
    shapes = (3, queries, HEADS, DIM), *[(*shape, KV_HEADS, DIM)] * 2, *[(3, new, KV_HEADS, DIM)] * (2 if new else 0)
    arguments = dict(zip(names, draw(device, *shapes), strict=False)) | {"cache_seqlens": int32([9, 0, 23], device)}
    pages = torch.arange(3, device=device)
    if "paged" in layout:
        pages = arguments["block_table"] = torch.randperm(13, device=device)[:12].view(3, 4).int()
    if "indexed" in layout:
        pages = arguments["cache_batch_idx"] = int32([4, 0, 2], device)
    if "padded" in layout:
        arguments["cache_leftpad"] = int32([3, 0, 17], device)
    return arguments, torch.arange(shape[0] * shape[1], device=device).view(shape)[pages].view(3, 64)


def rotary_tables(device):
    angles = 7 * torch.rand(64, 8, device=device)
    return {"rotary_cos": angles.cos().half(), "rotary_sin": angles.sin().half()}


def check_cache_call(function, arguments, rows, options, interleaved=True):
    exact = {name: x.double() for name, x in arguments.items() if name in ("q", "k", "v", "k_cache", "v_cache")}
    ks, vs = exact["k_cache"].flatten(0, 1), exact["v_cache"].flatten(0, 1)
    ends = arguments["cache_seqlens"].tolist()
    out, lse = function(**arguments, **options, rotary_interleaved=interleaved, return_softmax_lse=True)
    assert out.is_contiguous() and arguments["cache_seqlens"].tolist() == ends
    for i, (q, end) in enumerate(zip(exact["q"], ends, strict=True)):
        if "k" in arguments:
            k = exact["k"][i]
            if "rotary_cos" in arguments:
                tables = arguments["rotary_cos"][end:], arguments["rotary_sin"][end:]
                count = len(q) if options.get("causal") or "window_size" in options else 1
                q, k = (rotated(x, *(t[:n] for t in tables), interleaved) for x, n in ((q, count), (k, len(k))))
            written = rows[i, end : end + len(k)]
            ks[written], vs[written], end = k, exact["v"][i], end + len(k)
        seen = rows[i, arguments.get("cache_leftpad", [0] * 3)[i] : end]
        weights, right_lse = probabilities(q, ks[seen], i, **options)
        assert_close(out[i], weigh(weights, vs[seen]), BOUND)
        assert_lse(lse[i], right_lse)
    assert_close(arguments["k_cache"].flatten(0, 1), ks)
    assert torch.equal(arguments["v_cache"].flatten(0, 1).double(), vs)


LONG = _cache._MAX_DECODED_QUERIES + 1
CACHE_OPTIONS = [{name: x for name, x in options.items() if name != "deterministic"} for options in OPTIONS]


@pytest.mark.parametrize("options", CACHE_OPTIONS)
@pytest.mark.parametrize(("queries", "new"), [(1, 1), (4, 0), (4, 2), (LONG, LONG)])
@pytest.mark.parametrize("layout", ["plain", "paged", "indexed", "padded", "indexed, padded", "paged, padded"])
def test_cache(device, layout, queries, new, options):
    arguments, rows = cache_case(device, layout, queries, new)
    check_cache_call(fa.flash_attn_with_kvcache, arguments, rows, with_slopes(options, device))


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("options", [{}, {"causal": True, "num_splits": 1}, {"window_size": (5, 1)}])
@pytest.mark.parametrize(("layout", "queries", "new"), [("paged", 1, 1), ("padded", 4, 4), ("indexed", 4, 2)])
def test_rotary_in_the_cache_call(device, layout, queries, new, options, interleaved):
    arguments, rows = cache_case(device, layout, queries, new)
    check_cache_call(fa.flash_attn_with_kvcache, arguments | rotary_tables(device), rows, options, interleaved)


def test_rotary_with_an_odd_dim(device):
    arguments, rows = cache_case(device, "plain", 2, 2)
    arguments = {name: x[..., :17] if x.is_floating_point() else x for name, x in arguments.items()}
    check_cache_call(fa.flash_attn_with_kvcache, arguments | rotary_tables(device), rows, {"causal": True})


@pytest.mark.parametrize(("given", "meant"), [(None, 64), (11, 11)])
@pytest.mark.parametrize("layout", ["plain", "paged", "padded"])
def test_one_length_for_all(device, layout, given, meant):
    arguments, _ = cache_case(device, layout, 2, 0)
    calls = (arguments | {"cache_seqlens": lengths} for lengths in (given, int32([meant] * 3, device)))
    torch.testing.assert_close(*(fa.flash_attn_with_kvcache(**call) for call in calls), equal_nan=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"v": None}, "both or neither"),
        ({"rotary_sin": None}, "both or neither"),
        ({"k": None, "v": None}, "need k and v"),
        ({"cache_seqlens": None}, "need cache_seqlens"),
        ({"cache_seqlens": 63}, "0 to 62"),
        ({"cache_seqlens": torch.tensor([1, 2, 3])}, "cache_seqlens is torch.int64"),
        ({"cache_batch_idx": int32([0, 1, 2], "cpu")}, "not both"),
        ({"k": torch.zeros(3, 2, 1, DIM).half()}, r"k is .* must be torch.float16 \[3, any, 2, 24\]"),
        ({"rotary_cos": torch.zeros(64, 8)}, "rotary_cos is torch.float32"),
    ],
)
def test_a_faulty_cache_call_writes_nothing(change, message):
    arguments, _ = cache_case("cpu", "paged", 2, 2)
    before = arguments["k_cache"].clone()
    with pytest.raises(ValueError, match=message):
        fa.flash_attn_with_kvcache(**arguments | rotary_tables("cpu") | change)
    assert torch.equal(arguments["k_cache"], before)


@pytest.mark.parametrize(
    ("layout", "name"), [("plain", "cache_seqlens"), ("paged", "block_table"), ("indexed", "cache_batch_idx")]
)
def test_a_negative_index_does_not_count_from_the_end(layout, name):
    arguments, _ = cache_case("cpu", layout, 1, 1)
    arguments[name][0] = -1
    with pytest.raises(IndexError):
        fa.flash_attn_with_kvcache(**arguments)


def test_autocast_changes_nothing_and_the_cache_joins_no_graph(device):
    arguments, _ = cache_case(device, "plain", LONG, LONG)
    q, k, v = (arguments[name].requires_grad_() for name in "qkv")

    def run():
        return fa.flash_attn_func(q, k, v), fa.flash_attn_with_kvcache(**arguments)

    with torch.autocast(device, torch.bfloat16):
        results = run()
    assert all(map(torch.equal, results, run()))
    assert not results[1].requires_grad and not arguments["k_cache"].requires_grad


def test_training_compiles_whole(device):
    def both(qkv):
        options = {"causal": True, "window_size": (3, 0), "softcap": 2.0}
        varlen = fa.flash_attn_varlen_qkvpacked_func(qkv.flatten(0, 1), offsets, 9, return_attn_probs=True, **options)
        return fa.flash_attn_qkvpacked_func(qkv, **options), varlen[0]

    offsets = int32([0, 5, 14], device)
    compiled = torch.compile(both, fullgraph=True, dynamic=True, backend="aot_eager")
    check(
        compiled,
        lambda qkv: tuple(x.double() for x in both(qkv.half())),
        draw(device, (2, 7, 3, 2, 8), requires_grad=True),
    )


@pytest.mark.parametrize(("layout", "queries"), [("indexed, padded", 1), ("paged", LONG)])
def test_the_cache_call_compiles_whole(device, layout, queries):
    torch.compiler.reset()
    compiled = torch.compile(fa.flash_attn_with_kvcache, fullgraph=True, dynamic=True, backend="aot_eager")
    arguments, rows = cache_case(device, layout, queries, queries)
    check_cache_call(compiled, arguments | rotary_tables(device), rows, {"causal": True, "num_splits": 1})


@pytest.mark.gpu
@pytest.mark.parametrize(("layout", "queries"), [("indexed, padded", 1), ("paged", 1), ("plain", LONG)])
def test_a_captured_cache_call_follows_the_lengths(layout, queries):
    arguments, rows = cache_case("cuda", layout, queries, queries)
    arguments |= rotary_tables("cuda")
    call = functools.partial(fa.flash_attn_with_kvcache, **arguments, causal=True, return_softmax_lse=True)
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = call()
    arguments["cache_seqlens"] += 5
    check_cache_call(lambda **_: graph.replay() or results, arguments, rows, {"causal": True})


def test_padding_and_unpadding(device):
    x = torch.arange(1.0, 9, device=device).view(2, 4, 1).requires_grad_()
    mask, unused = int32([[0, 1, 1, 0], [1, 0, 0, 0]], device), int32([[0, 0, 0, 1], [0, 0, 0, 0]], device)
    tokens, indices, offsets, longest, used = bert_padding.unpad_input(x, mask, unused)
    assert (tokens.flatten().tolist(), offsets.tolist(), longest, used.tolist()) == ([2, 3, 4, 5], [0, 3, 4], 3, [2, 1])
    assert offsets.dtype == used.dtype == torch.int32
    padded = bert_padding.pad_input(tokens, indices, 2, 4)
    assert torch.equal(padded, x * (mask + unused)[..., None])
    assert torch.equal(torch.autograd.grad(padded.sum(), x)[0][..., 0], (mask + unused).float())

    lengths = int32([[1, 2, 0, 0], [4, 0, 0, 0]], device)
    _, indices, offsets, longest = bert_padding.unpad_input_for_concatenated_sequences(x, lengths)
    assert (indices.tolist(), offsets.tolist(), longest) == ([0, 1, 2, 4, 5, 6, 7], [0, 1, 3, 7], 4)
