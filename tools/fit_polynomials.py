"""Writes weavepy/compiler/ops/coefficients.py. It needs mpmath and SciPy.

    python tools/fit_polynomials.py

Each polynomial minimises the largest relative error of the function that it is part of, as a linear
programme on a grid. Coefficients are rounded one at a time, lowest first, and those above are
fitted again to make up for it.
"""

from __future__ import annotations

import pprint
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np
from scipy.optimize import linprog

mp.mp.prec = 160
Function = Callable[[Any], Any]
OUTPUT = Path(__file__).parents[1] / "weavepy/compiler/ops/coefficients.py"
PRECISION = {32: 24, 64: 53}
ERF_STEP = {32: 1 / 8, 64: 25 / 64}
ERF_LIMIT = {32: 3.93, 64: 6.0}
ERFC_CENTRE = {32: 2.0, 64: 4.0}
ERFC_LIMIT = {32: 10.1, 64: 27.3}


def rounded(value: Any, bits: int, rounding: str = "n") -> float:
    return float(mp.fadd(value, 0, prec=bits, rounding=rounding))


def parts(value: Any, *bits: int) -> tuple[float, ...]:
    """Positive numbers of so many bits each, whose sum is nearly `value`."""
    result = []
    for position, count in enumerate(bits):
        result.append(rounded(value, count, "n" if position == len(bits) - 1 else "d"))
        value -= result[-1]
    return tuple(result)


def minimax(basis: list[list[Any]], residual: list[Any]) -> Any:
    """The weight of the last of the orthonormal `basis` in the best uniform fit to `residual`."""
    # Least squares comes close, in full precision. What it leaves is small enough for float64.
    weights = [mp.fdot(vector, residual) for vector in basis]
    rows = zip(*basis, strict=True)
    left = [value - mp.fdot(row, weights) for value, row in zip(residual, rows, strict=True)]
    size = max(map(abs, left))
    matrix, goal = np.array(basis, float).T, np.array([value / size for value in left], float)
    bound = -np.ones((len(goal), 1))
    solution = linprog(
        [0] * len(basis) + [1],
        A_ub=np.block([[matrix, bound], [-matrix, bound]]),
        b_ub=np.concatenate([goal, -goal]),
        bounds=(None, None),
    )
    return weights[-1] + size * solution.x[-2]


def subtract(vector: list[Any], factor: Any, other: list[Any]) -> list[Any]:
    return [a - factor * b for a, b in zip(vector, other, strict=True)]


def fit(
    target: Function, weight: Function, low: Any, high: Any, count: int, bits: int
) -> tuple[tuple[float, ...], float]:
    """Coefficients of `bits` bits, lowest power first, and their largest weighted error."""
    size = 12 * count + 24
    angles = (mp.pi * (k + 0.5) / size for k in range(size))
    grid = [(low + high - (high - low) * mp.cos(angle)) / 2 for angle in angles]
    points = [(x, weight(x)) for x in grid]
    columns = [[w * x**power for x, w in points] for power in range(count)]
    # Highest power first, so that dropping the last vector drops the lowest power.
    basis: list[list[Any]] = []
    for column in reversed(columns):
        for vector in basis:
            column = subtract(column, mp.fdot(vector, column), vector)
        length = mp.norm(column)
        basis.append([value / length for value in column])
    residual = [w * target(x) for x, w in points]
    result = []
    for column in columns:
        result.append(rounded(minimax(basis, residual) / mp.fdot(basis[-1], column), bits))
        residual = subtract(residual, result[-1], column)
        basis.pop()
    return tuple(result), float(max(map(abs, residual)))


def series(function: Function, leading: Function, factor: Function) -> tuple[Function, Function]:
    """The target and weight of P in function = leading + factor * P."""
    return lambda x: (function(x) - leading(x)) / factor(x), lambda x: factor(x) / function(x)


def odd(function: Function, slope: int = 1) -> tuple[Function, Function]:
    """The target and weight of P in function(x) = slope * x + x**3 P(x**2)."""
    return series(lambda z: function(mp.sqrt(z)) / mp.sqrt(z), lambda z: slope, lambda z: z)


def twice_atanh(s: Any) -> Any:
    return 2 * mp.atanh(s)


