"""Lets a checkpoint's recomputation take the path that the latest forward pass took.

Our ops save other tensors than the code that they stand for, and a non-reentrant checkpoint needs the same ones twice.
Nothing tells which forward pass is being repeated. So what has ever ruled the faster path out is never overruled, and
if passes that chose differently await their backward passes together, torch may raise its CheckpointError.
"""

from collections.abc import MutableMapping
from typing import Any, Literal

from torch import is_grad_enabled
from torch.autograd.graph import disable_saved_tensors_hooks
from torch.compiler import is_dynamo_compiling
from torch.utils.module_tracker import ModuleTracker

# When each subject objected in a forward pass. The latest is the latest that had gradients.
History = MutableMapping[Any, Literal["never", "latest", "other"]]

_tracker = ModuleTracker()  # it is never entered, so it hooks nothing


def _has_saved_tensors_hooks() -> bool:
    """A non-reentrant checkpoint has. Any other code in a backward pass is free to choose anew."""
    try:
        with disable_saved_tensors_hooks("they are in use"):
            return False
    except RuntimeError:
        return True


def as_in_forward(history: History, subject: Any, objects: bool) -> bool:
    """Whether `subject` rules a faster path out. That is `objects`, unless this is a recomputation."""
    if is_dynamo_compiling() or not (objects or is_grad_enabled()):
        return objects
    known = history.get(subject)
    if known == ("latest" if objects else "never"):
        return objects
    if _tracker.is_bw:
        is_bound = known in ("never", "latest") and _has_saved_tensors_hooks()
        return known == "latest" if is_bound else objects
    if objects:
        history[subject] = "latest" if is_grad_enabled() else "other"
    else:
        history[subject] = "never" if known is None else "other"
    return objects
