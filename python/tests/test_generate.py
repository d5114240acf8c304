"""rl.generate against the ordinary loop."""

import collections
import contextlib
import copy
import logging

import pytest
import torch
from any_model import small_config, small_model
from checkpoints import write_gpt_oss
from tiny_models import BOUND, SETTINGS, error_of, in_fp32, tiny, tokens, transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import ridgeline as rl
from ridgeline.transformers._generation import cache, loop, sampling, segment

EVERYTHING = {"return_dict_in_generate": True, "output_logits": True, "output_scores": True}
SAMPLING = {"do_sample": True, "temperature": 0.8, "top_k": 20, "top_p": 0.9, "min_p": 0.01, "repetition_penalty": 1.3}


class Streamer(list):
    def put(self, value):
        self.append(value.tolist())

    def end(self):
        self.append("end")


@pytest.fixture
def replayed(monkeypatch):
    """How many steps each segment replayed."""
    counts, leave = [], loop.Loop._leave
    monkeypatch.setattr(loop.Loop, "_leave", lambda self, part, steps: counts.append(steps) or leave(self, part, steps))
    return counts


@pytest.fixture
def launches(monkeypatch):
    """The ops of the latest fused step, by name."""
    counts, fused = collections.Counter(), segment.fused

    def count(program):
        program = fused(program)
        counts.clear()
        counts.update(node.function.__name__.partition(".")[0].strip("_") for node in program.nodes)
        return program

    monkeypatch.setattr(segment, "fused", count)
    return counts


def patched(kind, device, dtype=torch.float32, **settings):
    model = tiny(kind, device, dtype, **settings)
    rl.patch(model)
    return model


def prompts(device, padding="left"):
    ids = tokens(device, 3, 7).clamp(min=1)
    mask = torch.ones_like(ids)
    if padding != "none":
        mask[0, :5] = mask[1, :1] = 0
    if padding == "holes":
        mask[2, 4] = 0
    return {"input_ids": ids, "attention_mask": mask, "pad_token_id": 0}


def cache_of(output):
    return output.get("cache", output.get("past_key_values"))


def assert_same(got, right):
    assert type(got) is type(right) and list(got) == list(right)
    assert torch.equal(got.sequences, right.sequences)
    torch.testing.assert_close((got.logits, got.scores), (right.logits, right.scores), rtol=1e-3, atol=1e-3)
    assert cache_of(got).get_seq_length() == cache_of(right).get_seq_length()
    for own, other in zip(cache_of(got).layers, cache_of(right).layers, strict=True):
        for name in "keys", "values", "conv_states", "recurrent_states":
            torch.testing.assert_close(getattr(own, name, None), getattr(other, name, None), rtol=1e-3, atol=1e-3)


def compare(model, **options):
    """In fp32. Gives our output."""
    outputs, streams = [], []
    for generate in model.generate, lambda **given: rl.generate(model, **given):
        torch.manual_seed(1)
        streams.append(Streamer())
        outputs.append(generate(**{"max_new_tokens": 16} | EVERYTHING | options, streamer=streams[-1]))
    assert_same(outputs[1], outputs[0])
    assert streams[0] == streams[1]
    return outputs[1]


@pytest.mark.parametrize("padding", ["none", "left", "holes"])
@pytest.mark.parametrize("kind", ["llama", "qwen2", "gpt_oss"])
def test_greedy_results_are_the_ordinary_ones(device, kind, padding, replayed):
    model = patched(kind, device)
    model.set_experts_implementation("batched_mm")
    compare(model, **prompts(device, padding))
    assert replayed == [15]


@pytest.mark.parametrize(
    "options",
    [
        SAMPLING,
        SAMPLING | {"num_return_sequences": 2},
        {"repetition_penalty": 2.0},
        {"no_repeat_ngram_size": 2, "do_sample": True},  # which only the host can run
        {"min_new_tokens": 9, "eos_token_id": list(range(40))},
        {"min_length": 15, "eos_token_id": list(range(40))},
        {"prefill_chunk_size": 4},
    ],
    ids=str,
)
def test_options(device, options, replayed):
    compare(patched("llama", device), **prompts(device), **options)
    assert len(replayed) == 1


