"""Sums, extremes and products of small arrays inside a kernel."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from weavepy.compiler.dtypes import BOOL, FLOAT64, INT64, DType
from weavepy.compiler.llvm.builder import Value
from weavepy.compiler.ops import register_type
from weavepy.compiler.ops.vector import Vector
from weavepy.compiler.scalar import arrays, indexing, numbers
from weavepy.compiler.scalar.values import Array, Lazy, Number, Position, Unsupported, View
from weavepy.compiler.scalar.words import Word
from weavepy.compiler.scalar.writer import Writer

# Of a term, in additions. They say from what size the planner or the BLAS does better: those stop a
# search at its first hit, and keep a product's factors in registers.
_SEARCH_COST, _PRODUCT_COSTS = 8, (3, 8)


def _identity(w: Writer, name: str, dtype: DType, lanes: int) -> Value:
    value: float = name in ("multiply", "logical_and")
    if name in ("minimum", "maximum"):
        ends = (0, 1) if dtype == BOOL else (-math.inf, math.inf)
        if dtype.kind in "iu":
            ends = np.iinfo(dtype).min, np.iinfo(dtype).max
        value = ends[name == "minimum"]
    return w.constant(value, register_type(dtype), lanes)


def reduce(w: Writer, name: str, array: Array, axes: Collection[int], dtype: DType) -> Any:
    """With the ufunc of this name. Floats are added in float64."""
    rank, shape = len(array.shape), array.shape
    is_wide = name == "add" and dtype.kind in "fc"
    total = np.promote_types(dtype, np.float64) if is_wide else dtype
    loop = (total,) * 3
    kept, summed = (
        [axis for axis in range(rank) if (axis in axes) == way] for way in (False, True)
    )
    if name in ("minimum", "maximum"):
        for axis in summed:
            w.require(shape[axis] > 0)
    arrays.note_work(w, shape, arrays.cost_of(array) * (_SEARCH_COST if dtype == BOOL else 1))
    is_across = rank - 1 in axes  # Then the lanes hold partial results.

    def one(outer: Position) -> Value:
        lanes = arrays.lanes_for(w, shape[-1]) if is_across else outer.lanes
        slot, kind = w.variable(_identity(w, name, total, lanes)), register_type(total)
        with arrays.positions(w, [shape[axis] for axis in summed], is_across) as inner:
            by_axis = dict(zip((*kept, *summed), (*outer.indices, *inner.indices), strict=True))
            at = inner if is_across else outer
            at = at._replace(indices=tuple(by_axis[axis] for axis in range(rank)), axis=rank - 1)
            term = numbers.cast(w, arrays.element(w, array, at), array.dtype, dtype)
            old = w.load(slot, kind, lanes)
            new = numbers.compute(w, name, [old, numbers.cast(w, term, dtype, total)], loop)
            w.store(slot, w.select(inner.mask, new, old) if inner.mask else new)
        value = w.load(slot, kind, lanes)
        while is_across and (lanes := lanes // 2):
            halves = [w.shuffle(value, None, range(at, at + lanes)) for at in (0, lanes)]
            value = numbers.compute(w, name, halves, loop)
        return numbers.cast(w, value, total, dtype)

    if not kept:
        return numbers.wrapped(w, dtype, one(Position(())))
    result = arrays.allocate(w, dtype, [shape[axis] for axis in kept])
    with arrays.positions(w, result.shape, not is_across) as outer:
        arrays.set_element(w, result, outer, one(outer))
    return result


def sum_dtype(dtype: DType) -> DType:
    result: DType = np.add.resolve_dtypes((None, dtype, None), reduction=True)[-1]
    return result


def best_position(w: Writer, array: Array, is_largest: bool) -> Number:
    """The first of equals, and the first NaN if there is one."""
    if len(array.shape) != 1 or array.dtype.kind not in "iuf":
        raise Unsupported("it takes `argmin` or `argmax` of what is no vector of real numbers")
    w.require(array.shape[0] > 0)
    arrays.note_work(w, array.shape, 8 * arrays.cost_of(array))
    first = arrays.element(w, array, Position((w.of(0),)))
    best_slot, where_slot = w.variable(first), w.variable(w.of(0).value)
    with arrays.positions(w, array.shape, in_lanes=False) as at:
        best = Vector(w, w.load(best_slot, first.type), array.dtype)
        new = best.wrap(arrays.element(w, array, at))
        wins = ~(new <= best if is_largest else new >= best)
        with w.when((wins & best.equals(best)).value):
            w.store(best_slot, new.value)
            w.store(where_slot, at.indices[0].value)
    found = Word(w, w.load(where_slot, "i64"), 0, array.shape[0].high, array.shape[0].sizes)
    return Number(INT64, found, False)


def running(w: Writer, name: str, array: Array) -> Array:
    if len(array.shape) != 1:
        raise Unsupported("it takes running totals of what is no vector")
    dtype = sum_dtype(array.dtype)
    result = arrays.copied(w, array, dtype)
    arrays.note_work(w, array.shape, 8)
    with w.counting((array.shape[0] - 1).at_least(0)) as index:
        pair = [arrays.element(w, result, Position((index + step,))) for step in (0, 1)]
        total = numbers.compute(w, name, pair, (dtype,) * 3)
        arrays.set_element(w, result, Position((index + 1,)), total)
    return result


def product(w: Writer, left: Any, right: Any) -> Any:
    """`@`, for vectors and matrices."""
    left, right = arrays.as_operand(w, left), arrays.as_operand(w, right)
    ranks = [len(getattr(x, "shape", ())) for x in (left, right)]
    if not set(ranks) <= {1, 2}:
        raise Unsupported("it has a product of what are no vectors or matrices")
    w.require(left.shape[-1].equals(right.shape[0]))
    if ranks[1] == 2:
        left = indexing.with_axis(w, arrays.stored(w, left), ranks[0])
    terms: Lazy = arrays.operate(w, np.multiply, False, left, right)
    cost = _PRODUCT_COSTS[max(ranks) - 1] * (3 if terms.dtype.kind == "c" else 1)
    arrays.note_work(w, terms.shape, cost)
    return reduce(w, "add", terms, [ranks[0] - 1], terms.dtype)


def place_among(w: Writer, edges: View, value: Number, is_right: bool) -> Number:
    """A binary search, in which NaN comes last."""
    count = edges.shape[0]
    low_slot, high_slot = w.variable(w.of(0).value), w.variable(count.value)
    halvings = w.call("llvm.ctlz.i64", [count.value, w.constant(0, "i1")], "i64")
    with w.counting(w.of(64) - Word(w, halvings, 0, 64)):
        low, high = (Word(w, w.load(slot, "i64"), 0, count.high) for slot in (low_slot, high_slot))
        middle = (low + high).quotient(w.of(2))
        at = Position((middle.at_most(count - 1),))
        pair = [numbers.wrapped(w, edges.dtype, arrays.element(w, edges, at)), value][
            :: -1 if is_right else 1
        ]
        nans = [numbers.operate(w, np.isnan, False, x).word for x in pair]
        is_less = numbers.operate(w, np.less, False, *pair).word | (nans[1] & ~nans[0])
        goes_on = (~is_less if is_right else is_less) & (low < high)
        w.store(low_slot, goes_on.pick(middle + 1, low).value)
        w.store(high_slot, goes_on.pick(high, middle).value)
    return Number(INT64, Word(w, w.load(low_slot, "i64"), 0, count.high), False)


# ---- Python's `sum` ----


def with_rounding_error(w: Writer, lost: Number, total: Any, term: Any) -> Number:
    """`lost`, plus what `total + term` rounds away if both are Python's own floats."""
    if not (_is_double(total) and _is_double(term)):
        return lost
    a, b = total.word.value, term.word.value
    rounded = w.binary("fadd", a, b)
    b_part = w.binary("fsub", rounded, a)
    a_part = w.binary("fsub", rounded, b_part)
    error = w.binary("fadd", w.binary("fsub", a, a_part), w.binary("fsub", b, b_part))
    more = Word(w, w.binary("fadd", lost.word.value, error))
    return Number(FLOAT64, (total.is_python & term.is_python).pick(more, lost.word), True)


def compensated(w: Writer, lost: Number, total: Any) -> Any:
    """A sum that met an infinity has lost NaN, and stays as it is."""
    if not _is_double(total):
        return total
    counts = Word(w, w.compare("one", lost.word.value, 0.0))
    whole = Word(w, w.binary("fadd", total.word.value, lost.word.value))
    return Number(FLOAT64, counts.pick(whole, total.word), total.is_python)


def _is_double(value: Any) -> bool:
    return isinstance(value, Number) and value.dtype == FLOAT64
