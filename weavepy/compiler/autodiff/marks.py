"""What the `attr` of a MARK node can be, besides an `ops.Formula`.

Outside differentiation a mark is its first input.
"""

from __future__ import annotations

import enum

from weavepy.compiler.graph import Kind, Node


class Mark(enum.Enum):
    # A node of its own for the same value, so that its uses can be told from the value's others.
    COPY = enum.auto()
    # Nothing flows back through it.
    STOP = enum.auto()


def mark(value: Node, attr: Mark) -> Node:
    return Node(Kind.MARK, (value,), value.shape, value.dtype, attr)
