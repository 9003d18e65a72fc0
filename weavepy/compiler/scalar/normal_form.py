"""Rewrites statements so that each can make all its checks before it has any effect."""

from __future__ import annotations

import ast

from weavepy.compiler.syntax import trees
from weavepy.compiler.syntax.trees import Statements, quote


def normalised(statements: Statements) -> list[ast.stmt]:
    return [new for statement in statements for new in _normalised(statement)]


def _normalised(node: ast.stmt) -> list[ast.stmt]:
    if isinstance(first := _first_evaluated(node), ast.NamedExpr):
        rest = trees.replaced(node, {first: trees.load(first.target.id, first)})
        return normalised([*quote("a = b", first, a=first.target, b=first.value), rest])
    match node:
        case ast.Assign([ast.Tuple(items) | ast.List(items) as target], value) if not is_names(
            target
        ):
            names = [trees.hidden_name() for _ in items]
            unpack = quote("a = b", node, a=trees.names_tuple(names, node, stored=True), b=value)
            if any(isinstance(item, ast.Starred) for item in items):
                return [node]
            pairs = zip(items, names, strict=True)
            return unpack + normalised([quote("a = b", node, a=a, b=b)[0] for a, b in pairs])
        case ast.Assign([_, _, *_] as targets, value):
            name = trees.hidden_name()
            others = [quote("a = b", node, a=target, b=name)[0] for target in targets]
            return quote("a = b", node, a=name, b=value) + normalised(others)
        case ast.While(test, body, []):
            body = normalised([*quote("if not test: break", node, test=test), *body])
            return quote("while True: body", node, body=body)
        case ast.If() | ast.For():
            return [trees.changed(node, body=normalised(node.body), orelse=normalised(node.orelse))]
    return [node]


def is_names(target: ast.expr) -> bool:
    if isinstance(target, ast.Tuple | ast.List):
        return all(map(is_names, target.elts))
    return isinstance(target, ast.Name)


def _first_evaluated(node: ast.AST) -> ast.AST:
    match node:
        case ast.If(first) | ast.Assign(_, first) | ast.UnaryOp(_, first):
            return _first_evaluated(first)
        case ast.BinOp(first) | ast.Compare(first) | ast.BoolOp(_, [first, *_]):
            return _first_evaluated(first)
    return node
