"""rl.from_pretrained on linear layers and experts in fp8 and MXFP4."""

import copy
import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from test_generate import assert_follows, launches, prompts, replayed  # noqa: F401
from tiny_models import BOUND, error_of, in_fp32, tiny, tokens, transformers

import ridgeline as rl
from ridgeline.transformers._rounding import readers

SQUARE = 128, 128
SIZES = {"hidden_size": 256, "intermediate_size": 384, "head_dim": 64, "initializer_range": 0.05}
# As in Qwen3's checkpoints.
PUBLISHED = {"activation_scheme": "dynamic", "fmt": "e4m3", "quant_method": "fp8", "weight_block_size": [128, 128]}


def layers_of(model):
    return {name: one for name, one in model.named_modules() if name.endswith("_proj")}


def rounded(model, kind):
    """In fp32, with the values that its weights have once quantised."""
    exact = in_fp32(model)
    weights = [layer.weight.data for layer in layers_of(exact).values()]
    for experts in (one for name, one in exact.named_modules() if name.endswith(".experts")):
        weights += [
            one.data.mT if experts.is_transposed else one.data for one in (experts.gate_up_proj, experts.down_proj)
        ]
    for weight in weights:
        if kind == "fp8":
            weight.copy_(
                rl.dequantize_fp8(rl.quantize_fp8(weight, block=SQUARE), block=SQUARE, out_dtype=torch.float32)
            )
        else:
            weight.copy_(rl.dequantize_mxfp4(rl.quantize_mxfp4(weight), out_dtype=torch.float32))
    return exact


def sparse(family, **sizes):
    """Every token takes every expert, so that rounding cannot change the routing."""
    hidden = {"intermediate_size" if family == "gpt_oss" else "moe_intermediate_size": 256}
    count = {"num_local_experts" if family == "gpt_oss" else "num_experts": 3, "num_experts_per_tok": 3}
    return tiny(family, **SIZES | hidden | count | sizes)


def write_fp8(folder, model, scale_dtype=torch.float32):
    model.save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors")
    for name in [key.removesuffix(".weight") for key in tensors if key.endswith("_proj.weight") or ".experts." in key]:
        values, scales = rl.quantize_fp8(tensors[f"{name}.weight"], block=SQUARE)
        tensors |= {f"{name}.weight": values, f"{name}.weight_scale_inv": scales.to(scale_dtype)}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": PUBLISHED}))
    return tensors


def widened_by_transformers(folder):
    settings = transformers.FineGrainedFP8Config(dequantize=True)
    load = transformers.AutoModelForCausalLM.from_pretrained
    model = load(folder, quantization_config=settings, dtype=torch.float32)
    return model.float()  # some versions widen only to bf16


@torch.no_grad()
def assert_alike(model, exact):
    """Beside fp8 experts the activations are rounded too."""
    bound = 0.1 if any("Fp8Experts" in type(one).__name__ for one in model.modules()) else BOUND
    ids = tokens("cpu", 2, 9)
    got = model(ids.to(model.device)).logits
    assert error_of(got.cpu(), exact(ids.to(exact.device)).logits.cpu()) < bound


