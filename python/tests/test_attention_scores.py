"""Windows, soft caps, ALiBi, masks, dropout and odd dims, against PyTorch in fp64."""

import functools
import itertools

import oracle
import pytest
import torch
from oracle import BOUNDS, SLACK, assert_close, int32
from test_attention import HALVES, check_attention, dirty_the_allocator, draw
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

import ridgeline as rl

SCORES = (2, 4, 37, 45)
MASK_SHAPES = [
    *itertools.product(*((1, extent) for extent in SCORES)),
    *[(4, 37, 45), (4, 1, 1), (37, 45), (37, 1), (1, 45), (45,), (1,), ()],
]


def qkv(device, dtype=torch.float16, dim=16, v_dim=None, queries=37, keys=45):
    return draw(device, dtype, (2, 4, queries, dim), (2, 2, keys, dim), (2, 2, keys, v_dim or dim), deviation=1.3)


def check_options(inputs, **options):
    check_attention(functools.partial(rl.attention, **options), lambda *x: oracle.attention(*x, **options)[0], inputs)


def from_rounded(rounded, out, lse):
    """`out`, with the gradients of a backward pass that starts from `rounded`."""
    lse = lse.nan_to_num(neginf=0)[..., None]
    return out - (lse - lse.detach()) * (rounded.detach() - out.detach())


def check_peaked(inputs, **options):
    """For rows that one key dominates. Their gradients cancel against dout . out, which is taken of the rounded out.

    That costs torch's own kernel as much, so here the reference takes it of the same out.
    """
    rounded = rl.attention(*inputs, **options)

    def right(*exact):
        return from_rounded(rounded, *oracle.attention(*exact, **options))

    check_attention(functools.partial(rl.attention, **options), right, inputs)


def kept_by(seed, p, batch, heads, queries, keys):
    """What dropout multiplies each weight by. Equal weights on one-hot values show which it keeps."""
    q = torch.zeros(batch, heads, queries, 8, dtype=torch.float16, device=seed.device)
    v = torch.eye(keys, dtype=q.dtype, device=q.device).expand(batch, heads, keys, keys)
    return (rl.attention(q, v.new_zeros(batch, heads, keys, 8), v, dropout_p=p, dropout_seed=seed) != 0) / (1 - p)


def test_the_oracle_agrees_with_torchs_attention():
    q, k, v = qkv("cpu", torch.float64, v_dim=5)
    bias, slopes = torch.randn(4, 37, 45, dtype=q.dtype), torch.rand(4, dtype=q.dtype)
    ahead = torch.arange(45) - torch.arange(8, 45)[:, None]
    whole = (bias - slopes[:, None, None] * ahead.abs()).masked_fill((ahead < -9) | (ahead > 2), -torch.inf)
    for mask, options in [
        (bias > 0, {"attn_mask": bias > 0}),
        (whole, {"attn_mask": bias, "alibi_slopes": slopes, "window": (9, 2)}),
    ]:
        theirs = scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
        assert_close(oracle.attention(q, k, v, **options)[0], theirs, 1e-13)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "window", [(5, 3), [2, 4], (None, 2), (-1, 2), (7, None), (7, -1), (-1, -1), (2**40, 0)], ids=str
)
@pytest.mark.parametrize(("queries", "keys"), [(37, 45), (45, 20)])
def test_two_sided_windows(device, queries, keys, window, causal):
    check = check_peaked if queries > keys else check_options  # those rows have few keys
    check(qkv(device, queries=queries, keys=keys), window=window, causal=causal)


def test_a_window_of_one_key_passes_its_value_on(device):
    q, k, v = draw(device, torch.float16, *[(2, 4, 45, 16)] * 3)
    out, dout = rl.attention(q, k, v, window=(0, 4), causal=True), torch.randn_like(q)
    dq, dk, dv = torch.autograd.grad(out, (q, k, v), dout)
    assert torch.equal(out, v) and torch.equal(dv, dout)
    assert max(dq.abs().max(), dk.abs().max()) < 1e-5  # two sums of the same terms cancel, in fp32


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize(("softcap", "scale"), [(0.5, None), (30, 2.0), (1e6, None), (3.0, -0.3)])
def test_soft_caps(device, dtype, softcap, scale):
    check = check_peaked if scale == 2 else check_options
    check(qkv(device, dtype, queries=140, keys=170), softcap=softcap, scale=scale, causal=True)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("shape", [(4,), (2, 4)], ids=str)
def test_alibi(device, shape, causal):
    check_options(qkv(device), alibi_slopes=torch.rand(shape, device=device) / 3, causal=causal)


@pytest.mark.parametrize(("dim", "v_dim"), [(1, 3), (7, 7), (20, 64), (111, 111), (192, 128), (255, 2)])
def test_any_dims(device, dim, v_dim):
    check_options(qkv(device, dim=dim, v_dim=v_dim), causal=True, scale=min(dim**-0.5, 0.3))


@pytest.mark.parametrize("shape", MASK_SHAPES, ids=str)
def test_a_boolean_mask_broadcasts(device, shape):
    check_options(qkv(device), attn_mask=torch.rand(shape, device=device) < 0.7)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("shape", MASK_SHAPES, ids=str)
def test_an_added_mask_broadcasts_and_learns(device, shape, dtype):
    sinks = torch.full((4,), 5.0, device=device)  # or what is added to a whole row would have no gradient

    def ours(q, k, v, mask):
        dirty_the_allocator(device)
        return rl.attention(q, k, v, attn_mask=mask, sinks=sinks, causal=True)

    def right(q, k, v, mask):
        return from_rounded(
            ours(*inputs), *oracle.attention(q, k, v, attn_mask=mask, sinks=sinks.double(), causal=True)
        )

    inputs = [*qkv(device), *draw(device, dtype, shape)]
    check_attention(ours, right, inputs)


