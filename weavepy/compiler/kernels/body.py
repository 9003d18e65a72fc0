"""The straight-line code at the heart of a kernel."""

from typing import Any, NamedTuple

import numpy as np

# Instructions beside the elementwise ops. Each comment gives `args` and `data`.
LOAD = "#load"  # (); the access
INDEX = "#index"  # (); an access without a buffer, whose offset is the value
GATHER = "#gather"  # indices; the access, to which they add their own strides
IMMEDIATE = "#immediate"  # (); the value's bytes


class Instruction(NamedTuple):
    """`args` are positions of earlier instructions."""

    op: str
    args: tuple[int, ...]
    dtype: np.dtype[Any]
    data: Any = None


Body = tuple[Instruction, ...]
