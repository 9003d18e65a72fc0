"""Continues a text with distilgpt2. Each token is one fused call, whose key-value cache grows.

Needs huggingface_hub, safetensors and tokenizers. `--check` also needs transformers and PyTorch.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import weavepy as wp
from weavepy import nn

MODEL = "distilbert/distilgpt2"
PROMPT = "The best way to share work between threads is"


def fetch(model, name):
    """`model` is a folder, or a name on the Hugging Face Hub."""
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


def load(model=MODEL):
    config = json.loads(fetch(model, "config.json").read_text())
    weights = load_file(fetch(model, "model.safetensors"))
    return config, {name.removeprefix("transformer."): array for name, array in weights.items()}


def load_tokenizer(model=MODEL):
    return Tokenizer.from_file(str(fetch(model, "tokenizer.json")))


def make_step(config, weights):
    """A function from new token ids and the cache to the next token's logits and a longer cache."""
    width, heads = config["n_embd"], config["n_head"]

    def dense(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x, name):
        scale, shift = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return nn.layer_norm(x, width, scale, shift, config["layer_norm_epsilon"])

    def attend(x, keys, values, name):
        query, key, value = (
            part.reshape(len(x), heads, -1).swapaxes(0, 1)
            for part in np.split(dense(x, f"{name}.c_attn"), 3, axis=1)
        )
        past = keys.shape[1]
        keys, values = np.concatenate([keys, key], 1), np.concatenate([values, value], 1)
        visible = np.arange(past + len(x)) <= past + np.arange(len(x))[:, None]
        mixed = nn.scaled_dot_product_attention(query, keys, values, visible)
        return dense(mixed.swapaxes(0, 1).reshape(x.shape), f"{name}.c_proj"), keys, values

    @wp.fuse
    def step(ids, cache):
        past = cache[0][0].shape[1]
        x = weights["wte.weight"][ids] + weights["wpe.weight"][past : past + len(ids)]
        longer = []
        for index, (keys, values) in enumerate(cache):
            name = f"h.{index}"
            mixed, keys, values = attend(norm(x, f"{name}.ln_1"), keys, values, f"{name}.attn")
            longer.append((keys, values))
            x = x + mixed
            wide = nn.gelu(dense(norm(x, f"{name}.ln_2"), f"{name}.mlp.c_fc"), "tanh")
            x = x + dense(wide, f"{name}.mlp.c_proj")
        return weights["wte.weight"] @ norm(x[-1], "ln_f"), longer

    return step


def generate(step, config, prompt, count):
    """The `count` likeliest tokens after the ids in `prompt`, and the logits of the last."""
    empty = np.zeros((config["n_head"], 0, config["n_embd"] // config["n_head"]), np.float32)
    cache, ids, tokens = [(empty, empty)] * config["n_layer"], np.array(prompt), []
    for _ in range(count):
        logits, cache = step(ids, cache)
        tokens.append(int(logits.argmax()))
        ids = np.array(tokens[-1:])
    return np.array(tokens), logits


def load_pytorch(model=MODEL):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(model)


def generate_with_pytorch(network, prompt, count):
    import torch

    cache, ids, tokens = None, prompt, []
    with torch.inference_mode():
        for _ in range(count):
            output = network(torch.tensor([ids]), past_key_values=cache, logits_to_keep=1)
            logits, cache = output.logits[0, -1].numpy(), output.past_key_values
            tokens.append(int(logits.argmax()))
            ids = tokens[-1:]
    return np.array(tokens), logits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=64, help="how many to add (default: 64)")
    parser.add_argument("--model", default=MODEL, help="a name on the Hub, or a folder")
    parser.add_argument("--check", action="store_true", help="compare with PyTorch")
    options = parser.parse_args()

    config, weights = load(options.model)
    tokenizer = load_tokenizer(options.model)
    prompt = tokenizer.encode(options.prompt).ids
    if not (prompt and 0 < options.tokens <= config["n_positions"] - len(prompt)):
        parser.error(f"needs a prompt and new tokens, at most {config['n_positions']} in all")
    tokens, logits = generate(make_step(config, weights), config, prompt, options.tokens)
    print(options.prompt + tokenizer.decode(tokens.tolist()).rstrip())
    if options.check:
        wanted = generate_with_pytorch(load_pytorch(options.model), prompt, options.tokens)
        error = np.max(abs(logits - wanted[1]))
        print(f"largest difference from PyTorch: {error:.1e}")
        if not (np.array_equal(tokens, wanted[0]) and error < 1e-2):
            raise SystemExit("the tokens or their logits do not match")


if __name__ == "__main__":
    main()
