"""Loads a model through Transformers, with one of our quantisers if its checkpoint or the caller asks for that."""

import contextlib
import copy
import json
import os
from pathlib import Path
from typing import Any

import transformers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig
from transformers.utils.peft_utils import find_adapter_config_file

from . import _mxfp4, _quantized

_WHERE = "cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token"


def _config_for(name: str | os.PathLike[str], options: dict[str, Any]) -> Any:
    given = options.get("config")
    if isinstance(given, PreTrainedConfig):
        return copy.deepcopy(given)
    where = {key: options[key] for key in _WHERE if key in options}
    adapter = find_adapter_config_file(os.fspath(name), **where) if given is None else None
    if adapter and not (Path(name) / transformers.CONFIG_NAME).exists():
        name = json.loads(Path(adapter).read_bytes())["base_model_name_or_path"]
        where.pop("revision", None)
    reading = {key: options[key] for key in ("trust_remote_code", "gguf_file") if key in options}
    return AutoConfig.from_pretrained(given or name, **where, **reading)


def _class_for(config: Any) -> Any:
    """The one that the checkpoint was saved from."""
    saved = getattr(transformers, (config.architectures or [""])[0], None)
    return AutoModelForCausalLM if saved is None or hasattr(config, "auto_map") else saved


def _method_for(config: Any, settings: dict[str, Any], options: dict[str, Any]) -> str | None:
    if options.get("quantization_config") is not None:
        return None
    if settings.get("quant_method") == "mxfp4":
        return _mxfp4.METHOD
    is_sharded = any(options.get(name) is not None for name in ("tp_plan", "distributed_config"))
    return _quantized.METHOD if _quantized.is_loadable(settings) and not is_sharded else None


def _load_quantized(kind: Any, name: str | os.PathLike[str], options: dict[str, Any]) -> Any:
    model, report = kind.from_pretrained(name, **options | {"output_loading_info": True})
    _quantized.require_loaded(model, report)
    return (model, report) if options.get("output_loading_info") else model


def load(name: str | os.PathLike[str], quantize: str | None, options: dict[str, Any]) -> Any:
    if quantize not in (None, "fp8", "mxfp4"):
        raise ValueError(f"from_pretrained: quantize is {quantize!r}; use 'fp8' or 'mxfp4'")
    config = _config_for(name, options)
    options = {"use_kernels": False, **options}  # kernels from the Hub would take the places of ours
    quantization = getattr(config, "quantization_config", None) or {}
    settings = quantization if isinstance(quantization, dict) else quantization.to_dict()
    method = _method_for(config, settings, options)
    theirs = copy.copy(options)
    if quantize is not None and (method is None or settings["quant_method"] != quantize):
        if settings or options.get("quantization_config") is not None:
            raise ValueError("from_pretrained: quantize is for a checkpoint and options with no quantization_config")
        method = _quantized.METHOD
        options["quantization_config"] = _quantized.LinearSettings(is_mxfp4=quantize == "mxfp4")
    elif method is not None:
        config.quantization_config = settings | {"quant_method": method}
        if not isinstance(options.get("config"), PreTrainedConfig):
            # Transformers applies such options only to a config that it reads itself.
            for key in [
                key
                for key in options
                if hasattr(config, key) and key not in ("dtype", "torch_dtype", "quantization_config")
            ]:
                setattr(config, key, options.pop(key))
        options["config"] = config
    if method != _quantized.METHOD:
        return _class_for(config).from_pretrained(name, **options)
    with contextlib.suppress(_quantized.Unsuited):
        return _load_quantized(_class_for(config), name, options)
    return _class_for(config).from_pretrained(name, **theirs)
