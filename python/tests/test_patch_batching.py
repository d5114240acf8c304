"""Transformers' continuous batching on our paged kernels."""

import collections
import copy

import pytest
import torch
from any_model import small_config, small_model
from tiny_models import in_fp32, patched_and_exact, tiny, tokens, transformers
from transformers.generation.continuous_batching.input_outputs import ContinuousBatchingIOs

import ridgeline as rl
from ridgeline.transformers._batching import step

LENGTHS, NEW = (3, 21, 9, 1, 14), 7
PAGE = "page_size" if hasattr(transformers.ContinuousBatchingConfig, "page_size") else "block_size"


@pytest.fixture
def calls(monkeypatch):
    """Of our ops, by name and by whether they read pages."""
    counts = collections.Counter()

    def counting(name, own):
        def run(*tensors, **options):
            counts[name, options["pages"] is not None] += 1
            return own(*tensors, **options)

        return run

    for name in "packed", "decode":
        monkeypatch.setattr(step, f"attention_{name}", counting(name, getattr(step, f"attention_{name}")))
    return counts


@torch.no_grad()
def assert_follows(exact, model, page=8, persistent=False, **settings):
    """Prompts are cut into pieces, which share batches with decoding. Each token has the reference's probability."""
    prompts = [tokens("cpu", 1, length)[0].tolist() for length in LENGTHS]
    prompts.append(prompts[1][:17])  # whose first pages may be shared
    settings = {PAGE: page, "num_blocks": 64, "max_batch_tokens": 16, "return_logprobs": True} | settings
    results = model.generate_batch(
        prompts,
        transformers.GenerationConfig(max_new_tokens=NEW, do_sample=False, eos_token_id=-1),
        transformers.ContinuousBatchingConfig(**settings),
        persistent_manager=persistent,
    )
    assert len(results) == len(prompts)
    for result in results.values():
        assert result.error is None and len(result.generated_tokens) == NEW
        text = torch.tensor([result.prompt_ids + result.generated_tokens], device=exact.device)
        right = exact(text[:, :-1]).logits[0, -NEW:].log_softmax(-1).gather(1, text[0, -NEW:, None])[:, 0]
        torch.testing.assert_close(torch.tensor(result.logprobs), right.cpu(), rtol=0, atol=0.06)


@pytest.mark.parametrize("page", [8, 5])
@pytest.mark.parametrize("kind", ["llama", "qwen3", "qwen2", "gpt_oss", "gemma2"])
def test_prefill_and_decoding_read_the_pages(device, kind, page, calls):
    model, exact = patched_and_exact(kind, device)
    assert_follows(exact, model, page)
    assert calls["packed", True] > 0 and (calls["decode", True] > 0 or device == "cuda")  # where a window pads batches
    assert model.config._attn_implementation == "ridgeline"


def test_each_layer_calls_one_kernel_in_each_step(device, calls):
    (model, exact), steps = patched_and_exact("llama", device), []
    model.register_forward_pre_hook(lambda _, x, given: steps.append("read_index" in given), with_kwargs=True)
    assert_follows(exact, model, use_cuda_graph=False)
    assert calls.total() == 2 * sum(steps) and calls["packed", False] == 2  # only the first has nothing to read
    assert calls["decode", True] >= 2 * (NEW - 2)


def test_a_step_waits_for_inputs_that_arrive_late(device, monkeypatch):
    (model, exact), own = patched_and_exact("llama", device), ContinuousBatchingIOs.get_model_kwargs

    def late(*arguments, **options):
        inputs = own(*arguments, **options)
        ids = inputs["input_ids"].clone()
        inputs["input_ids"].zero_()
        if device == "cuda":
            torch.cuda._sleep(50_000_000)
        inputs["input_ids"].copy_(ids)
        return inputs

    monkeypatch.setattr(ContinuousBatchingIOs, "get_model_kwargs", late)
    assert_follows(exact, model, use_cuda_graph=False, use_async_batching=False)


def test_inputs_wait_for_buffers_that_are_cleared_late(device, monkeypatch):
    (model, exact), own = patched_and_exact("llama", device), ContinuousBatchingIOs._reset_static_tensors

    def late(self, *arguments, **options):
        if self.device.type == "cuda":
            torch.cuda._sleep(300_000_000)
        own(self, *arguments, **options)

    monkeypatch.setattr(ContinuousBatchingIOs, "_reset_static_tensors", late)
    for _ in range(2):  # a kept manager clears them again
        assert_follows(exact, model, persistent=True)
    model.destroy_cached_continuous_batching_manager()


def test_decoding_uses_the_block_table_unless_it_is_turned_off(device, monkeypatch):
    (model, exact), tables, own = patched_and_exact("llama", device), [], step._last_rows
    monkeypatch.setattr(step, "_last_rows", lambda table, *rest: tables.append(table.shape[1]) or own(table, *rest))
    assert_follows(exact, model, max_blocks_per_request=0)
    assert not tables
    assert_follows(exact, model, max_blocks_per_request=3)  # which the longest text outgrows
    assert set(tables) == {3}


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_batches_that_are_padded_and_compiled(device, kind):
    model, exact = patched_and_exact(kind, device)
    torch.compiler.reset()
    how = transformers.CompileConfig(backend="eager", mode=None, dynamic=True)
    assert_follows(exact, model, decode_compile_config=how, q_padding_interval_size=8, kv_padding_interval_size=32)


def test_odd_dims_do_not_take_the_slow_kernel(device, calls):
    model, exact = patched_and_exact("llama", device, head_dim=12)
    assert_follows(exact, model)
    assert calls["packed", True] > 0 and not calls["decode", True]


def test_naming_our_attention_is_enough_and_a_manager_may_be_kept(device, calls):
    model = tiny("llama", device, attn_implementation="ridgeline")
    exact = in_fp32(model)
    for replays in False, device == "cuda":  # the graphs are kept too, and they call no Python
        calls.clear()
        assert_follows(exact, model, persistent=True)
        assert (calls["decode", True] == 0) == replays
    model.destroy_cached_continuous_batching_manager()


@pytest.mark.parametrize("kind", ["deepseek_v3", "diffllama"])
def test_a_layer_may_work_on_what_the_cache_gives_it(device, kind, calls):
    if transformers.__version__.startswith("5.17."):
        pytest.skip("its layers never see the paged cache")
    exact = in_fp32(tiny(kind) if kind == "deepseek_v3" else small_model(small_config(kind))).to(device)
    model = copy.deepcopy(exact).bfloat16()
    rl.patch(model)
    assert_follows(exact, model)
    assert calls.total() > 0


@pytest.mark.parametrize("patches", [False, True])
def test_any_other_model_runs_transformers_own(patches, calls):
    model = tiny("llama", dtype=torch.float32)
    exact = in_fp32(model)
    if patches:
        rl.patch(model)
    assert_follows(exact, model)
    assert not calls and model.config._attn_implementation == ("ridgeline" if patches else "sdpa")
