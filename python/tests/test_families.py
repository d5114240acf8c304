"""Every causal language model that Transformers can build small, and the popular encoders, against the stock ones."""

import copy
import warnings
from unittest import mock

import pytest
import torch
from any_model import small_config, small_model
from tiny_models import error_of, ops_in, tokens, transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import ridgeline as rl
from ridgeline.transformers import _attention

DENSE = {"attention", "rms_norm", "rope", "swiglu"}
SPARSE = {"attention", "rms_norm", "rope", "moe"}
# These must build, and run these ops. Linear layers are replaced only on Hopper.
POPULAR = {
    "llama": DENSE,
    "llama4_text": DENSE - {"rope"},
    "mistral": DENSE,
    "mixtral": SPARSE | {"route"},
    "qwen2": DENSE,
    "qwen2_moe": DENSE | SPARSE | {"route"},
    "qwen3": DENSE,
    "qwen3_moe": SPARSE | {"route"},
    "qwen3_next": DENSE | SPARSE | {"route"},
    "qwen3_5_text": DENSE,
    "qwen3_5_moe_text": DENSE | SPARSE | {"route"},
    "cohere": DENSE - {"rms_norm"} | {"layer_norm"},
    "gpt_neox": {"attention", "layer_norm", "rope"},
    "olmo": DENSE - {"rms_norm"} | {"layer_norm"},
    "gemma2": DENSE - {"swiglu"} | {"geglu"},
    "gemma3_text": DENSE - {"swiglu"} | {"geglu"},
    "gemma4_text": DENSE - {"swiglu"} | {"geglu"},
    "phi3": DENSE,
    "glm4": DENSE,
    "glm4_moe": DENSE | SPARSE,
    "deepseek_v3": {"attention", "rms_norm", "swiglu", "moe"},
    "gpt_oss": DENSE - {"swiglu"} | {"route", "moe_experts"},
}


@pytest.fixture(autouse=True)
def plain_sdpa():
    """With a mask, torch's fused kernels now and then give these small stock models gradients of NaN."""
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        yield


