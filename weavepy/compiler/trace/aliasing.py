"""NumPy's views and writes, on top of immutable nodes.

Arrays that share elements share one `Memory`, which holds the latest value of all of it.
Each array has a *path*: the chain of nodes that leads to it from a placeholder for the memory.
Its steps are VIEW, RESHAPE, GATHER (`a[i]` with a run-time integer) and MAP (`a.view(dtype)`,
`a.real`). A read replays the path on the latest value, and a write runs it backwards. A step that
would be far larger than what is read or written is left out: the indices are carried back past it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.graph.strides import Strides, dense_strides, offsets, reshaped_strides
from weavepy.compiler.graph.views import is_sparse, unit_move
from weavepy.compiler.ops import Term
from weavepy.compiler.trace.constants import check
from weavepy.compiler.trace.context import current_trace
from weavepy.compiler.trace.coordinates import carry_back
from weavepy.compiler.trace.errors import unsupported


class Memory:
    __slots__ = ("is_input", "node", "strides", "writes")

    def __init__(self, node: Node, strides: Strides | None) -> None:
        self.node = node
        self.strides = strides  # None stands for C order.
        self.is_input = node.kind is Kind.PARAMETER
        self.writes = 0

    def placeholder(self) -> Node:
        return graph.parameter(-1, self.node.shape, self.node.dtype)

    def read(self, path: Node, indices: Sequence[Node] = ()) -> Node:
        """The array at the end of `path`, or what `indices` gather from it."""
        node = self._elements(path, indices)
        part = self._part(path)
        return graph.part(part, node) if part else reinterpret(node, path.dtype)

    def _part(self, path: Node) -> str | None:
        """Which part of complex elements the path leads to, if only one."""
        if not dtypes.is_complex(self.node.dtype):
            return None
        return next((step.attr for step in _steps(path) if step.kind is Kind.MAP), None)

    def _elements(self, path: Node, indices: Sequence[Node]) -> Node:
        """What `read` gives, in the memory's own dtype."""
        steps, indices = _static_steps(path, indices)
        shape = _picked_shape(steps[-1] if steps else self.node, indices)
        level = self._first_costly(steps, math.prod(shape), to_write=False)
        node = _replay(steps[:level], self.node)[-1]
        if level < len(steps):
            array_axes, value_axes, indices = carry_back(steps[level:], indices)
            node = graph.gather(graph.transpose(node, array_axes), indices)
            node = graph.transpose(node, _inverse(value_axes))
        elif indices:
            node = graph.gather(node, indices)
        return node

    def write(
        self, path: Node, value: Node, indices: Sequence[Node] = (), combiner: str = "set"
    ) -> None:
        """Replaces the array at the end of `path`, or scatters into it."""
        if value.size == 0:
            return
        self.writes += 1
        current_trace().note_writes(self.writes)
        if part := self._part(path):
            value = _with_other_part(
                part, Term(value), Term(self._elements(path, indices)), combiner
            )
        steps, indices = _static_steps(path, indices)
        level = self._first_costly(steps, value.size, to_write=True)
        bases = _replay(steps[:level], self.node)
        if level < len(steps):
            array_axes, value_axes, indices = carry_back(steps[level:], indices)
            base, value = graph.transpose(bases[-1], array_axes), graph.transpose(value, value_axes)
            value = graph.transpose(_scatter(combiner, base, indices, value), _inverse(array_axes))
        elif indices:
            value = _scatter(combiner, bases[-1], indices, value)
        value = _as_stored(value, self.node.dtype)
        for step, base in reversed(list(zip(steps[:level], bases, strict=False))):
            is_reshape = step.kind is Kind.RESHAPE
            value = (
                graph.reshape(value, base.shape) if is_reshape else _write_view(base, step, value)
            )
        self.node = value

    def _first_costly(self, steps: list[Node], touched: int, to_write: bool) -> int:
        """The position of the first step that would copy far more than `touched` elements.

        A reshape that strides cannot express is a copy. So is a slice that has to be put back.
        """
        for level, step in enumerate(steps):
            source = step.inputs[0]
            if to_write and step.kind is Kind.VIEW and _overlaps(step):
                return level
            # Between chunks it is indices that are costly: they may point into any chunk.
            if not touched or not is_sparse(touched, step) or current_trace().is_lazy:
                continue
            if step.kind is Kind.VIEW and to_write and step.size < source.size:
                return level
            if step.kind is Kind.RESHAPE:
                strides = self.strides_of(source)
                if reshaped_strides(source.shape, strides, step.shape) is None:
                    return level
        return len(steps)

    def strides_of(self, path: Node | None) -> Strides:
        strides = self.strides or dense_strides(self.node.shape, self.node.dtype.itemsize)
        for step in _steps(path) if path else ():
            if step.kind is Kind.RESHAPE:
                reshaped = reshaped_strides(step.inputs[0].shape, strides, step.shape)
                # Only `a.flat` makes a view that strides cannot express.
                strides = reshaped or dense_strides(step.shape, step.dtype.itemsize)
            elif step.kind is Kind.GATHER:
                strides = strides[len(step.inputs) - 1 :]
            elif step.kind is Kind.VIEW:
                strides = offsets(step.attr.moves, strides)
        return strides


