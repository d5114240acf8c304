"""Soft caps, windows on both sides, any dims, dropout, position biases and any mask run on our kernels."""

import copy

import pytest
import torch
from any_model import small_config, small_model
from test_patch_sequences import ANYWHERE, HOLES, LEFT, apart, mask_of, positions_of
from tiny_models import (
    assert_near,
    assert_same_gradients,
    error_of,
    gradients_of,
    in_fp32,
    ops_in,
    patched_and_exact,
    tiny,
    tokens,
    transformers,
)

import ridgeline as rl
from ridgeline.transformers import _attention, _sequences


@pytest.fixture
def left(monkeypatch):
    """The layers whose calls went to the model's own attention."""
    layers, leave = [], _attention._leave
    monkeypatch.setattr(_attention, "_leave", lambda layer, *rest: layers.append(layer) or leave(layer, *rest))
    return layers


@pytest.fixture
def calls(monkeypatch):
    """The tensors and options of each call of the dense op."""
    seen, own = [], _sequences.attention
    monkeypatch.setattr(_sequences, "attention", lambda *qkv, **given: seen.append((qkv, given)) or own(*qkv, **given))
    return seen


KINDS = pytest.mark.parametrize(
    ("kind", "settings"), [("gemma2", {}), ("deepseek_v3", {}), ("llama", {"head_dim": 10})], ids=["cap", "v", "odd"]
)


@KINDS
@pytest.mark.parametrize("rows", [None, LEFT, HOLES[-3:]], ids=["full", "padded", "holes"])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@torch.no_grad()
def test_prefill_and_decoding(device, kind, settings, cache, rows, left):
    (model, exact), ids = patched_and_exact(kind, device, **settings), tokens(device)
    mask, config = torch.ones_like(ids) if rows is None else mask_of(rows, device), model.config
    past = transformers.DynamicCache(config=config) if cache == "dynamic" else transformers.StaticCache(config, 20)
    pieces = [
        model(ids[:, begin:end], attention_mask=mask[:, :end], past_key_values=past).logits
        for begin, end in [(0, 7), (7, 8), (8, 12), (12, 13)]
    ]
    assert_near(torch.cat(pieces, 1)[mask.bool()], exact(ids, attention_mask=mask).logits[mask.bool()])
    assert not left


@KINDS
@pytest.mark.parametrize("lengths", [[12], [7, 5]], ids=["whole", "packed"])
def test_training(device, kind, settings, lengths, left):
    (model, exact), ids = patched_and_exact(kind, device, **settings), tokens(device, 1, 12)
    inputs = {"position_ids": positions_of(lengths, device), "use_cache": False}
    assert_same_gradients(gradients_of(model.train(), ids, **inputs), gradients_of(exact, ids, **inputs))
    assert not left


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("own", ["eager", "sdpa", "ridgeline"])
@torch.no_grad()
def test_a_soft_cap_means_what_it_does_to_the_models_own_attention(own, dtype):
    if own == "sdpa" and not transformers.Gemma2Model._supports_sdpa:
        pytest.skip("this version allows a soft cap no sdpa")
    model, ids = tiny("gemma2", dtype=dtype, attn_implementation=own), tokens("cpu")
    capped, uncapped = in_fp32(model), in_fp32(model)
    for layer in uncapped.model.layers:
        layer.self_attn.attn_logit_softcapping = None
    assert error_of(capped(ids).logits, uncapped(ids).logits) > 0.1
    assert ("no soft cap" in rl.patch(model).replaced["model"]) == (own == "sdpa")
    assert_near(model(ids).logits, (uncapped if own == "sdpa" else capped)(ids).logits)


def encoder(kind, device, auto=transformers.AutoModel, **settings):
    exact = small_model(small_config(kind, **settings), auto, attn_implementation="eager").to(device)
    model = small_model(small_config(kind, **settings), auto).to(device, torch.bfloat16)
    model.load_state_dict(exact.state_dict())
    rl.patch(model)
    return model, exact


@pytest.mark.parametrize("rows", [None, ANYWHERE[:3], HOLES[-2:]], ids=["full", "padded", "holes"])
@pytest.mark.parametrize("compiled", [False, True])
@torch.no_grad()
def test_a_window_on_both_sides_needs_no_square_mask(device, rows, compiled, left, calls):
    model, exact = encoder("modernbert", device)
    mask = torch.ones(2, 13, dtype=torch.long, device=device) if rows is None else mask_of(rows, device)
    ids = tokens(device, *mask.shape)
    if compiled:
        torch.compiler.reset()
        model = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_near(*(one(ids, attention_mask=mask)[0][mask.bool()] for one in (model, exact)))
    options = calls[-1][1]
    assert options["window"] == (3, 3) and (options["attn_mask"] is None or options["attn_mask"].shape[2] == 1)
    assert not left


