"""NumPy's views and writes, on top of immutable nodes.

Arrays that share memory share one `Storage`, which holds the latest value of all of that memory.
Each array has a *path*: the chain of nodes that leads to it from a placeholder for the storage.
Its steps are VIEW, RESHAPE, GATHER (`a[i]` with a run-time integer) and MAP (`a.view(dtype)`). A
read replays the path on the latest value, and a write runs it backwards.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.graph import Node, Op
from weavepy.compiler.trace import layout
from weavepy.compiler.trace.layout import Strides


class Storage:
    __slots__ = ("node", "strides")

    def __init__(self, node: Node, strides: Strides | None) -> None:
        self.node = node
        self.strides = strides  # None stands for C order.

    def placeholder(self) -> Node:
        return graph.parameter(-1, self.node.shape, self.node.dtype)

    def read(self, path: Node) -> Node:
        node = self.node
        for step in _steps(path):
            node = _replay(step, node)
        return node

    def write(self, path: Node, value: Node) -> None:
        if value.size == 0:
            return
        steps = _steps(path)
        bases = [self.node]
        for step in steps[:-1]:
            bases.append(_replay(step, bases[-1]))
        for step, base in reversed(list(zip(steps, bases, strict=False))):
            if step.op is Op.RESHAPE:
                value = graph.reshape(value, base.shape)
            elif step.op is Op.GATHER:
                value = graph.scatter("set", base, step.inputs[1:], value)
            elif step.op is Op.MAP:
                value = reinterpret(value, base.dtype)
            else:
                value = _write_view(base, step, value)
        self.node = value

    def strides_of(self, path: Node | None) -> Strides:
        strides = self.strides or layout.dense_strides(self.node.shape, self.node.dtype.itemsize)
        for step in _steps(path) if path else ():
            if step.op is Op.RESHAPE:
                reshaped = layout.reshaped_strides(step.inputs[0].shape, strides, step.shape)
                assert reshaped is not None
                strides = reshaped
            elif step.op is Op.GATHER:
                strides = strides[len(step.inputs) - 1 :]
            elif step.op is Op.VIEW:
                strides = tuple(
                    sum(count * stride for count, stride in zip(move, strides, strict=True))
                    for move in step.attr.moves
                )
        return strides


def reinterpret(node: Node, dtype: np.dtype[Any]) -> Node:
    return graph.elementwise(
        "cast" if bool in (node.dtype, dtype) else "bitcast", node, dtype=dtype
    )


def _steps(path: Node) -> list[Node]:
    steps = []
    while path.inputs:
        steps.append(path)
        path = path.inputs[0]
    return steps[::-1]


def _replay(step: Node, source: Node) -> Node:
    if step.op is Op.RESHAPE:
        return graph.reshape(source, step.shape)
    if step.op is Op.GATHER:
        return graph.gather(source, step.inputs[1:])
    if step.op is Op.MAP:
        return reinterpret(source, step.dtype)
    return graph.view(source, step.shape, *step.attr)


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
