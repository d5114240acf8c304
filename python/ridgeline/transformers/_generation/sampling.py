"""Chooses each step's tokens, either as Transformers does or within a graph."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.generation import logits_process, stopping_criteria

_BLIND = (  # to the tokens so far
    logits_process.TemperatureLogitsWarper,
    logits_process.TopKLogitsWarper,
    logits_process.TopPLogitsWarper,
    logits_process.MinPLogitsWarper,
    logits_process.LogitNormalization,
)
_LEAST_LENGTHS = logits_process.MinLengthLogitsProcessor, logits_process.MinNewTokensLengthLogitsProcessor


class Choice(NamedTuple):
    tokens: Tensor
    logits: Tensor
    scores: Tensor


def _least_length(processor: Any) -> int:
    if isinstance(processor, logits_process.MinLengthLogitsProcessor):
        return processor.min_length
    return int(processor.prompt_length_to_skip + processor.min_new_tokens)


def _tokens_below(limit: int, tokens: list[int], device: torch.device) -> Tensor:
    return torch.tensor([one for one in tokens if one < limit], dtype=torch.long).to(device, non_blocking=True)


def _is_penalty(processor: Any) -> bool:
    return type(processor) is logits_process.RepetitionPenaltyLogitsProcessor


def _counts_last_token(penalty: Any, ids: Tensor) -> bool:
    """Copies of it fill a graph's history. Newer Transformers has a penalty ignore each sequence's padding."""
    ignored = penalty.prompt_ignore_length
    return ignored is None or (isinstance(ignored, Tensor) and int(ignored.max()) < ids.shape[1])


def first_highest(scores: Tensor) -> Tensor:
    """argmax, for which torch gives a whole row to one block."""
    runs = math.gcd(scores.shape[1], 128)
    peaks, places = torch.unflatten(scores, 1, (runs, -1)).max(2)
    run = peaks.argmax(1, keepdim=True)
    return places.gather(1, run).add_(run, alpha=scores.shape[1] // runs).squeeze(1)


class Sampler:
    def __init__(self, processors: Any, criteria: Any, config: Any, ids: Tensor) -> None:
        self.processors, self.criteria, self.samples = processors, criteria, config.do_sample
        has_ends = any(hasattr(criterion, "eos_token_id") for criterion in criteria)
        self.padding: Tensor | None = config._pad_token_tensor.to(ids.device) if has_ends else None
        self.unfinished = torch.ones(len(ids), dtype=torch.bool, device=ids.device)
        self.barred: dict[Any, list[int]] = {
            one: one.eos_token_id.flatten().tolist() for one in processors if type(one) in _LEAST_LENGTHS
        }
        self._penalties_fit = all(_counts_last_token(one, ids) for one in processors if _is_penalty(one))

    def bars_nothing_more(self, processor: Any, earlier: list[Any], length: int) -> bool:
        """min_new_tokens makes two processors that do the same."""
        if earlier and self.barred.get(earlier[-1]) == self.barred[processor]:
            length = max(length, _least_length(earlier[-1]))
        return _least_length(processor) <= length

    def fits_a_graph(self) -> bool:
        known = all(type(one) in _BLIND + _LEAST_LENGTHS or _is_penalty(one) for one in self.processors)
        ends = stopping_criteria.MaxLengthCriteria, stopping_criteria.EosTokenCriteria
        return known and self._penalties_fit and all(type(one) in ends for one in self.criteria)

    def draw(self, scores: Tensor) -> Tensor:
        tokens = torch.multinomial(scores.softmax(-1), 1).squeeze(1) if self.samples else first_highest(scores)
        return tokens if self.padding is None else torch.where(self.unfinished, tokens, self.padding)

    def choose(self, ids: Tensor, logits: Tensor) -> Choice:
        logits = logits.to(ids.device, torch.float32, copy=True)
        scores = self.processors(ids, logits)
        return Choice(self.draw(scores), logits, scores)


class GraphSampler:
    """For up to so many steps after `ids`. Shapes stay the same, and the host reads nothing."""

    def __init__(self, sampler: Sampler, ids: Tensor, steps: int, vocabulary: int, keeps_scores: bool) -> None:
        self._sampler, device = sampler, ids.device
        self._processors: list[Any] = []
        for one in sampler.processors:
            if type(one) not in _LEAST_LENGTHS or not sampler.bars_nothing_more(one, self._processors, ids.shape[1]):
                self._processors.append(one)
        self._end = ids.shape[1] + steps
        self._keeps_scores = keeps_scores
        self._widens = (
            keeps_scores or sampler.samples or any(type(one) not in _LEAST_LENGTHS for one in self._processors)
        )
        self._needs_history = any(map(_is_penalty, self._processors))
        self._history = torch.cat([ids, ids[:, -1:].expand(-1, steps)], 1)  # a token is penalised once, however often
        self._length = torch.full((1,), ids.shape[1], device=device)
        ends = [one.eos_token_id.to(device).flatten() for one in sampler.criteria if hasattr(one, "eos_token_id")]
        self._ends = torch.cat(ends) if ends else None
        least = (one for one in self._processors if type(one) in _LEAST_LENGTHS)
        self._barred = {one: _tokens_below(vocabulary, sampler.barred[one], device) for one in least}
        self._counts = self._needs_history or any(_least_length(one) < self._end for one in self._barred)

    def _process(self, processor: Any, scores: Tensor) -> Tensor:
        if processor not in self._barred:
            processed: Tensor = processor(self._history, scores)
            return processed
        barred, least = self._barred[processor], _least_length(processor)
        scores = scores.clone() if self._keeps_scores else scores
        if least >= self._end:
            return scores.index_fill_(1, barred, -math.inf)
        return scores.index_copy_(
            1, barred, scores.index_select(1, barred).masked_fill(self._length < least, -math.inf)
        )

    def choose(self, logits: Tensor) -> Choice:
        scores = logits = logits.float() if self._widens else logits
        for processor in self._processors:
            scores = self._process(processor, scores)
        tokens = self._sampler.draw(scores)
        if self._ends is not None:
            goes_on = tokens[:, None] != self._ends
            self._sampler.unfinished &= goes_on[:, 0] if len(self._ends) == 1 else goes_on.all(1)
        if self._needs_history:
            self._history.index_copy_(1, self._length, tokens[:, None])
        if self._counts:
            self._length += 1
        return Choice(tokens, logits, scores)

    def end_tokens(self) -> list[int]:
        return [] if self._ends is None else self._ends.tolist()
