"""Expressions of NumPy's operations on numbers and arrays, and their fused derivatives."""

from __future__ import annotations

import ast
import builtins
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from weavepy.compiler import graph
from weavepy.compiler.autodiff.backward import pull_back_with_masks
from weavepy.compiler.autodiff.nesting import deeper, standing_for
from weavepy.compiler.autodiff.tape.cotangents import NUMBERS, reached, unreached
from weavepy.compiler.call import Fused
from weavepy.compiler.graph import SourceLine, at_line
from weavepy.compiler.ops.formula import distinct
from weavepy.compiler.syntax import trees, variables
from weavepy.compiler.trace import TraceError, Tracer, lift

Function = Callable[..., Any]
_MOST_REMEMBERED = 64  # of one site


class Crossing(TraceError):
    """The gradient would go through something that the tape has no derivative of."""

    may_trace = True  # whether a trace of the whole function might have one


class Site:
    """A place in the user's function."""

    def __init__(self, code: types.CodeType, at: ast.expr | ast.stmt) -> None:
        self.code, self.at = code, at
        self.calls: dict[Any, Formula] = {}  # by callee, for plain operands by position alone
        self._remembered: dict[Any, Any] = {}

    def remembered(self, key: Any, make: Callable[[], Any]) -> Any:
        if (found := self._remembered.get(key)) is None:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            found = self._remembered[key] = make()
        return found

    def formula(self, text: str, count: int, callee: Any = None) -> Formula:
        """Statements that read so many operands `a0`, `a1` and so on, and may call `f`."""
        found: Formula = self.remembered(
            (text, callee),
            lambda: Formula(self.code, self.at, trees.quote(text, self.at), count, {"f": callee}),
        )
        return found

    def crossing(self, reason: str, may_trace: bool = True) -> Crossing:
        line = SourceLine(self.code.co_filename, self.at.lineno, self.code.co_name)
        error = Crossing(
            f"The gradient would cross a line that runs in Python: {reason}. Give it a derivative "
            f"with custom_vjp, or wrap what it reads in stop_gradient.{at_line(line)}"
        )
        error.may_trace = may_trace
        return error


