"""`python -m ridgeline.bench`, on the ops."""

import functools
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from ridgeline.bench import _variants, main

OPTIONAL = set(_variants.OPTIONAL)


@pytest.fixture(autouse=True)
def peers(monkeypatch):
    """The optional peers' modules that seem to be installed. Inductor is left out: it takes minutes on the CPU."""
    modules = {}
    monkeypatch.setattr(_variants, "_import", lambda name: modules.get(name, ImportError("it is absent")))
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))
    monkeypatch.setattr(os, "environ", os.environ.copy())
    return modules


@pytest.fixture
def bench(tmp_path):
    def run(arguments, device="cpu", code=0):
        where = ["--backend", "cpu" if device == "cpu" else "auto", "--out", str(tmp_path / "r.json")]
        assert main([*arguments.split(), "--quick", *where]) == code
        return json.loads((tmp_path / "r.json").read_text())

    return run


def statuses(record):
    return {(row["variant"], row["status"]) for row in record["rows"]}


def test_the_suites_write_the_commands_records(device, tmp_path):
    arguments = ["matmul_train", "--shape", "16x48x32", "--dtype", "fp32", "--quick", "--out", tmp_path / "r.json"]
    backend = "cpu" if device == "cpu" else "auto"
    subprocess.run([sys.executable, "-m", "ridgeline.bench", *arguments, "--backend", backend], check=True)
    record = json.loads((tmp_path / "r.json").read_text())
    assert record["meta"]["complete"] and record["meta"]["peers"]["torch"] == torch.__version__
    names = ["ridgeline", "torch", "torch_compiled", *(["cublaslt"] if device == "cuda" else [])]
    assert [row["variant"] for row in record["rows"] if row["status"] == "ok"] == names
    assert record["rows"][0]["kernel"] and record["rows"][0]["cache"] == "rotating"


def test_every_variant_of_the_losses_is_right(bench, device):
    rows = bench("train-ops --shape 40x333 --shape 40x24x333", device)["rows"]
    timed = [row for row in rows if row["status"] == "ok"]
    assert [row["variant"] for row in timed] == ["ridgeline", "torch", "torch_compiled"] * 2
    assert all((row.get("peak_bytes", 0) > 0) == (device == "cuda") for row in timed)


def test_every_variant_of_the_row_suites_is_right(bench):
    rows = bench("rows rows-train --shape 8x96 --shape 257 --dtype fp16")["rows"]
    timed = [row["variant"] for row in rows if row["status"] == "ok"]
    assert timed == ["ridgeline", "torch", "torch_decomposed", "torch_compiled"] * 8


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        ("linear --shape 4x16x32", {"quack", "deepgemm"}),
        ("rows-large --shape 4x32", {"quack", "liger"}),
        ("attention-models --shape 1x2x16x64", {"fa4"}),
    ],
)
def test_absent_peers_are_recorded_as_skipped(bench, arguments, absent):
    record = bench(arguments)
    skipped = [row for row in record["rows"] if row["status"] != "ok"]
    assert {row["variant"] for row in skipped} == absent
    assert all(row["status"] == "skipped" and "cannot be imported" in row["reason"] for row in skipped)


def test_optional_peers_are_checked_and_get_a_setting_that_works(bench, peers):
    def softmax(x, impl):
        if impl == "nvidia-triton":
            raise RuntimeError("the row is too long")
        return x.softmax(-1)

    peers["liger_kernel.functional"] = SimpleNamespace(softmax=softmax)
    peers["quack"] = SimpleNamespace(softmax=lambda x: x.softmax(0))
    rows = {row["variant"]: row for row in bench("softmax --shape 4x32 --dtype fp32", code=1)["rows"]}
    assert (rows["liger"]["status"], rows["liger"]["kernel"]) == ("ok", "nvidia-cutedsl")
    assert rows["quack"]["status"] == "wrong"


@pytest.mark.parametrize("suite", ["attention", "attention-train", "attention-decode", "attention-models"])
def test_every_variant_of_the_attention_suites_is_right(device, bench, suite):
    fused = {"torch"} if device == "cpu" else {"cudnn", "flash2"}
    record = bench(f"{suite} --shape 1x16x48x64 --dtype {'bf16' if 'decode' in suite else 'fp16'}", device)
    assert record["meta"]["peers"].keys() - OPTIONAL == fused
    assert statuses(record) == {("fa4", "skipped"), *((name, "ok") for name in ("ridgeline", *fused))}


@pytest.mark.parametrize(
    ("arguments", "peer"),
    [
        ("attention_train --kv-heads 2 --queries 16", "ok"),
        ("attention_train --window 8", "skipped"),
        ("attention_decode --kv-heads 2 --queries 3", "ok"),
        ("attention_decode --kv-heads 4 --window 8", "ok"),
    ],
)
def test_the_peers_follow_the_settings_of_attention(bench, arguments, peer):
    record = bench(f"{arguments} --shape 2x4x48x64 --dtype fp16")
    assert statuses(record) == {("ridgeline", "ok"), ("torch", peer), ("fa4", "skipped")}


def test_every_variant_of_the_moe_suite_is_right(device, bench):
    rows = bench("moe" if device == "cpu" else "moe --shape 8x256x128x16", device)["rows"]
    assert {row["dtype"] for row in rows} >= {"fp8x-mx4w", "bf16x-mx4w", "bf16x-bf16w"}
    for row in rows:
        absent = row["variant"] == "sonic" or (row["variant"], row["dtype"][:3], device) == ("grouped_mm", "fp8", "cpu")
        assert row["status"] == ("skipped" if absent else "ok"), row


def test_the_suites_refuse_bad_usage_as_the_command_does(capfd):
    assert main(["no-such-suite"]) == 2
    assert "matmul-sweep" in capfd.readouterr().err
