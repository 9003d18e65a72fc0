"""The instructions that `csrc/program/entry` follows on each call.

A script has tests, which decide whether a trace still applies and find its parameters, and
builders, which make the result. Both read *sources*: a register, or the complement of a constant's
index. The first registers hold the arguments, and each instruction fills the next ones.

The last test is a formula, which has the guards on the sizes that the others have read.
"""

import enum
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler.capture import bytecode
from weavepy.compiler.symbolic import Scope, Symbol
from weavepy.compiler.symbolic.formulas import formula_for

Source = int
# A shape, strides and a dtype; then nothing, or for each extent and stride the input of the formula
# that it goes to. Those with -1 must be as they are here.
Layout = tuple[tuple[int, ...], tuple[int, ...], np.dtype[Any], tuple[int, ...]]

# Outputs and built objects get their registers once all tests are known. Until then they count
# from these numbers.
_FIRST_OUTPUT, _FIRST_BUILT = 1 << 28, 2 << 28


class Opcode(enum.IntEnum):
    """In the order of `opcode` in entry.h."""

    ARRAY = 0  # an array of type `value` and this layout, for slot `number`
    TWIN = enum.auto()  # the same, but a writeable view of what is in that slot already
    FLOAT = enum.auto()  # a Python float, for slot `number`
    SCALAR = enum.auto()  # a NumPy scalar or a Python complex, of type `value`, for slot `number`
    NUMBER = enum.auto()  # a number of type `value`, for input `number` of the formula
    EQUAL = enum.auto()  # of the type of `value` and equal to it, as strictly as `same_value`
    SAME = enum.auto()  # is the operand
    DISTINCT = enum.auto()  # is none of the operands
    TYPE = enum.auto()  # of type `value` exactly
    SEQUENCE = enum.auto()  # a list or tuple of type `value`; yields its `number` items
    MAPPING = enum.auto()  # a dict with the keys `value`, in order; yields its values
    ITEM = enum.auto()  # yields a dict's item `value`, or ABSENT
    CELL = enum.auto()  # yields the content of a function's cell `number`, or ABSENT
    ATTRIBUTE = enum.auto()  # yields the attribute `value`, or ABSENT
    FUNCTION = enum.auto()  # `value` is its (code, globals); yields its two kinds of defaults
    CLASS = enum.auto()  # value(class) is true; asked only when the class has been modified
    CALL = enum.auto()  # yields value(*operands); as a test, it fails if that raises
    NEW_INT = enum.auto()  # from the formula's register `number`
    NEW_FLOAT = enum.auto()
    NEW_TUPLE = enum.auto()
    NEW_LIST = enum.auto()
    NEW_DICT = enum.auto()  # with the keys `value`


class Instruction(NamedTuple):
    op: Opcode
    source: Source = 0
    value: Any = None
    number: int = 0
    operands: tuple[Source, ...] = ()
    layout: Layout | None = None
    written: bool = False


