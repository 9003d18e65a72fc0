"""Writes weavepy/compiler/ops/special_coefficients.py, as fit_polynomials.py writes its file.

    python tools/fit_special_functions.py

Most of these polynomials are in q = (x - c) / (x + c), which brings all positive x into [-1, 1].
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import mpmath as mp
from fit_polynomials import OUTPUT, PRECISION, Function, entry, fit, fitted, parts

ASYMPTOTIC_FROM = 8.0
NDTRI_TAIL_FROM = 6.0
BESSEL_SPLIT = 6.0
DIGAMMA_ZERO = mp.findroot(mp.digamma, 1.5)


class Problem(NamedTuple):
    formula: str
    value: Function
    """From the polynomial's variable to its value, and the error in that which counts as 1."""
    low: Any
    high: Any


def relative(function: Function) -> Function:
    return lambda x: (function(x),) * 2


def in_q(formula: str, value: Function, c: float, low: float = 0, high: Any = mp.inf) -> Problem:
    ends = (1 - 2 * c / (mp.mpf(x) + c) for x in (low, high))
    return Problem(formula, lambda q: value(c * (1 + q) / (1 - q)), *ends)


def stirling_error(x: Any) -> Any:
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def gammaln_far(z: Any) -> tuple[Any, Any]:
    x = 1 / mp.sqrt(z)
    return stirling_error(x) * x, mp.loggamma(x) * x


def digamma_far(z: Any) -> tuple[Any, Any]:
    x = 1 / mp.sqrt(z)
    return (mp.log(x) - 0.5 / x - mp.digamma(x)) / z, mp.digamma(x) / z


def mean_excess(x: Any) -> Any:
    return mp.npdf(x) / mp.ncdf(-x) - x


def quantile(w: Any) -> tuple[Any, Any]:
    """ndtri(p) and p - 1/2, for the p above 1/2 with 4p (1 - p) = e**-w."""
    offset = mp.sqrt(-mp.expm1(-w)) / 2
    log_tail = -w - mp.log(4 * (offset + 0.5))
    return mp.findroot(lambda x: mp.log(mp.ncdf(-x)) - log_tail, mp.sqrt(1.6 * w)), offset


def ndtri_tail(root: Any) -> tuple[Any, Any]:
    x, _ = quantile(root * root / 2)
    return x - root, x


def bessel(name: str, x: Any) -> tuple[Any, Any]:
    i0, i1 = (mp.besseli(order, x) * mp.exp(-x) for order in (0, 1))
    if name.endswith("SLOPE"):
        slope, decay = i0 - i1 - i1 / x if "1" in name else i1 - i0, (x + 1) ** -1.5
        return slope / decay, (i0 - i1) / decay
    root = i1 * (x + 1) ** 2 / x if "1" in name else i0 * (x + 0.5)
    return (root**2 - 0.25) / x, 2 * root**2 / x


BESSEL_FORMULAS = {
    "I0E": "i0e x = sqrt(1/4 + x P(v)) / (x + 1/2)",
    "I1E": "i1e x = x sqrt(1/4 + x P(v)) / (x + 1)**2",
    "I0E_SLOPE": "i0e' x = P(v) / (x + 1)**1.5",
    "I1E_SLOPE": "i1e' x = P(v) / (x + 1)**1.5, against i0e'",
}
# name: (terms, and the c of q or the centre of the variable), each by width of float
SIZES: dict[str, tuple[dict[int, int], dict[int, float]]] = {
    "SINE_OF_HALF_TURNS": ({32: 4, 64: 8}, {}),
    "GAMMALN_NEAR": ({32: 15, 64: 33}, {32: 1.5, 64: 1.5}),
    "GAMMALN_FAR": ({32: 2, 64: 6}, {}),
    "STIRLING_ERROR": ({32: 9, 64: 20}, {32: 2.0, 64: 2.0}),
    "DIGAMMA_NEAR": ({32: 13, 64: 26}, {32: 2.0, 64: 2.0}),
    "DIGAMMA_FAR": ({32: 2, 64: 6}, {}),
    "MEAN_EXCESS": ({32: 14, 64: 29}, {32: 3.0, 64: 3.0}),
    "NDTRI_NEAR": ({32: 11, 64: 24}, {32: 3.0, 64: 3.0}),
    "NDTRI_TAIL": ({32: 10, 64: 41}, {32: 4.0, 64: 11.0}),
    "I0E_NEAR": ({32: 12, 64: 24}, {}),
    "I0E_FAR": ({32: 10, 64: 27}, {}),
    "I1E_NEAR": ({32: 12, 64: 24}, {}),
    "I1E_FAR": ({32: 10, 64: 27}, {}),
    "I0E_SLOPE_NEAR": ({32: 15, 64: 30}, {}),
    "I0E_SLOPE_FAR": ({32: 14, 64: 34}, {}),
    "I1E_SLOPE_NEAR": ({32: 15, 64: 30}, {}),
    "I1E_SLOPE_FAR": ({32: 14, 64: 34}, {}),
}


