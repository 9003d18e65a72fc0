"""Roots, powers, exponentials and their kin on complex numbers.

Formulas serve ordinary operands. Infinities, NaNs and the ends of the range go to the C library,
lane by lane, which is where NumPy sends all of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from weavepy.compiler.dtypes import COMPLEX128, INT32
from weavepy.compiler.ops import exponential, floats, logarithm, trigonometry
from weavepy.compiler.ops.complex_arithmetic import (
    cast,
    divide,
    equal,
    join,
    parts,
    where,
)
from weavepy.compiler.ops.primitives import exact_product
from weavepy.compiler.ops.table import holomorphic
from weavepy.compiler.ops.term import Term
from weavepy.compiler.ops.vector import Vector, select

# NumPy multiplies out whole exponents below this.
_MULTIPLIED_OUT = 100


def _libm(name: str, *operands: Vector) -> Vector:
    """On x86-64 and aarch64, a `double complex` is passed as two doubles and returned as two."""
    first = operands[0]
    b, lanes = first.b, first.value.lanes
    slots = [b.variable(cast(z, COMPLEX128).value) for z in operands]
    with b.loop(0, 16 * lanes, 16) as at:
        places = [b.offset(slot, at) for slot in slots]
        arguments = [b.load(b.offset(place, k), "double") for place in places for k in (0, 8)]
        b.store(places[0], b.call(name, arguments, "{double, double}"))
    return cast(first.wrap(b.load(slots[0], "c128", lanes), COMPLEX128), first.dtype)


def _or_libm(result: Vector, is_ordinary: Vector, name: str, *operands: Vector) -> Vector:
    return result.replace_rarely(~is_ordinary, lambda: _libm(name, *operands))


def _can_be_squared(z: Vector) -> Vector:
    """Whether it is zero, or the sum of its parts' squares is far from both ends of the range."""
    x, y = parts(z)
    size, limit = abs(x) + abs(y), x.pick(2.0**50, 2.0**500)
    return (size < limit) & ((size > 1 / limit) | size.equals(0))


@holomorphic("sqrt", 40)
def sqrt(z: Vector) -> Vector:
    x, y = parts(z)
    large = ((abs(x) + (x * x + y * y).sqrt()) * 0.5).sqrt()
    small = abs(y) / select(large.equals(0), 1, large + large)
    root = join(select(x < 0, small, large), select(x < 0, large, small).with_sign_of(y))
    return _or_libm(root, _can_be_squared(z), "csqrt", z)


@holomorphic("log", 90)
def log(z: Vector) -> Vector:
    x, y = parts(z)
    large, small = abs(x).at_least(abs(y)), abs(x).at_most(abs(y))
    (p, p_error), (q, q_error) = exact_product(large, large), exact_product(small, small)
    # Near the unit circle, all the digits of the result are in those that the sum rounds away.
    excess = ((p - 1) + q) + (p_error + q_error)
    is_near = abs(excess) < 0.5
    size = select(is_near, logarithm.log1p(excess), logarithm.log(p + q)) * 0.5
    return _or_libm(join(size, trigonometry.arctan2(y, x)), _can_be_squared(z), "clog", z)


def _scaled(z: Vector, factor: float) -> Vector:
    return join(*(x * factor for x in parts(z)))


@holomorphic("log2", 92)
def log2(z: Vector) -> Vector:
    return _scaled(log(z), math.log2(math.e))


@holomorphic("log10", 92)
def log10(z: Vector) -> Vector:
    return _scaled(log(z), math.log10(math.e))


@holomorphic("log1p", 91)
def log1p(z: Vector) -> Vector:
    x, y = parts(z)
    return log(join(x + 1, y))


def _largest_exponent(x: Vector) -> float:
    return x.pick(88, 709)


@holomorphic("exp", 50)
def exp(z: Vector) -> Vector:
    x, y = parts(z)
    size = exponential.exp(x)
    result = join(size * trigonometry.cos(y), size * trigonometry.sin(y))
    return _or_libm(result, (x < _largest_exponent(x)) & floats.isfinite(y), "cexp", z)


@holomorphic("exp2", 52)
def exp2(z: Vector) -> Vector:
    return exp(_scaled(z, math.log(2)))


@holomorphic("expm1", 90)
def expm1(z: Vector) -> Vector:
    x, y = parts(z)
    half = trigonometry.sin(y * 0.5)
    real = exponential.expm1(x) * trigonometry.cos(y) - 2 * half * half
    return join(real, exponential.exp(x) * trigonometry.sin(y))


_Parts = tuple[Vector, Vector]


def _sinh(x: Vector, y: Vector) -> _Parts:
    return exponential.sinh(x) * trigonometry.cos(y), exponential.cosh(x) * trigonometry.sin(y)


def _cosh(x: Vector, y: Vector) -> _Parts:
    return exponential.cosh(x) * trigonometry.cos(y), exponential.sinh(x) * trigonometry.sin(y)


