"""A likelihood whose time goes into special functions."""

import importlib
import math
import types
from functools import partial
from typing import Any

import numpy as np

import weavepy as wp
from weavepy.bench.units import Ki, Mi
from weavepy.bench.workload import Call, Workload
from weavepy.bench.workloads import peers
from weavepy.bench.workloads.peers import Array, Function, prange, torch

# The reference needs no SciPy. Each contender binds its own library's module here.
special: Any = types.SimpleNamespace(gammaln=np.vectorize(math.lgamma))


def negative_binomial(counts: Array, mean: Array, size: Array) -> Any:
    ways = special.gammaln(counts + size) - special.gammaln(size) - special.gammaln(counts + 1)
    return np.sum(ways + counts * np.log(mean / (mean + size)) - size * np.log1p(mean / size))


def negative_binomial_loop(counts: Array, mean: Array, size: Array) -> float:
    total = 0.0
    for i in prange(counts.size):
        k, m, r = counts[i], mean[i], size[i]
        ways = math.lgamma(k + r) - math.lgamma(r) - math.lgamma(k + np.float32(1))
        total += ways + k * np.log(m / (m + r)) - r * np.log1p(m / r)
    return total


def negative_binomial_torch(counts: Any, mean: Any, size: Any) -> Any:
    ways = torch.lgamma(counts + size) - torch.lgamma(size) - torch.lgamma(counts + 1)
    return (ways + counts * torch.log(mean / (mean + size)) - size * torch.log1p(mean / size)).sum()


def _inputs(n: int, rng: np.random.Generator) -> tuple[Array, ...]:
    mean, size = peers.uniform(rng, 0.5, 30, n), peers.uniform(rng, 0.2, 10, n)
    return rng.negative_binomial(size, size / (mean + size)).astype(np.float32), mean, size


def _using(module: str, **names: Any) -> Function:
    bound: Function = peers.rebound(
        negative_binomial, special=importlib.import_module(module), **names
    )
    return bound


def _jax(*inputs: Array) -> Call:
    import jax

    jitted = jax.jit(_using("jax.scipy.special", np=jax.numpy))
    return peers.jax_call(jitted, *map(jax.numpy.array, inputs))


likelihood = Workload(
    "likelihood",
    description="float32 log-likelihood of negative binomial counts, with three gammaln each",
    sizes=[Ki, Mi],
    max_size=16 * Mi,
    inputs=_inputs,
    reference=negative_binomial,
)
likelihood.add(
    "weavepy",
    prepare=lambda *inputs: partial(wp.fuse(_using("scipy.special"), strict=True), *inputs),
    requires="scipy",
)
likelihood.add(
    "numpy", prepare=lambda *inputs: partial(_using("scipy.special"), *inputs), requires="scipy"
)
peers.add_numba(likelihood, negative_binomial_loop)
peers.add_torch(likelihood, negative_binomial_torch)
likelihood.add("jax", prepare=_jax, requires="jax")
