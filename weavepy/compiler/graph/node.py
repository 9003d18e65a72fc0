"""Nodes, and what each kind means. Build them with the functions of `build`, `views` and `calls`.

Each layer has one table with an entry for every kind:

    shape rule    graph/shapes.py       SHAPE_RULES
    evaluation    trace/evaluate.py     EVALUATIONS
    derivative    autodiff/rules.py     DERIVATIVES
    lowering      plan/lowerings.py     LOWERINGS
"""

import enum
import itertools
import linecache
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]


class Kind(enum.Enum):
    """The kinds of node. Each comment gives the inputs, then `attr`, then the meaning."""

    # (); the slot. An array or a run-time scalar (shape ()) given with each call. Planning may
    # also read a complex one that is not updated as floats, with a last axis for the two parts.
    PARAMETER = enum.auto()
    # (); a NumPy scalar, or a `Computed`. Its shape is ().
    CONSTANT = enum.auto()
    # (); a C-contiguous array that nobody else writes to.
    LITERAL = enum.auto()
    # (); None. int64 0, 1, ..., n - 1.
    IOTA = enum.auto()
    # Operands, all of the node's shape; a name in `ops.OPS` or `ops.COMPLEX_OPS`.
    MAP = enum.auto()
    # (source,); an IndexMap.
    VIEW = enum.auto()
    # (source,); None. The same elements in C order.
    RESHAPE = enum.auto()
    # (base, value); a Box. `base` with the box replaced by `value`.
    PLACE = enum.auto()
    # (source,); (combiner, sorted axes). Reduced axes stay, with extent 1.
    REDUCE = enum.auto()
    # (source,); (combiner, axis). Inclusive.
    SCAN = enum.auto()
    # (source, *indices); None. With k int64 indices, all of one shape I, the result has shape
    # I + source.shape[k:] and result[i, r] = source[indices[0][i], ..., indices[k - 1][i], r].
    # Indices are clamped into range: negative ones and errors are the tracer's business.
    GATHER = enum.auto()
    # (base, values, *indices); a combiner or "set". The inverse of GATHER: `values` has shape
    # I + base.shape[k:], and is applied to a copy of `base` in C order, so the last "set" wins.
    SCATTER = enum.auto()
    # (left, right); a Contraction.
    CONTRACT = enum.auto()
    # The arguments; a Subgraph. With its several results it is no array: only RESULT reads it.
    CALL = enum.auto()
    # (call,); a position among the results of its subgraph.
    RESULT = enum.auto()
    # (value, *others); whatever autodiff needs. Planning reads it as `value` alone.
    MARK = enum.auto()


# What REDUCE, SCAN and SCATTER combine with. On bool, "maximum" is any and "minimum" is all.
BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
COMBINERS = ("add", "multiply", "minimum", "maximum", *BITWISE)


class IndexMap(NamedTuple):
    """result[i] = source[origin + sum(i[axis] * moves[axis])], always in range.

    Transposes, slices, flips, broadcasts (a move of zeros), diagonals and sliding windows are all
    of this form. An axis of extent 1 has a move of zeros.
    """

    origin: tuple[int, ...]
    moves: tuple[tuple[int, ...], ...]


class Box(NamedTuple):
    """The elements at `starts + i * steps` for each index i of a value. Steps are positive."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]


class Contraction(NamedTuple):
    """result[B, M, N] = sum over K of left[B, M, K] * right[B, N, K].

    Each letter is a run of axes, possibly empty. The fields count the axes of B and of K.
    """

    batch: int
    summed: int


class SourceLine(NamedTuple):
    """A line of the user's code."""

    path: str
    number: int
    function: str

    @property
    def text(self) -> str:
        return linecache.getline(self.path, self.number).strip()


def at_line(line: SourceLine | None) -> str:
    """What the message of an error ends with."""
    if line is None:
        return ""
    return f"\n  at {line.path}:{line.number}" + (f": {line.text}" if line.text else "")


def printable(text: str) -> str:
    """For the user's text in a report, where it must not start a line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True, repr=False)
class Node:
    """An immutable array value. Nodes compare by identity; planning merges equal ones."""

    kind: Kind
    inputs: "tuple[Node, ...]"
    shape: Shape
    dtype: np.dtype[Any]
    attr: Any = None
    # Set once, by `locate`. None if no code of the user's made it, as in a bare call of `nn.gelu`.
    line: SourceLine | None = None
    # Nodes are made in the order of the function's statements. Planning runs writes in that order.
    serial: int = field(default_factory=itertools.count().__next__)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def with_inputs(self, *inputs: "Node") -> "Node":
        """The same operation, as the latest node."""
        return Node(self.kind, inputs, self.shape, self.dtype, self.attr, self.line)

    def __repr__(self) -> str:
        return f"<{self.kind.name.lower()} {self.dtype}{list(self.shape)}>"


@dataclass(frozen=True, eq=False)
class Subgraph:
    """A function inside a graph. It is closed: `results` read nothing but its own `parameters`."""

    name: str
    parameters: tuple[Node, ...]  # in the order of their slots
    results: tuple[Node, ...]
    # In place of the derivative of its nodes: from cotangents of results to those of parameters,
    # each by position. None is zero.
    pull_back: Callable[[dict[int, Node]], Mapping[int, Node | None]] | None = None


def locate(root: Node, line: SourceLine | None) -> Node:
    """Gives `line` to the nodes that have just been made for `root`: those that have none yet."""
    pending = [root] if line else []
    while pending:
        if (node := pending.pop()).line is None:
            object.__setattr__(node, "line", line)
            pending += node.inputs
    return root


class Check(NamedTuple):
    """Fails the call, before any argument is written, if the 0-d bool `failed` is true."""

    failed: Node
    error: type[Exception]
    reason: str
    line: SourceLine | None = None  # where `failed` was made: it may merge with an earlier node
    size: int | None = None  # what takes the place of the first `{}` in the reason
    is_limit: bool = False  # whether it is only a fused function's, and NumPy would go on

    @property
    def message(self) -> str:
        return self.reason + at_line(self.line)


@dataclass
class Graph:
    """A whole traced function."""

    # Each becomes a new array.
    outputs: list[Node]
    # The final value of each parameter that the function writes to, by slot. It has that
    # parameter's shape and dtype. Every node sees the values that parameters had on entry.
    updates: dict[int, Node] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    # By position, the outputs whose axes must lie in some order in memory, the slowest first.
    orders: dict[int, tuple[int, ...]] = field(default_factory=dict)

    def roots(self) -> list[Node]:
        return [*(check.failed for check in self.checks), *self.outputs, *self.updates.values()]


def topological_order(
    roots: Iterable[Node], is_leaf: Callable[[Node], bool] | None = None
) -> list[Node]:
    """All that `roots` depend on, inputs first. Iterative, because graphs can be very deep."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if not (is_leaf and is_leaf(node)):
                stack += [(source, False) for source in reversed(node.inputs)]
    return order
