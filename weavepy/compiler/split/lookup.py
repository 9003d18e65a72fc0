"""The real values that expressions have, found without running any of the user's code."""

from __future__ import annotations

import ast
import inspect
import operator
import types
from typing import Any

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler.capture import ABSENT, arrays, classes, kinds
from weavepy.compiler.capture.outputs import defining_module, may_write
from weavepy.compiler.syntax import trees, variables
from weavepy.compiler.syntax.newer import global_in, global_or_builtin
from weavepy.compiler.syntax.source import Source

UNKNOWN = ABSENT
_INDEX_ARITHMETIC = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
}
_GENTLE_PACKAGES = ("numpy", "scipy", "math")
_GENTLE_BUILTINS = (abs, float, int, len, max, min, range, round)


class Lookup:
    """At some statement. The variables in `stale` will have changed by then."""

    def __init__(self, source: Source, namespace: dict[str, Any], cells: trees.Cells) -> None:
        self.source, self.namespace, self.cells = source, namespace, cells
        self.stale = variables.NONE

    def is_variable(self, name: str) -> bool:
        return name in self.source.variables or trees.is_hidden(name)

    def variable(self, name: str) -> Any:
        if name in self.stale:
            return UNKNOWN
        if self.is_variable(name):
            return kinds.cell_content(self.cells[name]) if name in self.cells else UNKNOWN
        return global_or_builtin(self.namespace, name, UNKNOWN)

    def value(self, node: ast.AST | None) -> Any:
        """Of a variable, a plain attribute, or an item of a list, a tuple or a dict."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.variable(name)
            case ast.Attribute(owner, name):
                return _attribute(self.value(owner), name)
            case ast.Subscript(owner, key) if type(found := self.value(owner)) in (
                list,
                tuple,
                dict,
            ):
                index = self.value(key)
                if type(index) in (int, str) or isinstance(index, np.integer):
                    return _tried(operator.getitem, found, index)
            case ast.UnaryOp(ast.USub(), operand) if type(found := self.value(operand)) is int:
                return -found
            case ast.BinOp(left, op, right) if type(op) in _INDEX_ARITHMETIC:
                pair = self.value(left), self.value(right)
                if all(type(x) is int for x in pair):
                    return _tried(_INDEX_ARITHMETIC[type(op)], *pair)
        return UNKNOWN

    def is_steady(self, node: ast.expr) -> bool:
        """Whether no call can change what it is."""
        if isinstance(node, ast.Name) and self.is_variable(node.id):
            return node.id not in self.source.shared
        value = self.value(node)
        is_code = (
            inspect.ismodule(value)
            or inspect.isroutine(value)
            or isinstance(value, type | np.ufunc)
        )
        return isinstance(node, ast.Constant) or (is_code and not inspect.ismethod(value))

    def is_gentle(self, node: ast.AST) -> bool:
        """Whether it changes nothing that another expression reads."""
        parts = list(ast.walk(node))
        calls = [x for x in parts if isinstance(x, ast.Call)]
        return not any(isinstance(x, ast.NamedExpr) for x in parts) and all(
            map(self._is_gentle, calls)
        )

    def _is_gentle(self, call: ast.Call) -> bool:
        function = self.value(call.func)
        if any(function is x for x in _GENTLE_BUILTINS):
            return True
        package = defining_module(function).partition(".")[0]
        is_known = isinstance(function, np.ufunc) or package in _GENTLE_PACKAGES
        is_counted = not any(isinstance(x, ast.Starred) for x in call.args)
        keywords = [keyword.arg for keyword in call.keywords]
        return is_known and is_counted and not may_write(function, len(call.args), keywords)


def _tried(function: Any, *args: Any) -> Any:
    try:
        return function(*args)
    except (LookupError, TypeError, ArithmeticError):
        return UNKNOWN


def _attribute(owner: Any, name: str) -> Any:
    if owner is UNKNOWN:
        return UNKNOWN
    if inspect.ismodule(owner):
        if kinds.is_library(owner):
            return getattr(owner, name, UNKNOWN)
        return global_in(vars(owner), name, UNKNOWN)
    if arrays.is_lazy(owner):
        return getattr(owner, name) if name in ("shape", "ndim", "size", "dtype") else UNKNOWN
    found = inspect.getattr_static(owner, name, UNKNOWN)
    if not classes.is_descriptor(found) or name in getattr(owner, "__dict__", ()):
        return found.__func__ if isinstance(found, staticmethod) else found
    is_plain = inspect.isroutine(found) or isinstance(found, types.MemberDescriptorType)
    is_plain &= not isinstance(found, property) and type(found).__name__ != "cached_property"
    return getattr(owner, name, UNKNOWN) if is_plain else UNKNOWN


def is_for_regions(value: Any) -> bool:
    """Whether it means the same to traced code as to Python, and costs little to check."""
    if isinstance(value, np.ndarray | np.generic):
        is_plain = type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic)
        return is_plain and dtypes.is_supported(value.dtype)
    if isinstance(value, tuple):
        return all(map(is_for_regions, value))
    if type(value) is dict or kinds.is_static(value) or callable(value) or inspect.ismodule(value):
        return True
    if arrays.is_lazy(value):
        return True
    is_container = isinstance(value, list | dict | set) or arrays.is_array(value)
    return not is_container and (
        type(value) is types.SimpleNamespace or not kinds.is_library(value)
    )


def is_code(value: Any) -> bool:
    return callable(value) or inspect.ismodule(value)
