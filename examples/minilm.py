"""Embeds sentences with all-MiniLM-L6-v2. The whole transformer is one fused call.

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

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256
SENTENCES = [
    "A thread that runs out of work steals some from another.",
    "Idle workers take tasks from the queues of busy ones.",
    "The soup needs more salt.",
]


def fetch(model, name):
    """`model` is a folder, or a name on the Hugging Face Hub."""
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


def load(model=MODEL):
    config = json.loads(fetch(model, "config.json").read_text())
    return config, load_file(fetch(model, "model.safetensors"))


def tokenize(sentences, model=MODEL):
    """Token ids, and a mask that is False at padding."""
    tokenizer = Tokenizer.from_file(str(fetch(model, "tokenizer.json")))
    tokenizer.enable_truncation(MAX_TOKENS)
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(sentences)
    return np.array([x.ids for x in encoded]), np.array([x.attention_mask for x in encoded], bool)


def make_encoder(config, weights):
    """A function from token ids and their mask to unit vectors, one for each sentence."""
    width, heads = config["hidden_size"], config["num_attention_heads"]

    def dense(x, name):
        return nn.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(x, name):
        scale, shift = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
        return nn.layer_norm(x, width, scale, shift, config["layer_norm_eps"])

    def attend(x, mask, name):
        query, key, value = (
            dense(x, f"{name}.{part}").reshape(*mask.shape, heads, -1).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        mixed = nn.scaled_dot_product_attention(query, key, value, mask[:, None, None, :])
        return mixed.swapaxes(1, 2).reshape(x.shape)

    def layer(x, mask, name):
        mixed = attend(x, mask, f"{name}.attention.self")
        x = norm(x + dense(mixed, f"{name}.attention.output.dense"), f"{name}.attention.output")
        wide = nn.gelu(dense(x, f"{name}.intermediate.dense"))
        return norm(x + dense(wide, f"{name}.output.dense"), f"{name}.output")

    @wp.fuse
    def encode(ids, mask):
        x = nn.embedding(ids, weights["embeddings.word_embeddings.weight"])
        x = x + weights["embeddings.token_type_embeddings.weight"][0]
        x = x + weights["embeddings.position_embeddings.weight"][: ids.shape[1]]
        x = norm(x, "embeddings")
        for index in range(config["num_hidden_layers"]):
            x = layer(x, mask, f"encoder.layer.{index}")
        total = np.sum(x * mask[..., None], axis=1)
        return total / np.linalg.norm(total, axis=1, keepdims=True)

    return encode


def embed_with_pytorch(sentences, model=MODEL):
    import torch
    from transformers import AutoModel, AutoTokenizer

    options = {"padding": True, "truncation": True, "max_length": MAX_TOKENS}
    tokens = AutoTokenizer.from_pretrained(model)(sentences, return_tensors="pt", **options)
    with torch.inference_mode():
        states = AutoModel.from_pretrained(model)(**tokens).last_hidden_state
    total = (states * tokens["attention_mask"][..., None]).sum(1)
    return torch.nn.functional.normalize(total).numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default=MODEL, help="a name on the Hub, or a folder")
    parser.add_argument("--check", action="store_true", help="compare with PyTorch")
    options = parser.parse_args()

    encode = make_encoder(*load(options.model))
    vectors = encode(*tokenize(options.sentences, options.model))
    print("cosine similarity with the first sentence:")
    for sentence, similarity in zip(options.sentences, vectors @ vectors[0], strict=True):
        print(f"  {similarity:6.3f}  {sentence}")
    if options.check:
        error = np.max(abs(vectors - embed_with_pytorch(options.sentences, options.model)))
        print(f"largest difference from PyTorch: {error:.1e}")
        if not error < 1e-4:
            raise SystemExit("the embeddings do not match")


if __name__ == "__main__":
    main()
