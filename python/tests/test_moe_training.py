"""The experts' gradients against a loop over them in fp64."""

import copy

import moe_oracle as oracle
import pytest
import torch
import torch.utils.checkpoint
from hypothesis import given
from hypothesis import strategies as st
from moe_oracle import BF16, PLAIN, checkpoint, draw_routing, draw_tokens
from oracle import BOUNDS, FLOATS, SLACK, assert_close, check, doubles

import ridgeline as rl
from ridgeline._moe import training

# The limit is not reached, where rounding would move a slope from 1 to 0.
GATES = [{"limit": 50.0}, PLAIN | {"gate_order": "stacked"}]


def both(ids, **options):
    def ours(x, weights, w1, w2, b1=None, b2=None):
        return rl.moe_experts(x, ids, weights, w1, w2, b1=b1, b2=b2, **options)

    def right(x, weights, w1, w2, b1=None, b2=None):
        layer = {"w1": w1, "w2": w2, "b1": b1, "b2": b2, "scale1": None, "scale2": None}
        return oracle.moe(layer | options, x, ids, weights)

    return ours, right


def leaves(device, dtype, tokens, choices, experts=5, width=64, hidden=96, biases=True, transposed=False):
    def matrix(rows, columns):
        drawn = torch.randn(experts, columns, rows).mT if transposed else torch.randn(experts, rows, columns)
        return drawn * columns**-0.5

    tensors = [
        torch.randn(tokens, width),
        torch.rand(tokens, choices) + 0.1,
        matrix(2 * hidden, width),
        matrix(width, hidden),
    ]
    tensors += [torch.randn(experts, 2 * hidden) / 4, torch.randn(experts, width) / 4] if biases else []
    return [tensor.to(device, dtype).requires_grad_() for tensor in tensors]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("gate", GATES, ids=str)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_gradient(device, dtype, gate, transposed):
    ids = torch.randint(-1, 6, (150, 9), device=device)
    check(*both(ids, **gate), leaves(device, dtype, 150, 9, transposed=transposed), SLACK * BOUNDS[dtype])


@given(
    data=st.data(),
    tokens=st.integers(1, 40),
    choices=st.integers(1, 5),
    width=st.integers(5, 70),
    hidden=st.integers(5, 40),
)
def test_any_size_with_clamps_and_frozen_inputs(device, data, tokens, choices, width, hidden):
    inputs = leaves(device, torch.float32, tokens, choices, 3, width, hidden, *(data.draw(st.booleans()) for _ in "bt"))
    inputs = [one.requires_grad_(data.draw(st.booleans())) for one in inputs]
    ids = torch.randint(3, (tokens, choices), device=device, dtype=torch.int32)
    check(*both(ids, limit=1.0, gate_order=data.draw(st.sampled_from(["interleaved", "stacked"]))), inputs)


def test_a_skipped_slot_and_an_idle_expert_get_zeros(device):
    ids, inputs = torch.tensor([[1, -1], [1, 2], [2**32, 3]], device=device), leaves(device, BF16, 3, 2, experts=3)
    for size in 1 << 8, 1 << 12, 1 << 16, 1 << 22:
        torch.full((size,), torch.nan, device=device)  # for the allocator to hand out again
    ours, right = both(ids)
    dx, dweights, *of_experts = gradients = torch.autograd.grad(ours(*inputs).sum(), inputs)
    assert dweights[0, 1] == 0 and not any(one.any() for one in (dx[2], dweights[2], *(d[0] for d in of_experts)))
    exact = doubles(inputs)
    for got, wanted in zip(gradients, torch.autograd.grad(right(*exact).sum(), exact), strict=True):
        assert_close(got.flatten(), wanted.flatten(), SLACK * BOUNDS[BF16])


