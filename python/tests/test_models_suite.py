"""The models suite, on the CPU's toy models."""

import functools
import json
from types import SimpleNamespace

import pytest
import torch

from ridgeline.bench import _models, _random_models, _variants, main

pytest.importorskip("transformers")
layers = pytest.importorskip("ridgeline.transformers._layers")


@pytest.fixture(autouse=True)
def without_inductor(monkeypatch):
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))


def run_suite(tmp_path, *names):
    code = main([*names, "--backend", "cpu", "--quick", "--out", str(tmp_path / "models.json")])
    record = json.loads((tmp_path / "models.json").read_text())
    return code, record, {(row["op"], row["variant"]): row for row in record["rows"]}


def test_every_case_is_checked_and_timed_beside_transformers(tmp_path):
    code, record, rows = run_suite(tmp_path, "models")
    assert code == 0
    ops = ["llama_train", "gpt_oss_prefill", "gpt_oss_decode"]
    rows = {key: row for key, row in rows.items() if key[1] in ("ridgeline", "transformers")}
    assert list(rows) == [(op, variant) for op in ops for variant in ("ridgeline", "transformers")]
    assert all(row["suite"] == "models" and row["median_us"] > 0 and row["flops"] > 0 for row in rows.values())
    assert "MoE, in MXFP4" in rows["gpt_oss_decode", "ridgeline"]["kernel"]
    assert "grouped_mm" in rows["gpt_oss_decode", "transformers"]["kernel"]
    assert not any("ridgeline" in rows[op, "transformers"]["kernel"] for op in ops)
    assert "on torch" in record["meta"]["peers"]["transformers"]


def test_training_is_timed_beside_a_compiled_model_and_liger(tmp_path, monkeypatch):
    from transformers.models.qwen3 import modeling_qwen3

    rotate, rotations = modeling_qwen3.apply_rotary_pos_emb, []

    def apply(model):
        """As Liger's does, it changes the model and the family's module."""
        inside = []
        model.register_forward_pre_hook(lambda *_: inside.append(True))
        model.register_forward_hook(lambda *_: inside.clear())
        modeling_qwen3.apply_rotary_pos_emb = lambda *arguments: rotations.append(bool(inside)) or rotate(*arguments)

    monkeypatch.setattr(_variants, "_import", lambda _: SimpleNamespace(apply_liger_kernel_to_qwen3=apply))
    code, _, rows = run_suite(tmp_path, "llama_train", "qwen3_train", "qwen3_moe_train")
    assert code == 0 and {rows.pop((op, "liger"))["status"] for op in ("llama_train", "qwen3_moe_train")} == {"skipped"}
    assert len(rows) == 10 and all(row["status"] == "ok" for row in rows.values())
    assert set(rotations) == {True} and modeling_qwen3.apply_rotary_pos_emb is rotate


def test_lora_is_timed_beside_the_chosen_peers(tmp_path):
    pytest.importorskip("peft")
    peers = ["transformers", "transformers_compiled"]
    code, _, rows = run_suite(tmp_path, "gpt_oss_lora", *(f"--peer={name}" for name in peers))
    assert code == 0 and [variant for _, variant in rows] == ["ridgeline", *peers]
    assert all((row["suite"], row["status"]) == ("train", "ok") for row in rows.values())
    assert "MoE, in MXFP4" in rows["gpt_oss_lora", "ridgeline"]["kernel"]


@pytest.mark.parametrize("suite", ["train", "train-large", "generate"])
def test_a_run_without_peers_tunes_nothing_and_is_still_checked(tmp_path, monkeypatch, suite):
    pytest.importorskip("peft")
    monkeypatch.setattr(_models, "_choose", lambda *_: pytest.fail("it tuned a peer"))
    code, _, rows = run_suite(tmp_path, suite, "--no-peers")
    assert code == 0 and all(row["suite"] == suite and row["variant"].startswith("ridgeline") for row in rows.values())
    assert all(row["error"] > 0 for row in rows.values())


@pytest.mark.parametrize("op", ["gpt_oss_20b", "gpt_oss_120b_lora"])
def test_a_wrong_choice_of_experts_is_seen(tmp_path, monkeypatch, op):
    pytest.importorskip("peft")
    pack = _random_models.pack
    monkeypatch.setattr(
        _random_models, "pack", lambda to, w, packing: pack(to, type(w)(*(part.roll(1, 0) for part in w)), packing)
    )
    code, _, rows = run_suite(tmp_path, op, "--no-peers")
    assert (code, rows[op, "ridgeline"]["status"]) == (1, "wrong")


@pytest.mark.parametrize("family", [_random_models.GPT_OSS, _random_models.QWEN3_MOE])
def test_rounding_never_changes_the_experts_of_a_compact_model(family):
    sizes = {"layers": 4, "width": 64, "hidden": 32, "heads": 4, "kv_heads": 2, "dim": 16, "vocabulary": 256}
    sizes |= {"experts": 32, "top_k": 4, "window": 0, "mxfp4": 0, "fp8": 0}
    model, tokens = _random_models.compact_model(sizes, torch.device("cpu"), **family), torch.arange(256)[None]

    def choices(twin):
        ids = []
        for layer in twin.model.layers:
            layer.mlp.experts.register_forward_pre_hook(lambda _, arguments: ids.append(arguments[1].sort().values))
        twin(tokens)
        return torch.stack(ids)

    exact = choices(_random_models.in_fp32(model))
    assert torch.equal(choices(_random_models.separate_experts(model)), exact)
    assert all(len(layer.unique()) == 32 for layer in exact)


@pytest.mark.parametrize("op", ["llama_train", "gpt_oss_decode"])
def test_a_wrong_patch_is_not_timed(tmp_path, monkeypatch, op):
    rms_norm = layers.rms_norm
    monkeypatch.setattr(layers, "directly", lambda *arguments: None)
    # Only in 16 bits, or the probe would see it and leave the norms alone.
    monkeypatch.setattr(
        layers, "rms_norm", lambda x, weight, **options: 4 / x.itemsize * rms_norm(x, weight, **options)
    )
    code, _, rows = run_suite(tmp_path, op)
    assert (code, rows[op, "ridgeline"]["status"], rows[op, "transformers"]["status"]) == (1, "wrong", "ok")


def test_generation_is_checked_and_timed_by_the_token(tmp_path):
    code, _, rows = run_suite(tmp_path, "generate")
    assert code == 0 and len(rows) == 20
    assert all((row["suite"], row["status"]) == ("generate", "ok") and row["median_us"] > 0 for row in rows.values())
    assert "the first after" in rows["gpt_oss_20b", "ridgeline"]["kernel"]
