"""The strides that NumPy's arrays would have had.

Compiled code lays out its temporaries as it likes. These decide what NumPy lets a program observe:
whether a reshape shares memory with its source, what the orders "A" and "K" mean, and how a result
lies in memory.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from weavepy.compiler.graph import Shape
from weavepy.compiler.graph.strides import Strides, sorted_axes
from weavepy.compiler.symbolic import cached

# The axes of a dense array, from the slowest to the fastest.
AxisOrder = tuple[int, ...]


@cached(256)
def common_order(rank: int, operands: Sequence[tuple[Shape, Strides]]) -> AxisOrder:
    """The order of a ufunc's result: that of its operands, or C order where they disagree."""
    return _agreed(range(rank)[::-1], operands, operator.lt)[::-1]


def joined_order(rank: int, operands: Sequence[tuple[Shape, Strides]]) -> AxisOrder:
    """The same for a concatenation. It differs in where axes of extent 1 go."""
    return _agreed(range(rank), operands, operator.gt)


def _agreed(
    axes: range, operands: Sequence[tuple[Shape, Strides]], precedes: Callable[[int, int], bool]
) -> AxisOrder:
    """An axis passes another if every operand that moves along both agrees."""
    steps = [
        [0] * (len(axes) - len(shape))
        + [abs(s) * (n != 1) for n, s in zip(shape, strides, strict=True)]
        for shape, strides in operands
    ]

    def passes(axis: int, other: int) -> bool | None:
        votes = [precedes(s[axis], s[other]) for s in steps if s[axis] and s[other]]
        return all(votes) if votes else None

    return tuple(sorted_axes(axes, passes))
