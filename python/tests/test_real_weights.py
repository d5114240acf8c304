"""A trained model on the CPU. It is fetched once, into Hugging Face's cache."""

import pytest
import torch
from tiny_models import ops_in, transformers

import ridgeline as rl

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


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
        got = model.generate(**inputs, **options)
    assert torch.equal(got.sequences, right.sequences)
    assert "Paris" in tokenizer.decode(got.sequences[0])
    torch.testing.assert_close(got.logits, right.logits, rtol=0, atol=1e-3)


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
