"""Which variants a case of one op has."""

from typing import NoReturn

from .._timed import Case
from . import _attention, _forms, _loss, _moe, _quantised
from ._variants import Variants


def _absent() -> NoReturn:
    raise NotImplementedError("this case has no Python form; time it with `ridgeline bench`")


def variants(case: Case, on_card: bool) -> Variants:
    if case["op"] in _attention.OPS:
        return _attention.variants(case, on_card)
    if case["dtype"] in _quantised.DTYPES:
        return _quantised.variants(case)
    if case["op"] in _loss.OPS:
        return _loss.variants(case)
    return (_moe.variants(case) if case["op"] in _moe.OPS else _forms.variants(case)) or {"ridgeline": _absent}
