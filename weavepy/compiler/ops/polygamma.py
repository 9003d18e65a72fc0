"""The derivatives of the digamma function, of every order, as formulas of other ops.

The one of order n is a multiple of the sum of (x + k)**-(n + 1) over all whole k from 0. A few
terms are added, and the Euler-Maclaurin formula gives the rest as a polynomial in 1 / (x + k).
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable

from weavepy.compiler.ops.formula import with_rules
from weavepy.compiler.ops.special_coefficients import EULER_MACLAURIN
from weavepy.compiler.ops.term import Term, horner


def polygamma(order: int, x: Term) -> Term:
    if order == 0:
        return x.apply("digamma")
    negative = x < 0
    *inverses, last = _inverses((1 - x).where(negative, x))
    terms = [horner(last, _tail(order, x)), *(_power(u, order + 1) for u in reversed(inverses))]
    value = _sum(terms) * _factor(order)
    value = (value * (-1) ** order - _cotangent_slope(order, x)).where(negative, value)
    return with_rules(value, (x,), lambda g, y, x: g * polygamma(order + 1, x), has_pole=True)


def polygamma_drop(order: int, a: Term, b: Term) -> Term:
    """polygamma(order, a) - polygamma(order, a + b), which is accurate for a small b too."""
    total = a + b
    *pairs, (u, v) = zip(_inverses(a), _inverses(total), strict=True)
    # Each term is b times a divided difference, which leaves nothing to cancel.
    step = b * v * u
    terms = [step * _divided_difference(_tail(order, a), u, v)]
    if order == 0:
        terms.append((b * u).apply("log1p"))
    power = [0.0] * (order + 1) + [1.0]
    terms += [b * v * u * _divided_difference(power, u, v) for u, v in reversed(pairs)]
    serves = (a > 0) & (b > a * -0.5) & (total < math.inf)
    apart = polygamma(order, a) - polygamma(order, total)
    return with_rules(
        (_sum(terms) * _factor(order)).where(serves, apart),
        (a, b),
        lambda g, y, a, b: g * polygamma_drop(order + 1, a, b),
        lambda g, y, a, b: -g * polygamma(order + 1, a + b),
        has_pole=True,
    )


def _factor(order: int) -> float:
    return float((-1) ** (order + 1) * math.factorial(order))


def _length(x: Term) -> int:
    """Of the part that is summed, and of the Euler-Maclaurin series."""
    return x.width // 8


def _inverses(x: Term) -> list[Term]:
    return [1 / (x + k if k else x) for k in range(_length(x) + 1)]


def _tail(order: int, x: Term) -> list[float]:
    """The coefficients of the rest of the sum. For order 0, a logarithm is left out."""
    result = [0.0] * order + [1 / order if order else 0.0, 0.5]
    for k, weight in enumerate(EULER_MACLAURIN[: _length(x)]):
        result += [weight * math.perm(order + 2 * k + 1, 2 * k + 1), 0.0]
    return result[:-1]


def _sum(terms: Iterable[Term]) -> Term:
    return functools.reduce(operator.add, terms)


def _power(x: Term, exponent: int) -> Term:
    return functools.reduce(operator.mul, [x] * exponent)


def _divided_difference(coefficients: list[float], u: Term, v: Term) -> Term:
    """(P(u) - P(v)) / (u - v)."""
    value = result = u.like(coefficients[-1])
    for coefficient in coefficients[-2:0:-1]:
        value = value * u + coefficient if coefficient else value * u
        result = result * v + value
    return result


def _cotangent_slope(order: int, x: Term) -> Term:
    """That derivative of pi cot(pi x). A polynomial in the cotangent, of slope -1 - cot**2."""
    r = x - x.apply("rint")
    cotangent = ((0.5 - r.apply("absolute")) * math.pi).apply("sin") / (r * math.pi).apply("sin")
    coefficients = [0.0, math.pi]
    for _ in range(order):
        slope = [k * c for k, c in enumerate(coefficients)][1:]
        coefficients = [
            -math.pi * (s + t) for s, t in zip([*slope, 0, 0], [0, 0, *slope], strict=True)
        ]
    return horner(cotangent, coefficients)
