"""np.isin, by comparing with each member, by a table or by a binary search."""

from __future__ import annotations

from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.trace.arguments import as_array
from weavepy.compiler.trace.constants import concrete, is_constant
from weavepy.compiler.trace.creation import counting, full
from weavepy.compiler.trace.lookup import entry, searchsorted
from weavepy.compiler.trace.registry import implements
from weavepy.compiler.trace.tracer import Tracer

# Up to here, comparing with each member is the quickest.
_FEW_MEMBERS = 32
_FEW_COMPARISONS = 1 << 22


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False, **_: Any
) -> Any:
    x: Any = as_array(element)
    members: Any = as_array(test_elements).ravel()
    dtype = np.promote_types(x.dtype, members.dtype)
    # int64 and uint64 have no common type that holds both exactly.
    inexact = dtypes.is_float(dtype) and not any(dtypes.is_float(y.dtype) for y in (x, members))
    if members.size <= _FEW_MEMBERS or x.size * members.size <= _FEW_COMPARISONS or inexact:
        found = (x[..., None] == members).any(axis=-1)
    elif dtype.kind in "iu" and dtype.itemsize <= 2:
        table = full(1 << 8 * dtype.itemsize, False)
        table[members] = True
        found = table[x]
    else:
        table = _sorted(members.astype(dtype))
        found = entry(table, searchsorted(table, x)) == x
    return Tracer((~found if invert else found).node)


def _sorted(members: Any) -> Any:
    """The members in order. Some may be repeated, and NaNs, which equal nothing, left out."""
    if is_constant(members.node):
        return Tracer(graph.literal(np.sort(concrete(members.node, "np.isin"))))
    members = np.where(members == members, members, np.nanmax(members))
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
