"""Copies of a class's own forward, in which some names mean other things."""

import dis
import types
from collections.abc import Callable
from typing import Any

from ._probing import outcome


def can_rename(function: Any, name: str, is_global: bool) -> bool:
    """Globals and attributes share one list of names, so the code must use this one in only one way."""
    uses = [step for step in dis.get_instructions(function) if step.opcode in dis.hasname and step.argval == name]
    return all((step.opname == "LOAD_GLOBAL") == is_global for step in uses)


def our_name(name: str) -> str:
    return f"_ridgeline_{name}"


def with_our_names(function: Any, names: list[str], innermost: Callable[[Any], Any] = lambda copy: copy) -> Any:
    """A decorator's wrapper is copied too, round the copy of what it wraps. `innermost` decorates within them all."""
    code, cells = function.__code__, function.__closure__
    inner = getattr(function, "__wrapped__", None)
    if inner is None:
        code = code.replace(co_names=tuple(our_name(name) if name in names else name for name in code.co_names))
    else:
        renamed = with_our_names(inner, names, innermost)
        # That wrapper only picks the Hub's rotary embedding, and cannot be compiled when checkpointed.
        if function.__globals__.get("__name__", "").startswith("kernels."):
            return renamed
        cells = tuple(types.CellType(renamed) if _holds(cell, inner) else cell for cell in cells or ())
    twin = types.FunctionType(code, function.__globals__, function.__name__, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return innermost(twin) if inner is None else twin


def _holds(cell: types.CellType, function: Any) -> bool:
    return outcome(lambda: cell.cell_contents) is function
