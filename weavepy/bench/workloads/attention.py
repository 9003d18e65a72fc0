"""Causal attention over long sequences, beside PyTorch's fused kernel."""

from functools import partial
from typing import Any

import numpy as np

import weavepy as wp
from weavepy.bench.workload import Call, Workload
from weavepy.bench.workloads import peers
from weavepy.bench.workloads.peers import Array

_HEADS, _WIDTH = 12, 64
_ROWS = 256  # that the reference takes at a time


def _inputs(tokens: int, rng: np.random.Generator) -> tuple[Array, ...]:
    return tuple(peers.normal(rng, 1, _HEADS, tokens, _WIDTH) for _ in range(3))


def _reference(q: Array, k: Array, v: Array) -> tuple[Array, ...]:
    """The result, and the gradients of half the sum of its squares."""
    out, dq, dk, dv = np.zeros((4, *q.shape))
    for start in range(0, q.shape[-2], _ROWS):
        rows, seen = np.s_[..., start : start + _ROWS, :], np.s_[..., : start + _ROWS, :]
        scores = q[rows] @ k[seen].mT / np.sqrt(_WIDTH)
        weights = np.tril(np.exp(scores), start)
        weights /= weights.sum(-1, keepdims=True)
        out[rows] = mixed = weights @ v[seen]
        slopes = weights * (mixed @ v[seen].mT - (mixed**2).sum(-1, keepdims=True))
        dq[rows] = slopes @ k[seen] / np.sqrt(_WIDTH)
        dk[seen] += slopes.mT @ q[rows] / np.sqrt(_WIDTH)
        dv[seen] += weights.mT @ mixed
    return out, dq, dk, dv


def layer(q: Array, k: Array, v: Array) -> Any:
    return wp.nn.scaled_dot_product_attention(q, k, v, is_causal=True)


def written_out(q: Array, k: Array, v: Array) -> Any:
    scores = q @ k.mT / _WIDTH**0.5
    scores = np.where(np.tri(q.shape[-2], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def _gradient(attend: peers.Function, *inputs: Array) -> Call:
    slopes = wp.grad(lambda q, k, v: (attend(q, k, v) ** 2).sum() / 2, argnums=(0, 1, 2))
    return partial(slopes, *inputs)


def _torch(is_backward: bool, *inputs: Array) -> Call:
    import torch

    tensors = [x.requires_grad_(is_backward) for x in peers.as_tensors(inputs)]
    attend = partial(torch.nn.functional.scaled_dot_product_attention, *tensors, is_causal=True)

    def both_ways() -> Any:
        out = attend()
        return torch.autograd.grad(out, tensors, out.detach())

    return both_ways if is_backward else attend


forward = Workload(
    "causal-attention",
    description="float32 causal attention over `size` tokens, with 12 heads of 64",
    sizes=[1024, 4096],
    max_size=32768,
    inputs=_inputs,
    reference=lambda *inputs: _reference(*inputs)[0],
    flops=lambda n: 2 * _HEADS * _WIDTH * n * n,
)
peers.add_weavepy(forward, layer)
forward.add("torch", prepare=partial(_torch, False), requires="torch")
forward.add("written-out-weavepy", wp.fuse(written_out, strict=True), role="yardstick")

backward = Workload(
    "causal-attention-gradient",
    description="causal-attention, and then the gradients of its three inputs",
    sizes=[1024, 4096],
    max_size=32768,
    inputs=_inputs,
    reference=lambda *inputs: _reference(*inputs)[1:],
    # The first token's slope is zero by cancellation, while the others' shrink with the length.
    tolerance=5e-4,
    flops=lambda n: 7 * _HEADS * _WIDTH * n * n,
)
backward.add("weavepy", prepare=partial(_gradient, layer))
backward.add("torch", prepare=partial(_torch, True), requires="torch")
backward.add("written-out-weavepy", prepare=partial(_gradient, written_out), role="yardstick")
