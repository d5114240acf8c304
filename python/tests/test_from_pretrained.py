"""Whole models through rl.from_pretrained, above all those in gpt-oss's published layout."""

import copy
import gc
import itertools
import json
import pickle
import tempfile
from pathlib import Path

import pytest
import torch
from checkpoints import QUANTIZATION, load_widened, random_mxfp4, save_file, write_gpt_oss
from safetensors.torch import load_file
from tiny_models import assert_near, error_of, in_fp32, ops_in, tiny, tokens, transformers
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

import ridgeline as rl


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def assert_same_bits(got, right):
    torch.testing.assert_close(got, right, rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("placing", ["device_map", "to"])
def test_mxfp4_stays_narrow_and_gives_the_logits_of_transformers(tmp_path, device, placing):
    tensors = write_gpt_oss(tmp_path, top_k=4)
    model = (
        rl.from_pretrained(tmp_path, device_map=device)
        if placing == "device_map"
        else rl.from_pretrained(tmp_path).to(device)
    )
    exact, ids = in_fp32(load_widened(tmp_path, device)), tokens(device)
    assert_near(model(ids).logits, exact(ids).logits)
    assert ops_in(lambda: model(ids)) == {"attention", "rms_norm", "rope", "moe", "route"}
    experts = model.model.layers[0].mlp.experts
    assert {experts.gate_up_proj.dtype, experts.down_proj.dtype} == {torch.uint8}
    assert_same_bits(dict(model.state_dict()), tensors)
    assert AUTO_QUANTIZER_MAPPING["mxfp4"].__module__.startswith("transformers.")


def test_saving_writes_the_published_layout_back(tmp_path, device):
    tensors = write_gpt_oss(tmp_path, top_k=4)
    model, saved = rl.from_pretrained(tmp_path, device_map=device), tmp_path / "saved"
    model.save_pretrained(saved)
    assert_same_bits(load_file(saved / "model.safetensors"), tensors)
    config = (saved / "config.json").read_text()
    assert json.loads(config)["quantization_config"] == QUANTIZATION and "ridgeline" not in config
    ids = tokens(device)
    assert torch.equal(rl.from_pretrained(saved, device_map=device)(ids).logits, model(ids).logits)
    assert torch.equal(load_widened(saved, device)(ids).logits, load_widened(tmp_path, device)(ids).logits)


def test_gpt_oss_20b_has_the_names_and_the_size_of_its_published_index():
    from ridgeline.transformers._mxfp4 import Mxfp4Quantizer, Mxfp4Settings

    with torch.device("meta"):
        config = transformers.GptOssConfig(num_hidden_layers=24, num_local_experts=32)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    Mxfp4Quantizer(Mxfp4Settings(**QUANTIZATION)).preprocess_model(model)
    for layer in model.model.layers:
        layer.mlp.experts.packings = layer.mlp.experts.unloaded
    state = model.state_dict()
    assert sum(tensor.nbytes for tensor in state.values()) == 13_761_264_768
    assert sum(parameter.nbytes for parameter in model.parameters()) < 1.01 * 13_761_264_768
    names = {name.removeprefix("model.layers.0.mlp.experts.") for name in state if ".0.mlp.experts." in name}
    assert names == {f"{w}_{part}" for w in ("gate_up_proj", "down_proj") for part in ("blocks", "scales", "bias")}


def write_gpt_oss_120b(folder, layers):
    """With a file for each layer. Gives the checkpoint's size."""
    config = transformers.GptOssConfig(num_hidden_layers=layers)
    with torch.device("meta"):
        wide = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).state_dict()
    files, size = {}, 0
    for part, names in itertools.groupby(wide, lambda name: "-".join(name.split(".")[:3])):
        tensors = {}
        for name in names:
            if name.endswith(("gate_up_proj", "down_proj")):
                tensors[f"{name}_blocks"], tensors[f"{name}_scales"] = random_mxfp4(*wide[name].mT.shape, "cuda")
            else:
                tensors[name] = 0.02 * torch.randn_like(wide[name], device="cuda") + ("norm" in name)
        save_file(tensors, folder / f"{part}.safetensors")
        files |= dict.fromkeys(tensors, f"{part}.safetensors")
        size += sum(tensor.nbytes for tensor in tensors.values())
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    config.quantization_config = QUANTIZATION
    config.save_pretrained(folder)
    return size


@pytest.mark.gpu
def test_layers_of_gpt_oss_120b_load_in_their_own_size_and_generate(layers=3):
    with tempfile.TemporaryDirectory() as folder:
        size = write_gpt_oss_120b(Path(folder), layers)
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_reserved()
        model = rl.from_pretrained(folder, device_map="cuda")
    peak = torch.cuda.max_memory_reserved() - before
    print(f"{layers} layers: {size} bytes, and a peak of {peak / size:.4f} times that")
    assert size < peak <= 1.05 * size
    result = model.generate(
        tokens("cuda"), min_new_tokens=8, max_new_tokens=8, output_logits=True, return_dict_in_generate=True
    )
    assert torch.stack(result.logits).isfinite().all() and len(result.sequences[:, -8:].unique()) > 3


