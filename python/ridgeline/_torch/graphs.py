"""CUDA graphs that cost little to make."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")


class _Places(threading.local):
    """A card's stream for capturing, and its latest graph. That is never replayed, but keeps its pool for the next."""

    def __init__(self) -> None:
        self.of: dict[torch.device, tuple[Any, Any]] = {}


_places = _Places()


def _capture(call: Callable[[], Result], device: torch.device) -> tuple[Any, Result]:
    """torch.cuda.graph would also wait for the card and empty the allocator's cache."""
    stream, latest = _places.of.pop(device, None) or (torch.cuda.Stream(device), None)  # type: ignore[no-untyped-call]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        graph.capture_begin(None if latest is None else latest.pool(), capture_error_mode="thread_local")
        try:
            result = call()
        finally:
            graph.capture_end()
    _places.of[device] = stream, graph
    return graph, result


def captured(call: Callable[[], Result], device: torch.device) -> Callable[[], Result]:
    """A function that does what the call does, into the same tensors each time. On the CPU it is the call itself."""
    if device.type != "cuda":
        return call
    try:
        graph, result = _capture(call, device)
    except RuntimeError:
        with contextlib.suppress(RuntimeError):  # torch's generator stays in its capturing state until one succeeds
            _capture(lambda: torch.zeros(1, device=device), device)
        raise

    def replay(keeps_alive: object = call) -> Result:
        graph.replay()
        return result

    return replay


@functools.cache
def _branch_stream(device: torch.device, thread: int) -> Any:
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


class Branch:
    """Work that runs beside the current stream's."""

    def __init__(self, device: torch.device) -> None:
        self._stream = _branch_stream(device, threading.get_ident()) if device.type == "cuda" else None

    def fork(self) -> Any:
        """A context for that work, which follows what is already queued."""
        if self._stream is None:
            return contextlib.nullcontext()
        self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))
        return torch.cuda.stream(self._stream)

    def join(self) -> None:
        if self._stream is not None:
            torch.cuda.current_stream(self._stream.device).wait_stream(self._stream)
