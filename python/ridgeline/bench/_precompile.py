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
from .._timed import Case
from . import _moe, _ops
from ._variants import OPTIONAL, version_of

_MOST_WORKERS = 16
_JOBS_WORTH_A_WORKER = 2
_CARD_BYTES_A_WORKER = 4 << 30


def use_own_cache() -> Path:
    """A cache that is the benchmark's alone, since precompile() removes files from it."""
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # a pool of compilers would disturb the timing
    os.environ.setdefault("FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED", "1")
    usual = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or Path(tempfile.gettempdir(), f"torchinductor_{_user()}")
    folder = Path(usual) if Path(usual).name == "ridgeline-bench" else Path(usual, "ridgeline-bench")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    return folder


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


def _jobs_of(cases: list[Case]) -> Iterator[_Job]:
    quack_gemms = set()
    for case in cases:
        # These have inputs whose values matter, and compile once for all their cases.
        if case["op"] in _moe.OPS or case["op"] == "attention_decode":
            continue
        for peer, make in _ops.variants(case, on_card=True).items():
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


def _compile(job: _Job, card: int, receipt: Path) -> None:
    # A failure comes again when the case is checked, and is recorded then.
    with contextlib.suppress(Exception), torch.cuda.device(card):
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
    inputs = {}
    torch.cuda.empty_cache()
    receipt.touch()


def precompile(cases: list[Case], card: int, cache: Path) -> None:
    # The backward passes come last and take longest.
    jobs = [job for job in _jobs_of(cases[::-1]) if not job.receipt(cache, card).exists()]
    if len(jobs) < 2 * _JOBS_WORTH_A_WORKER:
        return
    room = torch.cuda.mem_get_info(card)[0] // _CARD_BYTES_A_WORKER
    workers = min(len(os.sched_getaffinity(0)), len(jobs) // _JOBS_WORTH_A_WORKER, room, _MOST_WORKERS)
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