@pytest.mark.parametrize("padding", [0, 2])
@torch.no_grad()
def test_a_window_on_both_sides_stays_within_its_document(device, padding, left):
    (model, exact), ids = encoder("modernbert", device, transformers.AutoModelForMaskedLM), tokens(device, 1, 14)
    offsets, real = torch.tensor([0, 7, 14], dtype=torch.int32, device=device), 14 - padding
    mask = (torch.arange(14, device=device) < real).long()[None]
    got = model(ids, attention_mask=mask, position_ids=positions_of([7, 7], device), cu_seq_lens_q=offsets).logits
    assert_near(got[:, :real], apart(exact, ids[:, :real], [7, real - 7]))
    assert not left


@torch.no_grad()
def test_padding_between_tokens_is_one_row_of_mask(device, calls):
    model, mask = patched_and_exact("llama", device)[0], mask_of(HOLES, device)
    model(tokens(device, *mask.shape), attention_mask=mask)
    (q, _, _), options = calls[0]
    assert q.shape[-1] == 16 and options["causal"] and options["attn_mask"].shape == (len(HOLES), 1, 1, 13)


@pytest.mark.parametrize("padded", [False, True])
def test_a_position_bias_is_applied_and_trained(device, padded, left):
    model, exact = encoder("t5", device, transformers.AutoModelForSeq2SeqLM, decoder_start_token_id=0)
    mask = mask_of(ANYWHERE[:3], device) if padded else None
    ids, labels, found = tokens(device), tokens(device, 3, 6), []
    for one in model, exact:
        one(ids, attention_mask=mask, labels=labels).loss.backward()
        found.append({name: p.grad.flatten() for name, p in one.named_parameters() if "attention_bias" in name})
    assert_same_gradients(*found)
    options = {"max_new_tokens": 4, "eos_token_id": None, "output_logits": True, "return_dict_in_generate": True}
    result = model.generate(ids, attention_mask=mask, **options)
    right = exact(ids, attention_mask=mask, decoder_input_ids=result.sequences[:, :-1]).logits
    assert_near(torch.stack(result.logits, 1), right)
    assert found[0] and not left


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
@pytest.mark.parametrize("shape", [(3, 1, 13, 13), (1, 4, 13, 13), (3, 1, 1, 13)], ids=str)
def test_a_users_additive_mask_has_its_gradient(device, kind, shape, left):
    (model, exact), ids = patched_and_exact(kind, device), tokens(device)
    bias, results = torch.randn(shape, device=device).bfloat16(), []
    bias[..., 4] = torch.finfo(bias.dtype).min
    for one, mask in (model, bias.clone().requires_grad_()), (exact, bias.float().requires_grad_()):
        logits = one(ids, attention_mask=mask).logits
        results.append((logits, torch.autograd.grad(logits.float().square().sum(), mask)[0]))
    assert_near(results[0][0], results[1][0])
    assert error_of(results[0][1], results[1][1]) < 0.1 and not left


@pytest.mark.parametrize("own", ["sdpa", "eager"])
@torch.no_grad()
def test_a_users_boolean_mask_means_what_it_does_to_the_models_own_attention(device, own, left):
    stock, ids = tiny("llama", device, attn_implementation=own), tokens(device)
    model, mask = copy.deepcopy(stock), (torch.rand(3, 1, 13, 13) < 0.5).logical_or(torch.eye(13)).to(device)
    rl.patch(model)
    assert_near(model(ids, attention_mask=mask).logits, stock(ids, attention_mask=mask).logits)
    assert bool(left) == (own == "eager")


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
@torch.no_grad()
def test_a_decoder_may_look_both_ways(device, kind, left):
    (model, exact), ids = patched_and_exact(kind, device), tokens(device)
    assert_near(model(ids, is_causal=False).logits, exact(ids, is_causal=False).logits)
    assert not left


@pytest.mark.parametrize("queries", [13, 1])
@torch.no_grad()
def test_dropout_is_drawn_from_torchs_generator_and_leaves_the_mean(device, queries, left):
    model, ids = patched_and_exact("llama", device, attention_dropout=0.25)[0], tokens(device, 1, queries)
    outputs = []
    model.model.layers[0].self_attn.register_forward_hook(lambda _, x, out: outputs.append(out[0].float()))
    model(ids)
    for seed in 1, 1, 2:
        torch.manual_seed(seed)
        model.train()(ids.expand(200, -1))
    plain, first, again, other = outputs
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert error_of(first.mean(0), plain[0]) < 0.1 < error_of(first, plain.expand_as(first)) and not left


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_recomputation_drops_the_same_weights(device, reentrant):
    model, ids = patched_and_exact("llama", device, attention_dropout=0.5, use_cache=False)[0].train(), tokens(device)
    torch.manual_seed(1)
    right = gradients_of(model, ids)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    torch.manual_seed(1)
    assert_same_gradients(gradients_of(model, ids), right)
    assert "attention_backward" in ops_in(lambda: gradients_of(model, ids))


def test_a_padded_training_step_with_dropout_compiles_whole(device):
    model, mask = patched_and_exact("gemma2", device, attention_dropout=1e-6)[0].train(), mask_of(HOLES[-2:], device)
    ids = tokens(device, *mask.shape)
    right = gradients_of(model, ids, attention_mask=mask)
    torch.compiler.reset()
    model.compile(fullgraph=True, backend="aot_eager")
    assert_same_gradients(gradients_of(model, ids, attention_mask=mask), right)
