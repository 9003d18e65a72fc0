"""Which memory each stored node gets: an output, the argument that it updates, or a temporary."""

from collections.abc import Sequence
from typing import NamedTuple

from weavepy.compiler import graph as g
from weavepy.compiler.graph import Graph, Kind, Node
from weavepy.compiler.graph.strides import dense_strides
from weavepy.compiler.graph.views import is_sparse, takes_all
from weavepy.compiler.plan.indexing import reshaped
from weavepy.compiler.plan.lowerings import NEVER_COMPUTED
from weavepy.compiler.plan.nest import temporary
from weavepy.compiler.program import Buffer, OutputLayout, Storage, Strided


class _Output(NamedTuple):
    position: int
    order: Sequence[int] | None  # None if any will do


class Destinations:
    """Gives each output and each update a node of its own to compute, adding copies if need be."""

    def __init__(self, graph: Graph) -> None:
        self._taken: set[Node] = set()
        self._outputs: dict[Node, _Output] = {}
        self.layouts = [_c_layout(node) for node in graph.outputs]
        self.updates = {
            slot: self._own(node)
            for slot, node in graph.updates.items()
            if node.size and not (node.kind is Kind.PARAMETER and node.attr == slot)
        }
        for position, node in enumerate(graph.outputs):
            if node.size:
                self._add_output(position, node, graph.orders.get(position))
        self.checks = [
            check._replace(failed=self._own(_before_reshaping(check.failed)[0]))
            for check in graph.checks
        ]
        flags = [check.failed for check in self.checks]
        self.wanted = dict.fromkeys([*flags, *self._outputs, *self.updates.values()])
        # The nodes that are best made in an argument's memory, each with its slot.
        self.slots: dict[Node, int] = {}
        for slot, node in self.updates.items():
            self.slots[node] = slot
            while _is_small_write(node) and (node := node.inputs[0]) not in self.wanted:
                self.slots[node] = slot
        # The scatters that follow one another to an output, and are all made in its memory.
        self.heirs: dict[Node, Node] = {}
        for output in self._outputs:
            node = output
            while node.kind is Kind.SCATTER and self._is_free_scatter(node := node.inputs[0]):
                self.heirs[node] = self.heirs[output] = output

    def _is_free_scatter(self, node: Node) -> bool:
        is_bound = node in self.wanted or node in self.slots or node in self.heirs
        return node.kind is Kind.SCATTER and not is_bound

    def _add_output(self, position: int, node: Node, order: Sequence[int] | None) -> None:
        """Where the output only rearranges a computed node, that node is computed into it."""
        if order is None:
            source, regrouped = _before_reshaping(node)
            owned = self._own(source)
            is_free = owned is source and not regrouped
            self._outputs[owned] = _Output(position, None if is_free else range(owned.ndim))
            return
        strides = dense_strides(node.shape, node.dtype.itemsize, order)
        self.layouts[position] = OutputLayout(node.shape, strides, node.dtype)
        source, _ = _before_reshaping(g.transpose(node, order))
        if (axes := _turned_map(source)) and source.inputs[0] not in self._taken:
            self._outputs[self._own(source.inputs[0])] = _Output(position, axes)
        elif source.kind is Kind.VIEW:
            source, regrouped = _before_reshaping(node)
            source = node if regrouped else source  # Only axes of extent 1 differ.
            long_axes = ([k for k, n in enumerate(x.shape) if n > 1] for x in (node, source))
            same = dict(zip(*long_axes, strict=True))
            order = [same[k] for k in order if k in same]
            if source.kind is Kind.RESULT and order != sorted(order):
                source = copy_of(source)  # A band writes in C order.
            self._outputs[self._own(source)] = _Output(position, order)
        else:
            self._outputs[self._own(source)] = _Output(position, range(source.ndim))

    def allocate(self, node: Node, order: Sequence[int]) -> Strided:
        """New memory for `node`, with its axes in `order` where it is free to choose."""
        if node not in self._outputs:
            return temporary(node.shape, order, node.dtype)
        position, required = self._outputs[node]
        order = order if required is None else required
        buffer = Buffer(Storage.OUTPUT, node.size * node.dtype.itemsize, position)
        strides = dense_strides(node.shape, node.dtype.itemsize, order)
        home = Strided(buffer, 0, node.shape, strides, node.dtype)
        if required is not None:
            return home
        layout = self.layouts[position]
        long_axes = [axis for axis in order if node.shape[axis] > 1]
        if long_axes == sorted(long_axes):
            self.layouts[position] = _c_layout(layout)
        else:
            seen = reshaped(home, layout.shape)
            assert seen is not None
            self.layouts[position] = layout._replace(strides=seen.strides)
        return home

    def _own(self, node: Node) -> Node:
        if node.kind in NEVER_COMPUTED or node in self._taken:
            node = copy_of(node)
        self._taken.add(node)
        return node


def copy_of(node: Node) -> Node:
    """The same values, as a node that has to be computed."""
    return Node(Kind.MAP, (node,), node.shape, node.dtype, "cast", node.line)


def _is_small_write(node: Node) -> bool:
    return node.kind is Kind.SCATTER or (
        node.kind is Kind.PLACE and is_sparse(node.inputs[1].size, node)
    )


def _c_layout(array: Node | OutputLayout) -> OutputLayout:
    strides = dense_strides(array.shape, array.dtype.itemsize)
    return OutputLayout(array.shape, strides, array.dtype)


def _turned_map(node: Node) -> list[int] | None:
    """If it only transposes an elementwise result, the long axes of that, in its own order."""
    if node.kind is not Kind.VIEW or (source := node.inputs[0]).kind is not Kind.MAP:
        return None
    if node.size != source.size or not takes_all(node):
        return None
    axes = [move.index(1) for move in node.attr.moves if 1 in move]
    return axes if len(axes) == sum(n > 1 for n in source.shape) else None


def _before_reshaping(node: Node) -> tuple[Node, bool]:
    """The node with the same elements in C order, and whether long axes were regrouped."""
    regrouped = False
    while node.kind in (Kind.VIEW, Kind.RESHAPE) and node.inputs[0].size == node.size:
        blank = g.parameter(0, node.inputs[0].shape, node.dtype)
        if node.kind is Kind.VIEW and g.reshape(blank, node.shape).attr != node.attr:
            break
        regrouped = regrouped or node.kind is Kind.RESHAPE
        node = node.inputs[0]
    return node, regrouped