class Script:
    def __init__(self, positional_count: int, keywords: Sequence[str]) -> None:
        self._positional_count = positional_count
        self._keywords = tuple(keywords)
        self._registers = positional_count + len(keywords)
        self._constants: dict[int, tuple[Source, object]] = {}
        self._tests: list[Instruction] = []
        self._builders: list[Instruction] = []
        self._output_count = 0

    def constant(self, value: object) -> Source:
        return self._constants.setdefault(id(value), (~len(self._constants), value))[0]

    # ---- Tests ----

    def test(self, op: Opcode, source: Source, value: object = None, number: int = 0) -> None:
        is_trivial = op is Opcode.EQUAL and self._constants.get(id(value), (None,))[0] == source
        if not is_trivial:
            self._tests.append(Instruction(op, source, value, number))

    def same(self, source: Source, other: Source) -> None:
        if source != other:
            self._tests.append(Instruction(Opcode.SAME, source, operands=(other,)))

    def pin(self, source: Source, value: object) -> None:
        self.same(source, self.constant(value))

    def distinct(self, source: Source, others: Sequence[Source]) -> None:
        if others:
            self._tests.append(Instruction(Opcode.DISTINCT, source, operands=tuple(others)))

    def keys(self, source: Source, keys: Iterable[object]) -> None:
        """Those of a dict or a set, in order."""
        self.test(Opcode.EQUAL, self.convert(tuple, source), tuple(keys))

    def array(
        self, source: Source, kind: type, layout: Layout, slot: int, op: Opcode = Opcode.ARRAY
    ) -> None:
        self._tests.append(Instruction(op, source, kind, slot, layout=layout))

    def item(self, source: Source, key: str) -> Source:
        return self._yield(Instruction(Opcode.ITEM, source, key), 1)[0]

    def cell(self, function: Source, index: int) -> Source:
        return self._yield(Instruction(Opcode.CELL, function, number=index), 1)[0]

    def attribute(self, source: Source, name: str) -> Source:
        return self._yield(Instruction(Opcode.ATTRIBUTE, source, name), 1)[0]

    def convert(self, function: Callable[..., object], *operands: Source) -> Source:
        return self._yield(Instruction(Opcode.CALL, operands[0], function, operands=operands), 1)[0]

    def sequence(self, source: Source, items: Sequence[object]) -> range:
        return self._yield(
            Instruction(Opcode.SEQUENCE, source, type(items), len(items)), len(items)
        )

    def mapping(self, source: Source, items: dict[Any, Any]) -> range:
        if type(items) is not dict:
            self.test(Opcode.TYPE, source, type(items))
            source = self.convert(dict, source)
        return self._yield(
            Instruction(Opcode.MAPPING, source, tuple(items), len(items)), len(items)
        )

    def function(self, source: Source, function: Any) -> range:
        identity = (bytecode.original(function.__code__), function.__globals__)
        return self._yield(Instruction(Opcode.FUNCTION, source, identity), 2)

    def _yield(self, test: Instruction, count: int) -> range:
        self._tests.append(test)
        self._registers += count
        return range(self._registers - count, self._registers)

    # ---- Builders ----

    def output(self) -> Source:
        """The graph's next output."""
        self._output_count += 1
        return _FIRST_OUTPUT + self._output_count - 1

    def build(self, op: Opcode, operands: Sequence[Source], value: object = None) -> Source:
        self._builders.append(Instruction(op, 0, value, operands=tuple(operands)))
        return _FIRST_BUILT + len(self._builders) - 1

    def call(self, function: Callable[..., object], *operands: Source) -> Source:
        return self.build(Opcode.CALL, operands, function)

    def number(self, symbol: Symbol) -> Source:
        return self.build(
            Opcode.NEW_INT if symbol.__class__ is int else Opcode.NEW_FLOAT, (), symbol
        )

    # ---- The whole ----

    def assemble(
        self, result: Source, written: Collection[int], runner: Instruction | None, scope: Scope
    ) -> tuple[Any, Any, Any, Any, Any, Source, int, bytes]:
        """The first arguments of a `Specialization`.

        The outputs come from its native program, or else are the items of what `runner` yields.
        """
        prelude, first = [], self._registers + (runner is not None)
        if runner is not None:
            items = [(self._registers, self.constant(at)) for at in range(self._output_count)]
            prelude = [
                runner,
                *(Instruction(Opcode.CALL, 0, operator.getitem, 0, x) for x in items),
            ]
        first_built = first + self._output_count

        def resolve(source: Source) -> Source:
            if source >= _FIRST_BUILT:
                return first_built + source - _FIRST_BUILT
            return first + source - _FIRST_OUTPUT if source >= _FIRST_OUTPUT else source

        tests = [
            test._replace(written=True)
            if test.op is Opcode.ARRAY and test.number in written
            else test
            for test in self._tests
        ]
        builders = [x._replace(operands=tuple(map(resolve, x.operands))) for x in self._builders]
        numbers = [at for at, x in enumerate(builders) if type(x.value) is Symbol]
        formula, registers = formula_for(scope, [builders[at].value for at in numbers])
        for at, register in zip(numbers, registers, strict=True):
            builders[at] = builders[at]._replace(value=None, number=register)
        return (
            self._positional_count,
            self._keywords,
            tuple(value for _, value in self._constants.values()),
            tuple(tests),
            (*prelude, *builders),
            resolve(result),
            first_built + len(builders),
            formula.encode(),
        )
