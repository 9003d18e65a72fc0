"""SciPy's special functions and its normal distribution. SciPy itself is never imported."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.ops import Term
from weavepy.compiler.trace.arguments import as_array, as_axes, as_floats
from weavepy.compiler.trace.slopes import Slope, differentiated_as, held, with_slopes
from weavepy.compiler.trace.tracer import Tracer, lift
from weavepy.compiler.trace.ufuncs import SCIPY_FORMULAS


def _apply(op: str, *operands: Any) -> Any:
    node = graph.elementwise(op, *(x.node for x in operands))
    return Tracer(node, scalar=all(x.scalar for x in operands))


def _ndtr(x: Any) -> Any:
    # The tail magnifies the rounding error of the scaled argument, so that is always float64.
    return 0.5 * _apply("erfc", lift(x, np.float64) * -math.sqrt(0.5))


_LOGIT_SLOPE = Slope(lambda p: 1 / (p * (1 - p)))


def _logit(p: Any) -> Any:
    # Around a half, the odds are too close to 1 for log.
    value = np.where(p < 0.25, np.log(p / (1 - p)), np.log1p((2 * p - 1) / (1 - p)))
    return with_slopes(lift(value), (p,), _LOGIT_SLOPE)


def _times(logarithm: np.ufunc) -> Callable[[Any, Any], Any]:
    def times(x: Any, y: Any) -> Any:
        logs = logarithm(y)
        twin = x * np.where((x == 0) & ~np.isfinite(logs), 0, logs)
        return differentiated_as(lift(np.where((x == 0) & (y == y), 0, x * logs)), twin)

    return times


_ENTR_SLOPE = Slope(lambda x: np.where(x <= 0, 0, -1 - np.log(x)))


def _entr(x: Any) -> Any:
    value = np.where(x < 0, -np.inf, _times(np.log)(-x, x))
    return with_slopes(lift(value), (x,), _ENTR_SLOPE)


def _log_ratio(x: Any, y: Any) -> Any:
    ratio = x / y
    close = np.log1p((x - y) / y)
    in_range = (ratio > dtypes.finfo(x.dtype).tiny) & (ratio < np.inf)
    far = np.log(np.where(in_range, ratio, x)) - np.log(np.where(in_range, 1, y))
    value = lift(np.where((ratio > 0.5) & (ratio < 2), close, far))
    return differentiated_as(value, np.log(x) - np.log(y))


_REL_ENTR_SLOPES = (
    Slope(lambda x, y: np.where((x > 0) & (y > 0), _log_ratio(x, y) + 1, 0)),
    Slope(lambda x, y: np.where((x >= 0) & (y > 0), -x / y, 0)),
)


def _rel_entr(x: Any, y: Any) -> Any:
    edge = np.where((x == 0) & (y >= 0), 0, np.full_like(x, np.inf))
    value = np.where((x > 0) & (y > 0), x * _log_ratio(x, y), edge)
    value = np.where(np.isnan(x) | np.isnan(y), np.nan, value)
    return with_slopes(lift(value), (x, y), *_REL_ENTR_SLOPES, has_pole=True)


_OPS = "erf erfc expit gammaln digamma betaln ndtri log_ndtr i0 i1 i0e i1e"
SCIPY_FORMULAS.update(
    {name: partial(_apply, name) for name in _OPS.split()},
    psi=partial(_apply, "digamma"),
    expm1=np.expm1,
    log1p=np.log1p,
    cbrt=np.cbrt,
    exp2=np.exp2,
    ndtr=_ndtr,
    logit=_logit,
    log_expit=lambda x: -np.logaddexp(0, -x),
    xlogy=_times(np.log),
    xlog1py=_times(np.log1p),
    entr=_entr,
    rel_entr=_rel_entr,
)


def _finite_peak(x: Any, axis: Any) -> Any:
    peak = x.max(axis, keepdims=True, initial=-np.inf)
    return held(lift(np.where(np.isfinite(peak), peak, 0)))


def softmax(x: Any, axis: Any = None) -> Any:
    x = as_array(x)
    weights = np.exp(x - held(x.max(axis, keepdims=True)))
    return weights / weights.sum(axis, keepdims=True)


def log_softmax(x: Any, axis: Any = None) -> Any:
    x = as_array(x)
    peak = _finite_peak(x, axis) if dtypes.is_float(x.dtype) else x.max(axis, keepdims=True)
    shifted = x - peak
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    if b is None:
        a = np.atleast_1d(as_floats(a))
    else:
        dtype = np.result_type(lift(a), lift(b), 0.0)
        a, b = np.broadcast_arrays(np.atleast_1d(lift(a, dtype)), lift(b, dtype))
    axes = as_axes(axis, a.ndim)
    size, sign = (x if keepdims else x.squeeze(axes)[()] for x in log_of_sum(a, b, axes))
    if return_sign:
        return size, sign
    return size if b is None else np.where(sign < 0, np.nan, size)[()]


def log_of_sum(a: Any, b: Any, axes: Any) -> tuple[Any, Any]:
    """log |sum(b * exp(a))| and that sum's sign, with the axes kept. `b` may be None."""
    counted = a if b is None else np.where(b == 0, -np.inf, a)
    peak = _finite_peak(counted, axes)
    # The largest terms are summed apart, because the others may all be lost beside them.
    is_peak, terms = counted == peak, np.exp(counted - peak)
    terms = terms if b is None else b * terms
    large = np.where(is_peak, terms, 0).sum(axes, keepdims=True)
    small = np.where(is_peak, 0, terms).sum(axes, keepdims=True)
    apart = np.log(abs(large)) + np.log1p(small / large)
    size = np.where(abs(small) < abs(large), apart, np.log(abs(large + small))) + peak
    rules = _Share(axes, by_weight=False), _Share(axes, by_weight=True)
    operands = a, lift(1, a.dtype) if b is None else b
    return with_slopes(size, operands, *rules, has_pole=b is not None), np.sign(large + small)


