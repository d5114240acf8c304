"""The ways into `ridgeline.transformers`, which import Transformers only when they are called."""

import contextlib
import os
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import torch

_NOT_THE_MODEL = "rl.patch changes the model in place and returns this report, so go on using the model itself"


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

    if not TYPE_CHECKING:  # or a checker would allow any attribute

        def __call__(self, *arguments: object, **options: object) -> None:
            raise TypeError(f"a Patch cannot be called: {_NOT_THE_MODEL}")

        def __getattr__(self, name: str) -> None:
            raise AttributeError(f"a Patch has no attribute {name!r}: {_NOT_THE_MODEL}")


def _section(title: str, notes: dict[str, str]) -> str:
    """A line for each note, with the last parts of its modules' names. A list's members go by the list's."""
    names: dict[str, Counter[str]] = {}
    for name, note in notes.items():
        words = [part for part in name.split(".") if not part.isdigit()] or [name]
        names.setdefault(note, Counter())[words[-1] or "the model"] += 1
    lines = [
        f"\n  {', '.join(name if count == 1 else f'{name} x{count}' for name, count in counts.items())}: {note}"
        for note, counts in names.items()
    ]
    return f"{title}:{''.join(lines) or ' nothing'}"


def _require_module(function: str, model: object) -> None:
    if isinstance(model, Patch):
        raise TypeError(f"{function}: model is a Patch: {_NOT_THE_MODEL}")
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{function}: model has type {type(model).__name__}, not torch.nn.Module")


def _require_batch(input_ids: object) -> None:
    if isinstance(input_ids, Mapping):
        raise TypeError("generate: input_ids is a tokenizer's whole result; call rl.generate(model, **inputs)")
    if not isinstance(input_ids, torch.Tensor):
        raise TypeError(f"generate: input_ids has type {type(input_ids).__name__}, not torch.Tensor")
    if input_ids.dim() < 2:
        raise ValueError(f"generate: input_ids has shape {list(input_ids.shape)}, not [batch, length]")


def patch(model: torch.nn.Module) -> Patch:
    """Puts Ridgeline's kernels into a model of Transformers, in place, wherever their maths is the model's.

    No parameter is copied or changed. A replaced layer still runs its own code for any call that Ridgeline cannot take.
    """
    _require_module("patch", model)
    from .transformers._patching import replace_all

    with contextlib.ExitStack() as undoing:  # a failure leaves the model as it was
        replaced, left = replace_all(model, undoing)
        if not replaced:
            warnings.warn(f"rl.patch replaced nothing in this model. {_section('Left', left)}", stacklevel=2)
        return Patch(replaced, left, undoing.pop_all())


def unpatch(model: torch.nn.Module) -> None:
    """Gives a patched model its own layers back, even a copy or an unpickled one. Experts in MXFP4 stay as they are."""
    _require_module("unpatch", model)
    from .transformers._patching import restore_all

    restore_all(model)


def from_pretrained(
    name: str | os.PathLike[str], *, quantize: Literal["fp8", "mxfp4"] | None = None, **options: Any
) -> Any:
    """Loads a model with Transformers' options, and patches it. MXFP4 experts and fp8 linear layers are never widened.

    `quantize` converts the linear layers of a dense model as they load, but for its head.
    """
    from .transformers._loading import load

    loaded = load(name, quantize, options)
    patch(loaded[0] if options.get("output_loading_info") else loaded)
    return loaded


def generate(model: torch.nn.Module, input_ids: torch.Tensor | None = None, **options: Any) -> Any:
    """As model.generate, with its options and its results, but each step is replayed as one CUDA graph.

    What cannot be replayed takes the ordinary steps, and the logger "ridgeline" says why at the level INFO.
    """
    _require_module("generate", model)
    if input_ids is not None:
        _require_batch(input_ids)
    from .transformers._generation import entry

    return entry.generate(model, input_ids, options)
