"""Finds the statements of a function, and makes sure that they are those of its code."""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import itertools
import linecache
import re
import types
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from weavepy.compiler.syntax import trees, variables
from weavepy.compiler.syntax.variables import Names

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_READ_THE_FRAME = frozenset({"locals", "eval", "exec", "_getframe", "currentframe"})
# These depend on whether the rest of the module imports what a method is called on.
_INCIDENTAL = frozenset({"PUSH_NULL", "EXTENDED_ARG", "NOP"})
_OF_ASSERT = {"'AssertionError'", repr(AssertionError)}  # as `dis` shows it before 3.15, and since


class Source(NamedTuple):
    code: types.CodeType
    arguments: ast.arguments  # without defaults and annotations
    body: list[ast.stmt]  # without `global` and `nonlocal`
    variables: Names  # its own, and those of its closure
    shared: Names  # those among them that other functions can reach
    global_names: Names  # those that it declares


class NoSource(Exception):
    """The function can only run as it is. The message says why."""


class SourceIsMissing(NoSource):
    """It could be split, were its source to be found."""


def source_of(code: types.CodeType, namespace: dict[str, Any]) -> Source:
    if code.co_flags & _SUSPENDS:
        raise NoSource("it is a generator or a coroutine")
    text = "".join(linecache.getlines(code.co_filename, namespace))
    return _source_in(text, code, code.co_filename)


@functools.lru_cache(maxsize=8)
def _module(text: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Its import has given them.
            return ast.parse(text).body
    except (SyntaxError, ValueError):
        return []


@functools.lru_cache(maxsize=256)
def _source_in(text: str, code: types.CodeType, path: str) -> Source:
    for arguments, body in _candidates(text, code):
        bare = {x: ast.arg(x.arg) for x in ast.walk(arguments) if isinstance(x, ast.arg)}
        arguments = trees.changed(
            trees.replaced(arguments, bare),
            defaults=[],
            kw_defaults=[None] * len(arguments.kwonlyargs),
        )
        source = _described(code, *_mangled(code.co_qualname, arguments, body))
        try:
            made = trees.code_of(
                code, source.arguments, source.body, code.co_freevars, source.global_names
            )
        except SyntaxError:
            continue
        if _means_the_same(made, code):
            return source._replace(body=_movable(source))
    raise SourceIsMissing("its source cannot be found, or has been edited since it was imported")


def _candidates(text: str, code: types.CodeType) -> Iterator[tuple[ast.arguments, list[ast.stmt]]]:
    line = code.co_firstlineno
    top = next((x for x in _module(text) if (x.end_lineno or 0) >= line), None)
    for node in ast.walk(top) if top else ():
        if isinstance(node, ast.Lambda) and (code.co_name, line) == ("<lambda>", node.lineno):
            yield node.args, trees.quote("return value", node.body, value=node.body)
        elif isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            if (code.co_name, line) == (node.name, first.lineno):
                yield node.args, node.body


def _mangled(
    qualified_name: str, arguments: ast.arguments, body: list[ast.stmt]
) -> tuple[ast.arguments, list[ast.stmt]]:
    """With private names as Python spells them inside the class around the function."""
    parts = qualified_name.split(".")
    classes = [a for a, b in itertools.pairwise(parts) if "<" not in a and b != "<locals>"]
    prefix = classes[-1].lstrip("_") if classes else ""
    holder = ast.Module([ast.Expr(ast.Lambda(arguments, ast.Constant(None))), *body], [])
    for kind, field in ((ast.Name, "id"), (ast.arg, "arg"), (ast.Attribute, "attr")):
        while private := {
            x: trees.changed(x, **{field: f"_{prefix}{name}"})
            for x in (ast.walk(holder) if prefix else ())
            if isinstance(x, kind) and (name := getattr(x, field)).startswith("__")
            if not name.endswith("__")
        }:
            holder = trees.replaced(holder, private)
    first: Any = holder.body[0]
    return first.value.args, holder.body[1:]


def _described(code: types.CodeType, arguments: ast.arguments, body: list[ast.stmt]) -> Source:
    nodes = list(variables.own_nodes(*body))
    declarations = [x for x in nodes if isinstance(x, ast.Global | ast.Nonlocal)]
    global_names = frozenset(n for x in declarations if isinstance(x, ast.Global) for n in x.names)
    own = variables.writes(*body).union(variables.parameter_names(arguments), code.co_freevars)
    lasting = (*variables.DEFINITIONS, ast.Lambda, ast.GeneratorExp)
    shared = variables.reads(*(x for x in nodes if isinstance(x, lasting))).union(code.co_freevars)
    shared |= _named_in_texts(nodes)
    blank: dict[ast.AST, Any] = {x: ast.copy_location(ast.Pass(), x) for x in declarations}
    body = [trees.replaced(statement, blank) for statement in body]
    own -= global_names
    return Source(code, arguments, body, own, shared & own, global_names)


def _named_in_texts(nodes: list[ast.AST]) -> set[str]:
    """What a library may look up in its caller's frame, as `query("a > @limit")` does."""
    messages = {x.exc for x in nodes if isinstance(x, ast.Raise)}
    found: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            found.update(re.findall(r"@(\w+)", node.value))
        elif isinstance(node, ast.Call) and node not in messages:
            formulas = [*node.args[:1], *(x.value for x in node.keywords if x.arg == "formula")]
            for text in formulas if getattr(node.func, "id", "") != "print" else ():
                if isinstance(text, ast.Constant) and isinstance(text.value, str):
                    found.update(re.findall(r"\w+", text.value))
    return found


def _movable(source: Source) -> list[ast.stmt]:
    """The body, such that any part of it can run in a function of its own."""
    new: dict[ast.AST, Any] = {}
    for node in variables.own_nodes(*source.body):
        match node:
            case ast.Name(name) | ast.Attribute(_, name) if name in _READ_THE_FRAME:
                raise NoSource(f"`{name}` reads its variables by their names")
            case ast.Call(ast.Name("vars" | "dir" as name), []):
                raise NoSource(f"`{name}` reads its variables by their names")
            case ast.TryStar():
                raise NoSource("no statement can leave an `except*` block")
            case ast.Call(ast.Name("super"), []) if "__class__" in source.variables:
                first = variables.parameter_names(source.arguments)[0]
                new[node] = trees.expression("super(__class__, first)", node, first=first)
    body = [trees.replaced(statement, new) for statement in source.body]
    # Annotations of variables are never evaluated.
    plain: dict[ast.AST, Any] = {
        x: trees.quote("a = b" if x.value else "pass", x, a=x.target, b=x.value)[0]
        for x in variables.own_nodes(*body)
        if isinstance(x, ast.AnnAssign)
    }
    return [trees.replaced(statement, plain) for statement in body]


def _means_the_same(ours: types.CodeType, theirs: types.CodeType) -> bool:
    made, real = _steps(ours), _steps(theirs)
    if any(argument == "'@pytest_ar'" for _, argument in real):  # Its asserts are rewritten.
        return {x for _, x in made} - {"None"} <= {x for _, x in real} | _OF_ASSERT
    return made == real


def _steps(code: types.CodeType) -> list[tuple[str, str]]:
    steps = [("parameters", repr(inspect.getargs(code)))]
    for step in dis.get_instructions(code):
        name, argument = step.opname.replace("METHOD", "ATTR"), step.argval
        if isinstance(argument, types.CodeType):
            steps += _steps(argument)
        elif name not in _INCIDENTAL:
            shown = sorted(map(repr, argument)) if type(argument) is frozenset else argument
            steps.append((name, "" if step.opcode in dis.hasjrel else repr(shown)))
    return steps
