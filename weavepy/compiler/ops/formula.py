"""Derivatives for a value that is composed of several ops.

The derivative of a formula need not be a good formula for the derivative: a guard that picks a
constant at one point has no slope there, and terms that cancel leave only their rounding errors.
"""

from typing import NamedTuple

from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.ops.term import Rule, Term


class Formula(NamedTuple):
    """The `attr` of a MARK whose inputs are a value, then its operands. The fields are an op's.

    Nothing flows back through the value. It has each operand's shape, or broadcasts to it.
    """

    derivatives: tuple[Rule | None, ...]
    has_pole: bool


def with_rules(
    value: Term, operands: tuple[Term, ...], *rules: Rule | None, has_pole: bool = False
) -> Term:
    """`value`, differentiated as an op of `operands` with these rules would be."""
    node, inputs = value.node, (value.node, *(operand.node for operand in operands))
    return Term(Node(Kind.MARK, inputs, node.shape, node.dtype, Formula((None, *rules), has_pole)))


def unchanged(g: Term, y: Term, twin: Term) -> Term:
    return g


def distinct(value: Node) -> Node:
    """A MARK without an `attr`: the same value, whose uses can be told from that value's others."""
    return Node(Kind.MARK, (value,), value.shape, value.dtype)
