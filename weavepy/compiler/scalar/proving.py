"""Shows before some trips of a loop that they will pass checks, so that they need not make them.

A loop with no way out but its end is one that LLVM can vectorise. The proof is interval arithmetic
at run time, on the sums and products of loop variables and of ints that the loop leaves alone.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from weavepy.compiler.dtypes import INT64
from weavepy.compiler.scalar import sequences
from weavepy.compiler.scalar.values import Number, View
from weavepy.compiler.scalar.words import HIGHEST, LOWEST, Word
from weavepy.compiler.scalar.writer import Writer
from weavepy.compiler.syntax import variables

Span = tuple[Word, Word]  # the lowest and the highest
OPCODES = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
LARGEST = 2**31 - 1  # of a variable in a proof
_LARGEST_COUNTER = 2**62
_MOST_BRIEF_TRIPS = 1024


def brief_trips(loop: ast.stmt) -> int:
    """All those of a nest of loops with literal bounds, if they are few. Else 0."""
    match loop:
        case ast.For(_, ast.Call(ast.Name("range"), bounds)):
            try:
                count = len(range(*map(ast.literal_eval, bounds)))
            except (ValueError, TypeError, OverflowError):
                return 0
            inner = [brief_trips(x) for x in _loops_in(loop)]
            total = count * max(inner, default=1)
            return total if all(inner) and total <= _MOST_BRIEF_TRIPS else 0
    return 0


def _loops_in(loop: ast.For) -> list[ast.stmt]:
    return [x for x in variables.own_nodes(*loop.body) if isinstance(x, variables.Loop)]


def is_innermost(loop: ast.For) -> bool:
    return all(map(brief_trips, _loops_in(loop)))


class Proof:
    """If `holds`, each index in `nodes` is in range, and each `+=` there cannot overflow.

    `peek` gives what a variable holds now, without any check.
    """

    def __init__(self, w: Writer, loop: ast.For, peek: Callable[[str], Any]) -> None:
        self._w, self._loop, self._peek = w, loop, peek
        self._written = variables.writes(loop)
        self._spans: dict[str, Span] = {}
        self.nodes: set[ast.AST] = set()
        self.holds = w.of(True)

    def prove(self, iterable: Any, first: Word, last: Word) -> None:
        self._bind(self._loop.target, iterable, first, last)
        self._block(self._loop.body, variables.NONE)
        for name in sorted(self._written):
            self._counter(name)

    def _assignments(self, name: str) -> list[ast.AST]:
        nodes = variables.own_nodes(self._loop)
        return [
            x
            for x in nodes
            if isinstance(x, ast.Name) and x.id == name and isinstance(x.ctx, ast.Store)
        ]

    def _note(self, target: ast.AST, span: Span | None) -> None:
        if isinstance(target, ast.Name) and span and len(self._assignments(target.id)) == 1:
            self._spans[target.id] = self._small(span[0]), self._small(span[1])

    def _need(self, condition: Word) -> None:
        """It may be poison where an earlier one fails, which `and` would pass on."""
        self.holds = self.holds.pick(condition, False)

    def _small(self, word: Word) -> Word:
        self._need((word >= -LARGEST) & (word <= LARGEST))
        return word.within(-LARGEST, LARGEST)

    def _bind(self, target: ast.expr, iterable: Any, first: Word, last: Word) -> None:
        maker, items = getattr(iterable, "maker", None), getattr(target, "elts", [])
        if maker is range:
            a, b = (sequences.nth(self._w, iterable, at).word for at in (first, last))
            self._note(target, (a.at_most(b), a.at_least(b)))
        elif maker is enumerate and len(items) == 2:
            start = iterable.items[1].word
            self._note(items[0], (start + first, start + last))
            self._bind(items[1], iterable.items[0], first, last)
        elif maker is zip and len(items) == len(iterable.items):
            for item, part in zip(items, iterable.items, strict=True):
                self._bind(item, part, first, last)

    def _span(self, node: ast.expr) -> Span | None:
        match node:
            case ast.Constant(int(number)) if type(number) is int and abs(number) <= LARGEST:
                return self._w.of(number), self._w.of(number)
            case ast.Name(name) if name in self._written:
                return self._spans.get(name)
            case ast.Name(name) if isinstance(x := self._peek(name), Number) and x.dtype == INT64:
                return (word := self._small(x.word)), word
            case ast.BinOp(left, op, right) if type(op) in OPCODES:
                a, b, opcode = self._span(left), self._span(right), OPCODES[type(op)]
                if a is None or b is None:
                    return None
                bounds = [end for x in a for y in b for end in x.bounds(opcode, y)]
                if not LOWEST < min(bounds) <= max(bounds) < HIGHEST:
                    return None
                if opcode != "mul":
                    return (
                        (a[0] + b[0], a[1] + b[1])
                        if opcode == "add"
                        else (a[0] - b[1], a[1] - b[0])
                    )
                corners = [x * y for x in a for y in b]
                return functools.reduce(Word.at_most, corners), functools.reduce(
                    Word.at_least, corners
                )
        return None

    def _block(self, statements: Sequence[ast.stmt], guarded: variables.Names) -> None:
        """An index is left alone where some test of its variables may be what keeps it in range."""
        known = dict(self._spans)
        for node in statements:
            heads = [x for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr)]
            tests = [
                x.test if isinstance(x, ast.If | ast.IfExp) else x
                for x in (node, *variables.own_nodes(*heads))
                if isinstance(x, ast.If | ast.IfExp | ast.BoolOp)
            ]
            inner = guarded.union(*map(_compared, tests))
            for head in heads:
                self._subscripts(head, inner)
            match node:
                case ast.If(_, yes, no):
                    self._block(yes, inner)
                    self._block(no, inner)
                    jumps = (ast.Continue, ast.Break, ast.Return)
                    guarded = (
                        inner if any(isinstance(x, jumps) for x in ast.walk(node)) else guarded
                    )
                case ast.For(target, ast.Call(_, bounds), body) if (
                    getattr(self._peek("range"), "real", None) is range
                ):
                    counts = range(*map(ast.literal_eval, bounds))
                    outer = dict(self._spans)
                    self._note(target, (self._w.of(min(counts)), self._w.of(max(counts))))
                    self._block(body, guarded)
                    self._spans = outer
                case ast.Assign([target], value):
                    self._note(target, self._span(value))
        self._spans = known

    def _subscripts(self, node: ast.AST, guarded: variables.Names) -> None:
        if isinstance(node, variables.COMPREHENSIONS):
            return
        for child in ast.iter_child_nodes(node):
            self._subscripts(child, guarded)
        for index, extent in self._axes(node)[0] if isinstance(node, ast.Subscript) else ():
            if (
                index not in self.nodes
                and guarded.isdisjoint(variables.reads(index))
                and (span := self._span(index))
            ):
                self._need((span[0] >= 0) & (span[1] < extent))
                self.nodes.add(index)

    def _axes(self, node: ast.AST) -> tuple[list[tuple[ast.expr, Word]], Sequence[Word]]:
        """Each leading index with its extent, and the shape if it is only indexed so."""
        if isinstance(node, ast.Name):
            array = None if node.id in self._written else self._peek(node.id)
            return [], array.shape if isinstance(array, View) else ()
        if not isinstance(node, ast.Subscript):
            return [], ()
        shape = self._axes(node.value)[1]
        keys = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        count = next((at for at, key in enumerate(keys) if self._span(key) is None), len(keys))
        pairs = list(zip(keys[:count], shape, strict=False))
        return pairs, shape[count:] if count == len(keys) else ()

    def _counter(self, name: str) -> None:
        """One that only ever goes up or down by a little."""
        steps = [x for x in variables.own_nodes(self._loop) if _is_step(x, name)]
        value = self._peek(name)
        if (
            len(steps) == len(self._assignments(name))
            and isinstance(value, Number)
            and value.dtype == INT64
        ):
            self._need((value.word < _LARGEST_COUNTER) & (value.word > -_LARGEST_COUNTER))
            self.nodes.update(steps)


def _is_step(node: ast.AST, name: str) -> bool:
    match node:
        case ast.AugAssign(ast.Name(own), ast.Add() | ast.Sub(), ast.Constant(step)):
            return own == name and type(step) is int and step <= LARGEST
    return False


def _compared(test: ast.AST) -> Iterator[str]:
    """The variables that it looks at other than as indices."""
    if isinstance(test, ast.Name):
        yield test.id
    elif not isinstance(test, ast.Subscript):
        for child in ast.iter_child_nodes(test):
            yield from _compared(child)
