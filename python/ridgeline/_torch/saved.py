"""Hooks on saved tensors may give the same values back in any layout."""

import torch
from torch import Tensor


def as_allocated(tensor: Tensor) -> Tensor:
    """Dense and aligned, as the kernels that read only our own results take them to be."""
    if tensor.is_contiguous() and tensor.data_ptr() % 16 == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)
