"""The patches of a product that a kernel can keep in registers."""

import enum
from typing import NamedTuple

from weavepy.compiler.llvm import Target

# Rows of `b` that a sweep reads side by side: few enough for the hardware to prefetch them all.
SWEEP_DEPTH = 8


class Form(enum.Enum):
    """How the sums of c = a @ b are laid over the lanes."""

    # Each step loads part of a row of `b` as vectors and broadcasts one element from each row of
    # `a`. So `a` may lie anywhere, and the rows of `b` and `c` are dense.
    OUTER = "outer products"
    # The same, but a few rows of `b` at a time from end to end, which reads a large `b` in place.
    SWEEP = "sweeping outer products"
    # The same, where the columns are dense only in short lines, such as the rows of an image.
    # Each vector of the patch comes from a line of its own.
    LINES = "outer products over lines"
    # Each sum has a vector of its own, whose lanes are added at the end. Both operands are dense
    # along the depth, or along lines of it, and `c` may lie anywhere.
    DOTS = "dot products"


class Patch(NamedTuple):
    form: Form
    rows: int
    width: int  # the sums in a row: vectors of columns, or single columns for dot products


class Taps(NamedTuple):
    """The last loop of the depth, if it moves down a window so that lines share rows of `b`."""

    number: int
    rows_per_line: int
    direction: int  # 1 or -1, the rows that each tap moves


def patches_for(target: Target, form: Form) -> list[Patch]:
    """The shapes that fit the registers, beside the operands of one step. Narrowest first."""
    if form is Form.DOTS:
        others = [(8, 2), (4, 4), (6, 4)] if target.registers >= 32 else [(8, 1), (4, 2)]
        shapes = [(5, 1), *others]
    elif target.registers >= 32:
        shapes = [(8, 1), (8, 2), (8, 3), (6, 4), (4, 4), (3, 4), (2, 4), (1, 8)]
        if form is Form.LINES:  # Its lines take pointers too, and there are too few registers.
            shapes.remove((8, 3))
    else:
        fused_only = [(6, 2), (4, 3), (3, 3)] if target.has_fma else []
        shapes = [(8, 1), (4, 2), *fused_only, (2, 4), (1, 8)]
        if form is Form.LINES and target.has_fma:  # It would have no register for a mask.
            shapes.remove((4, 3))
    return [Patch(form, *shape) for shape in shapes]