@dataclass(frozen=True)
class _Share:
    """The rule of `log_of_sum` for its exponents or for its weights."""

    axes: Any
    by_weight: bool

    def __call__(self, g: Term, y: Term, *operands: Term) -> Term:
        a: Any
        b: Any
        a, b, outer = (Tracer(x.node) for x in (*operands, g))
        peak = held(np.where(b == 0, -np.inf, a).max(self.axes, keepdims=True, initial=-np.inf))
        powers = np.exp(a - peak)
        terms = b * np.where((b == 0) & ~np.isfinite(powers), 0, powers)
        total = np.where(np.isinf(peak), 1, terms.sum(self.axes, keepdims=True))
        shares = (powers if self.by_weight else terms) * (outer / total)
        # A sum of nothing but -inf has no slopes, but it may itself be a term that has no part.
        return Term(lift(np.where((peak == -np.inf) & (outer == 0), 0, shares)).node)


def softplus(x: Any) -> Any:
    return np.logaddexp(0, x)


def _normal(formula: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """A method of `scipy.stats.norm`, from a formula of the standard score and the scale."""

    def method(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        x, loc, scale = map(as_array, (x, loc, scale))
        score = lift((x - loc) / scale, np.float64)
        return np.where(scale > 0, formula(score, scale), np.nan)[()]

    return method


def _quantile(sign: int) -> Callable[..., Any]:
    """`norm.ppf` or `norm.isf`. SciPy works in the arguments' dtypes, and returns float64."""

    def method(q: Any, loc: Any = 0, scale: Any = 1) -> Any:
        q, loc, scale = map(as_array, (q, loc, scale))
        score = _apply("ndtri", lift(q, np.promote_types(q.dtype, np.float32)))
        return np.where(scale > 0, lift(sign * score * scale + loc, np.float64), np.nan)[()]

    return method


_ROOT_TWO_PI = math.sqrt(2 * math.pi)
SPECIAL_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "softmax": softmax,
    "log_softmax": log_softmax,
    "logsumexp": logsumexp,
    "softplus": softplus,
}
NORMAL_METHODS: dict[str, Callable[..., Any]] = {
    "cdf": _normal(lambda z, scale: _ndtr(z)),
    "sf": _normal(lambda z, scale: _ndtr(-z)),
    "logcdf": _normal(lambda z, scale: _apply("log_ndtr", z)),
    "logsf": _normal(lambda z, scale: _apply("log_ndtr", -z)),
    "ppf": _quantile(1),
    "isf": _quantile(-1),
    "pdf": _normal(lambda z, scale: np.exp(-z * z / 2) / _ROOT_TWO_PI / scale),
    "logpdf": _normal(lambda z, scale: -z * z / 2 - math.log(_ROOT_TWO_PI) - np.log(scale)),
}


def is_from_scipy(value: Any) -> bool:
    """Whether it is a function that we trace and that is no ufunc, or holds such functions."""
    return _is_normal_distribution(value) or scipy_implementation(value) is not None


def _is_normal_distribution(value: Any) -> bool:
    return type(value).__name__ == "norm_gen" and value is loaded("scipy.stats", "norm")


def scipy_implementation(function: Any) -> Callable[..., Any] | None:
    """The traced version of one of SciPy's functions that is no ufunc."""
    name = function.__name__ if type(function) in (FunctionType, MethodType) else ""
    if name in SPECIAL_FUNCTIONS and function is loaded("scipy.special", name):
        return SPECIAL_FUNCTIONS[name]
    if name in NORMAL_METHODS and _is_normal_distribution(getattr(function, "__self__", None)):
        return NORMAL_METHODS[name]
    return None


def loaded(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, None)