def test_copies_pickles_and_state_dicts_carry_the_experts(tmp_path, device):
    (tmp_path / "other").mkdir()
    write_gpt_oss(tmp_path, top_k=2), write_gpt_oss(tmp_path / "other", top_k=2)
    model, other = (rl.from_pretrained(folder, device_map=device) for folder in (tmp_path, tmp_path / "other"))
    other.load_state_dict(model.state_dict())
    ids = tokens(device)
    for twin in other, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(twin(ids).logits, model(ids).logits)
    assert model.model.layers[0].mlp.experts.down_proj.cpu().numpy().tobytes() not in pickle.dumps(model)
    rl.unpatch(model)
    assert ops_in(lambda: model(ids)) == {"moe"}


@pytest.mark.parametrize("compiled", [False, True])
def test_generates(tmp_path, device, compiled):
    write_gpt_oss(tmp_path, top_k=4)
    model, exact = rl.from_pretrained(tmp_path, device_map=device), in_fp32(load_widened(tmp_path, device))
    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True, "pad_token_id": 999}
    if compiled:
        torch.compiler.reset()
        how = transformers.CompileConfig(fullgraph=True, backend="aot_eager", mode=None)
        how._compile_all_devices = True
        options |= {"cache_implementation": "static", "compile_config": how}
    result = model.generate(tokens(device), **options)
    assert_near(torch.stack(result.logits, 1), exact(result.sequences[:, :-1]).logits[:, -4:])


def test_options_are_those_of_transformers(tmp_path):
    write_gpt_oss(tmp_path, top_k=4)
    model, info = rl.from_pretrained(tmp_path, num_experts_per_tok=1, dtype=torch.float32, output_loading_info=True)
    assert not any(info.values())
    assert (model.model.layers[0].mlp.router.top_k, model(tokens("cpu")).logits.dtype) == (1, torch.float32)
    config = transformers.AutoConfig.from_pretrained(tmp_path)
    rl.from_pretrained(tmp_path, config=config)
    assert config.quantization_config == QUANTIZATION
    widened = rl.from_pretrained(tmp_path, quantization_config=transformers.Mxfp4Config(dequantize=True))
    assert widened.model.layers[0].mlp.experts.down_proj.dtype == torch.bfloat16


@pytest.mark.parametrize("fault", ["no scales", "no matrix", "short"])
def test_a_damaged_checkpoint_is_refused(tmp_path, fault):
    tensors, name = write_gpt_oss(tmp_path, top_k=2), "model.layers.1.mlp.experts.down_proj"
    scales = tensors.pop(f"{name}_scales")
    if fault == "no matrix":
        del tensors[f"{name}_blocks"]
    if fault == "short":
        tensors[f"{name}_scales"] = scales[:2]
    for file in tmp_path.glob("model*"):
        file.unlink()
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises((ValueError, RuntimeError), match=r"down_proj|conversion"):
        rl.from_pretrained(tmp_path)


def test_mxfp4_is_widened_only_for_a_gradient(device, tmp_path):
    write_gpt_oss(tmp_path, top_k=2)
    model, ids = rl.from_pretrained(tmp_path, device_map=device).train(), tokens(device)
    with torch.no_grad():
        assert ops_in(lambda: model(ids)) & {"moe", "moe_experts"} == {"moe"}


@pytest.mark.parametrize("checkpointing", [None, {"use_reentrant": False}, {"use_reentrant": True}], ids=str)
def test_lora_trains_through_mxfp4_as_through_widened_experts(device, tmp_path, checkpointing):
    peft = pytest.importorskip("peft")
    write_gpt_oss(tmp_path, top_k=4)
    ids, gradients = tokens(device), []
    for base in rl.from_pretrained(tmp_path, device_map=device), in_fp32(load_widened(tmp_path, device)):
        torch.manual_seed(1)
        model = peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"])).train()
        if checkpointing:
            model.gradient_checkpointing_enable(gradient_checkpointing_kwargs=checkpointing)
        with torch.enable_grad():
            model(ids, labels=ids).loss.backward()
        gradients.append(torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad]))
    assert error_of(*gradients) < 0.05


def test_any_other_model_comes_patched_in_the_class_that_saved_it(tmp_path):
    stock, ids = tiny("llama").model, tokens("cpu")
    stock.save_pretrained(tmp_path)
    model = rl.from_pretrained(tmp_path)
    assert type(model) is type(stock) and "swiglu" in ops_in(lambda: model(ids))
    assert_near(model(ids)[0], stock(ids)[0])


def test_an_adapters_folder_loads_onto_mxfp4(tmp_path):
    peft = pytest.importorskip("peft")
    write_gpt_oss(tmp_path, top_k=4)
    lora = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    tuned, ids = peft.get_peft_model(load_widened(tmp_path, "cpu"), lora), tokens("cpu")
    tuned.save_pretrained(tmp_path / "adapter")
    assert_near(rl.from_pretrained(tmp_path / "adapter")(ids).logits, tuned.float()(ids).logits)


def test_a_checkpoint_whose_header_leaves_its_weights_unaligned(tmp_path):
    stock = tiny("llama", "cpu", torch.float32)
    stock.save_pretrained(tmp_path)
    file = tmp_path / "model.safetensors"
    saved = file.read_bytes()
    length = int.from_bytes(saved[:8], "little")
    file.write_bytes((length + 1).to_bytes(8, "little") + saved[8 : 8 + length] + b" " + saved[8 + length :])
    ids = tokens("cpu", 1, 9)
    options = {"max_new_tokens": 4, "do_sample": False}
    assert torch.equal(rl.generate(rl.from_pretrained(tmp_path), ids, **options), stock.generate(ids, **options))
