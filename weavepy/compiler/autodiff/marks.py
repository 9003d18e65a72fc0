"""What the `attr` of a MARK node can be, besides an `ops.Formula`.

Outside differentiation a mark is its first input.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

from weavepy.compiler.graph import Kind, Node


class Mark(enum.Enum):
    # A node of its own for the same value, so that its uses can be told from the value's others.
    COPY = enum.auto()
    # Nothing flows back through it.
    STOP = enum.auto()


class CustomCall(NamedTuple):
    """One call of a function with its own derivative. Inputs: a placeholder, then the arguments.

    `pull_back` takes a cotangent for each result and gives one for each argument; None is zero.
    """

    name: str
    pull_back: Callable[[dict[int, Node]], Sequence[Node | None]]


class CustomResult(NamedTuple):
    """One result of such a call. Inputs: its value, then the `CustomCall` node."""

    position: int


def mark(value: Node, attr: Mark | CustomCall | CustomResult, *others: Node) -> Node:
    return Node(Kind.MARK, (value, *others), value.shape, value.dtype, attr)
