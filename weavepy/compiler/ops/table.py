"""The table of elementwise ops, and the one way to generate code for them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from weavepy.compiler.dtypes import DType, is_complex, is_narrow
from weavepy.compiler.graph import Node
from weavepy.compiler.llvm.builder import Builder, Value
from weavepy.compiler.ops.storage import rounded_to
from weavepy.compiler.ops.term import Rule, Term
from weavepy.compiler.ops.vector import Vector

Lowering = TypeVar("Lowering", bound=Callable[..., Vector])


class Elementwise(NamedTuple):
    """An elementwise operation."""

    name: str
    """NumPy's name for the ufunc, where there is one."""
    cost: int
    """Roughly the vector instructions that it takes for float32."""
    lowering: Callable[..., Vector]
    derivatives: tuple[Rule | None, ...]
    """A rule for each operand; None, or no entry, where the derivative is zero."""
    exact: bool = False
    """Whether results in a narrow float, such as float16, need no rounding."""
    converts: bool = False
    """Whether `lowering` takes the result's dtype after the operands."""
    linear: bool = False
    """Whether its slopes are constants."""
    selects: bool = False
    """Whether each result is one of the operands, and so exact and independent of the others."""
    has_pole: bool = False
    """Whether a slope can be infinite where the result is finite."""


OPS: dict[str, Elementwise] = {}
# For a complex result or first operand. Tracing refuses what is not here.
COMPLEX_OPS: dict[str, Elementwise] = {}


def op(names: str, cost: int, *rules: Rule | None, **flags: bool) -> Callable[[Lowering], Lowering]:
    """Enter the decorated lowering in the table, under each of the space-separated `names`."""

    def enter(lowering: Lowering) -> Lowering:
        for name in names.split():
            # A module whose import was interrupted enters its ops again.
            assert name not in OPS or OPS[name].lowering.__module__ == lowering.__module__, name
            OPS[name] = Elementwise(name, cost, lowering, rules, **flags)
        return lowering

    return enter


def complex_op(
    name: str, cost: int, *rules: Rule | None, **flags: bool
) -> Callable[[Lowering], Lowering]:
    def enter(lowering: Lowering) -> Lowering:
        COMPLEX_OPS[name] = Elementwise(name, cost, lowering, rules, **flags)
        return lowering

    return enter


def holomorphic(names: str, cost: int, *rules: Rule) -> Callable[[Lowering], Lowering]:
    """Enter the complex form of real ops, with their flags and, by default, their rules."""

    def enter(lowering: Lowering) -> Lowering:
        for name in names.split():
            real = OPS[name]
            own = rules or real.derivatives
            if not (real.linear or real.selects):
                own = tuple(rule and _with_conjugate_slope(rule) for rule in own)
            COMPLEX_OPS[name] = real._replace(cost=cost, lowering=lowering, derivatives=own)
        return lowering

    return enter


def _with_conjugate_slope(rule: Rule) -> Rule:
    def conjugated(g: Term, *values: Term) -> Term:
        return rule(g.conjugate, *values).conjugate

    return conjugated


def table_for(first_operand: DType, result: DType) -> dict[str, Elementwise]:
    return COMPLEX_OPS if is_complex(first_operand) or is_complex(result) else OPS


def op_of(node: Node) -> Elementwise:
    """Of a MAP."""
    return table_for(node.inputs[0].dtype, node.dtype)[node.attr]


def both_ways(rule: Rule) -> tuple[Rule, Rule]:
    """The rules of an op whose two operands can be swapped, from that of the first."""
    return rule, lambda g, y, a, b: rule(g, y, b, a)


def lower(
    b: Builder, name: str, operands: Sequence[Value], in_dtypes: Sequence[DType], out_dtype: DType
) -> Value:
    """Write the code of one op. The operands have equal lanes and the dtypes of NumPy's loop.

    A lane's result depends on that lane's operands alone, and no operand traps or gives poison.
    Operands made by `Builder.constant` can select shorter code, as for `x ** 2` and `n // 7`.
    """
    entry = table_for(in_dtypes[0], out_dtype)[name]
    vectors = [Vector(b, value, dtype) for value, dtype in zip(operands, in_dtypes, strict=True)]
    result = entry.lowering(*vectors, out_dtype) if entry.converts else entry.lowering(*vectors)
    if not (entry.exact or entry.selects) and is_narrow(out_dtype):
        result = rounded_to(result, out_dtype)
    return result.value
