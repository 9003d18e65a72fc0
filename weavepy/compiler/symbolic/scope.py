"""The symbols of one trace or one plan, and the guards that it has come to rely on."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from weavepy.compiler.symbolic import polynomials
from weavepy.compiler.symbolic.operations import (
    ANY_FLOAT,
    ANY_INT,
    LARGEST_EXACT_INT,
    VALUES,
    Bounds,
    Op,
    bounds_of,
)
from weavepy.compiler.symbolic.polynomials import Polynomial
from weavepy.compiler.symbolic.symbol import Symbol

_MOST_TERMS = 8
# With larger terms, a polynomial might overflow in this very call.
_LARGEST = 2**59

_MINUS_ONE = polynomials.constant(-1)
_NAMES = itertools.count()

active: ContextVar[Scope | None] = ContextVar("weavepy_scope", default=None)


@contextlib.contextmanager
def unguarded(when: bool = True) -> Iterator[None]:
    """Comparisons answer for this call and leave no guard.

    It is for choices that are valid at any size and change no bit of a result.
    """
    scope = active.get()
    if scope is None or not when or not scope.is_guarding:
        yield
        return
    scope.is_guarding = False
    try:
        yield
    finally:
        scope.is_guarding = True


class Scope:
    def __init__(self) -> None:
        self.symbols: list[Symbol] = []  # by serial number, so operands come first
        self.inputs: list[Symbol] = []
        # The guards: ints that must stay within their bounds, and values that ints must not have.
        self.bounded: set[int] = set()
        self.excluded: set[tuple[int, int]] = set()
        self.needed: set[int] = set()  # the inputs that `pin` fixed, rather than a chance equality
        self.is_guarding = True
        self.refuses_hashes = False
        self._results: dict[tuple[Any, ...], Any] = {}
        self._by_polynomial: dict[Polynomial, Symbol] = {}
        self._primitives: dict[int, tuple[Any, int, int]] = {}

    @contextlib.contextmanager
    def entered(self) -> Iterator[Scope]:
        """A symbol that outlives this is a constant."""
        token = active.set(self)
        try:
            yield self
        finally:
            active.reset(token)
            for symbol in self.symbols:
                symbol.is_pinned, symbol.results = True, {}
            self.symbols, self.inputs = [], []
            self._results, self._by_polynomial, self._primitives = {}, {}, {}

    def input(self, value: Any, bounds: Bounds | None = None) -> Symbol:
        """A number that each call supplies. An int is guarded to be within `bounds`."""
        symbol = self._new(
            None, (), value, bounds or (ANY_INT if type(value) is int else ANY_FLOAT)
        )
        self.inputs.append(symbol)
        return symbol

    def _new(
        self,
        op: Op | None,
        operands: tuple[Any, ...],
        value: Any,
        bounds: Bounds,
        polynomial: Polynomial = (),
    ) -> Symbol:
        symbol, serial = Symbol(), len(self.symbols)
        symbol.scope, symbol.serial, symbol.results = self, serial, {}
        symbol.name = f"s{next(_NAMES)}"
        symbol.op, symbol.operands, symbol.value = op, operands, value
        symbol.low, symbol.high = bounds
        symbol.is_pinned = symbol.low == symbol.high and type(value) is int
        symbol.polynomial = polynomial or (((serial,), 1),)
        self.symbols.append(symbol)
        self._by_polynomial[symbol.polynomial] = symbol
        return symbol

    # ---- Arithmetic ----

    def apply(self, op: Op, *operands: Any) -> Any:
        """A plain number if only one is possible."""
        key: list[Any] = [op]
        for x in operands:
            if type(x) is Symbol and (x.is_pinned or x.scope is not self):
                x = x.pin()
            key.append(x.name if type(x) is Symbol else x if type(x) is int else x.hex())
        result = self._results.get(found := tuple(key))
        if result is None:
            known = [x.value if type(x) is Symbol and x.is_pinned else x for x in operands]
            result = self._compute(op, known)
            if self.is_guarding or type(result) is Symbol:
                self._results[found] = result
        return result.value if type(result) is Symbol and result.is_pinned else result

    def _compute(self, op: Op, operands: list[Any]) -> Any:
        values = [x.value if type(x) is Symbol else x for x in operands]
        if Symbol not in map(type, operands):
            return VALUES[op](*values)
        try:
            value = VALUES[op](*values)
        except (ArithmeticError, ValueError):
            self._pin_all(operands)
            raise
        if any(type(x) is int and not ANY_INT[0] <= x <= ANY_INT[1] for x in (value, *values)):
            self._pin_all(operands)
            return value
        if (simpler := self._simplified(op, operands)) is not None:
            return simpler
        ranges = [(x.low, x.high) if type(x) is Symbol else _only(x) for x in operands]
        low, high = bounds = bounds_of(op, type(value) is float, ranges)
        if low == high and (type(value) is int or value):  # A float's zero has two signs.
            return value
        return self._new(op, tuple(operands), value, bounds)

    def _pin_all(self, operands: list[Any]) -> None:
        for operand in operands:
            if type(operand) is Symbol:
                operand.pin()

    def _simplified(self, op: Op, operands: list[Any]) -> Any:
        if op is Op.SELECT:
            condition, a, b = operands
            if type(condition) is not Symbol:
                return a if condition else b
            return a if a is b else None
        if op > Op.LESS:
            return None
        a, b = operands
        left, right = (
            x.polynomial if type(x) is Symbol else polynomials.constant(x) for x in (a, b)
        )
        if op is Op.ADD:
            return self._of(polynomials.add(left + right))
        if op is Op.MULTIPLY:
            return self._of(polynomials.multiply(left, right))
        if op in (Op.FLOOR_DIVIDE, Op.REMAINDER):
            return self._divided(op, left, b, right)
        if (
            gap := self._of(polynomials.add(left + polynomials.multiply(right, _MINUS_ONE)))
        ) is None:
            return None
        low, high = self.bounds(gap)
        if op is Op.LESS:
            return 1 if high < 0 else 0 if low >= 0 else None
        if high <= 0 or low >= 0:
            return a if (high <= 0) == (op is Op.MINIMUM) else b
        return None

    def _divided(self, op: Op, dividend: Polynomial, divisor: Any, terms: Polynomial) -> Any:
        """Takes out the multiples of the divisor that show."""
        quotient, remaining = polynomials.divide(dividend, terms)
        whole, rest = self._of(quotient), self._of(remaining)
        if whole is None or rest is None:
            return None
        if not remaining or (
            self.bounds(rest)[0] >= 0 and self.bounds(self.apply(Op.LESS, rest, divisor))[0]
        ):
            return whole if op is Op.FLOOR_DIVIDE else rest
        if not quotient or len(terms) > 1:
            return None
        part = self.apply(op, rest, divisor)
        return whole + part if op is Op.FLOOR_DIVIDE else part

    def _of(self, polynomial: Polynomial) -> Any:
        """None if it is long, or if a term is large."""
        if not polynomial or not polynomial[-1][0]:
            return polynomial[0][1] if polynomial else 0
        if (symbol := self._by_polynomial.get(polynomial)) is not None:
            return symbol.value if symbol.is_pinned else symbol
        values = [
            n * math.prod(self.symbols[x].value for x in factors) for factors, n in polynomial
        ]
        if len(polynomial) > _MOST_TERMS or max(map(abs, values)) > _LARGEST:
            return None
        low, high = self._bounds_of(polynomial)
        return low if low == high else self._new(None, (), sum(values), (low, high), polynomial)

    def _bounds_of(self, polynomial: Polynomial) -> Bounds:
        total_low = total_high = 0
        for factors, coefficient in polynomial:
            low = high = coefficient
            for factor in map(self.symbols.__getitem__, factors):
                corners = low * factor.low, low * factor.high, high * factor.low, high * factor.high
                low, high = min(corners), max(corners)
            total_low, total_high = total_low + low, total_high + high
        return total_low, total_high

    def ratio(self, a: Any, b: Any) -> float | None:
        """`a / b` if that is constant, and not a zero, whose sign would vary."""
        if type(a) is not Symbol or type(b) is not Symbol or a.is_pinned or b.is_pinned:
            return None
        (base, scale, shift), (other, by, offset) = self._primitive(a), self._primitive(b)
        return scale / by if base is other and shift * by == offset * scale else None

    def as_float(self, number: Any) -> Any:
        if type(number) is not Symbol:
            return float(number)
        return number if type(number.value) is float else self.apply(Op.FLOAT, number)

    def is_exact_float(self, number: Any) -> bool:
        is_int = type(number.value if type(number) is Symbol else number) is int
        return not is_int or bool(-LARGEST_EXACT_INT <= number <= LARGEST_EXACT_INT)

    # ---- Guards ----

    def _primitive(self, number: Symbol) -> tuple[Any, int, int]:
        """number = base * scale + shift. Guards go on the base, so that each tells about many."""
        if number.serial not in self._primitives:
            polynomial, scale, shift = polynomials.primitive(number.polynomial)
            base = self._of(polynomial)
            found = (number, 1, 0) if base is None else (base, scale, shift)
            self._primitives[number.serial] = found
        return self._primitives[number.serial]

    def bounds(self, number: Any) -> Bounds:
        """By all the guards so far."""
        if type(number) is not Symbol or number.is_pinned:
            value = number.value if type(number) is Symbol else number
            return value, value
        if type(number.value) is float:
            return number.low, number.high
        base, scale, shift = self._primitive(number)
        if type(base) is not Symbol:
            return number.value, number.value
        low, high = base.low * scale + shift, base.high * scale + shift
        return (low, high) if scale > 0 else (high, low)

    def _limit(self, number: Symbol, low: Any, high: Any) -> None:
        base, scale, shift = self._primitive(number)
        if scale < 0:
            low, high = high, low
        base.low = max(base.low, -((shift - low) // scale))
        base.high = min(base.high, (high - shift) // scale)
        base.is_pinned = base.low == base.high
        self.bounded.add(base.serial)

    def is_below(self, number: Any, limit: int) -> bool:
        low, high = self.bounds(number)
        if high < limit or low >= limit:
            return bool(high < limit)
        answer: bool = number.value < limit
        if self.is_guarding:
            self._limit(number, *((low, limit - 1) if answer else (limit, high)))
        return answer

    def is_equal(self, number: Any, value: int) -> bool:
        low, high = self.bounds(number)
        if low > value or high < value or low == high:
            return bool(low == high == value)
        answer: bool = number.value == value
        if not self.is_guarding:
            return answer
        if answer:
            self._limit(number, value, value)
        elif value in (low, high):
            self._limit(number, low + (low == value), high - (high == value))
        else:
            base, scale, shift = self._primitive(number)
            if (value - shift) % scale == 0:
                self.excluded.add((base.serial, (value - shift) // scale))
        return answer

    def pin(self, number: Symbol) -> None:
        if not self.is_guarding:
            return
        if type(number.value) is float:
            for operand in self._sources(number):
                operand.pin()
        elif (bounds := self.bounds(number))[0] != bounds[1]:
            free = [x for x in self.inputs if not x.is_pinned]
            self._limit(number, number.value, number.value)
            self.needed.update(x.serial for x in free if x.is_pinned)
        number.is_pinned = True

    def _sources(self, number: Symbol) -> list[Symbol]:
        """A float comes from ints, or else from an input, which only its bits can pin."""
        if number.op is None:
            self.bounded.add(number.serial)
        return [x for x in number.operands if type(x) is Symbol]


def _only(number: Any) -> Bounds:
    return (number, number) if math.isfinite(number) else ANY_FLOAT
