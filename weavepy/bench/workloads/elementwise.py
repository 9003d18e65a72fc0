"""The fused map-reduce at its simplest: a logistic loss, and the cost of one call."""

import operator
from typing import Any

import numpy as np

from weavepy.bench.units import Gi, Ki, Mi
from weavepy.bench.workload import Call, Workload
from weavepy.bench.workloads import peers
from weavepy.bench.workloads.peers import Array, prange, torch


def logistic_loss(x: Array, y: Array) -> Any:
    return np.sum(-y * x + np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


def logistic_loss_loop(x: Array, y: Array) -> float:
    total = 0.0
    for i in prange(x.size):
        total += -y[i] * x[i] + max(x[i], np.float32(0)) + np.log1p(np.exp(-abs(x[i])))
    return total


def logistic_loss_torch(x: Any, y: Any) -> Any:
    return (-y * x + x.clamp_min(0) + torch.log1p(torch.exp(-x.abs()))).sum()


def logistic_loss_torch_builtin(x: Any, y: Any) -> Any:
    return torch.nn.functional.binary_cross_entropy_with_logits(x, y, reduction="sum")


def logistic_loss_torch_softplus(x: Any, y: Any) -> Any:
    return torch.nn.functional.softplus(x).sum() - x @ y


def logistic_loss_numexpr(x: Array, y: Array) -> Call:
    # numexpr's own sum runs on one thread and adds in float32, so NumPy does the adding.
    terms = peers.numexpr_call("-y*x + where(x > 0, x, 0) + log1p(exp(-abs(x)))", x=x, y=y)
    return lambda: terms().sum()


loss = Workload(
    "loss",
    description="float32 sum of -y*x + maximum(x, 0) + log1p(exp(-abs(x)))",
    sizes=[32, 16 * Ki, Mi, 16 * Mi],
    max_size=Gi // 4,
    inputs=lambda n, rng: (3 * peers.normal(rng, n), peers.uniform(rng, 0, 1, n).round()),
    reference=logistic_loss,
)
peers.add_weavepy(loss, logistic_loss)
peers.add_numpy(loss, logistic_loss)
peers.add_numexpr(loss, logistic_loss_numexpr)
peers.add_numba(loss, logistic_loss_loop)
peers.add_torch(
    loss, logistic_loss_torch, logistic_loss_torch_builtin, logistic_loss_torch_softplus
)
peers.add_jax(loss, logistic_loss)


def plus(a: Any, b: Any) -> Any:
    return a + b


add = Workload(
    "add",
    description="float32 a + b: the cost of a call",
    sizes=[32],
    max_size=Gi // 4,
    inputs=lambda n, rng: (peers.normal(rng, n), peers.normal(rng, n)),
    reference=plus,
)
peers.add_weavepy(add, plus)
# The bare operator, so that NumPy does not pay for a Python frame that weavepy skips.
add.add("numpy", operator.add)
peers.add_numexpr(add, lambda a, b: peers.numexpr_call("a + b", a=a, b=b))
peers.add_numba(add, plus)
peers.add_torch(add, plus)
peers.add_jax(add, plus)
