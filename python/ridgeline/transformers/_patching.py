"""Walks a model, and decides what becomes of each of its parts."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from torch.nn import Module
from transformers import PreTrainedModel

from . import _attention, _experts, _families, _implementations, _stand_ins
from ._fp8 import Fp8Experts
from ._implementations import ATTENTION, EXPERTS
from ._mxfp4 import Mxfp4Experts
from ._probing import Left


def _models_in(root: Module) -> Iterator[tuple[str, Any, dict[str, Module]]]:
    """Each model of Transformers, with its modules but for those of a model within it."""
    models = {name: module for name, module in root.named_modules() if isinstance(module, PreTrainedModel)}
    members: dict[str, dict[str, Module]] = {name: {} for name in models}
    for name, module in root.named_modules():
        owners = [owner for owner in models if owner in ("", name) or name.startswith(f"{owner}.")]
        if owners:
            members[max(owners, key=len)][name] = module
    for name, model in models.items():
        yield name, model, members[name]


def _sharing_configs(root: Module, modules: list[Module]) -> list[Module]:
    configs = {id(module.config) for module in modules}
    return [module for module in root.modules() if id(vars(module).get("config")) in configs]


class _Walk:
    def __init__(self, root: Module, undoing: ExitStack) -> None:
        self.root, self.undoing = root, undoing
        self.replaced: dict[str, str] = {}
        self.left: dict[str, str] = {}
        self.choices: dict[str, list[Module]] = {ATTENTION: [], EXPERTS: []}

    def attempt(self, name: str, replace: Callable[..., str | None], *arguments: Any) -> bool:
        try:
            note = replace(*arguments)
        except Left as reason:
            self.left[name] = str(reason)
            return False
        if note is not None:
            self.replaced[name] = f"{self.replaced[name]}, {note}" if name in self.replaced else note
        return note is not None

    def visit(self, name: str, model: Any, members: dict[str, Module]) -> None:
        for member, module in members.items():
            if isinstance(module, Mxfp4Experts | Fp8Experts):
                self.replaced[member] = "MoE, in fp8" if isinstance(module, Fp8Experts) else "MoE, in MXFP4"
            elif self.attempt(member, _stand_ins.replace, module):
                self.undoing.callback(_stand_ins.restore, module)

        layers = [module for module in members.values() if _families.calls_attention(module)]
        if layers and self.attempt(name, _attention.note_for, model, layers):
            self.choices[ATTENTION] += [model, *layers]
        experts = {member: module for member, module in members.items() if _experts.uses_interface(module)}
        for member, module in experts.items():
            if self.attempt(member, _experts.note_for, module, list(experts.values())):
                self.choices[EXPERTS].append(module)

    def choose_implementations(self) -> None:
        if any(self.choices.values()):
            _implementations.take_own_configs(self.root)
        for setting, chosen in self.choices.items():
            modules = _sharing_configs(self.root, chosen)
            _implementations.choose(modules, setting)
            self.undoing.callback(_implementations.restore, modules, setting)


def replace_all(root: Module, undoing: ExitStack) -> tuple[dict[str, str], dict[str, str]]:
    """The modules that were replaced and those that were left, as Patch holds them."""
    walk = _Walk(root, undoing)
    models = list(_models_in(root))
    for model in models:
        walk.visit(*model)
    walk.choose_implementations()
    if not walk.replaced and not walk.left:
        walk.left[""] = (
            "none of its layers is one of Ridgeline's ops" if models else "it holds no model of Transformers"
        )
    return walk.replaced, walk.left


def restore_all(root: Module) -> None:
    _implementations.take_own_configs(root)
    for module in root.modules():
        _stand_ins.restore(module)
    for _, model, members in _models_in(root):
        modules = list(members.values())
        _implementations.restore(modules, ATTENTION, model.get_correct_attn_implementation(None))
        _implementations.restore(modules, EXPERTS, model.get_correct_experts_implementation(None))
