"""Gives a traced function slopes of its own, where those of its formula would be wrong."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from weavepy.compiler import graph
from weavepy.compiler.ops import Term
from weavepy.compiler.ops.formula import unchanged, with_rules
from weavepy.compiler.trace.constants import is_constant
from weavepy.compiler.trace.tracer import Tracer


@dataclass(frozen=True)
class Slope:
    """The rule for one operand, whose slope is `function(*operands, *settings)`.

    Rules compare by value, so that a mask that is written twice is still the same mask.
    """

    function: Callable[..., Any]
    settings: tuple[Any, ...] = ()

    def __call__(self, g: Term, y: Term, *operands: Term) -> Term:
        slope = self.function(*(Tracer(operand.node) for operand in operands), *self.settings)
        return g * Term(slope.node)


def with_slopes(
    value: Tracer, operands: tuple[Tracer, ...], *rules: Callable[..., Term], has_pole: bool = False
) -> Any:
    """`value`, with a rule for each operand. A reduction must have kept its axes."""
    if is_constant(value.node):
        return value
    terms = tuple(Term(_spread(x.node, value.shape)) for x in operands)
    node = with_rules(Term(value.node), terms, *rules, has_pole=has_pole).node
    strides = None if value.plainly_c_ordered else value.strides
    return Tracer(node, scalar=value.scalar, strides=strides)


def _spread(operand: graph.Node, shape: graph.Shape) -> graph.Node:
    return graph.broadcast_to(operand, graph.build.common_shape((operand.shape, shape)))


def differentiated_as(value: Tracer, twin: Tracer) -> Any:
    """`value`, with the derivatives of `twin`, which is computed only if they need it."""
    return with_slopes(value, (twin,), unchanged)


def held(value: Tracer) -> Any:
    """`value` as a constant: a shift or a scale that the result does not depend on."""
    return with_slopes(value, ())