class Formula(Site):
    """Its value depends on its operands alone, so it can be traced long after it has run."""

    is_worth_fusing = False  # It has several operations, and its result is never a view.
    is_update = False  # It is `a0 += ...` or the like, but for the write.

    def __init__(
        self,
        code: types.CodeType,
        at: ast.expr | ast.stmt,
        body: Sequence[ast.stmt],
        count: int,
        callees: dict[str, Any],
    ) -> None:
        super().__init__(code, at)
        self.body, self.callees = body, callees
        self.names = [f"a{number}" for number in range(count)]
        self.derivatives: dict[Any, Function] = {}
        self._needs: dict[int, int] = {}

    @functools.cached_property
    def function(self) -> Function:
        own = {  # A trace knows `float` by its name.
            x: trees.load(callee.__name__, x)
            for statement in self.body
            for x in ast.walk(statement)
            if (callee := self.callees.get(getattr(x, "id", ""))) in (float, complex)
        }
        body = [trees.replaced(statement, own) for statement in self.body]
        code = trees.code_of(self.code, trees.parameters(self.names), body)
        namespace = {"__name__": "<formula>", "__builtins__": builtins, **self.callees}
        function: Function = trees.function_of(code, namespace, {})
        return function

    @functools.cached_property
    def fused(self) -> Function:
        return Fused(self.function, quiet=True, strict=False)

    def needs(self, active: int) -> int:
        """The bits of the operands whose values that derivative may read."""
        if active not in self._needs:
            match self.body:
                case [ast.Return(ast.expr() as value)]:
                    self._needs[active] = self._needed(value, active)
                case _:
                    self._needs[active] = -1
        return self._needs[active]

    def _bits(self, node: ast.AST) -> int:
        return sum(1 << at for at, name in enumerate(self.names) if name in variables.reads(node))

    def _needed(self, node: ast.expr, active: int) -> int:
        match node:
            case _ if not self._bits(node) & active:
                return 0
            case ast.Name():
                return 0
            case ast.UnaryOp(ast.USub(), operand):
                return self._needed(operand, active)
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                return self._needed(left, active) | self._needed(right, active)
            case ast.BinOp(left, ast.Mult() | ast.Div(), right) if not self._bits(right) & active:
                return self._needed(left, active) | self._bits(right)
            case ast.BinOp(left, ast.Mult(), right) if not self._bits(left) & active:
                return self._bits(left) | self._needed(right, active)
        return self._bits(node)

    def derivative(self, active: int, item: int | None, operands: Sequence[Any]) -> Function:
        """From the operands and a cotangent to the cotangents of those whose bit is in `active`.

        `item` says which result, if there are several. It serves other `operands` as well.
        """
        key = active if item is None else (active, item)
        if key not in self.derivatives:
            transform = functools.partial(functools.partial, _pull_back, active, item)
            fuse = functools.partial(Fused, transform=transform, quiet=True)
            ints = sum(1 << at for at, x in enumerate(operands) if type(x) is int)
            if ints:
                numbers = sum(1 << at for at, x in enumerate(operands) if type(x) in NUMBERS)
                self.derivatives[key] = self._with_ints_outside(fuse, ints, numbers & ~active)
            else:
                self.derivatives[key] = fuse(self.function)
        return self.derivatives[key]

    def _with_ints_outside(self, fuse: Function, ints: int, constants: int) -> Function:
        """Python works out such parts as `(-1) ** i`, of which each value would cost a trace."""

        def parts_of(node: ast.AST) -> list[Any]:
            bits = self._bits(node)
            if isinstance(node, ast.BinOp | ast.Call) and bits & ints and not bits & ~constants:
                return [node]
            return [x for child in ast.iter_child_nodes(node) for x in parts_of(child)]

        count = len(self.names)
        parts = parts_of(self.body[0]) if len(self.body) == 1 else []
        new = {x: trees.load(f"a{at}", x) for at, x in enumerate(parts, count)}
        body = [trees.replaced(x, new) for x in self.body]
        read = variables.reads(*body)
        inner = Formula(self.code, self.at, body, count + len(parts), self.callees)
        values: list[Any] = [
            trees.load(x, self.at) if x in read else None for x in self.names
        ] + parts
        for at, x in enumerate(values):
            if at >= count or (x and ints >> at & 1):
                values[at] = trees.expression("narrow(x)", self.at, x=x)
            elif not x:
                values[at] = ast.copy_location(ast.Constant(None), self.at)
        body = trees.quote("return inner(values, g)", self.at, values=values, g=f"a{count}")
        callees = self.callees | {"inner": fuse(inner.function), "narrow": _narrowed}
        return Formula(self.code, self.at, body, count + 1, callees).function


def _narrowed(value: Any) -> Any:
    """An int of over 64 bits would be a constant of its trace."""
    return float(value) if type(value) is int and 63 < value.bit_length() < 1024 else value


def _pull_back(active: int, item: int | None, function: Function, *args: Any) -> tuple[Any, ...]:
    *operands, g = args
    sources = []
    for at, operand in enumerate(operands):
        if active >> at & 1:
            sources.append(distinct(lift(operand).node))
            operands[at] = standing_for(lift(operand), sources[-1])
    with deeper(1):
        result = function(*operands)
    result, g = lift(result if item is None else result[item]), lift(g)
    counted = lift(np.where(reached(g), result, 0)).node
    found = pull_back_with_masks(counted, graph.cast(g.node, counted.dtype), sources)
    return tuple(_marked(*pair) for pair in found)


def _marked(g: graph.Node, mask: graph.Node | None) -> Tracer:
    zero: Any = g.dtype.type(0)
    if mask is not None:
        zero = np.where(Tracer(mask), zero, g.dtype.type(unreached(g.dtype)))
    value: Any = Tracer(g)
    return Tracer(lift(np.where(value == 0, zero, value)).node, scalar=not g.shape)
