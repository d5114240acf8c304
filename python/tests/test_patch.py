"""What `patch` changes, reports and leaves."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from tiny_models import SETTINGS, assert_near, in_fp32, ops_in, patched_and_exact, tiny, tokens, transformers

import ridgeline as rl


@pytest.mark.parametrize("kind", SETTINGS)
@torch.no_grad()
def test_logits_come_from_our_kernels_and_are_right(device, kind):
    model, exact = patched_and_exact(kind, device)
    ids = tokens(device)
    assert_near(model(ids).logits, exact(ids).logits)
    mlp = {"gpt_oss": {"moe", "moe_route"}, "qwen2_moe": {"moe", "swiglu"}, "qwen3_moe": {"moe"}}.get(kind, {"swiglu"})
    assert ops_in(lambda: model(ids)) == {"attention", "rms_norm", "rope", *mlp}


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
@torch.no_grad()
def test_undoing_gives_the_very_same_model(device, kind):
    model, ids = tiny(kind, device), tokens(device)
    before, implementation = model(ids).logits, model.config._attn_implementation
    with rl.patch(model) as patch:
        assert model.config._attn_implementation == "ridgeline"
        assert not rl.patch(model).replaced
    patch.undo()
    assert model.config._attn_implementation == implementation
    assert all(parameter.is_contiguous() for parameter in model.parameters())
    assert not ops_in(lambda: model(ids))
    assert torch.equal(model(ids).logits, before)


def test_the_report_names_each_module_and_reason():
    patch = rl.patch(tiny("gpt_oss").train())
    assert patch.replaced["model"] == "attention"
    assert patch.replaced["model.layers.1.input_layernorm"] == "rms_norm"
    assert "being trained" in patch.left["model.layers.0.mlp.experts"]
    assert "input_layernorm x2, post_attention_layernorm x2, norm: rms_norm" in str(patch)


@pytest.mark.parametrize(
    ("kind", "settings", "name", "reason"),
    [
        ("llama", {"attention_dropout": 0.1}, "model", "no dropout"),
        ("llama", {"head_dim": 12}, "model", "12 dimensions"),
        ("llama", {"hidden_act": "gelu"}, "model.layers.0.mlp", "gelu"),
        ("qwen3_moe", {"moe_intermediate_size": 40}, "model.layers.0.mlp.experts", "multiples of 32"),
        ("qwen3_moe", {"num_experts": 9, "num_experts_per_tok": 9}, "model.layers.0.mlp.experts", "up to 8"),
        ("gpt_oss", {"dtype": torch.float32}, "model.layers.0.mlp.experts", "takes bfloat16"),
    ],
)
@torch.no_grad()
def test_what_is_left_still_works(kind, settings, name, reason):
    model, ids = tiny(kind, **settings), tokens("cpu")
    exact = in_fp32(model)
    assert reason in rl.patch(model).left[name]
    assert_near(model(ids).logits, exact(ids).logits)


def test_only_the_module_that_holds_an_odd_weight_is_left():
    class Quantised(torch.nn.Parameter):
        pass

    model = tiny("llama")
    layer = model.model.layers[0]
    for module in (layer.mlp.up_proj, layer.input_layernorm):
        module.weight = Quantised(module.weight.detach())
    patch = rl.patch(model)
    assert "is a Quantised" in patch.left["model.layers.0.input_layernorm"]
    assert patch.replaced["model.layers.0.mlp"] == "swiglu"


def test_other_models_are_left_whole():
    gpt2 = transformers.GPT2Model(transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=8))
    assert "it is a gpt2" in rl.patch(gpt2).left[""]
    assert not rl.patch(torch.nn.Linear(2, 2)).replaced
    with pytest.raises(TypeError, match="has type str"):
        rl.patch("llama")


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
@torch.no_grad()
def test_checkpoints_are_unchanged(tmp_path, kind):
    model, ids = tiny(kind), tokens("cpu")
    state = copy.deepcopy(model.state_dict())
    rl.patch(model)
    assert list(model.state_dict()) == list(state)
    model.save_pretrained(tmp_path)
    assert "ridgeline" not in (tmp_path / "config.json").read_text()
    torch.testing.assert_close(type(model).from_pretrained(tmp_path).state_dict(), state, rtol=0, atol=0)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(twin(ids).logits, model(ids).logits)


def gradients_of(model, ids, **inputs):
    model.zero_grad()
    model(ids, labels=ids, **inputs).loss.backward()
    return {name: parameter.grad.flatten() for name, parameter in model.named_parameters()}


def assert_same_gradients(got, right):
    for name, gradient in right.items():
        assert (got[name].float() - gradient).norm() <= 0.1 * gradient.norm(), name


@pytest.mark.parametrize("checkpointing", [None, {"use_reentrant": False}, {"use_reentrant": True}], ids=str)
@pytest.mark.parametrize("kind", ["llama", "qwen3", "gpt_oss"])
def test_training(device, kind, checkpointing):
    model, exact = patched_and_exact(kind, device)
    if checkpointing:
        model.gradient_checkpointing_enable(checkpointing)
    ids = tokens(device)
    assert_same_gradients(gradients_of(model.train(), ids), gradients_of(exact.train(), ids))


@pytest.mark.parametrize("kind", ["qwen3", "gpt_oss"])
def test_fp32_gets_our_attention_only_under_autocast(device, kind):
    model, ids = tiny(kind, device, torch.float32), tokens(device)
    model.set_experts_implementation("eager")
    exact = in_fp32(model)
    assert "only under autocast" in rl.patch(model).replaced["model"]
    torch.testing.assert_close(model(ids).logits, exact(ids).logits, rtol=1e-4, atol=1e-4)
    with torch.autocast(device, torch.bfloat16):
        assert "attention" in ops_in(lambda: model(ids))
        got = gradients_of(model, ids)
    assert_same_gradients(got, gradients_of(exact, ids))


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_compiles_whole(device, kind):
    model, exact = patched_and_exact(kind, device)
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    ids = tokens(device)
    mask = torch.ones_like(ids)
    mask[0, :4] = 0
    with torch.no_grad():
        got, right = (m(ids, attention_mask=mask).logits[mask.bool()] for m in (compiled, exact))
    assert_near(got, right)


def test_compiles_a_packed_training_step_with_checkpointing(device):
    model, exact = patched_and_exact("llama", device)
    model.train().gradient_checkpointing_enable()
    model.disable_input_require_grads()  # Dynamo refuses that hook, in any model
    torch.compiler.reset()
    model.compile(fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    ids = tokens(device, 1, 12)
    inputs = {"position_ids": torch.arange(12, device=device)[None] % 7, "use_cache": False}
    assert_same_gradients(gradients_of(model, ids, **inputs), gradients_of(exact, ids, **inputs))


def test_importing_ridgeline_does_not_import_transformers():
    script = "import sys, ridgeline; sys.exit('transformers' in sys.modules or 'safetensors' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
