"""A patched model on padded and packed batches, and with each kind of cache."""

import copy

import pytest
import torch
from any_model import small_config, small_model
from tiny_models import assert_near, in_fp32, ops_in, patched_and_exact, tiny, tokens, transformers

import ridgeline as rl


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def mask_of(rows, device):
    return torch.tensor([[int(digit) for digit in row] for row in rows], device=device)


LEFT = ["0000111111111", "1111111111111", "0000000000011"]
ANYWHERE = ["0000111111111", "1111111110000", "0011111111100", "0000000000000"]


HOLES = [*ANYWHERE, "1100111001111", "1010000000101"]


def seeing(mask, window):
    """The queries that see a key. What the others give differs between Transformers' own attentions."""
    length = mask.shape[1]
    band = torch.ones(length, length, device=mask.device).tril().triu(1 - (window or length))
    return mask.float() @ band.T > 0


@pytest.mark.parametrize("rows", [LEFT, ANYWHERE, HOLES], ids=["left", "right", "holes"])
@pytest.mark.parametrize(("kind", "window"), [("llama", None), ("qwen2_moe", 5), ("gpt_oss", None)])
def test_padding_sees_what_the_mask_lets_it(device, kind, window, rows):
    model, exact = patched_and_exact(kind, device)
    mask = mask_of(rows, device)
    ids = tokens(device, *mask.shape)
    got, right = (m(ids, attention_mask=mask).logits for m in (model, exact))
    assert got.isfinite().all()
    assert_near(got[seeing(mask, window)], right[seeing(mask, window)])
    assert "attention" in ops_in(lambda: model(ids, attention_mask=mask))


@pytest.mark.parametrize("rows", [ANYWHERE, HOLES], ids=["right", "holes"])
def test_padding_in_training(device, rows):
    model, exact = patched_and_exact("gpt_oss", device)
    mask = mask_of(rows, device)
    ids = tokens(device, *mask.shape)
    with torch.enable_grad():
        for m in (model, exact):
            m(ids, attention_mask=mask).logits.float().square().sum().backward()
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


def apart(exact, ids, lengths):
    return torch.cat([exact(document).logits for document in ids.split(lengths, 1)], 1)


def positions_of(lengths, device):
    return torch.cat([torch.arange(length, device=device) for length in lengths])[None]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("given", ["ones", "padding", "offsets", "static"])
def test_packed_documents_beside_a_mask_or_a_cache(device, given, dtype):
    model, exact = patched_and_exact("qwen2", device, dtype=dtype)
    ids = tokens(device, 1, 12)
    inputs = {"position_ids": positions_of([4, 6, 2], device), "attention_mask": torch.ones_like(ids)}
    if given in ("padding", "offsets"):
        inputs["attention_mask"][:, 10:] = 0
    if given == "offsets":
        inputs["cu_seq_lens_q"] = torch.tensor([0, 4, 10], dtype=torch.int32)
    if given == "static":
        inputs["past_key_values"] = transformers.StaticCache(model.config, 20)
    assert_near(model(ids, **inputs).logits[:, :10], apart(exact, ids[:, :10], [4, 6]))


@torch.no_grad()
def test_a_buffer_of_positions_is_read_anew_in_each_pass(device):
    model, exact = patched_and_exact("qwen2", device)
    ids, positions, masks = tokens(device, 1, 12), positions_of([12], device), []
    for layer in model.model.layers:
        layer.register_forward_pre_hook(lambda *call: masks.append(call[2]["attention_mask"]), with_kwargs=True)
    for lengths in [12], [5, 7], [12]:
        positions.data.copy_(positions_of(lengths, device))
        assert_near(model(ids, position_ids=positions).logits, apart(exact, ids, lengths))


def test_packed_documents_with_a_shared_config_or_through_the_decoder(device):
    model = tiny("llama", device)
    other = type(model)(model.config).to(device, torch.bfloat16)
    other.load_state_dict(model.state_dict())
    exact, ids, positions = in_fp32(model), tokens(device, 1, 12), positions_of([7, 5], device)
    rl.patch(model)
    assert other.config._attn_implementation == "sdpa"
    assert_near(other(ids, position_ids=positions, use_cache=False).logits, apart(exact, ids, [7, 5]))
    assert_near(model.lm_head(model.model.forward(ids, position_ids=positions)[0]), apart(exact, ids, [7, 5]))


@pytest.mark.parametrize("use_cache", [False, True])
def test_a_gap_in_the_positions_means_what_it_does_to_transformers(device, use_cache):
    model, exact = patched_and_exact("llama", device)
    ids, positions = tokens(device, 1, 12), torch.tensor([[*range(6), *range(40, 46)]], device=device)
    got, right = (m(ids, position_ids=positions, use_cache=use_cache).logits for m in (model, exact))
    assert_near(got, right)


