"""Generates with rl.generate and with the model's own loop, and says how close each comes to the card's memory rate.

python examples/generate.py                       # 8 random layers of Llama 3 8B
python examples/generate.py openai/gpt-oss-20b    # any causal language model, by name or folder
"""

import argparse
import functools
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import ridgeline as rl

device = "cuda" if torch.cuda.is_available() else "cpu"
parser = argparse.ArgumentParser(description="Times generation without and with rl.generate.")
parser.add_argument("model", nargs="?", help="a model's name or folder (default: random weights)")
parser.add_argument("--prompt", default="Explain what limits the speed of decoding.")
parser.add_argument("--batch", type=int, default=1)
parser.add_argument("--new-tokens", type=int, default=128 if device == "cuda" else 8)
arguments = parser.parse_args()
if arguments.new_tokens < 2 or arguments.batch < 1:
    parser.error("timing takes at least one sequence and two new tokens")

if arguments.model:
    model = rl.from_pretrained(arguments.model, device_map=device, dtype=torch.bfloat16)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": arguments.prompt}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt").input_ids
    else:
        prompt = tokenizer(arguments.prompt, return_tensors="pt").input_ids
else:
    config = LlamaConfig(num_hidden_layers=8, intermediate_size=14336, num_key_value_heads=8, vocab_size=128256)
    if device == "cpu":
        print("There is no GPU, so this is a toy, and its times mean nothing.")
        config = LlamaConfig(
            num_hidden_layers=2, hidden_size=64, intermediate_size=64, num_attention_heads=4, vocab_size=256
        )
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    rl.patch(model)
    tokenizer, prompt = None, torch.randint(256, (1, 16))
prompts = prompt.to(device).repeat(arguments.batch, 1)


class Clock(list[float]):
    """A streamer that notes when the prompt and each token arrive."""

    def put(self, tokens: torch.Tensor) -> None:
        self.append(time.perf_counter())

    def end(self) -> None:
        pass


def weight_bytes() -> float:
    """That a step must read: all but the embedding table, and only one token's experts, since the prompts are alike."""
    config, table = model.config.get_text_config(), model.get_input_embeddings().weight
    total = 0.0 if table is model.get_output_embeddings().weight else -table.nbytes
    for name, weight in model.named_parameters():
        total += weight.nbytes * (getattr(config, "num_experts_per_tok", 1) / len(weight) if ".experts." in name else 1)
    return total


def measure(label: str, generate: Callable[..., Any], least_seconds: float) -> float:
    count, clock = arguments.new_tokens, Clock()
    options = {"attention_mask": torch.ones_like(prompts), "do_sample": False, "min_new_tokens": count}
    new_tokens = generate(prompts, max_new_tokens=count, streamer=clock, **options)[0, -count:]
    seconds = (clock[-1] - clock[1]) / (count - 1)
    print(f"{label}: {arguments.batch / seconds:,.0f} tokens/s, {least_seconds / seconds:.0%} of the memory bound")
    if tokenizer:
        print(tokenizer.decode(new_tokens))
    return seconds


def read_rate() -> float:
    """In bytes a second."""
    values = torch.ones(1 << (28 if device == "cuda" else 20), device=device)
    times = []
    for _ in range(4):
        start = time.perf_counter()
        float([values.sum() for _ in range(10)][-1])
        times.append(time.perf_counter() - start)
    return 10 * values.nbytes / min(times)


least = weight_bytes() / read_rate()
before = measure("Before", model.generate, least)
print(f"Speed-up: {before / measure('After', functools.partial(rl.generate, model), least):.2f}")
