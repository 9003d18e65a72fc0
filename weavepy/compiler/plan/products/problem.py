"""A contraction as a batch of matrix products whose indices may each be several axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from weavepy.compiler.plan.nest import Nest, Operand, Product, as_operand
from weavepy.compiler.plan.products.geometry import Axis, Group, extent_of
from weavepy.compiler.program import Strided

# From these sizes on, computing half of a symmetric result and mirroring it is quicker.
_SYMMETRIC_SIDE, _SYMMETRIC_DEPTH = 128, 64


class Problem(NamedTuple):
    """out[batch, rows, columns] = a[batch, rows, depth] @ b[batch, depth, columns].

    Kernels broadcast elements of `a` and load vectors of `b`.
    """

    batch: Group
    rows: Group
    columns: Group
    depth: Group
    a: Operand
    b: Operand
    out: Operand
    epilogue: (
        Nest | None
    )  # only its body counts, and its operands, which have a stride for each axis
    symmetric: bool = False  # a Gram matrix, of which only the lower triangle is to be computed

    def transposed(self) -> Problem:
        """The same sums, with the operands' parts exchanged."""
        return self._replace(rows=self.columns, columns=self.rows, a=self.b, b=self.a)


def describe_problem(product: Product) -> Problem:
    """Names the axes, orders each group by memory, and merges the axes that every array allows."""
    spec, left, right, out, epilogue, _ = product
    left_end, rank = len(left.shape) - spec.summed, len(out.shape)
    extents = out.shape + left.shape[left_end:]
    batch, rows = range(spec.batch), range(spec.batch, left_end)
    columns, depth = range(left_end, rank), range(rank, len(extents))

    def named(array: Operand | Strided, names: Sequence[int]) -> Operand:
        own = dict(zip(names, array.strides, strict=True))
        operand = array if isinstance(array, Operand) else as_operand(array)
        return operand._replace(strides=tuple(own.get(name, 0) for name in range(len(extents))))

    a, b = named(left, [*batch, *rows, *depth]), named(right, [*batch, *columns, *depth])
    result = named(out, range(rank))
    others = tuple(named(each, range(rank)) for each in (epilogue.operands if epilogue else ()))

    def group(names: range, *guides: Operand) -> Group:
        axes = [Axis(name, extents[name]) for name in names if extents[name] > 1]
        orders = [_in_memory_order(axes, guide) for guide in guides]
        return min((_merged(order, [a, b, result, *others]) for order in orders), key=len)

    def free_group(names: range, operand: Operand) -> Group:
        is_innermost = any(
            extents[name] > 1 and out.strides[name] == out.dtype.itemsize for name in names
        )
        return group(names, result if is_innermost else operand)

    groups = group(batch, result), free_group(rows, a), free_group(columns, b), group(depth, a, b)
    problem = Problem(*groups, a, b, result, epilogue and replace(epilogue, operands=others))
    return problem._replace(symmetric=_is_large_gram_matrix(problem))


def _is_large_gram_matrix(problem: Problem) -> bool:
    batch, rows, columns, depth, a, b = problem[:6]
    if len(rows) != 1 or len(columns) != 1 or (a.buffer, a.offset) != (b.buffer, b.offset):
        return False
    return (
        rows[0].extent == columns[0].extent >= _SYMMETRIC_SIDE
        and extent_of(depth) >= _SYMMETRIC_DEPTH
        and a.strides[rows[0].name] == b.strides[columns[0].name]
        and all(a.strides[axis.name] == b.strides[axis.name] for axis in batch + depth)
    )


def _in_memory_order(axes: Sequence[Axis], array: Operand) -> list[Axis]:
    return sorted(axes, key=lambda axis: (-abs(array.strides[axis.name]), axis.extent))


def _merged(axes: Sequence[Axis], arrays: Sequence[Operand]) -> Group:
    merged: list[Axis] = []
    for axis in axes:
        if merged and all(
            x.strides[merged[-1].name] == x.strides[axis.name] * axis.extent for x in arrays
        ):
            merged[-1] = Axis(axis.name, merged[-1].extent * axis.extent)
        else:
            merged.append(axis)
    return tuple(merged)
