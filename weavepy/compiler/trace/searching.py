"""Functions that find where values fall: searching, membership, interpolation and bins."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.symbolic import type_of
from weavepy.compiler.trace import yielding
from weavepy.compiler.trace.arguments import as_array, as_shape, result_type
from weavepy.compiler.trace.constants import check, concrete, is_constant
from weavepy.compiler.trace.creation import counting, zeros
from weavepy.compiler.trace.errors import unsupported, user_line
from weavepy.compiler.trace.lookup import entry
from weavepy.compiler.trace.registry import implements
from weavepy.compiler.trace.slopes import differentiated_as
from weavepy.compiler.trace.tracer import Tracer, lift, wrap
from weavepy.compiler.trace.ufuncs import select

# Up to this many entries, comparing with each is quicker than a binary search's gathers.
_LINEAR_SEARCH = 16
# Up to here, np.isin is quickest by comparing with each member.
_FEW_MEMBERS = 32
_FEW_COMPARISONS = 1 << 22
_LARGEST_TABLE = 1 << 20


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    table: Any = as_array(a)
    values: Any = as_array(v)
    if table.ndim != 1 or side not in ("left", "right"):
        raise ValueError("np.searchsorted takes a 1-D array, and side 'left' or 'right'")
    table = table if sorter is None else table[sorter]
    # Unlike a comparison, this rounds int64 and uint64 to their common type.
    table, values = (lift(x, result_type(table, values)) for x in (table, values))

    def precedes(bound: Any) -> Any:  # NaNs sort last.
        if side == "left":
            return (bound < values) | ((values != values) & (bound == bound))
        return (bound <= values) | (values != values)

    found: Any = zeros(values.shape, int)
    if table.shape[0] <= _LINEAR_SEARCH:
        for bound in table:
            found = found + precedes(bound)
        return wrap(found.node)
    remaining = table.shape[0]
    while remaining > 1:
        half = remaining // 2
        found = np.where(precedes(entry(table, found + (half - 1))), found + half, found)
        remaining -= half
    return found + precedes(entry(table, found))


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    edges: Any = as_array(bins)
    side = "left" if right else "right"
    if edges.ndim != 1:
        raise ValueError("the bins of np.digitize must be 1-D" + user_line())
    if edges.shape[0] < 2:
        return searchsorted(edges, x, side)
    change = entry(edges, (edges != edges[0]).argmax())  # The first sets the direction.
    rising = edges[0] <= change
    table = np.where(rising, edges, edges[::-1])
    earlier, later = table[:-1], table[1:]
    unsorted = (later < earlier) | ((earlier != earlier) & (later == later))  # NaNs sort last.
    check(unsorted.node, ValueError, "bins must be monotonically increasing or decreasing")
    found = searchsorted(table, x, side)
    return wrap(select(rising.node, found.node, (edges.shape[0] - found).node))


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    if period is not None:
        raise unsupported("np.interp with a period", "Reduce x and xp modulo the period first.")
    x, xp, fp = (lift(as_array(array), np.float64) for array in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or xp.size == 0:
        raise ValueError("xp and fp must be 1-D, non-empty and of the same length" + user_line())
    index = searchsorted(xp, x, "right") - 1
    x0, x1, y0, y1 = (entry(table, i) for table in (xp, fp) for i in (index, index + 1))
    slope = (y1 - y0) / np.where(x1 == x0, 1, x1 - x0)  # Beyond the ends, the two are one point.
    result = slope * (x - x0) + y0
    # With an infinite end, the other end may still give a number.
    result = np.where(np.isnan(result), slope * (x - x1) + y1, result)
    result = np.where((np.isnan(result) & (y0 == y1)) | (x == x0), y0, result)
    result = differentiated_as(result, _on_segment(x, xp, fp, index))
    result = np.where(x < xp[0], fp[0] if left is None else left, result)
    result = np.where(x > xp[-1], fp[-1] if right is None else right, result)
    return wrap(lift(np.where(np.isnan(x) & (xp.size > 1), x, result), np.float64).node)


def _on_segment(x: Any, xp: Any, fp: Any, index: Any) -> Any:
    """The line from knot `index` to the next. The last knot ends the last segment."""
    start = np.minimum(index, xp.shape[0] - 2)
    x0, x1, y0, y1 = (entry(table, i) for table in (xp, fp) for i in (start, start + 1))
    return np.where(x1 == x0, y1, y0 + (y1 - y0) * ((x - x0) / (x1 - x0)))


@implements(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    return histogram_where(as_array(a), True, bins, range, density, weights)


def histogram_where(
    data: Any, where: Any, bins: Any, bounds: Any, density: Any, weights: Any
) -> Any:
    if isinstance(bins, str):
        raise unsupported(f"np.histogram with bins={bins!r}", "Give a number of bins, or edges.")
    if weights is not None and as_array(weights).shape != data.shape:
        raise ValueError("weights should have the same shape as a." + user_line())
    dtype = np.dtype(np.intp) if weights is None else as_array(weights).dtype
    working: Any = np.float64
    if lift(bins).ndim:
        edges: Any = as_array(bins)
        check((edges[:-1] > edges[1:]).node, ValueError, "`bins` must increase monotonically")
        working = dtype if dtype.kind in "iu" else working  # Only here are NumPy's sums exact.
    else:
        edges = _even_edges(data, where, operator.index(bins), bounds)
    count = edges.shape[0] - 1
    if count < 1:
        return zeros(0, np.float64 if density else dtype), edges
    data, last = (lift(x, result_type(data, edges)) for x in (data, edges[-1]))
    index = np.minimum(searchsorted(edges, data, "right") - 1, count - 1)
    inside = where & (index >= 0) & ((data <= last) | (last != last))  # NaNs sort last.
    totals = count_bins(index, weights, count, inside, working).astype(dtype, copy=False)
    if density:
        totals = totals / np.diff(edges).astype(np.float64) / totals.sum()
    return totals, edges


def _even_edges(data: Any, where: Any, count: int, bounds: Any) -> Any:
    if count < 1:
        raise ValueError("`bins` must be positive, when an integer")
    if bounds is None and where is not True:
        some, filler = where.any(), data.ravel()[where.argmax()]
        chosen = np.where(where, data, filler)
        bounds = np.where(some, chosen.min(), 0)[()], np.where(some, chosen.max(), 1)[()]
    elif bounds is None:
        bounds = (data.min(), data.max()) if data.size else (0, 1)
    low, high = (lift(float(x) if type_of(x) is int else x) for x in bounds)
    failed = ~(np.isfinite(low) & np.isfinite(high)) | (low > high)
    check(lift(failed).node, ValueError, "the range of np.histogram must be finite and increasing")
    working = result_type(low, high, 0.0)
    margin = lift(np.where(np.equal(low, high), 0.5, 0.0), working)
    dtype = result_type(low, high, data)
    edges = np.linspace(lift(low, working) - margin, lift(high, working) + margin, count + 1)
    return edges.astype(dtype if dtypes.is_float(dtype) else np.float64)


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    index: Any = as_array(x)
    if index.ndim != 1:
        raise ValueError("np.bincount takes a 1-D array" + user_line())
    if weights is not None and as_array(weights).shape != index.shape:
        raise ValueError("The weights and list don't have the same length." + user_line())
    return count_bins(index, weights, minlength)


def count_bins(
    index: Any, weights: Any, minlength: Any, where: Any = None, dtype: Any = np.float64
) -> Any:
    """np.bincount at any rank, of the elements that are `where`. Weights are added in `dtype`."""
    if dtypes.is_float(index.dtype) and index.size:
        raise TypeError(f"np.bincount takes integers, not {index.dtype}{user_line()}")
    (length,) = as_shape(minlength)
    never_beyond = index.dtype.kind == "u" and np.iinfo(index.dtype).max < length
    index = index.astype(np.int64)
    values: Any = lift(1) if weights is None else lift(weights, dtype)
    if where is not None:
        index, values = np.where(where, index, 0), np.where(where, values, 0)
    if is_constant(index.node):
        length = max(length, int(concrete(index.node, "np.bincount").max(initial=-1)) + 1)
    elif length == 0 and index.size:
        raise unsupported(
            "np.bincount without `minlength`",
            "The length of its result would depend on the data: pass minlength=number_of_bins.",
        )
    if not never_beyond:
        check((index < 0).node, ValueError, "the input of np.bincount must not be negative")
        message = "a fused np.bincount cannot grow: its input must be below minlength={}"
        check((index >= length).node, ValueError, message, length, is_limit=True)
    bins = graph.full((length,), 0, values.dtype)
    return Tracer(graph.scatter("add", bins, [index.node], values.node))


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False, **_: Any
) -> Any:
    """By comparing with each member, by a table or by a binary search."""
    x: Any = as_array(element)
    members: Any = as_array(test_elements).ravel()
    dtype = np.promote_types(x.dtype, members.dtype)
    # int64 and uint64 have no common type that holds both exactly.
    inexact = dtypes.is_float(dtype) and not any(dtypes.is_float(y.dtype) for y in (x, members))
    if members.size <= _FEW_MEMBERS or x.size * members.size <= _FEW_COMPARISONS or inexact:
        found = (x[..., None] == members).any(axis=-1)
    elif dtype.kind in "iu" and dtype.itemsize <= 2:
        table = zeros(1 << 8 * dtype.itemsize, bool)
        table[members] = True
        found = table[x]
    elif dtype.kind in "iu" and (span := _narrow_span(members, dtype)):
        low, table = span
        distance = (x.astype(dtype) - low).astype(f"u{dtype.itemsize}")
        found = entry(table, np.minimum(distance, table.size - 1).astype(np.int64))
    elif members.size <= x.size or is_constant(members.node):
        yielding.membership(members.size, dtype, sorts=not is_constant(members.node))
        table = _sorted(members.astype(dtype))
        found = entry(table, searchsorted(table, x)) == x
    else:  # The members look for the elements, and mark those that they find.
        yielding.membership(x.size, dtype, sorts=not is_constant(x.node))
        table = _sorted(x.astype(dtype).ravel())
        places = searchsorted(table, members)
        is_there = entry(table, places) == members
        blank = zeros(table.size, bool).node
        marks = Tracer(graph.scatter("maximum", blank, [places.node], is_there.node))
        places = searchsorted(table, x)
        found = entry(marks, places) & (entry(table, places) == x)
    return Tracer((~found if invert else found).node)


def _narrow_span(members: Any, dtype: np.dtype[Any]) -> tuple[Any, Tracer] | None:
    """The least of some constants, and a flag for each number from there to one past the rest."""
    if not is_constant(members.node):
        return None
    known = concrete(members.node, "np.isin").astype(dtype)
    if (count := int(known.max()) - int(known.min()) + 2) > _LARGEST_TABLE:
        return None
    flags = np.zeros(count, bool)
    flags[known - known.min()] = True
    return known.min(), Tracer(graph.literal(flags))


def _sorted(members: Any) -> Any:
    """The members in order. Some may be repeated, and NaNs, which equal nothing, left out."""
    if is_constant(members.node):
        return Tracer(graph.literal(np.sort(concrete(members.node, "np.isin"))))
    members = np.where(members == members, members, np.nanmax(members))
    if members.size**2 <= _FEW_COMPARISONS // 4:  # Each goes after all that precede it.
        place, own = counting(members.size), members[:, None]
        ranks = ((members < own) | ((members == own) & (place < place[:, None]))).sum(1)
        return Tracer(graph.scatter("set", members.node, [ranks.node], members.node))
    levels = (members.size - 1).bit_length()
    members = np.resize(members, 1 << levels)
    # Batcher's bitonic network: each step orders the pairs whose positions differ in some bits.
    place = counting(members.size)
    for level in range(levels):
        for bits in ((2 << level) - 1, *(1 << lower for lower in reversed(range(level)))):
            partner = place ^ bits
            other = entry(members, partner)
            members = np.where((place < partner) == (other < members), other, members)
    return members
