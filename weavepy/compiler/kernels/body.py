"""The straight-line code at the heart of a kernel."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

# Instructions beside the elementwise ops. Each comment gives `args` and `data`.
LOAD = "#load"  # (); the access
INDEX = "#index"  # (); an access without a buffer, whose offset is the value
GATHER = "#gather"  # indices; the access, to which they add their own strides
IMMEDIATE = "#immediate"  # (); the value's bytes
READS = (LOAD, INDEX, GATHER)


class Instruction(NamedTuple):
    """`args` are positions of earlier instructions."""

    op: str
    args: tuple[int, ...]
    dtype: np.dtype[Any]
    data: Any = None


Body = tuple[Instruction, ...]


def sources_of(body: Body, numbers: Iterable[int]) -> set[int]:
    """These instructions, and all that they are computed from."""
    found = set(numbers)
    for number in range(max(found, default=-1), -1, -1):
        if number in found:
            found.update(body[number].args)
    return found
