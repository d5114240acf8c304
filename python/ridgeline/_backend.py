"""What this thread's ops are held to: a back end, and batch invariance."""

import threading
from typing import Literal

_INVARIANT = "+invariant"  # follows the back end's name, so that whatever records an op records this too


class _Choice(threading.local):
    def __init__(self) -> None:
        self.name = "auto"


chosen = _Choice()


def is_invariant() -> bool:
    return chosen.name.endswith(_INVARIANT)


class _Scope:
    def __init__(self, name: str | None, invariant: bool | None) -> None:
        self._name, self._invariant = name, invariant
        self._outer: list[str] = []

    def __enter__(self) -> None:
        self._outer.append(chosen.name)
        invariant = is_invariant() if self._invariant is None else self._invariant
        chosen.name = (self._name or chosen.name.removesuffix(_INVARIANT)) + (_INVARIANT if invariant else "")

    def __exit__(self, *exception: object) -> None:
        chosen.name = self._outer.pop()


class backend(_Scope):
    """Within the block, this thread's ops use only that back end's kernels, as do their backward passes later."""

    def __init__(self, name: Literal["auto", "sm90", "sm80", "cpu"]) -> None:
        if name not in ("auto", "sm90", "sm80", "cpu"):
            raise ValueError(f"there is no back end {name!r}; use 'auto', 'sm90', 'sm80' or 'cpu'")
        super().__init__(name, None)


class batch_invariant(_Scope):
    """Within the block, this thread's ops give a row or a sequence the same bits whatever else is in its batch."""

    def __init__(self, enabled: bool = True) -> None:
        super().__init__(None, bool(enabled))
