"""The whole models' cases: a randomly initialised model, its inputs, and how a step of it is checked."""

import contextlib
import copy
import functools
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._ops.mxfp4 import dequantize_mxfp4, quantize_mxfp4
from .._patch import from_pretrained, unpatch

_LEARNING_RATE = 5e-5
LLAMA: dict[str, Any] = {
    "model_type": "llama",
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5e5},
}
QWEN3: dict[str, Any] = {"model_type": "qwen3", "rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}
QWEN3_MOE: dict[str, Any] = QWEN3 | {"model_type": "qwen3_moe", "norm_topk_prob": True}


def random_model(model_type: str, sizes: dict[str, int], device: torch.device, **settings: Any) -> Any:
    from transformers import AutoConfig, AutoModelForCausalLM

    if sizes["experts"]:
        experts = {"num_local_experts": sizes["experts"], "num_experts_per_tok": sizes["top_k"]}
        settings = experts | {"moe_intermediate_size": sizes["hidden"]} | settings
    config = AutoConfig.for_model(
        model_type,
        num_hidden_layers=sizes["layers"],
        hidden_size=sizes["width"],
        intermediate_size=sizes["hidden"],
        num_attention_heads=sizes["heads"],
        num_key_value_heads=sizes["kv_heads"],
        head_dim=sizes["dim"],
        vocab_size=sizes["vocabulary"],
        **copy.deepcopy(settings),
    )
    torch.manual_seed(0)
    with device:
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]


def twin_of(model: Any, convert: Callable[[Tensor], Tensor] = lambda parameter: parameter) -> Any:
    """Modules and settings of its own, round the same parameters."""
    return copy.deepcopy(model, {id(parameter): convert(parameter) for parameter in model.parameters()})


class Steps(ABC):
    model: Any  # as Transformers makes it

    def model_to_patch(self) -> Any:
        return twin_of(self.model)

    @abstractmethod
    def bind(self, model: Any) -> Callable[[], Tensor]:
        """One step of the model or a twin."""

    @abstractmethod
    def checked_result(self, model: Any) -> Tensor: ...

    @abstractmethod
    def right_result(self, peers_result: Callable[[], Tensor]) -> Tensor: ...


class Training(Steps):
    """Forward, backward and fused AdamW. The batch stays the same, so right gradients make the loss fall fast."""

    def __init__(self, sizes: dict[str, int], batch: int, length: int, out: Tensor, **config: Any) -> None:
        self.model = random_model(sizes=sizes, device=out.device, **config).train()
        self._tokens = torch.randint(sizes["vocabulary"], (batch, length), device=out.device)
        self._optimizer = torch.optim.AdamW(self.model.parameters(), _LEARNING_RATE, fused=True)
        self._checked_steps = len(out)

    def bind(self, model: Any) -> Callable[[], Tensor]:
        def step() -> Tensor:
            self._optimizer.zero_grad()
            loss: Tensor = model(input_ids=self._tokens, labels=self._tokens, use_cache=False).loss
            loss.backward()  # type: ignore[no-untyped-call]
            self._optimizer.step()
            return loss.detach()

        return step

    def checked_result(self, model: Any) -> Tensor:
        self._start_afresh()
        step = self.bind(model)
        return torch.stack([step() for _ in range(self._checked_steps)])

    def right_result(self, peers_result: Callable[[], Tensor]) -> Tensor:
        return peers_result()

    def _start_afresh(self) -> None:
        self._optimizer.state.clear()
        torch.manual_seed(1)
        for parameter in self.model.parameters():
            if parameter.dim() == 1:
                torch.nn.init.ones_(parameter)
            else:
                torch.nn.init.normal_(parameter, std=self.model.config.initializer_range)


