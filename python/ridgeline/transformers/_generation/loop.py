"""The loop: a step as Transformers takes it, then a segment of replayed steps, and so on."""

import contextlib
import functools
import gc
import logging
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.generation.utils import GenerateDecoderOnlyOutput

from ..._backend import is_invariant
from ..._torch.graphs import captured
from ..._torch.recording import Unrepeatable
from .cache import Rooms
from .limits import Thresholds, objection_to
from .sampling import Choice, GraphSampler, Sampler
from .segment import Outlook, Segment

_log = logging.getLogger("ridgeline")

FIRST_STEPS = 1024  # that a segment has room for; later ones double the output
FEWEST_STEPS = 6  # that repay a recording
_STEPS_QUEUED = 2
_STEPPING = "input_ids", "attention_mask", "position_ids", "token_type_ids", "mm_token_type_ids"


def explain(reason: object) -> None:
    _log.info("rl.generate takes the ordinary steps, since %s", reason)


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """A recording's many small objects would set off a full one, which takes longer than the recording."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Queued(NamedTuple):
    choice: Choice
    done: Any  # an event, on a card
    random_state: Tensor | None  # before it


class Loop:
    def __init__(
        self,
        model: Any,
        ids: Tensor,
        sampler: Sampler,
        config: Any,
        streamer: Any,
        arguments: dict[str, Any],
        cache_name: str,
    ) -> None:
        self.model, self.ids, self.sampler, self.config, self.streamer = model, ids, sampler, config, streamer
        self.arguments, self.cache_name = arguments, cache_name
        self.prompt_length = ids.shape[1]
        self.scores: Any = () if config.return_dict_in_generate and config.output_scores else None
        self.logits: Any = () if config.return_dict_in_generate and config.output_logits else None
        self.shows_cache = config.return_dict_in_generate or getattr(arguments[cache_name], "_is_user_defined", False)
        self.thresholds = Thresholds(model)
        self.rooms = Rooms()
        self.replays = True
        self.finished = False

    def run(self) -> Any:
        guess: Outlook | None = Outlook.of(self.arguments, steps_later=1)
        with self.rooms.left_in(self.arguments[self.cache_name], self._steps_wanted(self.prompt_length + 1)):
            outputs = self.model._prefill(self.ids, self.config, self.arguments)
        with getattr(self.model, "_optimize_model_for_decode", contextlib.nullcontext)():
            while True:
                self.arguments = self.model._update_model_kwargs_for_generation(outputs, self.arguments)
                self._choose(outputs.logits[:, -1])
                del outputs
                replay, guess = self._prepare_segment(guess), None
                self._give_out()
                if replay is not None and not self.finished:
                    replay()
                if self.finished:
                    break
                outputs = self.model(**self._next_inputs(), return_dict=True)
        if self.streamer is not None:
            self.streamer.end()
        if not self.config.return_dict_in_generate:
            return self.ids
        cache = {self.cache_name: self.arguments[self.cache_name]}
        return GenerateDecoderOnlyOutput(sequences=self.ids, scores=self.scores, logits=self.logits, **cache)  # type: ignore[arg-type]

    def _next_inputs(self) -> Any:
        return self.model.prepare_inputs_for_generation(self.ids, next_sequence_length=1, **self.arguments)

    def _keep(self, choice: Choice) -> None:
        if self.scores is not None:
            self.scores += (choice.scores,)
        if self.logits is not None:
            self.logits += (choice.logits,)

    def _stream(self, tokens: Tensor) -> None:
        if self.streamer is not None:
            self.streamer.put(tokens.to("cpu", copy=True))

    def _choose(self, logits: Tensor) -> None:
        choice = self.sampler.choose(self.ids, logits)
        self._keep(choice)
        self.ids = torch.cat([self.ids, choice.tokens[:, None]], 1)
        self.sampler.unfinished &= ~self.sampler.criteria(self.ids, self.scores)

    def _give_out(self) -> None:
        self.finished = not self.sampler.unfinished.any()
        self._stream(self.ids[:, -1])

    def _steps_wanted(self, length: int) -> int:
        return int(min(self.sampler.criteria.max_length - length, max(FIRST_STEPS, length - self.prompt_length)))

    def _steps_ahead(self, inputs: dict[str, Any], outlook: Outlook) -> int:
        tokens, length = inputs.get("input_ids"), self.ids.shape[1]
        cache: Any = self.arguments[self.cache_name]
        is_kept = inputs.get(self.cache_name) is cache
        if not is_kept or tokens is None or tokens.shape[1] != 1:
            return 0  # as when Phi-3 starts afresh
        lengths = [length, cache.get_seq_length() + 1]
        if outlook.position is not None:
            lengths.append(outlook.position + 1)
        return self.thresholds.steps_from(lengths, self._steps_wanted(length))

    def _prepare_segment(self, guess: Outlook | None) -> Callable[[], None] | None:
        """With a guess, the host records while the card is still busy with the prompt."""
        if not self.replays or self.ids.shape[1] >= self.sampler.criteria.max_length:
            return None
        if guess is not None:
            inputs = self._next_inputs()
            replay = self._record(inputs, guess)
            if Outlook.of(inputs) == guess:
                return replay
            self.replays = True
        if not self.sampler.unfinished.any():
            return None
        inputs = self._next_inputs()
        return self._record(inputs, Outlook.of(inputs))

    @_without_collection()
    def _record(self, inputs: dict[str, Any], outlook: Outlook) -> Callable[[], None] | None:
        steps = self._steps_ahead(inputs, outlook)
        if steps < (1 if is_invariant() else FEWEST_STEPS):
            return None
        try:
            if objection := objection_to(self.model):
                raise Unrepeatable(objection)
            for name, value in inputs.items():
                if isinstance(value, Tensor) and name not in _STEPPING and value is not self.arguments.get(name):
                    raise Unrepeatable(f"each step makes its {name} afresh")
            segment = Segment(
                self.model, inputs, self.cache_name, steps, self.thresholds.watches_positions, outlook, self.rooms
            )
            if self.sampler.fits_a_graph() and segment.device == self.ids.device:
                replay = self._with_sampling(segment)
            else:
                replay = functools.partial(self._replay_model, segment, captured(segment.forward, segment.device))
            segment.check()
        except Exception as error:  # the model's own code may refuse a cache of fixed size in any way
            explain(error if isinstance(error, Unrepeatable) else f"recording a step raised {error!r}")
            self.replays = False
            return None
        return replay

    def _replay_model(self, segment: Segment, forward: Callable[[], Tensor]) -> None:
        """For processors or criteria that only the host can run."""
        steps = 0
        while steps < segment.steps and not self.finished:
            segment.tokens.copy_(self.ids[:, -1:])
            self._choose(forward())
            self._give_out()
            steps += 1
        self._leave(segment, steps)

    def _with_sampling(self, segment: Segment) -> Callable[[], None]:
        sampler = GraphSampler(
            self.sampler,
            self.ids,
            segment.steps,
            segment.vocabulary,
            self.scores is not None or self.logits is not None,
        )

        def step() -> Choice:
            choice = sampler.choose(segment.forward())
            segment.tokens.copy_(choice.tokens[:, None])
            return choice

        graph = captured(step, segment.device)
        return lambda: self._replay_steps(segment, graph, sampler.end_tokens())

    def _replay_steps(self, segment: Segment, step: Callable[[], Choice], end_tokens: list[int]) -> None:
        """The host reads a step's tokens while the next one runs, and drops that one if they were the last."""
        device = segment.device
        on_card = device.type == "cuda"
        generator = torch.cuda.default_generators[device.index] if on_card else torch.default_generator
        tokens = torch.empty(segment.steps, len(self.ids), dtype=torch.long, pin_memory=on_card)
        unfinished = self.sampler.unfinished.tolist()
        depth = (
            1 if self.shows_cache and segment.cache.recurrent_state() else _STEPS_QUEUED
        )  # no such step can be undone
        queue: deque[_Queued] = deque()

        def enqueue(index: int) -> None:
            state = generator.get_state() if self.sampler.samples else None
            new, logits, scores = step()
            choice = Choice(
                tokens[index].copy_(new, non_blocking=True),
                logits if self.logits is None else logits.clone(),
                scores if self.scores is None else scores.clone(),
            )
            queue.append(_Queued(choice, torch.cuda.current_stream(device).record_event() if on_card else None, state))

        steps = 0
        while steps < segment.steps and any(unfinished):
            while len(queue) < min(depth, segment.steps - steps):
                enqueue(steps + len(queue))
            choice, done, _ = queue.popleft()
            if on_card:
                done.synchronize()
            unfinished = [
                going and token not in end_tokens
                for going, token in zip(unfinished, choice.tokens.tolist(), strict=True)
            ]
            self._keep(choice)
            self._stream(choice.tokens)
            steps += 1
        if queue and queue[0].random_state is not None:
            generator.set_state(queue[0].random_state)
        self.ids = torch.cat([self.ids, tokens[:steps].to(device).t()], 1)
        self.finished = not any(unfinished) or self.ids.shape[1] >= self.sampler.criteria.max_length
        self._leave(segment, steps)

    def _leave(self, segment: Segment, steps: int) -> None:
        if self.shows_cache or not self.finished:
            segment.cache.give_back(steps)
        if not self.finished:
            for count in [1] * steps if "token_type_ids" in self.arguments else [steps]:  # it repeats that many types
                self.arguments = self.model._update_model_kwargs_for_generation(
                    {}, self.arguments, num_new_tokens=count
                )
