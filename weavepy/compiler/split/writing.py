"""Writes the statements that carry out a block's items."""

from __future__ import annotations

import ast
import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from weavepy.compiler.capture import ABSENT
from weavepy.compiler.split.blocks import Block, Compound, Item, Kernel, Plain, Region
from weavepy.compiler.syntax import trees, variables
from weavepy.compiler.syntax.trees import expression, quote

CONSTANTS = ".constants"  # the variable that holds the list of them
# How statements can end, besides by None and by a tuple of what they return.
BROKEN, CONTINUED = 1, 2
_COMPILER = os.path.dirname(os.path.dirname(__file__)) + os.sep
# From the reading of a region's inputs.
_NOTHING_DONE = (NameError, LookupError)

_REGION = """
try: result = site(inputs)
except nothing_done: result = None
if result is None: statements
else:
    outputs = result
    result = None
"""
_KERNEL = """
try: result = site(inputs)
except unbound: result = None
if result is None: statements
else:
    outputs
    result = result[0]
    if result is not None:
        if result.__class__ is not tuple_type:
            try: throw(result)
            except:
                hide()
                raise
        return result[0]
"""
_UNDECIDED = """
try: result = explore(lambda: names)
except:
    hide()
    raise
if result is not None:
    jumps
    return result[0]
"""
_JUMPS = f"if result == {BROKEN}: break\nif result == {CONTINUED}: continue"
_PIECE = f"""
for once in (0,):
    statements
    return None
else: return {CONTINUED}
return {BROKEN}
"""


def _throw(error: BaseException) -> None:
    raise error


def _hide_frames() -> None:
    """Another frame of the same function has run the statement that raised, and stands for this."""
    error: Any = sys.exception()
    entry = error.__traceback__.tb_next
    while entry and entry.tb_frame.f_code.co_filename.startswith(_COMPILER):
        entry = entry.tb_next
    error.__traceback__ = entry or error.__traceback__


