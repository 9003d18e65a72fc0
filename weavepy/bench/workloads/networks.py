"""Whole training steps, gradients included.

weavepy differentiates the plain function. Each peer gets its own autodiff and a derivative written
by hand, and the quicker is timed.
"""

from functools import partial
from typing import Any

import numpy as np

import weavepy as wp
from weavepy.bench.workload import Call, Workload
from weavepy.bench.workloads import peers
from weavepy.bench.workloads.peers import Array, torch


def add_peers(
    workload: Workload, by_hand: peers.Function, in_torch: peers.Function, in_jax: peers.Function
) -> None:
    """All three functions take the inputs and give the same results. None writes to an input."""

    def compiled(*inputs: Array) -> Call:
        import torch

        torch.compiler.reset()
        function = torch.compile(peers.with_torch(by_hand), dynamic=False, fullgraph=True)
        return partial(function, *peers.as_tensors(inputs))

    peers.add_numpy(workload, by_hand)
    workload.add(
        "torch", prepare=partial(peers.torch_quickest, (by_hand, in_torch)), requires="torch"
    )
    workload.add("torch.compile", prepare=compiled, requires="torch")
    peers.add_jax(workload, by_hand, in_jax)


# ---- XOR ----

_RATE = 0.1


def xor_inputs(batch: int, rng: np.random.Generator) -> tuple[Array, ...]:
    x = rng.integers(0, 2, (batch, 2)).astype(np.float32)
    params = (peers.uniform(rng, -1, 1, *shape) for shape in [(3, 2), (3,), (1, 3), (1,)])
    return x, (x[:, :1] != x[:, 1:]).astype(np.float32), *params


def xor_by_hand(x: Any, y: Any, w1: Any, b1: Any, w2: Any, b2: Any) -> Any:
    hidden = (x @ w1.T + b1).clip(min=0)
    logits = hidden @ w2.T + b2
    loss = (logits.clip(min=0) - logits * y + np.log1p(np.exp(-abs(logits)))).sum() / len(x)
    outer = (1 / (1 + np.exp(-logits)) - y) * (_RATE / len(x))
    inner = outer * w2 * (hidden > 0)
    return loss, w1 - inner.T @ x, b1 - inner.sum(0), w2 - outer.T @ hidden, b2 - outer.sum(0)


def xor_torch(x: Any, y: Any, *params: Any) -> Any:
    layers = torch.nn.functional
    w1, b1, w2, b2 = (param.requires_grad_() for param in params)
    logits = layers.linear(layers.linear(x, w1, b1).relu(), w2, b2)
    loss = layers.binary_cross_entropy_with_logits(logits, y)
    gradients = torch.autograd.grad(loss, params)
    with torch.no_grad():
        return loss, *torch._foreach_add(params, gradients, alpha=-_RATE)


def xor_jax(x: Any, y: Any, *params: Any) -> Any:
    import jax

    def loss(w1: Any, b1: Any, w2: Any, b2: Any) -> Any:
        logits = jax.nn.relu(x @ w1.T + b1) @ w2.T + b2
        return np.mean(jax.nn.softplus(logits) - logits * y)

    value, gradients = jax.value_and_grad(loss, (0, 1, 2, 3))(*params)
    return value, *(p - _RATE * g for p, g in zip(params, gradients, strict=True))


def xor_weavepy(x: Array, y: Array, *params: Array) -> Any:
    def loss(params: tuple[Array, ...]) -> Any:
        hidden = wp.nn.relu(wp.nn.linear(x, *params[:2]))
        return wp.nn.sigmoid_cross_entropy(wp.nn.linear(hidden, *params[2:]), y)

    value, gradients = wp.value_and_grad(loss)(params)
    return value, *(p - _RATE * g for p, g in zip(params, gradients, strict=True))


xor = Workload(
    "xor-step",
    description="float32 SGD step of a 2 -> 3 -> relu -> 1 network: the loss and new parameters",
    sizes=[32],
    max_size=2**22,
    inputs=xor_inputs,
    reference=xor_by_hand,
)
peers.add_weavepy(xor, xor_weavepy)
for _count in (1, 36):
    xor.add(
        f"weavepy-{_count}-threads",
        prepare=lambda *inputs: partial(wp.fuse(xor_weavepy, strict=True), *inputs),
        env={"WEAVEPY_NUM_THREADS": str(_count)},
        role="yardstick",
    )
add_peers(xor, xor_by_hand, xor_torch, xor_jax)


# ---- StyleGAN2's modulation and demodulation ----

_EPSILON = 1e-8


def demodulated(weight: Any, styles: Any) -> Any:
    modulated = weight * styles.reshape(1, -1, 1, 1)
    return modulated / np.sqrt((modulated**2).sum((1, 2, 3), keepdims=True) + _EPSILON)


def modulation_by_hand(weight: Any, styles: Any, grad: Any) -> Any:
    """On rows, because a broadcast over the 3 x 3 taps is slow in every library."""
    rows, outer = weight.reshape(len(weight), -1), grad.reshape(len(weight), -1)
    repeated = np.tile(styles[:, None], (1, 9)).reshape(-1)
    modulated = rows * repeated
    scale = 1 / np.sqrt((modulated * modulated).sum(1, keepdims=True) + _EPSILON)
    result = modulated * scale
    inner = (outer - result * (outer * result).sum(1, keepdims=True)) * scale
    by_styles = (inner * rows).sum(0).reshape(-1, 9).sum(1)
    return result.reshape(weight.shape), (inner * repeated).reshape(weight.shape), by_styles


def modulation_torch(weight: Any, styles: Any, grad: Any) -> Any:
    result = demodulated(weight.requires_grad_(), styles.requires_grad_())
    return result, *torch.autograd.grad(result, (weight, styles), grad)


def modulation_jax(weight: Any, styles: Any, grad: Any) -> Any:
    import jax

    result, pull_back = jax.vjp(demodulated, weight, styles)
    return result, *pull_back(grad)


def modulation_weavepy(weight: Array, styles: Array, grad: Array) -> Any:
    def weighted(weight: Array, styles: Array) -> Any:
        result = demodulated(weight, styles)
        return np.sum(result * grad), result

    gradients, result = wp.grad(weighted, (0, 1), has_aux=True)(weight, styles)
    return result, *gradients


modulation = Workload(
    "modulation",
    description="float32 modulation and demodulation of (size, size, 3, 3), and their gradients",
    sizes=[512],
    max_size=4096,
    inputs=lambda n, rng: tuple(peers.normal(rng, *s) for s in [(n, n, 3, 3), (n,), (n, n, 3, 3)]),
    reference=modulation_by_hand,
)
peers.add_weavepy(modulation, modulation_weavepy)
add_peers(modulation, modulation_by_hand, modulation_torch, modulation_jax)
