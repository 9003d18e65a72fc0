"""Speeds up a Hugging Face model with one line, and checks its answers.

Needs PyTorch and transformers, and downloads all-MiniLM-L6-v2.
"""

import statistics
import timeit

import torch
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
BATCHES = [
    ["A thief takes work from the far end of a queue.", "It rained.", "Nobody waits for long."],
    ["Batches may differ in size.", "So may the lengths of their sentences, at no further cost."],
]

model, tokenizer = AutoModel.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)
fast = torch.compile(model, backend="weavepy", dynamic=True)


def milliseconds(function, tokens):
    return 1e3 * statistics.median(timeit.repeat(lambda: function(**tokens), number=1, repeat=15))


with torch.no_grad():
    for sentences in BATCHES:
        tokens = tokenizer(sentences, padding=True, return_tensors="pt")
        ours, theirs = fast(**tokens).last_hidden_state, model(**tokens).last_hidden_state
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
        print(
            f"{tuple(ours.shape)}: weavepy {milliseconds(fast, tokens):.1f} ms, "
            f"eager {milliseconds(model, tokens):.1f} ms, "
            f"largest difference {(ours - theirs).abs().max():.1e}"
        )
