"""A split function, which decides about its statements as it first reaches them."""

from __future__ import annotations

import ast
import functools
import itertools
import os
import threading
import types
from collections.abc import Callable, Sequence
from typing import Any

from weavepy.compiler.capture import bytecode, kinds
from weavepy.compiler.graph import SourceLine, at_line
from weavepy.compiler.split import stand_ins
from weavepy.compiler.split.blocks import Block, Compilers, Compound, Item, Kernel, Plain, Region
from weavepy.compiler.split.deciding import Decider
from weavepy.compiler.split.lookup import Lookup
from weavepy.compiler.split.writing import CONSTANTS, CONTINUED, Writer
from weavepy.compiler.syntax import trees, variables
from weavepy.compiler.syntax.source import NoSource, Source, source_of
from weavepy.compiler.syntax.variables import After

Cells = dict[str, types.CellType]
# A loop's code is written again after so many trips, with what those have decided.
_TRIPS = (1, 15, 240, None)
_DEEPEST_EXPLORED = 4  # Exploring takes several frames, which a recursion cannot spare.
_UNBOUND = "cannot access local variable {!r} where it is not associated with a value"


class Family:
    """A function and its helpers, as they are split for one kind of call."""

    def __init__(self, compilers: Compilers, strict: bool = False) -> None:
        self.compilers, self.strict = compilers, strict
        self._splits: dict[tuple[types.CodeType, int], Split | None] = {}

    def split_of(self, function: Any) -> Split | None:
        """None unless it is a function of the user's, with its source."""
        if type(function) is not types.FunctionType or kinds.is_library(function):
            return None
        code, namespace = bytecode.original(function.__code__), function.__globals__
        if (key := (code, id(namespace))) not in self._splits:
            try:
                self._splits.setdefault(key, Split(self, source_of(code, namespace), namespace))
            except NoSource:
                self._splits[key] = None
        return self._splits[key]

    def adapt(self, function: Any) -> Any:
        """What to call in place of any callable."""
        if type(function) is types.MethodType:
            return types.MethodType(self.adapt(function.__func__), function.__self__)
        if type(function) is functools.partial:
            return functools.partial(self.adapt(function.func), *function.args, **function.keywords)
        split = self.split_of(function)
        return stand_ins.on_the_pool(function) if split is None else split.in_place_of(function)

    def callee(self, function: Any) -> stand_ins.Callee | None:
        split = self.split_of(
            getattr(function, "__func__", None) or getattr(function, "func", function)
        )
        if split is None:
            return None
        return stand_ins.Callee(split.adapter(self.adapt), split.is_useful)


