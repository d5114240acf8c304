"""Chooses the path before Transformers' `generate` is called, since `custom_generate` drops some of its options."""

import contextlib
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, GenerationMixin, StoppingCriteriaList, StopStringCriteria
from transformers.generation.configuration_utils import GenerationMode

from .limits import objection_to
from .loop import Loop, explain
from .sampling import Sampler

_OTHER_LOOPS = "assistant_model", "custom_generate", "synced_gpus"
_OTHER_SETTINGS = "token_healing", "output_attentions", "output_hidden_states", "cache_implementation", "is_assistant"


def _settings_of(model: Any, options: dict[str, Any]) -> Any:
    named = {name: value for name, value in options.items() if hasattr(model.generation_config, name)}
    return model._prepare_generation_config(options.get("generation_config"), **named)[0]


def _objection(config: Any, options: dict[str, Any]) -> str | None:
    given = [name for name in _OTHER_LOOPS if options.get(name) not in (None, False)]
    given += [name for name in _OTHER_SETTINGS if getattr(config, name, None) not in (None, False, "dynamic", "hybrid")]
    if given:
        return f"{given[0]} is set"
    if config.stop_strings is not None and options.get("tokenizer") is None:
        return "stop_strings comes without a tokenizer"
    mode = config.get_generation_mode()
    return None if mode in (GenerationMode.GREEDY_SEARCH, GenerationMode.SAMPLE) else f"the mode is {mode.value}"


def generate(model: Any, inputs: Any, options: dict[str, Any]) -> Any:
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model  # PEFT's wrapper
    objection = objection_to(inner) if isinstance(inner, GenerationMixin) else "it is no model of Transformers"
    config = None if objection else _settings_of(inner, options)
    if inputs is not None:
        options = options | {"inputs": inputs}
    if config is None or (objection := _objection(config, options)):
        explain(objection)
        return model.generate(**options)

    streamer = options.pop("streamer", None)
    if config.stop_strings is not None:
        stops = StopStringCriteria(options["tokenizer"], config.stop_strings)
        options |= {
            "stop_strings": None,
            "stopping_criteria": StoppingCriteriaList([*(options.get("stopping_criteria") or ()), stops]),
        }

    def loop(
        model: Any,
        input_ids: Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **model_kwargs: Any,
    ) -> Any:
        if streamer is not None:
            streamer.put(input_ids.cpu())
        name = "cache" if "cache" in model_kwargs else "past_key_values"
        cache = model_kwargs.get(name)
        if (
            type(cache) is not DynamicCache
            or cache.offloading
            or not model_kwargs["use_cache"]
            or stopping_criteria.max_length is None
        ):
            explain("it has no plain DynamicCache")
            return model._sample(
                input_ids, logits_processor, stopping_criteria, generation_config, streamer=streamer, **model_kwargs
            )
        sampler = Sampler(logits_processor, stopping_criteria, generation_config, input_ids)
        with torch.cuda.device(model.device) if model.device.type == "cuda" else contextlib.nullcontext():
            return Loop(model, input_ids, sampler, generation_config, streamer, model_kwargs, name).run()

    return model.generate(**options | {"custom_generate": loop})
