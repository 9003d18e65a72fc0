"""Numbers that depend on where a block starts and how long it is.

They have the values of one block. Each comparison leaves a guard, and whatever has been worked out
holds for all the blocks that pass the guards.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

Weights = tuple[int, ...]
Range = tuple[Any, Any]  # a start and a stop, each an int or an `Affine`
Box = tuple[Range, ...]


class NotAffine(Exception):
    """A division has left a remainder that depends on the block."""


class Formula(NamedTuple):
    constant: int
    weights: Weights


def evaluate(number: Formula | int, values: Sequence[int]) -> int:
    if type(number) is not Formula:
        return number  # type: ignore[return-value]
    return number.constant + sum(w * x for w, x in zip(number.weights, values, strict=True) if w)


def frozen(number: Any) -> Any:
    """A formula or an int. It is equal for numbers that are equal for every block."""
    return Formula(number.constant, number.weights) if type(number) is Affine else number


class Guards:
    def __init__(self, values: Sequence[int]) -> None:
        self._values = values
        self._least: dict[Weights, int] = {}

    def variables(self) -> list[Any]:
        places = range(len(self._values))
        return [Affine(self, 0, tuple(int(at == own) for at in places)) for own in places]

    def is_negative(self, number: Affine) -> bool:
        constant, weights = number.constant, number.weights
        if answer := constant + sum(map(operator.mul, weights, self._values)) < 0:
            constant, weights = -constant - 1, tuple(-weight for weight in weights)
        self._least[weights] = max(-constant, self._least.get(weights, -constant))
        return answer

    def hold_for(self, values: Sequence[int]) -> bool:
        return all(sum(map(operator.mul, w, values)) >= least for w, least in self._least.items())


class Affine:
    """What no longer depends on the block becomes a plain int."""

    __slots__ = ("constant", "guards", "weights")

    def __init__(self, guards: Guards, constant: int, weights: Weights) -> None:
        self.guards, self.constant, self.weights = guards, constant, weights

    def _new(self, constant: int, weights: Weights) -> Any:
        return Affine(self.guards, constant, weights) if any(weights) else constant

    def __add__(self, other: Any) -> Any:
        if type(other) is not Affine:
            return Affine(self.guards, self.constant + other, self.weights)
        weights = tuple(map(operator.add, self.weights, other.weights))
        return self._new(self.constant + other.constant, weights)

    def __sub__(self, other: Any) -> Any:
        if type(other) is not Affine:
            return Affine(self.guards, self.constant - other, self.weights)
        weights = tuple(map(operator.sub, self.weights, other.weights))
        return self._new(self.constant - other.constant, weights)

    def __mul__(self, factor: Any) -> Any:
        if type(factor) is Affine:
            raise NotAffine
        if factor in (0, 1):
            return self if factor else 0
        return self._new(self.constant * factor, tuple(w * factor for w in self.weights))

    def __floordiv__(self, divisor: int) -> Any:
        if any(weight % divisor for weight in self.weights):
            raise NotAffine
        return self._new(self.constant // divisor, tuple(w // divisor for w in self.weights))

    def __neg__(self) -> Any:
        return self * -1

    def __rsub__(self, other: int) -> Any:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__

    def __lt__(self, other: Any) -> bool:
        return self._is_negative(self - other)

    def __gt__(self, other: Any) -> bool:
        return self._is_negative(other - self)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def _is_negative(self, number: Any) -> bool:
        return self.guards.is_negative(number) if type(number) is Affine else bool(number < 0)
