"""`python -m ridgeline.bench`: the suites of `ridgeline bench`, called from Python and timed beside PyTorch."""

import sys
from collections.abc import Sequence

from .. import _measure
from .._arrays import HAVE_TORCH

_COULD_NOT_MEASURE = 3


def main(arguments: Sequence[str]) -> int:
    """Takes the arguments of `ridgeline bench`, and returns its exit code."""
    if not HAVE_TORCH:
        print("ridgeline: this needs PyTorch, which is not installed; `ridgeline bench` does not", file=sys.stderr)
        return _COULD_NOT_MEASURE
    from ._source import TorchVariants

    variant_source = TorchVariants()
    sys.stdout.flush()
    with variant_source.scope:
        return _measure.run_bench(list(arguments), variant_source)