@pytest.mark.parametrize("options", [{}, {"no_repeat_ngram_size": 30}])
def test_nothing_past_the_last_end_token_is_kept(device, options, replayed):
    model, inputs = patched("qwen2", device), prompts(device)
    free = model.generate(**inputs, max_new_tokens=16)[:, 7:]
    ends = [int(free[0, 3]), int(free[1, 6]), int(free[2, 9])]
    got = compare(model, **inputs, eos_token_id=ends, **options)
    assert 1 < got.sequences.shape[1] - 7 <= 10 and replayed == [got.sequences.shape[1] - 8]


def test_a_dropped_step_draws_no_random_numbers(device, monkeypatch):
    model, inputs, after = patched("llama", device), prompts(device), []
    for depth in 1, 2:
        monkeypatch.setattr(loop, "_STEPS_QUEUED", depth)
        torch.manual_seed(3)
        assert (
            8
            < rl.generate(model, **inputs, do_sample=True, max_new_tokens=200, eos_token_id=[1, 2, 3, 4]).shape[1]
            < 207
        )
        after.append(torch.rand(4, device=device))
    assert torch.equal(*after)


@pytest.mark.parametrize("padding", ["none", "left"])
@pytest.mark.parametrize("options", [{"min_new_tokens": 9}, SAMPLING], ids=["greedy", "sampled"])
def test_the_step_is_recorded_without_waiting_for_the_prompt(device, padding, options, monkeypatch, replayed):
    reads, when_checked = [], []
    choose, check = loop.Loop._choose, segment.Segment.check

    class Reads(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            if function.__name__ in ("tolist", "item", "__bool__", "__int__", "nonzero", "equal", "allclose"):
                reads.append(function.__name__)
            return function(*arguments, **(options or {}))

    def start(self, logits):
        watch.enter_context(Reads())
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("error")
            watch.callback(torch.cuda.set_sync_debug_mode, "default")
        choose(self, logits)

    monkeypatch.setattr(loop.Loop, "_choose", start)
    monkeypatch.setattr(segment.Segment, "check", lambda self: when_checked.append(watch.close()) or check(self))
    model = patched("llama", device, torch.bfloat16)
    with contextlib.ExitStack() as watch:
        rl.generate(model, **prompts(device, padding), max_new_tokens=12, eos_token_id=0, **options)
    assert reads == [] and len(when_checked) == len(replayed) == 1


@pytest.mark.parametrize("padding", ["left", "holes"])
def test_a_wrong_guess_at_the_first_step_is_dropped(device, padding, monkeypatch, replayed):
    of = segment.Outlook.of
    monkeypatch.setattr(segment.Outlook, "of", lambda given, steps_later=0: of({} if steps_later else given))
    compare(patched("llama", device), **prompts(device, padding))
    assert replayed == [15]


def test_the_prompts_cache_is_written_once(device, monkeypatch, replayed):
    copies, with_room = [], cache._with_room
    monkeypatch.setattr(cache, "_with_room", lambda *given: copies.append(given[1]) or with_room(*given))
    model = patched("llama", device)
    got = compare(model, **prompts(device))
    assert copies == [15] * 2 * model.config.num_hidden_layers and replayed == [15]
    assert not any("update" in vars(layer) for layer in cache_of(got).layers)


def test_segments_follow_each_other(device, monkeypatch, replayed):
    monkeypatch.setattr(loop, "FIRST_STEPS", 6)
    compare(patched("qwen2", device), **prompts(device), **SAMPLING, max_new_tokens=36)
    assert replayed == [6, 8, 17]


def test_a_conversation_goes_on_in_the_users_cache(device, replayed):
    model, first, more = patched("qwen2", device), tokens(device, 1, 4), tokens(device, 1, 3)
    texts = []
    for generate in model.generate, lambda *ids, **given: rl.generate(model, *ids, **given):
        options = {"past_key_values": transformers.DynamicCache(config=model.config), "max_new_tokens": 9}
        texts.append(generate(torch.cat([generate(first, **options), more], 1), **options))
    assert torch.equal(*texts) and replayed == [8, 8]


def test_embeddings_as_the_prompt(device, replayed):
    compare(patched("llama", device), inputs_embeds=torch.randn(2, 5, 64, device=device))
    assert replayed == [15]


# In 5.17, Phi-3 goes on dropping its cache at every step.
AFTER_RESTART = [] if transformers.__version__.startswith("5.17.") else [13]
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8, "rope_theta": 100.0}


