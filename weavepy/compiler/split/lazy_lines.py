"""What a line that runs in Python may not do in silence with a lazy array, such as Dask's.

Such arrays share no memory. `a[i] = v` changes that one object, and `a += v` only the variable, so
a write that NumPy would show through a view or another variable is lost. And code that wants
NumPy's own arrays computes all of one in this process.
"""

from __future__ import annotations

import ast
import types
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from weavepy.compiler.capture import bytecode, kinds
from weavepy.compiler.capture.arrays import is_lazy
from weavepy.compiler.capture.outputs import defining_module, is_writer
from weavepy.compiler.graph import SourceLine, at_line
from weavepy.compiler.split.lookup import UNKNOWN, Lookup
from weavepy.compiler.syntax import variables
from weavepy.compiler.syntax.source import NoSource, source_of
from weavepy.compiler.syntax.variables import Names

# Attributes, methods and functions that may give views of their first operand.
_VIEWS = frozenset(
    {"T", "mT", "real", "imag", "flat", "view", "reshape", "ravel", "squeeze", "expand_dims"}
    | {"transpose", "swapaxes", "moveaxis", "flip", "flipud", "fliplr", "rot90", "diagonal"}
    | {"split", "array_split", "hsplit", "vsplit", "broadcast_to", "sliding_window_view"}
    | {"atleast_1d", "atleast_2d", "atleast_3d", "enumerate", "reversed"}
)
_CONVERSIONS = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray)


def refuse_lost_writes(
    statement: ast.stmt, lookup: Lookup, live: Names, known: dict[ast.AST, list[str]]
) -> None:
    """`live` may be read after it. `known` is for later calls, which see fewer variables."""
    for target, rebinds in _writes(statement, lookup):
        *views, base = _viewed(target, lookup)
        if not is_lazy(array := lookup.value(base)) or array.ndim == 0:
            continue
        others = sorted(live - {name := ast.unparse(base)})
        seen = known.setdefault(target, [])
        seen += [x for x in _sharing(base, lookup) if x in others]
        seen += [x for x in others if rebinds and lookup.variable(x) is array]
        if views or seen or rebinds is None:
            raise TypeError(
                f"This line runs in Python, where `{name}` is a lazy array and shares no memory, "
                f"so its write would not reach `{(*seen, name)[0]}`. Assign to a slice of the "
                "array itself, and keep copies of it rather than views."
                + at_line(_line(statement, lookup))
            )


def warn_of_gathering(statement: ast.stmt, lookup: Lookup) -> None:
    for operand in _gathered(statement, lookup):
        if is_lazy(array := lookup.value(operand)) and getattr(array, "npartitions", 2) > 1:
            message = (
                "This line runs in Python, and computes all of a lazy array of shape "
                f"{array.shape} in this process. If that is meant, call its compute() first."
            )
            path, number, _ = _line(statement, lookup)
            return warnings.warn_explicit(message, RuntimeWarning, path, number)


def _line(statement: ast.stmt, lookup: Lookup) -> SourceLine:
    return SourceLine(lookup.source.code.co_filename, statement.lineno, lookup.source.code.co_name)


def _gathered(statement: ast.stmt, lookup: Lookup) -> Iterator[ast.expr]:
    """NumPy's other functions ask the array's library, which stays lazy or warns by itself."""
    for node in variables.own_nodes(statement):
        match node:
            case ast.Assign([ast.Subscript(owner)], value):
                yield from [value] * isinstance(lookup.value(owner), np.ndarray)
            case ast.Call(callee, operands) if not isinstance(f := lookup.value(callee), np.ufunc):
                if defining_module(f).startswith("scipy") or any(f is x for x in _CONVERSIONS):
                    yield from operands


# ---- Writes ----


def _writes(statement: ast.stmt, lookup: Lookup) -> Iterator[tuple[ast.expr, bool | None]]:
    """Each array that is written, and whether only its variable changes: None if not even that."""
    for node in variables.own_nodes(statement):
        match node:
            case ast.Subscript(owner, _, ast.Store()) if not _is_container(owner, lookup):
                yield owner, False
            case ast.AugAssign(target) if lookup.value(target) is not UNKNOWN:
                yield target, True
            case ast.Call(callee, operands, keywords):
                yield from ((x.value, False) for x in keywords if x.arg == "out")
                function = lookup.value(callee)
                if isinstance(function, np.ufunc):
                    yield from ((x, False) for x in operands[function.nin :])
                elif defining_module(function).startswith("numpy") and is_writer(function):
                    yield from ((x, None) for x in operands[:1])
                else:
                    yield from _helpers_writes(function, node)


