"""The table of programs, and the decorator that fills it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from weavepy.runtime import foreign

Array = NDArray[Any]
Rng = np.random.Generator
Arguments = tuple[Any, ...]
Scale = Literal["test", "bench"]
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Program:
    """An undecorated function, and how to make its arguments.

    Args:
        inputs: `inputs(rng, *sizes[scale])` gives the arguments.
        over_elements: Its time goes to Python loops over single elements.
        numba: `numba.njit` compiles it unedited.
        writes: It changes its arguments.
    """

    function: Callable[..., Any]
    inputs: Callable[..., Arguments]
    sizes: Mapping[Scale, tuple[int, ...]]
    over_elements: bool
    numba: bool
    writes: bool

    def arguments(self, scale: Scale) -> Arguments:
        """New, equal arguments each time. NumPy takes under 10 ms, or 30 to 300 ms for "bench"."""
        return self.inputs(np.random.default_rng(0), *self.sizes[scale])


foreign.libraries[__name__.rpartition(".")[0]] = foreign.Library(
    trusted=False
)  # They stand for users' code.

PROGRAMS: dict[str, Program] = {}


def program(
    inputs: Callable[..., Arguments],
    *,
    test: tuple[int, ...],
    bench: tuple[int, ...],
    over_elements: bool = False,
    numba: bool = False,
    writes: bool = False,
) -> Callable[[F], F]:
    def register(function: F) -> F:
        PROGRAMS[function.__name__] = Program(
            function, inputs, {"test": test, "bench": bench}, over_elements, numba, writes
        )
        return function

    return register
