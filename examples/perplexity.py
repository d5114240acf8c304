"""Shows what quantising a model's linear layers does to its perplexity on a text of your own.

python examples/perplexity.py HuggingFaceTB/SmolLM2-135M-Instruct notes.txt
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoTokenizer

import ridgeline as rl

device = "cuda" if torch.cuda.is_available() else "cpu"
parser = argparse.ArgumentParser(description="Gives a model's perplexity in bf16, fp8 and MXFP4.")
parser.add_argument("model", help="the name or folder of a dense model that is not quantised")
parser.add_argument("text", type=Path, help="a file in UTF-8")
parser.add_argument("--window", type=int, default=1024, help="the tokens that the model reads at once")
arguments = parser.parse_args()
try:
    text = arguments.text.read_text(encoding="utf-8-sig")
except (OSError, UnicodeError) as error:
    parser.error(f"{arguments.text} cannot be read as UTF-8 text: {error}")
if "\0" in text:
    parser.error(f"{arguments.text} is not UTF-8 text: it has zero bytes, as UTF-16 does")

tokens = AutoTokenizer.from_pretrained(arguments.model)(text, return_tensors="pt").input_ids.to(device)
if min(tokens.shape[1], arguments.window) < 2:
    parser.error("the text and the window must each have at least two tokens")
windows = [window for window in tokens.split(arguments.window, 1) if window.shape[1] > 1]
count = sum(window.shape[1] - 1 for window in windows)
print(f"{arguments.model} on {device}, predicting {count} tokens in windows of {arguments.window}")

for quantize in None, "fp8", "mxfp4":
    model = None  # so that only one is held at a time
    model = rl.from_pretrained(arguments.model, quantize=quantize, device_map=device, dtype=torch.bfloat16)
    with torch.no_grad():
        total = sum(model(window, labels=window).loss * (window.shape[1] - 1) for window in windows)
    print(f"{quantize or 'bf16'}: {torch.exp(total / count):.2f}")