def _helpers_writes(function: Any, call: ast.Call) -> Iterator[tuple[ast.expr, bool | None]]:
    plain = function.__func__ if type(function) is types.MethodType else function
    if type(plain) is not types.FunctionType or kinds.is_library(plain):
        return
    try:
        source = source_of(bytecode.original(plain.__code__), plain.__globals__)
    except NoSource:
        return
    names = [x.arg for x in (*source.arguments.posonlyargs, *source.arguments.args)]
    given = dict(zip(names[plain is not function :], call.args, strict=False))
    given |= {x.arg: x.value for x in call.keywords if x.arg}
    nodes = list(variables.own_nodes(*source.body))
    replaced = variables.writes(*(x for x in nodes if isinstance(x, ast.Assign)))
    returned = variables.reads(*(x for x in nodes if isinstance(x, ast.Return)))
    for node in nodes:
        match node:
            case ast.Subscript(ast.Name(name), _, ast.Store()) if name in given.keys() - replaced:
                yield given[name], False
            case ast.AugAssign(ast.Name(name)) if name in given.keys() - replaced - returned:
                yield given[name], None


# ---- Views ----


def _is_container(node: ast.expr, lookup: Lookup) -> bool:
    return isinstance(lookup.value(node), list | tuple | dict)


def _viewed(node: ast.expr, lookup: Lookup) -> list[ast.expr]:
    """The expression, then the one that it may be a view of, and so on."""
    match node:
        case ast.Subscript(owner, key) if not _is_container(owner, lookup):
            keys = key.elts if isinstance(key, ast.Tuple) else [key]
            if not any(_is_array(x, lookup) for x in keys):
                return [node, *_viewed(owner, lookup)]
        case ast.Attribute(owner, name) if name in _VIEWS:
            return [node, *_viewed(owner, lookup)]
        case ast.Call(ast.Attribute(_, name) | ast.Name(name) as callee, args) if name in _VIEWS:
            owner = getattr(callee, "value", callee)
            is_function = owner is callee or isinstance(lookup.value(owner), types.ModuleType)
            return [node, *_viewed(args[0] if args and is_function else owner, lookup)]
    return [node]


def _is_array(key: ast.expr, lookup: Lookup) -> bool:
    value = lookup.value(key)
    is_written_so = isinstance(key, ast.Compare | ast.List)
    return is_written_so or isinstance(value, list | np.ndarray) or is_lazy(value)


def _sharing(array: ast.expr, lookup: Lookup) -> list[str]:
    """The lazy variables that the function anywhere makes views of it, or the reverse."""
    own, ties = ast.unparse(array), []
    for target, value, is_item in _bindings(lookup):
        *views, base = _viewed(value, lookup)
        # An item may be that of a tuple, which a fused part has kept to itself.
        is_sliced = any(isinstance(x, ast.Slice | ast.Attribute) for x in ast.walk(value))
        is_array = is_lazy(lookup.value(base)) or (isinstance(base, ast.Name) and is_sliced)
        if is_array and (views or is_item):
            ties += [(name, ast.unparse(base)) for name in variables.writes(target)]
    bases = {own}
    for _ in ties:
        bases |= {base for view, base in ties if view in bases}
    found = set(bases)
    for _ in ties:
        found |= {view for view, base in ties if base in found}
    return sorted(x for x in found if is_lazy(value := lookup.variable(x)) and value.ndim)


def _bindings(lookup: Lookup) -> Iterator[tuple[ast.expr, ast.expr, bool]]:
    """Each target, its value, and whether it gets an item of that."""
    pending = []
    for node in variables.own_nodes(*lookup.source.body):
        match node:
            case ast.Assign(targets, value):
                pending += [(target, value, False) for target in targets]
            case ast.For(target, ast.Call(ast.Name("zip"), values)):
                pending.append((target, ast.Tuple(values, ast.Load()), True))
            case ast.For(target, value):
                pending.append((target, value, True))
    while pending:
        match pending.pop():
            case ast.Tuple(targets), ast.Tuple(values), is_item:
                pending += [(*pair, is_item) for pair in zip(targets, values, strict=False)]
            case target, value, is_item:
                yield target, value, is_item or isinstance(target, ast.Tuple)