class GptOssInference(Steps):
    """The experts' values are those of MXFP4, which Transformers holds in bf16, and Ridgeline as they are.

    The right result is Transformers' in fp32. Rounding sends a few tokens to other experts, in any implementation, so
    the checked call is given that run's choice of experts.
    """

    def __init__(self, sizes: dict[str, int], batch: int, length: int, out: Tensor) -> None:
        self.model = random_model("gpt_oss", sizes, out.device, sliding_window=sizes["window"]).eval()
        for layer in self.model.model.layers:
            for weight in layer.mlp.experts.gate_up_proj.detach(), layer.mlp.experts.down_proj.detach():
                weight.copy_(dequantize_mxfp4(quantize_mxfp4(weight.mT)).mT)
        self._tokens = torch.randint(sizes["vocabulary"], (batch, length), device=out.device)
        self._mask = torch.ones_like(self._tokens)  # as `generate` passes it
        self._choices: dict[int, Tensor] = {}

    def model_to_patch(self) -> Any:
        """It is loaded from a checkpoint in the published layout, as a user's would be."""
        from safetensors.torch import save_file

        tensors = {}
        for name, tensor in self.model.state_dict().items():
            if name.endswith(("gate_up_proj", "down_proj")):
                tensors[f"{name}_blocks"], tensors[f"{name}_scales"] = quantize_mxfp4(tensor.mT)
            else:
                tensors[name] = tensor
        config = copy.deepcopy(self.model.config)
        config.quantization_config = {"quant_method": "mxfp4"}
        with tempfile.TemporaryDirectory() as folder:
            config.save_pretrained(folder)
            save_file(tensors, f"{folder}/model.safetensors")
            model = from_pretrained(folder, device_map=self.model.device)
        unpatch(model)  # so that the caller's patch reports on all of it
        return model

    def checked_result(self, model: Any) -> Tensor:
        with contextlib.ExitStack() as hooks:
            for index, layer in enumerate(model.model.layers):
                hook = layer.mlp.router.register_forward_hook(lambda *call, index=index: self._route(index, call[2]))
                hooks.callback(hook.remove)
            return self.bind(model)()

    def right_result(self, peers_result: Callable[[], Tensor]) -> Tensor:
        exact = twin_of(self.model, lambda parameter: torch.nn.Parameter(parameter.detach().float()))
        exact.set_attn_implementation("eager")
        exact.set_experts_implementation("eager")
        return self.checked_result(exact)

    def _route(self, layer: int, routing: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        logits, _, own_ids = routing
        ids = self._choices.setdefault(layer, own_ids)
        return logits, logits.gather(1, ids).softmax(1), ids


class GptOssPrefill(GptOssInference):
    """Fills a new cache, and gives the last token's logits."""

    def bind(self, model: Any) -> Callable[[], Tensor]:
        @torch.no_grad()
        def step() -> Tensor:
            logits: Tensor = model(self._tokens, attention_mask=self._mask, use_cache=True, logits_to_keep=1).logits
            return logits[:, 0]

        return step


class GptOssDecoding(GptOssInference):
    """One token for each sequence, always against the same random keys and values in `generate`'s default cache."""

    def bind(self, model: Any) -> Callable[[], Tensor]:
        from transformers import DynamicCache

        config = model.config
        batch, length = self._tokens.shape
        cache = DynamicCache(config=config)
        torch.manual_seed(2)
        for layer in range(config.num_hidden_layers):
            shape = 2, batch, config.num_key_value_heads, length - 1, config.head_dim
            keys, values = torch.randn(shape, dtype=torch.bfloat16, device=model.device).to(model.dtype)
            cache.update(keys, values, layer)
        before = [dict(vars(layer)) for layer in cache.layers]
        tokens = self._tokens[:, -1:].contiguous()

        @torch.no_grad()
        def step() -> Tensor:
            for layer, state in zip(cache.layers, before, strict=True):
                vars(layer).update(state)  # it grows by making new tensors, so the old ones are intact
            logits: Tensor = model(tokens, attention_mask=self._mask, past_key_values=cache).logits
            return logits[:, 0]

        return step


STEPS: dict[str, Callable[..., Steps]] = {
    "llama_train": functools.partial(Training, **LLAMA),
    "qwen3_train": functools.partial(Training, tie_word_embeddings=True, **QWEN3),
    "qwen3_moe_train": functools.partial(Training, **QWEN3_MOE),
    "gpt_oss_prefill": GptOssPrefill,
    "gpt_oss_decode": GptOssDecoding,
}