@pytest.mark.parametrize("scale_dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("family", ["qwen3", "qwen3_moe"])
def test_an_fp8_checkpoint_loads_and_saves_as_it_is(device, family, scale_dtype, tmp_path):
    tensors = write_fp8(tmp_path / "first", tiny(family, **SIZES) if family == "qwen3" else sparse(family), scale_dtype)
    model = rl.from_pretrained(tmp_path / "first", device_map=device)
    assert all(one.itemsize == 1 for name, one in model.named_parameters() if name.endswith("_proj"))
    assert {layer.weight.dtype for layer in layers_of(model).values()} == {torch.float8_e4m3fn}
    assert_alike(model, widened_by_transformers(tmp_path / "first"))
    model.save_pretrained(tmp_path / "again")
    again = load_file(tmp_path / "again" / "model.safetensors")
    assert again.keys() == tensors.keys() and all(
        torch.equal(again[key].float(), one.float()) for key, one in tensors.items()
    )
    assert json.loads((tmp_path / "again" / "config.json").read_text())["quantization_config"] == PUBLISHED


@pytest.mark.parametrize("kind", ["fp8", "mxfp4"])
@pytest.mark.parametrize("sizes", [SIZES, {"tie_word_embeddings": True}], ids=["whole blocks", "ragged blocks"])
def test_a_model_is_quantised_as_it_loads(device, kind, sizes, tmp_path):
    stock = tiny("qwen2", **sizes)
    stock.save_pretrained(tmp_path / "wide")
    model, exact = rl.from_pretrained(tmp_path / "wide", quantize=kind, device_map=device), rounded(stock, kind)
    assert all(layer.weight.itemsize == 1 for layer in layers_of(model).values())
    assert model.lm_head.weight.dtype == torch.bfloat16
    torch.save(model, tmp_path / "whole.pt")
    for twin in model, torch.load(tmp_path / "whole.pt", weights_only=False), copy.deepcopy(model).to(torch.float32):
        assert_alike(twin, exact)
    if kind == "mxfp4":
        with pytest.raises(ValueError, match="not serializable"):
            model.save_pretrained(tmp_path / "saved")
        return
    model.save_pretrained(tmp_path / "saved")
    assert_alike(rl.from_pretrained(tmp_path / "saved", quantize="fp8"), exact)
    if sizes is SIZES:  # Transformers' own loader takes only whole blocks
        assert_alike(widened_by_transformers(tmp_path / "saved"), exact)


@pytest.mark.parametrize("kind", ["fp8", "mxfp4"])
@pytest.mark.parametrize("family", ["qwen3_moe", "qwen2_moe", "gpt_oss"])
def test_experts_are_quantised_as_they_load(device, kind, family, tmp_path):
    stock = sparse(family)
    stock.save_pretrained(tmp_path / "wide")
    model, exact = rl.from_pretrained(tmp_path / "wide", quantize=kind, device_map=device), rounded(stock, kind)
    assert [one.itemsize for name, one in model.named_parameters() if name.endswith("_proj")] == [1] * 4
    torch.save(model, tmp_path / "whole.pt")
    for twin in model, torch.load(tmp_path / "whole.pt", weights_only=False), copy.deepcopy(model).to(torch.float32):
        assert_alike(twin, exact)
    if kind == "mxfp4" or family == "gpt_oss":
        with pytest.raises(ValueError, match="not serializable"):
            model.save_pretrained(tmp_path / "saved")
        return
    model.save_pretrained(tmp_path / "saved")
    assert_alike(rl.from_pretrained(tmp_path / "saved"), exact)
    if family == "qwen3_moe":  # the shared expert of the other has ragged blocks
        assert_alike(model, widened_by_transformers(tmp_path / "saved"))


@pytest.mark.gpu
@torch.no_grad()
def test_an_mlp_rounds_its_hidden_values_in_their_gate(tmp_path, monkeypatch):
    tiny("llama", **SIZES | {"intermediate_size": 1200}).save_pretrained(tmp_path)
    mlp = rl.from_pretrained(tmp_path, quantize="fp8", device_map="cuda").model.layers[0].mlp
    x, own, results = torch.randn(3, 50, 256).to("cuda", torch.bfloat16), rl._native.fp8_mlp, []
    monkeypatch.setattr(rl._native, "fp8_mlp", lambda *given: results.append(own(*given)) or results[-1])
    fused = mlp(x)
    mlp.up_proj.register_forward_hook(lambda *_: None)
    assert torch.equal(fused, mlp(x)) and len(results) == 1
    assert results[0] is fused or torch.cuda.get_device_capability() < (8, 9)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("family", "width", "dtype"),
    [("llama", 4112, torch.bfloat16), ("llama", 400, torch.bfloat16), ("gemma2", 256, torch.float16)],
)
def test_a_norm_rounds_for_the_layers_that_read_it(tmp_path, monkeypatch, family, width, dtype, mode):
    tiny(family, **SIZES | {"hidden_size": width, "head_dim": 64}).save_pretrained(tmp_path)
    layer = rl.from_pretrained(tmp_path, quantize="fp8", device_map="cuda", dtype=dtype).model.layers[0]
    norm, query, calls = layer.input_layernorm, layer.self_attn.q_proj, []
    second = getattr(layer, "pre_feedforward_layernorm", layer.post_attention_layernorm)
    own, has_fp8 = rl._native.linear_of_rounded, torch.cuda.get_device_capability() >= (8, 9)
    monkeypatch.setattr(rl._native, "linear_of_rounded", lambda *given: calls.append(1) or own(*given))
    norm.weight.data = torch.randn_like(norm.weight)
    with mode():
        x = torch.randn(3, 51, width).mul(torch.rand(3, 51, 1) * 9).to("cuda", dtype)
        normed = norm(x)
        assert error_of(normed, torch.cat([norm(part) for part in x.flatten(0, 1).split(17)]).view_as(x).float()) < 8e-3
        assert torch.equal(query(normed), query(normed.clone())) and len(calls) == has_fp8
        normed[1].neg_()
        assert torch.equal(query(normed), query(normed.clone()))
        norm.register_forward_hook(lambda _, __, out: out.data.neg_() is None or None)
        assert torch.equal(query(norm(x)), query(norm(x).clone())) and len(calls) == has_fp8
        assert torch.equal(layer.mlp(second(x)), layer.mlp(second(x).clone()))


