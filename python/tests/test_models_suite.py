"""The models suite, on the CPU's toy models."""

import functools
import json
from types import SimpleNamespace

import pytest
import torch

from ridgeline.bench import _variants, main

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
    code, _, rows = run_suite(tmp_path, "train")
    assert code == 0 and {rows.pop((op, "liger"))["status"] for op in ("llama_train", "qwen3_moe_train")} == {"skipped"}
    assert len(rows) == 10 and all((row["suite"], row["status"]) == ("train", "ok") for row in rows.values())
    assert set(rotations) == {True} and modeling_qwen3.apply_rotary_pos_emb is rotate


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
    assert code == 0 and len(rows) == 12
    assert all((row["suite"], row["status"]) == ("generate", "ok") and row["median_us"] > 0 for row in rows.values())
    assert "the first after" in rows["gpt_oss_20b", "ridgeline"]["kernel"]
