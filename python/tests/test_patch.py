"""What `patch` changes, reports and leaves."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from any_model import small_config, small_model
from tiny_models import (
    SETTINGS,
    assert_near,
    assert_same_gradients,
    gradients_of,
    in_fp32,
    ops_in,
    patched_and_exact,
    tiny,
    tokens,
)

import ridgeline as rl


@pytest.mark.parametrize("kind", SETTINGS)
@torch.no_grad()
def test_logits_come_from_our_kernels_and_are_right(device, kind):
    model, exact = patched_and_exact(kind, device)
    ids = tokens(device)
    assert_near(model(ids).logits, exact(ids).logits)
    sparse = {
        "gpt_oss": {"route", "moe_experts"},
        "qwen2_moe": {"route", "moe", "swiglu"},
        "qwen3_moe": {"route", "moe"},
    }
    mlp = sparse.get(kind, {"swiglu"})
    assert ops_in(lambda: model(ids)) == {"attention", "rms_norm", "rope", *mlp}


def settings_of(model):
    return model.config.to_dict(), model.config._attn_implementation, model.config._experts_implementation


def assert_stock(model, stock, ids):
    assert [type(module) for module in model.modules()] == [type(module) for module in stock.modules()]
    assert [set(vars(module)) for module in model.modules()] == [set(vars(module)) for module in stock.modules()]
    assert settings_of(model) == settings_of(stock)
    assert torch.equal(model(ids).logits, stock(ids).logits)


@pytest.mark.parametrize("kind", ["llama", "qwen2_moe", "gpt_oss"])
@torch.no_grad()
def test_undoing_gives_the_very_same_model(device, kind):
    model, ids = tiny(kind, device), tokens(device)
    stock = copy.deepcopy(model)
    with rl.patch(model) as patch:
        with pytest.warns(UserWarning, match="(?s)replaced nothing.*already patched"):
            rl.patch(model).undo()
        assert model.config._attn_implementation == "ridgeline"
        assert "rms_norm" in ops_in(lambda: model(ids))
    patch.undo()
    assert_stock(model, stock, ids)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))], ids=["copy", "pickle"]
)
@torch.no_grad()
def test_a_clone_is_patched_and_can_be_unpatched_alone(device, clone):
    model, ids = tiny("qwen2_moe", device), tokens(device)
    stock = copy.deepcopy(model)
    rl.patch(model)
    ops, twin = ops_in(lambda: model(ids)), clone(model)
    assert ops_in(lambda: twin(ids)) == ops
    rl.unpatch(twin)
    assert_stock(twin, stock, ids)
    assert ops_in(lambda: model(ids)) == ops


def test_a_pickle_works_in_a_process_that_has_not_imported_ridgeline(tmp_path):
    model, ids = patched_and_exact("qwen3_moe", "cpu")[0], tokens("cpu")
    torch.save((model, ids, model(ids).logits), tmp_path / "job")
    script = "import torch; m, x, y = torch.load('job', weights_only=False); assert torch.equal(m(x).logits, y)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_the_report_names_each_module_and_reason():
    patch = rl.patch(tiny("qwen3_moe", hidden_act="gelu"))
    assert patch.replaced["model"] == "attention"
    assert patch.replaced["model.layers.1.input_layernorm"] == "rms_norm"
    assert "its activation" in patch.left["model.layers.0.mlp.experts"]
    assert "input_layernorm x2, post_attention_layernorm x2, norm: rms_norm" in str(patch)


@pytest.mark.parametrize(
    ("kind", "settings", "name", "reason"),
    [
        ("llama", {"head_dim": 264}, "model", "264 dimensions"),
        ("llama", {"hidden_act": "quick_gelu"}, "model.layers.0.mlp", "not that of swiglu"),
        ("qwen3_moe", {"hidden_act": "gelu"}, "model.layers.0.mlp.experts", "its activation"),
    ],
)
@torch.no_grad()
def test_what_is_left_still_works(kind, settings, name, reason):
    model, ids = tiny(kind, **settings), tokens("cpu")
    exact = in_fp32(model)
    assert reason in rl.patch(model).left[name]
    assert_near(model(ids).logits, exact(ids).logits)


@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss"])
@pytest.mark.parametrize("autocast", [False, True])
def test_experts_train_on_our_kernels(device, kind, autocast):
    sizes = {"num_experts": 9, "moe_intermediate_size": 40} if kind == "qwen3_moe" else {"num_local_experts": 9}
    model = tiny(kind, device, torch.float32 if autocast else torch.bfloat16, num_experts_per_tok=9, **sizes).train()
    ids, exact = tokens(device), in_fp32(model)
    rl.patch(model)
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        assert "moe_experts_backward" in ops_in(lambda: gradients_of(model, ids))
        got = gradients_of(model, ids)
    assert_same_gradients(got, gradients_of(exact, ids))


def test_a_patch_that_replaces_nothing_warns():
    with pytest.warns(UserWarning, match="(?s)replaced nothing.*no model of Transformers"):
        assert not rl.patch(torch.nn.Linear(2, 2)).replaced
    with pytest.raises(TypeError, match="has type str"):
        rl.patch("llama")


def test_taking_the_report_for_the_model_is_explained():
    report = rl.patch(tiny("llama", "cpu"))
    for use in (report, lambda ids: report.generate(ids), lambda ids: rl.generate(report, ids)):
        with pytest.raises((TypeError, AttributeError), match="go on using the model itself"):
            use(tokens("cpu", 1, 3))


def test_patching_changes_no_parameter_and_draws_no_random_number(device):
    model = tiny("gpt_oss", device, rms_norm_eps=3e-5)  # which no probe has seen
    layout = lambda: [(p.data_ptr(), p.stride(), p._version) for p in model.parameters()]  # noqa: E731
    before, state = layout(), torch.get_rng_state()
    with torch.inference_mode(), torch.device(device), rl.backend("sm80"):
        assert "model.norm" in rl.patch(model).replaced
    assert torch.equal(torch.get_rng_state(), state)
    with torch.no_grad():
        model(tokens(device))
    assert layout() == before


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
@torch.no_grad()
def test_checkpoints_are_unchanged(tmp_path, kind):
    model = tiny(kind)
    state = copy.deepcopy(model.state_dict())
    rl.patch(model)
    assert list(model.state_dict()) == list(state)
    model.save_pretrained(tmp_path)
    assert "ridgeline" not in (tmp_path / "config.json").read_text()
    torch.testing.assert_close(type(model).from_pretrained(tmp_path).state_dict(), state, rtol=0, atol=0)


@torch.no_grad()
def test_the_implementations_can_be_named_at_loading(tmp_path, device):
    import ridgeline.transformers  # noqa: F401

    stock, ids = tiny("qwen3_moe", device), tokens(device)
    stock.save_pretrained(tmp_path)
    names = {"attn_implementation": "ridgeline", "experts_implementation": "ridgeline"}
    model = type(stock).from_pretrained(tmp_path, **names).to(device)
    assert ops_in(lambda: model(ids)) == {"attention", "moe"}
    assert_near(model(ids).logits, in_fp32(stock)(ids).logits)
    assert len(model(ids, output_attentions=True).attentions) == 2
    assert_near(copy.deepcopy(model).float()(ids).logits, in_fp32(stock)(ids).logits)
    rl.unpatch(model)
    assert not ops_in(lambda: model(ids))


@pytest.mark.parametrize("kind", ["gemma2", "bloom", "doge"])
@torch.no_grad()
def test_naming_our_attention_is_right_for_an_unusual_model(kind):
    """These have a soft cap, no interface, and a mask that they work on."""
    import ridgeline.transformers  # noqa: F401

    settings = {"attn_logit_softcapping": 0.5} if kind == "gemma2" else {}
    stock, ids = small_model(small_config(kind, **settings), attn_implementation="eager").bfloat16(), tokens("cpu")
    model = small_model(small_config(kind, **settings), attn_implementation="ridgeline").bfloat16()
    model.load_state_dict(stock.state_dict())
    assert_near(model(ids).logits, stock(ids).logits)


def test_a_choice_of_keys_that_only_a_fused_attention_would_read_is_never_dropped():
    model = small_model(small_config("deepseek_v32", index_topk=3))
    assert "takes no indices" in rl.patch(model).left["model"]
    model.set_attn_implementation("ridgeline")
    with pytest.raises(ValueError, match="takes no indices"):
        model(tokens("cpu"))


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


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe", "gpt_oss"])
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


def test_layers_compile_one_by_one(device):
    model, exact = patched_and_exact("qwen2", device)
    torch.compiler.reset()
    for layer in model.train().model.layers:
        layer.compile(fullgraph=True, backend="aot_eager")
    ids = tokens(device, 1, 12)
    inputs = {"position_ids": torch.arange(12, device=device)[None] % 7, "use_cache": False}
    assert_same_gradients(gradients_of(model, ids, **inputs), gradients_of(exact, ids, **inputs))


@pytest.mark.parametrize("strict", [False, True])
@torch.no_grad()
def test_exports(strict):
    model, exact = patched_and_exact("llama", "cpu")
    ids = tokens("cpu")
    program = torch.export.export(model, (ids,), {"use_cache": False}, strict=strict)
    assert_near(program.module()(ids, use_cache=False).logits, exact(ids).logits)


def test_only_tested_versions_of_transformers_are_allowed():
    from ridgeline.transformers._version import TESTED

    script = "import transformers; transformers.__version__ = '5.99.0'; import ridgeline.transformers"
    refusal = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False).stderr
    assert f"not tested with Transformers 5.99.0; install 'transformers{TESTED}'" in refusal
    project = Path(__file__).parents[2] / "pyproject.toml"
    assert not project.exists() or f'"transformers{TESTED}"' in project.read_text()


def test_importing_ridgeline_does_not_import_transformers():
    script = "import sys, ridgeline; sys.exit('transformers' in sys.modules or 'safetensors' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_the_summary_counts_the_members_of_a_list():
    replaced = {"": "a", "model.layers.0": "b", "model.layers.1": "b", "0": "c"}
    summary = str(rl.Patch(replaced, {}, None))
    assert summary == "Replaced:\n  the model: a\n  layers x2: b\n  0: c\nLeft: nothing"
