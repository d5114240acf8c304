"""A quantiser that loads experts in MXFP4 as they are. Their packed bytes are the module's parameters."""

from typing import Any

from torch import Tensor
from torch.nn import Parameter
from transformers.core_model_loading import ConversionOps, WeightConverter
from transformers.integrations.accelerate import get_device
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.quantizers.quantizers_utils import should_convert_module
from transformers.utils.quantization_config import QuantizationConfigMixin

from .._moe.experts import Gate, Layer
from .._moe.packing import PackedModule, Packing, pack
from .._mxfp4 import MXFP4
from .._torch.sharding import is_distributed
from . import _experts
from ._probing import member

METHOD = "ridgeline-mxfp4"


class Mxfp4Experts(PackedModule):
    """Stands where Transformers' experts would, and takes the same calls. Its matrices are frozen."""

    gate_up_proj: Tensor
    gate_up_proj_bias: Tensor | None
    down_proj: Tensor
    down_proj_bias: Tensor | None

    def __init__(self, wide: Any, gate: Gate) -> None:
        super().__init__()
        self.gate, self.training = gate, wide.training
        self.num_experts = len(wide.down_proj)
        # Until it is loaded, the state dict shows Transformers the packed parameters.
        self.unloaded: dict[str, Packing] = {}
        for name, order in zip(_experts.MATRICES, (gate.order, "interleaved"), strict=True):
            weight = getattr(wide, name)
            _, rows, columns = (weight.mT if wide.is_transposed else weight).shape
            self.unloaded[name] = Packing(rows, columns, False, order)
            storage = self.unloaded[name].empty(self.num_experts, weight.device)
            self.register_parameter(name, Parameter(storage, requires_grad=False))
            self.register_parameter(f"{name}_bias", getattr(wide, f"{name}_bias") if wide.has_bias else None)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        first, second = self.packings["gate_up_proj"], self.packings["down_proj"]
        w1, w2 = member(self, "gate_up_proj"), member(self, "down_proj")
        tensors = w1, member(self, "gate_up_proj_bias"), w2, member(self, "down_proj_bias")
        layer = Layer(tensors, (w1.shape[0], second.columns, second.rows, first.encoding, second.encoding), self.gate)
        return layer.run_quantised(hidden_states, top_k_index, top_k_weights)

    def finish_loading(self, path: str) -> None:
        self.packings = vars(self).pop("unloaded")
        for name, packing in self.packings.items():
            if not packing.encoding:
                raise ValueError(f"from_pretrained: the checkpoint has no {path}.{name}_blocks")

    def extra_repr(self) -> str:
        return f"experts={self.num_experts}, {self.gate}"


@register_quantization_config(METHOD)
class Mxfp4Settings(QuantizationConfigMixin):
    def __init__(self, quant_method: str = METHOD, **published: Any) -> None:
        self.quant_method = METHOD  # type: ignore[assignment]
        self.published = published


class _Pack(ConversionOps):
    def __init__(self, placing: dict[str, Any]) -> None:
        self.placing = placing

    def __deepcopy__(self, memo: Any) -> "_Pack":
        return self  # the loader copies it for each weight

    def convert(self, input_dict: Any, source_patterns: Any, target_patterns: Any, **given: Any) -> Any:
        full_name = given["full_layer_name"]
        path, _, name = full_name.rpartition(".")
        module = given["model"].get_submodule(path)
        if absent := [pattern for pattern in source_patterns if not input_dict.get(pattern)]:
            raise ValueError(f"the checkpoint has no {path}.{absent[0]}")
        w = MXFP4(*(input_dict[pattern][0] for pattern in source_patterns))
        packing, empty = module.unloaded[name], getattr(module, name)
        experts = len(empty.to_local() if is_distributed(empty) else empty)
        if misfit := packing.misfit(experts, w):
            raise ValueError(f"{full_name}_{misfit}")
        device = get_device(self.placing.get("device_map") or {"": "cpu"}, full_name, valid_torch_device=True)
        storage = packing.empty(experts, device)
        module.unloaded[name] = pack(storage, w, packing)
        return {full_name: storage}


@register_quantizer(METHOD)
class Mxfp4Quantizer(HfQuantizer):
    requires_calibration = True  # it only loads
    quantization_config: Mxfp4Settings

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._placing: dict[str, Any] = {}

    def validate_environment(self, *arguments: Any, device_map: Any = None, **options: Any) -> None:
        if isinstance(device_map, dict):  # Transformers calls this again once it has worked out "auto"
            self._placing["device_map"] = device_map

    def _process_model_before_weight_loading(self, model: Any, **given: Any) -> None:
        self.validate_environment(device_map=given.get("device_map"))
        kept = self.quantization_config.published.get("modules_to_not_convert")
        names = [name for name, module in model.named_modules() if _experts.uses_interface(module)]
        if not names:
            raise ValueError(
                f"from_pretrained: Ridgeline loads MXFP4 only in experts, and {type(model).__name__} has none"
            )
        for name in filter(lambda name: should_convert_module(name, kept), names):
            wide = model.get_submodule(name)
            if (gate := _experts.gate_if_quantisable(wide)) is None:
                raise ValueError(f"from_pretrained: the activation or the widths of {name} are not those of rl.MoE")
            model.set_submodule(name, Mxfp4Experts(wide, gate))

    def get_weight_conversions(self) -> list[WeightConverter]:
        # The checkpoint stays on the host, and only passes through the card in small pieces.
        return [
            WeightConverter([f"{name}_blocks", f"{name}_scales"], name, [_Pack(self._placing)], force_cpu=True)
            for name in _experts.MATRICES
        ]

    def _process_model_after_weight_loading(self, model: Any, **given: Any) -> None:
        for path, module in model.named_modules():
            if isinstance(module, Mxfp4Experts):
                module.finish_loading(path)
        # The state dict has the published layout already, so saving has nothing of ours to revert.
        model._weight_conversions = [
            conversion
            for conversion in model._weight_conversions
            if not any(isinstance(step, _Pack) for step in getattr(conversion, "operations", ()))
        ]
        model.config.quantization_config = {**self.quantization_config.published, "quant_method": "mxfp4"}

    def is_serializable(self) -> bool:
        return True

    @property
    def is_trainable(self) -> bool:
        return True

    @property
    def is_compileable(self) -> bool:
        return True
