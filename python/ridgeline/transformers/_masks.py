"""Ridgeline's mask function. The mask is the one that Transformers describes, built only if someone reads it."""

import contextlib
import operator
import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.nn.functional import pad
from torch.utils._pytree import tree_map_only
from transformers import masking_utils
from transformers.utils.import_utils import is_tracing

from . import _sequences
from ._recomputation import History, as_in_forward
from ._sequences import Plan, Visibility, Whole, Window

_NO_SKIPPING: dict[str, Any] = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
# All that Transformers' causal, bidirectional, sliding, chunked and packed mask functions do.
_KNOWN_STEPS = ("new_ones", "get", "to", "and", "le", "ge", "sub", "gt", "getitem", "floordiv", "eq", "abs")
_OPERATORS = {getattr(operator, f"__{name}__"): name for name in (*_KNOWN_STEPS[3:], "or")}  # as Dynamo shows them


class _Steps(torch.overrides.TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        self.names.append(_OPERATORS.get(function) or function.__name__.strip("_"))
        return function(*arguments, **(options or {}))


def _steps_of(options: dict[str, Any]) -> list[str]:
    """What the mask function does. Dynamo cannot look into a closure, so it is watched instead."""
    function, size, config = options["mask_function"], options.get("local_size"), options["config"]
    if function is masking_utils.causal_mask_function:
        return ["le"]
    if function is masking_utils.bidirectional_mask_function:
        return ["ge"]
    if options.get("use_vmap"):
        return ["custom"]
    if (
        options.get("allow_is_causal_skip")
        and size is not None
        and size != getattr(config, "attention_chunk_size", None)
    ):
        return ["le", "gt"]  # that flag rules out any overlay
    index, steps = torch.zeros(1, dtype=torch.long, device=options["device"]), _Steps()
    with steps:
        function(index, index, index, index)
    return steps.names


def _real_keys(padding: Tensor | None, first: int, keys: int) -> Tensor | None:
    """The padding mask's part for the keys from position `first` on."""
    if padding is None:
        return None
    part = padding[:, first : first + keys]
    return pad(part, (0, keys - part.shape[1]))  # a static cache reaches past the mask


class _Pass:
    """What the masks of one forward pass share, which are those that are made before any of them is used."""

    def __init__(self) -> None:
        self.is_open = True
        self.one_document: Tensor | None = None  # positions that have no return to 0, which takes a wait to see


_latest = threading.local()


def _current_pass() -> _Pass:
    if is_dynamo_compiling():
        return _Pass()
    current: _Pass | None = _latest.__dict__.get("reference", lambda: None)()
    if current is None or not current.is_open:
        current = _Pass()
        _latest.reference = weakref.ref(current)
    return current


class Padding(NamedTuple):
    """What the host knows of a padding mask without reading it. By default it hides nothing."""

    left: Tensor | None = None  # [batch] in int32: how many keys it hides, if those are each row's first
    is_scattered: bool = False


@contextlib.contextmanager
def replayed_step(padding: Padding) -> Iterator[None]:
    _latest.padding = padding
    try:
        yield
    finally:
        del _latest.padding


class Description:
    """The arguments from which Transformers would build a mask, and the plans that have been made for them."""

    def __init__(self, options: dict[str, Any]) -> None:
        if isinstance(options["q_offset"], Tensor):  # a static cache goes on counting in it
            options["q_offset"] = options["q_offset"].clone()
        self.options = options
        self.wants_weights: bool = options["config"].output_attentions  # a config is slow to read
        self.keys: int = options["kv_length"]
        self.device: torch.device = torch.device(options["device"])
        self.built: dict[str, Any] = {}  # by implementation
        self.read: Tensor | None = None  # by foreign code, which may then have written to it
        self.found_read: History = {}
        self.shared = _current_pass()
        self.planned: tuple[Any, Any, bool, Plan] | None = None  # after the arguments that it is for

        self.padding: Padding | None = None if is_dynamo_compiling() else _latest.__dict__.get("padding")

        steps = _steps_of(options)
        looks_back = steps.count("le") > steps.count("abs")  # a two-sided window compares a distance
        self.causal = looks_back or ("ge" not in steps and "allow_is_bidirectional_skip" not in options)
        self.partitioned = "eq" in steps
        self.visibility = self._visibility(steps)
        self.decoding = self._decoding() if options["q_length"] == 1 and not torch.is_grad_enabled() else None

    def is_read(self, module: Any) -> bool:
        """Before that attention module ran. A later layer may have read it by the time of a recomputation."""
        return as_in_forward(self.found_read, id(module), self.read is not None)

    def _visibility(self, steps: list[str]) -> Visibility | None:
        options, keys = self.options, self.keys
        batch, queries, padding = options["batch_size"], options["q_length"], options["attention_mask"]
        if not all(step in _KNOWN_STEPS for step in steps) or ("abs" if self.causal else "gt") in steps:
            return None
        end = options["q_offset"] + (queries - options["kv_offset"])
        if "abs" in steps and (isinstance(end, Tensor) or end != keys or options.get("local_size") is None):
            return None
        used = end if self.causal else keys
        if not isinstance(used, Tensor) and not (queries <= used <= keys if self.causal else keys > 0):
            return None
        if self.partitioned and not self.causal and queries != keys:
            return None
        real = None
        if padding is not None:
            if padding.dim() != 2 or padding.shape[0] != batch:
                return None
            covers = isinstance(used, Tensor) or padding.shape[1] >= options["kv_offset"] + used
            if not covers or self._may_hide_keys(padding):
                real = _real_keys(padding, options["kv_offset"], keys)
        window: Window = None
        if ("gt" in steps or "abs" in steps) and (size := options["local_size"]) < keys:
            window = size if self.causal else (size, size)
        return Visibility(batch, queries, keys, used, self.causal, window, self.device, real)

    def _may_hide_keys(self, padding: Tensor) -> bool:
        if self.padding is not None:
            return self.padding.is_scattered or self.padding.left is not None
        return is_tracing(padding) or not padding.all()

    def _decoding(self) -> Plan:
        visibility, left = self.visibility, None if self.padding is None else self.padding.left
        if visibility is not None and not self.partitioned and not isinstance(window := visibility.window, tuple):
            if left is not None and self.causal:
                starts = (left - self.options["kv_offset"]).clamp(min=0)
                return _sequences.decoding_after(starts, visibility.used, window)
            if visibility.real is None:
                return _sequences.decoding_of_first(visibility.batch, visibility.used, window, self.device)
        return _sequences.decoding_of(self.build("sdpa", remember=False, skip=False)[:, 0, 0])

    def _own_starts(self) -> Tensor:
        """A chunk or a packed sequence starts at each key that does not see the one before it."""
        options = self.options
        rows = torch.arange(options["batch_size"], device=self.device)[:, None]
        later = torch.arange(1, self.keys, device=self.device)[None] + options["kv_offset"]
        return pad(~options["mask_function"](rows, rows[:1], later, later - 1), (1, 0))

    def query_places(self) -> Tensor:
        """Among the keys."""
        options = self.options
        places: Tensor = (
            torch.arange(options["q_length"], device=self.device) + options["q_offset"] - options["kv_offset"]
        )
        return places

    def _is_one_document(self, positions: Tensor) -> bool:
        self.shared.is_open = False
        if self.shared.one_document is not positions and positions[:, 1:].all():
            self.shared.one_document = positions
        return self.shared.one_document is positions

    def document_starts(self, positions: Any, offsets: Any) -> Tensor | None:
        """[batch, keys], from our own addition to the mask. None if it is known that no row has two documents."""
        if positions is None and offsets is None:
            return None
        options = self.options
        batch, queries = options["batch_size"], options["q_length"]
        known = self.visibility
        real = _real_keys(options["attention_mask"], options["kv_offset"], self.keys) if known is None else known.real
        if offsets is not None:
            marks = torch.zeros(batch * queries + 1, dtype=torch.bool, device=self.device)
            new = marks.index_fill(0, offsets.to(self.device, torch.long), True)[:-1].view(batch, queries)
            new = pad(new[:, 1:], (1, 0))
        elif real is None:
            if not is_tracing(positions) and self._is_one_document(positions):
                return None
            new = pad(positions.to(self.device)[:, 1:] == 0, (1, 0)).expand(batch, queries)
        else:  # padding often has the position 0, and a row's first real token always does
            own = real.index_select(1, self.query_places())
            new = (positions.to(self.device) == 0) & own & (own.cumsum(1) > 1)
        if not is_tracing(new) and not new.any():
            return None
        return new.new_zeros(batch, self.keys).index_copy(1, self.query_places(), new)

    def kept_apart(self, mask: Tensor, starts: Tensor | None) -> Tensor:
        if starts is None:
            return mask
        numbers = starts.cumsum(1)
        same = (numbers.index_select(1, self.query_places())[:, :, None] == numbers[:, None, :])[:, None]
        return mask & same if mask.dtype == torch.bool else torch.where(same, mask, torch.finfo(mask.dtype).min)

    def plan(self, positions: Any, offsets: Any, whole: bool, remember: bool) -> Plan:
        """`whole` asks for a Whole, which leaves every score in its place."""
        planned = self.planned
        if planned is not None and planned[0] is positions and planned[1] is offsets and planned[2] == whole:
            return planned[3]
        plan, added = None, self.document_starts(positions, offsets)
        if self.visibility is not None and not whole and self.decoding is None:  # a step is not to copy its cache
            starts = self._own_starts() if self.partitioned else None
            starts = added if starts is None else starts if added is None else starts | added
            plan = _sequences.plan_for(self.visibility._replace(starts=starts), 0 if offsets is None else len(offsets))
        if plan is None:
            plan = self._masked(added)
        if remember:
            self.planned = positions, offsets, whole, plan
        return plan

    def _masked(self, added: Tensor | None) -> Whole:
        """The kernels still get causality and the window as such where they can, which saves reading the mask."""
        known = None if self.visibility is None or isinstance(self.visibility.used, Tensor) else self.visibility
        mask: Tensor | None
        if known is None or self.partitioned or added is not None:
            mask = self.kept_apart(self.build("sdpa", remember=False, skip=False), added)
        else:
            mask = None if known.real is None else known.real[:, None, None]
        return (
            Whole(self.keys, False, None, mask)
            if known is None
            else Whole(known.used, known.causal, known.window, mask)
        )

    def build(self, implementation: str, remember: bool, skip: bool = True) -> Any:
        """The mask that one of Transformers' own implementations would have been given."""
        key = f"{implementation} {skip}"
        if key in self.built:
            return self.built[key]
        function = masking_utils.ALL_MASK_ATTENTION_FUNCTIONS[implementation]
        mask = function(**(self.options if skip else self.options | _NO_SKIPPING))
        if remember:
            self.built[key] = mask
        return mask


_QUESTIONS = (
    *("size", "stride", "dim", "numel", "storage_offset", "element_size", "untyped_storage", "get_device"),
    *("is_floating_point", "is_complex", "is_contiguous", "is_inference", "is_conj", "is_neg", "is_pinned"),
    *("__get__", "__set__", "__len__", "__hash__", "_is_view", "_is_zerotensor"),
)
_VALUES = "T", "mT", "H", "mH", "data", "real"  # properties that are no such questions


class Mask(Tensor):
    """To any code but our attention, this is the additive mask of the eager one. Its own memory is a single NaN."""

    description: Description

    @staticmethod
    def of(description: Description, placeholder: Tensor) -> "Mask":
        options = description.options
        mask = placeholder.expand(options["batch_size"], 1, options["q_length"], description.keys).as_subclass(Mask)
        mask.description = description
        return mask

    def values(self) -> Tensor:
        description = self.description
        if description.read is not None:
            return description.read.to(self.device, self.dtype)
        mask: Tensor = description.build("eager", remember=False, skip=False)
        if not (is_dynamo_compiling() and torch.is_grad_enabled()):  # a checkpointed layer may change nothing
            description.read = mask
        return mask.to(self.device, self.dtype)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        name, options = getattr(function, "__name__", ""), options or {}
        mask = arguments[0] if arguments else None
        if isinstance(mask, Mask):
            if name in _QUESTIONS and (name != "__get__" or getattr(function.__self__, "__name__", "") not in _VALUES):
                with torch._C.DisableTorchFunctionSubclass():
                    return function(*arguments, **options)
            if name in ("contiguous", "detach"):
                return mask
            if name == "to":
                moved = torch.full((), torch.nan, dtype=mask.dtype, device=mask.device).to(*arguments[1:], **options)
                if moved.is_floating_point():
                    return Mask.of(mask.description, moved)
        arguments, options = tree_map_only(Mask, Mask.values, (arguments, options))
        return function(*arguments, **options)


def make_mask(**options: Any) -> Any:
    options = {
        "q_offset": 0,
        "kv_offset": 0,
        "attention_mask": None,
        "mask_function": masking_utils.causal_mask_function,
    } | options
    placeholder = torch.full((), torch.nan, dtype=options["dtype"], device=options["device"])
    if type(placeholder) is not Tensor or placeholder.is_meta:  # as when torch.export runs the model
        return masking_utils.eager_mask(**options | _NO_SKIPPING)
    return Mask.of(Description(options), placeholder)
