"""A contraction as a batch of matrix products whose indices may each be several axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from weavepy.compiler.contract.geometry import Array, Axis, Group, by_name, extent_of
from weavepy.compiler.graph import Contraction
from weavepy.compiler.program import Strided

# From these sizes on, computing half of a symmetric result and mirroring it is quicker.
_SYMMETRIC_SIDE, _SYMMETRIC_DEPTH = 128, 64


class Problem(NamedTuple):
    """out[batch, rows, columns] = a[batch, rows, depth] @ b[batch, depth, columns].

    Kernels broadcast elements of `a` and load vectors of `b`. `extras` are the epilogue's operands.
    """

    batch: Group
    rows: Group
    columns: Group
    depth: Group
    a: Array
    b: Array
    out: Array
    extras: tuple[Array, ...]
    symmetric: bool = False  # a Gram matrix, of which only the lower triangle is to be computed

    def transposed(self) -> Problem:
        """The same sums, with the operands' parts exchanged."""
        return self._replace(rows=self.columns, columns=self.rows, a=self.b, b=self.a)


def describe_problem(
    spec: Contraction, left: Strided, right: Strided, out: Strided, extras: Sequence[Strided]
) -> Problem:
    """Names the axes, orders each group by memory, and merges the axes that every array allows."""
    left_end, rank = len(left.shape) - spec.summed, len(out.shape)
    extents = out.shape + left.shape[left_end:]
    batch, rows = range(spec.batch), range(spec.batch, left_end)
    columns, depth = range(left_end, rank), range(rank, len(extents))

    def named(array: Strided, names: Sequence[int]) -> Array:
        strides = by_name(dict(zip(names, array.strides, strict=True)))
        return Array(array.buffer, array.offset, array.dtype, strides)

    a, b = named(left, [*batch, *rows, *depth]), named(right, [*batch, *columns, *depth])
    result, *others = (named(array, range(rank)) for array in (out, *extras))

    def group(names: range, *guides: Array) -> Group:
        axes = [Axis(name, extents[name]) for name in names if extents[name] > 1]
        orders = [_in_memory_order(axes, guide) for guide in guides]
        return min((_merged(order, [a, b, result, *others]) for order in orders), key=len)

    def free_group(names: range, operand: Array) -> Group:
        is_innermost = any(
            extents[name] > 1 and out.strides[name] == out.dtype.itemsize for name in names
        )
        return group(names, result if is_innermost else operand)

    groups = group(batch, result), free_group(rows, a), free_group(columns, b), group(depth, a, b)
    problem = Problem(*groups, a, b, result, tuple(others))
    return problem._replace(symmetric=_is_large_gram_matrix(problem))


def _is_large_gram_matrix(problem: Problem) -> bool:
    batch, rows, columns, depth, a, b = problem[:6]
    if len(rows) != 1 or len(columns) != 1 or (a.buffer, a.offset) != (b.buffer, b.offset):
        return False
    return (
        rows[0].extent == columns[0].extent >= _SYMMETRIC_SIDE
        and extent_of(depth) >= _SYMMETRIC_DEPTH
        and a.stride(rows[0]) == b.stride(columns[0])
        and all(a.stride(axis) == b.stride(axis) for axis in batch + depth)
    )


def _in_memory_order(axes: Sequence[Axis], array: Array) -> list[Axis]:
    return sorted(axes, key=lambda axis: (-abs(array.stride(axis)), axis.extent))


def _merged(axes: Sequence[Axis], arrays: Sequence[Array]) -> Group:
    merged: list[Axis] = []
    for axis in axes:
        if merged and all(x.stride(merged[-1]) == x.stride(axis) * axis.extent for x in arrays):
            merged[-1] = Axis(axis.name, merged[-1].extent * axis.extent)
        else:
            merged.append(axis)
    return tuple(merged)
