"""Checks each node of a graph against its shape rule, and each op against the table of ops."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence

from weavepy.compiler import dtypes
from weavepy.compiler.graph import Graph, Kind, Node, at_line, topological_order
from weavepy.compiler.graph.shapes import SHAPE_RULES, Miscompiled, require, type_of
from weavepy.compiler.ops import COMPLEX_OPS, table_for


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except Miscompiled as error:
        error.args = (f"{name} broke an invariant: {error}",)
        raise


def verify_graph(graph: Graph) -> None:
    parameters = {slot: type_of(node) for slot, node in graph.updates.items()}
    for node in topological_order(graph.roots()):
        try:
            _verify_node(node)
            if node.kind is Kind.PARAMETER:
                known = parameters.setdefault(node.attr, type_of(node))
                is_same = known == type_of(node)
                if node.attr not in graph.updates:
                    is_same = _as_floats(*known) == _as_floats(*type_of(node))
                require(is_same, "its slot is read or updated with another type")
        except (Miscompiled, AttributeError, TypeError, ValueError) as error:
            # The others come from a rule that cannot even unpack the node's inputs or `attr`.
            raise Miscompiled(f"{node!r}: {error}{at_line(node.line)}") from error
        if node.kind is Kind.CALL:
            verify_graph(Graph(list(node.attr.results)))
    for check in graph.checks:
        require(type_of(check.failed) == ((), dtypes.BOOL), "a check is not of one bool")


def _as_floats(shape: tuple[int, ...], dtype: dtypes.DType) -> object:
    return ((*shape, 2) if dtypes.is_complex(dtype) else shape), dtypes.part_dtype(dtype)


def _verify_node(node: Node) -> None:
    require(node.kind is Kind.CALL or dtypes.is_supported(node.dtype), "its dtype has no row")
    require(min(node.shape, default=0) >= 0, "an extent is negative")
    for source in node.inputs:
        require(source.serial < node.serial, "it is older than its input")
        require(source.kind is not Kind.CALL or node.kind is Kind.RESULT, "it reads a whole call")
    shape, dtype = SHAPE_RULES[node.kind](node, *node.inputs)
    if (shape, dtype) != type_of(node):
        raise Miscompiled(f"it should be {dtype}{list(shape)}")
    if node.kind is Kind.MAP:
        verify_op(node.attr, [source.dtype for source in node.inputs], node.dtype)


def verify_op(name: str, operands: Sequence[dtypes.DType], result: dtypes.DType) -> None:
    table = table_for(operands[0], result)
    require(name in table, f"there is no op {name!r}")
    arity = _arity(table[name].lowering) - table[name].converts
    require(len(operands) == arity, f"{name} takes {arity} operands")
    if table is COMPLEX_OPS and name in ("complex", "real", "imag", "absolute"):
        operands, result = list(map(dtypes.part_dtype, operands)), dtypes.part_dtype(result)
    if name == "bitcast":
        require(operands[0].itemsize == result.itemsize, "bitcast changes the size of an element")
    elif name == "where":
        require(list(operands) == [dtypes.BOOL, result, result], "where mixes dtypes")
    elif not table[name].converts:
        # As in NumPy's loops. Only exponents, and integers that are compared, have a dtype apart.
        is_comparison = result == dtypes.BOOL and not any(map(dtypes.is_inexact, operands))
        alike = operands[:1] if name == "ldexp" or is_comparison else operands
        is_its_own = result == dtypes.BOOL or name in ("frexp_exponent", "bitwise_count")
        require(len({*alike} if is_its_own else {*alike, result}) == 1, f"{name} mixes dtypes")


@functools.cache
def _arity(lowering: Callable[..., object]) -> int:
    parameters = inspect.signature(lowering).parameters.values()
    return sum(x.default is x.empty for x in parameters)
