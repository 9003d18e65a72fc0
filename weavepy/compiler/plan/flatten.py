"""Covers an array with nests in which every read is affine."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler.graph import Node, Shape
from weavepy.compiler.graph.strides import overlaps_itself
from weavepy.compiler.kernels.spec import Effect
from weavepy.compiler.plan.expression import Expression
from weavepy.compiler.plan.indexing import Domain, NotAffine
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Nest, Operand, lines_of
from weavepy.compiler.program import Strided
from weavepy.compiler.tuning import Tuning

# How many boxes a pass may be cut into before a copy of what it reads is cheaper.
MAX_PIECES = 32
MAX_PIECES_WHEN_SMALL = 4


class Request(NamedTuple):
    """Values of one shape to compute together, each in the dtype beside it."""

    values: Sequence[tuple[Node, np.dtype[Any]]]
    kind: Effect = Effect.STORE
    serial_axes: tuple[int, ...] = ()
    scatter: tuple[Strided, tuple[Node, ...]] | None = None  # the target and its indices


class Piece(NamedTuple):
    """A nest, still without results, over one box of a request."""

    domain: Domain
    nest: Nest
    values: list[int]
    scatter: tuple[Operand, tuple[int, ...]] | None

    def axis_order(self, loop_order: Callable[[Nest], list[int]]) -> list[int]:
        """The array's axes in the order of their loops. Axes without a loop stay where they are."""
        axes = (self.domain.axis_of(loop) for loop in loop_order(self.nest))
        ranked = list(dict.fromkeys(axis for axis in axes if axis is not None))
        next_ranked = iter(ranked)
        rank = len(self.domain.index.origin)
        return [next(next_ranked) if axis in ranked else axis for axis in range(rank)]


def flatten(
    request: Request, homes: Mapping[Node, Strided], literals: LiteralPool, tuning: Tuning
) -> list[Piece]:
    """Raises NotAffine if a node must go to memory first, or if it takes too many pieces."""
    first = request.values[0][0]
    most = 1 if request.kind in (Effect.SCAN, Effect.SCATTER) else MAX_PIECES
    pieces: list[Piece] = []
    pending = [Domain.whole(first.shape)]
    while pending:
        try:
            pieces.append(_piece(request, Expression(pending.pop(), homes, literals), tuning))
        except NotAffine as failure:
            pending += reversed(failure.parts)
            if not failure.parts or (count := len(pieces) + len(pending)) > most:
                raise
            if count > MAX_PIECES_WHEN_SMALL and first.size < tuning.inline_place_elements:
                raise
    return pieces


def _piece(request: Request, expression: Expression, tuning: Tuning) -> Piece:
    domain = expression.domain
    values = [expression.value(node, domain.index, dtype) for node, dtype in request.values]
    loops = range(len(domain.extents))
    serial = tuple(domain.axis_of(loop) in request.serial_axes for loop in loops)
    scatter = None
    if request.scatter:
        scatter = expression.address(*request.scatter, domain.index)
        serial = _may_collide(scatter[0], domain.extents)
    body, lines = expression.body, lines_of(expression.computed)
    nest = Nest(tuning, domain.extents, serial, body, expression.operands, (), request.kind, lines)
    return Piece(domain, nest, values, scatter)


def _may_collide(target: Operand, extents: Shape) -> tuple[bool, ...]:
    """For each loop of a scatter, whether two of its steps can write to the same element."""
    moving = tuple(n if stride else 1 for n, stride in zip(extents, target.strides, strict=True))
    return tuple(not s or overlaps_itself(moving, target.strides, 1) for s in target.strides)
