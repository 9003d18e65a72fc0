"""Work on complex numbers: a step of a Schrödinger solver, and a matrix product."""

from typing import Any

import numpy as np

from weavepy.bench.units import Gi, Ki, Mi
from weavepy.bench.workload import Workload
from weavepy.bench.workloads import peers
from weavepy.bench.workloads.peers import Array


def complex_normal(rng: np.random.Generator, *shape: int) -> Array:
    return peers.normal(rng, *shape) + 1j * peers.normal(rng, *shape)


def phase_step(psi: Array, potential: Array) -> Any:
    return psi * np.exp(-0.01j * (potential + np.abs(psi) ** 2))


def phase_step_by_parts(psi: Any, potential: Any) -> Any:
    angle = -0.01 * (potential + psi.real * psi.real + psi.imag * psi.imag)
    return psi * (np.cos(angle) + 1j * np.sin(angle))


phase = Workload(
    "complex-phase",
    description="complex64 psi * exp(-0.01j * (v + abs(psi)**2))",
    sizes=[4 * Ki, Mi],
    max_size=Gi // 8,
    inputs=lambda n, rng: (complex_normal(rng, n), peers.normal(rng, n)),
    reference=phase_step,
)


def product(a: Array, b: Array) -> Any:
    return a @ b


matmul = Workload(
    "complex-matmul",
    description="complex64 (n, n) @ (n, n)",
    sizes=[512],
    max_size=8 * Ki,
    inputs=lambda n, rng: (complex_normal(rng, n, n), complex_normal(rng, n, n)),
    reference=product,
)

for _workload, _spellings in (phase, [phase_step, phase_step_by_parts]), (matmul, [product]):
    peers.add_weavepy(_workload, _spellings[0])
    peers.add_numpy(_workload, *_spellings)
    peers.add_torch(_workload, *_spellings, compile_all=True)
    peers.add_jax(_workload, *_spellings)
