"""Graphs that run later: on the chunks of a Dask array, or in PyTorch's backward pass.

A recipe is a function that builds its graph again in whichever trace calls it. So fusing one gives
all that a user's function gets: a specialization for each layout, other libraries' arrays, and
derivatives. It is a flat list, which pickles however deep the graph is.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import graph, trace
from weavepy.compiler.call import Fused
from weavepy.compiler.graph import Check, Kind, Node, Shape


class Part(NamedTuple):
    """A node whose inputs are earlier parts."""

    kind: Kind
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

    def sized(self, part: Part, numbers: Sequence[int]) -> Part:
        """For a recipe whose shapes depend on the numbers that it is called with."""
        return part

    def __call__(self, numbers: Sequence[int], /, *arguments: Any) -> tuple[trace.Tracer, ...]:
        nodes: list[Node] = []
        for part in self.parts:
            op, inputs, shape, dtype, attr = self.sized(part, numbers)
            node = Node(op, tuple(nodes[index] for index in inputs), shape, dtype, attr)
            is_parameter = op is Kind.PARAMETER
            nodes.append(self._argument(arguments[attr], node) if is_parameter else _normal(node))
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


def _normal(node: Node) -> Node:
    """With other extents a node may not be in its normal form, which the constructors restore."""
    inputs, attr = node.inputs, node.attr
    match node.kind:
        case Kind.VIEW:
            return graph.view(inputs[0], node.shape, *attr)
        case Kind.RESHAPE:
            return graph.reshape(inputs[0], node.shape)
        case Kind.MAP:
            return graph.elementwise(attr, *inputs, dtype=node.dtype)
        case Kind.PLACE:
            return graph.place(inputs[0], inputs[1], *attr)
        case Kind.REDUCE:
            return graph.reduce(attr[0], inputs[0], attr[1])
        case Kind.SCAN:
            return graph.scan(attr[0], inputs[0], attr[1])
        case Kind.GATHER:
            return graph.gather(inputs[0], inputs[1:])
        case Kind.SCATTER:
            return graph.scatter(attr, inputs[0], inputs[2:], inputs[1])
        case Kind.CONTRACT:
            return graph.contract(inputs[0], inputs[1], *attr)
    return node
