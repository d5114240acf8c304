"""`python -m ridgeline.bench`, on the ops."""

import functools
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import oracle
import pytest
import torch

import ridgeline as rl
from ridgeline._timed import Run
from ridgeline.bench import _liger_experts, _moe, _precompile, _variants, main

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


def test_the_reference_of_the_head_follows_its_shuffled_rows(bench):
    rows = bench("linear_cross_entropy_train --shape 400x48x272 --dtype fp32 --peer torch")["rows"]
    assert [row["status"] for row in rows] == ["ok", "ok"]


def test_every_variant_of_the_row_suites_is_right(bench):
    rows = bench("rows rows-train --shape 8x96 --shape 257 --dtype fp16")["rows"]
    timed = [row["variant"] for row in rows if row["status"] == "ok"]
    assert timed == ["ridgeline", "torch", "torch_decomposed", "torch_compiled"] * 8


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        ("linear --shape 4x16x32", {"quack", "deepgemm"}),
        ("rows-large --shape 4x32", {"quack", "liger"}),
        ("attention-models --shape 1x2x16x128", {"fa4"}),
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
    record = bench(f"{suite} --shape 1x16x48x128 --dtype {'bf16' if 'decode' in suite else 'fp16'}", device)
    assert record["meta"]["peers"].keys() - OPTIONAL == fused
    assert statuses(record) == {("fa4", "skipped"), *((name, "ok") for name in ("ridgeline", *fused))}


@pytest.mark.parametrize(
    ("arguments", "peer"),
    [
        ("attention_train --kv-heads 2 --queries 16", "ok"),
        ("attention_train --window 8", "skipped"),
        ("attention_decode --kv-heads 2 --queries 3", "ok"),
        ("attention_decode --kv-heads 4 --window 8", "ok"),
        ("attention_packed --kv-heads 2 --queries 5", "ok"),
        ("attention_packed --kv-heads 2 --queries 5 --window 8", "skipped"),
    ],
)
def test_the_peers_follow_the_settings_of_attention(bench, arguments, peer):
    record = bench(f"{arguments} --shape 2x4x48x64 --dtype fp16")
    assert statuses(record) == {("ridgeline", "ok"), ("torch", peer), ("fa4", "skipped")}


@pytest.mark.parametrize("suite", ["attention-models", "attention-scores", "attention-serving"])
def test_a_peer_gets_each_option_of_attention_or_skips_the_case(bench, peers, suite):
    caps = set()

    def flash(q, k, v, causal, window_size, softcap, num_splits):
        caps.add(softcap)
        by_head = (x.transpose(1, 2).float() for x in (q, k, v))
        out, lse = oracle.attention(*by_head, causal, window=window_size, softcap=softcap or None)
        return out.transpose(1, 2).to(q.dtype), lse

    peers["flash_attn.cute"] = SimpleNamespace(flash_attn_func=flash)
    for row in bench(suite)["rows"]:
        lacks = {"fa4": {"e4m3"}, "torch": {"e4m3", "softcap", "v_dim", "attention_latent"}}.get(row["variant"], set())
        assert row["status"] == ("skipped" if lacks & {row["op"], row["dtype"], *row["options"]} else "ok"), row
    assert caps == ({0, 50} if suite == "attention-scores" else {0})


def test_every_variant_of_the_moe_suite_is_right(device, bench):
    rows = bench("moe" if device == "cpu" else "moe --shape 8x256x128x16", device)["rows"]
    assert {row["dtype"] for row in rows} >= {"fp8x-mx4w", "bf16x-mx4w", "bf16x-bf16w"}
    for row in rows:
        is_beyond_torch = row["dtype"] == "fp8x-blockw" or (row["dtype"][:3], device) == ("fp8", "cpu")
        absent = row["variant"] in OPTIONAL or (row["variant"] == "grouped_mm" and is_beyond_torch)
        assert row["status"] == ("skipped" if absent else "ok"), row


MOE_SHAPE = "--shape 96x128x64x16x4"


def fake_liger_experts(x, w1, w2, ids, weights):
    assert (ids.dtype, weights.dtype) == (torch.int32, x.dtype) and w1.is_contiguous()
    return rl.moe_experts(x, ids, weights, w1, w2, alpha=1, limit=None, linear_offset=0, gate_order="stacked")


def fake_sonic_layer(x, router, w1, b1, w2, b2, top_k, stream, is_inference_mode_enabled):
    assert is_inference_mode_enabled != x.requires_grad
    w1, w2 = w1.permute(2, 0, 1), w2.permute(2, 0, 1)
    return [rl.moe_experts(x, *_moe._route(x @ router.T, top_k), w1, w2, alpha=1, limit=None, linear_offset=0)]


