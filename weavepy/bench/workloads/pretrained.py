"""Downloaded models, on one input and over whole runs. The models are the checkout's examples."""

import os
import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from weavepy.bench.errors import Unavailable
from weavepy.bench.workload import Call, Workload
from weavepy.bench.workloads.peers import Array

_CHECKOUT = Path(__file__).resolve().parents[3]
_LOADERS = ["huggingface_hub", "safetensors", "tokenizers"]


def from_checkout(name: str) -> Path:
    if not (_CHECKOUT / name).exists():
        raise Unavailable(f"it needs {name}, which only a checkout has")
    return _CHECKOUT / name


def example(name: str) -> dict[str, Any]:
    return runpy.run_path(str(from_checkout(f"examples/{name}.py")))


# ---- MiniLM ----

_MINILM, _ONNX_MINILM = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
# From the token ids of one sentence, (1, length), to its unit vector.
Encoder = Callable[[Array], Any]


def minilm_weavepy() -> Encoder:
    model = example("minilm")
    encode = model["make_encoder"](*model["load"](_MINILM))
    return lambda ids: encode(ids, np.ones(ids.shape, bool))


def minilm_torch() -> Encoder:
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(_MINILM)
    model.pooler = None

    def encode(ids: Array) -> Any:
        with torch.inference_mode():
            states = model(torch.from_numpy(ids)).last_hidden_state
            return torch.nn.functional.normalize(states.sum(1))

    return encode


def minilm_onnx() -> Encoder:
    import onnxruntime
    from huggingface_hub import hf_hub_download

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    path = hf_hub_download(_ONNX_MINILM, "onnx/model.onnx")
    session = onnxruntime.InferenceSession(path, options)

    def encode(ids: Array) -> Any:
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        total = session.run(None, feed)[0].sum(1)
        return total / np.linalg.norm(total)

    return encode


def tokenized_sentences(count: int) -> list[Array]:
    """The token ids of the first sentences of benchmarks/sentences.txt, with no padding."""
    sentences = from_checkout("benchmarks/sentences.txt").read_text().splitlines()[:count]
    ids, mask = example("minilm")["tokenize"](sentences, _MINILM)
    return [row[None, kept] for row, kept in zip(ids, mask, strict=True)]


def encoding_one(make: Callable[[], Encoder], ids: Array) -> Call:
    return partial(make(), ids)


def encoding_each(make: Callable[[], Encoder], count: int) -> Call:
    encode, sentences = make(), tokenized_sentences(count)
    return lambda: [encode(ids) for ids in sentences]


minilm = Workload(
    "minilm",
    description="float32 all-MiniLM-L6-v2 (downloaded) on one sentence of `size` tokens",
    sizes=[32],
    max_size=512,
    inputs=lambda n, rng: (rng.integers(1000, 30000, (1, n)),),
)
minilm_run = Workload(
    "run-minilm",
    description="float32 all-MiniLM-L6-v2 (downloaded) on `size` sentences, one at a time",
    sizes=[200],
    max_size=200,
    inputs=lambda n, rng: (n,),
    first=True,
)
for _name, _make, _needs in [
    ("weavepy", minilm_weavepy, _LOADERS),
    ("torch", minilm_torch, ["torch", "transformers"]),
    ("onnxruntime", minilm_onnx, ["huggingface_hub", "onnxruntime"]),
]:
    minilm.add(_name, prepare=partial(encoding_one, _make), requires=_needs)
    minilm_run.add(_name, prepare=partial(encoding_each, _make), requires=[*_needs, *_LOADERS])


# ---- distilgpt2 ----


def distilgpt2_weavepy(count: int) -> Call:
    model = example("distilgpt2")
    config, weights = model["load"]()
    prompt = model["load_tokenizer"]().encode(model["PROMPT"]).ids
    return partial(model["generate"], model["make_step"](config, weights), config, prompt, count)


def distilgpt2_torch(count: int) -> Call:
    model = example("distilgpt2")
    prompt = model["load_tokenizer"]().encode(model["PROMPT"]).ids
    return partial(model["generate_with_pytorch"], model["load_pytorch"](), prompt, count)


distilgpt2 = Workload(
    "run-distilgpt2",
    description="float32 distilgpt2 (downloaded): `size` greedy tokens, with a cache that grows",
    sizes=[64],
    max_size=1000,
    inputs=lambda n, rng: (n,),
    first=True,
)
distilgpt2.add("weavepy", prepare=distilgpt2_weavepy, requires=_LOADERS)
distilgpt2.add("torch", prepare=distilgpt2_torch, requires=["torch", "transformers", *_LOADERS])