class Split:
    def __init__(self, family: Family, source: Source, namespace: dict[str, Any]) -> None:
        self._family, self.source, self.namespace = family, source, namespace
        self.body = Block(source.body, After(always=source.shared))
        self._writer = Writer(source.variables, self._explore)
        self._constants = types.CellType(self._writer.constants)
        self._locks: dict[int, threading.RLock] = {}
        self._version = self._written = self._depth = 0
        self._pieces: dict[Any, types.CodeType] = {}
        self._kept: list[Any] = []  # the functions that follow the code
        self._explored: dict[int, Cells] = {}  # the variables of the blocks that are under way
        self._is_asking = False
        self._code = self._whole()

    def in_place_of(self, function: Any, kept: bool = False) -> Any:
        """One that is `kept` gets new code whenever more has been decided."""
        cells = {**trees.cells_of(function), CONSTANTS: self._constants}
        made = trees.function_of(self._code, self.namespace, cells)
        made.__defaults__, made.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        self._kept += [made] * kept
        return made

    def adapter(self, adapt: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """The same as `adapt`, but quick for this function, if it holds no state of its own."""
        known: list[Any] = [None, None]

        def adapted(function: Any) -> Any:
            plain = function.__func__ if type(function) is types.MethodType else function
            if plain is not known[0]:
                if known[0] or self._family.split_of(plain) is not self or plain.__closure__:
                    return adapt(function)
                known[:] = plain, self.in_place_of(plain, kept=True)
            return known[1] if plain is function else types.MethodType(known[1], function.__self__)

        return adapted

    def is_useful(self) -> bool:
        """Whether some of it is compiled, or may come to be."""
        if self._is_asking:  # It calls itself.
            return False
        self._is_asking = True
        try:
            return not self.body.items or any(map(_is_useful, self.body.walk()))
        finally:
            self._is_asking = False

    # ---- Code ----

    @property
    def _lock(self) -> threading.RLock:
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _whole(self) -> types.CodeType:
        source, at = self.source, self.source.body[0]
        body = self._writer.block(self.body)
        free = [*source.code.co_freevars, CONSTANTS]
        names = self._writer.variables_in(body).union(free)  # All stay what they are, used or not.
        first = trees.quote(
            "if 0: a = None", at, a=trees.names_tuple(sorted(names), at, stored=True)
        )
        return trees.code_of(source.code, source.arguments, first + body, free, source.global_names)

    def rewrite(self) -> None:
        with self._lock:
            self._written, self._code = self._version, self._whole()
            for function in self._kept:
                function.__code__ = self._code

    def run(self, key: Any, write: Callable[[], Sequence[ast.stmt]], cells: Cells) -> Any:
        """Runs some statements on the variables in these cells, and gives how they ended."""
        with self._lock:
            if (code := self._pieces.get(key)) is None:
                body, source = self._writer.piece(write()), self.source
                if source.shared:  # A library may look for them in the frame.
                    names = trees.names_tuple(sorted(source.shared), body[0])
                    body = trees.quote("if 0: names", body[0], names=names) + body
                free = self._writer.variables_in(body)
                code = trees.code_of(
                    source.code, trees.parameters(()), body, free, source.global_names
                )
                self._pieces[key] = code
        cells[CONSTANTS] = self._constants
        cells.update({name: types.CellType() for name in code.co_freevars if name not in cells})
        try:
            return trees.function_of(code, self.namespace, cells)()
        except NameError as error:  # To these statements, the function's own variables are free.
            own = self.source.variables.difference(self.source.code.co_freevars)
            entry: Any = error.__traceback__ and error.__traceback__.tb_next
            if entry.tb_next or error.name not in own or "free variable" not in str(error):
                raise
            unbound = UnboundLocalError(_UNBOUND.format(error.name)).with_traceback(entry)
        raise unbound

    # ---- Exploring ----

    def _explore(self, block: Block, start: int, closure: Any) -> Any:
        """Runs a block from one of its items on."""
        cells, ending = trees.cells_of(closure), None
        if self._depth > _DEEPEST_EXPLORED and self._written != self._version:
            self.rewrite()
        self._depth += 1
        self._explored[id(cells)] = cells
        try:
            if not block.pending:
                return self.run((block, start), lambda: self._writer.block(block, start), cells)
            for at in itertools.count(start):
                if ending is not None or (item := self.item_at(block, at, cells)) is None:
                    return ending
                ending = self._run_item(item, cells)
        finally:
            self._depth -= 1
            del self._explored[id(cells)]
            if self._depth <= 0 and self._written != self._version:
                self.rewrite()

    def item_at(self, block: Block, at: int, cells: Cells) -> Item | None:
        with self._lock:
            if at == len(block.items) and block.pending:
                find = functools.partial(stand_ins.stand_ins_in, self._family.callee)
                lookup = Lookup(self.source, self.namespace, cells)
                around = {k: x for each in self._explored.copy().values() for k, x in each.items()}
                wider = Lookup(self.source, self.namespace, around | cells)
                Decider(block, lookup, wider, self._family.compilers, find).decide()
                self._version += 1
                self._pieces = {}
            item = block.items[at] if at < len(block.items) else None
        if self._family.strict and isinstance(item, Plain) and item.reason and not item.stand_ins:
            line = SourceLine(self.source.code.co_filename, item.statement.lineno, "")
            raise TypeError(f"This line would run in Python: {item.reason}.{at_line(line)}")
        return item

    def _run_item(self, item: Item, cells: Cells) -> Any:
        loop = item.statement if isinstance(item, Compound) else None
        is_endless = (
            isinstance(loop, ast.While)
            and not loop.orelse
            and getattr(loop.test, "value", 0) is True
        )
        if isinstance(item, Compound) and (isinstance(loop, ast.For) or is_endless):
            return self._run_loop(item, cells)
        return self.run(id(item), lambda: self._writer.item(item), cells)

    def _run_loop(self, item: Compound, cells: Cells) -> Any:
        loop: Any = item.statement
        is_for, writer, name = isinstance(loop, ast.For), self._writer, f".items{id(item)}"
        if is_for:
            self.run(
                (item, "start"), lambda: trees.quote("a = b", loop, a=name, b=loop.iter), cells
            )
        items = itertools.chain(cells[name].cell_contents if is_for else itertools.repeat(None))

        def trips() -> list[ast.stmt]:
            body, target = (
                writer.block(item.blocks[id(loop.body)]),
                loop.target if is_for else ".once",
            )
            return trees.quote(
                "for a in b: body\nelse: continue", loop, a=target, b=name, body=body
            )

        for count in _TRIPS:
            cells[name] = types.CellType(itertools.islice(items, count) if count else items)
            if (ending := self.run((item, count), trips, cells)) != CONTINUED:
                return ending
        if not loop.orelse:
            return None
        return self.run((item, "else"), lambda: writer.block(item.blocks[id(loop.orelse)]), cells)


def _is_useful(block: Block) -> bool:
    nodes = variables.own_nodes(*block.pending)
    return any(isinstance(x, variables.Loop) for x in nodes) or any(
        isinstance(item, Region | Kernel)
        or any(getattr(x, "is_useful", lambda: True)() for _, x in getattr(item, "stand_ins", ()))
        for item in block.items
    )
