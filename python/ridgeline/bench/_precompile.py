"""Fills the peers' compile caches from worker processes, so that a suite's compilations do not come one by one."""

import concurrent.futures
import contextlib
import getpass
import hashlib
import importlib
import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from .._arrays import DTYPE_NAMES
from .._timed import Case, Run
from . import _liger_experts, _moe, _ops
from ._variants import OPTIONAL, version_of

_MOST_WORKERS = 16
_JOBS_WORTH_A_WORKER = 2
_CARD_BYTES_A_WORKER = 4 << 30
_LIGER_EXPERTS = "liger_experts"  # the op of a job whose shape is width, hidden and top-k


def use_own_cache() -> Path:
    """A cache that is the benchmark's alone, since precompile() removes files from it."""
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # a pool of compilers would disturb the timing
    os.environ.setdefault("FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED", "1")
    usual = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or Path(tempfile.gettempdir(), f"torchinductor_{_user()}")
    folder = Path(usual) if Path(usual).name == "ridgeline-bench" else Path(usual, "ridgeline-bench")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    # Or Inductor would move Triton's cache at its first kernel, away from what the workers have compiled.
    os.environ.setdefault("TRITON_CACHE_DIR", str(folder / "triton"))
    return folder


def _most_workers() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_WORKERS)


@contextlib.contextmanager
def pool_of_compilers() -> Iterator[None]:
    """For whole models, which are too large to trace in several processes. It has gone before any timing."""
    from torch._inductor import async_compile, config

    try:
        with config.patch(compile_threads=_most_workers()):
            yield
    finally:
        async_compile.shutdown_compile_workers()


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())


class _Job(NamedTuple):
    case: Case
    peer: str
    setting: int  # of its knob

    def receipt(self, cache: Path, card: int) -> Path:
        """It exists once the job is done, so that a later run need not start the workers."""
        versions = torch.__version__, version_of(OPTIONAL.get(self.peer, "torch")), torch.cuda.get_device_name(card)
        return cache / "compiled" / hashlib.sha256(repr((self, versions)).encode()).hexdigest()


def _liger_jobs(cases: list[Case], run: Run) -> Iterator[_Job]:
    layers = set()
    for case in cases:
        if case["op"] == "qwen3_moe_train":
            layers.add(tuple(case["model"][name] for name in ("width", "hidden", "top_k")))
        elif case["op"] == "moe_train" and not run.in_graphs:
            layers.add((*case["shape"][1:3], case["moe"][0]))
    with contextlib.suppress(ImportError):
        for sizes in layers if run.has("liger") else ():
            layer = Case(op=_LIGER_EXPERTS, shape=list(sizes), dtype="bf16", options={}, inputs={})
            yield from (_Job(layer, "liger", number) for number in range(_liger_experts.most_candidates()))


def _jobs_of(cases: list[Case], run: Run) -> Iterator[_Job]:
    yield from _liger_jobs(cases, run)
    quack_gemms = set()
    for case in cases:
        if "model" in case:
            continue
        # These have inputs whose values matter, and compile once for all their cases.
        if case["op"] in _moe.OPS or case["op"] in ("attention_decode", "attention_latent", "attention_packed"):
            continue
        for peer, make in _ops.variants(case, on_card=True).items():
            if not run.has(peer):
                continue
            # Inductor compiles no kernel for a matmul, which it hands to cuBLAS.
            if peer == "torch_compiled" and not case["op"].startswith("matmul"):
                yield _Job(case, peer, 0)
            if (peer, case["op"]) == ("quack", "matmul"):  # one kernel serves every shape
                if (kind := (case["dtype"], str(case["options"]))) in quack_gemms:
                    continue
                quack_gemms.add(kind)
            if peer in OPTIONAL:
                with contextlib.suppress(ImportError, NotImplementedError):
                    knob = make().knob
                    settings = 1 if knob is None or peer == "deepgemm" else len(knob.names)
                    yield from (_Job(case, peer, setting) for setting in range(settings))


def _call(job: _Job) -> None:
    if job.case["op"] == _LIGER_EXPERTS:
        width, hidden, top_k = job.case["shape"]
        _liger_experts.compile_candidate(job.setting, width, hidden, top_k)
        return
    inputs = {
        name: torch.empty_strided(shape, strides, dtype=getattr(torch, DTYPE_NAMES[dtype]), device="cuda")
        for name, (dtype, shape, strides) in job.case["inputs"].items()
    }
    if "target" in inputs:
        inputs["target"].zero_()
    variant = _ops.variants(job.case, on_card=True)[job.peer]()
    if variant.knob is not None:
        variant.knob.set(job.setting)
    variant.bind(inputs)()


def _compile(job: _Job, card: int, receipt: Path) -> None:
    # A failure comes again when the case is checked, and is recorded then.
    with contextlib.suppress(Exception), torch.cuda.device(card):
        _call(job)
    torch.cuda.empty_cache()
    receipt.touch()


def precompile(cases: list[Case], run: Run, card: int, cache: Path) -> None:
    # The backward passes come last and take longest.
    jobs = [job for job in _jobs_of(cases[::-1], run) if not job.receipt(cache, card).exists()]
    if len(jobs) < 2 * _JOBS_WORTH_A_WORKER:
        return
    room = torch.cuda.mem_get_info(card)[0] // _CARD_BYTES_A_WORKER
    workers = min(_most_workers(), len(jobs) // _JOBS_WORTH_A_WORKER, room)
    if workers < 2:
        return
    (cache / "compiled").mkdir(parents=True, exist_ok=True)
    context = multiprocessing.get_context("spawn")
    with (
        contextlib.suppress(concurrent.futures.BrokenExecutor),
        concurrent.futures.ProcessPoolExecutor(workers, context) as pool,
    ):
        results = pool.map(_compile, jobs, [card] * len(jobs), [job.receipt(cache, card) for job in jobs])
        importlib.import_module("torch._inductor.compile_fx")  # slow, and this process is idle now
        list(results)
    # The workers tuned their kernels while sharing the card. Inductor must choose again, undisturbed.
    for choice in cache.rglob("*.best_config"):
        choice.unlink(missing_ok=True)
