"""What a line that runs in Python calls in place of the user's helpers, and of NumPy's sorts."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler.loading import OnDemand
from weavepy.compiler.split.lookup import Lookup
from weavepy.compiler.syntax import trees, variables

Constant = Callable[[Any, ast.AST], ast.expr]
_sorting = OnDemand("compiler.sorting")
_SHORTEST_MASK = 4096


class Callee(NamedTuple):
    """`adapt` gives what to call for a function, for as long as that `is_useful`."""

    adapt: Callable[[Any], Any]
    is_useful: Callable[[], bool] = lambda: True

    def rewritten(self, call: ast.Call, constant: Constant) -> ast.expr:
        if not self.is_useful():
            return call
        function = trees.expression("a(b)", call.func, a=constant(self.adapt, call), b=call.func)
        return trees.changed(call, func=function)


class Operation(NamedTuple):
    """A function that takes the object of a method or of a subscript first."""

    function: Callable[..., Any]

    def rewritten(self, node: Any, constant: Constant) -> ast.expr:
        function = constant(self.function, node)
        if isinstance(node, ast.Subscript):
            return trees.expression("f(a, b)", node, f=function, a=node.value, b=node.slice)
        return trees.changed(node, func=function, args=[node.func.value, *node.args])  # type: ignore[no-any-return]


def on_the_pool(function: Any) -> Any:
    return (
        _sorting.FUNCTIONS.get(function, function) if isinstance(function, Hashable) else function
    )


def _while_it_is(real: Any) -> Callable[[Any], Any]:
    ours = on_the_pool(real)
    return lambda function: ours if function is real else function


def stand_ins_in(
    helper: Callable[[Any], Callee | None], statement: ast.stmt, lookup: Lookup
) -> list[tuple[ast.expr, Any]]:
    found: list[tuple[ast.expr, Any]] = []
    for node in variables.own_nodes(statement):
        match node:
            case ast.Call(ast.Attribute(owner, name)) if type(lookup.value(owner)) is np.ndarray:
                found += (
                    [(node, Operation(_sorting.METHODS[name]))] if name in _sorting.METHODS else []
                )
            case ast.Call(function) if callee := helper(lookup.value(function)):
                found.append((node, callee))
            case ast.Call(function) if on_the_pool(real := lookup.value(function)) is not real:
                found.append((node, Callee(_while_it_is(real))))
            case ast.Subscript(_, key, ast.Load()) if type(mask := lookup.value(key)) is np.ndarray:
                if mask.dtype == bool and mask.size >= _SHORTEST_MASK:
                    found.append((node, Operation(_sorting.select)))
    return found