# Rounding n from an inexact x * 2/pi leaves a little more than pi/4, and likewise for the others.
QUARTER = mp.mpf(0.797) ** 2
HALF_LN2 = mp.log(2) / 2 * 1.001
EXPM1 = series(mp.expm1, lambda r: r, lambda r: r * r)
EXP = series(mp.exp, lambda r: 1 + r, lambda r: r * r)
ATANH_TAIL = series(
    lambda z: twice_atanh(mp.sqrt(z)) / mp.sqrt(z), lambda z: 2 + 2 * z / 3, lambda z: z * z
)
LOG1P = series(mp.log1p, lambda f: f, lambda f: f * f)
COS = series(lambda z: mp.cos(mp.sqrt(z)), lambda z: 1, lambda z: z)
EXP2 = series(lambda r: 2**r, lambda r: 1, lambda r: r)
ERF_NEAR = series(lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z), lambda z: 1, lambda z: 1)
LOG_ERFC = (lambda t: mp.log(mp.erfc(t + 1)), lambda t: mp.erfc(t + 1) / mp.erf(t + 1))

# name: (formula, target and weight, interval, terms by width of float)
POLYNOMIALS: dict[str, tuple[str, tuple[Function, Function], tuple[Any, Any], dict[int, int]]] = {
    "EXP": ("e**r = 1 + r + r**2 P(r)", EXPM1, (-HALF_LN2, HALF_LN2), {32: 5, 64: 10}),
    "EXP_SHORT": ("e**r = 1 + r + r**2 P(r)", EXP, (-HALF_LN2 / 16, HALF_LN2 / 16), {32: 2, 64: 5}),
    "EXP2_WIDE": ("2**r = 1 + r P(r)", EXP2, (-0.5, 0.5), {32: 6}),
    "SINH": ("sinh x = x + x**3 P(x**2)", odd(mp.sinh), (0, 1), {32: 3, 64: 7}),
    "LOG1P": ("log(1 + f) = f + f**2 P(f)", LOG1P, (-0.2501, 0.5001), {32: 8}),
    "ATANH": ("2 atanh s = 2s + s**3 P(s**2)", odd(twice_atanh, 2), (0, 0.0401), {32: 5, 64: 7}),
    "ATANH_TAIL": ("2 atanh s = 2s + 2/3 s**3 + s**5 P(s**2)", ATANH_TAIL, (0, 0.0401), {64: 8}),
    "SIN": ("sin r = r + r**3 P(r**2)", odd(mp.sin), (0, QUARTER), {32: 3, 64: 6}),
    "COS": ("cos r = 1 + r**2 P(r**2)", COS, (0, QUARTER), {32: 3, 64: 6}),
    "TAN": ("tan r = r + r**3 P(r**2)", odd(mp.tan), (0, QUARTER), {32: 6, 64: 14}),
    "ASIN": ("arcsin x = x + x**3 P(x**2)", odd(mp.asin), (0, 0.25), {32: 5, 64: 12}),
    "ATAN": ("arctan x = x + x**3 P(x**2)", odd(mp.atan), (0, 1), {32: 8, 64: 19}),
    "ERF_NEAR": ("erf x = x + x P(x**2)", ERF_NEAR, (0, 1), {32: 6, 64: 12}),
    "LOG_ERFC": ("log erfc x = P(x - 1)", LOG_ERFC, (0, 5), {32: 6, 64: 17}),
}
# These two serve float32 powers, which are worked out in float64.
WIDE = {"EXP2_WIDE", "ATANH"}


def erf_pieces(width: int, pieces: int, count: int) -> tuple[list[tuple[float, ...]], float]:
    """Row k holds each piece's coefficient of (x - centre)**k."""
    step, bits = mp.mpf(ERF_STEP[width]), PRECISION[width]
    reach = step * 0.501
    first, worst = fit(*series(mp.erf, lambda d: 0, lambda d: d), 0, reach, count - 1, bits)
    columns = [(0.0, *first)]
    for piece in range(1, pieces):

        def value(d: Any, centre: Any = piece * step) -> Any:
            return mp.erf(centre + d)

        column, error = fit(value, lambda d: 1 / value(d), -reach, reach, count, bits)
        columns.append(column)
        worst = max(worst, error)
    return list(zip(*columns, strict=True)), worst