def problem(name: str, width: int, c: float) -> Problem:
    far = 0, mp.mpf(ASYMPTOTIC_FROM) ** -2
    match name:
        case "SINE_OF_HALF_TURNS":
            return Problem(
                "sin(pi r) / pi = r + r**3 P(r**2)",
                lambda z: ((mp.sincpi(mp.sqrt(z)) - 1) / z, mp.sincpi(mp.sqrt(z)) / z),
                0,
                mp.mpf(0.25),
            )
        case "GAMMALN_NEAR":
            ratio = relative(lambda x: mp.loggamma(x) / ((x - 1) * (x - 2)))
            return in_q("gammaln x = (x - 1) (x - 2) P(q)", ratio, c, 0.5, ASYMPTOTIC_FROM)
        case "GAMMALN_FAR":
            return Problem("gammaln x = Stirling's formula + P(1 / x**2) / x", gammaln_far, *far)
        case "STIRLING_ERROR":
            return in_q(
                "gammaln(x + 1) = Stirling's formula + P(q) / (x + c), against 1",
                lambda x: (stirling_error(x + 1) * (x + c), x + c),
                c,
            )
        case "DIGAMMA_NEAR":
            ratio = relative(lambda x: mp.digamma(x) / (x - DIGAMMA_ZERO))
            return in_q("digamma x = (x - its zero) P(q)", ratio, c, 1, ASYMPTOTIC_FROM)
        case "DIGAMMA_FAR":
            return Problem("digamma x = log x - 1 / 2x - P(1 / x**2) / x**2", digamma_far, *far)
        case "MEAN_EXCESS":
            ratio = relative(lambda x: mean_excess(x) * (x + c))
            return in_q("pdf(x) / ndtr(-x) = x + P(q) / (x + c)", ratio, c)
        case "NDTRI_NEAR":
            return Problem(
                "ndtri p = (p - 1/2) P(w - c), with w = -log(4p (1 - p))",
                relative(lambda v: mp.fdiv(*quantile(v + c))),
                -mp.mpf(c),
                NDTRI_TAIL_FROM - c,
            )
        case "NDTRI_TAIL":
            ends = (mp.sqrt(2 * w) for w in (NDTRI_TAIL_FROM, {32: 102, 64: 744}[width]))
            return in_q("|ndtri p| = x + P(q), with x = sqrt(2w)", ndtri_tail, c, *ends)
    function, _, side = name.rpartition("_")
    sign = 1 if side == "FAR" else -1
    return Problem(
        f"{BESSEL_FORMULAS[function]}, {'from' if sign > 0 else 'below'} BESSEL_SPLIT",
        lambda v: bessel(function, BESSEL_SPLIT * ((3 + v) / (1 - v)) ** sign),
        -mp.mpf(1),
        mp.mpf(1),
    )


def solve(task: Problem, count: int, width: int) -> tuple[tuple[float, ...], float]:
    value = functools.cache(task.value)
    target, weight = (lambda x: value(x)[0]), (lambda x: 1 / value(x)[1])
    return fit(target, weight, task.low, task.high, count, PRECISION[width])


def main() -> None:
    sections = [
        '"""Constants of the special functions, written by tools/fit_special_functions.py.\n\n'
        "Keys are widths of float. Coefficients start at the lowest power. q = (x - c)/(x + c).\n"
        '"""\n',
        "# fmt: off\n",
        entry("ASYMPTOTIC_FROM", "Where GAMMALN_FAR and DIGAMMA_FAR take over", ASYMPTOTIC_FROM),
        entry("NDTRI_TAIL_FROM", "The w at which NDTRI_TAIL takes over", NDTRI_TAIL_FROM),
        entry("BESSEL_SPLIT", "The c of v = 2 |q| - 1", BESSEL_SPLIT),
        entry(
            "DIGAMMA_ZERO_PARTS",
            "The positive zero of digamma",
            {width: parts(DIGAMMA_ZERO, bits, bits) for width, bits in PRECISION.items()},
        ),
        entry(
            "EULER_MACLAURIN",
            "Bernoulli's B(2k) / (2k)!, from k = 1",
            tuple(float(mp.bernoulli(2 * k) / mp.factorial(2 * k)) for k in range(1, 9)),
        ),
        entry("CENTRES", "The c of each polynomial", {k: c for k, (_, c) in SIZES.items() if c}),
    ]
    for name, (terms, centres) in SIZES.items():
        tasks = {width: problem(name, width, centres.get(width, 0)) for width in terms}
        fits = {width: solve(tasks[width], count, width) for width, count in terms.items()}
        sections.append(fitted(name, tasks[64].formula, fits, "tuple[float, ...]"))
    OUTPUT.with_name("special_coefficients.py").write_text("\n".join(sections))


if __name__ == "__main__":
    main()
