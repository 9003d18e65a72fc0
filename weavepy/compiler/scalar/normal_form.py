"""Rewrites statements so that each can make all its checks before it has any effect."""

from __future__ import annotations

import ast

from weavepy.compiler.syntax import trees
from weavepy.compiler.syntax.trees import Statements, quote


def normalised(statements: Statements) -> list[ast.stmt]:
    return [new for statement in statements for new in _normalised(statement)]


def _normalised(node: ast.stmt) -> list[ast.stmt]:
    match node:
        case ast.Assign([ast.Tuple(items) | ast.List(items) as target], value) if not is_names(
            target
        ):
            names = [trees.hidden_name() for _ in items]
            first = quote("a = b", node, a=trees.names_tuple(names, node, stored=True), b=value)
            if any(isinstance(item, ast.Starred) for item in items):
                return [node]
            pairs = zip(items, names, strict=True)
            return first + normalised([quote("a = b", node, a=a, b=b)[0] for a, b in pairs])
        case ast.Assign([_, _, *_] as targets, value):
            name = trees.hidden_name()
            others = [quote("a = b", node, a=target, b=name)[0] for target in targets]
            return quote("a = b", node, a=name, b=value) + normalised(others)
        case ast.While(test, body, []):
            text = "while True:\n if not test: break\n body"
            return quote(text, node, test=test, body=normalised(body))
        case ast.If() | ast.For():
            return [trees.changed(node, body=normalised(node.body), orelse=normalised(node.orelse))]
    return [node]


def is_names(target: ast.expr) -> bool:
    if isinstance(target, ast.Tuple | ast.List):
        return all(map(is_names, target.elts))
    return isinstance(target, ast.Name)
