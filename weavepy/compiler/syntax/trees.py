"""Makes syntax trees and functions of them. No tree is ever changed in place."""

from __future__ import annotations
import __future__

import ast
import functools
import itertools
import types
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

Tree = TypeVar("Tree", bound=ast.AST)
Statements = Sequence[ast.stmt]
Cells = Mapping[str, types.CellType]

_serials = itertools.count()


def hidden_name(lasting: bool = False) -> str:
    """One that no program can spell. Unless it is `lasting`, each value is used only once."""
    return f".{'w' if lasting else 'v'}{next(_serials)}"


def is_used_once(name: str) -> bool:
    return name.startswith(".v")


def is_hidden(name: str) -> bool:
    return name.startswith(".")


def excerpt(node: ast.AST) -> str:
    """The start of its first line, for a message."""
    line = ast.unparse(node).partition("\n")[0]
    return line if len(line) <= 40 else f"{line[:37]}..."


def load(name: str, at: ast.AST) -> ast.Name:
    return ast.copy_location(ast.Name(name, ast.Load()), at)


def names_tuple(names: Iterable[str], at: ast.AST, stored: bool = False) -> ast.Tuple:
    context = ast.Store() if stored else ast.Load()
    items: list[ast.expr] = [ast.copy_location(ast.Name(name, context), at) for name in names]
    return ast.copy_location(ast.Tuple(items, context), at)


@functools.cache
def _parsed(text: str) -> list[ast.stmt]:
    return ast.parse(text).body


def quote(text: str, at: ast.AST, **parts: Any) -> list[ast.stmt]:
    """The statements of `text` at the place of `at`, with parts in place of their names.

    A part is another name, an int, an expression, or a list of statements or of arguments.
    """

    def fill(node: Any) -> Any:
        if isinstance(node, list):
            filled = map(fill, node)
            return [x for item in filled for x in (item if isinstance(item, list) else [item])]
        if not isinstance(node, ast.AST):
            return node
        match node:
            case ast.Expr(ast.Name(name)) if isinstance(parts.get(name), list):
                return parts[name] or ast.copy_location(ast.Pass(), at)
            case ast.Name(name) if type(parts.get(name)) is str:
                return ast.copy_location(ast.Name(parts[name], node.ctx), at)
            case ast.Name(name) if type(parts.get(name)) is int:
                return ast.copy_location(ast.Constant(parts[name]), at)
            case ast.Name(name) if name in parts:
                return parts[name]
        made = type(node)(**{name: fill(value) for name, value in ast.iter_fields(node)})
        return ast.copy_location(made, at)

    statements: list[ast.stmt] = fill(_parsed(text))
    return statements


def expression(text: str, at: ast.AST, **parts: Any) -> ast.expr:
    (statement,) = quote(text, at, **parts)
    assert isinstance(statement, ast.Expr)
    return statement.value


def changed(node: Tree, **fields: Any) -> Tree:
    return ast.copy_location(type(node)(**{**dict(ast.iter_fields(node)), **fields}), node)


def replaced(node: Tree, new: Mapping[Any, Any]) -> Tree:
    """With other nodes in place of some. What holds none of those stays the very same."""

    def visit(part: Any) -> Any:
        if isinstance(part, list):
            items = list(map(visit, part))
            return part if all(a is b for a, b in zip(items, part, strict=True)) else items
        if not isinstance(part, ast.AST):
            return part
        if part in new:
            return new[part]
        fields = {name: visit(value) for name, value in ast.iter_fields(part)}
        is_same = all(value is getattr(part, name) for name, value in fields.items())
        return part if is_same else changed(part, **fields)

    result: Tree = visit(node)
    return result


def parameters(names: Iterable[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def code_of(
    model: types.CodeType,
    arguments: ast.arguments,
    body: Statements,
    free: Collection[str] = (),
    global_names: Collection[str] = (),
) -> types.CodeType:
    """A function that passes for `model` in tracebacks. Its `free` variables are in cells."""
    line = model.co_firstlineno
    at = ast.Pass(lineno=line, col_offset=0, end_lineno=line, end_col_offset=0)
    declared: list[ast.stmt] = [ast.Nonlocal(sorted(free))] if free else []
    declared += [ast.Global(sorted(global_names))] if global_names else []
    # The qualified name of a global function is its name, and begins those of what it defines.
    name = hidden_name() if model.co_qualname in free else model.co_qualname
    (blank,) = quote("def f(): pass", at)
    function = changed(blank, name=name, args=arguments, body=[*declared, *body])
    maker = changed(blank, args=parameters(free), body=[ast.Global([name]), function])
    module = ast.fix_missing_locations(ast.Module([maker], []))
    flags = model.co_flags & __future__.annotations.compiler_flag
    code: types.CodeType = compile(module, model.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(2):
        code = [x for x in code.co_consts if isinstance(x, types.CodeType)][-1]
    return code.replace(co_name=model.co_name, co_qualname=model.co_qualname)


def function_of(code: types.CodeType, namespace: dict[str, Any], cells: Cells) -> Any:
    closure = tuple([cells[name] for name in code.co_freevars])
    return types.FunctionType(code, namespace, None, None, closure)


def cells_of(function: Any) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def with_boxed_returns(statements: Statements) -> list[ast.stmt]:
    """Each `return` gives its value in a tuple, to tell it from the end of the statements."""

    def returns(node: ast.AST) -> Iterable[ast.Return]:
        if isinstance(node, ast.Return):
            yield node
        elif not isinstance(node, ast.expr | ast.FunctionDef | ast.AsyncFunctionDef):
            for child in ast.iter_child_nodes(node):
                yield from returns(child)

    def boxed(node: ast.Return) -> ast.stmt:
        return quote("return (x,)", node, x=node.value or expression("None", node))[0]

    return [replaced(x, {node: boxed(node) for node in returns(x)}) for x in statements]
