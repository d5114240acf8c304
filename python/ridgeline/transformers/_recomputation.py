"""Lets a checkpoint's recomputation take the path that its forward pass took.

Our ops save other tensors than the code that they stand for, and a non-reentrant checkpoint needs the same ones twice.
Several forward passes may await their backward passes, so a choice is kept with the checkpoint that made it.
"""

import inspect
import weakref
from typing import Any

from torch import is_grad_enabled
from torch._C._autograd import _top_saved_tensors_default_hooks  # no public name tells which checkpoint is running
from torch.compiler import is_dynamo_compiling

_objections: "weakref.WeakKeyDictionary[Any, dict[int, bool]]" = weakref.WeakKeyDictionary()


def _checkpoint_variables() -> dict[str, Any]:
    hooks = _top_saved_tensors_default_hooks(False)
    if hooks is None or getattr(hooks[0], "__module__", None) != "torch.utils.checkpoint":
        return {}
    pack = inspect.unwrap(hooks[0])
    return dict(zip(pack.__code__.co_freevars, pack.__closure__ or (), strict=True))


def as_in_forward(subject: object, objects: bool) -> bool:
    """Whether `subject` rules a faster path out. That is `objects`, unless this is a recomputation."""
    if not is_grad_enabled() or is_dynamo_compiling():
        return objects
    variables = _checkpoint_variables()
    if "target_frame_ref" in variables:
        return _objections.get(variables["target_frame_ref"].cell_contents(), {}).get(id(subject), objects)
    if "frame" in variables:
        known = _objections.setdefault(variables["frame"].cell_contents, {})
        objects = known[id(subject)] = objects or known.get(id(subject), False)
    return objects
