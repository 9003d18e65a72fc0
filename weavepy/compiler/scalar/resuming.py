"""Has Python go on from the statement at which a kernel left."""

from __future__ import annotations

import ast
import itertools
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

from weavepy.compiler.scalar.values import UNBOUND
from weavepy.compiler.syntax import trees, variables
from weavepy.compiler.syntax.source import Source
from weavepy.compiler.syntax.trees import quote

_RAISED, _SKIP = ".raised", ".skip"


class Step(NamedTuple):
    """A statement that is under way, in its block."""

    block: Sequence[ast.stmt]
    at: int


def items_name(loop: ast.AST) -> str:
    return f".items{id(loop)}"


def trips_name(loop: ast.AST) -> str:
    """Of the variable that counts the trips begun."""
    return f".trips{id(loop)}"


def result_name(call: ast.AST) -> str:
    """Of the variable that keeps the result of a call which must not be made twice."""
    return f".call{id(call)}"


class Stop:
    """Where one function stands: in the innermost of `steps`, or between its trips."""

    def __init__(
        self,
        source: Source,
        namespace: dict[str, Any],
        steps: Sequence[Step],
        is_between_trips: bool,
        names: Sequence[str],
        call: ast.AST | None,
    ) -> None:
        self._source, self._namespace, self._steps = source, namespace, steps
        self._is_between_trips, self._names, self.call = is_between_trips, names, call
        self._codes: dict[frozenset[str], types.CodeType] = {}

    def cells(self, function: Any, values: Sequence[Any]) -> dict[str, types.CellType]:
        pairs = zip(self._names, values, strict=True)
        cells = {name: types.CellType(value) for name, value in pairs if value is not UNBOUND.real}
        cells[_SKIP] = types.CellType(itertools.islice)
        return cells | trees.cells_of(function) if function else cells

    def run(self, cells: dict[str, types.CellType]) -> Any:
        """Gives what the statements return, in a tuple, or None."""
        key = frozenset(cells)
        if key not in self._codes:
            body, source = trees.with_boxed_returns(self._rest(key)), self._source
            hidden = filter(trees.is_hidden, variables.reads(*body) | variables.writes(*body))
            free = source.variables.union(hidden)
            self._codes[key] = trees.code_of(
                source.code, trees.parameters(()), body, free, source.global_names
            )
        code = self._codes[key]
        cells.update({name: types.CellType() for name in code.co_freevars if name not in cells})
        return trees.function_of(code, self._namespace, cells)()

    def _rest(self, bound: frozenset[str]) -> list[ast.stmt]:
        *outer, (block, at) = self._steps
        node = block[at]
        if _RAISED in bound:
            return quote("raise error", node, error=_RAISED)
        if self._is_between_trips:
            code = [_later_trips(node), *block[at + 1 :]]
        else:
            calls = (x for x in ast.walk(node) if result_name(x) in bound)
            made: dict[ast.AST, Any] = {x: trees.load(result_name(x), x) for x in calls}
            fields = dict(ast.iter_fields(node))
            heads = {k: trees.replaced(x, made) for k, x in fields.items() if k in ("test", "iter")}
            code = [
                trees.changed(node, **heads) if heads else trees.replaced(node, made),
                *block[at + 1 :],
            ]
        inner = block
        for block, at in reversed(outer):
            node = block[at]
            if isinstance(node, variables.Loop) and inner is node.body:
                # `continue` leads to the later trips, and `break` past them.
                text = "for once in (0,): code\nelse: later"
                code = quote(text, node, once=".once", code=code, later=[_later_trips(node)])
            code, inner = [*code, *block[at + 1 :]], block
        return code


def _later_trips(loop: ast.stmt) -> ast.stmt:
    if isinstance(loop, ast.While):
        return loop
    names = {"skip": _SKIP, "items": items_name(loop), "trips": trips_name(loop)}
    return trees.changed(loop, iter=trees.expression("skip(items, trips, None)", loop, **names))


def resume(
    stops: Sequence[Stop], outputs: Sequence[str], interrupt: BaseException | None, states: Any
) -> tuple[Any, ...]:
    """Gives what the kernel would have: how the loop ended, and the outputs.

    There is a stop for each call under way, the outermost first. Each state is the function, and
    then the values of its variables.
    """
    news: dict[str, Any] = {} if interrupt is None else {_RAISED: interrupt}
    ending: Any = None
    for stop, (function, *values) in zip(stops[::-1], states[::-1], strict=True):
        cells = stop.cells(function, values) | {k: types.CellType(x) for k, x in news.items()}
        try:
            ending = stop.run(cells)
        except BaseException as error:
            assert error.__traceback__ and error.__traceback__.tb_next
            ending = error.with_traceback(error.__traceback__.tb_next.tb_next)
            news = {_RAISED: error}
        else:
            news = {result_name(stop.call): ending and ending[0]} if stop.call else {}
    return ending, *(_content(cells.get(name)) for name in outputs)


def _content(cell: types.CellType | None) -> Any:
    try:
        return UNBOUND.real if cell is None else cell.cell_contents
    except ValueError:
        return UNBOUND.real
