"""Finds how a call would be split, without making it.

It works on copies of the arguments, takes one trip of each loop and every branch, and runs only
what is known to have no other effect. A statement that needs what the rest would have given is
judged by its text.
"""

from __future__ import annotations

import ast
import collections
import copy
import functools
import inspect
import types
import warnings
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from weavepy.compiler import trace
from weavepy.compiler.capture import kinds, trust
from weavepy.compiler.graph import SourceLine
from weavepy.compiler.graph.node import printable
from weavepy.compiler.split import lifting
from weavepy.compiler.split.blocks import Block, Compilers, Compound, Item, Kernel, Plain, Region
from weavepy.compiler.split.exploring import Cells, Family, Split
from weavepy.compiler.split.lookup import UNKNOWN, Lookup, is_code
from weavepy.compiler.syntax import trees, variables
from weavepy.compiler.syntax.newer import global_in, positional_arguments, signature_of

_DEEPEST = 12  # of calls
_PYTHON = "runs in Python"
_OPEN = "is decided when a call first reaches it"
_KINDS = {"fused": "fused part", "kernel": "loop in one kernel", "python": "line in Python"}
_PLURALS = {
    "fused": "fused parts",
    "kernel": "loops in one kernel each",
    "python": "lines in Python",
}


class Describers(Compilers, Protocol):
    def describe(self, site: Any) -> str:
        """A region's passes."""

    def python_calls(self, site: Any) -> dict[ast.stmt, str]:
        """The functions that a kernel calls in Python, by its statements."""

    def would_run(self, site: Any, inputs: Sequence[Any]) -> bool:
        """Whether a kernel takes arrays of these sizes."""


