"""Speeds up a Hugging Face model with one line, and checks its answers.

Needs PyTorch and transformers, and downloads all-MiniLM-L6-v2.
"""

import statistics
import timeit

import torch
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A thief takes work from the far end of a queue.", "It rained.", "Nobody waits."]

model, tokenizer = AutoModel.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME)
fast = torch.compile(model, backend="weavepy")
tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt")


def milliseconds(function):
    return 1e3 * statistics.median(timeit.repeat(lambda: function(**tokens), number=1, repeat=15))


with torch.no_grad():
    ours, theirs = fast(**tokens).last_hidden_state, model(**tokens).last_hidden_state
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    print(f"largest difference from eager mode: {(ours - theirs).abs().max():.1e}")
    print(f"weavepy {milliseconds(fast):.1f} ms, eager {milliseconds(model):.1f} ms")
