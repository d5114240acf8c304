"""Builds any of Transformers' architectures small, by shrinking the sizes that its default config names."""

import inspect
import re

import torch
from tiny_models import VOCABULARY, perturb, transformers

# Every token goes to every expert, since rounding would otherwise send a few to others than in the reference.
SIZES = {
    r"(num_|n_)\w*layers?|depth|(en|de)coder_layers": 2,
    r"(hidden_size|d_model|n_embd|dim|emb_dim|embed_dim|embedding_size|word_embed_proj_dim|out_hidden_size)": 64,
    r"(\w*intermediate_size\w*|\w*ffn_(dim|hidden_size)|d_ff|dff|n_inner|d_inner|(lru|expert)_\w*(width|size))": 64,
    r"num_(attention_)?heads|n_heads?|(en|de)coder_attention_heads|(swa|linear|index)_\w*(num|n)_\w*heads": 4,
    r"num_(global_)?(key_value|kv)_heads|(swa|linear)_num_key(_value)?_heads": 2,
    r"(\w*_)?head_dim|d_kv|d_head|kv_channels|hidden_size_per_layer_input": 16,
    r"qk_(rope|nope)_head_dim|rotary_dim": 8,
    r"\w*lora_rank": 32,
    r"(num|n)_(local_|routed_)?experts|moe_num_experts|num_experts_per_tok(en)?|moe_(top)?k|top_k_experts": 4,
    r"n_group|topk_group|first_k_dense_replace|num_dense_layers|n_groups|mamba_n_groups": 1,
    r"(\w*_)?vocab_size(_per_layer_input)?": VOCABULARY,
    r"sliding_window|attention_chunk_size|local_attention": 6,
    r"(mamba_)?(chunk_size|d_state)|(ssm_)?state_size": 8,
    r"mamba_(n|num)_heads": 8,
    r"mamba_d_head": 16,
    r"num_kv_shared_layers|num_nextn_predict_layers": 0,
    r"(pad|bos|eos|cls|sep|decoder_start)_token_id": 0,
}
NEEDED = r"head_dim|num_key_value_heads|num_experts(_per_tok)?|n_routed_experts"  # though they default to None
HYBRID = ["mamba", "attention"]
SPECIAL = {
    "bamba": {"attn_layer_indices": [1]},
    "dots1": {"n_shared_experts": 1},
    "falcon_h1": {"mamba_d_ssm": 128},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": {"layer_types": HYBRID},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 8},
    "phimoe": {"num_local_experts": 2, "num_experts_per_tok": 2, "router_jitter_noise": 10.0},  # no hard cut-offs
    "recurrent_gemma": {"num_hidden_layers": 3},
    "xmod": {"default_language": "en_XX"},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"]},
    "zaya": {"num_experts": 1, "num_experts_per_tok": 1},
}
MOST_PARAMETERS = 30_000_000


def small_settings(config_class):
    default = config_class()
    settings = {}
    for name in inspect.signature(config_class).parameters:
        value = vars(default).get(default.attribute_map.get(name, name))
        if isinstance(value, transformers.PreTrainedConfig):
            settings[name] = type(value)(**small_settings(type(value)))
        elif re.fullmatch(r"\w*(dropout\w*|pdrop|layerdrop|drop_path_rate|jitter_noise)", name) and isinstance(
            value, float
        ):
            settings[name] = 0.0
        elif name in ("initializer_range", "init_std") and isinstance(value, float):
            settings[name] = 0.1
        elif name.endswith("layer_types") and isinstance(value, list):
            settings[name] = [value[0], next((kind for kind in value if kind != value[0]), value[0])]
        elif type(value) is int or (value is None and re.fullmatch(NEEDED, name)):
            for size in (size for pattern, size in SIZES.items() if re.fullmatch(pattern, name)):
                settings[name] = size
    if "qk_rope_head_dim" in settings:
        settings |= {name: size for name, size in (("num_key_value_heads", 4), ("head_dim", 8)) if name in settings}
    if "is_decoder" in inspect.signature(config_class).parameters:
        settings["is_decoder"] = True
    return settings


def small_config(kind, **changes):
    config_class = transformers.CONFIG_MAPPING[kind]
    return config_class(**small_settings(config_class) | SPECIAL.get(kind, {}) | changes)


def small_model(config, auto=transformers.AutoModelForCausalLM, **options):
    with torch.device("meta"):
        size = auto.from_config(config, **options).num_parameters()
    if size > MOST_PARAMETERS:
        raise ValueError(f"it still has {size} parameters")
    return perturb(auto.from_config(config, dtype=torch.float32, **options)).eval()