@pytest.fixture
def moe_peers(peers, monkeypatch):
    peers["sonicmoe"] = SimpleNamespace(moe_TC_softmax_topk_layer=fake_sonic_layer)
    peers["liger_kernel.ops.fused_moe"] = SimpleNamespace(
        LigerFusedMoEFunction=SimpleNamespace(apply=fake_liger_experts)
    )
    if not torch.cuda.is_available():
        monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=0))
    return peers


def test_every_variant_of_the_moe_layer_and_its_gradients_is_right(bench, device, moe_peers):
    rows = bench(f"train-ops {MOE_SHAPE}", device)["rows"]
    names = "ridgeline", "grouped_mm", "sonic", "liger"
    assert [(row["op"], row["variant"]) for row in rows] == [(op, one) for op in ("moe", "moe_train") for one in names]
    for row in rows:
        in_a_graph = (row["variant"], device) == ("liger", "cuda")
        assert row["status"] == ("skipped" if in_a_graph else "ok") and row["shape"] == [96, 128, 64, 16, 4], row
        assert (row.get("peak_bytes", 0) > 0) == (device == "cuda" and not in_a_graph)


@pytest.mark.parametrize(("position", "name"), [(0, "dx"), (1, "dw1"), (2, "dw2"), (4, "drouter")])
def test_a_gradient_of_the_moe_layer_that_is_a_tenth_off_is_wrong(bench, moe_peers, position, name):
    def experts(*tensors):
        off = tensors[position].view_as(tensors[position])
        off.register_hook(lambda gradient: 1.1 * gradient)
        return fake_liger_experts(*tensors[:position], off, *tensors[position + 1 :])

    moe_peers["liger_kernel.ops.fused_moe"].LigerFusedMoEFunction.apply = experts
    ours, theirs = bench(f"moe_train {MOE_SHAPE} --peer liger", code=1)["rows"]
    assert (ours["status"], theirs["status"]) == ("ok", "wrong") and theirs["reason"].startswith((name, "dx"))


def test_workers_share_out_ligers_candidates(moe_peers):
    tuners, seen = [SimpleNamespace(configs=[0, 1]), SimpleNamespace(configs=[0, 1, 2])], []
    moe_peers["liger_kernel.ops.fused_moe_kernels"] = SimpleNamespace(first=tuners[0], second=tuners[1], other=3)
    moe_peers["liger_kernel.ops.fused_moe"].LigerFusedMoEFunction.apply = lambda *tensors: (
        seen.append([tuner.configs for tuner in tuners]) or fake_liger_experts(*tensors)
    )
    cases = [{"op": "qwen3_moe_train", "model": {"width": 64, "hidden": 32, "top_k": 2}}]
    for job in _precompile._jobs_of(cases, Run()):
        _liger_experts.compile_candidate(job.setting, *job.case["shape"], device="cpu")
    assert seen == [[[0], [0]], [[1], [1]], [[0], [2]]] and tuners[1].configs == [0, 1, 2]
    assert not list(_precompile._jobs_of(cases, Run(peers=["transformers"])))


@pytest.mark.parametrize("chosen", [[], ["torch"], ["torch", "torch_decomposed"]])
def test_only_the_chosen_peers_are_made_and_recorded(bench, monkeypatch, chosen):
    monkeypatch.setattr(torch, "compile", lambda *_, **__: pytest.fail("it compiled"))
    options = " ".join(f"--peer {name}" for name in chosen) or "--no-peers"
    record = bench(f"softmax --shape 4x32 --dtype fp32 {options}")
    assert [row["variant"] for row in record["rows"]] == ["ridgeline", *chosen]
    assert list(record["meta"].get("peers", ())) == chosen


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("softmax --peer troch", "torch_compiled"),
        ("softmax --peer torch --no-peers", "excludes"),
        ("train-ops --top-k 2", "leave --top-k out"),
        ("moe_train --shape 8x64x64x32x17", "may not pass 16"),
    ],
)
def test_choices_that_cannot_be_met_are_refused(capfd, arguments, message):
    assert main([*arguments.split(), "--backend", "cpu"]) == 2
    assert message in capfd.readouterr().err


def test_the_suites_refuse_bad_usage_as_the_command_does(capfd):
    assert main(["no-such-suite"]) == 2
    assert "matmul-sweep" in capfd.readouterr().err
