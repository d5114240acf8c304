from typing import Any

from ._timed import VariantSource

def measure_case(
    variant_source: VariantSource,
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
def run_bench(arguments: list[str], variant_source: VariantSource, /) -> int: ...
