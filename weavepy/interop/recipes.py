"""Graphs that run later: on the chunks of a Dask array, or in PyTorch's backward pass.

A recipe is a function that builds its graph again in whichever trace calls it. So fusing one gives
all that a user's function gets: a specialization for each layout, other libraries' arrays, and
derivatives. It is a flat list, which pickles however deep the graph is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import graph, trace
from weavepy.compiler.call import Fused
from weavepy.compiler.graph import Check, Node, Op, Shape


class Part(NamedTuple):
    """A node whose inputs are earlier parts. An extent of `~k` stands for the k-th one given."""

    op: Op
    inputs: tuple[int, ...]
    shape: Shape
    dtype: np.dtype[Any]
    attr: Any = None  # for a parameter, its position among the arguments


class Recipe:
    def __init__(self, name: str) -> None:
        self.name = name
        self.parts: list[Part] = []
        self.outputs: list[int] = []
        self.checks: list[tuple[int, type[Exception], str]] = []  # any true element fails

    def add(self, part: Part) -> int:
        self.parts.append(part)
        return len(self.parts) - 1

    def fused(self) -> Fused:
        return Fused(self, name=self.name, quiet=True)

    def __call__(self, extents: Sequence[int], /, *arguments: Any) -> tuple[trace.Tracer, ...]:
        nodes: list[Node] = []
        for op, inputs, pattern, dtype, attr in self.parts:
            shape = tuple(extents[~n] if n < 0 else n for n in pattern)
            node = Node(op, tuple(nodes[index] for index in inputs), shape, dtype, attr)
            if op is Op.PARAMETER:
                node = self._argument(arguments[attr], node)
            elif op in _CONSTRUCTORS:
                node = _CONSTRUCTORS[op](node, *node.inputs)
            nodes.append(node)
        for index, error, message in self.checks:
            failed = graph.reduce("maximum", nodes[index], range(nodes[index].ndim))
            trace.current_trace().checks.append(Check(graph.reshape(failed, ()), error, message))
        return tuple(trace.wrap(nodes[index]) for index in self.outputs)

    def _argument(self, value: Any, expected: Node) -> Node:
        node = trace.lift(value, expected.dtype).node
        if node.shape != expected.shape:
            raise ValueError(
                f"{self.name} got an array of shape {node.shape} where {expected.shape} was "
                "announced"
            )
        return node


# With other extents a node may not be in its normal form, which the constructors restore.
_CONSTRUCTORS: dict[Op, Callable[..., Node]] = {
    Op.MAP: lambda node, *operands: graph.elementwise(node.attr, *operands, dtype=node.dtype),
    Op.VIEW: lambda node, source: graph.view(source, node.shape, *node.attr),
    Op.RESHAPE: lambda node, source: graph.reshape(source, node.shape),
    Op.PLACE: lambda node, base, value: graph.place(base, value, *node.attr),
    Op.REDUCE: lambda node, source: graph.reduce(node.attr[0], source, node.attr[1]),
    Op.GATHER: lambda node, source, *indices: graph.gather(source, indices),
    Op.SCATTER: lambda node, base, values, *at: graph.scatter(node.attr, base, at, values),
    Op.CONTRACT: lambda node, left, right: graph.contract(left, right, *node.attr),
}
