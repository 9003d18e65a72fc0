"""Makes the next items of a block, from the values that its first pending statement finds."""

from __future__ import annotations

import ast
import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from weavepy.compiler.capture import bytecode
from weavepy.compiler.split import lazy_lines, lifting
from weavepy.compiler.split.blocks import (
    Block,
    Compilers,
    Compound,
    Kernel,
    Plain,
    Refusal,
    Region,
    blocks_in,
)
from weavepy.compiler.split.lookup import UNKNOWN, Lookup, is_code, is_for_regions
from weavepy.compiler.syntax import trees, variables
from weavepy.compiler.syntax.variables import After
from weavepy.compiler.trace.unrolling import MOST_TRIPS

StandIns = Callable[[ast.stmt, Lookup], list[tuple[ast.expr, Any]]]
_SIMPLE = (ast.Assign, ast.AugAssign, ast.Expr, ast.Pass)
_IDLE = (ast.Return, ast.Break, ast.Continue, ast.Delete, ast.FunctionDef, ast.Raise)


class Obstacle(Exception):
    """A part of a statement that has to run in Python."""

    def __init__(self, node: ast.AST, reason: str) -> None:
        self.node, self.reason = node, reason


class Decider:
    def __init__(
        self, block: Block, lookup: Lookup, wider: Lookup, compilers: Compilers, stand_ins: StandIns
    ) -> None:
        """`wider` also knows the variables that only the enclosing blocks use."""
        self._block, self._lookup, self._wider = block, lookup, wider
        self._compilers, self._stand_ins = compilers, stand_ins
        self._hoisted: dict[ast.AST, Any] = {}

    def decide(self) -> None:
        """Takes at least one statement from those that are pending."""
        block, count = self._block, len(self._block.items)
        while len(block.items) == count:
            first = block.pending[0]
            if blocks_in(first):
                self._compound(first)
            elif isinstance(first, _IDLE):
                self._add(1, Plain(first))
            elif (reason := block.python.get(first, block.reason)) or first in block.python:
                lazy_lines.warn_of_gathering(first, self._lookup)
                stand_ins = () if block.reason else self._stand_ins(first, self._lookup)
                self._add(1, Plain(first, reason, stand_ins))
            else:
                try:
                    self._longest_region()
                except Obstacle as obstacle:
                    self._isolate(first, obstacle)

    def _add(self, count: int, *items: Any) -> None:
        self._block.items, self._block.pending = (
            [*self._block.items, *items],
            self._block.pending[count:],
        )

    def _isolate(self, statement: ast.stmt, obstacle: Obstacle) -> None:
        lookup, block = self._lookup, self._block
        lazy_lines.refuse_lost_writes(
            statement, self._wider, block.live_after(1).end, block.sharing
        )
        path = lifting.path_to(statement, obstacle.node)
        statements, python = lifting.isolated(path, lookup.is_gentle, lookup.is_steady)
        if (loops := lifting.as_loops(python)) is not None:
            at = statements.index(python)
            statements[at : at + 1] = loops
            block.python[loops[0]] = block.python[loops[-1]] = ""
        else:
            block.python[python] = obstacle.reason
        block.pending = statements + block.pending[1:]

    # ---- Loops ----

    def _compound(self, statement: ast.stmt) -> None:
        block, after = self._block, self._block.live_after(1)
        reason = block.no_kernels.get(statement, block.reason)
        if isinstance(statement, variables.Loop) and not reason:
            try:
                return self._add(1, self._kernel(statement, after))
            except Refusal as refusal:
                reason = refusal.reason
        if not block.reason and self._is_short(statement):
            with contextlib.suppress(Obstacle):
                self._check(statement)
                if isinstance((items := self._items_for([statement]))[0], Region):
                    return self._add(1, *items)
        return self._add(1, Compound(statement, block, after, reason))

    def _kernel(self, loop: ast.stmt, after: After) -> Kernel:
        lookup, block = self._lookup, self._block
        names = sorted(filter(lookup.is_variable, variables.live_before([loop], After())))
        inputs = {name: lookup.variable(name) for name in names}
        outputs = sorted(variables.writes(loop) & after.end)
        site = self._compilers.loop(lookup.source, lookup.namespace, loop, inputs, outputs)
        otherwise = Block([loop], after, block.varying, block.in_loop)
        otherwise.no_kernels[loop] = "its arrays are large"
        unbound = frozenset(name for name in names if inputs[name] is UNKNOWN)
        return Kernel(site, loop, names, unbound, outputs, otherwise)

    def _is_short(self, loop: ast.stmt) -> bool:
        """Whether it is a `for` of a few trips, always the same. Unrolled, those can fuse."""
        if not isinstance(loop, ast.For) or loop.orelse:
            return False
        match loop.iter:
            case ast.Tuple(items) | ast.List(items):
                is_few = len(items) <= MOST_TRIPS
            case ast.Call(function, bounds, []) if self._lookup.value(function) is range:
                numbers = list(map(self._lookup.value, bounds))
                is_few = all(type(x) is int and abs(x) <= MOST_TRIPS for x in numbers)
                is_few &= variables.reads(*bounds).isdisjoint(self._block.varying)
            case _:
                is_few = False
        return is_few and all(isinstance(x, _SIMPLE) or self._is_short(x) for x in loop.body)

    # ---- Regions ----

    def _longest_region(self) -> None:
        statements = self._candidates()
        while True:
            try:
                self._add(len(statements), *self._items_for(statements))
                return
            except Obstacle as obstacle:
                at = next(at for at, x in enumerate(statements) if obstacle.node in ast.walk(x))
                if len(statements) == 1:
                    raise
                statements = statements[: max(at, 1)]

    def _candidates(self) -> list[ast.stmt]:
        """As many statements as have no obstacle that shows without tracing."""
        found: list[ast.stmt] = []
        try:
            for statement in itertools.takewhile(
                lambda x: x not in self._block.python, self._block.pending
            ):
                self._check(statement)
                found.append(statement)
                self._lookup.stale |= variables.writes(statement)
                if _stores(statement, ast.Attribute):  # What is reached through it may change.
                    self._lookup.stale |= variables.reads(*_stores(statement, ast.Attribute))
        except Obstacle:
            if not found:
                raise
        finally:
            self._lookup.stale = variables.NONE
        return found

    def _check(self, statement: ast.stmt) -> None:
        lookup, source = self._lookup, self._lookup.source
        nodes = list(ast.walk(statement))
        is_taken = isinstance(statement, _SIMPLE) or (
            statement is self._block.pending[0] and self._is_short(statement)
        )
        if not is_taken or any(isinstance(x, ast.NamedExpr) for x in nodes):
            raise Obstacle(statement, "it is not traced")
        if names := variables.writes(statement) & source.global_names:
            raise Obstacle(statement, f"it assigns to the global `{min(names)}`")
        if lookup.stale & source.shared and not lookup.is_gentle(statement):
            raise Obstacle(statement, "a closure may read what has just been assigned")
        inputs = variables.reads(statement) - (
            variables.writes(statement) if blocks_in(statement) else variables.NONE
        )
        self._check_parts(statement, statement, inputs)

    def _check_parts(self, node: ast.AST, user: ast.AST, inputs: variables.Names) -> None:
        """`user` is the innermost operation around the node."""
        is_path = isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
        is_read = is_path and isinstance(getattr(node, "ctx", None), ast.Load)
        is_known = (
            is_path
            and variables.reads(node) <= inputs
            and (is_read or isinstance(user, ast.AugAssign))
        )
        value = self._lookup.value(node) if is_known else UNKNOWN
        if (
            isinstance(node, ast.Attribute | ast.Subscript)
            and variables.reads(node.value) <= inputs
        ):
            owner = self._lookup.value(node.value)
            if type(owner) is dict and not (is_read and isinstance(node, ast.Subscript)):
                raise Obstacle(user if is_read else node, f"`{ast.unparse(node.value)}` is a dict")
        if value is not UNKNOWN and not is_for_regions(value):
            raise Obstacle(user, f"{_shown(node)} is a {type(value).__name__}")
        if value is not UNKNOWN and is_read and isinstance(node, ast.Subscript):
            self._hoisted[node] = value  # So the container's length does not matter.
            return
        for child in ast.iter_child_nodes(node):
            is_callee = isinstance(node, ast.Attribute) and isinstance(user, ast.Call)
            self._check_parts(child, user if is_callee else node, inputs)

    def _items_for(self, statements: list[ast.stmt]) -> list[Any]:
        lookup, block = self._lookup, self._block
        nodes = (x for statement in statements for x in ast.walk(statement))
        hoisted = {x: trees.hidden_name() for x in nodes if x in self._hoisted}
        uses: dict[ast.AST, Any] = {x: trees.load(name, x) for x, name in hoisted.items()}
        body = [trees.replaced(statement, uses) for statement in statements]
        inputs: dict[str, tuple[Any, Any]] = {
            name: (x, self._hoisted[x]) for x, name in hoisted.items()
        }
        for name in sorted(variables.live_before(body, After()) - inputs.keys()):
            value = lookup.variable(name)
            if value is UNKNOWN:
                raise Obstacle(
                    _first_with(name, statements, variables.reads), f"`{name}` has no value"
                )
            if lookup.is_variable(name) or not is_code(value):
                inputs[name] = trees.load(name, statements[0]), value
        values = [value for _, value in inputs.values()]
        has_calls = any(isinstance(x, ast.Call) for statement in body for x in ast.walk(statement))
        if not has_calls and all(np.isscalar(x) or x is None for x in values):
            return list(map(Plain, statements))

        outputs = sorted(variables.writes(*statements) & block.live_after(len(statements)).end)
        end = trees.quote("return x", statements[-1], x=trees.names_tuple(outputs, statements[-1]))
        code = trees.code_of(lookup.source.code, trees.parameters(inputs), body + end)
        function = trees.function_of(code, lookup.namespace, {})
        varying = frozenset(
            name for name, (x, _) in inputs.items() if variables.reads(x) & block.varying
        )
        try:
            site = self._compilers.region(function, values, varying, outputs)
        except Refusal as refusal:
            raise Obstacle(
                self._culprit(refusal, code, statements, inputs), refusal.reason
            ) from None
        if site is None:
            return list(map(Plain, statements))
        return [Region(site, statements, [x for x, _ in inputs.values()], outputs)]

    def _culprit(
        self, refusal: Refusal, code: Any, statements: list[ast.stmt], inputs: dict[str, Any]
    ) -> ast.AST:
        """The part that was being traced, or else the last statement that may be to blame."""
        for position in _positions(refusal.cause, code):
            for statement in statements:
                if parts := [x for x in ast.walk(statement) if _is_at(x, position)]:
                    return _call_of(parts[-1], statement)
        last = statements[-1]
        if refusal.name in variables.writes(*statements) and refusal.cause is not None:
            last = _first_with(refusal.name, statements[::-1], variables.writes)
        elif refusal.name in inputs:
            wanted = inputs[refusal.name][0]
            last = next(
                x for x in statements if wanted in ast.walk(x) or refusal.name in variables.reads(x)
            )
        operands = lifting.operands_of(last)
        return (
            operands[0]
            if operands
            and not _stores(last, ast.Subscript | ast.Attribute)
            and not isinstance(last, ast.AugAssign)
            else last
        )


