"""The normal form of integer expressions, in which those that are always equal look alike.

A polynomial is its terms in order. Each is a coefficient, and the sorted serial numbers of the
symbols that it multiplies. The constant term has none, and so comes first.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

Term = tuple[tuple[int, ...], int]
Polynomial = tuple[Term, ...]


def constant(value: int) -> Polynomial:
    return (((), value),) if value else ()


def add(terms: Iterable[Term]) -> Polynomial:
    totals: dict[tuple[int, ...], int] = {}
    for factors, coefficient in terms:
        totals[factors] = totals.get(factors, 0) + coefficient
    return tuple(sorted(term for term in totals.items() if term[1]))


def multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    return add((tuple(sorted(a + b)), m * n) for a, m in left for b, n in right)


def divide(dividend: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
    """Some quotient, and the rest: dividend = quotient * divisor + rest."""
    factors, coefficient = max(divisor, key=_degree)
    quotient: list[Term] = []
    rest = list(dividend)
    while found := [x for x in rest if x[1] % coefficient == 0 and _contains(x[0], factors)]:
        own, count = max(found, key=_degree)
        left = list(own)
        for factor in factors:
            left.remove(factor)
        quotient.append((tuple(left), count // coefficient))
        rest = list(add((*rest, *multiply(((tuple(left), -count // coefficient),), divisor))))
    return add(quotient), tuple(rest)


def primitive(polynomial: Polynomial) -> tuple[Polynomial, int, int]:
    """One that is the same for all that differ by a scale and a shift, and then those two."""
    shift = polynomial[0][1] if not polynomial[0][0] else 0
    terms = polynomial[1:] if shift else polynomial
    scale = math.gcd(*(coefficient for _, coefficient in terms)) * (1 if terms[-1][1] > 0 else -1)
    return tuple((factors, coefficient // scale) for factors, coefficient in terms), scale, shift


def _degree(term: Term) -> tuple[int, tuple[int, ...]]:
    return len(term[0]), term[0]


def _contains(factors: tuple[int, ...], others: tuple[int, ...]) -> bool:
    return all(factors.count(factor) >= others.count(factor) for factor in others)
