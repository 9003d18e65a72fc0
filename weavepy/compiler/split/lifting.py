"""Moves parts of an expression into statements of their own, keeping the order of their effects."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from weavepy.compiler.syntax import trees, variables

_WORK = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.AugAssign, ast.Subscript)


def has_work(node: ast.AST) -> bool:
    return any(isinstance(x, _WORK) for x in variables.own_nodes(node))


def operands_of(node: ast.AST) -> list[ast.expr]:
    """Those that are always evaluated, and before anything else of it, in their order."""
    match node:
        case ast.Call(function, args, keywords):
            first = function.value if isinstance(function, ast.Attribute) else function
            parts = [first, *args, *(x.value if x.arg else ast.Starred(x.value) for x in keywords)]
        case ast.BinOp(left, _, right) | ast.Subscript(left, right):
            parts = [left, right]
        case ast.Compare(left, _, others):
            parts = [left, others[0]]
        case ast.UnaryOp(_, value) | ast.Attribute(value) | ast.BoolOp(_, [value, *_]):
            parts = [value]
        case ast.IfExp(value) | ast.If(value) | ast.Return(value) | ast.Expr(value):
            parts = [value] if value else []
        case ast.Assign(_, value) | ast.AugAssign(_, _, value):
            parts = [value]
        case ast.Tuple(items) | ast.List(items):
            parts = items
        case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
            parts = values
        case _:
            parts = []
    stops = (at for at, x in enumerate(parts) if isinstance(x, ast.Starred) or _holds_slice(x))
    return parts[: next(stops, None)]


def _holds_slice(node: ast.expr) -> bool:
    return any(isinstance(x, ast.Slice) for x in (node, *getattr(node, "elts", ())))


def path_to(statement: ast.stmt, node: ast.AST) -> list[ast.AST]:
    """From the statement to the innermost part around `node` that can be lifted."""
    path: list[ast.AST] = [statement]
    while inner := [x for x in operands_of(path[-1]) if any(y is node for y in ast.walk(x))]:
        path.append(inner[0])
    return path


def lifted(statement: ast.stmt, parts: Sequence[ast.expr]) -> list[ast.stmt]:
    """An assignment to a new variable for each part, and then the statement that uses those."""
    names = {part: trees.hidden_name() for part in parts}
    uses: dict[ast.AST, Any] = {part: trees.load(name, part) for part, name in names.items()}
    made = [trees.quote("a = b", part, a=name, b=part)[0] for part, name in names.items()]
    return [*made, trees.replaced(statement, uses)]


def with_head_lifted(statement: ast.stmt) -> list[ast.stmt]:
    """What a `return` gives or an `if` tests can then be fused with the statements before it."""
    if not isinstance(statement, ast.Return | ast.If) or not (heads := operands_of(statement)):
        return [statement]
    head = heads[0]
    while isinstance(statement, ast.If) and (isinstance(head, ast.BoolOp) or _is_negation(head)):
        head = operands_of(head)[0]
    return lifted(statement, [head] if has_work(head) else [])


def _is_negation(node: ast.expr) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)


def isolated(
    path: list[ast.AST], is_gentle: Callable[[ast.AST], bool], is_steady: Callable[[ast.expr], bool]
) -> tuple[list[ast.stmt], ast.stmt]:
    """New statements, and that one among them which does the end of the path and little else.

    Two parts that are *gentle* may change places. A *steady* one is the same whenever it is read.
    """
    statement, node = path[0], path[-1]
    assert isinstance(statement, ast.stmt)
    if isinstance(statement, ast.AugAssign) and not (
        is_steady(statement.target) or is_gentle(statement)
    ):
        return [statement], statement
    if (
        len(path) == 1
        and _only_names(statement)
        and all(map(is_steady, getattr(statement, "targets", ())))
    ):
        return [statement], statement
    is_whole = len(path) == 1 or (len(path) == 2 and _only_names(statement))
    if is_whole:
        operands = operands_of(node)
        last = max((at for at, x in enumerate(operands) if has_work(x)), default=-1)
        is_free = all(map(is_gentle, operands))
        parts = [x for x in operands[: last + 1] if has_work(x) or not (is_free or is_steady(x))]
        return (statements := lifted(statement, parts)), statements[-1]
    earlier: list[ast.expr] = []
    for outer, inner in itertools.pairwise(path):
        operands = operands_of(outer)
        earlier += [x for x in operands[: operands.index(inner)] if not is_steady(x)]  # type: ignore[arg-type]
    assert isinstance(node, ast.expr)
    *before, own, rest = lifted(
        statement, [node] if all(map(is_gentle, [*earlier, node])) else [*earlier, node]
    )
    statements, python = isolated([own, node], is_gentle, is_steady)
    return [*before, *statements, rest], python


def _only_names(statement: ast.stmt) -> bool:
    """Whether it does nothing with its value but keep it in variables."""
    if isinstance(statement, ast.Assign):
        parts = (x for target in statement.targets for x in ast.walk(target))
        return not any(isinstance(x, ast.Subscript | ast.Attribute) for x in parts)
    return isinstance(statement, ast.Expr)


def as_loops(statement: ast.stmt) -> list[ast.stmt] | None:
    """For one that keeps a list comprehension in a variable: loops that append its items."""
    comprehension = getattr(statement, "value", None)
    if not (isinstance(comprehension, ast.ListComp) and _only_names(statement)):
        return None
    scopes = (ast.Lambda, ast.NamedExpr, *variables.COMPREHENSIONS)
    if any(isinstance(x, scopes) and x is not comprehension for x in ast.walk(comprehension)):
        return None
    names = {
        x: trees.hidden_name(lasting=True)
        for x in variables.writes(*(x.target for x in comprehension.generators))
    }
    outside = set(ast.walk(comprehension.generators[0].iter))
    own = (x for x in ast.walk(comprehension) if isinstance(x, ast.Name) and x not in outside)
    renamed = trees.replaced(
        comprehension, {x: trees.changed(x, id=names[x.id]) for x in own if x.id in names}
    )
    items = trees.hidden_name(lasting=True)
    body = trees.quote("a.append(b)", renamed.elt, a=items, b=renamed.elt)
    for clause in reversed(renamed.generators):
        for test in reversed(clause.ifs):
            body = trees.quote("if test: body", test, test=test, body=body)
        body = trees.quote(
            "for a in b: body", comprehension, a=clause.target, b=clause.iter, body=body
        )
    last = trees.changed(statement, value=trees.load(items, comprehension))
    return [*trees.quote("a = []", comprehension, a=items), *body, last]
