"""PyTorch's models: in eager mode, under inductor, and under `torch.compile` with our backend."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from weavepy.bench.workload import Call, Workload
from weavepy.bench.workloads.peers import Array, as_tensors, normal, quickest

Compile = Callable[[Any], Any]


def _eager(function: Any) -> Any:
    return function


def _inductor(function: Any) -> Any:
    import torch

    return torch.compile(function, dynamic=False)


def _weavepy(function: Any) -> Any:
    import torch

    from weavepy.interop.torch_backend import compile_graph

    return torch.compile(function, backend=compile_graph, dynamic=False)


COMPILERS = {"weavepy": _weavepy, "torch": _eager, "torch.compile": _inductor}
# Inductor's best for inference: weights become constants, to fold and pack, and products are tuned.
_FROZEN = {"TORCHINDUCTOR_FREEZING": "1", "TORCHINDUCTOR_MAX_AUTOTUNE": "1"}


def _workload(
    name: str, make: Callable[..., Call], trains: bool = False, **details: Any
) -> Workload:
    def prepare(compile: Compile, *inputs: Array) -> Call:
        import torch

        torch.compiler.reset()
        torch.manual_seed(0)
        return make(compile, *as_tensors(inputs))

    workload = Workload(name, **details)
    add = partial(workload.add, requires=["torch"] if trains else ["torch", "transformers"])
    for contender, compile in COMPILERS.items():
        add(contender, prepare=partial(prepare, compile))
    if not trains:
        add("torch.compile-frozen", prepare=partial(prepare, _inductor), env=_FROZEN)
    return workload


# ---- Inference on real weights ----


def _inferring(model: Any, *args: Any, **kwargs: Any) -> Call:
    import torch

    def call() -> Any:
        with torch.no_grad():
            return model(*args, **kwargs)[0]

    return call


def minilm(compile: Compile, ids: Any) -> Call:
    from transformers import AutoModel

    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return _inferring(compile(model), ids)


def distilgpt2(compile: Compile, ids: Any) -> Call:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return _inferring(compile(model), ids, use_cache=False)


def resnet18(compile: Compile, images: Any) -> Call:
    """timm's weights, in the same network from transformers, which needs no torchvision."""
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from transformers import ResNetConfig, ResNetForImageClassification

    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    model = ResNetForImageClassification(ResNetConfig(layer_type="basic", **sizes)).eval()
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    names = {"conv1": "resnet.embedder.embedder.convolution", "fc": "classifier.1"}
    names["bn1"] = "resnet.embedder.embedder.normalization"
    for stage, block, at in np.ndindex(4, 2, 2):
        theirs, ours = f"layer{stage + 1}.{block}", f"resnet.encoder.stages.{stage}.layers.{block}"
        names[f"{theirs}.conv{at + 1}"] = f"{ours}.layer.{at}.convolution"
        names[f"{theirs}.bn{at + 1}"] = f"{ours}.layer.{at}.normalization"
        kind = ("convolution", "normalization")[at]
        names[f"{theirs}.downsample.{at}"] = f"{ours}.shortcut.{kind}"
    parts = {key: key.rpartition(".") for key in weights}
    model.load_state_dict({f"{names[x[0]]}.{x[2]}": weights[key] for key, x in parts.items()})
    calls = [_inferring(compile(model), images)]
    if compile is _eager:  # The compilers choose their own layouts.
        calls.append(_inferring(deepcopy(model).to(memory_format=torch.channels_last), images))
    return quickest(*calls)


def _tokens(count: int, rng: np.random.Generator) -> tuple[Array]:
    return (rng.integers(1000, 30000, (1, count)),)


inference = [
    _workload(
        "compile-minilm",
        minilm,
        description="float32 all-MiniLM-L6-v2 (downloaded) in PyTorch, on `size` tokens",
        sizes=[32],
        max_size=512,
        inputs=_tokens,
    ),
    _workload(
        "compile-distilgpt2",
        distilgpt2,
        description="float32 distilgpt2 (downloaded) in PyTorch: the logits of `size` tokens",
        sizes=[64],
        max_size=1024,
        inputs=_tokens,
    ),
    _workload(
        "compile-resnet18",
        resnet18,
        description="float32 ResNet-18 (downloaded) in PyTorch, on `size` images of 224 x 224",
        sizes=[1],
        max_size=256,
        inputs=lambda n, rng: (normal(rng, n, 3, 224, 224),),
    ),
]


# ---- Training ----


def _training(model: Any, compile: Compile, x: Any, labels: Any) -> Call:
    """The loss and the optimizer's step are each compiled. The call gives the loss before it."""
    import torch

    # So small that the loss stays put, however often the step is timed. Eager mode's quickest
    # update is its fused one.
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-12, fused=compile is _eager)
    loss = compile(lambda: torch.nn.functional.cross_entropy(model(x), labels))
    update = compile(lambda: optimizer.step())

    def step() -> Any:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        update()
        return value.detach()

    return step


def mlp(compile: Compile, x: Any, labels: Any) -> Call:
    from torch import nn

    layers = nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
    return _training(nn.Sequential(*layers), compile, x, labels)


def cnn(compile: Compile, x: Any, labels: Any) -> Call:
    from torch import nn

    def block(inputs: int, outputs: int) -> Any:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))

    model = nn.Sequential(block(3, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * 8 * 8, 10))
    return _training(model, compile, x, labels)


def transformer(compile: Compile, ids: Any, labels: Any) -> Call:
    from torch import nn

    layers = [
        nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True) for _ in range(2)
    ]
    model = nn.Sequential(nn.Embedding(1000, 128), *layers, nn.Flatten(), nn.Linear(64 * 128, 10))
    return _training(model, compile, ids, labels)


training = [
    _workload(
        "compile-mlp-step",
        mlp,
        trains=True,
        description="float32 Adam step of a 784 -> 256 -> 256 -> 10 network in PyTorch",
        sizes=[64],
        max_size=2**16,
        inputs=lambda n, rng: (normal(rng, n, 784), rng.integers(0, 10, n)),
    ),
    _workload(
        "compile-cnn-step",
        cnn,
        trains=True,
        description="float32 Adam step of two convolutions with batch norm in PyTorch, at 32 x 32",
        sizes=[32],
        max_size=2**12,
        inputs=lambda n, rng: (normal(rng, n, 3, 32, 32), rng.integers(0, 10, n)),
    ),
    _workload(
        "compile-transformer-step",
        transformer,
        trains=True,
        description="float32 Adam step of two encoder layers of width 128 in PyTorch, on 64 tokens",
        sizes=[8],
        max_size=2**10,
        inputs=lambda n, rng: (rng.integers(0, 1000, (n, 64)), rng.integers(0, 10, n)),
    ),
]
