from typing import Any

from ._contestants import Lineup

def measure_case(
    lineup: Lineup,
    name: str,
    shape: list[int],
    outputs: list[tuple[str, Any]],
    tolerance: float | None,
    flops: float,
    bytes: float | None,
    input_bytes: float | None,
    card: int | None,
    timing: str,
    cache: str,
    out: str | None,
    /,
) -> tuple[str, str]: ...
def run_bench(arguments: list[str], lineup: Lineup, /) -> int: ...
