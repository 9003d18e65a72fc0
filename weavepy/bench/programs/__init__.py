"""Whole programs in plain NumPy and SciPy, written with no regard to what a compiler takes.

Each is deterministic and well conditioned: another order of summation, or a last bit of `exp`,
moves no result by 1e-7 of its size. Do not edit one to suit the compiler.
"""

from weavepy.bench.programs import (  # noqa: F401
    dynamic_programming,
    filters,
    signals,
    simulations,
    solvers,
    statistics,
)
from weavepy.bench.programs.registry import PROGRAMS, Program

__all__ = ["PROGRAMS", "Program"]
