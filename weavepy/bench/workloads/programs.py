"""The programs of `weavepy.bench.programs`, unedited, under `wp.fuse`, NumPy and `numba.njit`."""

import copy
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

import weavepy as wp
from weavepy.bench.errors import Unavailable
from weavepy.bench.workload import Call, Workload
from weavepy.bench.workloads.peers import Function

if TYPE_CHECKING:
    from weavepy.bench.programs import Program

# Every field and style, and nothing that needs SciPy.
SPREAD = [
    *("jacobi", "cholesky_solve", "over_relaxation"),
    *("epidemic", "star_cluster", "wave_packet", "lennard_jones"),
    *("kalman", "particle_filter"),
    *("edit_distance", "viterbi"),
    *("bootstrap", "garch"),
    *("welch_coherence", "costas_loop"),
]


def inputs(name: str, rng: np.random.Generator) -> tuple[Any, ...]:
    # Importing the programs imports SciPy, which no other workload should wait for.
    from weavepy.bench.programs import PROGRAMS

    return PROGRAMS[name], *PROGRAMS[name].arguments("bench")


def timed(function: Function, program: "Program", arguments: tuple[Any, ...]) -> Call:
    if not program.writes:
        return partial(function, *arguments)

    def call() -> Any:
        copies = copy.deepcopy(arguments)
        return function(*copies), [each for each in copies if isinstance(each, np.ndarray)]

    return call


def with_weavepy(program: "Program", *arguments: Any) -> Call:
    return timed(wp.fuse(program.function), program, arguments)


def with_numpy(program: "Program", *arguments: Any) -> Call:
    return timed(program.function, program, arguments)


def with_numba(program: "Program", *arguments: Any) -> Call:
    if not program.numba:
        raise Unavailable("numba.njit does not compile it unedited")
    import numba

    return timed(numba.njit(program.function), program, arguments)


def workload_of(names: Iterable[str]) -> Workload:
    workload = Workload(
        "program",
        description="a whole program in plain NumPy, with one decorator added",
        sizes=list(names),
        inputs=inputs,
        reference=lambda *inputs: with_numpy(*inputs)(),
        tolerance=1e-7,
    )
    workload.add("weavepy", prepare=with_weavepy)
    workload.add("numpy", prepare=with_numpy)
    workload.add("numba", prepare=with_numba, requires="numba")
    return workload


spread = workload_of(SPREAD)
