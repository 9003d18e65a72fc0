"""Python's built-in functions and `math`, on values that are known only at run time.

No protocol lets `float(x)` or `max(x, y)` return a traced value, so a fused function calls these
in their place. Each leaves to the real function whatever it need not trace.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.graph import elementwise
from weavepy.compiler.ops import Term
from weavepy.compiler.symbolic import MATH, Symbol, type_of
from weavepy.compiler.trace.arguments import result_type
from weavepy.compiler.trace.constants import check, depends_on_arrays, is_constant
from weavepy.compiler.trace.context import Effects, current_trace
from weavepy.compiler.trace.errors import unsupported
from weavepy.compiler.trace.protocols import Traced
from weavepy.compiler.trace.scalars import Scalar
from weavepy.compiler.trace.selection import Selection
from weavepy.compiler.trace.tracer import Tracer, lift, python_number
from weavepy.compiler.trace.ufuncs import compare, select
from weavepy.compiler.trace.unrolling import loop_range
from weavepy.compiler.trace.weak import is_python_number, python_int

# By the real function. Each returns NotImplemented to leave a call to that.
_TRACED: dict[Any, Callable[..., Any]] = {}
# sum() of up to this many rows adds them in Python's order, and so gives its bits.
_UNROLLED_ROWS = 16
_EXACT_POWERS_OF_TEN = 22


def is_python_function(value: Any) -> bool:
    """Whether `call_python` has anything to add to it."""
    return type(value) in (type, type(len)) and value in _TRACED


def call_python(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (
        args
        and type(args[0]) is Scalar
        and (function in (int, float) or function.__module__ == "math")
    ):
        args = args[0].number, *args[1:]
    result = NotImplemented if kwargs or not args else _TRACED[function](*args)
    return function(*args, **kwargs) if result is NotImplemented else result


def _varies(value: Any) -> bool:
    return type(value) is Tracer and not value.shape and not is_constant(value.node)


def _is_data(value: Any) -> bool:
    """Whether it is one element that no static argument could decide."""
    return _varies(value) and depends_on_arrays(value.node)


def _is_number(value: Any) -> bool:
    if type(value) is Tracer:
        return not value.shape
    is_numpys = dtypes.is_scalar_type(type(value)) or issubclass(type(value), Scalar)
    return is_numpys or type_of(value) in (bool, int, float)


def _is_vector(value: Any) -> bool:
    if type(value) is Selection:
        return value.ndim == 1
    return type(value) is Tracer and value.ndim == 1 and not is_constant(value.node)


# ---- Conversions ----


def _float(x: Any, *others: Any) -> Any:
    if type(x) is Symbol and not others:
        return x.scope.as_float(x)
    return python_number(graph.cast(x.node, float)) if _varies(x) and not others else NotImplemented


def _complex(*args: Any) -> Any:
    if len(args) > 2 or not any(map(_varies, args)):
        return NotImplemented
    if len(args) == 1:
        return python_number(graph.cast(args[0].node, complex))
    if not all(map(_is_number, args)):
        return NotImplemented
    x, y = (Term(lift(arg, np.float64).node) for arg in args)
    return python_number(x.plus_i(y).node)


def _bool(x: Any, *others: Any) -> Any:
    return python_number(graph.cast(x.node, bool)) if _is_data(x) and not others else NotImplemented


def _int(rounding: str, x: Any, *others: Any) -> Any:
    number = x.as_symbol() if type(x) is Tracer else x
    if type(number) is Symbol and rounding != "rint" and not others:
        return getattr(math, rounding)(number)
    return python_int(x.node, rounding) if _is_data(x) and not others else NotImplemented


def _round(x: Any, digits: Any = None) -> Any:
    if digits is None:
        return _int("rint", x)
    if not (_is_data(x) and x.weak and type_of(digits) is int):
        return NotImplemented
    if not dtypes.is_float(x.dtype):
        return python_int(np.round(x * 1, digits).node)
    if not 0 <= digits <= _EXACT_POWERS_OF_TEN:
        return NotImplemented
    return python_number(_round_decimal(Tracer(x.node, scalar=True), 10.0**digits).node)


def _round_decimal(x: Any, scale: float) -> Any:
    """Python rounds the exact product, so its rounding error breaks what only looks like a tie."""

    def halves(value: Any) -> tuple[Any, Any]:
        spread = value * (2.0**27 + 1)
        high = spread - (spread - value)
        return high, value - high

    product = x * scale
    (a, b), (c, d) = halves(x), halves(scale)
    error = (a * c - product) + a * d + b * c + b * d
    whole = np.rint(product)
    rest = product - whole
    whole = np.where((abs(rest) == 0.5) & (rest * error > 0), whole + 2 * rest, whole)
    return np.where(abs(product) < 2.0**53, np.copysign(whole / scale, x), x)


def _len(x: Any, *others: Any) -> Any:
    has_extent = type(x) is Selection or (type(x) is Tracer and x.shape)
    return x.shape[0] if has_extent and not others else NotImplemented


# ---- Reductions ----


def _extreme(real: Any, *args: Any) -> Any:
    if len(args) == 1 and _is_vector(args[0]):
        return _extreme_element(real, args[0])
    if len(args) == 1 and issubclass(type(args[0]), Traced):
        return NotImplemented
    items = list(args[0] if len(args) == 1 else args)
    if not all(map(_is_number, items)) or not any(map(_varies, items)):
        return real(items)
    if not any(map(_is_data, items)) and len({item.__class__ for item in items}) > 1:
        return real(items)  # Making the arguments static also keeps the winner's type.
    if current_trace().effects is Effects.REFUSE and len({x.__class__ for x in items}) > 1:
        raise unsupported(
            f"`{real.__name__}` of numbers of several types, between lines of Python,"
        )
    dtype = result_type(*items)
    if dtype.kind in "iu" and any(is_python_number(x) for x in items):
        dtype = np.promote_types(dtype, np.int64) if _exceeds(items, dtype) else dtype
    best, *others = (lift(item, dtype).node for item in items)
    for other in others:
        best = select(compare("greater" if real is max else "less", other, best), other, best)
    return Tracer(best, scalar=True, weak=all(map(is_python_number, items)))


def _exceeds(items: list[Any], dtype: np.dtype[Any]) -> bool:
    limits = np.iinfo(dtype)
    return any(type_of(x) is int and not limits.min <= x <= limits.max for x in items)


def _extreme_element(real: Any, vector: Any) -> Any:
    best = (np.nanmax if real is max else np.nanmin)(vector)
    if not dtypes.is_float(vector.dtype):
        return best
    # No comparison with a NaN holds: it stays if it comes first, and is passed over otherwise.
    return np.where(np.isnan(vector[0]), np.nan, best)[()]


def _sum(items: Any, start: Any = 0) -> Any:
    is_long = type(items) is Tracer and items.ndim > 0 and items.shape[0] > _UNROLLED_ROWS
    if not (is_long or type(items) is Selection) or not _is_number(start):
        return NotImplemented
    return start + items.sum(0, result_type(start, items.dtype.type(0)))


def _truth(real: Any, items: Any, *others: Any) -> Any:
    if others:
        return NotImplemented
    if _is_vector(items):
        return python_number((items.any() if real is any else items.all()).node)
    unknown = []
    for item in items:
        if _is_data(item):
            unknown.append(graph.cast(item.node, bool))
        elif bool(item) == (real is any):
            return real is any
    if not unknown:
        return real is all
    join = functools.partial(elementwise, "logical_or" if real is any else "logical_and")
    return python_number(functools.reduce(join, unknown))


# ---- math ----


def _math(op: str, arity: int, *args: Any) -> Any:
    if op in MATH and len(args) == 1 and type(args[0]) is Symbol:
        return MATH[op](args[0])
    if len(args) != arity or not all(map(_is_number, args)) or not any(map(_varies, args)):
        return NotImplemented
    terms = [Term(lift(arg, np.float64).node) for arg in args]
    if op in _TESTS:
        return python_number(terms[0].test(op).node)
    result = terms[0].apply(op, *terms[1:])
    _check_domain(op, terms, result)
    return python_number(result.node)


def _check_domain(op: str, terms: list[Term], result: Term) -> None:
    """`math` raises where NumPy makes a NaN of numbers, or an infinity of finite ones."""
    if op in _TOTAL:
        return
    numbers = functools.reduce(operator.and_, (x.equals(x) for x in terms))
    finite = functools.reduce(operator.and_, (x.test("isfinite") for x in terms))
    invalid, infinite = numbers & result.test("isnan"), finite & result.test("isinf")
    if op in _WITH_POLES or op == "power":
        invalid |= infinite & terms[0].equals(0) if op == "power" else infinite
    if op not in _GROWING or op == "power":
        check(invalid.node, ValueError, "math domain error")
    if op in _GROWING:
        check(infinite.node, OverflowError, "math range error")


def _log(x: Any, *base: Any) -> Any:
    if len(base) != 1:
        return _math("log", 1, x, *base)
    if not any(map(_varies, (x, *base))):
        return NotImplemented
    return call_python(math.log, x) / call_python(math.log, *base)


def _lgamma(*args: Any) -> Any:
    if len(args) != 1 or not _varies(args[0]):
        return NotImplemented
    x = Term(lift(args[0], np.float64).node)
    result = x.apply("gammaln")
    infinite = x.test("isfinite") & result.test("isinf")
    check((infinite & (x <= 0)).node, ValueError, "math domain error")
    check((infinite & (x > 0)).node, OverflowError, "math range error")
    return python_number(result.unless(x.test("isinf"), math.inf).node)


_TESTS = ("isnan", "isinf", "isfinite")
_TOTAL = (
    *("tanh", "arctan", "arcsinh", "arctan2", "hypot", "erf", "erfc"),
    *("fabs", "copysign", "cbrt", "degrees", "radians"),
)
_WITH_POLES = ("log", "log2", "log10", "log1p", "arctanh")
_GROWING = ("exp", "exp2", "expm1", "sinh", "cosh", "power")
_PARTIAL = ("sqrt", "sin", "cos", "tan", "arcsin", "arccos", "arccosh", "fmod")

for _op in (*_TESTS, *_TOTAL, *_WITH_POLES, *_GROWING, *_PARTIAL):
    _real = getattr(math, _op.replace("arc", "a").replace("power", "pow"))
    _arity = 2 if _op in ("arctan2", "hypot", "copysign", "power", "fmod") else 1
    _TRACED[_real] = functools.partial(_math, _op, _arity)
_TRACED |= {float: _float, bool: _bool, round: _round, len: _len, sum: _sum, math.log: _log}
_TRACED[complex] = _complex
_TRACED[range] = loop_range
_TRACED[math.lgamma] = _lgamma
_TRACED[int] = functools.partial(_int, "trunc")
_TRACED |= {f: functools.partial(_int, f.__name__) for f in (math.trunc, math.floor, math.ceil)}
_TRACED |= {real: functools.partial(_extreme, real) for real in (min, max)}
_TRACED |= {real: functools.partial(_truth, real) for real in (any, all)}
