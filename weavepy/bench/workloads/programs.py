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


def lorenz(t: float, state: Any) -> Any:
    x, y, z = state
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def solved(right_side: Function, end: int) -> Any:
    from scipy.integrate import solve_ivp

    return solve_ivp(right_side, (0, end), [1.0, 1.0, 1.0], rtol=1e-8, atol=1e-10).y[:, -1]


ivp = Workload(
    "solve-ivp",
    description="SciPy's whole solve of the Lorenz system, with only its right-hand side fused",
    sizes=[5],
    inputs=lambda end, rng: (end,),
    reference=partial(solved, lorenz),
    tolerance=1e-6,
)
ivp.add(
    "weavepy",
    prepare=lambda end: partial(solved, wp.fuse(lorenz, strict=True), end),
    requires="scipy",
)
ivp.add("numpy", prepare=lambda end: partial(solved, lorenz, end), requires="scipy")
