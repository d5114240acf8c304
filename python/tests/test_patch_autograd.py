"""A patched model under second derivatives, cut branches, and hooks that come and go round a checkpoint."""

import contextlib

import pytest
import torch
from tiny_models import assert_same_gradients, gradients_of, in_fp32, tiny, tokens
from torch.autograd.functional import hvp
from torch.utils.checkpoint import checkpoint

import ridgeline as rl
from ridgeline._moe.exchange import _Collective
from ridgeline._ops.gated_mlp import gated_mlp
from ridgeline.transformers import _layers

REFUSAL = "second derivatives are not supported"


@pytest.fixture(autouse=True)
def everything_fuses_on_any_device(monkeypatch):
    monkeypatch.setattr(_layers, "hopper_cards", lambda: (None, 0))
    monkeypatch.setattr(_layers, "FUSED_TOKENS", 1)


def patched(kind, device, reentrant=None, **settings):
    model = tiny(kind, device, **{"head_dim": 64, "use_cache": False} | settings).train()
    rl.patch(model)
    if reentrant is not None:
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    return model


@pytest.mark.parametrize("loss_of", [torch.sum, lambda out: out.square().sum()], ids=["linear", "square"])
@pytest.mark.parametrize("varied", range(4))
def test_the_fused_mlp_refuses_second_derivatives(device, varied, loss_of):
    tensors = [torch.randn(shape, device=device).bfloat16() for shape in ((5, 16), (16, 24), (24, 16), (24, 16))]

    def loss(one):
        return loss_of(gated_mlp(*tensors[:varied], one, *tensors[varied + 1 :]))

    with pytest.raises(NotImplementedError, match=REFUSAL):
        hvp(loss, tensors[varied], torch.ones_like(tensors[varied]))
    leaf = tensors[varied].requires_grad_()
    assert torch.equal(*(torch.autograd.grad(loss(leaf), leaf, create_graph=keeps)[0] for keeps in (False, True)))


def test_the_exchange_of_tokens_refuses_second_derivatives():
    def loss(x):
        return _Collective.apply(x, torch.clone, torch.clone).square().sum()

    with pytest.raises(NotImplementedError, match=REFUSAL):
        hvp(loss, torch.ones(3), torch.ones(3))


@pytest.mark.parametrize("target", ["weight", "logits"])
def test_a_loss_whose_logits_are_watched_refuses_second_derivatives(device, target):
    model, ids = patched("llama", device), tokens(device)
    outputs = model(ids, labels=ids)
    outputs.logits.retain_grad()
    varied = model.lm_head.weight if target == "weight" else outputs.logits
    (gradient,) = torch.autograd.grad(outputs.loss, varied, create_graph=True)
    with pytest.raises(NotImplementedError, match=REFUSAL):
        torch.autograd.grad(gradient.square().sum(), varied, allow_unused=True)


@pytest.mark.parametrize("kind", ["qwen3", "gpt_oss"])
def test_no_weights_second_derivative_is_dropped(device, kind):
    model, ids = patched(kind, device, num_hidden_layers=1), tokens(device)
    for weight in model.parameters():
        model.requires_grad_(False)
        weight.requires_grad_()
        (gradient,) = torch.autograd.grad(model(ids, labels=ids).loss, weight, create_graph=True)
        with pytest.raises(NotImplementedError, match=REFUSAL):
            torch.autograd.grad(gradient.square().sum(), weight, allow_unused=True)


