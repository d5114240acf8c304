"""The Python examples. With no model named they fill half of an H100, so that form is tested only on the CPU."""

import re
import runpy
import sys
from pathlib import Path

import pytest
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