class Writer:
    """`explore` is called with a block, a count of its items, and a closure over the variables."""

    def __init__(self, own: variables.Names, explore: Callable[..., Any]) -> None:
        self._own, self._explore = own, explore
        self.constants: list[Any] = []
        self._places: dict[Any, int] = {}

    def constant(self, value: Any, at: ast.AST, key: Any = None) -> ast.expr:
        place = self._places.setdefault(key or id(value), len(self.constants))
        self.constants += [value] * (place == len(self.constants))
        return expression("a[b]", at, a=CONSTANTS, b=place)

    def _quote(
        self, text: str, at: ast.AST, constants: dict[str, Any], **parts: Any
    ) -> list[ast.stmt]:
        fixed = {name: self.constant(value, at) for name, value in constants.items()}
        return quote(text, at, result=".result", **fixed, **parts)

    def variables_in(self, statements: Sequence[ast.stmt]) -> variables.Names:
        names = variables.reads(*statements) | variables.writes(*statements)
        return frozenset(x for x in names if x in self._own or trees.is_hidden(x))

    def piece(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        """The body of a function that runs them, and returns how they ended."""
        return quote(
            _PIECE, statements[0], once=".once", statements=trees.with_boxed_returns(statements)
        )

    def block(self, block: Block, start: int = 0) -> list[ast.stmt]:
        items, pending = block.items, block.pending
        statements = [x for item in _rejoined(items[start:]) for x in self.item(item)]
        if not pending:
            return statements
        at = pending[0]
        explore = self.constant(
            functools.partial(self._explore, block, len(items)), at, (block, len(items))
        )
        names = trees.names_tuple(sorted(self.variables_in(pending)), at)
        jumps = quote(_JUMPS, at, result=".result") if block.in_loop else []
        return statements + self._quote(
            _UNDECIDED, at, {"hide": _hide_frames}, explore=explore, names=names, jumps=jumps
        )

    def item(self, item: Item) -> list[ast.stmt]:
        if isinstance(item, Compound):
            return [self._compound(item)]
        if isinstance(item, Kernel):
            return self._kernel(item)
        if isinstance(item, Plain):
            statements, used = [self._plain(item)], variables.reads(item.statement)
        else:
            statements, used = self._region(item), variables.reads(*item.inputs)
        # They would keep their arrays alive.
        spent = (
            []
            if isinstance(statements[-1], ast.Return)
            else sorted(filter(trees.is_used_once, used))
        )
        return statements + [quote("a = None", statements[0], a=name)[0] for name in spent]

    def _plain(self, item: Plain) -> ast.stmt:
        def rewritten(node: ast.AST) -> Any:
            inner = {
                x: rewritten(x)
                for x in ast.iter_child_nodes(node)
                if not stand_ins.keys().isdisjoint(ast.walk(x))
            }
            new = trees.replaced(node, inner)
            return stand_ins[node].rewritten(new, self.constant) if node in stand_ins else new

        stand_ins: dict[ast.AST, Any] = dict(item.stand_ins)
        statement: ast.stmt = rewritten(item.statement)
        return statement

    def _region(self, item: Region) -> list[ast.stmt]:
        statements, at = list(item.statements), item.statements[0]
        if item.site.is_given_up:
            return statements
        constants = {"site": item.site, "nothing_done": _NOTHING_DONE}
        outputs = trees.names_tuple(item.outputs, at, stored=True)
        return self._quote(
            _REGION, at, constants, inputs=list(item.inputs), outputs=outputs, statements=statements
        )

    def _compound(self, item: Compound) -> ast.stmt:
        def rebuilt(node: Any) -> Any:
            fields = {}
            for name, value in ast.iter_fields(node):
                if id(value) in item.blocks:
                    fields[name] = self.block(item.blocks[id(value)])
                elif name in ("handlers", "cases"):
                    fields[name] = list(map(rebuilt, value))
            return trees.changed(node, **fields)

        statement: ast.stmt = rebuilt(item.statement)
        return statement

    def _kernel(self, kernel: Kernel) -> list[ast.stmt]:
        otherwise, at = self.block(kernel.otherwise), kernel.statement
        if kernel.site.is_given_up:
            return otherwise
        first, inputs = [], []
        for name in kernel.inputs:
            inputs.append(trees.load(f".{name}" if name in kernel.unbound else name, at))
            if name in kernel.unbound:
                text = "try: a = b\nexcept unbound: a = absent"
                first += self._quote(
                    text, at, {"unbound": NameError, "absent": ABSENT}, a=f".{name}", b=name
                )
        text = "if result[at_] is not absent: a = result[at_]"
        outputs = [
            self._quote(text, at, {"absent": ABSENT}, a=name, at_=number)[0]
            for number, name in enumerate(kernel.outputs, 1)
        ]
        constants = {
            "site": kernel.site,
            "unbound": NameError,
            "tuple_type": tuple,
            "throw": _throw,
            "hide": _hide_frames,
        }
        return first + self._quote(
            _KERNEL, at, constants, inputs=inputs, outputs=outputs, statements=otherwise
        )


def _rejoined(items: Sequence[Item]) -> list[Item]:
    """Puts back the parts that were lifted for nothing."""
    result: list[Item] = []
    for item in items:
        while (
            result and isinstance(last := result[-1], Plain) and isinstance(item, Plain | Compound)
        ):
            match last.statement:
                case ast.Assign([ast.Name(name)], value) if trees.is_used_once(name):
                    uses = {
                        x: value for x in ast.walk(item.statement) if getattr(x, "id", "") == name
                    }
                case _:
                    break
            if not uses or last.stand_ins or (isinstance(item, Plain) and item.stand_ins):
                break
            item = _with_statement(item, trees.replaced(item.statement, uses))
            result.pop()
        result.append(item)
    return result


def _with_statement(item: Plain | Compound, statement: ast.stmt) -> Plain | Compound:
    if isinstance(item, Plain):
        return item._replace(statement=statement)
    new = object.__new__(Compound)
    vars(new).update(vars(item), statement=statement)
    return new
