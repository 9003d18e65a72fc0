"""The transpose of a view: each element of the source collects the cotangents of all that read it.

Broadcast axes become a sum. Diagonals and sliding windows are rewritten until each axis of the
cotangent walks along a source axis of its own, and what is left is a strided box in the source.
Nothing is scattered, so the result fuses like any other code.
"""

import math
from typing import NamedTuple

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph import Kind, Node, Shape
from weavepy.compiler.graph.build import positions
from weavepy.compiler.graph.views import compact, unit_move


class Inset(NamedTuple):
    """A cotangent that is `value` at `starts + i * steps`, and zero elsewhere."""

    value: Node
    starts: tuple[int, ...]
    steps: tuple[int, ...]


class _Walk(NamedTuple):
    """One axis of a cotangent goes along source axis `axis`, `step` at a time."""

    axis: int
    step: int


def zeros(shape: Shape, like: Node) -> Node:
    return graph.full(shape, 0, like.dtype)


def summing(g: Node) -> str:
    """The combiner that adds cotangents, or masks."""
    return "maximum" if g.dtype == bool else "add"


def flip(node: Node, axis: int) -> Node:
    steps = [-1 if other == axis else 1 for other in range(node.ndim)]
    starts = unit_move(node.ndim, axis, node.shape[axis] - 1)
    return graph.strided_slice(node, starts, node.shape, steps)


def move_last(node: Node, axes: tuple[int, ...]) -> tuple[Node, list[int]]:
    """`node` with `axes` at the end, and the transposition that undoes that."""
    order = [axis for axis in range(node.ndim) if axis not in axes] + list(axes)
    return graph.transpose(node, order), [order.index(axis) for axis in range(node.ndim)]


def transpose_view(node: Node, g: Node, position: int) -> Inset:
    """The cotangent of the source of the VIEW `node`."""
    origin, moves = node.attr
    still = [axis for axis, move in enumerate(moves) if not any(move)]
    g = graph.squeeze(_sum(g, still), still)
    g, walks = _split_diagonals(g, [move for move in moves if any(move)])

    starts = list(origin)
    for at, (axis, step) in enumerate(walks):
        if step < 0:
            starts[axis] += step * (g.shape[at] - 1)
            g, walks[at] = flip(g, at), _Walk(axis, -step)

    for axis in range(len(starts)):
        while len(sharing := [i for i, walk in enumerate(walks) if walk.axis == axis]) > 1:
            inner, outer = sorted(sharing, key=lambda i: walks[i].step)[:2]
            g, step = _merge(move_last(g, (outer, inner))[0], walks[outer].step, walks[inner].step)
            walks = [walk for i, walk in enumerate(walks) if i not in (inner, outer)]
            walks.append(_Walk(axis, step))

    g = graph.transpose(g, sorted(range(g.ndim), key=walks.__getitem__))
    steps = {walk.axis: walk.step for walk in walks}
    g = graph.expand_dims(g, [axis for axis in range(len(starts)) if axis not in steps])
    return Inset(g, tuple(starts), tuple(steps.get(axis, 1) for axis in range(len(starts))))


def _sum(g: Node, axes: list[int]) -> Node:
    """A sign, a factor or a divisor that all terms share is applied once, after the sum."""
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(g.shape))

    def is_shared(node: Node) -> bool:
        return node.kind is Kind.VIEW and not any(any(node.attr.moves[axis]) for axis in axes)

    if g.dtype == bool:
        return graph.broadcast_to(graph.reduce("maximum", compact(g), axes), shape)
    postponed = []
    # In float16, the sum might overflow without its factor.
    while g.kind is Kind.MAP and g.shape != shape and not dtypes.is_narrow(g.dtype):
        terms, *others = sorted(g.inputs, key=is_shared) if g.attr == "multiply" else g.inputs
        if g.attr not in ("negative", "multiply", "divide") or not all(map(is_shared, others)):
            break
        postponed.append((g.attr, [graph.strided_slice(x, [0] * g.ndim, shape) for x in others]))
        g = terms
    total = graph.reduce("add", g, axes)
    for name, others in reversed(postponed):
        total = graph.elementwise(name, total, *others)
    return total


def _split_diagonals(g: Node, moves: list[tuple[int, ...]]) -> tuple[Node, list[_Walk]]:
    """Adds an axis for each further source axis that a move changes, zero off the diagonal."""
    walks, added = [], []
    for position, move in enumerate(moves):
        first, *others = (_Walk(axis, step) for axis, step in enumerate(move) if step)
        walks.append(first)
        for walk in others:
            shape = (*g.shape, g.shape[position])
            indices = positions(shape, position), positions(shape, g.ndim)
            diagonal = graph.elementwise("equal", *indices, dtype=bool)
            g = graph.elementwise("where", diagonal, graph.expand_dims(g, [g.ndim]), zeros((), g))
            added.append(walk)
    return g, walks + added


def _merge(g: Node, outer_step: int, inner_step: int) -> tuple[Node, int]:
    """Folds the last two axes, which walk along one source axis, into one. Also gives its step."""
    step = math.gcd(outer_step, inner_step)
    outer_step, inner_step = outer_step // step, inner_step // step
    *lead, outer, inner = g.shape
    rank = g.ndim
    length = (outer - 1) * outer_step + (inner - 1) * inner_step + 1
    if (inner - 1) * inner_step < outer_step:
        # The windows do not overlap: widen each to its stride and lay them end to end.
        rows = zeros((*lead, outer, outer_step), g)
        rows = graph.place(rows, g, [0] * rank, [1] * (rank - 1) + [inner_step])
        line = graph.reshape(rows, (*lead, outer * outer_step))
        return graph.strided_slice(line, [0] * (rank - 1), (*lead, length)), step

    # Give each index of the shorter axis a padded row, shear the rows into place, and add them.
    count, shift, spacing = outer, outer_step, inner_step
    if inner < outer:
        g, count, shift, spacing = move_last(g, (rank - 2,))[0], inner, inner_step, outer_step
    margin = unit_move(rank, rank - 1, (count - 1) * shift)
    rows = zeros((*lead, count, length + margin[-1]), g)
    rows = graph.place(rows, g, margin, [1] * (rank - 1) + [spacing])
    moves = [unit_move(rank, axis) for axis in range(rank)]
    moves[-2] = (*moves[-2][:-1], -shift)
    sheared = graph.view(rows, (*lead, count, length), margin, moves)
    return graph.squeeze(graph.reduce(summing(g), sheared, [rank - 2]), [rank - 2]), step


def assemble(insets: list[Inset], shape: Shape) -> list[Node]:
    """Whole arrays whose sum is that of the insets. Insets that lie apart share an array."""
    layers: list[Node] = []
    low: list[int] = []
    high: list[int] = []
    for value, starts, steps in sorted(insets, key=lambda inset: inset.starts):
        ends = [at + (n - 1) * step for at, n, step in zip(starts, value.shape, steps, strict=True)]
        if layers and any(starts[i] > high[i] or ends[i] < low[i] for i in range(len(shape))):
            low, high = list(map(min, low, starts)), list(map(max, high, ends))
        else:
            layers.append(zeros(shape, value))
            low, high = list(starts), ends
        layers[-1] = graph.place(layers[-1], value, starts, steps)
    return layers
