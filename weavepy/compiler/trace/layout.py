"""The strides that NumPy's arrays would have had.

Compiled code lays out its temporaries as it likes. These decide what NumPy lets a program observe:
whether a reshape shares memory with its source, what the orders "A" and "K" mean, and how a result
lies in memory.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from weavepy.compiler.graph import Shape

Strides = tuple[int, ...]
# The axes of a dense array, from the slowest to the fastest.
AxisOrder = tuple[int, ...]


def dense_strides(shape: Shape, itemsize: int, order: AxisOrder | None = None) -> Strides:
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)


def is_contiguous(shape: Shape, strides: Strides, itemsize: int) -> bool:
    """In C order. Reverse the shape and the strides to ask about Fortran order."""
    expected = dense_strides(shape, itemsize)
    return 0 in shape or all(
        n == 1 or a == b for n, a, b in zip(shape, strides, expected, strict=True)
    )


def memory_order(strides: Strides) -> AxisOrder:
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


@functools.lru_cache(maxsize=256)
def common_order(rank: int, operands: Sequence[tuple[Shape, Strides]]) -> AxisOrder:
    """The order of a ufunc's result: that of its operands, or C order where they disagree."""
    return _agreed(range(rank)[::-1], operands, operator.lt)[::-1]


def joined_order(rank: int, operands: Sequence[tuple[Shape, Strides]]) -> AxisOrder:
    """The same for a concatenation. It differs in where axes of extent 1 go."""
    return _agreed(range(rank), operands, operator.gt)


def _agreed(
    axes: range, operands: Sequence[tuple[Shape, Strides]], precedes: Callable[[int, int], bool]
) -> AxisOrder:
    """Sorts by insertion. An axis passes another if every operand that moves along both agrees."""
    steps = [
        [0] * (len(axes) - len(shape))
        + [abs(s) * (n != 1) for n, s in zip(shape, strides, strict=True)]
        for shape, strides in operands
    ]
    order: list[int] = []
    for axis in axes:
        position = len(order)
        for index, other in reversed(list(enumerate(order))):
            votes = [precedes(s[axis], s[other]) for s in steps if s[axis] and s[other]]
            if not all(votes):
                break
            if votes:
                position = index
        order.insert(position, axis)
    return tuple(order)


def reshaped_strides(shape: Shape, strides: Strides, new_shape: Shape) -> Strides | None:
    """None if the elements, in C order, cannot take the new shape where they lie."""
    if 0 in shape:
        return (0,) * len(new_shape)
    runs: list[tuple[int, int]] = []  # The length and the stride of each evenly spaced run.
    for extent, stride in zip(shape, strides, strict=True):
        if runs and runs[-1][1] == extent * stride:
            runs[-1] = (runs[-1][0] * extent, stride)
        elif extent != 1:
            runs.append((extent, stride))
    result = []
    length = stride = 1
    for extent in reversed(new_shape):
        if length == 1 and runs:
            length, stride = runs.pop()
        if length % extent:
            return None
        result.append(stride)
        length, stride = length // extent, stride * extent
    return tuple(reversed(result))