def test_an_encoders_packed_documents(device):
    exact = small_model(small_config("modernbert"), transformers.AutoModelForMaskedLM).to(device)
    model, ids = copy.deepcopy(exact).bfloat16(), tokens(device, 1, 12)
    rl.patch(model)
    offsets = torch.tensor([0, 7, 12], dtype=torch.int32, device=device)
    got = model(ids, position_ids=positions_of([7, 5], device), cu_seq_lens_q=offsets, cu_seq_lens_k=offsets).logits
    assert_near(got, apart(exact, ids, [7, 5]))


def test_chunks_follow_each_rows_padding_into_decoding(device):
    exact = small_model(small_config("llama4_text", attention_chunk_size=4)).to(device)
    model, mask, ids = copy.deepcopy(exact).bfloat16(), mask_of(LEFT, device), tokens(device)
    rl.patch(model)
    past = transformers.DynamicCache(config=model.config)
    pieces = [
        model(ids[:, begin:end], attention_mask=mask[:, :end], past_key_values=past).logits
        for begin, end in [(0, 7), (7, 8), (8, 12), (12, 13)]
    ]
    assert_near(torch.cat(pieces, 1)[mask.bool()], exact(ids, attention_mask=mask).logits[mask.bool()])


def test_a_compiled_model_refuses_more_documents_than_it_has_room_for():
    model, _ = patched_and_exact("llama", "cpu", num_hidden_layers=1)
    torch.compiler.reset()
    compiled, ids = torch.compile(model, fullgraph=True, backend="aot_eager"), tokens("cpu", 1, 600)
    with pytest.raises(RuntimeError, match="give it cu_seq_lens_q"):
        compiled(ids, position_ids=torch.zeros_like(ids))


def test_rows_that_share_their_positions_are_packed_alike(device):
    model, exact = patched_and_exact("llama", device)
    ids = tokens(device, 2, 12)
    got = model.model(ids, None, torch.arange(12, device=device)[None] % 6).last_hidden_state
    assert_near(got.view(4, 6, -1), exact.model(ids.view(4, 6)).last_hidden_state)


@pytest.mark.parametrize("rows", [None, LEFT, HOLES[-3:]], ids=["full", "padded", "holes"])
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


@pytest.mark.parametrize("rows", [None, LEFT], ids=["full", "padded"])
@pytest.mark.parametrize("own", ["sdpa", "eager"])
def test_a_layer_that_is_not_causal_means_what_it_does_to_the_models_own_attention(device, own, rows):
    stock, ids = tiny("llama", device), tokens(device)
    stock.set_attn_implementation(own)
    for layer in stock.model.layers:
        layer.self_attn.is_causal = False
    model, mask = copy.deepcopy(stock), torch.ones_like(ids) if rows is None else mask_of(rows, device)
    rl.patch(model)
    assert_near(*(m(ids, attention_mask=mask).logits[mask.bool()] for m in (model, stock)))


def test_a_hook_may_read_and_change_the_mask(device):
    def hide_a_key(module, arguments, options):
        options["attention_mask"][:, :, 3:, 2] = torch.finfo(torch.bfloat16).min

    model, exact = patched_and_exact("llama", device)
    ids = tokens(device)
    for m in model, exact:
        m.model.layers[0].register_forward_pre_hook(hide_a_key, with_kwargs=True)
    assert_near(model(ids).logits, exact(ids).logits)


def test_an_unknown_keyword_goes_to_the_models_own_attention():
    model, exact = patched_and_exact("llama", "cpu")
    ids, bias = tokens("cpu"), torch.randn(3, 4, 13, 13).bfloat16()
    exact.set_attn_implementation("sdpa")
    assert_near(model(ids, position_bias=bias).logits, exact(ids, position_bias=bias.float()).logits)


def test_an_eager_model_still_gives_its_attention_weights():
    model, ids = tiny("llama"), tokens("cpu")
    model.set_attn_implementation("eager")
    right = model(ids, output_attentions=True).attentions
    rl.patch(model)
    assert_near(model(ids, output_attentions=True).attentions[1], right[1])


@pytest.mark.gpu
def test_a_mask_follows_its_layer_to_another_device():
    model, exact = patched_and_exact("llama", "cpu")
    ids, mask = tokens("cpu"), mask_of(LEFT, "cpu")
    layer = model.model.layers[1].cuda()
    to_card = lambda tree: torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.to("cuda"), tree)  # noqa: E731
    layer.register_forward_pre_hook(lambda _, *call: to_card(call), with_kwargs=True)
    layer.register_forward_hook(lambda _, inputs, out: out.cpu())
    got, right = (m(ids, attention_mask=mask, use_cache=False).logits[mask.bool()] for m in (model, exact))
    assert_near(got, right)
