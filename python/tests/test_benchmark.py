import itertools
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import ridgeline as rl


def test_times_only_what_is_right(device, tmp_path):
    x = torch.randn(16, 200, device=device)
    variants = {"ours": lambda: rl.softmax(x), "torch": lambda: x.softmax(-1), "off": lambda: x.softmax(0)}
    results = rl.benchmark(variants, reference=x.double().softmax(-1), name="softmax", out=tmp_path / "r.json")

    assert {name: result.status for name, result in results.items()} == {"ours": "ok", "torch": "ok", "off": "wrong"}
    assert results["ours"].median_us > 0 and 0 < results["ours"].error < 2e-5
    assert results["off"].median_us is None and "row 0" in results["off"].reason
    assert "WRONG" in str(results)
    assert json.loads((tmp_path / "r.json").read_text()) == results.record
    row = results.record["rows"][0]
    assert results.record["format"] == "ridgeline-bench"
    assert (row["op"], row["shape"], row["dtype"]) == ("softmax", [16, 200], "fp32")
    assert row["timing"] == ("graph" if device == "cuda" else "events")


def test_a_kernel_that_writes_nothing_cannot_pass_on_anothers_answer(device):
    x = torch.randn(16, 200, device=device)
    shared = torch.empty_like(x)
    variants = {"right": lambda: torch.neg(x, out=shared), "idle": lambda: shared, "fresh": lambda: torch.empty_like(x)}
    assert [result.status for result in rl.benchmark(variants).values()] == ["ok", "wrong", "wrong"]


def test_calls_rotate_through_copies_of_the_inputs_and_keep_their_results_apart(device):
    x = torch.randn(64, 32, device=device).T
    calls = []

    def double(x):
        out = 2 * x
        calls.append((x.data_ptr(), out.data_ptr(), x.stride()))
        return out

    row = rl.benchmark({"double": double}, inputs=[x], reference=2 * x).record["rows"][0]
    assert (row["cache"], row["status"]) == ("rotating", "ok")
    inputs, outputs, strides = map(set, zip(*calls[-row["calls_per_sample"] :], strict=True))
    assert len(inputs) == len(outputs) == row["calls_per_sample"] and strides == {x.stride()}
    assert len({call[0] for call in calls}) == 30

    assert rl.benchmark({"neg": x.neg}).record["rows"][0]["cache"] == "warm"
    assert rl.benchmark({"neg": x.neg}, cache="rotating").record["rows"][0]["calls_per_sample"] == 1


@pytest.mark.parametrize("timing", ["isolated", "sustained"])
def test_the_other_timings(device, timing):
    x = torch.randn(64, 32, device=device)
    row = rl.benchmark({"softmax": rl.softmax}, inputs=[x], timing=timing).record["rows"][0]
    assert row["timing"] == ("events" if (device, timing) == ("cpu", "isolated") else timing)
    assert row["median_us"] > 0 and ("sm_mhz" in row) == ("power_w" in row) == (device == "cuda")


def test_an_input_that_is_returned_survives(device):
    x = torch.ones(4, 4, device=device)
    rl.benchmark({"clone": x.clone, "same": lambda: x})
    assert x.eq(1).all()


def test_arrays_tuples_and_a_tolerance(device):
    xp = np if device == "cpu" else pytest.importorskip("cupy")
    x = xp.ones((4, 8), xp.float32)
    variants = {"exact": lambda: (x + x, rl.row_sum(x)), "near": lambda: (x + x, x.sum(-1) * 1.01)}
    assert rl.benchmark(variants)["near"].status == "wrong"
    assert rl.benchmark(variants, tolerance=0.02, timing="events")["near"].status == "ok"


def test_a_shape_names_the_case(device: str) -> None:
    a, b = torch.ones(6, 20, device=device), torch.ones(20, 10, device=device)
    record = rl.benchmark({"mine": lambda: a @ b}, name="matmul", shape=[6, np.int64(10), 20]).record
    assert [(row["shape"], row["status"]) for row in record["rows"]] == [([6, 10, 20], "ok")]


