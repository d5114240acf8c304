"""gpt-oss's checkpoints."""

import json
import os
from pathlib import Path
from typing import Any

from torch import Tensor

from .._mxfp4 import MXFP4
from .layer import MoE

# A layer's prefix, and its tensors in the order of MoE's arguments. A model's repository holds both namings.
_NAMINGS = {
    "model.layers.{}.mlp.": (
        *("router.weight", "router.bias"),
        *("experts.gate_up_proj_blocks", "experts.gate_up_proj_scales", "experts.gate_up_proj_bias"),
        *("experts.down_proj_blocks", "experts.down_proj_scales", "experts.down_proj_bias"),
    ),
    "block.{}.mlp.": (
        *("gate.weight", "gate.bias"),
        *("mlp1_weight.blocks", "mlp1_weight.scales", "mlp1_bias"),
        *("mlp2_weight.blocks", "mlp2_weight.scales", "mlp2_bias"),
    ),
}
_SETTINGS = {"num_experts_per_tok": "top_k", "experts_per_token": "top_k", "swiglu_limit": "limit"}


def _read(files: list[Path], wanted: set[str]) -> dict[str, Tensor]:
    try:
        from safetensors import SafetensorError, safe_open
    except ImportError as error:
        raise ImportError("load_gpt_oss_moe: this needs the package safetensors") from error
    tensors: dict[str, Tensor] = {}
    for file in files:
        try:
            with safe_open(file, "pt") as contents:
                for name in wanted.intersection(contents.keys()):
                    if name in tensors:
                        raise ValueError(f"load_gpt_oss_moe: {name} is in two files of {file.parent}")
                    tensors[name] = contents.get_tensor(name)
        except SafetensorError as error:
            raise ValueError(f"load_gpt_oss_moe: cannot read {file}: {error}") from error
    return tensors


def _tensors_of(path: Path, layer: int) -> list[Tensor]:
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    if not files or not path.exists():
        raise FileNotFoundError(f"load_gpt_oss_moe: there is no safetensors file at {path}")
    namings = [[prefix.format(layer) + name for name in names] for prefix, names in _NAMINGS.items()]
    tensors = _read(files, {name for names in namings for name in names})
    names = max(namings, key=lambda names: sum(name in tensors for name in names))
    missing = [name for name in names if name not in tensors]
    if len(missing) == len(names):
        raise ValueError(f"load_gpt_oss_moe: {path} has no layer {layer} of gpt-oss")
    if missing:
        raise ValueError(f"load_gpt_oss_moe: {path} lacks {missing[0]}; it must hold the whole layer, in MXFP4")
    return [tensors[name] for name in names]


def _settings_in(file: Path) -> dict[str, Any]:
    try:
        config = json.loads(file.read_bytes()) if file.exists() else {}
    except ValueError as error:
        raise ValueError(f"load_gpt_oss_moe: cannot read {file}: {error}") from error
    if not isinstance(config, dict):
        raise ValueError(f"load_gpt_oss_moe: {file} holds no JSON object")
    return {ours: config[theirs] for theirs, ours in _SETTINGS.items() if theirs in config}


def load_gpt_oss_moe(path: str | os.PathLike[str], layer: int, **options: Any) -> MoE:
    """One layer's router and experts from a gpt-oss checkpoint in MXFP4: a safetensors file, or a folder of them.

    It reads no other tensor and widens nothing. The options are MoE's, such as `device`. top_k and limit default to
    those of a config.json beside the files.
    """
    path = Path(path)
    router_weight, router_bias, blocks1, scales1, b1, blocks2, scales2, b2 = _tensors_of(path, layer)
    settings = _settings_in((path if path.is_dir() else path.parent) / "config.json")
    return MoE(
        router_weight, router_bias, MXFP4(blocks1, scales1), b1, MXFP4(blocks2, scales2), b2, **settings | options
    )
