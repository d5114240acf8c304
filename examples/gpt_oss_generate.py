"""Times gpt-oss's `generate` before and after rl.patch.

python examples/gpt_oss_generate.py                       # 8 random layers of gpt-oss-20b
python examples/gpt_oss_generate.py openai/gpt-oss-20b    # needs about 55 GB on the card
"""

import argparse
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GptOssConfig, Mxfp4Config

import ridgeline as rl

device = "cuda" if torch.cuda.is_available() else "cpu"
parser = argparse.ArgumentParser(description="Times gpt-oss's generate before and after rl.patch.")
parser.add_argument("model", nargs="?", help="a gpt-oss, by name or folder (default: random weights)")
parser.add_argument("--prompt", default="Explain what limits the speed of decoding.")
parser.add_argument("--batch", type=int, default=1)
parser.add_argument("--new-tokens", type=int, default=64 if device == "cuda" else 4)
arguments = parser.parse_args()


def random_model() -> torch.nn.Module:
    config = GptOssConfig(num_hidden_layers=8, num_local_experts=32)
    if device == "cpu":
        print("There is no GPU, so this is a toy, and its times mean nothing.")
        config = GptOssConfig(
            num_hidden_layers=2,
            num_local_experts=8,
            hidden_size=64,
            intermediate_size=64,
            num_attention_heads=8,
            vocab_size=256,
        )
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, weight in model.state_dict().items():
        if name.endswith(("gate_up_proj", "down_proj")):  # the published experts are MXFP4
            weight.copy_(rl.dequantize_mxfp4(rl.quantize_mxfp4(weight.mT)).mT)
    return model.eval()


if arguments.model:
    widened = Mxfp4Config(dequantize=True)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, quantization_config=widened).to(device)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    chats = [[{"role": "user", "content": arguments.prompt}]] * arguments.batch
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_tensors="pt").input_ids.to(device)
else:
    model, tokenizer = random_model(), None
    prompts = torch.randint(model.config.vocab_size, (arguments.batch, 128 if device == "cuda" else 8), device=device)


def generate(count: int) -> list[int]:
    options = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False}
    return model.generate(prompts, attention_mask=torch.ones_like(prompts), **options)[0, -count:].tolist()


def measure(label: str) -> float:
    generate(2)
    start = time.perf_counter()
    new_tokens = generate(arguments.new_tokens)
    seconds = time.perf_counter() - start
    print(f"{label}: {arguments.batch * arguments.new_tokens / seconds:,.0f} tokens/s")
    if tokenizer:
        print(tokenizer.decode(new_tokens))
    return seconds


before = measure("Before")
print(rl.patch(model))
print(f"Speed-up: {before / measure('After'):.2f}")
