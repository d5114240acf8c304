"""A quantiser for linear layers. It keeps a fine-grained fp8 checkpoint as it is, or converts a wide one."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module, Parameter
from transformers.core_model_loading import ConversionOps
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.quantizers.quantizers_utils import should_convert_module
from transformers.utils.quantization_config import QuantizationConfigMixin

from .._fp8 import FP8, WEIGHT_BLOCK
from .._moe.packing import BLOCK
from .._mxfp4 import MXFP4
from .._ops.fp8 import quantize_fp8
from .._ops.linear import linear
from .._ops.mxfp4 import quantize_mxfp4
from . import _experts
from ._probing import member

METHOD = "ridgeline-linear"
SCALES = "weight_scale_inv"  # the checkpoints' name; the values are multiplied by them
_PUBLISHED = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": list(WEIGHT_BLOCK)}


def is_loadable(settings: dict[str, Any]) -> bool:
    """Whether a checkpoint's quantization_config is of the kind that our kernels read."""
    usual = {"activation_scheme": "dynamic", "scale_fmt": "float", "fmt": "e4m3", "dequantize": False}
    return (
        settings.get("quant_method") == "fp8"
        and tuple(settings.get("weight_block_size", WEIGHT_BLOCK) or ()) == WEIGHT_BLOCK
        and all(settings.get(name, value) == value for name, value in usual.items())
        and not settings.get("modules_to_convert")
    )


class QuantizedLinear(Linear):
    """Its weight is frozen, and is e4m3 values or MXFP4's blocks."""

    def __init__(self, wide: Linear, is_mxfp4: bool) -> None:
        Module.__init__(self)
        self.out_features, self.in_features = rows, columns = wide.weight.shape
        self.training = wide.training
        empty = wide.weight.new_empty
        if is_mxfp4:
            blocks = columns // BLOCK
            tensors = empty(rows, blocks, BLOCK // 2, dtype=torch.uint8), empty(rows, blocks, dtype=torch.uint8)
        else:
            counts = [-(-extent // side) for extent, side in zip((rows, columns), WEIGHT_BLOCK, strict=True)]
            tensors = empty(rows, columns, dtype=torch.float8_e4m3fn), empty(counts, dtype=torch.float32)
        for name, tensor in zip(("weight", SCALES), tensors, strict=True):
            self.register_parameter(name, Parameter(tensor, requires_grad=False))
        self.register_parameter("bias", wide.bias)

    def forward(self, input: Tensor) -> Tensor:
        # Transformers and PEFT may ask for the gradient of every floating-point parameter.
        data, scales = (one.detach() if one.requires_grad else one for one in (self.weight, member(self, SCALES)))
        return linear(input, (MXFP4 if data.dtype == torch.uint8 else FP8)(data, scales), member(self, "bias"))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Casting a model leaves the weight and its scales alone, whose dtypes are part of their format."""

        def move(tensor: Tensor) -> Tensor:
            if tensor is self.bias or tensor is getattr(self.bias, "grad", None):
                return fn(tensor)
            sample = fn(tensor.new_empty(0))
            return fn(tensor) if sample.dtype == tensor.dtype else tensor.to(sample.device)

        return super()._apply(move, recurse)  # type: ignore[no-untyped-call]


def require_loaded(model: Module, missing: Iterable[str]) -> None:
    """Transformers would leave random bytes in their place."""
    for name in sorted(missing):
        if isinstance(model.get_submodule(name.rpartition(".")[0]), QuantizedLinear):
            raise ValueError(f"from_pretrained: the checkpoint has nothing for {name}")


@register_quantization_config(METHOD)
class LinearSettings(QuantizationConfigMixin):
    def __init__(self, quant_method: str = METHOD, is_mxfp4: bool = False, **published: Any) -> None:
        self.quant_method = METHOD  # type: ignore[assignment]
        self.is_mxfp4, self.published = is_mxfp4, published


class _Quantize(ConversionOps):
    def __init__(self, is_mxfp4: bool) -> None:
        self.is_mxfp4 = is_mxfp4

    def convert(self, input_dict: Any, *patterns: Any, **given: Any) -> Any:
        results = {}
        for name, value in input_dict.items():
            weight = (value[0] if isinstance(value, list) else value).detach()
            both = quantize_mxfp4(weight) if self.is_mxfp4 else quantize_fp8(weight, block=WEIGHT_BLOCK)
            results[name], results[name.removesuffix("weight") + SCALES] = both
        return results


@register_quantizer(METHOD)
class LinearQuantizer(HfQuantizer):
    requires_calibration = False
    quantization_config: LinearSettings

    def param_needs_quantization(self, model: Any, param_name: str, **options: Any) -> bool:
        path, _, name = param_name.rpartition(".")
        return not self.pre_quantized and name == "weight" and isinstance(model.get_submodule(path), QuantizedLinear)

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        if not self.param_needs_quantization(model, param_name):
            return param.element_size()
        return 0.5 if self.quantization_config.is_mxfp4 else 1

    def get_quantize_ops(self) -> ConversionOps:
        return _Quantize(self.quantization_config.is_mxfp4)

    def _process_model_before_weight_loading(self, model: Any, **given: Any) -> None:
        settings = self.quantization_config
        if any(map(_experts.uses_interface, model.modules())):
            raise NotImplementedError(
                f"from_pretrained: Ridgeline does not quantise the experts of {type(model).__name__}"
            )
        named = settings.published.get("modules_to_not_convert") or settings.published.get("ignored_layers")
        kept = self.get_modules_to_not_convert(model, named, model._keep_in_fp32_modules)
        self._kept = []
        for name, module in list(model.named_modules()):
            if type(module) is not Linear:
                continue
            if should_convert_module(name, kept) and not (settings.is_mxfp4 and module.in_features % BLOCK):
                model.set_submodule(name, layer := QuantizedLinear(module, settings.is_mxfp4))
                if not self.pre_quantized:  # the loader casts a tensor to its parameter's dtype before converting it
                    layer.weight = module.weight
            else:
                self._kept.append(name)
        if not any(isinstance(module, QuantizedLinear) for module in model.modules()):
            raise ValueError(f"from_pretrained: {type(model).__name__} has no nn.Linear to quantise")

    def _process_model_after_weight_loading(self, model: Any, **given: Any) -> None:
        settings = self.quantization_config
        for module in model.modules():
            if isinstance(module, QuantizedLinear):
                scales = module.get_parameter(SCALES).detach()  # under another name they keep the checkpoint's dtype
                setattr(module, SCALES, Parameter(scales if settings.is_mxfp4 else scales.float(), False))
                module.weight.requires_grad_(False)
        if not settings.is_mxfp4:
            own = {} if self.pre_quantized else {"modules_to_not_convert": self._kept}
            model.config.quantization_config = _PUBLISHED | settings.published | own

    def is_serializable(self) -> bool:
        return not self.quantization_config.is_mxfp4  # no checkpoint has a layout for linear layers in it

    @property
    def is_trainable(self) -> bool:
        return True

    @property
    def is_compileable(self) -> bool:
        return True