@pytest.mark.parametrize(
    ("kind", "settings", "segments"),
    [
        ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 16}, [9, *AFTER_RESTART]),
        ("llama", {"rope_parameters": LONG_ROPE | {"original_max_position_embeddings": 16, "factor": 4.0}}, [9, 13]),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}, "max_position_embeddings": 16}, [9]),
    ],
)
def test_a_rope_that_changes_with_the_length(device, kind, settings, segments, replayed):
    model = small_model(small_config(kind, **{"max_position_embeddings": 64} | copy.deepcopy(settings))).to(device)
    rl.patch(model)
    compare(model, **prompts(device), max_new_tokens=24, eos_token_id=None)
    assert replayed == segments


@pytest.mark.parametrize(
    "options",
    [{"num_beams": 2}, {"prompt_lookup_num_tokens": 2}, {"use_cache": False}, {"output_hidden_states": True}],
    ids=str,
)
def test_other_modes_run_the_ordinary_loop(options, replayed, caplog):
    model, ids = patched("llama", "cpu"), tokens("cpu", 1, 5)
    with caplog.at_level(logging.INFO, "ridgeline"):
        assert torch.equal(
            rl.generate(model, ids, max_new_tokens=9, **options), model.generate(ids, max_new_tokens=9, **options)
        )
    assert not replayed and "ordinary steps" in caplog.text


def test_an_assistant_is_used():
    model, assistant, ids, calls = patched("llama", "cpu"), tiny("llama", dtype=torch.float32), tokens("cpu", 1, 5), []
    assistant.register_forward_hook(lambda *_: calls.append(1))
    assert torch.equal(
        rl.generate(model, ids, max_new_tokens=9, assistant_model=assistant), model.generate(ids, max_new_tokens=9)
    )
    assert calls


def test_a_hook_sees_every_step(device):
    model, ids, calls = patched("llama", device), tokens(device), []
    rl.generate(model, ids, max_new_tokens=9)
    model.model.layers[1].mlp.register_forward_hook(lambda *_: calls.append(1))
    rl.generate(model, ids, max_new_tokens=9)
    assert len(calls) == 9


def test_changed_weights_and_adapters_are_seen(device, replayed):
    peft = pytest.importorskip("peft")
    model, inputs = patched("llama", device), prompts(device)
    texts = [compare(model, **inputs).sequences]
    model.model.norm.weight.data = torch.randn(64, device=device)
    texts.append(compare(model, **inputs).sequences)
    config = peft.LoraConfig(
        r=8, lora_alpha=64, target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM"
    )
    model = peft.get_peft_model(model, config).eval()
    texts.append(compare(model, **inputs).sequences)
    with model.disable_adapter():
        assert torch.equal(compare(model, **inputs).sequences, texts[1])
    assert not torch.equal(texts[0], texts[1]) and not torch.equal(texts[1], texts[2]) and replayed == [15] * 4


def behind_torchs_back(x):
    from torch.utils._python_dispatch import _disable_current_modes

    with _disable_current_modes():
        return x.mul_(2)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x * 2 if x.sum() > 0 else x,
        lambda x: x * x.flatten().tolist()[0],
        lambda x: x + x[x > 0].mean(),
        lambda x: x + torch.rand_like(x),
        behind_torchs_back,
    ],
    ids=["branch", "list", "dynamic shape", "random", "unseen kernel"],
)
@pytest.mark.parametrize("inference", [False, True])
def test_a_step_that_cannot_be_repeated_is_not_replayed(device, change, inference, monkeypatch, replayed):
    from transformers.models.llama import modeling_llama

    half = modeling_llama.rotate_half
    monkeypatch.setattr(modeling_llama, "rotate_half", lambda x: change(half(x)))
    with torch.inference_mode(inference):
        compare(tiny("llama", device, torch.float32), **prompts(device))
    assert not replayed


