"""Values in registers, and what is known of them while compiling. Operators fold if they can."""

from __future__ import annotations

from weavepy.compiler.llvm.builder import Builder, Value

LOWEST, HIGHEST = -(2**63), 2**63 - 1
LONGEST = 2**56  # No array or list has more items.


class Word:
    """An i64 or an i1 lies between `low` and `high`. Nothing is known of the other types.

    `sizes` are the places of the kernel's operands that an int is about as large as. They only
    guide the choice between one kernel and the planner's passes.
    """

    __slots__ = ("b", "high", "low", "sizes", "value")

    def __init__(
        self,
        b: Builder,
        value: Value,
        low: int = LOWEST,
        high: int = HIGHEST,
        sizes: frozenset[int] = frozenset(),
    ) -> None:
        if value.type == "i1":
            low, high = max(low, 0), min(high, 1)
        elif value.type != "i64" or not LOWEST <= low <= high <= HIGHEST:
            low, high = LOWEST, HIGHEST
        self.b, self.low, self.high, self.sizes = b, low, high, sizes
        self.value = b.constant(low, value.type) if low == high else value

    @classmethod
    def of(cls, b: Builder, number: int) -> Word:
        return cls(b, Value("", "i1" if type(number) is bool else "i64"), int(number), int(number))

    @property
    def known(self) -> int | None:
        return self.low if self.low == self.high else None

    def like(self, other: Word | int) -> Word:
        return other if isinstance(other, Word) else Word.of(self.b, other)

    def within(self, low: int, high: int) -> Word:
        """The same, once a check has shown it to lie there."""
        low, high = max(low, self.low), min(high, self.high)
        return Word(self.b, self.value, low, high, self.sizes) if low <= high else self

    def sized(self, sizes: frozenset[int]) -> Word:
        return Word(self.b, self.value, self.low, self.high, sizes)

    # ---- Arithmetic, which wraps ----

    def bounds(self, opcode: str, other: Word) -> tuple[int, int]:
        """Those of the exact result of 'add', 'sub' or 'mul'."""
        if opcode == "mul":
            corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
            return min(corners), max(corners)
        if opcode == "add":
            return self.low + other.low, self.high + other.high
        return self.low - other.high, self.high - other.low

    def arithmetic(self, opcode: str, operand: Word | int) -> Word:
        other = self.like(operand)
        if other.known == int(opcode == "mul"):
            return self
        low, high = self.bounds(opcode, other)
        flag = " nsw" if LOWEST <= low <= high <= HIGHEST else ""
        if flag and low == high:
            return self.like(low)
        value = self.b.binary(opcode + flag, self.value, other.value)
        return Word(self.b, value, low, high, self.sizes | other.sizes)

    def __add__(self, other: Word | int) -> Word:
        return self.arithmetic("add", other)

    def __sub__(self, other: Word | int) -> Word:
        return self.arithmetic("sub", other)

    def __mul__(self, other: Word | int) -> Word:
        return self.arithmetic("mul", other)

    def __neg__(self) -> Word:
        return self.like(0) - self

    def quotient(self, other: Word) -> Word:
        """Of two that are not negative, the second not zero."""
        if other.known == 1:
            return self
        bounds = max(self.low, 0) // max(other.high, 1), self.high // max(other.low, 1)
        return Word(self.b, self.b.binary("udiv", self.value, other.value), *bounds, self.sizes)

    def at_least(self, floor: Word | int) -> Word:
        other = self.like(floor)
        if self.low >= other.high or other.low >= self.high:
            return self if self.low >= other.high else other
        bounds = max(self.low, other.low), max(self.high, other.high)
        value = self.b.intrinsic("smax", self.value, other.value)
        return Word(self.b, value, *bounds, self.sizes | other.sizes)

    def at_most(self, ceiling: Word | int) -> Word:
        other = self.like(ceiling)
        if self.high <= other.low or other.high <= self.low:
            return self if self.high <= other.low else other
        bounds = min(self.low, other.low), min(self.high, other.high)
        return Word(self.b, self.b.intrinsic("smin", self.value, other.value), *bounds, self.sizes)

    def moved(self, bytes: Word) -> Word:
        """For an address."""
        return self if bytes.known == 0 else Word(self.b, self.b.offset(self.value, bytes.value))

    # ---- Truth ----

    def _compare(self, predicate: str, other: Word, may_fail: bool, may_hold: bool) -> Word:
        if not (may_fail and may_hold):
            return self.like(may_hold)
        return Word(self.b, self.b.compare(predicate, self.value, other.value))

    def __lt__(self, operand: Word | int) -> Word:
        other = self.like(operand)
        return self._compare("slt", other, self.high >= other.low, self.low < other.high)

    def __le__(self, operand: Word | int) -> Word:
        other = self.like(operand)
        return self._compare("sle", other, self.high > other.low, self.low <= other.high)

    def __gt__(self, other: Word | int) -> Word:
        return self.like(other) < self

    def __ge__(self, other: Word | int) -> Word:
        return self.like(other) <= self

    def equals(self, operand: Word | int) -> Word:
        other = self.like(operand)
        if self.value == other.value:
            return self.like(True)
        return self._compare("eq", other, True, self.low <= other.high and other.low <= self.high)

    def is_below(self, end: Word) -> Word:
        """Whether it is in `range(end)`."""
        if self.low >= 0 or self.high < 0:
            return (self < end) & (self >= 0)
        return self._compare("ult", end, True, True)

    def __invert__(self) -> Word:
        if self.known is not None:
            return self.like(not self.known)
        return Word(self.b, self.b.binary("xor", self.value, 1))

    def __and__(self, other: Word) -> Word:
        if self.known is not None or other.known is not None:
            return self if self.known == 0 or other.known == 1 else other
        return Word(self.b, self.b.binary("and", self.value, other.value))

    def __or__(self, other: Word) -> Word:
        if self.known is not None or other.known is not None:
            return self if self.known == 1 or other.known == 0 else other
        return Word(self.b, self.b.binary("or", self.value, other.value))

    def pick(self, if_true: Word | int, if_false: Word | int) -> Word:
        yes, no = self.like(if_true), self.like(if_false)
        if self.known is not None or yes.value == no.value:
            return no if self.known == 0 else yes
        value = self.b.select(self.value, yes.value, no.value)
        return Word(
            self.b, value, min(yes.low, no.low), max(yes.high, no.high), yes.sizes | no.sizes
        )

    def __bool__(self) -> bool:
        raise TypeError("a word has no truth value while compiling")


class Inside(Word):
    """An index that is known to be in range, and not negative."""

    __slots__ = ()
