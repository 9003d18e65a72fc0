"""`Symbol`: an int or a float to Python, and an expression to its scope."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from weavepy.compiler.symbolic.operations import Op
from weavepy.compiler.symbolic.polynomials import Polynomial

_MOST_FACTORS = 8  # of a power that is multiplied out
_OPERATORS = 64  # no fewer than there are
_OPERATOR_NUMBERS = iter(range(_OPERATORS))


class Unhashable(Exception):
    """Tells a table that a key holds a symbol."""


def type_of(value: Any) -> type:
    """`type`, for which a symbol is the int or the float that it stands for."""
    return type(value.value) if type(value) is Symbol else type(value)


def _pinned(value: Any) -> Any:
    return value.pin() if type(value) is Symbol else value


def _binary(python: Callable[..., Any], build: Callable[..., Any] | None = None) -> Any:
    """The plain and the reflected operator. Where `build` gives None, both operands are pinned."""
    is_comparison = python in (operator.lt, operator.le, operator.eq, operator.ne)
    is_ring = python in (operator.add, operator.sub, operator.mul)  # These never need a guard.

    def apply(symbol: Symbol, other: Any, is_reflected: bool) -> Any:
        kind = type(other)
        if kind is bool:
            other, kind = int(other), int
        is_plain = kind in (int, float, Symbol)
        if not is_plain and (issubclass(kind, np.generic) or not issubclass(kind, numbers.Number)):
            return NotImplemented
        a, b = (other, symbol) if is_reflected else (symbol, other)
        scope = other.scope if symbol.is_pinned and kind is Symbol else symbol.scope
        may_build = is_plain and (scope.is_guarding or not is_comparison)
        if build and may_build and (result := build(scope, a, b)) is not None:
            return result
        return python(_pinned(a), _pinned(b))

    def method(is_reflected: bool) -> Callable[[Symbol, Any], Any]:
        number = next(_OPERATOR_NUMBERS)

        # The layers of a model ask the same many times over, so this is most of planning's time.
        def remembering(symbol: Symbol, other: Any) -> Any:
            kind = type(other)
            if kind is int:
                key: Any = other * _OPERATORS + number
            elif kind is Symbol:
                key = other.name, number
            elif kind is float and other:
                key = other, number
            else:
                return apply(symbol, other, is_reflected)
            if (result := symbol.results.get(key)) is None:
                result = apply(symbol, other, is_reflected)
                if symbol.scope.is_guarding or (is_ring and type(result) is Symbol):
                    symbol.results[key] = result
            return result

        return remembering

    return method(False), method(True)


def _are_ints(a: Any, b: Any) -> bool:
    return type_of(a) is type_of(b) is int


def _on_floats(scope: Any, op: Op, a: Any, b: Any) -> Any:
    return scope.apply(op, scope.as_float(a), scope.as_float(b))


def _add(scope: Any, a: Any, b: Any) -> Any:
    return scope.apply(Op.ADD, a, b) if _are_ints(a, b) else _on_floats(scope, Op.FLOAT_ADD, a, b)


def _subtract(scope: Any, a: Any, b: Any) -> Any:
    if _are_ints(a, b):
        return scope.apply(Op.ADD, a, -b)
    return _on_floats(scope, Op.FLOAT_SUBTRACT, a, b)


def _multiply(scope: Any, a: Any, b: Any) -> Any:
    if _are_ints(a, b):
        return scope.apply(Op.MULTIPLY, a, b)
    return _on_floats(scope, Op.FLOAT_MULTIPLY, a, b)


def _divide(scope: Any, a: Any, b: Any) -> Any:
    if _are_ints(a, b) and b != 0 and (ratio := scope.ratio(a, b)) is not None:
        return ratio
    if _are_ints(a, b) and not (scope.is_exact_float(a) and scope.is_exact_float(b)):
        return None  # Python rounds only the quotient.
    return _on_floats(scope, Op.FLOAT_DIVIDE, a, b) if b != 0 else None


def _floor_divide(scope: Any, a: Any, b: Any) -> Any:
    return scope.apply(Op.FLOOR_DIVIDE, a, b) if _are_ints(a, b) and b != 0 else None


def _remainder(scope: Any, a: Any, b: Any) -> Any:
    if b == 0:
        return None
    if _are_ints(a, b):
        return scope.apply(Op.REMAINDER, a, b)
    return _on_floats(scope, Op.FLOAT_REMAINDER, a, b)


def _power(scope: Any, a: Any, b: Any) -> Any:
    if _are_ints(a, b):
        return math.prod([a] * b) if type(b) is int and 0 <= b <= _MOST_FACTORS else None
    if not a > 0:
        return None
    result = _on_floats(scope, Op.POWER, a, b)
    return result if result < math.inf else None  # Python raises where C overflows.


def _shift(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda _, a, b: function(a, 1 << b) if type(b) is int and _are_ints(a, b) else None


def _and(_: Any, a: Any, b: Any) -> Any:
    return a % (b + 1) if type(b) is int and _are_ints(a, b) and b >= 0 == b & (b + 1) else None


def _is_below(scope: Any, a: Any, b: Any) -> Any:
    if type(a) is int:
        return not scope.is_below(b, a + 1)
    return scope.is_below(a, b) if type(b) is int else scope.is_below(a - b, 0)


def _less(scope: Any, a: Any, b: Any) -> bool | None:
    if _are_ints(a, b):
        return bool(_is_below(scope, a, b))
    if not (scope.is_exact_float(a) and scope.is_exact_float(b)):
        return None
    return bool(_on_floats(scope, Op.FLOAT_LESS, a, b))


def _at_most(scope: Any, a: Any, b: Any) -> bool | None:
    if _are_ints(a, b):
        return not _is_below(scope, b, a)
    if not (scope.is_exact_float(a) and scope.is_exact_float(b)):
        return None
    return bool(_on_floats(scope, Op.FLOAT_LESS, a, b) + _on_floats(scope, Op.FLOAT_EQUAL, a, b))


def _equal(scope: Any, a: Any, b: Any) -> bool | None:
    if _are_ints(a, b):
        return bool(scope.is_equal(a, b) if type(b) is int else scope.is_equal(a - b, 0))
    if not (scope.is_exact_float(a) and scope.is_exact_float(b)):
        return None
    return bool(_on_floats(scope, Op.FLOAT_EQUAL, a, b))


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: function(self.pin(), *map(_pinned, others))


class Symbol:
    """`value` is this call's. In each call that passes the guards, it is from `low` to `high`.

    It is an input if it has no `op` and no `polynomial` but itself.
    """

    __slots__ = (
        "high",
        "is_pinned",
        "low",
        "name",
        "op",
        "operands",
        "polynomial",
        "results",
        "scope",
        "serial",
        "value",
    )

    # The tracer sets this, since only there do symbols meet NumPy's functions.
    call_numpy: ClassVar[Any]

    scope: Any
    serial: int
    name: str  # what stands for it in a key, since a hash pins it
    op: Op | None
    operands: tuple[Any, ...]
    polynomial: Polynomial
    value: Any
    low: Any
    high: Any
    is_pinned: bool
    results: dict[Any, Any]  # of its operators

    def pin(self) -> Any:
        if not self.is_pinned:
            self.scope.pin(self)
        return self.value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    __add__, __radd__ = _binary(operator.add, _add)
    __sub__, __rsub__ = _binary(operator.sub, _subtract)
    __mul__, __rmul__ = _binary(operator.mul, _multiply)
    __truediv__, __rtruediv__ = _binary(operator.truediv, _divide)
    __floordiv__, __rfloordiv__ = _binary(operator.floordiv, _floor_divide)
    __mod__, __rmod__ = _binary(operator.mod, _remainder)
    __divmod__, __rdivmod__ = _binary(divmod, lambda _, a, b: (a // b, a % b))
    _pow, __rpow__ = _binary(operator.pow, _power)
    __lshift__, __rlshift__ = _binary(operator.lshift, _shift(operator.mul))
    __rshift__, __rrshift__ = _binary(operator.rshift, _shift(operator.floordiv))
    __and__, __rand__ = _binary(operator.and_, _and)
    __or__, __ror__ = _binary(operator.or_)
    __xor__, __rxor__ = _binary(operator.xor)
    __lt__, __gt__ = _binary(operator.lt, _less)
    __le__, __ge__ = _binary(operator.le, _at_most)
    __eq__ = _binary(operator.eq, _equal)[0]
    __ne__ = _binary(operator.ne, lambda _, a, b: not a == b)[0]  # noqa: SIM201

    def __pow__(self, exponent: Any, modulus: Any = None) -> Any:
        if modulus is None:
            return self._pow(exponent)
        return pow(self.pin(), _pinned(exponent), _pinned(modulus))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __invert__(self) -> Any:
        return -1 - self if type(self.value) is int else ~self.value

    def __abs__(self) -> Any:
        if type(self.value) is int:
            return self.scope.apply(Op.MAXIMUM, self, -self)
        is_positive = self.scope.apply(Op.FLOAT_LESS, 0.0, self)
        return self.scope.apply(Op.SELECT, is_positive, self, 0.0 - self)

    def __floor__(self) -> Any:
        if type(self.value) is int:
            return self
        is_small = -(2.0**62) < self < 2.0**62
        return self.scope.apply(Op.FLOOR, self) if is_small else math.floor(self.pin())

    def __ceil__(self) -> Any:
        return -math.floor(-self)

    def __trunc__(self) -> Any:
        return math.floor(self) if type(self.value) is int or self >= 0 else math.ceil(self)

    def __hash__(self) -> int:
        if self.scope.refuses_hashes:
            raise Unhashable
        return hash(self.pin())

    def __index__(self) -> int:
        return operator.index(self.pin())

    __int__, __float__, __complex__ = _pinning(int), _pinning(float), _pinning(complex)
    __round__ = _pinning(round)
    __repr__, __format__ = _pinning(repr), _pinning(format)

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return type(self.value), (self.pin(),)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.value, name):
            raise AttributeError(f"{type(self.value).__name__!r} object has no attribute {name!r}")
        return getattr(self.pin(), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.pin(), dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Or NumPy would take it for an int64, rather than for a number that has no dtype."""
        plain = (np.ndarray.__array_function__, Symbol.__array_function__)
        if any(kind.__array_function__ not in plain for kind in types):
            return NotImplemented
        return Symbol.call_numpy(function, args, kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        plain = (np.ndarray.__array_ufunc__, Symbol.__array_ufunc__, None)
        if any(getattr(type(x), "__array_ufunc__", None) not in plain for x in inputs):
            return NotImplemented
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return Symbol.call_numpy(function, inputs, kwargs)