def _tanh(x: Vector, y: Vector) -> _Parts:
    sinh, cos = exponential.sinh(x), trigonometry.cos(y)
    size = sinh * sinh + cos * cos
    return sinh * exponential.cosh(x) / size, trigonometry.sin(y) * cos / size


def _by_formula(name: str, formula: Callable[[Vector, Vector], _Parts], z: Vector) -> Vector:
    """A hyperbolic function grows with the real part, and a circular one with the other."""
    x, y = parts(z)
    growing, turning = (x, y) if name.endswith("h") else (y, x)
    is_ordinary = (abs(growing) < _largest_exponent(x) / 2) & floats.isfinite(turning)
    return _or_libm(join(*formula(x, y)), is_ordinary, f"c{name}", z)


def _tanh_rule(g: Term, y: Term, z: Term) -> Term:
    """1 - y * y would lose the tails."""
    small = (z.where(z.real < 0, -z) * 2).apply("exp")
    return g * (4 * small / (1 + small).apply("square"))


holomorphic("sinh", 80)(partial(_by_formula, "sinh", _sinh))
holomorphic("cosh", 80)(partial(_by_formula, "cosh", _cosh))
holomorphic("tanh", 95, _tanh_rule)(partial(_by_formula, "tanh", _tanh))
holomorphic("sin", 80)(partial(_by_formula, "sin", lambda x, y: _sinh(y, x)[::-1]))
holomorphic("cos", 80)(partial(_by_formula, "cos", lambda x, y: _cosh(-y, x)))
holomorphic("tan", 95, lambda g, y, z: _tanh_rule(g, y, (-z.imag).plus_i(z.real)))(
    partial(_by_formula, "tan", lambda x, y: _tanh(y, x)[::-1])
)

for _name in ("sin", "cos", "tan", "tanh"):
    holomorphic(f"arc{_name}", 240)(partial(_libm, f"ca{_name}"))
holomorphic("arcsinh", 240, lambda g, y, z: g / (1 + z * z).apply("sqrt"))(partial(_libm, "casinh"))
holomorphic("arccosh", 240, lambda g, y, z: g / ((z - 1).apply("sqrt") * (z + 1).apply("sqrt")))(
    partial(_libm, "cacosh")
)


def _base_rule(g: Term, y: Term, z: Term, p: Term) -> Term:
    return (g * p * z.apply("power", p - 1)).unless(p.equals(0))


def _exponent_rule(g: Term, y: Term, z: Term, p: Term) -> Term:
    return (g * y * z.apply("log")).unless(z.equals(0))


@holomorphic("power float_power", 170, _base_rule, _exponent_rule)
def power(z: Vector, exponent: Vector) -> Vector:
    n, y = parts(exponent)
    if y.number == 0 and n.number in range(1 - _MULTIPLIED_OUT, _MULTIPLIED_OUT):
        return _with_zeros(_whole_power(z, n), z, exponent)
    is_whole = y.equals(0) & floats.trunc(n).equals(n) & (abs(n) < _MULTIPLIED_OUT)
    product = _times(exponent, log(z))
    growth, turn = map(abs, parts(product))
    is_ordinary = (growth + turn < _largest_exponent(n)) | is_whole | equal(z, z.like(0))
    result = _or_libm(exp(product), is_ordinary, "cpow", z, exponent)
    result = result.replace_rarely(is_whole, lambda: _whole_power(z, select(is_whole, n, 0)))
    return _with_zeros(result, z, exponent)


def _times(left: Vector, right: Vector) -> Vector:
    """NumPy's powers, unlike its products, fuse no multiplication with an addition."""
    (a, b), (c, d) = parts(left), parts(right)
    return join(a * c - b * d, a * d + b * c)


def _whole_power(z: Vector, n: Vector) -> Vector:
    """By repeated squaring. Where n is known, LLVM drops the steps that it does not select."""
    count, one = abs(n).convert("fptosi", INT32), z.like(1)
    twice = _times(z, z)
    result, factor = one, z
    for bit in range(_MULTIPLIED_OUT.bit_length()):
        result = where((count & (1 << bit)).differs(0), _times(result, factor), result)
        factor = _times(factor, factor)
    result = where(n < 0, divide(one, result), result)
    # These have no factor of 1 + 0j, which would turn an infinity into NaN.
    for small, value in enumerate((z, twice, _times(z, twice)), 1):
        result = where(n.equals(small), value, result)
    return result


def _with_zeros(result: Vector, z: Vector, exponent: Vector) -> Vector:
    n = parts(exponent)[0]
    of_zero = select(n > 0, n.like(0), math.nan)
    result = where(equal(z, z.like(0)), join(of_zero, of_zero), result)
    return where(equal(exponent, z.like(0)), z.like(1), result)
