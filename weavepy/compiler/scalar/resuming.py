"""Has Python go on from the statement at which a kernel left."""

from __future__ import annotations

import ast
import itertools
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

from weavepy.compiler.capture import ABSENT
from weavepy.compiler.syntax import trees, variables
from weavepy.compiler.syntax.source import Source
from weavepy.compiler.syntax.trees import quote

_RAISED, _SKIP, _KEEP, _VARIABLES = ".raised", ".skip", ".keep", ".variables"
_WHOLE = """
if 0: own = None
try: body
finally: keep(variables())
"""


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
        self._is_between_trips, self.names, self.call = is_between_trips, names, call
        self._codes: dict[tuple[str, ...], types.CodeType] = {}

    def run(self, function: Any, values: dict[str, Any], left: dict[str, Any]) -> Any:
        """Gives what the statements return, in a tuple, or None. `left` gets their variables."""
        cells = trees.cells_of(function) if function else {}
        given = {name: x for name, x in values.items() if x is not ABSENT and name not in cells}
        if (key := tuple(given)) not in self._codes:
            source, body = self._source, trees.with_boxed_returns(self._rest(key))
            own = trees.names_tuple(sorted(source.variables), body[0], stored=True)
            body = quote(_WHOLE, body[0], own=own, body=body, keep=_KEEP, variables=_VARIABLES)
            names = trees.parameters((_SKIP, _KEEP, _VARIABLES, *key))
            self._codes[key] = trees.code_of(source.code, names, body, cells, source.global_names)
        rest = trees.function_of(self._codes[key], self._namespace, cells)
        return rest(itertools.islice, left.update, locals, *given.values())

    def _rest(self, bound: Sequence[str]) -> list[ast.stmt]:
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
        left: dict[str, Any] = {}
        try:
            ending = stop.run(function, dict(zip(stop.names, values, strict=True)) | news, left)
        except BaseException as error:
            assert error.__traceback__ and error.__traceback__.tb_next
            ending = error.with_traceback(error.__traceback__.tb_next.tb_next)
            news = {_RAISED: error}
        else:
            news = {result_name(stop.call): ending and ending[0]} if stop.call else {}
    return ending, *(left.get(name, ABSENT) for name in outputs)
