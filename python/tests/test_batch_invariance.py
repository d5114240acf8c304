"""Within rl.batch_invariant(), a row has the same bits alone as anywhere in any batch."""

import pytest
import torch
from tiny_models import tiny, tokens

import ridgeline as rl

CARD = pytest.mark.gpu
BACKENDS = ["cpu", pytest.param("auto", marks=CARD), pytest.param("sm80", marks=CARD)]


@pytest.fixture(params=BACKENDS)
def device(request):
    with rl.backend(request.param), rl.batch_invariant():
        yield "cpu" if request.param == "cpu" else "cuda"


def randn(device, *shape, dtype=torch.bfloat16):
    return torch.randn(*shape, device=device).to(dtype)


def assert_invariant(function, *batched):
    count = len(batched[0])
    whole = function(*batched)
    for size in {min(size, count - 1) for size in (1, 2, 7, 17, 33, 130, 700)}:
        part = slice(count - size, count)
        assert torch.equal(function(*(x[part].clone() for x in batched)), whole[part]), size


def test_the_choice_nests_with_the_back_ends():
    from ridgeline._backend import chosen

    with rl.batch_invariant(), rl.backend("cpu"):
        assert chosen.name == "cpu+invariant"
        with rl.batch_invariant(False):
            assert chosen.name == "cpu"
    assert chosen.name == "auto"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.float8_e4m3fn])
@pytest.mark.parametrize(("n", "k"), [(1024, 4096), (24, 2880), (333, 1001)])
def test_matmul(device, dtype, n, k):
    rows, n = (2100, n) if device == "cuda" else (9, n // 8)
    weight = randn(device, n, k, dtype=dtype)
    bias = randn(device, n, dtype=torch.float64 if dtype == torch.float64 else torch.float32)
    assert_invariant(
        lambda x: rl.matmul(x, weight.t(), bias=bias, accumulation="fast"), randn(device, rows, k, dtype=dtype)
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("width", [64, 128, 1001, 4096, 16384, 50257, 300000])
def test_row_ops(device, dtype, width):
    rows = min(5000, (1 << 25) // width) if device == "cuda" else 3
    x, y, weight = (
        randn(device, rows, width, dtype=dtype),
        randn(device, rows, width, dtype=dtype),
        randn(device, width, dtype=dtype),
    )
    for function in rl.softmax, rl.row_sum, lambda x: rl.layer_norm(x, weight, weight):
        assert_invariant(function, x)
    for function in rl.swiglu, rl.geglu, lambda x, y: rl.rms_norm(x, weight, residual=y):
        assert_invariant(function, x, y)


@CARD
def test_rows_that_cannot_be_invariant_are_refused():
    with rl.batch_invariant(), pytest.raises(ValueError, match="must be dense and aligned"):
        rl.softmax(randn("cuda", 4, 65)[:, 1:])


@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize("causal", [False, True])
def test_attention(device, dim, causal):
    shape = (20, 8, 1100, dim) if device == "cuda" else (3, 2, 9, dim)
    assert_invariant(lambda *qkv: rl.attention(*qkv, causal=causal), *(randn(device, *shape) for _ in range(3)))


@pytest.mark.parametrize("dim", [64, 128, 256])
@pytest.mark.parametrize("window", [None, 300])
def test_decoding_depends_on_neither_the_batch_nor_the_padding(device, dim, window):
    batch, capacity = (40, 3000) if device == "cuda" else (3, 20)
    q, k, v = randn(device, batch, 8, 1, dim), *(randn(device, batch, 2, capacity, dim) for _ in range(2))
    starts, lengths = torch.randint(1, capacity // 2, (2, batch), device=device, dtype=torch.int32)
    whole = rl.attention_decode(q, k, v, lengths, starts=starts, window=window)
    for i in range(0, batch, 2):
        own = (x[i : i + 1, :, starts[i] : starts[i] + lengths[i]] for x in (k, v))
        assert torch.equal(rl.attention_decode(q[i : i + 1], *own, lengths[i : i + 1], window=window), whole[i : i + 1])


@pytest.mark.parametrize("packed", [False, True])
def test_moe(device, packed):
    width, count = (512, 3000) if device == "cuda" else (32, 5)
    w1, w2 = randn(device, 16, 2 * width, width) / 16, randn(device, 16, width, width) / 16
    weights = (rl.quantize_mxfp4(w1), rl.quantize_mxfp4(w2)) if packed else (w1, w2)
    layer = rl.MoE(randn(device, 16, width), None, weights[0], None, weights[1], None)
    with torch.no_grad():
        assert_invariant(layer, randn(device, count, width))


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3_moe"])
@pytest.mark.parametrize("replays", [False, True])
def test_generation(device, kind, replays):
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "head_dim": 64} if device == "cuda" else {}
    model, batch, length = tiny(kind, device, **sizes), *((35, 300) if device == "cuda" else (3, 9))
    rl.patch(model)
    if device == "cpu" and not replays:
        pytest.skip("on the CPU, linear layers stay torch's")
    ids = tokens(device, batch, length)
    pads = torch.randint(length, (batch, 1), device=device)
    mask = (torch.arange(length, device=device) >= pads).long()

    def logits(ids, mask):
        options = {"attention_mask": mask, "max_new_tokens": 8, "output_logits": True, "return_dict_in_generate": True}
        return torch.stack(
            (rl.generate(model, ids, **options) if replays else model.generate(ids, **options)).logits, 1
        )

    whole = logits(ids, mask)
    for i in 0, batch - 1:
        assert torch.equal(logits(ids[i : i + 1, pads[i, 0] :], mask[i : i + 1, pads[i, 0] :]), whole[i : i + 1])
