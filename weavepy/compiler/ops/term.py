"""Graph nodes with operators, so that derivatives read as formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph import Node


class Term:
    """A node. A Python number beside it stands for a constant of its dtype."""

    __slots__ = ("node",)

    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def number(self) -> float | None:
        """The value of every element, if the term is a broadcast constant."""
        source = self.node.inputs[0] if self.node.kind is graph.Kind.VIEW else self.node
        return source.attr.item() if source.kind is graph.Kind.CONSTANT else None

    @property
    def width(self) -> int:
        return 8 * self.node.dtype.itemsize

    def apply(self, name: str, *others: Term | float) -> Term:
        """The op `name` of this term and `others`, with this term's dtype."""
        return Term(graph.elementwise(name, *self._nodes(others), dtype=self.node.dtype))

    def test(self, name: str, *others: Term | float) -> Term:
        """As `apply`, for an op that gives bool."""
        return Term(graph.elementwise(name, *self._nodes(others), dtype=np.bool_))

    def where(self, condition: Term, otherwise: Term | float = 0) -> Term:
        """This term where `condition` holds, and `otherwise` elsewhere."""
        return Term(graph.elementwise("where", condition.node, *self._nodes([otherwise])))

    def unless(self, condition: Term, otherwise: Term | float = 0) -> Term:
        """`otherwise` where `condition` holds, and this term elsewhere."""
        return self.like(otherwise).where(condition, self)

    def like(self, other: Term | float) -> Term:
        """`other` itself, or that number with this term's dtype."""
        return other if isinstance(other, Term) else Term(graph.constant(other, self.node.dtype))

    @property
    def real(self) -> Term:
        return Term(graph.part("real", self.node))

    @property
    def imag(self) -> Term:
        return Term(graph.part("imag", self.node))

    @property
    def conjugate(self) -> Term:
        return Term(graph.conjugate(self.node))

    def plus_i(self, imag: Term | float) -> Term:
        """The complex number with these parts."""
        dtype = dtypes.complex_dtype(self.node.dtype)
        return Term(graph.elementwise("complex", *self._nodes([imag]), dtype=dtype))

    def _nodes(self, others: tuple[Term | float, ...] | list[Term | float]) -> list[Node]:
        return [self.node, *(self.like(other).node for other in others)]

    def __add__(self, other: Term | float) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply("subtract", other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Term | float) -> Term:
        other = self.like(other)
        # The backward pass starts from ones.
        if self.number == 1 and self.node.shape == other.node.shape:
            return other
        return self.apply("multiply", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Term | float) -> Term:
        return self.apply("divide", other)

    def __rtruediv__(self, other: float) -> Term:
        return self.like(other) / self

    def __neg__(self) -> Term:
        return self.apply("negative")

    def __lt__(self, other: Term | float) -> Term:
        return self.test("less", other)

    def __le__(self, other: Term | float) -> Term:
        return self.test("less_equal", other)

    def __gt__(self, other: Term | float) -> Term:
        return self.test("greater", other)

    def __ge__(self, other: Term | float) -> Term:
        return self.test("greater_equal", other)

    def equals(self, other: Term | float) -> Term:
        return self.test("equal", other)

    def __and__(self, other: Term) -> Term:
        return self.test("logical_and", other)

    def __or__(self, other: Term) -> Term:
        return self.test("logical_or", other)


def horner(x: Term, coefficients: Sequence[float]) -> Term:
    """The sum of coefficients[k] * x**k."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient if coefficient else total * x
    return total


# rule(g, y, *operands): the cotangent of one operand, given the cotangent g of the result y.
Rule = Callable[..., Term]