@pytest.mark.gpu
def test_a_failed_capture_leaves_the_card_usable(monkeypatch, replayed):
    forward = segment.Segment.forward
    monkeypatch.setattr(
        segment.Segment, "forward", lambda self: torch.cuda.current_stream().synchronize() or forward(self)
    )
    compare(patched("llama", "cuda"), **prompts("cuda"), do_sample=True)
    assert not replayed


def fusing(device):
    """On the CPU, torch's linear layers stay unless our back end is asked for."""
    return rl.backend("cpu") if device == "cpu" else contextlib.nullcontext()


@torch.no_grad()
def assert_follows(exact, model, inputs, bound=BOUND):
    """The logits of every step, against the reference's on the same text."""
    with fusing(model.device.type):
        got = rl.generate(model, **inputs, max_new_tokens=12, eos_token_id=None, **EVERYTHING)
    length, steps = inputs["input_ids"].shape[1], iter(range(12))
    force = [lambda ids, scores: torch.zeros_like(scores).scatter_(1, got.sequences[:, [length + next(steps)]], 1)]
    right = exact.generate(**inputs, max_new_tokens=12, eos_token_id=None, logits_processor=force, **EVERYTHING)
    for own, wanted in zip(got.logits, right.logits, strict=True):
        assert error_of(own, wanted) < bound


@pytest.mark.parametrize("padding", ["none", "left", "holes"])
@pytest.mark.parametrize("kind", SETTINGS)
def test_fused_steps_follow_fp32(device, kind, padding, replayed):
    model = tiny(kind, device)
    exact = in_fp32(model)
    if kind == "gpt_oss":
        model.set_experts_implementation("batched_mm")
    rl.patch(model)
    assert_follows(exact, model, prompts(device, padding))
    assert replayed == [11]


