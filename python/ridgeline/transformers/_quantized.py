"""A quantiser for linear layers and experts. It keeps an fp8 checkpoint as it is, or converts a wide one."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import Linear, Module
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import ConversionOps
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.quantizers.quantizers_utils import should_convert_module
from transformers.utils.quantization_config import QuantizationConfigMixin

from .. import _native
from .._fp8 import FP8, WEIGHT_BLOCK
from .._moe.packing import BLOCK, pack
from .._mxfp4 import MXFP4
from .._ops.fp8 import quantize_fp8
from .._ops.linear import linear
from .._ops.mxfp4 import quantize_mxfp4
from .._torch.routing import directly
from . import _experts
from ._fp8 import SCALES, Fp8Experts, HasFrozenWeights, frozen, has_published_layout
from ._mxfp4 import Mxfp4Experts
from ._probing import member
from ._rounding import name_readers, rounded

METHOD = "ridgeline-linear"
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


class Unsuited(Exception):
    """Our kernels do not take this checkpoint's layout, so it is left to Transformers' quantiser."""


class QuantizedLinear(HasFrozenWeights, Linear):
    """Its weight is frozen, and is e4m3 values or MXFP4's blocks."""

    def __init__(self, wide: Linear, is_mxfp4: bool) -> None:
        Module.__init__(self)
        self.out_features, self.in_features = rows, columns = wide.weight.shape
        self.training = wide.training
        if is_mxfp4:
            scales = wide.weight.new_empty(rows, columns // BLOCK, dtype=torch.uint8)
            self.hold_empty("weight", scales.new_empty(*scales.shape, BLOCK // 2), scales)
        else:
            self.hold_empty_fp8("weight", wide.weight)
        self.register_parameter("bias", wide.bias)

    def forward(self, input: Tensor) -> Tensor:
        data, scales = frozen(self, "weight")
        bias, tokens = member(self, "bias"), rounded(input)
        out: Tensor | None = (
            None if tokens[0] is None else directly(_native.linear_of_rounded, input, *tokens, data, scales, bias)
        )
        return linear(input, (MXFP4 if data.dtype == torch.uint8 else FP8)(data, scales), bias) if out is None else out


def round_in_norms(model: Module) -> None:
    """For a model whose quantised layers are in fp8."""
    name_readers(model, {module for module in model.modules() if isinstance(module, QuantizedLinear)})


def require_loaded(model: Module, report: dict[str, Any]) -> None:
    """Transformers would leave random bytes in their place, or drop a weight's scales."""
    for name in sorted(report["missing_keys"]):
        if isinstance(model.get_submodule(name.rpartition(".")[0]), HasFrozenWeights):
            raise ValueError(f"from_pretrained: the checkpoint has nothing for {name}")
    if any(name + SCALES in report["unexpected_keys"] for name, _ in model.named_parameters()):
        raise Unsuited


@register_quantization_config(METHOD)
class LinearSettings(QuantizationConfigMixin):
    def __init__(self, quant_method: str = METHOD, is_mxfp4: bool = False, **published: Any) -> None:
        self.quant_method = METHOD  # type: ignore[assignment]
        self.is_mxfp4, self.published = is_mxfp4, published


def _in_models_names(model: Any, names: list[str] | None) -> list[str] | None:
    """A checkpoint's config may list modules by the names that its own weights have."""
    for conversion in get_model_conversion_mapping(model) if names else ():
        names = [conversion.rename_source_key(name)[0] for name in names or ()]
    return names


def _save_scales_like_weights(model: Any, conversions: list[Any]) -> None:
    """Saving undoes only the conversions that loading used, and a wide checkpoint had no scales to stack."""
    used = [list(one.target_patterns) for one in model._weight_conversions]
    for conversion in conversions:
        targets = list(conversion.target_patterns)
        if targets not in used and [target.removesuffix(SCALES) for target in targets] in used:
            model._weight_conversions.append(conversion)


class _Quantize(ConversionOps):
    def __init__(self, is_mxfp4: bool, transposed: set[str]) -> None:
        self.is_mxfp4, self.transposed = is_mxfp4, transposed

    def convert(self, input_dict: Any, *patterns: Any, **given: Any) -> Any:
        results = {}
        for name, value in input_dict.items():
            path, _, own = name.rpartition(".")
            weight, module = (
                (value[0] if isinstance(value, list) else value).detach(),
                given["model"].get_submodule(path),
            )
            weight = weight.mT if path in self.transposed else weight
            both = quantize_mxfp4(weight) if self.is_mxfp4 else quantize_fp8(weight, block=WEIGHT_BLOCK)
            if isinstance(module, Mxfp4Experts):
                results[name] = module.unloaded[own].empty(len(weight), weight.device)
                module.unloaded[own] = pack(results[name], MXFP4(*both), module.unloaded[own])
            else:
                results[name], results[name + SCALES] = both
        return results


@register_quantizer(METHOD)
class LinearQuantizer(HfQuantizer):
    requires_calibration = False
    quantization_config: LinearSettings
    # Newer Transformers stack the experts' scales as they do their weights only if told of them.
    serialized_names: ClassVar = {"weight": ["weight", "weight" + SCALES]}

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._kept: list[str] = []
        self._to_convert: set[str] = set()  # parameters
        self._transposed: set[str] = set()  # experts whose matrices come as [experts, in, out]
        self._conversions: list[Any] = []  # between a checkpoint's names and the model's
        self._has_layout = not self.quantization_config.is_mxfp4  # no checkpoint has one for linear layers in it

    def param_needs_quantization(self, model: Any, param_name: str, **options: Any) -> bool:
        return param_name in self._to_convert

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        if not self.param_needs_quantization(model, param_name):
            return param.element_size()
        return 0.5 if self.quantization_config.is_mxfp4 else 1

    def update_weight_conversions(self, *given: Any) -> Any:
        self._conversions = super().update_weight_conversions(*given)  # type: ignore[no-untyped-call]
        return self._conversions

    def get_quantize_ops(self) -> ConversionOps:
        return _Quantize(self.quantization_config.is_mxfp4, self._transposed)

    def _experts_for(self, name: str, wide: Any) -> Module:
        gate = _experts.gate_if_quantisable(wide)
        if self.pre_quantized and (gate is None or not has_published_layout(wide)):
            raise Unsuited
        if gate is None:
            raise ValueError(f"from_pretrained: the activation or the widths of {name} are not those of rl.MoE")
        # Transformers' saving drops a dimension of the scales that has a single block.
        self._has_layout &= has_published_layout(wide) and min(wide.down_proj.shape[1:]) > WEIGHT_BLOCK[0]
        self._transposed |= {name} if wide.is_transposed else set()
        return (Mxfp4Experts if self.quantization_config.is_mxfp4 else Fp8Experts)(wide, gate)

    def _process_model_before_weight_loading(self, model: Any, **given: Any) -> None:
        settings = self.quantization_config
        named = settings.published.get("modules_to_not_convert") or settings.published.get("ignored_layers")
        kept = self.get_modules_to_not_convert(model, _in_models_names(model, named), model._keep_in_fp32_modules)
        modules = dict(model.named_modules())
        sparse = {name.rpartition(".")[0] for name, module in modules.items() if _experts.uses_interface(module)}
        for name, wide in modules.items():
            is_linear = type(wide) is Linear
            if not (is_linear or _experts.uses_interface(wide)):
                continue
            is_router = is_linear and name.rpartition(".")[0] in sparse and not self.pre_quantized
            if (
                is_router
                or not should_convert_module(name, kept)
                or (is_linear and settings.is_mxfp4 and wide.in_features % BLOCK)
            ):
                self._kept.append(name)
                continue
            model.set_submodule(
                name, layer := QuantizedLinear(wide, settings.is_mxfp4) if is_linear else self._experts_for(name, wide)
            )
            for weight in () if self.pre_quantized else ("weight",) if is_linear else _experts.MATRICES:
                setattr(
                    layer, weight, getattr(wide, weight)
                )  # the loader casts a tensor to its parameter's dtype first
                self._to_convert.add(f"{name}.{weight}")
        if not any(isinstance(module, HasFrozenWeights | Mxfp4Experts) for module in model.modules()):
            raise ValueError(f"from_pretrained: {type(model).__name__} has no nn.Linear to quantise")

    def _process_model_after_weight_loading(self, model: Any, **given: Any) -> None:
        settings = self.quantization_config
        for path, module in model.named_modules():
            if isinstance(module, HasFrozenWeights | Mxfp4Experts):
                module.finish_loading(path)
        if not settings.is_mxfp4:
            round_in_norms(model)
            _save_scales_like_weights(model, self._conversions)
            own = {} if self.pre_quantized else {"modules_to_not_convert": self._kept}
            model.config.quantization_config = _PUBLISHED | settings.published | own

    def is_serializable(self) -> bool:
        return self._has_layout

    @property
    def is_trainable(self) -> bool:
        return True

    @property
    def is_compileable(self) -> bool:
        return True
