"""What differs between PyTorch, NumPy and CuPy: how arrays are allocated and exported, and which stream is current."""

import contextlib
import importlib.util
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from . import _native

# Importing torch now registers torch.ops.ridgeline before anything is traced or loaded.
HAVE_TORCH = importlib.util.find_spec("torch") is not None

# Ridgeline's name for each dtype, and the array libraries'.
DTYPE_NAMES = {
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "fp64": "float64",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "int8": "int8",
    "int32": "int32",
    "uint8": "uint8",
}


class Family(_native.Family):
    """An array library, by default NumPy. New arrays are on the device of the one that they are like."""

    def __init__(
        self, module: ModuleType, array_type: type, table: object = None, allocators: Any = (None, None)
    ) -> None:
        dtypes = {ours: getattr(module, theirs) for ours, theirs in DTYPE_NAMES.items() if hasattr(module, theirs)}
        super().__init__(array_type, dtypes, table, *allocators)
        self.module = module
        self.array_type = array_type
        self.int64 = module.int64

    def empty(self, like: Any, shape: Sequence[int], dtype: Any, order: Sequence[int] = ()) -> Any:
        """Row-major, unless `order` lists the dimensions from the outermost in memory."""
        if not order:
            return self.module.empty(shape, dtype)
        return self.module.empty([shape[i] for i in order], dtype).transpose([*map(order.index, range(len(order)))])

    def random_seed(self, like: Any) -> Any:
        """int32 [2], from the library's own generator."""
        return self.module.random.randint(0, 2**31 - 1, 2, self.module.int32)

    def zero_for(self, op: str, name: str, array: Any) -> Any:
        """What to read in place of an array that has elements but no memory."""
        raise TypeError(f"{op}: {name} has no memory")

    def explain(self, op: str, name: str, array: Any) -> None:
        """Raises if it knows why the array cannot be exported."""

    def export(self, array: Any) -> object:
        if type(array) is not self.array_type and hasattr(array, "mask") and hasattr(array, "filled"):
            raise BufferError("its mask would be ignored; pass array.filled(...) or array.data")
        try:
            return array.__dlpack__(max_version=(1, 0))  # only this form can hold a read-only array
        except TypeError:
            return array.__dlpack__()

    def stream(self, array: Any) -> int:
        return 0

    def on_stream(self, device: int, stream: int) -> contextlib.AbstractContextManager[object]:
        """Makes a stream current that the library did not create."""
        return contextlib.nullcontext()

    def device_index(self, array: Any) -> int | None:
        """None on the CPU."""
        return None

    def host_doubles(self, array: Any) -> Any:
        return array.astype("float64", order="C")

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def untracked(self, array: Any) -> Any:
        """The same memory, which can be written without autograd's noticing."""
        return array


class CuPy(Family):
    def empty(self, like: Any, shape: Sequence[int], dtype: Any, order: Sequence[int] = ()) -> Any:
        with like.device:
            return super().empty(like, shape, dtype, order)

    def random_seed(self, like: Any) -> Any:
        with like.device:
            return super().random_seed(like)

    def export(self, array: Any) -> object:
        return array.__dlpack__(stream=-1)  # no synchronising: the op runs on CuPy's own stream

    def stream(self, array: Any) -> int:
        with array.device:
            return int(self.module.cuda.get_current_stream().ptr)

    def on_stream(self, device: int, stream: int) -> Any:
        return self.module.cuda.ExternalStream(stream, device)

    def device_index(self, array: Any) -> int | None:
        return int(array.device.id)

    def host_doubles(self, array: Any) -> Any:
        return super().host_doubles(array.get())

    def address(self, array: Any) -> int:
        return int(array.data.ptr)


class Torch(Family):
    def __init__(self, torch: ModuleType) -> None:
        table = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        super().__init__(torch, torch.Tensor, table, (torch.Tensor.new_empty_strided, torch.empty_like))

    def empty(self, like: Any, shape: Sequence[int], dtype: Any, order: Sequence[int] = ()) -> Any:
        if not order:
            return self.module.empty(shape, dtype=dtype, device=like.device)
        return self.module.empty_permuted(shape, order, dtype=dtype, device=like.device)

    def export(self, array: Any) -> object:
        return self.module.to_dlpack(array.detach())

    def zero_for(self, op: str, name: str, array: Any) -> Any:
        if not array._is_zerotensor():  # such as a parameter whose memory FSDP has freed
            return super().zero_for(op, name, array)
        return self.module.zeros(array.shape, dtype=array.dtype, device=array.device)

    def explain(self, op: str, name: str, array: Any) -> None:
        if self.module._C._functorch.is_legacy_batchedtensor(array):
            raise NotImplementedError(
                f"{op.removesuffix('_backward')}: batched gradients, as from is_grads_batched or vectorize, are not"
                " supported; ask for one gradient at a time"
            )

    def stream(self, array: Any) -> int:
        return int(self.module.cuda.current_stream(array.device).cuda_stream)

    def on_stream(self, device: int, stream: int) -> Any:
        return self.module.cuda.stream(self.module.cuda.ExternalStream(stream, device))

    def device_index(self, array: Any) -> int | None:
        return int(array.device.index) if array.is_cuda else None

    def host_doubles(self, array: Any) -> Any:
        return array.detach().cpu().double().contiguous()

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def untracked(self, array: Any) -> Any:
        return array.data


class _Families(dict[type, Family]):
    def __missing__(self, kind: type) -> Family:
        torch, numpy, cupy = (sys.modules.get(name) for name in ("torch", "numpy", "cupy"))
        if torch and issubclass(kind, torch.Tensor):
            self[kind] = Torch(torch)
        elif numpy and issubclass(kind, numpy.ndarray):
            self[kind] = Family(numpy, numpy.ndarray)
        elif cupy and issubclass(kind, cupy.ndarray):
            self[kind] = CuPy(cupy, cupy.ndarray)
        else:
            raise TypeError(f"expected a torch.Tensor, numpy.ndarray or cupy.ndarray, got {kind.__name__}")
        return self[kind]


FAMILIES = _Families()  # by an array's type
_native.set_families(FAMILIES)
