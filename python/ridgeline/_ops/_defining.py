"""What an op's file needs in order to load. Without torch, each op has only its direct way."""

from typing import TYPE_CHECKING, Any, TypeVar

from .._arrays import HAVE_TORCH
from .._ways import DIRECT, GENERAL, Ways, refuse_gradient

__all__ = [
    "DIRECT",
    "GENERAL",
    "Array",
    "Ways",
    "define",
    "is_dynamo_compiling",
    "refuse_gradient",
    "tracked",
    "way_for",
    "write_into",
]

Array = TypeVar("Array")  # torch.Tensor, numpy.ndarray or cupy.ndarray

if TYPE_CHECKING or HAVE_TORCH:
    from torch.compiler import is_dynamo_compiling

    from .._torch.routing import define, tracked, way_for, write_into
else:

    def define(kernel: Any, *for_torch: Any, **more: Any) -> Ways:
        return Ways(kernel, kernel, kernel)

    def is_dynamo_compiling() -> bool:
        return False

    def tracked(*for_torch: Any) -> None:
        return None

    def way_for(*arrays: Any) -> int:
        return DIRECT

    def write_into(op: str, out: Any, inputs: Any, in_place: Any, anew: Any) -> Any:
        return in_place()
