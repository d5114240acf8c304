"""The whole models' cases: a randomly initialised model, its inputs, and how a step of it is checked."""

import contextlib
import copy
import functools
import gc
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._ops.mxfp4 import dequantize_mxfp4, quantize_mxfp4
from .._patch import from_pretrained, unpatch
from ._random_models import (
    GPT_OSS,
    LLAMA,
    QWEN3,
    QWEN3_MOE,
    compact_model,
    in_fp32,
    in_mxfp4,
    random_model,
    separate_experts,
    twin_of,
)

_LEARNING_RATE = 5e-5


def _trained(model: Any) -> list[Tensor]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def _storages(model: Any) -> dict[int, int]:
    storages = (parameter.untyped_storage() for parameter in model.parameters())
    return {storage.data_ptr(): storage.nbytes() for storage in storages}


class Steps(ABC):
    model: Any  # as Transformers makes it

    def model_to_patch(self) -> Any:
        return twin_of(self.model)

    def model_for_peers(self) -> Any:
        return self.model

    def bytes_beside(self, model: Any) -> int:
        """Of weights that only other variants hold."""
        return 0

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
        self.model = self._build(sizes, out.device, config).train()
        self._tokens = torch.randint(sizes["vocabulary"], (batch, length), device=out.device)
        self._optimizer = torch.optim.AdamW(_trained(self.model), _LEARNING_RATE, fused=True)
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

    def _build(self, sizes: dict[str, int], device: torch.device, config: dict[str, Any]) -> Any:
        return random_model(sizes=sizes, device=device, **config)

    def _start_afresh(self) -> None:
        self._optimizer.state.clear()
        torch.manual_seed(1)
        for parameter in self.model.parameters():
            if parameter.dim() == 1:
                torch.nn.init.ones_(parameter)
            else:
                torch.nn.init.normal_(parameter, std=self.model.config.initializer_range)


class Lora(Training):
    """PEFT's adapters on attention, under gradient checkpointing. Ridgeline's experts are in MXFP4, the peers' in bf16.

    The loss falls too slowly to show a wrong gradient, so the first step's gradients are held to Transformers' in fp32.
    """

    _HEADROOM = 1.75  # beside the experts in bf16: the same in MXFP4, and a step's activations

    def __init__(self, sizes: dict[str, int], batch: int, length: int, out: Tensor) -> None:
        super().__init__(sizes, batch, length, out, **GPT_OSS)
        self._initial = [parameter.detach().clone() for parameter in _trained(self.model)]
        self._models = [self.model]
        self._right = self.checked_result(in_fp32(self.model))  # now, while the experts overlap
        gc.collect()  # that twin, for which gpt-oss-120b leaves no room

    def model_to_patch(self) -> Any:
        self._models.append(in_mxfp4(self.model))
        return self._models[-1]

    def model_for_peers(self) -> Any:
        return separate_experts(self.model, self._HEADROOM)

    def bytes_beside(self, model: Any) -> int:
        own = _storages(model)
        return sum(size for other in self._models for address, size in _storages(other).items() if address not in own)

    def checked_result(self, model: Any) -> Tensor:
        self._start_afresh()
        self.bind(model)()
        return torch.cat([one.grad.flatten() for one in _trained(model) if one.grad is not None])

    def right_result(self, peers_result: Callable[[], Tensor]) -> Tensor:
        return self._right

    def _build(self, sizes: dict[str, int], device: torch.device, config: dict[str, Any]) -> Any:
        import peft

        adapters = peft.LoraConfig(r=sizes["lora_rank"], target_modules=["q_proj", "k_proj", "v_proj", "o_proj"])
        model: Any = peft.get_peft_model(compact_model(sizes, device, **config), adapters).get_base_model()
        model.gradient_checkpointing_enable()
        return model

    def _start_afresh(self) -> None:
        self._optimizer.state.clear()
        for parameter, initial in zip(_trained(self.model), self._initial, strict=True):
            parameter.detach().copy_(initial)


class GptOssInference(Steps):
    """The experts' values are those of MXFP4, which Transformers holds in bf16, and Ridgeline as they are.

    The right result is Transformers' in fp32. Rounding sends a few tokens to other experts, in any implementation, so
    the checked call is given that run's choice of experts.
    """

    def __init__(self, sizes: dict[str, int], batch: int, length: int, out: Tensor) -> None:
        self.model = random_model("gpt_oss", sizes, out.device).eval()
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
        return self.checked_result(in_fp32(self.model))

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
    "gpt_oss_lora": Lora,
    "gpt_oss_120b_lora": Lora,
    "gpt_oss_prefill": GptOssPrefill,
    "gpt_oss_decode": GptOssDecoding,
}
