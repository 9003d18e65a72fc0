"""True slopes: differences of a function's forward graph, evaluated with thousands of bits.

No rule of differentiation takes part. A slope is NaN where there is none: at a jump, at a kink or
at a pole. At the end of a domain it is the slope from inside.
"""

import functools
import math
import operator
from typing import NamedTuple

import mpmath
import numpy as np
from mpmath import inf, mp, mpf, nan
from support import special_accuracy as special

from weavepy.compiler.graph import Kind, topological_order
from weavepy.compiler.trace.evaluate import apply_rule


def divide(a, b):
    return a / b if b else a * inf


def exp(x):
    """Far beyond any float's range, the digits would only cost time."""
    return mpf(0) if x < -1e5 else inf if x > 1e5 else mp.exp(x)


def power(x, p):
    if p == 0 or x == 1:
        return mpf(1)
    if x == 0 and p < 0:
        return inf
    if abs(p) < 100 or not x:
        return x**p
    return exp(p * mp.log(abs(x))) * (1 if x > 0 else (-1) ** (p % 2))


def erfc(x):
    return mp.erfc(x) if not abs(x) > 40 else mpf(0 if x > 0 else 2)


@functools.cache
def gammaln_series(centre):
    with mp.workprec(200):
        slopes = [special.gammaln(centre), *(mp.psi(k, centre) for k in range(6))]
        return [slope / math.factorial(k) for k, slope in enumerate(slopes)][::-1]


def gammaln_and_digamma(x):
    """From Taylor's series at the nearest float: mpmath's own take seconds at these precisions."""
    centre = mp.fadd(x, 0, prec=53)
    if not (centre > 0 or centre % 1 > 0):
        return nan, nan
    return mp.polyval(gammaln_series(centre), x - centre, derivative=True)


def bessel(order, x):
    return special.scaled(order, x) * exp(abs(x))


def logaddexp(a, b):
    return a if a == b and mp.isinf(a) else maximum(a, b) + mp.log(1 + exp(-abs(a - b)))


def maximum(a, b):
    return a if a != a or a >= b else b


def minimum(a, b):
    return a if a != a or a <= b else b


def rounded(rounding):
    return lambda x: rounding(x) if mp.isfinite(x) else x


def exponent(x):
    return mp.frexp(x)[1] if mp.isfinite(x) else 0


floor, trunc = rounded(mp.floor), rounded(lambda x: mp.sign(x) * mp.floor(abs(x)))
OPS = {
    **{name: getattr(mp, name) for name in ("sin", "cos", "tan", "sqrt", "log", "log10")},
    **{f"arc{name}": getattr(mp, f"a{name}") for name in ("sin", "cos", "tan")},
    **{f"arc{name}h": getattr(mp, f"a{name}h") for name in ("sin", "cos", "tan")},
    **{name: getattr(mp, name) for name in ("sign", "hypot", "isnan", "isinf", "isfinite")},
    **dict.fromkeys(("positive", "conjugate", "cast"), lambda x: x),
    **dict.fromkeys(("absolute", "fabs"), abs),
    **dict.fromkeys(("power", "float_power"), power),
    **dict.fromkeys(("deg2rad", "radians"), mp.radians),
    **dict.fromkeys(("rad2deg", "degrees"), mp.degrees),
    **dict.fromkeys(("trunc", "modf_integer"), trunc),
    "signbit": lambda x: x < 0,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "divide": divide,
    "reciprocal": lambda x: divide(mpf(1), x),
    "square": lambda x: x * x,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "exp": exp,
    "exp2": lambda x: exp(x * mp.ln2),
    "expm1": lambda x: exp(x) - 1,
    "expit": lambda x: 1 / (1 + exp(-x)),
    "sinh": lambda x: (exp(x) - exp(-x)) / 2,
    "cosh": lambda x: (exp(x) + exp(-x)) / 2,
    "tanh": lambda x: 1 - 2 / (exp(2 * x) + 1),
    "log1p": lambda x: mp.log(1 + x),
    "log2": lambda x: mp.log(x) / mp.ln2,
    "logaddexp": logaddexp,
    "logaddexp2": lambda a, b: logaddexp(a * mp.ln2, b * mp.ln2) / mp.ln2,
    "arctan2": mp.atan2,
    "erf": lambda x: 1 - erfc(x),
    "erfc": erfc,
    "gammaln": lambda x: gammaln_and_digamma(x)[0],
    "digamma": lambda x: gammaln_and_digamma(x)[1],
    "betaln": lambda a, b: OPS["gammaln"](a) + OPS["gammaln"](b) - OPS["gammaln"](a + b),
    "ndtri": special.ndtri,
    "log_ndtr": special.log_ndtr,
    **{f"i{order}": functools.partial(bessel, order) for order in (0, 1)},
    **{f"i{order}e": functools.partial(special.scaled, order) for order in (0, 1)},
    "maximum": maximum,
    "minimum": minimum,
    "fmax": lambda a, b: a if b != b or a >= b else b,
    "fmin": lambda a, b: a if b != b or a <= b else b,
    "clip": lambda x, low, high: minimum(maximum(x, low), high),
    "where": lambda condition, a, b: a if condition else b,
    "heaviside": lambda x, at_zero: at_zero if x == 0 else (mp.sign(x) + 1) / 2,
    "copysign": lambda a, b: -abs(a) if b < 0 else abs(a),
    "nextafter": lambda x, to: x,
    "floor": floor,
    "ceil": rounded(mp.ceil),
    "rint": rounded(mp.nint),
    "floor_divide": lambda a, b: floor(divide(a, b)),
    "remainder": lambda a, b: a - b * floor(divide(a, b)),
    "fmod": lambda a, b: a - b * trunc(divide(a, b)),
    "modf_fraction": lambda x: x - trunc(x),
    "ldexp": lambda x, n: mp.ldexp(x, int(n)),
    "frexp_exponent": exponent,
    "frexp_mantissa": lambda x: mp.ldexp(x, -exponent(x)),
}


