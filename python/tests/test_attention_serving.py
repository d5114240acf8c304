"""Paged prefill, e4m3 caches, the options of decoding, and out=."""

import itertools

import oracle
import pytest
import torch
from oracle import BOUNDS, SLACK, assert_close, int32
from test_attention import HALVES, draw

import ridgeline as rl

LENGTHS = [240, 3, 0, 171]
OPTIONS = [
    {"causal": True},
    {"causal": False},
    {"causal": True, "window": 50, "softcap": 2.0},
    {"causal": False, "window": (60, 1), "scale": -0.2},
]


class Cache:
    """Four sequences, with NaN around their keys. `exact` is what they hold, from the first key on."""

    def __init__(self, device, dtype, page_size=None, start=0):
        k, v = draw(device, dtype, (4, 2, 240, 40), (4, 2, 240, 24), requires_grad=False)
        self.exact, self.options = [k.double(), v.double()], {}
        if dtype.itemsize == 1:
            self.options = {"scale_k": 0.5 + torch.rand(2, device=device), "scale_v": torch.rand(1, device=device)}
            self.exact = [x * scale[:, None, None] for x, scale in zip(self.exact, self.options.values(), strict=True)]
        self.tensors = [torch.full((4, 2, 480, x.shape[-1]), torch.nan, device=device) for x in (k, v)]
        for (held, x), (sequence, length) in itertools.product(
            zip(self.tensors, (k, v), strict=True), enumerate(LENGTHS)
        ):
            held[sequence, :, start : start + length] = x[sequence, :, :length].float()
        if page_size is not None:
            places = torch.randperm(4 * 480 // page_size, device=device)
            pages = (x.unflatten(2, (-1, page_size)).transpose(1, 2).flatten(0, 1) for x in self.tensors)
            self.tensors = [x[places.argsort()] for x in pages]
            self.options["pages"] = places.view(4, -1).int()
        self.tensors = [x.to(dtype) for x in self.tensors]


def offsets_of(lengths):
    return [0, *itertools.accumulate(lengths)]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("page_size", [1, 5, 16])
@pytest.mark.parametrize(("dtype", "fp8"), [(torch.float16, False), (torch.float16, True), (torch.bfloat16, True)])
def test_one_call_mixes_prefill_and_decoding(device, dtype, fp8, page_size, options):
    cache = Cache(device, torch.float8_e4m3fn if fp8 else dtype, page_size)
    (q,) = draw(device, dtype, (144, 4, 40), requires_grad=False)
    bounds = offsets_of([140, 3, 0, 1]), offsets_of(LENGTHS)
    options = {"alibi_slopes": torch.rand(4, 4, device=device) / 30, **options}
    packed = (torch.cat([x[i, :, :length] for i, length in enumerate(LENGTHS)], 1).transpose(0, 1) for x in cache.exact)
    rights = oracle.attention_packed(q.double(), *packed, *bounds, **options)

    offsets = (int32(values, device) for values in bounds)
    out, lse = rl.attention_packed(q, *cache.tensors, *offsets, return_lse=True, **cache.options, **options)
    assert out.dtype == dtype
    assert_close(out, rights[0], SLACK * BOUNDS[dtype])
    assert_close(lse, rights[1], SLACK * BOUNDS[torch.float32])


def test_a_missing_page_spoils_only_its_sequence(device):
    cache = Cache(device, torch.float16, 16)
    cache.options["pages"][0, 7] = -1
    (q,) = draw(device, torch.float16, (6, 4, 40), requires_grad=False)
    offsets = (int32(offsets_of(lengths), device) for lengths in ([2, 2, 1, 1], LENGTHS))
    out = rl.attention_packed(q, *cache.tensors, *offsets, **cache.options)
    assert out[:2].isnan().all() and out[2:].isfinite().all()


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(("page_size", "start"), [(None, 0), (None, 19), (16, 0), (5, 19)])
@pytest.mark.parametrize("fp8", [False, True])
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_decoding(device, dtype, fp8, page_size, start, options):
    cache = Cache(device, torch.float8_e4m3fn if fp8 else dtype, page_size, start)
    q, sinks = draw(device, dtype, (4, 4, 5, 40), 4, requires_grad=False)
    options = {"alibi_slopes": torch.rand((4, 4) if fp8 else 4, device=device) / 30, **options}
    rights = oracle.attention_decode(q.double(), *cache.exact, LENGTHS, sinks=sinks.double(), **options)

    options |= {"starts": int32([start] * 4, device) if start else None, **cache.options}
    out, lse = rl.attention_decode(q, *cache.tensors, int32(LENGTHS, device), sinks=sinks, return_lse=True, **options)
    assert_close(out, rights[0], SLACK * BOUNDS[dtype])
    assert_close(lse, rights[1], SLACK * BOUNDS[torch.float32])


@pytest.fixture(params=["whole", "packed", "decoding"])
def call(request, device):
    """A function of q and the options, and its q. The result has a dim of 24."""
    q, k, v = draw(device, torch.float16, (2, 4, 6, 16), (2, 2, 9, 16), (2, 2, 9, 24), requires_grad=False)
    if request.param == "whole":
        return lambda q, **options: rl.attention(q, k, v, **options), q
    if request.param == "decoding":
        return lambda q, **options: rl.attention_decode(q, k, v, int32([9, 7], device), **options), q
    rest = *(x[0].transpose(0, 1) for x in (k, v)), int32([0, 2, 6], device), int32([0, 5, 9], device)
    return lambda q, **options: rl.attention_packed(q, *rest, **options), q[0].transpose(0, 1)


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
@pytest.mark.parametrize("compiled", [False, True])
def test_out_may_be_a_slice(call, compiled):
    function, q = call
    right, right_lse = function(q, return_lse=True)
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    wider = q.new_full((*q.shape[:-1], 40), 7)
    out = wider[..., 8:32]
    assert function(q, out=out) is out
    assert torch.equal(out, right) and wider[..., :8].eq(7).all() and wider[..., 32:].eq(7).all()
    again, lse = function(q, out=out.zero_(), return_lse=True)
    assert again is out and torch.equal(out, right) and torch.equal(lse, right_lse)


def test_an_out_that_does_not_fit_is_left_alone(call):
    function, q = call
    wide = q.new_full((*q.shape[:-1], 24), 7)
    for out, given, message in [
        (q.clone().fill_(7), q, "but out is"),
        (wide.float(), q, "fp32"),
        (wide, wide[..., :16], "out overlaps q"),
    ]:
        with pytest.raises(ValueError, match=message):
            function(given, out=out)
        assert out.eq(7).all()
    with pytest.raises(TypeError, match="out"):
        function(q, out=[])


def test_out_has_no_gradient(call):
    function, q = call
    out = torch.empty_like(function(q))
    with pytest.raises(ValueError, match="`out` has no gradient"):
        function(q.requires_grad_(), out=out)
    with torch.no_grad():
        assert torch.equal(function(q, out=out), function(q))


@pytest.mark.parametrize("dtype", HALVES)
def test_latent_decoding_reads_its_values_from_its_keys(device, dtype):
    q, cache = draw(device, dtype, (2, 16, 1, 576), (2, 1, 90, 576), requires_grad=False)
    cache[1, :, 33:] = torch.nan
    out = rl.attention_decode(q, cache, cache[..., :512], int32([90, 33], device), scale=0.07)
    assert out.shape == (2, 16, 1, 512)
    for i, length in enumerate((90, 33)):
        keys = cache[i, :, :length].double()
        right = (0.07 * q[i].double() @ keys.mT).softmax(-1) @ keys[..., :512]
        assert (out[i] - right).norm() < SLACK * BOUNDS[dtype] * right.norm()


@pytest.mark.parametrize("size", [2.0**-60, 2.0**60])
def test_an_e4m3_cache_takes_queries_beyond_fp16(device, size):
    cache = Cache(device, torch.float8_e4m3fn)
    (q,) = draw(device, torch.bfloat16, (4, 4, 1, 40), requires_grad=False)
    out = rl.attention_decode(size * q, *cache.tensors, int32(LENGTHS, device), scale=0.2 / size, **cache.options)
    assert_close(out, oracle.attention_decode(q.double(), *cache.exact, LENGTHS, scale=0.2)[0], SLACK * BOUNDS[q.dtype])