def test_a_copy_of_a_norm_leaves_its_readers_behind(tmp_path):
    tiny("llama", **SIZES).save_pretrained(tmp_path)
    layer = rl.from_pretrained(tmp_path, quantize="fp8", device_map="cpu").model.layers[0]
    assert readers[layer.input_layernorm] is layer.self_attn and readers[layer.post_attention_layernorm] is layer.mlp
    copied = {}
    copy.deepcopy(layer.input_layernorm, copied)
    assert id(layer.self_attn) not in copied


def test_fp8_experts_generate(device, tmp_path, replayed, launches):  # noqa: F811
    sparse("qwen3_moe").save_pretrained(tmp_path)
    model = rl.from_pretrained(tmp_path, quantize="fp8", device_map=device)
    for parameter in model.parameters():  # a mapped file leaves them unaligned
        parameter.data = parameter.data.clone()
    options = {"max_new_tokens": 12, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    got = rl.generate(model, tokens(device, 1, 9), **options)
    with torch.no_grad():
        assert error_of(torch.stack(got.logits, 1), model(got.sequences).logits[:, 8:-1].float()) < 0.1
    assert replayed == [11] and launches["fused_moe"] == 2


def test_experts_of_another_layout_are_left_to_transformers(tmp_path, monkeypatch):
    write_fp8(tmp_path, sparse("qwen3_moe", moe_intermediate_size=96))
    methods, own = [], transformers.Qwen3MoeForCausalLM.from_pretrained

    def load(name, **options):
        methods.append(options["config"].quantization_config["quant_method"] if "config" in options else "its own")
        return own(name, **options) if "config" in options else tiny("qwen3_moe")

    monkeypatch.setattr(transformers.Qwen3MoeForCausalLM, "from_pretrained", load)
    rl.from_pretrained(tmp_path)
    assert methods == ["ridgeline-linear", "its own"]


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("kind", ["fp8", "mxfp4"])
def test_generation_fuses_its_layers(device, kind, batch, tmp_path, replayed, launches):  # noqa: F811
    stock = tiny("qwen3", **SIZES)
    stock.save_pretrained(tmp_path)
    model = rl.from_pretrained(tmp_path, quantize=kind, device_map=device)
    for parameter in model.parameters():  # a mapped file leaves them unaligned
        parameter.data = parameter.data.clone()
    ids = prompts(device, "none")["input_ids"][:batch]
    assert_follows(rounded(stock, kind).to(device), model, {"input_ids": ids, "attention_mask": torch.ones_like(ids)})
    if device == "cpu" or kind == "fp8" or torch.cuda.get_device_capability() == (9, 0):
        assert replayed == [11] and launches["linears"] == 2 * 4 + 1 and not launches["quantized_linear"]


@pytest.mark.parametrize("kind", ["fp8", "mxfp4"])
@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_lora_trains_through_the_frozen_weights(device, kind, family, tmp_path):
    peft = pytest.importorskip("peft")
    stock = tiny(family, **SIZES) if family == "llama" else sparse(family)
    stock.save_pretrained(tmp_path)
    settings = peft.LoraConfig(
        r=4, target_modules=["q_proj", "down_proj" if family == "llama" else "o_proj"], init_lora_weights=False
    )
    model = peft.get_peft_model(rl.from_pretrained(tmp_path, quantize=kind, device_map=device), settings)
    exact = peft.get_peft_model(rounded(stock, kind).to(device), copy.deepcopy(settings))
    peft.set_peft_model_state_dict(exact, peft.get_peft_model_state_dict(model))
    ids, gradients = tokens(device, 2, 9), []
    for one in model, exact:
        one(ids, labels=ids).loss.backward()
        gradients.append(torch.cat([p.grad.flatten() for p in one.parameters() if p.requires_grad]))
    assert gradients[0].dtype == torch.float32 and error_of(*gradients) < (
        0.1 if (kind, family) == ("fp8", "qwen3_moe") else BOUND
    )


def test_what_cannot_be_quantised_is_refused(tmp_path):
    tensors = write_fp8(tmp_path / "fp8", tiny("llama", **SIZES))
    sparse("qwen3_moe", moe_intermediate_size=40).save_pretrained(tmp_path / "moe")
    with pytest.raises(ValueError, match="use 'fp8' or 'mxfp4'"):
        rl.from_pretrained(tmp_path / "moe", quantize="int4")
    with pytest.raises(ValueError, match=r"the widths of model\.layers\.0\.mlp\.experts"):
        rl.from_pretrained(tmp_path / "moe", quantize="fp8")
    with pytest.raises(ValueError, match="no quantization_config"):
        rl.from_pretrained(tmp_path / "fp8", quantize="mxfp4")
    del tensors["model.layers.1.mlp.up_proj.weight_scale_inv"]
    save_file(tensors, tmp_path / "fp8" / "model.safetensors", {"format": "pt"})
    with pytest.raises(ValueError, match=r"layers\.1\.mlp\.up_proj\.weight_scale_inv"):
        rl.from_pretrained(tmp_path / "fp8")
