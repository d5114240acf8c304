"""Small random models of the most common architectures."""

import copy

import pytest
import torch
from oracle import assert_close

import ridgeline as rl

transformers = pytest.importorskip("transformers")

VOCABULARY = 96
_WINDOWED = {"use_sliding_window": True, "sliding_window": 5}
# Every token goes to every expert, since rounding would send a few to other experts than in the reference.
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 32}
SETTINGS = {
    "llama": {},
    "qwen2": {**_WINDOWED, "max_window_layers": 1},
    "qwen3": {},
    "qwen2_moe": {**_EXPERTS, **_WINDOWED, "max_window_layers": 2, "shared_expert_intermediate_size": 64},
    "qwen3_moe": {**_EXPERTS, **_WINDOWED},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 4, "sliding_window": 5},
}
# For their attention: a soft cap that matters, and values that are narrower than keys.
UNUSUAL = {
    "gemma2": {
        "attn_logit_softcapping": 0.5,
        "query_pre_attn_scalar": 4,
        "sliding_window": 5,
        "attn_implementation": "eager",
    },
    "deepseek_v3": {
        **{"qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "head_dim": 8, "v_head_dim": 16},
        **{"q_lora_rank": 32, "kv_lora_rank": 32, "num_key_value_heads": 4, "first_k_dense_replace": 2},
    },
}
BOUND = 4e-2  # two layers in bf16, against fp32


@torch.no_grad()
def perturb(model):
    """Biases start as zeros, and the norms' weights as ones."""
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1 or name.endswith("bias"):
            parameter.add_(torch.randn_like(parameter), alpha=2 if name.endswith("sinks") else 0.2)
    return model


def tiny(kind, device="cpu", dtype=torch.bfloat16, **settings):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    common = {"num_hidden_layers": 2, "head_dim": 16, "vocab_size": VOCABULARY, "initializer_range": 0.1}
    no_special_tokens = {"bos_token_id": None, "eos_token_id": None}
    own = (SETTINGS | UNUSUAL)[kind]
    config = transformers.AutoConfig.for_model(kind, **sizes | common | no_special_tokens | own | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    return perturb(model).to(device).eval()


def in_fp32(model):
    exact = copy.deepcopy(model)
    for parameter in exact.parameters():
        parameter.data = parameter.data.float()
    exact.set_attn_implementation("eager")
    exact.set_experts_implementation("eager")
    return exact


def patched_and_exact(kind, device, **settings):
    model = tiny(kind, device, **settings)
    exact = in_fp32(model)
    rl.patch(model)
    return model, exact


def tokens(device, batch=3, length=13):
    return torch.randint(VOCABULARY, (batch, length), device=device)


def assert_near(got, right):
    assert_close(got, right.double(), BOUND)


def error_of(got, right):
    return float((got.detach().double() - right.detach()).norm() / right.detach().double().norm())


def gradients_of(model, ids, **inputs):
    model.zero_grad()
    model(ids, labels=ids, **inputs).loss.backward()
    return {name: parameter.grad.flatten() for name, parameter in model.named_parameters()}


def assert_same_gradients(got, right):
    for name, gradient in right.items():
        assert (got[name].float() - gradient).norm() <= 0.1 * gradient.norm(), name


def ops_in(call):
    """The names of Ridgeline's ops that the call reaches."""
    names = set()

    class Watcher(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), options=None):
            if op.namespace == "ridgeline":
                names.add(op._opname)
            return op(*arguments, **(options or {}))

    with Watcher():
        call()
    names -= {"matmul", "moe_experts_down"}  # only some cards use the one, and the other is part of moe_experts
    return {"route" if name == "route_as_topk" else name for name in names}
