"""What has been decided about a function's statements."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from weavepy.compiler.split import lifting
from weavepy.compiler.syntax import variables
from weavepy.compiler.syntax.source import Source
from weavepy.compiler.syntax.trees import Statements, changed, quote
from weavepy.compiler.syntax.variables import After, Names

Function = Callable[..., Any]


class Refusal(Exception):
    """Why some statements are no region, or a loop no kernel.

    `cause` is what tracing raised, and `name` the variable that it is about, if any.
    """

    def __init__(self, reason: str, cause: BaseException | None = None, name: str = "") -> None:
        self.reason, self.cause, self.name = reason, cause, name


class Site(Protocol):
    """Compiled statements. A call gives their outputs, or None if Python has to do them."""

    is_given_up: bool

    def __call__(self, *inputs: Any) -> Any: ...


class Compilers(Protocol):
    """Each raises `Refusal`. The values are those of the first call."""

    def region(
        self, function: Function, values: Sequence[Any], varying: Names, outputs: Sequence[str]
    ) -> Site | None:
        """None if NumPy is as quick. The parameters in `varying` change from trip to trip."""

    def loop(
        self,
        source: Source,
        namespace: dict[str, Any],
        loop: ast.stmt,
        inputs: dict[str, Any],
        outputs: Sequence[str],
    ) -> Site:
        """A call gives how the loop ended, and then the outputs, of which some may be ABSENT."""


class Plain(NamedTuple):
    """A statement that stays as it is. With no `reason` it has no array work to be fused.

    `stand_ins` are by the calls and the subscripts in it that something else may do sooner.
    """

    statement: ast.stmt
    reason: str = ""
    stand_ins: Sequence[tuple[ast.expr, Any]] = ()


class Region(NamedTuple):
    site: Site
    statements: Statements
    inputs: Sequence[ast.expr]
    outputs: Sequence[str]


class Kernel(NamedTuple):
    """A loop. For inputs that the site does not take, it is the one statement of `otherwise`."""

    site: Site
    statement: ast.stmt
    inputs: Sequence[str]
    unbound: Names  # those of the inputs that had no value at first
    outputs: Sequence[str]
    otherwise: Block


class Compound:
    """A statement with blocks of its own. A loop has the `reason` why it is no kernel."""

    def __init__(self, statement: ast.stmt, outer: Block, after: After, reason: str = "") -> None:
        self.statement = statement = _with_test_inside(statement)
        self.reason = reason
        self.blocks: dict[int, Block] = {}  # by the id of the statements
        is_loop = isinstance(statement, variables.Loop)
        for statements in blocks_in(statement):
            inner, varying, in_loop = after, outer.varying, outer.in_loop
            if isinstance(statement, variables.Loop) and statements is statement.body:
                inner = variables.inside_loop(statement, after)
                varying, in_loop = varying | variables.writes(statement), True
            elif not is_loop and not isinstance(statement, ast.If):
                inner = variables.inside_other(statement, after)
            reason = outer.reason or _watches_floats(statement)
            self.blocks[id(statements)] = Block(statements, inner, varying, in_loop, reason)


Item = Plain | Region | Kernel | Compound


class Block:
    """Statements in a row: first the `items` that are decided, and then those that are `pending`.

    With a `reason`, they all run in Python. So do the pending ones that are in `python`.
    """

    def __init__(
        self,
        statements: Statements,
        after: After,
        varying: Names = variables.NONE,
        in_loop: bool = False,
        reason: str = "",
    ) -> None:
        self.after, self.varying, self.in_loop, self.reason = after, varying, in_loop, reason
        self.items: list[Item] = []
        self.pending = [new for old in statements for new in lifting.with_head_lifted(old)]
        self.python: dict[ast.stmt, str] = {}
        self.no_kernels: dict[ast.stmt, str] = {}  # the same for loops that are not to be one
        self.sharing: dict[ast.AST, list[str]] = {}  # who would miss a write to a lazy array
        while self.pending and _is_idle(self.pending[0]) and all(map(_is_idle, self.pending)):
            self.items.append(Plain(self.pending.pop(0)))

    def live_after(self, count: int) -> After:
        """Past so many of the pending statements."""
        return self.after._replace(end=variables.live_before(self.pending[count:], self.after))

    def walk(self) -> Iterator[Block]:
        yield self
        for item in self.items:
            for inner in item.blocks.values() if isinstance(item, Compound) else ():
                yield from inner.walk()


def blocks_in(statement: ast.AST) -> list[list[ast.stmt]]:
    if isinstance(statement, variables.DEFINITIONS):
        return []
    found = []
    for _, value in ast.iter_fields(statement):
        if isinstance(value, list) and value and isinstance(value[0], ast.stmt):
            found.append(value)
        elif isinstance(value, list):
            found += [x.body for x in value if isinstance(x, ast.ExceptHandler | ast.match_case)]
    return found


def _is_idle(statement: ast.stmt) -> bool:
    """Whether there is nothing to decide."""
    is_simple = not blocks_in(statement) and not lifting.has_work(statement)
    return is_simple or isinstance(statement, ast.Raise)


def _with_test_inside(loop: ast.stmt) -> ast.stmt:
    """The test of a `while` can then be fused with the rest."""
    if not isinstance(loop, ast.While) or loop.orelse or isinstance(loop.test, ast.Constant):
        return loop
    is_several = isinstance(loop.test, ast.BoolOp) and isinstance(loop.test.op, ast.And)
    tests = loop.test.values if is_several else [loop.test]  # type: ignore[attr-defined]
    exits = [quote("if not test: break", test, test=test)[0] for test in tests]
    return changed(
        loop, test=ast.copy_location(ast.Constant(True), loop.test), body=exits + loop.body
    )


def _watches_floats(statement: ast.stmt) -> str:
    """Compiled code neither raises nor warns where a result is not finite."""
    for item in statement.items if isinstance(statement, ast.With) else ():
        for node in ast.walk(item.context_expr):
            is_name = isinstance(node, ast.Name | ast.Attribute)
            word = ast.unparse(node).rpartition(".")[2] if is_name else getattr(node, "value", "")
            if word in ("raise", "call", "catch_warnings"):
                return "it is watched for floating-point errors"
    return ""
