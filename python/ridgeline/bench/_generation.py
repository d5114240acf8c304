"""Whole models at full depth: the wall time of a token, after the first, through rl.generate and through its peers."""

import functools
import gc
import itertools
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._arrays import FAMILIES
from .._backend import batch_invariant
from .._fp8 import MOST_UNROUNDED
from .._patch import generate, patch
from .._timed import Case, Run, TimedVariant, refused
from ._random_models import (
    GPT_OSS,
    LLAMA,
    QWEN3,
    QWEN3_MOE,
    compact_model,
    in_fp8,
    in_fp32,
    in_mxfp4,
    separate_experts,
    twin_of,
)

PEERS = {"transformers": None, "transformers_compiled": "static"}  # and their caches; it compiles for a static one
SETTINGS = {
    "llama_8b": LLAMA,
    "gpt_oss_20b": GPT_OSS,
    "gpt_oss_120b": GPT_OSS,
    "qwen3_30b": QWEN3_MOE,
    "qwen3_8b_fp8": QWEN3,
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


class _Generator(TimedVariant):
    """What is checked is the last sequence's logits, while each step is made to choose the next of `forced`."""

    def __init__(
        self,
        name: str,
        run: Callable[..., Any],
        prompts: Tensor,
        forced: Tensor,
        new_tokens: int,
        out: Tensor,
        **checked: Any,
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
        logits = self._run(max_new_tokens=new_tokens, stopping_criteria=stop, **options, **checked).logits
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
    exact = in_fp32(stock)
    logits: Tensor = exact(torch.cat([prompt, forced[:-1]])[None], use_cache=False, logits_to_keep=len(forced)).logits
    return logits[0]


def timed_variants(case: Case, right: Tensor, out: Tensor, run: Run) -> list[TimedVariant]:
    """Also fills `right`, with one pass of Transformers in fp32."""
    sizes, device = case["model"], out.device
    stock = compact_model(sizes, device, **SETTINGS[case["op"]])
    prompts = torch.randint(1, sizes["vocabulary"], tuple(case["shape"]), device=device)
    forced = torch.randint(1, sizes["vocabulary"], (len(out),), device=device)
    right.copy_(_right_logits(stock, prompts[-1], forced))
    gc.collect()

    @functools.cache
    def ours() -> Any:
        model = in_mxfp4(stock) if sizes["mxfp4"] else (in_fp8 if sizes["fp8"] else twin_of)(separate_experts(stock))
        patch(model)
        return functools.partial(generate, model)

    def invariant(*prompts: Tensor, **options: Any) -> Any:
        with batch_invariant():
            return ours()(*prompts, **options)

    def theirs(cache: str | None) -> Any:
        return functools.partial(twin_of(separate_experts(stock)).generate, cache_implementation=cache)

    def variant(
        name: str, make: Callable[[], Any], new_tokens: int, excuse: type[Exception], **checked: Any
    ) -> TimedVariant:
        try:
            return _Generator(name, make(), prompts, forced, new_tokens, out, **checked)
        except excuse as error:
            return refused(name, error, FAMILIES[Tensor])

    own = {"ridgeline": ours} | ({"ridgeline:batch_invariant": lambda: invariant} if len(prompts) > 1 else {})
    new_tokens = _NEW_TOKENS if out.is_cuda else _FEWER_TOKENS
    # A whole prompt is rounded to fp8, which moves a deep random model's logits by a third. No timed step is.
    checked = {"prefill_chunk_size": max(MOST_UNROUNDED // len(prompts), 1)} if sizes["fp8"] else {}
    peers = {name: functools.partial(theirs, cache) for name, cache in PEERS.items() if run.has(name)}
    return [
        *(variant(name, make, new_tokens, torch.OutOfMemoryError, **checked) for name, make in own.items()),
        *(variant(name, make, _FEWER_TOKENS, Exception) for name, make in peers.items()),
    ]