def reinterpret(node: Node, dtype: np.dtype[Any]) -> Node:
    if node.dtype == dtype:
        return node
    return graph.elementwise(
        "cast" if bool in (node.dtype, dtype) else "bitcast", node, dtype=dtype
    )


def _with_other_part(part: str, value: Term, old: Term, combiner: str) -> Node:
    """Whole elements, whose writing changes one part alone."""
    if combiner not in ("set", "add"):
        raise unsupported(f"np.{combiner}.at on `.{part}`", "Apply it to a copy, and assign that.")
    other = old.imag if part == "real" else old.real
    other = other if combiner == "set" else value.like(-0.0)
    return (value.plus_i(other) if part == "real" else other.plus_i(value)).node


def _as_stored(value: Node, dtype: np.dtype[Any]) -> Node:
    """What is written through a view of another dtype. A bool here holds no byte but 0 and 1."""
    if dtype.kind == "b" and value.dtype.kind != "b":
        failed = (Term(graph.cast(value, np.uint8)) > 1).node
        check(
            failed,
            ValueError,
            "only 0 and 1 can be written to a view of a bool array",
            is_limit=True,
        )
    return reinterpret(value, dtype)


def _overlaps(view: Node) -> bool:
    """Whether two of its axes walk along one of its source, as those of all windows do."""
    moves = [move for move, n in zip(view.attr.moves, view.shape, strict=True) if n > 1]
    return any(sum(map(bool, steps)) > 1 for steps in zip(*moves, strict=True))


def _steps(path: Node) -> list[Node]:
    steps = []
    while path.inputs:
        steps.append(path)
        path = path.inputs[0]
    return steps[::-1]


def _static_steps(path: Node, indices: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The path as views and reshapes alone, and the indices for the one gather that ends it."""
    steps = _steps(path)
    rows: list[Node] = []
    if any(step.kind in (Kind.GATHER, Kind.MAP) for step in steps):
        node = steps[0].inputs[0]
        for step in steps:
            front = node.shape[: len(rows)]
            if step.kind is Kind.GATHER:
                rows += step.inputs[1:]
            elif step.kind is Kind.RESHAPE:
                node = graph.reshape(node, front + step.shape)
            elif step.kind is Kind.VIEW:
                (origin, moves), still = step.attr, (0,) * len(rows)
                own = [unit_move(node.ndim, axis) for axis in range(len(rows))]
                moves = [*own, *(still + move for move in moves)]
                node = graph.view(node, front + step.shape, still + origin, moves)
        steps = _steps(node)
    shape = indices[0].shape if indices else ()
    return steps, [*(graph.broadcast_to(row, shape) for row in rows), *indices]


def _picked_shape(array: Node, indices: Sequence[Node]) -> tuple[int, ...]:
    return (indices[0].shape if indices else ()) + array.shape[len(indices) :]


def _replay(steps: list[Node], node: Node) -> list[Node]:
    """`node`, and then what each step makes of it."""
    nodes = [node]
    for step in steps:
        if step.kind is Kind.RESHAPE:
            nodes.append(graph.reshape(nodes[-1], step.shape))
        else:
            nodes.append(graph.view(nodes[-1], step.shape, *step.attr))
    return nodes


def _inverse(axes: list[int]) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)


def _scatter(combiner: str, base: Node, indices: Sequence[Node], value: Node) -> Node:
    """`value` may have the dtype of a view, in which it is then combined."""
    dtype = base.dtype if combiner == "set" else value.dtype
    return graph.scatter(combiner, reinterpret(base, dtype), indices, _as_stored(value, dtype))


def _write_view(base: Node, step: Node, value: Node) -> Node:
    """Writable views are slices and transposes: each long axis walks along one axis of `base`."""
    origin, moves = step.attr
    shape, steps = [1] * base.ndim, [1] * base.ndim
    back = [[0] * value.ndim for _ in range(base.ndim)]
    for axis, move in enumerate(moves):
        if value.shape[axis] > 1:
            (target,) = (other for other, count in enumerate(move) if count)
            shape[target], steps[target], back[target][axis] = value.shape[axis], move[target], 1
    return graph.place(base, graph.view(value, tuple(shape), [0] * value.ndim, back), origin, steps)
