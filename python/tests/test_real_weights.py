"""A trained model. It is fetched once, into Hugging Face's cache, unless RIDGELINE_SMOLLM names its folder."""

import os

import pytest
import torch
from tiny_models import ops_in, transformers

import ridgeline as rl

NAME = os.environ.get("RIDGELINE_SMOLLM", "HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="module")
def downloaded():
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
        model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    except OSError as error:
        pytest.skip(f"{NAME} cannot be downloaded: {str(error).splitlines()[0]}")
    questions = ["What is the capital of France?", "Count to five."]
    chats = [[{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}] for text in questions]
    tokenizer.padding_side = "left"
    inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    return tokenizer, model, inputs


@torch.no_grad()
def test_greedy_text_is_the_same_in_fp32(downloaded):
    tokenizer, model, inputs = downloaded
    options = {"max_new_tokens": 10, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    right = model.generate(**inputs, **options)
    with rl.patch(model):
        outputs = model.generate(**inputs, **options), rl.generate(model, **inputs, **options)
    for got in outputs:
        assert torch.equal(got.sequences, right.sequences)
        assert "Paris" in tokenizer.decode(got.sequences[0])
        torch.testing.assert_close(got.logits, right.logits, rtol=0, atol=1e-3)


def test_generation_ends_at_a_stop_string(downloaded):
    tokenizer, model, inputs = downloaded
    options = {
        "max_new_tokens": 20,
        "do_sample": False,
        "stop_strings": ["Paris", "three", "3"],
        "tokenizer": tokenizer,
    }
    got = rl.generate(model, **inputs, **options)
    assert torch.equal(got, model.generate(**inputs, **options))
    assert tokenizer.decode(got[0], skip_special_tokens=True).endswith("Paris")


@torch.no_grad()
def test_bf16_logits_are_as_close_to_fp32_as_without_the_patch(downloaded):
    _, exact, inputs = downloaded
    real = inputs.attention_mask.bool()
    right = exact(**inputs).logits[real]
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16)
    error = lambda: (model(**inputs).logits[real] - right).norm() / right.norm()  # noqa: E731
    rounding = error()
    rl.patch(model)
    errors = []
    assert ops_in(lambda: errors.append(error())) == {"attention", "rms_norm", "rope", "swiglu"}
    assert errors[0] < 1.25 * rounding < 0.1


def losses_of_a_run(tokenizer, folder, device, patched):
    peft = pytest.importorskip("peft")
    facts = [f"The code word for {n} is {word}." for n, word in enumerate(["apple", "river", "stone", "cloud"] * 2)]
    texts = [{"input_ids": tokenizer(fact + " Yes." * (i % 3)).input_ids} for i, fact in enumerate(facts)]
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16, use_cache=False)
    if patched:
        rl.patch(model)
    torch.manual_seed(0)
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear", task_type="CAUSAL_LM"))
    batches = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4, "max_steps": 4, "learning_rate": 1e-3}
    reports = {"eval_strategy": "steps", "eval_steps": 2, "logging_steps": 1, "save_strategy": "no", "report_to": []}
    arguments = transformers.TrainingArguments(folder, use_cpu=device == "cpu", disable_tqdm=True, **batches, **reports)
    packing = transformers.DataCollatorWithFlattening()
    trainer = transformers.Trainer(model, arguments, packing, train_dataset=texts, eval_dataset=texts[:4])
    trainer.train()
    return [[entry[key] for entry in trainer.state.log_history if key in entry] for key in ("loss", "eval_loss")]


def test_the_trainer_follows_the_stock_loss_curve_with_lora_packing_and_evaluation(downloaded, tmp_path, device):
    got, right = (losses_of_a_run(downloaded[0], tmp_path, device, patched) for patched in (True, False))
    assert [len(losses) for losses in right] == [4, 2] and right[0][-1] < 0.9 * right[0][0]
    for losses, right_losses in zip(got, right, strict=True):
        assert losses == pytest.approx(right_losses, rel=0.02)