@pytest.mark.parametrize(("tokens", "choices", "experts"), [(1, 1, 1), (85, 3, 7), (2731, 6, 40), (33, 8, 600)])
def test_the_sort_is_stable(device, tokens, choices, experts):
    ids = torch.randint(-2, experts + 2, (tokens, choices), device=device, dtype=torch.int32)
    weights, skipped = torch.rand(ids.shape, device=device), (ids < 0) | (ids >= experts)
    keys, slots = ids.masked_fill(skipped, experts).flatten().sort(stable=True)
    of_rows, factors, places, ends = rl._native.moe_sort(ids, weights, experts)
    assert torch.equal(of_rows, slots // choices) and torch.equal(factors, weights.flatten()[slots])
    assert torch.equal(places, slots.argsort().view(ids.shape).masked_fill(skipped, -1))
    assert torch.equal(ends, keys.bincount(minlength=experts).cumsum(0)[:experts])
    assert torch.equal(rl._native.moe_unsort(factors, places), weights * ~skipped)


@pytest.mark.parametrize(("tokens", "choices"), [(0, 2), (3, 0)])
def test_no_slots(device, tokens, choices):
    inputs = leaves(device, BF16, tokens, choices)
    out = both(torch.zeros(tokens, choices, dtype=torch.long, device=device))[0](*inputs)
    assert not any(one.any() for one in (out, *torch.autograd.grad(out.sum(), inputs)))


def test_gradients_repeat_and_lie_as_their_weights_do(device):
    ids, inputs = torch.randint(5, (700, 4), device=device), leaves(device, BF16, 700, 4, transposed=True)
    first, second = (torch.autograd.grad(both(ids)[0](*inputs).square().sum(), inputs) for _ in range(2))
    assert all(map(torch.equal, first, second))
    assert [one.stride() for one in first] == [one.stride() for one in inputs]


@pytest.mark.parametrize("transposed", [False, True])
def test_compiled(device, transposed):
    torch.compiler.reset()
    ids, inputs = torch.randint(5, (20, 3), device=device), leaves(device, torch.float32, 20, 3, transposed=transposed)
    ours, right = both(ids)
    check(torch.compile(ours, fullgraph=True, dynamic=True), right, inputs)


def test_a_checkpoint_does_not_repeat_the_second_product(device, monkeypatch):
    ids, inputs = torch.randint(5, (20, 3), device=device), leaves(device, BF16, 20, 3)
    ours, own, calls = both(ids)[0], training._multiply, []
    plain = torch.autograd.grad(ours(*inputs).square().sum(), inputs)
    monkeypatch.setattr(training, "_multiply", lambda *given: calls.append(given[1:3]) or own(*given))
    out = torch.utils.checkpoint.checkpoint(ours, *inputs, use_reentrant=False)
    assert all(map(torch.equal, torch.autograd.grad(out.square().sum(), inputs), plain))
    assert sum(forward and matrix.shape == inputs[3].shape for matrix, forward in calls) == 1


def test_autocast_and_leading_dimensions(device):
    ids, (x, weights, w1, w2) = (
        torch.randint(5, (6, 2), device=device),
        leaves(device, torch.float32, 6, 2, biases=False),
    )
    with torch.autocast(device, BF16):
        out = rl.moe_experts(x.view(2, 3, -1), ids.view(2, 3, 2), weights.view(2, 3, 2), w1, w2)
    assert torch.equal(out.flatten(0, 1), rl.moe_experts(x.to(BF16), ids, weights, w1.to(BF16), w2.to(BF16)))
    assert torch.autograd.grad(out.sum(), w1)[0].dtype == torch.float32


def test_without_gradients_it_is_the_layer(device):
    tensors, x = checkpoint("bf16_bf16", device), draw_tokens(7, 64, device=device)
    ids, weights = draw_routing(7, 3, experts=6, device=device)
    out = rl.moe_experts(x, ids, weights, tensors["w1"], tensors["w2"], b1=tensors["b1"], b2=tensors["b2"])
    assert torch.equal(out, rl.MoE(**tensors)(x, expert_ids=ids, expert_weights=weights))


def test_the_layer_trains_its_router_too(device):
    tensors, x = checkpoint("bf16_bf16", device, limit=None), draw_tokens(50, 64, device=device).requires_grad_()
    names = ["router_weight", "router_bias", "w1", "b1", "w2", "b2"]
    trained = [tensors[name].requires_grad_() for name in names]
    layer = rl.MoE(**tensors)
    assert list(map(id, layer.parameters())) == list(map(id, trained)) and not list(layer.buffers())
    layer(x).float().square().sum().backward()

    wide, *exact = doubles([x, *trained])
    logits = wide @ exact[0].T + exact[1]
    ids = oracle.route(logits.to(BF16), 4)[0]
    oracle.moe(
        tensors | dict(zip(names, exact, strict=True)), wide, ids, logits.gather(1, ids).softmax(1)
    ).square().sum().backward()
    for got, right in zip([x, *trained], [wide, *exact], strict=True):
        assert_close(got.grad.flatten(), right.grad.flatten(), SLACK * BOUNDS[BF16])
    twin = copy.deepcopy(layer).half().to(device)
    assert torch.equal(twin(x), layer(x)) and twin.state_dict().keys() == layer.state_dict().keys()


@pytest.mark.parametrize("gate", GATES, ids=str)
@pytest.mark.parametrize("form", ["function", "layer", "layer with spread scales"])
def test_gradients_pass_through_mxfp4(device, form, gate):
    """They are those of the same values in bf16, bit for bit."""
    tensors = checkpoint("bf16_mxfp4", device, experts=9, hidden=96, width=160, **gate)
    if "spread" in form:
        tensors["w1"].scales[1, 2, 0] = tensors["w2"].scales[8, 5, 1] = 0
        tensors["w1"].scales[1, 2, 1] = tensors["w2"].scales[8, 5, 0] = 128
    ids, (x, weights) = torch.randint(-1, 9, (70, 3), device=device), leaves(device, BF16, 70, 3, width=160)[:2]
    b1, b2 = (tensors[name].requires_grad_() for name in ("b1", "b2"))

    def results(out):
        return out, *torch.autograd.grad(out.square().sum(), (x, weights, b1, b2))

    def function(w1, w2):
        return results(rl.moe_experts(x, ids, weights, w1, w2, b1=b1, b2=b2, **gate))

    packed = tensors["w1"], tensors["w2"]
    got = (
        function(*packed)
        if form == "function"
        else results(rl.MoE(**tensors)(x, expert_ids=ids, expert_weights=weights))
    )
    assert all(map(torch.equal, got, function(*map(rl.dequantize_mxfp4, packed))))


def assert_frozen_gradients(run, tensors, ids, bound):
    x, weights = leaves(ids.device, BF16, *ids.shape, width=tensors["router_weight"].shape[1])[:2]
    dout, exact = torch.randn_like(x), doubles([x, weights])
    out, right = run(x, weights), oracle.moe(tensors, exact[0], ids, exact[1])
    got = out, *torch.autograd.grad(out, (x, weights), dout)
    for one, other in zip(got, (right, *torch.autograd.grad(right, exact, dout.double())), strict=True):
        assert_close(one.flatten(), other.flatten(), bound)
    assert not got[2][ids < 0].any()


@pytest.mark.parametrize("order", ["interleaved", "stacked"])
@pytest.mark.parametrize(
    ("tokens", "choices", "experts", "hidden", "width"),
    [(1, 1, 1, 32, 32), (70, 3, 9, 96, 160), (33, 16, 40, 160, 64), (420, 2, 3, 64, 96), (150, 4, 5, 448, 320)],
)
def test_wholly_frozen_mxfp4_is_recomputed(device, order, tokens, choices, experts, hidden, width):
    tensors = checkpoint(
        "bf16_mxfp4", device, experts, hidden, width, order == "interleaved", gate_order=order, limit=None
    )
    layer = rl.MoE(**tensors | {"router_weight": None, "router_bias": None})
    ids = torch.randint(-(tokens > 1), experts, (tokens, choices), device=device)
    assert_frozen_gradients(lambda x, w: layer(x, expert_ids=ids, expert_weights=w), tensors, ids, SLACK * BOUNDS[BF16])


@pytest.mark.gpu
def test_hopper_differentiates_mxfp4_as_it_is_packed_at_every_width_of_tile():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("other cards widen the weights")
    counts = torch.tensor([0, 700, *range(1, 260, 9)])
    tensors = checkpoint("bf16_mxfp4", "cuda", len(counts), 544, 1184, limit=None)
    layer, ids = rl.MoE(**tensors), torch.repeat_interleave(counts)[torch.randperm(counts.sum()), None].cuda()
    run = lambda x, w: layer(x, expert_ids=ids, expert_weights=w)  # noqa: E731
    trace = rl._native.trace_kernels(lambda: assert_frozen_gradients(run, tensors, ids, SLACK * BOUNDS[BF16]))
    assert "sm90_frozen_backward" in trace and "grouped" not in trace


@pytest.mark.parametrize("way", ["plain", "checkpointed", "compiled"])
def test_gradients_pass_through_fp8(device, way, monkeypatch):
    tensors = checkpoint("e4m3_blocks", device, 3, 160, 288, **oracle.PLAIN)
    w1, w2 = (rl.FP8(tensors[f"w{i}"], tensors[f"scale{i}"]) for i in (1, 2))
    ids, own, calls = torch.randint(-1, 3, (40, 2), device=device), rl._native.moe, []
    monkeypatch.setattr(rl._native, "moe", lambda *given: calls.append(1) or own(*given))

    def run(x, weights):
        return rl.moe_experts(x, ids, weights, w1, w2, b1=tensors["b1"], b2=tensors["b2"], **oracle.PLAIN)

    ways = {
        "plain": run,
        "checkpointed": lambda *given: torch.utils.checkpoint.checkpoint(run, *given, use_reentrant=False),
        "compiled": torch.compile(run, fullgraph=True),
    }
    assert_frozen_gradients(ways[way], tensors, ids, oracle.bound_of("e4m3"))
    assert len(calls) == 1
    w1.scales.requires_grad_()
    with pytest.raises(NotImplementedError, match="no gradient"):
        run(*leaves(device, BF16, 40, 2, width=288)[:2])


@pytest.mark.gpu
def test_mxfp4_is_never_widened_whole():
    layer = rl.MoE(**checkpoint("bf16_mxfp4", "cuda", experts=16, hidden=1024, width=1024))
    x, before = draw_tokens(32, 1024, device="cuda").requires_grad_(), torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    layer(x).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 0.25 * 16 * 3 * 1024 * 1024 * 2


def test_bad_arguments():
    ids, (x, weights, w1, w2, b1, _) = torch.zeros(4, 2, dtype=torch.long), leaves("cpu", BF16, 4, 2)
    for text, arguments, options in [
        (r"w1 is .* it must be torch.bfloat16 \[5, 192, 64\]", (x, ids, weights, w1.mT, w2), {}),
        ("w1 is torch.bfloat16 .* it must be torch.float32", (x.float(), ids, weights, w1, w2), {}),
        (r"expert_weights is .* \[4, 2\]", (x, ids, weights[:, :1], w1, w2), {}),
        ("expert_ids is torch.bfloat16", (x, weights, weights, w1, w2), {}),
        ("b2 is", (x, ids, weights, w1, w2), {"b2": b1}),
        ("must be positive", (x, ids, weights, w1, w2), {"limit": 0}),
        ("gate_order is 'split'", (x, ids, weights, w1, w2), {"gate_order": "split"}),
    ]:
        with pytest.raises(ValueError, match=text):
            rl.moe_experts(*arguments, **options)
    with pytest.raises(ValueError, match=r"w1.blocks is .* it must be torch.uint8 \[5, 192, 2, 16\]"):
        rl.moe_experts(x, ids, weights, rl.quantize_mxfp4(w2.detach()), w2)
    with pytest.raises(TypeError, match="w2 has type list"):
        rl.moe_experts(x, ids, weights, w1, [])
