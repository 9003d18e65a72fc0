"""Functions of plain numbers and symbols alike."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

from weavepy.compiler.symbolic.operations import VALUES, Op
from weavepy.compiler.symbolic.symbol import Symbol, type_of

Value = TypeVar("Value")
Number = TypeVar("Number", bound=float)


class _Extreme(Protocol):
    def __call__(self, *numbers: Number) -> Number: ...


def hint(number: Value) -> Value:
    """This call's value, with no guard. See `unguarded`."""
    return number.value if type(number) is Symbol else number  # type: ignore[attr-defined]


def exact(number: Value) -> Value:
    """The plain number, which pins it. Any other value stays itself."""
    return number.pin() if type(number) is Symbol else number  # type: ignore[attr-defined]


def bounds(number: Any) -> tuple[Any, Any]:
    """What it lies between in every call that passes the guards so far."""
    return number.scope.bounds(number) if type(number) is Symbol else (number, number)


def varies(number: Any) -> bool:
    """Whether it is still a symbol. No bit of a result may depend on the answer."""
    if type(number) is not Symbol or number.is_pinned:
        return False
    low, high = number.scope.bounds(number)
    return bool(low != high or type(low) is float)


def may_be(condition: Any) -> bool:
    """Whether a number is other than zero in some call, as far as its bounds tell."""
    return bounds(condition) != (0, 0)


def all_equal(pairs: Iterable[tuple[Any, Any]]) -> bool:
    """Of ints. It leaves no guard if some pair surely differs, and else as few as it can."""
    gaps = []
    for a, b in pairs:
        if type(gap := a - b) is Symbol:
            gaps.append(gap)
        elif gap:
            return False
    if any(low > 0 or high < 0 for low, high in map(bounds, gaps)):
        return False
    return not any(sorted(gaps, key=lambda gap: gap.value == 0))


def tuple_constructor(kind: Any) -> Any:
    """It runs no `__new__` that is written in Python. One in C, as `torch.Size` has, must run."""
    return next(x.__new__ for x in kind.__mro__ if type(x.__new__) is type(tuple.__new__))


def tuple_of(kind: Any, items: Iterable[Any]) -> Any:
    return tuple_constructor(kind)(kind, tuple(items))


def substituted(value: Any, function: Callable[[Any], Any], also: type = Symbol) -> Any:
    """With `function(symbol)` for each symbol in nested tuples, lists, dicts and slices."""
    kind: Any = type(value)
    if kind is Symbol or kind is also:
        return function(value)
    if kind is dict:
        return {key: substituted(item, function, also) for key, item in value.items()}
    if kind is slice:
        return slice(*substituted((value.start, value.stop, value.step), function, also))
    if kind is not list and not issubclass(kind, tuple):
        return value
    items = [x if type(x) is int else substituted(x, function, also) for x in value]
    if all(map(operator.is_, items, value)):
        return value
    return items if kind is list else tuple_of(kind, items)


def _scope_of(*numbers: Any) -> Any:
    for number in numbers:
        if type(number) is Symbol and not number.is_pinned:
            return number.scope
    return None


def less(a: Any, b: Any) -> Any:
    """`a < b` as a number for `where`, with no guard."""
    if (scope := _scope_of(a, b)) is None:
        return int(hint(a) < hint(b))
    if type_of(a) is type_of(b) is int:
        return scope.apply(Op.LESS, a, b)
    return scope.apply(Op.FLOAT_LESS, scope.as_float(a), scope.as_float(b))


def where(condition: Any, a: Number, b: Number) -> Number:
    """`a if condition else b`, with no guard."""
    if not varies(condition):
        return a if hint(condition) else b
    scope = condition.scope
    if not type_of(a) is type_of(b) is int:
        a, b = scope.as_float(a), scope.as_float(b)
    chosen: Number = scope.apply(Op.SELECT, condition, a, b)
    return chosen


def _extreme(python: Callable[..., Any], op: Op) -> Any:
    def extreme(best: Any, *others: Any) -> Any:
        for other in others:
            if type(best) is not Symbol and type(other) is not Symbol:
                best = python(best, other)
            elif type_of(best) is type_of(other) is int and (scope := _scope_of(best, other)):
                best = scope.apply(op, best, other)
            else:
                wins = less(other, best) if op is Op.MINIMUM else less(best, other)
                best = where(wins, other, best)
        return best

    return extreme


# `min` and `max` of some numbers, with no guard.
least: _Extreme = _extreme(min, Op.MINIMUM)
most: _Extreme = _extreme(max, Op.MAXIMUM)


def _of_math(op: Op, is_defined: Callable[[Any], bool]) -> Callable[[Any], Any]:
    def function(number: Any) -> Any:
        if (scope := _scope_of(number)) is None or not is_defined(number):
            return VALUES[op](exact(number))
        return scope.apply(op, scope.as_float(number))

    return function


sqrt = _of_math(Op.SQRT, lambda x: x >= 0)
# By name, what stands for the functions of `math`.
MATH: dict[str, Callable[..., Any]] = {
    "sqrt": sqrt,
    "log": _of_math(Op.LOG, lambda x: x > 0),
    "exp": _of_math(Op.EXP, lambda x: x < 700),
    "sin": _of_math(Op.SIN, lambda x: abs(x) < math.inf),
    "cos": _of_math(Op.COS, lambda x: abs(x) < math.inf),
}