@pytest.mark.parametrize("padding", ["none", "left", "holes"])
@pytest.mark.parametrize(
    ("kind", "settings", "op"),
    [
        ("gemma2", {}, "attention_decode"),
        ("deepseek_v3", {}, "attention_decode"),
        ("llama", {"head_dim": 12}, "attention"),
    ],
)
def test_attention_that_one_launch_cannot_do(device, kind, settings, op, padding, replayed, launches):
    model = tiny(kind, device, **settings)
    exact = in_fp32(model)
    rl.patch(model)
    assert_follows(exact, model, prompts(device, padding))
    assert replayed == [11] and launches[op] == 2 and not launches["append_and_attend"]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("batch", "length"), [(1, 1), (1, 2100), (2, 130), (4, 700), (9, 40), (40, 300), (70, 9), (125, 170)]
)
@pytest.mark.parametrize(
    ("kind", "heads", "kv_heads", "dim"),
    [("llama", 8, 2, 128), ("qwen2", 14, 1, 64), ("qwen3_moe", 8, 1, 128), ("gpt_oss", 8, 1, 64), ("qwen3", 3, 3, 256)],
)
def test_fused_steps_at_the_sizes_of_each_kernel(kind, heads, kv_heads, dim, batch, length, replayed):
    sizes = {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": dim, "hidden_size": 608}
    window = {"sliding_window": 150} if "sliding_window" in SETTINGS[kind] else {}
    model = tiny(kind, "cuda", initializer_range=0.04, **sizes, **window)
    exact = in_fp32(model)
    rl.patch(model)
    ids = tokens("cuda", batch, length)
    pads = torch.randint(length, (batch, 1), device="cuda") * (batch > 1)
    assert_follows(
        exact, model, {"input_ids": ids, "attention_mask": (torch.arange(length, device="cuda") >= pads).long()}
    )
    assert replayed == [11]


@pytest.mark.parametrize(
    "context", [torch.inference_mode, lambda: torch.autocast("cuda"), lambda: torch.autocast("cpu")]
)
def test_fused_steps_in_fp16_and_in_other_modes(device, context, replayed):
    model = tiny("qwen3", device, torch.float16)
    exact = in_fp32(model)
    rl.patch(model)
    with context():
        assert_follows(exact, model, prompts(device))
    assert replayed == [11]


@pytest.mark.parametrize(
    ("kind", "layer"),
    [
        ("llama", {"linears": 4}),
        ("qwen3", {"linears": 4}),
        ("phi3", {"linears": 4}),
        ("qwen3_moe", {"linears": 3, "fused_moe": 1}),
        ("mixtral", {"linears": 3, "fused_moe": 1}),
        ("gpt_oss", {"linears": 3, "fused_moe": 1}),
    ],
)
def test_a_layer_takes_few_launches(device, kind, layer, launches, tmp_path):
    if kind == "gpt_oss":
        write_gpt_oss(tmp_path, top_k=2)
        model = rl.from_pretrained(tmp_path, device_map=device)
        for parameter in model.parameters():  # a mapped file leaves them unaligned
            parameter.data = parameter.data.clone()
    else:
        model = small_model(small_config(kind)).to(device, torch.bfloat16)
        rl.patch(model)
    with fusing(device):
        rl.generate(model, **prompts(device, "none"), max_new_tokens=8, eos_token_id=None)
    of_layers = {name: 2 * count for name, count in (layer | {"append_and_attend": 1}).items()}
    others = launches - collections.Counter(of_layers) - collections.Counter(["linears"])  # the head
    assert {name: launches[name] for name in of_layers} == of_layers | {"linears": of_layers["linears"] + 1}
    assert not others.keys() & {"rms_norm", "rope", "swiglu", "route_as_topk"} and others.total() <= 20, others


# These must be replayed.
POPULAR = {
    *("llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "qwen3_next", "qwen3_5_text", "phi3"),
    *("cohere", "gpt_neox", "olmo2", "gemma2", "gemma3_text", "glm4", "glm4_moe", "deepseek_v3", "gpt_oss", "gpt2"),
}


@pytest.mark.parametrize("kind", sorted({*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, *POPULAR}))
def test_every_family(device, kind, replayed, caplog):
    if device == "cuda" and kind not in POPULAR:
        pytest.skip("the CPU records the same ops")
    options = {"max_new_tokens": 9, "eos_token_id": None, "do_sample": False}
    try:
        exact = small_model(small_config(kind))
        right = exact.generate(**prompts("cpu"), **options, **EVERYTHING)
        assert all(step.isfinite().all() for step in right.logits)
    except Exception as error:
        if kind in POPULAR:
            raise
        pytest.skip(f"it cannot generate when built small: {error!r:.150}")
    exact, inputs = exact.to(device), prompts(device)
    with caplog.at_level(logging.INFO, "ridgeline"):
        if device == "cpu":
            assert_follows(exact, copy.deepcopy(exact), inputs, bound=2e-3)
        if kind in POPULAR:
            model = copy.deepcopy(exact).bfloat16()
            rl.patch(model)
            replayed.clear()
            assert_follows(exact, model, inputs, bound=2 * BOUND)
    assert kind not in POPULAR or replayed == [11], caplog.text


@pytest.mark.parametrize("vocabulary", [1, 77, 96, 1024])
def test_the_first_of_equal_scores_is_chosen(device, vocabulary):
    scores = torch.randint(-40, 3, (30, vocabulary), device=device).bfloat16()
    scores[0], scores[1, vocabulary // 2 :] = -torch.inf, torch.nan
    assert torch.equal(sampling.first_highest(scores), scores.argmax(-1))


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        (transformers.BatchEncoding({"input_ids": torch.tensor([[1, 2]])}), r"\*\*inputs"),
        ("Hello", "has type str"),
        ([[1, 2]], "has type list"),
        (torch.tensor([1, 2]), r"shape \[2\], not \[batch, length\]"),
    ],
)
def test_a_prompt_that_is_no_batch_of_ids_is_refused(prompt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rl.generate(tiny("llama", "cpu"), prompt, max_new_tokens=1)
