"""Symbols and guards as the instructions that `csrc/program/formula.c` follows on each call."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

from weavepy.compiler.symbolic.operations import ANY_INT, Op
from weavepy.compiler.symbolic.scope import Scope
from weavepy.compiler.symbolic.symbol import Symbol


class Formula(NamedTuple):
    """Its registers hold the inputs, then the constants, then the result of each instruction."""

    limits: tuple[tuple[int, int], ...] = ()  # for the bits of each input
    constants: tuple[Any, ...] = ()
    instructions: tuple[tuple[int, ...], ...] = ()  # an `Op`, and the registers of its operands

    def encode(self) -> bytes:
        words = [len(self.limits), len(self.constants), len(self.instructions)]
        words += (limit for pair in self.limits for limit in pair)
        words += map(bits_of, self.constants)
        for instruction in self.instructions:
            words += (*instruction, 0, 0)[:4]
        return array("q", words).tobytes()

    def inputs_of(self, registers: Sequence[int]) -> list[int]:
        """Those that these registers depend on."""
        needed, first = set(registers), len(self.limits) + len(self.constants)
        for register, (_, *operands) in reversed(list(enumerate(self.instructions, first))):
            needed.update(operands if register in needed else ())
        return [register for register in range(len(self.limits)) if register in needed]

    def rebuild(self, scope: Scope) -> list[Any]:
        """Its registers as symbols of a scope that has such inputs. It must have no guards."""
        registers = [*scope.inputs, *self.constants]
        for op, *operands in self.instructions:
            registers.append(scope.apply(Op(op), *map(registers.__getitem__, operands)))
        return registers


def bits_of(number: Any) -> int:
    return number if type(number) is int else struct.unpack("q", struct.pack("d", number))[0]


def formula_for(
    scope: Scope, wanted: Sequence[Any], guarded: bool = True
) -> tuple[Formula, list[int]]:
    """One that computes these numbers, and their registers."""
    writer = _Writer(scope)
    guards = [scope.symbols[serial] for serial in sorted(scope.bounded)] if guarded else []
    writer.define([*guards, *(scope.symbols[x] for x, _ in scope.excluded if guarded)])
    for symbol in guards:
        if symbol.op or len(symbol.polynomial) > 1 or len(symbol.polynomial[0][0]) > 1:
            writer.emit(Op.WITHIN, *map(writer.place, (symbol, *_limits(symbol))))
    for serial, value in sorted(scope.excluded) if guarded else ():
        symbol = scope.symbols[serial]
        if max(symbol.low, ANY_INT[0]) <= value <= min(symbol.high, ANY_INT[1]):
            writer.emit(Op.DIFFERS, writer.place(symbol), writer.place(value))
    writer.define(wanted)
    places = list(map(writer.place, wanted))
    limits = tuple(_limits(symbol) if guarded else ANY_INT for symbol in scope.inputs)
    return writer.finish(limits, places)


def _limits(symbol: Symbol) -> tuple[int, int]:
    if type(symbol.value) is float:
        return (bits_of(symbol.value),) * 2 if symbol.is_pinned else ANY_INT
    return max(symbol.low, ANY_INT[0]), min(symbol.high, ANY_INT[1])


class _Writer:
    """Until it finishes, the place of a constant is the complement of its index."""

    def __init__(self, scope: Scope) -> None:
        self._symbols, self._inputs = scope.symbols, len(scope.inputs)
        self._places = {symbol.serial: at for at, symbol in enumerate(scope.inputs)}
        self._constants: dict[tuple[type, int], tuple[int, Any]] = {}
        self._instructions: dict[tuple[int, ...], int] = {}

    def place(self, number: Any) -> int:
        if type(number) is Symbol:
            return self._places[number.serial]
        entry = ~len(self._constants), number
        return self._constants.setdefault((type(number), bits_of(number)), entry)[0]

    def emit(self, op: Op, *operands: int) -> int:
        place = self._inputs + len(self._instructions)
        return self._instructions.setdefault((int(op), *operands), place)

    def define(self, numbers: Sequence[Any]) -> None:
        needed: set[int] = set()
        pending = [x.serial for x in numbers if type(x) is Symbol]
        while pending:
            serial = pending.pop()
            if serial not in needed and serial not in self._places:
                needed.add(serial)
                symbol = self._symbols[serial]
                pending += (x.serial for x in symbol.operands if type(x) is Symbol)
                pending += (factor for factors, _ in symbol.polynomial for factor in factors)
        for serial in sorted(needed):
            symbol = self._symbols[serial]
            if symbol.op is None:
                self._places[serial] = self._sum(symbol)
            else:
                self._places[serial] = self.emit(symbol.op, *map(self.place, symbol.operands))

    def _sum(self, symbol: Symbol) -> int:
        total = None
        for factors, coefficient in reversed(symbol.polynomial):
            parts = [self._places[factor] for factor in factors]
            term, *others = (
                parts if parts and coefficient == 1 else [*parts, self.place(coefficient)]
            )
            for other in others:
                term = self.emit(Op.MULTIPLY, term, other)
            total = term if total is None else self.emit(Op.ADD, total, term)
        assert total is not None
        return total

    def finish(
        self, limits: tuple[tuple[int, int], ...], places: list[int]
    ) -> tuple[Formula, list[int]]:
        def register(place: int) -> int:
            if place < 0:
                return self._inputs + ~place
            return place if place < self._inputs else place + len(self._constants)

        constants = tuple(number for _, number in self._constants.values())
        instructions = tuple((op, *map(register, rest)) for op, *rest in self._instructions)
        return Formula(limits, constants, instructions), list(map(register, places))
