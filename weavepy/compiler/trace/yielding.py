"""Where NumPy would be faster than a fused program, judged from shapes and dtypes alone.

Each rule leaves the present operation to NumPy if the function can be split, and else returns.
Times are rough nanoseconds on one core. NumPy's are for the data that suit it best.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler.trace.context import current_trace, prefer_split

_SPLIT_NS = 5000  # to leave a fused region, call NumPy and enter the next
_MULTIPLY_ADD_NS = 0.03
_MULTIPLY_ADDS_PER_ELEMENT = 16  # as long as it takes to read the element
_ELEMENT_NS = 1.0  # to read and write one
_GATHER_NS = 0.8
_NUMPY_STEP_NS = 4  # of a ufunc's `accumulate`
_NUMPY_CASTING_AT_NS = 150
_NUMPY_TABLE_NS = 6  # `isin` of integers, for each element and each member
_NUMPY_SORTING_NS = 40  # the same, of floats
_MOST_UNROLLED_STEPS = 64  # beyond this, compiling takes longer than many calls save
_MOST_SORTED = 1 << 12  # likewise: a sorting network has a pass for each pair of its levels


def _yield_if(loses: Callable[[], Any], reason: str) -> None:
    """Sizes are compared only where it matters, since that leaves guards."""
    if current_trace().may_split and loses():
        prefer_split(reason)


def product_of_selection(elements: int, reuse: int) -> None:
    """A product that uses each of the `elements` it selects from `reuse` times."""
    _yield_if(
        lambda: (
            reuse > _MULTIPLY_ADDS_PER_ELEMENT and elements * reuse * _MULTIPLY_ADD_NS > _SPLIT_NS
        ),
        "fused, this product would multiply the rows that the mask leaves out as well",
    )


def dense_work(elements: int) -> None:
    """A gather, a scatter, a scan or a search of tables, on a selection from so many `elements`."""
    _yield_if(
        lambda: elements * _GATHER_NS > 2 * _SPLIT_NS,
        "fused, this would take as long for the elements that the mask leaves out",
    )


def membership(members: int, dtype: np.dtype[Any], sorts: bool) -> None:
    """`isin` by a binary search among the `members`, which it may have to sort first."""

    def loses() -> Any:
        theirs = _NUMPY_SORTING_NS if dtypes.is_inexact(dtype) else _NUMPY_TABLE_NS
        return members > 1 << int(theirs / _GATHER_NS) or (sorts and members > _MOST_SORTED)

    _yield_if(loses, "NumPy's isin has a table or a sort that is quicker for so many values")


def steps_in_order(steps: int) -> None:
    """`reduce` or `accumulate` of a ufunc whose order matters."""
    _yield_if(lambda: steps > _MOST_UNROLLED_STEPS, "fused, this axis would be unrolled")


def running_by_doubling(extent: int, elements: int) -> None:
    """`accumulate` in a pass for each doubling of the reach."""
    _yield_if(
        lambda: (
            extent > 1 << int(_NUMPY_STEP_NS / _ELEMENT_NS) and elements * _ELEMENT_NS > _SPLIT_NS
        ),
        "fused, this would take a pass for each doubling of the axis",
    )


def widening_scatter(elements: int, terms: int) -> None:
    """`at` by way of a wider copy of all the `elements`."""
    _yield_if(
        lambda: 2 * elements * _ELEMENT_NS > terms * _NUMPY_CASTING_AT_NS + _SPLIT_NS,
        "fused, the whole array would be converted to the values' dtype and back",
    )
