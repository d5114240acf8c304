"""A patched model on padded and packed batches, and with each kind of cache."""

import pytest
import torch
from tiny_models import assert_near, ops_in, patched_and_exact, tokens, transformers


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def mask_of(rows, device):
    return torch.tensor([[int(digit) for digit in row] for row in rows], device=device)


LEFT = ["0000111111111", "1111111111111", "0000000000011"]
ANYWHERE = ["0000111111111", "1111111110000", "0011111111100", "0000000000000"]


@pytest.mark.parametrize(
    ("kind", "rows"), [("llama", [*ANYWHERE, "1100111001111"]), ("qwen2_moe", ANYWHERE), ("gpt_oss", ANYWHERE)]
)
def test_padding(device, kind, rows):
    model, exact = patched_and_exact(kind, device)
    mask = mask_of(rows, device)
    ids = tokens(device, *mask.shape)
    got, right = (m(ids, attention_mask=mask).logits for m in (model, exact))
    assert got.isfinite().all()
    assert_near(got[mask.bool()], right[mask.bool()])


def test_padding_in_training(device):
    model, exact = patched_and_exact("gpt_oss", device)
    mask = mask_of(ANYWHERE, device)
    ids = tokens(device, *mask.shape)
    with torch.enable_grad():
        for m in (model, exact):
            m(ids, attention_mask=mask).logits[mask.bool()].float().square().sum().backward()
    for name in ("k_proj.weight", "q_proj.weight", "sinks"):
        got, right = (m.get_parameter(f"model.layers.0.self_attn.{name}").grad.flatten() for m in (model, exact))
        assert (got - right).norm() < 0.1 * right.norm()


@pytest.mark.parametrize("given", ["positions", "offsets"])
@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_packed_sequences_do_not_see_each_other(device, kind, given):
    model, exact = patched_and_exact(kind, device)
    sequences = [tokens(device, 1, length) for length in (7, 1, 9)]
    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=given == "offsets")
    batch = collate([{"input_ids": sequence[0].tolist()} for sequence in sequences])
    got = model(**{name: x.to(device) if torch.is_tensor(x) else x for name, x in batch.items()}).logits
    assert_near(got, torch.cat([exact(sequence).logits for sequence in sequences], 1))


def test_rows_that_share_their_positions_are_packed_alike(device):
    model, exact = patched_and_exact("llama", device)
    ids = tokens(device, 2, 12)
    got = model.model(ids, None, torch.arange(12, device=device)[None] % 6).last_hidden_state
    assert_near(got.view(4, 6, -1), exact.model(ids.view(4, 6)).last_hidden_state)


@pytest.mark.parametrize("rows", [None, LEFT], ids=["full", "padded"])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_a_cache_fed_in_uneven_pieces(device, kind, cache, rows):
    model, exact = patched_and_exact(kind, device)
    ids = tokens(device)
    mask = torch.ones_like(ids) if rows is None else mask_of(rows, device)
    config = model.config
    past = transformers.DynamicCache(config=config) if cache == "dynamic" else transformers.StaticCache(config, 20)
    pieces = [
        model(ids[:, begin:end], attention_mask=mask[:, :end], past_key_values=past).logits
        for begin, end in [(0, 2), (2, 3), (3, 7), (7, 8), (8, 11), (11, 12), (12, 13)]
    ]
    assert_near(torch.cat(pieces, 1)[mask.bool()], exact(ids, attention_mask=mask).logits[mask.bool()])


@pytest.mark.parametrize("cache", ["dynamic", "static", "compiled"])
@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_generate(device, kind, cache):
    model, exact = patched_and_exact(kind, device)
    mask = mask_of(LEFT, device)
    options = {
        "cache_implementation": "dynamic" if cache == "dynamic" else "static",
        "disable_compile": cache != "compiled",
    }
    if cache == "compiled":
        torch.compiler.reset()
        how = {} if device == "cuda" else {"backend": "aot_eager", "mode": None}
        options["compile_config"] = transformers.CompileConfig(fullgraph=True, **how)
        options["compile_config"]._compile_all_devices = True
    options |= {"max_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True, "pad_token_id": 0}
    result = model.generate(tokens(device), attention_mask=mask, **options)

    mask = torch.nn.functional.pad(mask, (0, 4), value=1)
    right = exact(result.sequences[:, :-1], attention_mask=mask, position_ids=mask.cumsum(1) - 1).logits
    assert_near(torch.stack(result.logits, 1), right[:, -5:])


def test_decoding_uses_its_own_kernel(device):
    model, _ = patched_and_exact("llama", device)
    mask = mask_of(LEFT, device)
    ops = ops_in(lambda: model.generate(tokens(device), attention_mask=mask, max_new_tokens=2, pad_token_id=0))
    assert "attention_decode" in ops


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_other_masks_go_to_transformers(device, kind):
    model, exact = patched_and_exact(kind, device)
    ids = tokens(device)
    bias = torch.randn(3, 1, 13, 13, device=device).bfloat16()
    assert_near(model(ids, attention_mask=bias).logits, exact(ids, attention_mask=bias.float()).logits)
    assert_near(model(ids, is_causal=False).logits, exact(ids, is_causal=False).logits)


def test_a_cache_that_disagrees_with_its_mask_is_refused():
    model, _ = patched_and_exact("gpt_oss", "cpu")
    past = transformers.DynamicCache(config=model.config)
    past.activate_past_recording()  # so a sliding layer keeps every key until it is cropped
    model(tokens("cpu"), past_key_values=past)
    with pytest.raises(ValueError, match="the cache gave 14 keys"):
        model(tokens("cpu", length=1), past_key_values=past)


def test_attention_weights_need_eager():
    model, _ = patched_and_exact("llama", "cpu")
    with pytest.raises(ValueError, match="no weights to return"):
        model(tokens("cpu"), output_attentions=True)
    model.set_attn_implementation("eager")
    assert len(model(tokens("cpu"), output_attentions=True).attentions) == 2