@pytest.mark.parametrize("good_calls", [0, 1, 4], ids=["at once", "when checked", "when timed"])
def test_a_variant_that_raises_is_skipped_and_the_others_are_timed(device: str, good_calls: int) -> None:
    x, calls = torch.ones(8, 8, device=device), itertools.count()

    def flaky() -> torch.Tensor:
        if next(calls) >= good_calls:
            raise MemoryError("at line 7:\nout of shared memory")
        return -x

    results = rl.benchmark({"flaky": flaky, "right": x.neg, "off": x.clone})
    assert [result.status for result in results.values()] == ["skipped", "ok", "wrong"]
    assert (results["flaky"].reason, results["flaky"].median_us) == (
        "MemoryError: at line 7:\nout of shared memory",
        None,
    )
    assert results["right"].median_us > 0


def test_an_interrupt_ends_the_benchmark() -> None:
    def interrupted() -> torch.Tensor:
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rl.benchmark({"first": torch.ones(4).clone, "interrupted": interrupted})


@pytest.mark.gpu
def test_a_variant_that_cannot_be_captured_is_skipped() -> None:
    x = torch.ones(64, 64, device="cuda")
    results = rl.benchmark({"waits": lambda: x * x[0, 0].item(), "ours": lambda: rl.add(x, x - x)})
    assert (results["waits"].status, results["ours"].status) == ("skipped", "ok")


X = torch.ones(2, 3)


@pytest.mark.parametrize(
    ("variants", "options", "kind", "message"),
    [
        ({}, {}, ValueError, "no variants"),
        ({"a": X}, {}, TypeError, "names to callables"),
        ({"a": lambda: None}, {}, TypeError, "must return its result"),
        ({"a": X.clone, "b": lambda: None}, {}, TypeError, "b must return"),
        ({"a": X.long}, {}, TypeError, "torch.int64"),
        ({"a": X.clone, "b": lambda: X[0] * 1}, {}, ValueError, r"b returns arrays of shapes \[\[3\]\]"),
        ({"a": lambda: 1 / 0, "b": lambda: [][0]}, {}, ZeroDivisionError, "division"),
        ({"a": X.clone}, {"shape": "2x3"}, TypeError, "shape is '2x3'"),
        ({"a": X.clone}, {"shape": (2, -3)}, ValueError, r"shape is \(2, -3\)"),
        ({"a": X.clone}, {"timing": "wall"}, ValueError, "timing is 'wall'"),
        ({"a": X.clone}, {"tolerance": float("nan")}, ValueError, "tolerance is nan"),
        ({"a": X.clone}, {"out": "no/such/folder.json"}, ValueError, "no/such"),
    ],
)
def test_bad_benchmarks(variants, options, kind, message):
    with pytest.raises(kind, match=message):
        rl.benchmark(variants, **options)


@pytest.mark.gpu
def test_work_on_another_stream_is_not_timed_as_free():
    x, elsewhere = torch.ones(64, 64, device="cuda"), torch.cuda.Stream()
    out = torch.empty_like(x)

    def stray():
        checked = not torch.cuda.is_current_stream_capturing()
        if checked:
            torch.cuda.current_stream().synchronize()
        with torch.cuda.stream(elsewhere):
            torch.neg(x, out=out)
        if checked:
            elsewhere.synchronize()
        return out

    with pytest.raises(ValueError, match="stray queued nothing on the current stream"):
        rl.benchmark({"stray": stray})
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert rl.row_sum(x).eq(64).all()


@pytest.mark.gpu
def test_the_allocator_can_unmap_what_a_benchmark_left():
    program = """
import torch, ridgeline as rl
rl.benchmark({"ours": rl.softmax}, inputs=[torch.randn(4096, 4096, device="cuda")])
torch.cuda.empty_cache()
"""
    environment = os.environ | {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=120)