def _shown(node: ast.AST) -> str:
    text = ast.unparse(node)
    return "a value" if trees.is_hidden(text) else f"`{text}`"


def _stores(statement: ast.stmt, kind: Any) -> list[ast.AST]:
    return [x for x in ast.walk(statement) if isinstance(x, kind) and isinstance(x.ctx, ast.Store)]


def _first_with(name: str, statements: list[ast.stmt], names_of: Any) -> ast.stmt:
    return next(x for x in statements if name in names_of(x))


def _positions(error: BaseException | None, code: Any) -> Iterator[bytecode.Position]:
    """Where the region's own code was when this was raised."""
    entry = None if error is None else error.__traceback__
    while entry is not None:
        frame = entry.tb_frame
        if bytecode.original(frame.f_code) is code:
            yield next(itertools.islice(frame.f_code.co_positions(), entry.tb_lasti // 2, None))
        entry = entry.tb_next


def _is_at(node: ast.AST, position: bytecode.Position) -> bool:
    """Whether it covers the position, which has no columns under `-X no_debug_ranges`."""
    line, last_line, column, end = position
    if not isinstance(node, ast.expr | ast.stmt) or line is None or node.end_lineno is None:
        return False
    if column is None:
        return isinstance(node, ast.stmt) and node.lineno <= line <= node.end_lineno
    starts_before = (node.lineno, node.col_offset) <= (line, column)
    return starts_before and (last_line, end) <= (node.end_lineno, node.end_col_offset)


def _call_of(node: ast.AST, statement: ast.stmt) -> ast.AST:
    """The call whose function it is a part of, or else itself."""
    for call in (x for x in ast.walk(statement) if isinstance(x, ast.Call)):
        part = call.func
        while part is not node and isinstance(part, ast.Attribute):
            part = part.value
        if part is node and isinstance(node, ast.Name | ast.Attribute):
            return call
    return node
