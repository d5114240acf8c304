"""The Python examples. With no model named they fill half of an H100, so that form is tested only on the CPU."""

import math
import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
from checkpoints import write_gpt_oss, write_tokenizer
from tiny_models import tiny

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = pytest.mark.skipif(not EXAMPLES.exists(), reason="the tests are not in a checkout")


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, device, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        monkeypatch.setattr("torch.cuda.is_available", lambda: device == "cuda")
        model = runpy.run_path(str(EXAMPLES / name))["model"]
        printed = capsys.readouterr().out
        assert model.device.type == device
        assert all(word in printed for word in ("Before:", "After:", "Speed-up:"))
        return printed

    return run


@pytest.mark.parametrize("name", ["fine_tune.py", "generate.py"])
def test_without_a_gpu_the_model_is_called_a_toy(run_example, name):
    assert "this is a toy" in run_example(name, "cpu")


def test_fine_tuning_a_saved_model(run_example, tmp_path, device):
    tiny("qwen3").save_pretrained(tmp_path)
    assert "swiglu" in run_example("fine_tune.py", device, tmp_path, "--tokens", 32)


def test_generating_from_a_checkpoint_in_the_published_layout(run_example, tmp_path, device):
    write_gpt_oss(tmp_path, top_k=2)
    write_tokenizer(tmp_path)
    printed = run_example("generate.py", device, tmp_path, "--prompt", "w7 w8", "--batch", 2, "--new-tokens", 3)
    assert printed.count("of the memory bound") == 2
    assert len(re.findall(r"^w\d+ w\d+ w\d+$", printed, re.MULTILINE)) == 2


def test_perplexity_is_that_of_the_stock_model(tmp_path, monkeypatch, capsys):
    model, ids = tiny("llama"), torch.arange(10, 21)[None]
    model.save_pretrained(tmp_path)
    write_tokenizer(tmp_path)
    (tmp_path / "text").write_text(" ".join(f"w{i}" for i in ids[0].tolist()), encoding="utf-8-sig")
    monkeypatch.setattr(sys, "argv", ["perplexity.py", str(tmp_path), str(tmp_path / "text"), "--window", "7"])
    runpy.run_path(str(EXAMPLES / "perplexity.py"))
    first, second = (model(part, labels=part).loss.item() for part in ids.split(7, 1))
    printed = dict(re.findall(r"^(\w+): ([\d.]+)$", capsys.readouterr().out, re.MULTILINE))
    assert printed.keys() == {"bf16", "fp8", "mxfp4"} and printed["mxfp4"] != printed["bf16"]
    assert float(printed["bf16"]) == pytest.approx(math.exp((6 * first + 3 * second) / 9), rel=0.02)