def real(x):
    return nan if isinstance(x, mpmath.mpc) else x


as_exact = np.frompyfunc(lambda x: x if isinstance(x, mpf) else mpf(float(x)), 1, 1)


# What underflows stays apart from zero.
as_float = np.frompyfunc(lambda x: float(x) or math.ulp(0) * int(mp.sign(x)), 1, 1)


@functools.lru_cache(maxsize=4096)
def remembered(name, precision, *operands):
    return real(OPS[name](*operands))


SLOW = ("log", "exp", "arc", "erf", "pow", "sin", "cos", "tan")
SLOW += ("gammaln", "digamma", "betaln", "ndtri", "i0", "i1")


@functools.cache
def ufunc(name, arity):
    if name.startswith(SLOW):
        # These are slow, and a step along one input leaves most operands as they were.
        return np.frompyfunc(lambda *operands: remembered(name, mp.prec, *operands), arity, 1)
    return np.frompyfunc(lambda *operands: real(OPS[name](*operands)), arity, 1)


def compute(node, inputs):
    """Floats are arrays of objects, and all else is NumPy's."""
    if node.kind is Kind.MAP and any(x.dtype == object for x in inputs):
        return ufunc(node.attr, len(inputs))(*inputs)
    if node.dtype.kind == "f" and node.kind in (Kind.REDUCE, Kind.SCAN):
        (name, axes), (x,) = node.attr, inputs
        if node.kind is Kind.SCAN:
            return ufunc(name, 2).accumulate(x, axes)
        for axis in axes:
            x = ufunc(name, 2).reduce(x, axis, keepdims=True)
        return x
    if node.kind is Kind.CONTRACT:
        (batch, summed), (left, right) = node.attr, inputs
        shape = math.prod(left.shape[:batch]), -1, math.prod(left.shape[left.ndim - summed :])
        return (left.reshape(shape) @ right.reshape(shape).mT).reshape(node.shape)
    return apply_rule(node, *inputs)


class Slopes(NamedTuple):
    """`first[k, i]` is the slope of result k by input i. `second` is its slope in a direction."""

    values: np.ndarray
    first: np.ndarray
    second: np.ndarray


class Function:
    """The vector `result` as a function of the vector that is parameter 0."""

    def __init__(self, result):
        self.result, self.steps, self.fixed, self.source = result, [], {}, None
        for node in topological_order([result]):
            if node.kind is Kind.PARAMETER:
                self.source = node
            elif all(x in self.fixed for x in node.inputs):
                with mp.workprec(53):
                    self.fixed[node] = self.step(node, self.fixed)
            else:
                self.steps.append(node)

    @staticmethod
    def step(node, values):
        value = np.asarray(compute(node, [values[x] for x in node.inputs]))
        if node.dtype.kind != "f":
            return value.astype(node.dtype, copy=False)
        return value if value.dtype == object else np.asarray(as_exact(value))

    def __call__(self, point):
        values = {**self.fixed, self.source: point}
        for node in self.steps:
            values[node] = self.step(node, values)
        return values[self.result]

    def slopes(self, point, direction):
        span = max([40] + [abs(math.frexp(x)[1]) for x in point])
        with mp.workprec(5 * span + 520), np.errstate(all="ignore"):
            point, direction, axes = as_exact(point), as_exact(direction), np.eye(len(point))
            step = mp.ldexp(1, -span - 120)
            short = mp.ldexp(step, -60)

            def jacobian(at):
                here = self(at)
                return np.stack([(self(at + axis * short) - here) / short for axis in axes], 1)

            values = self(point)
            first = np.stack([slope(self, point, axis * step, step, values) for axis in axes], 1)
            second = slope(jacobian, point, direction * step, step, first)
            return Slopes(*(as_float(x).astype(float) for x in (values, first, second)))


def slope(function, point, move, step, here):
    """The slope along `move`, if four secants agree on it: two on each side of the point."""
    negligible = step ** mpf(0.4)

    def limit(here, *near):
        sides = [(near[:3], step), (near[3:], -step)]
        sides = [(values, run) for values, run in sides if all(map(mp.isfinite, values))]
        jumps = (not abs(values[0] - here) <= 1e-12 * abs(here) + negligible for values, _ in sides)
        if not sides or not mp.isfinite(here) or any(jumps):
            return nan
        secants = [(values[k + 1] - values[k]) / run for values, run in sides for k in (0, 1)]
        if max(secants) - min(secants) <= 1e-12 * abs(secants[0]):
            return secants[0]
        return mpf(0) if max(map(abs, secants)) < negligible else nan

    near = [function(point + move * k) for k in (1, 2, 3, -1, -2, -3)]
    return np.frompyfunc(limit, 7, 1)(here, *near)
