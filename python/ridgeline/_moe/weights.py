"""The experts' weights, from a checkpoint's form to the kernels'."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._fp8 import FP8, blocks_of
from .._mxfp4 import MXFP4
from .packing import BLOCK, PackedModule, Packing, pack


def require_tensor(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"MoE: {name} has type {type(value).__name__}, not torch.Tensor")


def require_shape(name: str, tensor: Tensor | None, *shapes: tuple[int, ...]) -> None:
    if tensor is None:
        return
    require_tensor(name, tensor)
    if tensor.shape not in shapes:
        raise ValueError(f"MoE: {name} is {list(tensor.shape)}; it must be {' or '.join(str([*s]) for s in shapes)}")


def _shape_of(name: str, w: Tensor | MXFP4) -> tuple[int, ...]:
    if isinstance(w, MXFP4):
        require_tensor(f"{name}.blocks", w.blocks)
        require_tensor(f"{name}.scales", w.scales)
        if w.scales.dim() != 3:
            raise ValueError(f"MoE: {name}.scales is {list(w.scales.shape)}; it must be [experts, out, in / 32]")
        require_shape(f"{name}.blocks", w.blocks, (*w.scales.shape, BLOCK // 2))
        return *w.scales.shape[:2], w.scales.shape[2] * BLOCK
    if not isinstance(w, Tensor):
        raise TypeError(f"MoE: {name} has type {type(w).__name__}, not torch.Tensor, FP8 or MXFP4")
    if w.dim() != 3:
        raise ValueError(f"MoE: {name} is {list(w.shape)}; it must be [experts, out, in]")
    return tuple(w.shape)


class Product(NamedTuple):
    """One of an expert's two products, for every expert."""

    weight: Tensor | MXFP4
    bias: Tensor | None
    scale: Tensor | None

    def is_e4m3(self) -> bool:
        return isinstance(self.weight, Tensor) and self.weight.dtype == torch.float8_e4m3fn

    def device(self) -> torch.device:
        tensor: Tensor = self.weight.blocks if isinstance(self.weight, MXFP4) else self.weight
        return tensor.device


def product_of(number: int, w: Tensor | FP8 | MXFP4, bias: Tensor | None, scale: Tensor | None) -> Product:
    if not isinstance(w, FP8):
        return Product(w, bias, scale)
    if scale is not None:
        raise ValueError(f"MoE: w{number} is an FP8, which has its own scales; leave scale{number} out")
    require_shape(f"w{number}.scales", w.scales, blocks_of(_shape_of(f"w{number}.values", w.values)))
    return Product(w.values, bias, w.scales)


def sizes_of(first: Product, second: Product) -> tuple[int, int, int]:
    """(experts, hidden, width). Shapes are checked here, since cutting a shard would hide a mismatch."""
    experts, rows, width = shape1 = _shape_of("w1", first.weight)
    shape2 = _shape_of("w2", second.weight)
    hidden = shape2[2]
    if shape2[:2] != (experts, width) or rows != 2 * hidden:
        raise ValueError(
            f"MoE: w1 is {list(shape1)} and w2 is {list(shape2)};"
            " they must be [experts, 2 * hidden, width] and [experts, width, hidden]"
        )
    if 0 in shape1 or hidden % BLOCK or width % BLOCK:
        raise ValueError(f"MoE: w2 is {list(shape2)}; it needs an expert, and widths that are multiples of {BLOCK}")
    for number, product, shape in (1, first, shape1), (2, second, shape2):
        out = shape[1]
        require_shape(f"b{number}", product.bias, (experts, out))
        require_shape(f"scale{number}", product.scale, (), (1,), (experts,), (experts, out), blocks_of(shape))
    return experts, hidden, width


def placed(tensor: Tensor, device: torch.device) -> Tensor:
    """Dense and aligned, and copied only if it was not. It still requires any gradient."""
    moved = tensor.detach().to(device).contiguous()
    if moved.data_ptr() % 16 != 0:
        moved = moved.clone()
    return moved.requires_grad_(tensor.requires_grad)


def keeping_dtypes(fn: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """For Module._apply. Casting a model leaves alone the tensors whose dtypes are part of their format."""

    def move(tensor: Tensor) -> Tensor:
        plain = tensor.detach()
        sample = fn(plain.new_empty(0))
        moved = fn(plain) if sample.dtype == plain.dtype else plain.to(sample.device)
        return moved.requires_grad_(tensor.requires_grad)

    return move


def _hold(module: torch.nn.Module, name: str, tensor: Tensor | None, device: torch.device) -> None:
    """One that requires a gradient is a parameter. If it can stay where it is, the caller's own gets that gradient."""
    held = None if tensor is None else placed(tensor, device)
    if tensor is None or held is None or not held.requires_grad:
        module.register_buffer(name, held)
    elif tensor.is_leaf and held.device == tensor.device and held.is_set_to(tensor):
        module._parameters[name] = tensor  # type: ignore[assignment]
    else:
        module.register_parameter(name, torch.nn.Parameter(held))


class Router(torch.nn.Module):
    weight: Tensor | None
    bias: Tensor | None

    def __init__(self, weight: Tensor | None, bias: Tensor | None, device: torch.device) -> None:
        super().__init__()
        for name, tensor in ("weight", weight), ("bias", bias):
            _hold(self, name, tensor, device)


class Experts(PackedModule):
    """Its tensors have the names that checkpoints give them."""

    gate_up_proj: Tensor
    gate_up_proj_bias: Tensor | None
    gate_up_proj_scale: Tensor | None
    down_proj: Tensor
    down_proj_bias: Tensor | None
    down_proj_scale: Tensor | None

    def __init__(self, first: Product, second: Product, device: torch.device, e4m3: bool, gate_order: str) -> None:
        super().__init__()
        for name, (w, bias, scale), order in ("gate_up_proj", first, gate_order), ("down_proj", second, "interleaved"):
            if isinstance(w, MXFP4):
                packing = Packing(w.scales.shape[1], w.scales.shape[2] * BLOCK, e4m3, order)
                storage = packing.empty(len(w.scales), device)
                self.packings[name] = pack(storage, w, packing)
            _hold(self, name, storage if isinstance(w, MXFP4) else w, device)
            for suffix, tensor in ("bias", bias), ("scale", scale):
                _hold(self, f"{name}_{suffix}", tensor, device)

    def encodings(self) -> tuple[int | None, ...]:
        packings = self.packings
        return tuple(packings[name].encoding if name in packings else None for name in ("gate_up_proj", "down_proj"))
