"""Covers an array with nests in which every read is affine."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler.graph import Node, Shape
from weavepy.compiler.kernels.spec import Effect
from weavepy.compiler.plan.expression import Expression
from weavepy.compiler.plan.indexing import Domain, NeedsCut, NeedsSplit
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Nest, Operand, lines_of
from weavepy.compiler.plan.tuning import Tuning
from weavepy.compiler.program import Strided

# How many boxes a pass may be cut into before a copy of what it reads is cheaper.
MAX_PIECES = 32
MAX_PIECES_WHEN_SMALL = 4


class Request(NamedTuple):
    """Values of one shape to compute together, each in the dtype beside it."""

    values: Sequence[tuple[Node, np.dtype[Any]]]
    kind: Effect = Effect.STORE
    serial_axes: tuple[int, ...] = ()
    scatter: tuple[Strided, tuple[Node, ...]] | None = None  # the target and its indices

    @property
    def shape(self) -> Shape:
        return self.values[0][0].shape


class Piece(NamedTuple):
    """A nest, still without results, over one box of a request."""

    domain: Domain
    nest: Nest
    values: list[int]
    is_first: bool  # no earlier piece reduces into the same elements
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
    is_large = math.prod(request.shape) >= tuning.inline_place_elements
    most = MAX_PIECES if is_large else MAX_PIECES_WHEN_SMALL
    most = 1 if request.kind in (Effect.SCAN, Effect.SCATTER) else most
    pieces: list[Piece] = []
    pending = [(Domain.whole(request.shape), True)]
    while pending:
        domain, is_first = pending.pop()
        try:
            expression = Expression(domain.extents, homes, literals)
            pieces.append(_piece(request, domain, is_first, expression, tuning))
        except NeedsSplit as split:
            pending.append((domain.split(split.loop, split.inner), is_first))
        except NeedsCut as cut:
            if len(pieces) + len(pending) + 2 > most:
                raise
            is_reduced = domain.axis_of(cut.loop) in request.serial_axes
            later = domain.part(cut.loop, cut.at, domain.extents[cut.loop])
            pending.append((later, is_first and not is_reduced))
            pending.append((domain.part(cut.loop, 0, cut.at), is_first))
    return pieces


def _piece(
    request: Request, domain: Domain, is_first: bool, expression: Expression, tuning: Tuning
) -> Piece:
    values = [expression.value(node, domain.index, dtype) for node, dtype in request.values]
    loops = range(len(domain.extents))
    serial = tuple(domain.axis_of(loop) in request.serial_axes for loop in loops)
    scatter = None
    if request.scatter:
        scatter = expression.address(*request.scatter, domain.index)
        serial = _may_collide(scatter[0], domain.extents)
    body, lines = expression.body, lines_of(expression.computed)
    nest = Nest(tuning, domain.extents, serial, body, expression.operands, (), request.kind, lines)
    return Piece(domain, nest, values, is_first, scatter)


def _may_collide(target: Operand, extents: Shape) -> tuple[bool, ...]:
    """For each loop of a scatter, whether two of its steps can write to the same element."""
    reach = 0
    for stride, extent in sorted(zip(map(abs, target.strides), extents, strict=True)):
        if stride and extent > 1 and stride <= reach:
            return (True,) * len(extents)
        reach += stride * (extent - 1)
    return tuple(stride == 0 for stride in target.strides)
