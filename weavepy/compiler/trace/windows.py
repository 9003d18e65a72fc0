"""Slices whose bounds come from the data, such as `x[i:i + 3]` with `i = x.argmax()`.

NumPy cuts such a window short at the ends of the array, so its length is not known. It is first
traced as a selection, which has NumPy's value wherever it lies. If the function does with it what
no selection can, it is traced again with *whole* windows: views, which each call checks will fit.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.graph.views import unit_move
from weavepy.compiler.symbolic import least
from weavepy.compiler.trace.arguments import as_int
from weavepy.compiler.trace.constants import check, depends_on_arrays, same_value
from weavepy.compiler.trace.context import current_trace
from weavepy.compiler.trace.errors import unsupported, user_line
from weavepy.compiler.trace.selection import Selection
from weavepy.compiler.trace.tracer import Tracer, wrap

_SIGNS = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,)}


def is_moving(item: Any) -> bool:
    return type(item) is slice and (_is_data(item.start) or _is_data(item.stop))


def _is_data(bound: Any) -> bool:
    is_index = type(bound) is Tracer and bound.dtype.kind in "iu" and not bound.shape
    return is_index and depends_on_arrays(bound.node)


class Window:
    def __init__(self, array: Tracer, axis: int, item: slice) -> None:
        self._array, self._axis, self._extent = array, axis, array.shape[axis]
        self._step = step = slice(None, None, item.step).indices(0)[2]
        ends = (0, self._extent) if step > 0 else (self._extent - 1, -1)
        self._first = self._clamped(item.start, ends[0])
        self._count = -((self._first - self._clamped(item.stop, ends[1])) // step)
        reach = _distance(item.start, item.stop)
        self.length = None if reach is None or reach * step < 0 else -(-reach // step)

    def _clamped(self, bound: Any, default: int) -> Any:
        if bound is None:
            return wrap(graph.constant(default, np.int64))
        if not _is_data(bound):
            bound = max(-self._extent - 1, min(as_int(bound), self._extent))
            bound = wrap(graph.constant(bound, np.int64))
        elif bound.dtype == np.uint64:
            bound = np.minimum(bound, self._extent)
        bound, behind = bound.astype(np.int64), int(self._step < 0)
        from_start = np.where(bound < 0, bound + self._extent, bound)
        return np.clip(from_start, -behind, self._extent - behind)

    def selected(self) -> Selection:
        most = -(-self._extent // abs(self._step))
        if self.length is not None:
            most = least(most, self.length)
            check(
                (self._count > most).node,
                OverflowError,
                "the bound of a slice has overflowed",
                is_limit=True,
            )
        places = Tracer(graph.iota(most))
        index = np.clip(self._first + places * self._step, 0, self._extent - 1)
        array: Any = self._array
        selection = array[(slice(None),) * self._axis + (index,)]
        selection = selection[(slice(None),) * self._axis + (places < self._count,)]
        current_trace().cut_at = user_line() or " "
        current_trace().copies += [(x, x.node) for x in (array, selection.values)]
        return selection  # type: ignore[no-any-return]

    def whole(self) -> Tracer:
        if (length := self.length) is None:
            raise unsupported(
                "A slice whose length depends on the data",
                "Reduce it, give it a fixed length as in `x[i:i + 3]`, or write np.where.",
            )
        axis, step, shape = self._axis, self._step, list(self._array.shape)
        span = (length - 1) * abs(step) if length else 0
        message = (
            "a slice at a place computed from the data is cut short by the end of the array, "
            "but this function needs all {} of its elements. Clip the place, or pad the array"
        )
        if span >= self._extent:
            raise IndexError(message.format(length))
        check((self._count != length).node, IndexError, message, length, is_limit=True)
        origin, moves = [0] * len(shape), [unit_move(len(shape), at) for at in range(len(shape))]
        origin[axis], shape[axis] = span if step < 0 else 0, length
        moves = [moves[axis], *moves[:axis], unit_move(len(shape), axis, step), *moves[axis + 1 :]]
        places = self._extent - span
        place = np.clip(self._first - origin[axis], 0, places - 1).node
        return self._array.alias(
            lambda node: graph.gather(graph.view(node, (places, *shape), origin, moves), [place])
        )


def _distance(start: Any, stop: Any) -> int | None:
    """`stop - start`, if the data cancels out of it."""
    if not (_is_data(start) and _is_data(stop)):
        return None
    terms: dict[Node, int] = {}
    total, weights = 0, {stop.node: 1}
    weights[start.node] = weights.get(start.node, 0) - 1
    for node in reversed(graph.topological_order(list(weights), lambda node: node.size != 1)):
        if not (weight := weights.get(node, 0)):
            continue
        if not depends_on_arrays(node):
            total += weight * as_int(wrap(node))
        elif parts := _parts(node):
            for part, factor in parts:
                weights[part] = weights.get(part, 0) + weight * factor
        else:
            twin = next((other for other in terms if same_value(node, other)), node)
            terms[twin] = terms.get(twin, 0) + weight
    return None if any(terms.values()) else total


def _parts(node: Node) -> list[tuple[Node, int]]:
    """The ints that it is a weighted sum of, if any."""
    if node.kind is not Kind.MAP or any(x.dtype.kind not in "iu" for x in node.inputs):
        return []
    if node.attr == "multiply":
        for part, factor in (node.inputs, node.inputs[::-1]):
            if not depends_on_arrays(factor):
                return [(part, as_int(wrap(factor)))]
    signs = (1,) if node.attr == "cast" else _SIGNS.get(node.attr, ())
    return list(zip(node.inputs, signs, strict=False))
