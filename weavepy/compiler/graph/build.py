"""Constructors of leaves and of nodes that compute.

Callers have already applied NumPy's rules on dtypes and checked users' input, so the assertions
here only catch faults of the compiler.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from weavepy.compiler import dtypes
from weavepy.compiler.graph.computed import computed
from weavepy.compiler.graph.node import BITWISE, COMBINERS, Contraction, Kind, Node, Shape
from weavepy.compiler.graph.views import broadcast_to, reshape
from weavepy.compiler.symbolic import exact, varies

INDEX_DTYPE = np.dtype(np.int64)
SURELY_ALLOWED = 2**59  # elements in an array; beyond this, NumPy is asked


def parameter(slot: int, shape: Shape, dtype: DTypeLike) -> Node:
    return Node(Kind.PARAMETER, (), tuple(shape), np.dtype(dtype), slot)


def constant(value: Any, dtype: DTypeLike) -> Node:
    dtype = np.dtype(dtype)
    if dtypes.is_complex(dtype) and varies(value):
        return cast(constant(value, dtypes.part_dtype(dtype)), dtype)
    with np.errstate(all="ignore"):
        scalar = computed(value, dtype) or dtype.type(exact(value))
    return Node(Kind.CONSTANT, (), (), dtype, scalar)


def full(shape: Shape, value: Any, dtype: DTypeLike) -> Node:
    return broadcast_to(constant(value, dtype), shape)


def literal(values: ArrayLike) -> Node:
    """A private copy of `values`."""
    array = np.asarray(values)
    array = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
    if array.size == 1:
        return full(array.shape, array.reshape(())[()], array.dtype)
    return Node(Kind.LITERAL, (), array.shape, array.dtype, array)


def iota(count: int) -> Node:
    return Node(Kind.IOTA, (), (count,), INDEX_DTYPE)


def positions(shape: Shape, axis: int) -> Node:
    """Each element's index along an axis, with extent 1 on the others."""
    extents = tuple(n if other == axis else 1 for other, n in enumerate(shape))
    return reshape(iota(shape[axis]), extents)


def elementwise(name: str, *operands: Node, dtype: DTypeLike | None = None) -> Node:
    """Applies an op to broadcast operands. The result has the last one's dtype by default."""
    shape = common_shape(node.shape for node in operands)
    inputs = tuple(broadcast_to(operand, shape) for operand in operands)
    return Node(
        Kind.MAP, inputs, shape, operands[-1].dtype if dtype is None else np.dtype(dtype), name
    )


def cast(source: Node, dtype: DTypeLike) -> Node:
    return source if source.dtype == dtype else elementwise("cast", source, dtype=dtype)


def part(name: str, source: Node) -> Node:
    """The "real" or the "imag" part of complex numbers."""
    assert dtypes.is_complex(source.dtype)
    return elementwise(name, source, dtype=dtypes.part_dtype(source.dtype))


def conjugate(source: Node) -> Node:
    if not dtypes.is_complex(source.dtype):
        return source
    is_conjugate = source.kind is Kind.MAP and source.attr == "conjugate"
    return source.inputs[0] if is_conjugate else elementwise("conjugate", source)


def identity_of(combiner: str, dtype: np.dtype[Any]) -> Any:
    """The value that leaves any other unchanged."""
    if combiner in ("add", "multiply"):
        return dtype.type(combiner == "multiply")
    if combiner in BITWISE:
        return ~dtype.type(0) if combiner == "bitwise_and" else dtype.type(0)
    wants_largest = combiner == "minimum"
    if dtype.kind == "b":
        return np.bool_(wants_largest)
    if dtypes.is_inexact(dtype):
        return dtype.type(np.inf if wants_largest else -np.inf)
    return dtype.type(np.iinfo(dtype).max if wants_largest else np.iinfo(dtype).min)


def scan_identity_of(combiner: str, dtype: np.dtype[Any]) -> Any:
    """A scan gives back its first term as it is, and 0.0 would change a -0.0."""
    nothing = identity_of(combiner, dtype)
    return -nothing if combiner == "add" and dtypes.is_inexact(dtype) else nothing


def reduce(combiner: str, source: Node, axes: Iterable[int]) -> Node:
    """Keeps the dtype and the rank. Float sums and products are accumulated more precisely."""
    assert combiner in COMBINERS
    reduced = tuple(sorted(axis for axis in axes if source.shape[axis] != 1))
    assert all(axis >= 0 for axis in reduced)
    if not reduced:
        return source
    shape = tuple(1 if axis in reduced else extent for axis, extent in enumerate(source.shape))
    if source.size == 0:
        return full(shape, identity_of(combiner, source.dtype), source.dtype)
    return Node(Kind.REDUCE, (source,), shape, source.dtype, (combiner, reduced))


def scan(combiner: str, source: Node, axis: int) -> Node:
    assert combiner in COMBINERS and axis >= 0
    if source.shape[axis] <= 1:
        return source
    return Node(Kind.SCAN, (source,), source.shape, source.dtype, (combiner, axis))


def gather(source: Node, indices: Sequence[Node]) -> Node:
    """Indexes the leading axes of `source`. Transpose first to index others."""
    inputs = _broadcast_indices(indices)
    shape = inputs[0].shape + source.shape[len(inputs) :]
    if source.size == 0:
        return full(shape, 0, source.dtype)
    return Node(Kind.GATHER, (source, *inputs), shape, source.dtype)


def scatter(combiner: str, base: Node, indices: Sequence[Node], values: Node) -> Node:
    assert (combiner == "set" or combiner in COMBINERS) and values.dtype == base.dtype
    inputs = _broadcast_indices(indices)
    values = broadcast_to(values, inputs[0].shape + base.shape[len(inputs) :])
    if values.size == 0 or base.size == 0:
        return base
    return Node(Kind.SCATTER, (base, values, *inputs), base.shape, base.dtype, combiner)


def contract(left: Node, right: Node, batch: int, summed: int) -> Node:
    """See `Contraction`. Transpose and broadcast the operands into that order first."""
    left_end, right_end = left.ndim - summed, right.ndim - summed
    assert left.dtype == right.dtype and left.shape[:batch] == right.shape[:batch]
    assert left.shape[left_end:] == right.shape[right_end:]
    shape = left.shape[:left_end] + right.shape[batch:right_end]
    if left.size == 0 or right.size == 0:
        return full(shape, 0, left.dtype)
    return Node(Kind.CONTRACT, (left, right), shape, left.dtype, Contraction(batch, summed))


def common_shape(shapes: Iterable[Shape]) -> Shape:
    """Raises ValueError if they do not broadcast, or make more elements than NumPy allows."""
    common: Shape = ()
    for shape in shapes:
        if not common or (shape and shape is not common):
            common = _broadcast(common, shape) if common else shape
    return common


def _broadcast(first: Shape, second: Shape) -> Shape:
    first, second = sorted((first, second), key=len)
    added = len(second) - len(first)
    shape = list(second)
    for axis, extent in enumerate(first, added):
        if extent is not shape[axis] and extent != 1:
            if shape[axis] != 1 and shape[axis] != extent:
                raise ValueError(f"shapes {first} and {second} cannot be broadcast together")
            shape[axis] = extent
    return (
        tuple(shape) if math.prod(shape) <= SURELY_ALLOWED else np.broadcast_shapes(first, second)
    )


def _broadcast_indices(indices: Sequence[Node]) -> tuple[Node, ...]:
    assert indices and all(index.dtype == INDEX_DTYPE for index in indices)
    shape = common_shape(node.shape for node in indices)
    return tuple(broadcast_to(index, shape) for index in indices)