@pytest.mark.parametrize(
    ("shape", "view"), [((45, 37), torch.t), ((4, 1, 45), lambda x: x.expand(SCORES)), ((37, 91), lambda x: x[:, 1::2])]
)
def test_only_a_strided_mask_learns(device, shape, view):
    q, k, v = (x.detach() for x in qkv(device))
    check_attention(
        lambda q, k, v, mask: rl.attention(q, k, v, attn_mask=view(mask)),
        lambda q, k, v, mask: oracle.attention(q, k, v, attn_mask=view(mask))[0],
        [q, k, v, *draw(device, torch.float16, shape)],
    )


@pytest.mark.parametrize("penalty", [-torch.inf, -1e9, torch.finfo(torch.float32).min])
def test_rows_of_padding_are_as_in_torch(device, penalty):
    mask = torch.full((37, 45), penalty, device=device).triu(9)
    mask[:, :15] = penalty  # the first seven queries see nothing else

    def theirs(*inputs):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            return scaled_dot_product_attention(*(x.float() for x in inputs), enable_gqa=True).double()

    inputs = [*qkv(device), mask.requires_grad_()]
    check_attention(lambda q, k, v, mask: rl.attention(q, k, v, attn_mask=mask), theirs, inputs)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("deterministic", [False, True])
def test_everything_at_once(device, dtype, deterministic):
    seed = int32([3, -4], device)
    options = {"window": (100, 20), "softcap": 4.0, "alibi_slopes": torch.rand(2, 4, device=device) / 20}
    dropout = {"dropout_p": 0.25, "dropout_seed": seed, "deterministic": deterministic}
    kept = kept_by(seed, 0.25, 2, 4, 140, 170)
    check_attention(
        lambda q, k, v, s, m: rl.attention(q, k, v, sinks=s, attn_mask=m, return_lse=True, **dropout, **options),
        lambda q, k, v, s, m: oracle.attention(q, k, v, sinks=s, attn_mask=m, kept=kept, **options),
        [*qkv(device, dtype, 36, 50, 140, 170), *draw(device, torch.float32, 4, (4, 140, 170))],
    )


def test_packed_with_everything_at_once(device):
    bounds = [0, 3, 140, 141, 200], [0, 150, 170, 171, 260]
    offsets, seed = [int32(values, device) for values in bounds], int32([3, -4], device)
    options = {"window": (100, 20), "softcap": 4.0, "alibi_slopes": torch.rand(4, 2, device=device) / 20}
    kept = kept_by(seed, 0.25, 4, 2, 137, 150)
    check_attention(
        lambda *x: rl.attention_packed(*x, *offsets, dropout_p=0.25, dropout_seed=seed, **options),
        lambda *x: oracle.attention_packed(*x, *bounds, kept=kept, **options)[0],
        draw(device, torch.float16, (200, 2, 24), (260, 1, 24), (260, 1, 40)),
    )


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_of_each_head(device, p):
    dropped = (kept_by(int32([1, 2], device), p, 2, 3, 256, 256) == 0).flatten(0, 1)
    assert (dropped.double().mean((1, 2)) - p).abs().max() < 4 * (p * (1 - p)) ** 0.5 / 256
    assert len(dropped.unique(dim=0)) == 6


def test_dropout_of_everything_gives_zeros(device):
    inputs = qkv(device)
    out = rl.attention(*inputs, dropout_p=1.0)
    assert not any(x.any() for x in (out, *torch.autograd.grad(out.sum(), inputs)))


def test_dropout_follows_torchs_generator(device):
    inputs = qkv(device)

    def twice(seed):
        torch.manual_seed(seed)
        rl.attention(*inputs, dropout_p=0.0)  # it must draw nothing
        return [rl.attention(*inputs, dropout_p=0.5) for _ in range(2)]

    first, second = twice(1)
    torch.manual_seed(1)
    assert torch.equal(rl.attention(*inputs, dropout_p=0.5), first) and torch.equal(twice(1)[1], second)
    assert not torch.equal(first, second) and not torch.equal(first, twice(2)[0])


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_drops_the_same_weights_again(device, reentrant):
    inputs = qkv(device)
    attend = functools.partial(rl.attention, dropout_p=0.5, deterministic=True)

    def results(function):
        leaves = [x.detach().requires_grad_() for x in inputs]
        torch.manual_seed(1)
        out = function(*leaves)
        out.backward(out.detach())
        return out, *(x.grad for x in leaves)

    checkpointed = functools.partial(checkpoint, attend, use_reentrant=reentrant)
    assert all(map(torch.equal, results(checkpointed), results(attend)))


def test_fp8_with_a_cap_and_a_mask(device):
    q, k, v = (x.detach() for x in qkv(device, torch.float8_e4m3fn))
    options = {"softcap": 2.0, "attn_mask": torch.rand(37, 45, device=device) < 0.7}
    right = oracle.attention(2 * q.double(), k.double(), v.double(), **options)[0]
    two = torch.full((1,), 2.0, device=device)
    assert_close(rl.attention(q, k, v, scale_q=two, **options), right, 6e-2)
    assert_close(rl.attention(q.half(), k, v, scale_k=two, **options), right, SLACK * BOUNDS[torch.float16])
