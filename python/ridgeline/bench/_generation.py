"""Whole models at full depth: the wall time of a token, after the first, through rl.generate and through its peers."""

import functools
import gc
import itertools
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from .._arrays import FAMILIES
from .._moe.packing import pack
from .._ops.mxfp4 import dequantize_mxfp4, quantize_mxfp4
from .._patch import generate, patch
from .._timed import Case, TimedVariant, refused
from ._model_steps import LLAMA, QWEN3_MOE, random_model, twin_of

PEERS = {"transformers": None, "transformers_compiled": "static"}  # and their caches; it compiles for a static one
SETTINGS = {
    "llama_8b": LLAMA,
    "gpt_oss_20b": {"model_type": "gpt_oss"},
    "gpt_oss_120b": {"model_type": "gpt_oss"},
    "qwen3_30b": QWEN3_MOE,
}
_NEW_TOKENS = 256
_FEWER_TOKENS = 32  # of the toys, and of the peers, whom the shorter cache can only help


class _Clock:
    """A streamer."""

    def __init__(self) -> None:
        self.times = [time.perf_counter()]

    def put(self, tokens: Tensor) -> None:
        if tokens.dim() == 1:  # the prompt has two
            self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def _stock_model(op: str, sizes: dict[str, int], device: torch.device) -> Any:
    """A layer's experts all have the same values, so that a token that rounding sends to another is still right.

    Here they also share their memory.
    """
    count, settings = sizes["experts"], dict(SETTINGS[op])
    if count:
        settings["num_local_experts"] = 1
    if sizes["window"]:
        settings["sliding_window"] = sizes["window"]
    model = random_model(sizes=sizes, device=device, **settings).eval().requires_grad_(False)
    for layer in model.model.layers if count else ():
        router, experts = (
            next(one for name, one in layer.mlp.named_children() if (name == "experts") == wanted)
            for wanted in (False, True)
        )
        model.config.num_local_experts = router.num_experts = experts.num_experts = count
        for name, one in list(router.named_parameters()):
            setattr(router, name, Parameter(one.new_empty(count, *one.shape[1:]).normal_(std=0.02), False))
        for name, one in list(experts.named_parameters()):
            if sizes["mxfp4"] and one.dim() == 3:
                one.copy_(dequantize_mxfp4(quantize_mxfp4(one.mT)).mT)
            setattr(experts, name, Parameter(one.expand(count, *one.shape[1:]), False))
    return model


def _widened(parameter: Tensor) -> Tensor:
    distinct = parameter[:1] if parameter.stride(0) == 0 else parameter
    return Parameter(distinct.float().expand(parameter.shape), False)


def _separate_experts(model: Any) -> Any:
    for parameter in model.parameters():
        parameter.data = parameter.data.contiguous()
    return model


def _in_mxfp4(stock: Any) -> Any:
    """As from_pretrained leaves a model, without 60 GB of files."""
    from ..transformers._experts import gate_of
    from ..transformers._mxfp4 import Mxfp4Experts

    model = twin_of(stock)
    for layer in model.model.layers:
        wide = layer.mlp.experts
        packed = layer.mlp.experts = Mxfp4Experts(wide, gate_of(wide))  # type: ignore[arg-type]
        for name, packing in vars(packed).pop("unloaded").items():
            storage = getattr(packed, name).data
            packed.packings[name] = pack(storage[:1], quantize_mxfp4(getattr(wide, name)[:1].mT), packing)
            storage[1:] = storage[:1]
    return _separate_experts(model)


class _Generator(TimedVariant):
    """What is checked is the last sequence's logits, while each step is made to choose the next of `forced`."""

    def __init__(
        self, name: str, run: Callable[..., Any], prompts: Tensor, forced: Tensor, new_tokens: int, out: Tensor
    ) -> None:
        super().__init__(
            name, [self._times], FAMILIES[Tensor], [out], (torch.OutOfMemoryError,), own_time=self._token_time
        )
        self._run = functools.partial(
            run, prompts, attention_mask=torch.ones_like(prompts), do_sample=False, eos_token_id=0, pad_token_id=0
        )
        self._forced, self._new_tokens = forced, new_tokens
        steps = itertools.count()

        def force(ids: Tensor, scores: Tensor) -> Tensor:
            return torch.zeros_like(scores).index_fill_(1, forced[next(steps)], 1)

        options = {"logits_processor": [force], "output_logits": True, "return_dict_in_generate": True}
        # The same length as the timed calls, or a compiled peer would compile twice.
        stop = [lambda ids, scores: ids.new_full((len(ids),), ids.shape[1] - prompts.shape[1] == len(forced)).bool()]
        logits = self._run(max_new_tokens=new_tokens, stopping_criteria=stop, **options).logits
        self._result = torch.stack([step[-1] for step in logits])
        times = self._times()
        self.note = f"{new_tokens} tokens, the first after {times[1] - times[0]:.3f} s"

    def _times(self) -> list[float]:
        clock = _Clock()
        self._run(min_new_tokens=self._new_tokens, max_new_tokens=self._new_tokens, streamer=clock)
        return clock.times

    def _token_time(self) -> float:
        _, first, *others = self._times()
        return 1e6 * (others[-1] - first) / len(others)

    def deliver(self) -> tuple[bool, str]:
        self.destinations[0].copy_(self._result)
        return True, self.note


@torch.no_grad()
def _right_logits(stock: Any, prompt: Tensor, forced: Tensor) -> Tensor:
    exact = twin_of(stock, _widened)
    exact.set_attn_implementation("eager")
    exact.set_experts_implementation("eager")
    logits: Tensor = exact(torch.cat([prompt, forced[:-1]])[None], use_cache=False, logits_to_keep=len(forced)).logits
    return logits[0]


def timed_variants(case: Case, right: Tensor, out: Tensor) -> list[TimedVariant]:
    """Also fills `right`, with one pass of Transformers in fp32."""
    sizes, device = case["model"], out.device
    stock = _stock_model(case["op"], sizes, device)
    prompts = torch.randint(1, sizes["vocabulary"], tuple(case["shape"]), device=device)
    forced = torch.randint(1, sizes["vocabulary"], (len(out),), device=device)
    right.copy_(_right_logits(stock, prompts[-1], forced))
    gc.collect()

    def ours() -> Any:
        model = _in_mxfp4(stock) if sizes["mxfp4"] else twin_of(_separate_experts(stock))
        patch(model)
        return functools.partial(generate, model)

    def theirs(cache: str | None) -> Any:
        wanted = sum(one.nbytes for one in stock.parameters() if not one.is_contiguous())
        if out.is_cuda and wanted > torch.cuda.mem_get_info(device)[1] - torch.cuda.memory_allocated(device):
            raise torch.OutOfMemoryError("its experts do not fit on the card in bf16")
        return functools.partial(twin_of(_separate_experts(stock)).generate, cache_implementation=cache)

    def variant(name: str, make: Callable[[], Any], new_tokens: int, excuse: type[Exception]) -> TimedVariant:
        try:
            return _Generator(name, make(), prompts, forced, new_tokens, out)
        except excuse as error:
            return refused(name, error, FAMILIES[Tensor])

    own = variant("ridgeline", ours, _NEW_TOKENS if out.is_cuda else _FEWER_TOKENS, torch.OutOfMemoryError)
    return [
        own,
        *(variant(name, functools.partial(theirs, cache), _FEWER_TOKENS, Exception) for name, cache in PEERS.items()),
    ]