def erfc_excess(width: int, count: int) -> tuple[tuple[float, ...], float]:
    centre, limit = ERFC_CENTRE[width], ERFC_LIMIT[width]

    def factor(q: Any) -> Any:
        x = centre * (1 + q) / (1 - q)
        return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)

    high = mp.mpf(limit - centre) / (limit + centre)
    return fit(*series(factor, lambda q: 1, lambda q: 1), -1, high, count, PRECISION[width])


def entry(name: str, comment: str, value: Any, type: str = "") -> str:
    text = pprint.pformat(value, width=96, compact=True).replace("\n", "\n    ")
    return f"# {comment}\n{name}{type and ': ' + type} = (\n    {text}\n)\n"


def fitted(name: str, formula: str, fits: dict[int, tuple[Any, float]], row: str) -> str:
    errors = ", ".join(f"{error:.1e}" for _, error in fits.values())
    values = {width: values for width, (values, _) in fits.items()}
    return entry(name, f"{formula}. Relative error: {errors}.", values, f"dict[int, {row}]")


def main() -> None:
    row = "tuple[float, ...]"
    half_pi, ln2, log10_2 = mp.pi / 2, mp.log(2), mp.log10(2)
    sections = [
        '"""Constants of the math functions, written by tools/fit_polynomials.py.\n\n'
        'Keys are widths of float. Coefficients start at the lowest power.\n"""\n',
        "# fmt: off\n",
        entry(
            "LN2_PARTS",
            "The first part is so short that its product with an exponent is exact.",
            {32: parts(ln2, 15, 24), 64: parts(ln2, 41, 53)},
        ),
        entry(
            "LOG10_2_PARTS", "Likewise.", {32: parts(log10_2, 15, 24), 64: parts(log10_2, 41, 53)}
        ),
        entry("LOG10_E", "1 / ln 10", float(mp.log10(mp.e))),
        entry("TWO_THIRDS_PARTS", "2 / 3", parts(mp.mpf(2) / 3, 53, 53)),
        entry(
            "HALF_PI_PARTS",
            "pi / 2, for targets with FMA",
            {32: parts(half_pi, 24, 24, 24), 64: parts(half_pi, 53, 53, 53)},
        ),
        entry("HALF_PI_SHORT_PARTS", "pi / 2, for the others", parts(half_pi, 30, 30, 30, 53)),
        entry("EXP2_TABLE", "2**(k / 16)", tuple(float(2 ** (mp.mpf(k) / 16)) for k in range(16))),
        entry(
            "CBRT_START",
            "A first guess at the cube root on [0.75, 6]",
            fit(mp.cbrt, lambda x: 1 / mp.cbrt(x), 0.75, 6, 5, 24)[0],
        ),
    ]
    for name, (formula, functions, interval, terms) in POLYNOMIALS.items():
        fits = {
            width: fit(*functions, *interval, count, PRECISION[64 if name in WIDE else width])
            for width, count in terms.items()
        }
        sections.append(fitted(name, formula, fits, row))
    pieces = {32: erf_pieces(32, 32, 5), 64: erf_pieces(64, 16, 14)}
    sections += [
        entry("ERF_LIMIT", "erf rounds to 1 from here on.", ERF_LIMIT),
        entry("ERF_STEP", "The distance between the centres of ERF_PIECES", ERF_STEP),
        fitted("ERF_PIECES", "Row k multiplies (x - centre)**k", pieces, f"list[{row}]"),
        entry("ERFC_LIMIT", "erfc rounds to 0 from here on.", ERFC_LIMIT),
        entry("ERFC_CENTRE", "The c of ERFC_EXCESS", ERFC_CENTRE),
        fitted(
            "ERFC_EXCESS",
            "(1 + 2x) e**(x * x) erfc x = 1 + P((x - c) / (x + c))",
            {32: erfc_excess(32, 10), 64: erfc_excess(64, 23)},
            row,
        ),
    ]
    OUTPUT.write_text("\n".join(sections))


if __name__ == "__main__":
    main()