class Stop(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return None


@pytest.mark.parametrize("branch", ["self_attn", "mlp"])
def test_a_branch_that_is_cut_off_gives_its_norm_no_gradient(device, branch):
    def cut(module, inputs, out):
        return (out[0].detach(), *out[1:]) if isinstance(out, tuple) else out.detach()

    stock, ids = tiny("qwen3", device, head_dim=64).train(), tokens(device)
    stock.model.layers[0].get_submodule(branch).register_forward_hook(cut)
    exact, found = in_fp32(stock), []
    rl.patch(stock)
    for one in stock, exact:
        one(ids, labels=ids).loss.backward()
        found.append({name: p.grad.flatten() for name, p in one.named_parameters() if p.grad is not None})
    assert found[0].keys() == found[1].keys()
    assert_same_gradients(*found)


def test_the_fused_mlp_passes_no_gradient_on_as_none(device):
    mlp = patched("llama", device).model.layers[0].mlp
    Stop.apply(mlp(torch.randn(5, 64, device=device).bfloat16())).sum().backward()
    assert [weight.grad for weight in mlp.parameters()] == [None] * 3


@contextlib.contextmanager
def wrapper(module):
    own = module.forward
    module.forward = lambda *arguments, **options: own(*arguments, **options)
    yield
    del module.forward


WATCHERS = {
    "hook": lambda module: module.register_forward_hook(lambda *_: None),
    "backward hook": lambda module: module.register_full_backward_hook(lambda *_: None),
    "wrapper": wrapper,
}
WATCHED = "input_layernorm", "self_attn.q_proj", "self_attn.q_norm", "post_attention_layernorm", "mlp.act_fn"


def flat_gradients(model):
    return {name: parameter.grad.flatten() for name, parameter in model.named_parameters()}


@pytest.mark.parametrize("watched_first", [False, True])
@pytest.mark.parametrize("watcher", WATCHERS)
@pytest.mark.parametrize("name", [*WATCHED, "mlp.up_proj", "mlp.down_proj"])
def test_a_recomputation_chooses_as_its_forward_pass_did(device, name, watcher, watched_first):
    """Only one of the forward and the backward pass is watched."""
    model, ids = patched("qwen3", device, False, num_hidden_layers=1, attention_bias=True), tokens(device)
    right, module = gradients_of(model, ids), model.model.layers[0].get_submodule(name)
    model.zero_grad()
    with WATCHERS[watcher](module) if watched_first else contextlib.nullcontext():
        loss = model(ids, labels=ids).loss
    with torch.no_grad():
        model(ids)
    with contextlib.nullcontext() if watched_first else WATCHERS[watcher](module):
        loss.backward()
    assert_same_gradients(flat_gradients(model), right)
    assert all(map(torch.equal, gradients_of(model, ids).values(), right.values()))  # so it is fused again


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("name", WATCHED)
def test_a_recomputation_never_skips_a_hook_that_its_forward_pass_ran(device, name, reentrant):
    """Although a later pass ran without it."""
    model, ids = patched("qwen3", device, reentrant, num_hidden_layers=1), tokens(device)

    def tripled():
        return model.model.layers[0].get_submodule(name).register_forward_hook(lambda module, inputs, out: 3 * out)

    with tripled():
        right = gradients_of(model, ids)
        model.zero_grad()
        loss = model(ids, labels=ids).loss
    model(ids)
    with tripled():
        loss.backward()
    assert_same_gradients(flat_gradients(model), right)


def test_a_global_hook_round_a_checkpoint_of_the_whole_model(device):
    model, ids = patched("qwen3", device), tokens(device)
    right = gradients_of(model, ids)
    model.zero_grad()
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: None):
        loss = checkpoint(lambda: model(ids, labels=ids).loss, use_reentrant=False)
    loss.backward()
    assert_same_gradients(flat_gradients(model), right)


def test_a_later_layer_may_read_the_mask_of_a_checkpointed_one(device):
    def read(module, arguments, options):
        options["attention_mask"].sum()

    model, ids = patched("llama", device, False), tokens(device)
    right = gradients_of(model, ids)
    model.model.layers[1].self_attn.register_forward_pre_hook(read, with_kwargs=True)
    assert_same_gradients(gradients_of(model, ids), right)


def test_a_reentrant_recomputation_runs_the_hooks_that_it_finds(device):
    model, ids, calls = patched("qwen3", device), tokens(device), []
    model(ids)  # with gradients, and fused
    model.gradient_checkpointing_enable({"use_reentrant": True})
    loss = model(ids, labels=ids).loss
    model.model.layers[0].mlp.act_fn.register_forward_hook(lambda *_: calls.append(1))
    loss.backward()
    assert calls == [1]
