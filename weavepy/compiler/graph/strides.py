"""The arithmetic of strides, which the tracer and the planner both need."""

from __future__ import annotations

from collections.abc import Sequence

from weavepy.compiler.graph.node import Shape

Strides = tuple[int, ...]


def dense_strides(shape: Shape, itemsize: int, order: Sequence[int] | None = None) -> Strides:
    """`order` lists the axes from the slowest on. Those that it leaves out get no stride."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)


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