@pytest.fixture(autouse=True)
def fp32_convolutions(monkeypatch):
    """By default cuDNN rounds their operands to TF32, which turns a difference in the last bit into one of 1e-3."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def results_of(model, inputs):
    """The output in inference, and in one vector the gradients of a fixed mixture of it."""
    with torch.no_grad():
        out = model(**inputs)[0]
    tracked = model(**inputs)[0]
    model.zero_grad()
    tracked.backward(torch.arange(tracked.numel(), device=out.device).cos().view_as(tracked).to(tracked.dtype))
    return out, torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


def cast(model, inputs, dtype):
    return copy.deepcopy(model).to(dtype), {
        name: x.to(dtype) if x.is_floating_point() else x for name, x in inputs.items()
    }


def compare(exact, inputs):
    """Gives the ops that ran. fp32 shows any other maths, and bf16 reaches the experts and all of attention."""
    right = results_of(copy.deepcopy(exact), inputs)
    for dtype in torch.float32, torch.bfloat16:
        model, own_inputs = cast(exact, inputs, dtype)
        rounding = [error_of(*pair) for pair in zip(results_of(model, own_inputs), right, strict=True)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "rl.patch replaced nothing")
            rl.patch(model)
        for got, wanted, own in zip(results_of(model, own_inputs), right, rounding, strict=True):
            assert error_of(got, wanted) <= (2 * own + 4e-3 if dtype == torch.bfloat16 else 2 * own + 2e-4)
    with torch.no_grad(), mock.patch.object(_attention, "_leave", wraps=_attention._leave) as leave:
        ops = ops_in(lambda: model(**own_inputs))
    assert [type(call.args[0]).__name__ for call in leave.call_args_list if call.args[1].shape[-1] <= 256] == []
    return ops


def text(device):
    ids = tokens(device, 2, 16).clamp(min=1)
    mask = torch.ones_like(ids)
    mask[1, 14:] = 0
    return {"input_ids": ids, "attention_mask": mask}


@pytest.mark.parametrize("kind", sorted({*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, *POPULAR}))
def test_causal_language_model(device, kind):
    inputs = text(device)
    try:
        # On the host first, where a size that does not fit raises instead of ending the process.
        exact = small_model(small_config(kind))
        usable = all(x.isfinite().all() for x in results_of(*cast(exact, text("cpu"), torch.bfloat16)))
    except Exception as error:
        if kind in POPULAR:
            raise
        pytest.skip(f"it cannot be built small: {error!r:.150}")
    if not usable:
        pytest.skip("its random weights overflow")
    ops = compare(exact.to(device), inputs)
    assert ops == POPULAR.get(kind, ops)


@pytest.mark.parametrize(("kind", "ops"), [("bert", set()), ("modernbert", {"rope", "geglu"})])
@pytest.mark.parametrize("padded", [False, True])
def test_text_encoder(device, kind, ops, padded):
    config = small_config(kind, **({"is_decoder": False} if kind == "bert" else {}))
    inputs = {name: x for name, x in text(device).items() if padded or name == "input_ids"}
    assert compare(small_model(config, transformers.AutoModel).to(device), inputs) == ops | {"attention", "layer_norm"}


def test_vit(device):
    model = small_model(small_config("vit", image_size=32, patch_size=8), transformers.AutoModel)
    assert compare(model.to(device), {"pixel_values": torch.randn(2, 3, 32, 32, device=device)}) == {
        "attention",
        "layer_norm",
    }


@pytest.mark.parametrize("kind", ["moonshine", "sew-d"])
def test_speech(device, kind):
    """The one's layers clear their causal flag if they get a mask, and the other's activation calls a bound method."""
    model = small_model(small_config(kind), transformers.AutoModel).to(device)
    inputs = {"decoder_input_ids": tokens(device, 2, 7)} if model.config.is_encoder_decoder else {}
    assert "layer_norm" in compare(model, inputs | {"input_values": torch.randn(2, 2000, device=device)})


def qwen_with_vision(kind):
    config = small_config(kind, image_token_id=90, video_token_id=91, vision_start_token_id=92, vision_end_token_id=93)
    rotated = int(16 * config.text_config.rope_parameters.get("partial_rotary_factor", 1)) // 2
    config.text_config.rope_parameters["mrope_section"] = [rotated - 2 * (rotated // 3), rotated // 3, rotated // 3]
    config.vision_config.deepstack_visual_indexes = config.vision_config.fullatt_block_indexes = [1]
    return small_model(config, transformers.AutoModelForImageTextToText)


@pytest.mark.parametrize("kind", ["qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "qwen3_5"])
def test_qwen_with_an_image_first(device, kind):
    """Its patches all have the time 0, which is no position of a text."""
    model = qwen_with_vision(kind).to(device)
    vision = model.config.vision_config
    ids = tokens(device, 1, 12).clamp(1, 80)
    ids[0, :4] = 90
    inputs = {
        "input_ids": ids,
        "mm_token_type_ids": (ids == 90).int(),
        "pixel_values": torch.randn(16, 3 * vision.temporal_patch_size * vision.patch_size**2, device=device),
        "image_grid_thw": torch.tensor([[1, 4, 4]], device=device),
    }
    assert compare(model, inputs) >= {"attention", "rms_norm", "rope"}


@pytest.mark.parametrize("use_cache", [False, True])
def test_gemma_lets_an_images_tokens_see_each_other(device, use_cache):
    config = small_config("gemma3", image_token_index=90, mm_tokens_per_image=4)
    config.vision_config.image_size, config.vision_config.patch_size = 16, 4
    config.text_config.use_cache = use_cache
    ids = tokens(device, 1, 12).clamp(1, 80)
    ids[0, 3:7] = 90
    inputs = {
        "input_ids": ids,
        "token_type_ids": (ids == 90).long(),
        "pixel_values": torch.randn(1, 3, 16, 16).to(device),
    }
    model = small_model(config, transformers.AutoModelForImageTextToText)
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight, std=0.1)
    assert compare(model.to(device), inputs) >= {"attention", "rms_norm", "rope"}
