"""Both losses against PyTorch in fp64."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from oracle import BOUNDS, FLOATS, assert_close, check

import ridgeline as rl

OPTIONS = [
    {},
    {"reduction": "sum", "ignore_index": 2},
    {"reduction": "none"},
    {"label_smoothing": 0.1, "softcap": 3.0, "z_loss": 0.01},
]


def right_loss(logits, target, softcap=None, z_loss=0.0, reduction="mean", ignore_index=-100, **options):
    scores = logits if softcap is None else softcap * (logits / softcap).tanh()
    flat = F.cross_entropy(
        scores.flatten(0, -2), target.flatten().long(), reduction="none", ignore_index=ignore_index, **options
    )
    counted = target != ignore_index
    losses = flat.view(target.shape) + z_loss * counted * scores.logsumexp(-1) ** 2
    return losses if reduction == "none" else losses.sum() / (counted.sum() if reduction == "mean" else 1)


def targets(device, shape, classes, ignore_index=-100):
    target = torch.randint(classes, shape, device=device)
    target.view(-1)[3::4] = ignore_index
    return target


def leaves(device, dtype, *shapes):
    """Scaled so that products of them are about N(0, 1)."""
    return [(torch.randn(shape, device=device) * shape[-1] ** -0.25).to(dtype).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_logits(device, dtype, options):
    logits = (3 * torch.randn(2, 7, 1031, device=device)).to(dtype).requires_grad_()
    target = targets(device, (2, 6), 1031, options.get("ignore_index", -100))
    check(
        lambda z: rl.cross_entropy(z[:, :-1], target, **options),
        lambda z: right_loss(z[:, :-1], target, **options),
        [logits],
    )


@pytest.mark.parametrize("scratch_bytes", [1 << 30, 30000])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_heads(device, dtype, options, scratch_bytes):
    target = targets(device, (3, 21), 333, options.get("ignore_index", -100))
    check(
        lambda x, w, b, h, u: rl.linear_cross_entropy(
            x, w, target, bias=b, low_rank=(h, u), scratch_bytes=scratch_bytes, **options
        ),
        lambda x, w, b, h, u: right_loss(x @ w.T + b + h @ u.T, target, **options),
        leaves(device, dtype, (3, 21, 72), (333, 72), (333,), (3, 21, 32), (333, 32)),
        BOUNDS[dtype],
    )


@given(data=st.data(), tokens=st.integers(1, 70), width=st.integers(8, 90), classes=st.integers(2, 300))
def test_any_size_and_any_frozen_inputs(device, data, tokens, width, classes):
    inputs = leaves(device, torch.float32, (tokens, width), (width, classes), (classes,))
    inputs = [one.requires_grad_(data.draw(st.booleans())) for one in inputs]
    target, scratch_bytes = targets(device, (tokens,), classes).int(), data.draw(st.sampled_from([0, 9999, 1 << 20]))
    check(
        lambda x, w, b: rl.linear_cross_entropy(x, w.T, target, bias=b, scratch_bytes=scratch_bytes),
        lambda x, w, b: right_loss(x @ w + b, target),
        inputs,
    )


def test_each_loss_may_have_its_own_weight(device):
    x = torch.tensor([[1.0], [1], [2]], device=device)
    weight = torch.zeros(2, 1, device=device, requires_grad=True)
    losses = rl.linear_cross_entropy(x, weight, torch.tensor([-100, 0, 1], device=device), reduction="none")
    (losses * torch.tensor([0, 1, 3], device=device)).sum().backward()
    assert losses.tolist() == pytest.approx([0, math.log(2), math.log(2)])
    assert weight.grad.flatten().tolist() == pytest.approx([2.5, -2.5])


@pytest.mark.parametrize("tokens", [0, 5])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_with_nothing_to_learn_gradients_are_zero(device, dtype, reduction, tokens):
    x, weight = inputs = leaves(device, dtype, (tokens, 16), (24, 16))
    target = torch.full((tokens,), -100, device=device)
    for loss in (
        rl.cross_entropy(x @ weight.T, target, reduction=reduction),
        rl.linear_cross_entropy(x, weight, target, reduction=reduction),
    ):
        assert loss.isnan() if reduction == "mean" else loss == 0
        assert not any(gradient.any() for gradient in torch.autograd.grad(loss / 7, inputs))


def test_masked_and_huge_logits(device):
    inf, nan = math.inf, math.nan
    rows = [[-inf, 0, -inf], [-inf, 0, 0], [3e38, -3e38, 3e38], [1e6, 1e6, 1e6], [nan, inf, 0], [nan, 0, 0]]
    logits = torch.tensor(rows, device=device, requires_grad=True)
    losses = rl.cross_entropy(logits, torch.tensor([1, 0, 0, 2, -100, 1], device=device), reduction="none")
    assert losses.tolist() == pytest.approx([0, inf, math.log(2), math.log(3), 0, nan], nan_ok=True)
    right = [0, 0, 0, -1, 0.5, 0.5, -0.5, 0, 0.5, 1 / 3, 1 / 3, -2 / 3, 0, 0, 0, nan, nan, nan]
    (gradient,) = torch.autograd.grad(losses, logits, torch.ones_like(losses))
    assert gradient.flatten().tolist() == pytest.approx(right, nan_ok=True, abs=1e-6)


@pytest.mark.parametrize("wild", [-1, 4, 2**32 + 1, 2**32 - 100])
def test_a_target_that_is_no_class_is_never_silent(device, wild):
    x, target = torch.ones(2, 4, device=device), torch.tensor([0, wild], device=device)
    for call in lambda: rl.cross_entropy(x, target), lambda: rl.linear_cross_entropy(x, x.repeat(2, 1), target):
        if device == "cuda":
            assert call().isnan()
        else:
            with pytest.raises(ValueError, match="the target of token 1"):
                call()


def test_fp16_gradients_survive_under_a_loss_scale(device):
    x, weight = inputs = leaves(device, torch.float16, (512, 16), (4096, 16))
    target = torch.zeros(512, dtype=torch.long, device=device)
    exact = [one.detach().double().requires_grad_() for one in inputs]
    (2**15 * rl.linear_cross_entropy(x, weight, target)).backward()
    (2**15 * right_loss(exact[0] @ exact[1].T, target)).backward()
    assert_close(weight.grad[1:], exact[1].grad[1:], 3e-3)  # the probabilities alone, each about 2^-21 unscaled


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_a_kept_graph_gives_its_gradients_again(device, dtype):
    x, weight = inputs = leaves(device, dtype, (9, 13), (21, 13))
    loss = rl.linear_cross_entropy(x, weight, targets(device, (9,), 21))
    first, second = (torch.autograd.grad(factor * loss, inputs, retain_graph=True) for factor in (4, 1))
    for one, other in zip(first, second, strict=True):
        assert_close(one, 4 * other.double())


def test_second_derivatives_are_refused(device):
    x, weight = leaves(device, torch.float32, (4, 8), (5, 8))
    target = targets(device, (4,), 5)
    for loss in rl.cross_entropy(x, target), rl.linear_cross_entropy(x, weight, target):
        (gradient,) = torch.autograd.grad(loss, x, create_graph=True)
        with pytest.raises(NotImplementedError, match="second derivatives"):
            gradient.sum().backward()


def test_autocast(device):
    target = targets(device, (30,), 50)

    def ours(x, weight):
        with torch.autocast(device, torch.bfloat16):
            return rl.linear_cross_entropy(x, weight, target)

    x, weight = leaves(device, torch.float32, (30, 40), (50, 40))
    halves = [one.detach().bfloat16().requires_grad_() for one in (x, weight)]
    loss, right = ours(x, weight), rl.linear_cross_entropy(*halves, target)
    assert loss.dtype == torch.float32 and loss == right
    assert torch.equal(torch.autograd.grad(loss, weight)[0], torch.autograd.grad(right, halves[1])[0].float())


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_compiles_whole(device, reduction):
    target = targets(device, (2, 9), 30)

    def both(plain, linear):
        return lambda x, w: plain(x, target % 16, reduction=reduction) + linear(x, w)

    ours = both(rl.cross_entropy, lambda x, w: rl.linear_cross_entropy(x, w, target, reduction=reduction))
    right = both(right_loss, lambda x, w: right_loss(x @ w.T, target, reduction=reduction))
    compiled = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    check(compiled, right, leaves(device, torch.float32, (2, 9, 16), (30, 16)))


def test_a_token_has_the_same_bits_in_any_batch(device):
    logits, target = torch.randn(9, 5003, device=device).bfloat16(), targets(device, (9,), 5003)
    with rl.batch_invariant():
        together = rl.cross_entropy(logits, target, reduction="none")
        alone = [rl.cross_entropy(row.clone(), one, reduction="none") for row, one in zip(logits, target, strict=True)]
    assert torch.equal(together, torch.stack(alone))


def test_numpy():
    x, weight, target = np.ones((2, 3), np.float32), np.zeros((4, 3), np.float32), np.array([1, -100])
    assert rl.cross_entropy(x, target) == pytest.approx(math.log(3))
    assert rl.linear_cross_entropy(x, weight, target) == pytest.approx(math.log(4))


def test_bad_arguments():
    x, weight, target = torch.ones(2, 3), torch.ones(4, 3), torch.zeros(2, dtype=torch.long)
    with pytest.raises(ValueError, match="reduction is 'avg'"):
        rl.cross_entropy(x, target, reduction="avg")
    with pytest.raises(ValueError, match=r"target is fp32 \[2, 3\]"):
        rl.cross_entropy(x, x)
    with pytest.raises(ValueError, match="a target for each row"):
        rl.linear_cross_entropy(x, weight, target[:1])
    with pytest.raises(ValueError, match=r"weight is fp32 \[3, 4\]"):
        rl.linear_cross_entropy(x, weight.T, target)
    with pytest.raises(TypeError, match="target has type list"):
        rl.linear_cross_entropy(x, weight, [0, 0])


@pytest.mark.gpu
def test_a_large_head_never_holds_all_its_logits():
    x, weight = inputs = leaves("cuda", torch.bfloat16, (8000, 512), (128256, 512))
    target = targets("cuda", (8000,), 128256)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    gradients = torch.autograd.grad(rl.linear_cross_entropy(x, weight, target), inputs)
    assert torch.cuda.max_memory_allocated() - before < x.nbytes + weight.nbytes + (800 << 20)
    exact = [one.detach().float().requires_grad_() for one in inputs]
    for got, right in zip(
        gradients, torch.autograd.grad(F.cross_entropy(exact[0] @ exact[1].T, target), exact), strict=True
    ):
        assert_close(got, right.double())
