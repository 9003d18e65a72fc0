"""Rewrites a function so that a `running.Runner` does whatever might read an active value.

Its statements stay as they are, so loops, branches, exceptions and returns are Python's own.
"""

from __future__ import annotations

import ast
import inspect
import types
from typing import Any

import numpy as np

from weavepy.compiler.autodiff.tape import callees
from weavepy.compiler.autodiff.tape.formulas import Formula, Site
from weavepy.compiler.capture import ABSENT, kinds
from weavepy.compiler.syntax import trees, variables
from weavepy.compiler.syntax.newer import global_or_builtin
from weavepy.compiler.syntax.source import NoSource, Source

RUNNER, SITES = ".runner", ".sites"  # the variables that the new function has in its closure
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq)
_TAKING_APART = (ast.MatchClass, ast.MatchSequence, ast.MatchMapping)
_NEVER_VIEWS = ("sum", "mean", "where", "dot", "clip")


class Rewritten:
    def __init__(self, source: Source, namespace: dict[str, Any]) -> None:
        self._source, self._namespace = source, namespace
        self._sites: list[Site] = []
        self._assumed: dict[str, Any] = {}  # the globals that were taken to be libraries'
        self._callees: dict[ast.AST, Any] = {}
        nodes = list(variables.own_nodes(*source.body))
        if any(isinstance(x, ast.ClassDef) for x in nodes):
            raise NoSource("it defines a class")
        targets = (x.target for x in nodes if isinstance(x, ast.comprehension))
        self._locals = source.variables | source.global_names | variables.writes(*targets)
        self._counters = self._counters_among(nodes)
        body = self._any(source.body)
        free = [*source.code.co_freevars, RUNNER, SITES]
        self._code = trees.code_of(source.code, source.arguments, body, free, source.global_names)
        self._cell = types.CellType(self._sites)

    def is_current(self) -> bool:
        return all(self._global(name) is value for name, value in self._assumed.items())

    def bound(self, function: Any, runner: types.CellType) -> Any:
        cells = {**trees.cells_of(function), RUNNER: runner, SITES: self._cell}
        made = trees.function_of(self._code, self._namespace, cells)
        made.__defaults__, made.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        return made

    # ---- What is known beforehand ----

    def _global(self, name: str) -> Any:
        return global_or_builtin(self._namespace, name, ABSENT)

    def _library_value(self, node: ast.AST) -> Any:
        """A library's module or function under a global name, or anything in such a module."""
        match node:
            case ast.Name(name) if name not in self._locals:
                value = self._global(name)
                is_module = inspect.ismodule(value) and kinds.is_library(value)
                is_function = callable(value) and callees.is_differentiable(value)
                if is_module or is_function or value is range:
                    return self._assumed.setdefault(name, value)
            case ast.Attribute(owner, name) if inspect.ismodule(
                found := self._library_value(owner)
            ):
                return getattr(found, name, ABSENT)
        return ABSENT

    def _counters_among(self, nodes: list[ast.AST]) -> set[str]:
        """The variables that nothing but loops over ranges assigns to."""
        heads = {
            x.target
            for x in nodes
            if isinstance(x, ast.For) and isinstance(x.iter, ast.Call)
            if self._library_value(x.iter.func) is range
        }
        blank: dict[ast.AST, Any] = {x: ast.Constant(None) for x in heads}
        others = variables.writes(*(trees.replaced(x, blank) for x in self._source.body))
        others = others.union(variables.parameter_names(self._source.arguments))
        return set(variables.writes(*heads) - others - self._source.shared) & self._source.variables

    def _is_constant(self, node: ast.AST, counters: bool = False) -> bool:
        match node:
            case ast.Name(name):
                return counters and name in self._counters
            case ast.BinOp(left, _, right):
                return self._is_constant(left, counters) and self._is_constant(right, counters)
            case ast.UnaryOp(_, operand):
                return self._is_constant(operand, counters)
            case ast.Tuple(items):
                return all(self._is_constant(x, counters) for x in items)
        return isinstance(node, ast.Constant)

    def _operands(self, node: ast.AST) -> list[ast.expr] | None:
        """In their order, if it is an operation that a formula may have."""
        match node:
            case ast.BinOp(left, _, right):
                return [left, right]
            case ast.Compare(left, [op], [right]) if isinstance(op, _ORDERINGS):
                return [left, right]
            case ast.UnaryOp(op, operand) if not isinstance(op, ast.Not):
                return [operand]
            case ast.Call(function, args, keywords):
                names = [str(x.arg) for x in keywords if x.arg]
                if len(names) == len(keywords) and not any(map(_is_starred, args)):
                    parts = [*args, *(x.value for x in keywords)]
                    return self._call_operands(node, function, parts, names)
        return None

    def _call_operands(
        self, node: ast.Call, function: ast.expr, parts: list[ast.expr], names: list[str]
    ) -> list[ast.expr] | None:
        callee, count = self._library_value(function), len(node.args)
        if callee is ABSENT:
            if (
                not isinstance(function, ast.Attribute)
                or function.attr not in callees.FORMULA_METHODS
            ):
                return None
            twin = getattr(np, function.attr, None)
            writes = callees.target_of(twin, count + 1, names) is not None
            return None if writes else [function.value, *parts]
        self._callees[node] = callee
        if callees.fits_in_formula(callee, count, names, all(map(self._is_constant, parts[1:]))):
            return parts
        is_join = getattr(callee, "__name__", "") in callees.JOINERS and count == 1
        if is_join and callees.is_differentiable(callee) and "out" not in names:
            return [*_items(parts[0]), *parts[1:]] if _is_display(parts[0]) else None
        return None

    def _has_effects(self, node: ast.AST) -> bool:
        return any(
            isinstance(x, ast.NamedExpr | ast.Yield | ast.YieldFrom)
            or (isinstance(x, ast.Call) and self._operands(x) is None)
            for x in ast.walk(node)
        )

    # ---- Formulas ----

    def _formula(self, root: ast.expr) -> tuple[Formula, list[ast.expr]]:
        """With its operands, which are all evaluated before any of its operations."""
        operands: list[ast.expr] = []
        numbers: dict[str, int] = {}
        named: dict[str, Any] = {}
        operations = 0

        def operand(node: ast.expr) -> ast.expr:
            if self._has_effects(node):
                numbers.clear()
            number = len(operands)
            if isinstance(node, ast.Name):
                number = numbers.setdefault(node.id, number)
            if number == len(operands):
                operands.append(self._any(node))
            return trees.load(f"a{number}", node)

        def inside(node: ast.expr) -> ast.expr:
            nonlocal operations
            if self._is_constant(node):
                return node
            if (parts := self._operands(node)) is None:
                return operand(node)
            operations += 1
            new: dict[ast.AST, Any] = {}
            for at, part in enumerate(parts):
                is_early = any(map(self._has_effects, parts[at + 1 :]))
                is_whole = is_early and not self._is_constant(part)
                new[part] = operand(part) if is_whole else inside(part)
            if isinstance(node, ast.Call) and node in self._callees:
                new[node.func] = trees.load(f"f{len(named)}", node.func)
                named[f"f{len(named)}"] = self._callees[node]
            return trees.replaced(node, new)

        body = trees.quote("return x", root, x=inside(root))
        formula = Formula(self._source.code, root, body, len(operands), named)
        name = getattr(getattr(root, "func", None), "attr", "")
        is_new = isinstance(root, ast.BinOp) or isinstance(self._callees.get(root), np.ufunc)
        formula.is_worth_fusing = operations > 1 and (is_new or name in _NEVER_VIEWS)
        return formula, operands

    def _hook(self, name: str, at: Any, *args: Any, site: Site | None = None) -> ast.Call:
        self._sites.append(site or Site(self._source.code, at))
        parts = {"runner": RUNNER, "sites": SITES, "at_": len(self._sites) - 1, "args": list(args)}
        call = trees.expression(f"runner.{name}(sites[at_], args)", at, **parts)
        assert isinstance(call, ast.Call)
        return call

    # ---- All else ----

    def _any(self, node: Any) -> Any:
        if isinstance(node, list):
            made = map(self._any, node)
            return [x for item in made for x in (item if isinstance(item, list) else [item])]
        if not isinstance(node, ast.AST):
            return node
        found = self._expression(node) if isinstance(node, ast.expr) else self._other(node)
        return found or self._with_children(node)

    def _with_children(self, node: Any, **done: Any) -> Any:
        fields = {name: self._any(x) for name, x in ast.iter_fields(node) if name not in done}
        return trees.changed(node, **fields, **done)

    def _expression(self, node: ast.expr) -> ast.expr | None:
        if self._is_constant(node, counters=True) or self._library_value(node) is not ABSENT:
            return node
        if not isinstance(node, ast.Compare) and self._operands(node) is not None:
            formula, operands = self._formula(node)
            return self._hook("apply", node, *operands, site=formula)
        match node:
            case ast.Call(function, args, keywords):
                call = self._hook("call", node, self._any(function), *self._any(args))
                return trees.changed(call, keywords=self._any(keywords))
            case ast.Subscript(owner, key, ast.Load()):
                return self._hook("load", node, self._any(owner), self._any(key))
            case ast.Subscript(owner, key, ast.Store()):
                place = self._hook("items_of", node, self._any(owner))
                return trees.changed(node, value=place, slice=self._any(key))
            case ast.Attribute(owner, name, ast.Load()):
                return self._hook("attribute", node, self._any(owner), _constant(name, node))
            case ast.Attribute(owner, name, ast.Store()):
                place = self._hook("attributes_of", node, self._any(owner))
                new = ast.Subscript(place, _constant(name, node), ast.Store())
                return ast.copy_location(new, node)
            case ast.Starred(value, ast.Load()) | ast.YieldFrom(value):
                return trees.changed(node, value=self._hook("iterate", node, self._any(value)))
            case ast.JoinedStr():
                return self._f_string(node)
            case ast.Lambda(arguments):
                return trees.changed(node, args=self._any(arguments))
        return None

    def _f_string(self, node: ast.JoinedStr) -> ast.expr:
        """Each field is formatted in its turn, and the runner joins the pieces."""
        pieces: list[ast.expr] = []
        for x in node.values:
            if isinstance(x, ast.FormattedValue):
                style = self._any(x.format_spec) or _constant("", node)
                x = self._hook(
                    "show", node, self._any(x.value), _constant(x.conversion, node), style
                )
            pieces.append(x)
        return self._hook("text", node, *pieces)

    def _other(self, node: ast.AST) -> Any:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():  # It is rewritten when it is called.
                return self._with_children(node, body=node.body, returns=node.returns)
            case ast.arg() | ast.pattern():
                return node
            case ast.Assign([ast.Subscript(owner, key)], value):
                call = self._hook("store", node, *self._any([value, owner, key]))
                return ast.copy_location(ast.Expr(call), node)
            case ast.Assign(targets, value) if any(map(_is_display, targets)):
                return self._unpacking(node, targets, value)
            case ast.Match(subject, cases):
                patterns = [x for case in cases for x in ast.walk(case.pattern)]
                if not any(isinstance(x, _TAKING_APART) for x in patterns):
                    return None
                names = tuple(name for x in patterns for name in getattr(x, "kwd_attrs", ()))
                subject = self._hook("subject", subject, self._any(subject), _constant(names, node))
                return self._with_children(node, subject=subject)
            case ast.AugAssign():
                return self._update(node)
            case ast.For(target, items) | ast.comprehension(target, items):
                pattern = [_pattern(target)] if _is_display(target) else []
                items = self._hook("iterate", items, self._any(items), *pattern)
                return self._with_children(node, iter=items)
            case ast.withitem(manager, target):
                pattern = [_pattern(target)] if target and _is_display(target) else []
                manager = self._hook("manage", manager, self._any(manager), *pattern)
                return self._with_children(node, context_expr=manager)
        return None

    def _unpacking(self, node: ast.stmt, targets: list[ast.expr], value: ast.expr) -> Any:
        is_flat = _is_display(value) and not any(
            _is_display(x) for target in targets for x in list(ast.walk(target))[1:]
        )
        if is_flat:
            return self._with_children(node)
        name = trees.hidden_name()
        statements = trees.quote("a = b", node, a=name, b=self._any(value))
        for target in targets:
            value = trees.load(name, node)
            if _is_display(target):
                value = self._hook("unpack", node, value, _pattern(target))
            statements += trees.quote("a = b", node, a=self._any(target), b=value)
        return statements

    def _update(self, node: ast.AugAssign) -> list[ast.stmt]:
        old, owner, key = (trees.hidden_name() for _ in range(3))
        left = trees.load(getattr(node.target, "id", old), node)
        root = ast.copy_location(ast.BinOp(left, node.op, node.value), node)
        formula, operands = self._formula(root)
        formula.is_update = True
        update = self._hook("update", node, *operands, site=formula)
        place = trees.load(owner, node), trees.load(key, node)
        match node.target:
            case ast.Subscript(value, index):
                get = self._hook("load", node, *place)
                put = self._hook("update_item", node, *place, *operands, site=formula)
            case ast.Attribute(value, name):
                index, get = _constant(name, node), self._hook("attribute", node, *place)
                put = self._hook("assign", node, update, *place)
            case _:
                return trees.quote("a = b", node, a=left.id, b=update)
        parts = {"value": self._any(value), "index": self._any(index), "get": get, "put": put}
        text = "owner = value\nkey = index\nold = get\nput"
        return trees.quote(text, node, owner=owner, key=key, old=old, **parts)


def _constant(value: Any, at: ast.AST) -> ast.expr:
    return ast.copy_location(ast.Constant(value), at)


def _is_starred(node: ast.AST) -> bool:
    return isinstance(node, ast.Starred)


def _is_display(node: ast.AST) -> bool:
    if not isinstance(node, ast.Tuple | ast.List):
        return False
    return isinstance(node.ctx, ast.Store) or not any(map(_is_starred, node.elts))


def _items(node: Any) -> list[ast.expr]:
    return [x for item in node.elts for x in _items(item)] if _is_display(node) else [node]


def _pattern(target: ast.expr) -> ast.expr:
    """Nested as the target is, with None for what is assigned to and ... for what is starred."""

    def shape(node: Any) -> Any:
        return (
            tuple(map(shape, node.elts))
            if _is_display(node)
            else (_is_starred(node) and ...) or None
        )

    return _constant(shape(target), target)
