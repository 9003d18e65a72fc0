"""The arithmetic of strides, which the tracer and the planner both need."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence

from weavepy.compiler.graph.node import Shape

Strides = tuple[int, ...]

MAX_PATTERN_STRIDE = 16  # strides up to here, in elements, are compiled into shuffles


def dense_strides(shape: Shape, itemsize: int, order: Sequence[int] | None = None) -> Strides:
    """`order` lists the axes from the slowest on. Those that it leaves out get no stride."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)


def offsets(points: Iterable[Sequence[int]], strides: Strides) -> Strides:
    """The distance to each index. Those of a view's moves are its strides."""
    return tuple(sum(map(operator.mul, point, strides)) for point in points)


def memory_order(strides: Strides) -> tuple[int, ...]:
    """The axes from the slowest to the fastest."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def is_dense(
    shape: Shape, strides: Strides, itemsize: int, order: Sequence[int] | None = None
) -> bool:
    """In that order of the axes, or else in any."""
    order = memory_order(strides) if order is None else order
    axes = zip(shape, strides, dense_strides(shape, itemsize, order), strict=True)
    return 0 in shape or all(n == 1 or actual == dense for n, actual, dense in axes)


def sorted_axes(axes: Iterable[int], passes: Callable[[int, int], bool | None]) -> list[int]:
    """By insertion, as NumPy sorts them. None says that no operand moves along both axes."""
    order: list[int] = []
    for axis in axes:
        position = len(order)
        for index in reversed(range(len(order))):
            if (verdict := passes(axis, order[index])) is False:
                break
            position = index if verdict else position
        order.insert(position, axis)
    return order


def overlaps_itself(shape: Shape, strides: Strides, itemsize: int) -> bool:
    """May also say so of interleavings that only `as_strided` can make."""
    reach = itemsize
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1 and stride < reach:
            return 0 not in shape
        reach += stride * (extent - 1)
    return False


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
