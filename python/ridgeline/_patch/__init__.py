"""`patch`, which alone imports Transformers, and only when it is called."""

import contextlib
import re
from collections import Counter

import torch


class Patch:
    """What `patch` did. `replaced` and `left` map a module's name to what it now runs, or to why it was left.

    As a context manager it undoes the patch on leaving.
    """

    def __init__(self, replaced: dict[str, str], left: dict[str, str], undoing: contextlib.ExitStack) -> None:
        self.replaced = replaced
        self.left = left
        self._undoing = undoing

    def undo(self) -> None:
        """Gives the model its own layers back. A second call does nothing."""
        self._undoing.close()

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        return _section("Replaced", self.replaced) + "\n" + _section("Left", self.left)


def _section(title: str, notes: dict[str, str]) -> str:
    """A line for each note, with the last parts of the names of its modules."""
    names: dict[str, Counter[str]] = {}
    for name, note in notes.items():
        names.setdefault(note, Counter())[name.rpartition(".")[2] or "the model"] += 1
    lines = [
        f"\n  {', '.join(name if count == 1 else f'{name} x{count}' for name, count in counts.items())}: {note}"
        for note, counts in names.items()
    ]
    return f"{title}:{''.join(lines) or ' nothing'}"


def patch(model: torch.nn.Module) -> Patch:
    """Puts Ridgeline's kernels into a Llama, Qwen or gpt-oss model of Transformers, in place.

    Call it once the model has its device, its dtype, and its training or evaluation mode. Parameters keep their names
    and values. A replaced layer still runs Transformers' own code for any call that Ridgeline cannot take.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"patch: model has type {type(model).__name__}, not torch.nn.Module")
    try:
        import transformers
    except ImportError as error:
        raise ImportError("patch: this needs Transformers; install 'transformers>=5.17'") from error
    if tuple(map(int, re.findall(r"\d+", transformers.__version__)[:2])) < (5, 17):
        raise ImportError(f"patch: this needs Transformers 5.17 or later, not {transformers.__version__}")
    from .replacing import replace_all

    with contextlib.ExitStack() as undoing:  # a failure leaves the model as it was
        replaced, left = replace_all(model, undoing)
        return Patch(replaced, left, undoing.pop_all())