class Survey:
    def __init__(self, describers: Describers) -> None:
        self.describers, self._family = describers, Family(describers)
        self._entries: dict[tuple[str, SourceLine, str], list[str]] = {}
        self._copies: dict[int, Any] = {}
        self._under_way: list[Split] = []

    @property
    def python_lines(self) -> dict[SourceLine, str]:
        """With the reasons."""
        found = self._entries.items()
        return {line: "; ".join(details) for (kind, line, _), details in found if kind == "python"}

    def text(self) -> str:
        counts = collections.Counter(kind for kind, _, _ in self._entries)
        counts["python"] = len(self.python_lines)
        parts = [f"{n} {(_PLURALS if n > 1 else _KINDS)[x]}" for x in _KINDS if (n := counts[x])]
        lines = ["split into " + ", ".join(parts or ["nothing that gains from compiling"])]
        for (_, line, what), details in self._entries.items():
            lines.append(printable(f"line {line.number} in {line.function} {what}: {line.text}"))
            lines += (f"    {printable(text)}" for text in details)
        return "\n".join(lines)

    def note(self, kind: str, split: Split, at: ast.stmt, what: str, details: str = "") -> None:
        code = split.source.code
        found = self._entries.setdefault(
            (kind, SourceLine(code.co_filename, at.lineno, code.co_name), what), []
        )
        found += [x for x in details.splitlines() if kind == "fused" or x not in found]

    def copied(self, value: Any) -> Any:
        if (
            value is UNKNOWN
            or (is_code(value) and kinds.is_library(value))
            or inspect.isroutine(value)
        ):
            return value
        try:
            return copy.deepcopy(value, self._copies)
        except Exception:  # a file, a lock, a module
            return value if is_code(value) else UNKNOWN

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Gives what it returns first, if that can be told."""
        if isinstance(function, functools.partial):
            args = positional_arguments(function, args)
            return self.call(function.func, args, function.keywords | kwargs)
        if isinstance(function, types.MethodType):
            return self.call(function.__func__, [function.__self__, *args], kwargs)
        split = self._family.split_of(function)
        if split is None or split in self._under_way or len(self._under_way) > _DEEPEST:
            return UNKNOWN
        try:
            bound = signature_of(function, follow_wrapped=False).bind(*args, **kwargs)
        except TypeError:
            if not self._under_way:
                raise
            return UNKNOWN
        bound.apply_defaults()
        closure = {name: kinds.cell_content(x) for name, x in trees.cells_of(function).items()}
        names = variables.reads(*split.source.body) & function.__globals__.keys()
        given = {name: global_in(function.__globals__, name, UNKNOWN) for name in names}
        given |= closure | bound.arguments
        values = {name: self.copied(value) for name, value in given.items()}
        own = {k: x for k, x in values.items() if k in split.source.variables and x is not UNKNOWN}
        outer = {k: x for k, x in values.items() if k not in split.source.variables}
        split.namespace = function.__globals__ | outer
        self._under_way.append(split)
        try:
            visit = _Visit(self, split, {name: types.CellType(x) for name, x in own.items()})
            visit.block(split.body)
            return visit.result
        finally:
            self._under_way.pop()


class _Visit:
    """Of one function."""

    def __init__(self, survey: Survey, split: Split, cells: Cells) -> None:
        self._survey, self._split, self._cells = survey, split, cells
        self._lookup = Lookup(split.source, split.namespace, cells)
        self._note = functools.partial(survey.note, split=split)
        self._forgotten = variables.NONE  # the variables that a call would have values for
        self.result: Any = UNKNOWN

    def block(self, block: Block) -> None:
        for at in range(2**31):
            if (
                at == len(block.items)
                and block.pending
                and self._is_blind(first := block.pending[0])
            ):
                block.items, block.pending = [*block.items, Plain(first)], block.pending[1:]
                self._by_text(first)
            elif (item := self._split.item_at(block, at, self._cells)) is None:
                return
            else:
                self._item(item)

    def _is_blind(self, statement: ast.stmt) -> bool:
        is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr)
        return is_simple and any(
            self._lookup.variable(x) is UNKNOWN for x in variables.reads(statement)
        )

    def _by_text(self, statement: ast.stmt) -> None:
        self._forget(statement)
        for call in (x for x in ast.walk(statement) if isinstance(x, ast.Call)):
            function = self._lookup.value(call.func)
            if (
                function is not UNKNOWN
                and kinds.is_library(function)
                and not trace.is_traced(function)
            ):
                reason = f"{ast.unparse(call.func)} cannot be fused"
                self._note("python", at=statement, what=_PYTHON, details=reason)
                return
        if lifting.has_work(statement):
            self._note("open", at=statement, what=_OPEN)

    def _item(self, item: Item) -> None:
        if isinstance(item, Compound):
            self._compound(item)
        elif isinstance(item, Kernel):
            self._kernel(item)
        elif isinstance(item, Region):
            passes = self._survey.describers.describe(item.site)
            first = next((x for x in item.statements if lifting.has_work(x)), item.statements[0])
            self._note("fused", at=first, what="begins a fused part", details=passes)
            self._run(item.statements)
        elif isinstance(item.statement, ast.Return):
            self.result = (
                self._value(item.statement.value) if self.result is UNKNOWN else self.result
            )
        elif item.reason:
            self._python(item)
        elif isinstance(item.statement, ast.Assign | ast.AugAssign | ast.Expr | ast.FunctionDef):
            self._run([item.statement])

    def _python(self, item: Plain) -> None:
        statement, lookup = item.statement, self._lookup
        call = getattr(statement, "value", None)
        if isinstance(call, ast.Call) and self._survey._family.callee(
            function := lookup.value(call.func)
        ):
            args, kwargs = (
                map(self._value, call.args),
                {x.arg: self._value(x.value) for x in call.keywords},
            )
            name = trees.hidden_name()
            result = self._survey.call(function, list(args), kwargs)  # type: ignore[arg-type]
            self._forget(statement)
            if result is not UNKNOWN:
                self._cells[name] = types.CellType(result)
                self._run([trees.changed(statement, value=trees.load(name, call))])
            return
        self._note("python", at=statement, what=_PYTHON, details=item.reason)
        calls = [x for x in ast.walk(statement) if isinstance(x, ast.Call)]
        is_simple = isinstance(
            statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Import | ast.ImportFrom
        )
        if is_simple and all(self._is_harmless(lookup.value(x.func)) for x in calls):
            self._run([statement])
        else:
            self._forget(statement)

    def _is_harmless(self, function: Any) -> bool:
        """It is pure, or draws from a generator that is a copy or whose state `_run` puts back."""
        owner = getattr(function, "__self__", None)
        home = str(getattr(function if owner is None else type(owner), "__module__", ""))
        is_pure = kinds.is_library(function) and trust.judge(function) is trust.Verdict.PURE
        return function is not UNKNOWN and (is_pure or home.startswith("numpy.random"))

    def _kernel(self, item: Kernel) -> None:
        inputs = [self._lookup.variable(name) for name in item.inputs]
        if item.unbound & self._forgotten:
            self._note("open", at=item.statement, what=_OPEN)
        elif self._survey.describers.would_run(item.site, inputs):
            self._note("kernel", at=item.statement, what="is a loop in one kernel")
            for statement, name in self._survey.describers.python_calls(item.site).items():
                self._note(
                    "python", at=statement, what=_PYTHON, details=f"the kernel calls `{name}`"
                )
        else:
            return self.block(item.otherwise)
        self._forgotten |= frozenset(x for x in item.outputs if x not in self._cells)
        return None

    def _compound(self, item: Compound) -> None:
        statement = item.statement
        if isinstance(statement, ast.For):
            text = "for a in b: break"
            is_plain = isinstance(
                self._value(statement.iter), range | np.ndarray | list | tuple | zip | enumerate
            )
            self._run(
                trees.quote(text, statement, a=statement.target, b=statement.iter)
            ) if is_plain else self._forget(statement.target)
        before = len(self._survey._entries)
        if isinstance(statement, variables.Loop):
            reason = item.reason and f"not one kernel: {item.reason}"
            self._note(
                "loop", at=statement, what="is a loop whose body is traced once", details=reason
            )
        for block in item.blocks.values():
            self.block(block)
        kinds_inside = {kind for kind, _, _ in list(self._survey._entries)[before:]}
        if isinstance(statement, variables.Loop) and kinds_inside.isdisjoint(
            ("fused", "kernel", "open")
        ):
            self._survey._entries = {
                k: x
                for k, x in self._survey._entries.items()
                if k[0] != "loop" or k[1].number != statement.lineno
            }
            self._note("python", at=statement, what=_PYTHON, details=item.reason)

    def _value(self, node: ast.expr | None) -> Any:
        calls = [x for x in ast.walk(node or ast.Pass()) if isinstance(x, ast.Call)]
        if node is None or not all(self._is_harmless(self._lookup.value(x.func)) for x in calls):
            return None if node is None else UNKNOWN
        self._run(trees.quote("a = b", node, a=(name := trees.hidden_name()), b=node))
        return self._lookup.variable(name)

    def _run(self, statements: Sequence[ast.stmt]) -> None:
        state = np.random.get_state()
        try:
            with warnings.catch_warnings(action="ignore"):
                self._split.run(object(), lambda: statements, self._cells)
        except Exception:
            self._forget(*statements)
        finally:
            np.random.set_state(state)

    def _forget(self, *nodes: ast.AST) -> None:
        self._forgotten |= variables.writes(*nodes)
        for name in variables.writes(*nodes):
            self._cells.pop(name, None)
