"""Elementwise functions that are not ufuncs."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph
from weavepy.compiler.ops import Term
from weavepy.compiler.symbolic import type_of
from weavepy.compiler.trace.arguments import (
    MISSING,
    as_array,
    as_floats,
    broadcast_shapes,
    deliver,
    in_order,
    result_like,
    result_type,
)
from weavepy.compiler.trace.borrowing import borrow
from weavepy.compiler.trace.constants import check
from weavepy.compiler.trace.creation import zeros_like
from weavepy.compiler.trace.keys import nonzero
from weavepy.compiler.trace.protocols import Forward
from weavepy.compiler.trace.registry import implements
from weavepy.compiler.trace.slopes import Slope, with_slopes
from weavepy.compiler.trace.tracer import Tracer, as_dtype, lift, python_number, wrap
from weavepy.compiler.trace.ufuncs import call_ufunc, select

borrow("select nan_to_num isreal iscomplex isposinf isneginf polyval")

# The ufunc behind np.clip, which has no public name.
_CLIP: np.ufunc = np._core.umath.clip  # type: ignore[attr-defined]
_INTS_MUST_FIT = np.lib.NumpyVersion(np.__version__) >= "2.5.0"  # np.where wrapped them before
_BOUNDS_MAY_NOT_FIT = np.lib.NumpyVersion(np.__version__) >= "2.1.0"  # np.clip raised before


@implements(np.where)
def where(condition: Any, x: Any = MISSING, y: Any = MISSING, /) -> Any:
    if x is MISSING and y is MISSING:
        return nonzero(condition)
    if x is MISSING or y is MISSING:
        raise ValueError("either both or neither of x and y should be given")
    dtype = as_dtype(result_type(x, y))
    cases = (lift(v, dtype if _INTS_MUST_FIT and isinstance(v, int) else None) for v in (x, y))
    mask, chosen, other = operands = [lift(condition), *cases]
    broadcast_shapes(*(operand.shape for operand in operands))
    node = select(
        graph.cast(mask.node, bool), graph.cast(chosen.node, dtype), graph.cast(other.node, dtype)
    )
    return result_like(node, operands) if node.shape else Tracer(node)


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = as_array(x)
    single = not isinstance(condlist, list | tuple) and lift(condlist).ndim == x.ndim
    conditions = [lift(c, bool) for c in ([condlist] if single else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~lift(conditions).any(axis=0))
    if len(funclist) != len(conditions):
        raise ValueError("np.piecewise needs as many functions as conditions, or one more")
    result = zeros_like(x)
    for condition, function in zip(conditions, funclist, strict=True):
        result[condition] = function(x[condition], *args, **kw) if callable(function) else function
    return result


@implements(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    index: Any = as_array(a).astype(np.int64, casting="safe")
    options = list(choices if isinstance(choices, list | tuple) else lift(choices))
    count = len(options)
    if mode == "raise":
        check(((index < 0) | (index >= count)).node, ValueError, "invalid entry in choice array")
    index = index % count if mode == "wrap" else index.clip(0, count - 1)
    dtype = result_type(*options)
    cases: Any = [lift(lift(option), dtype) for option in options]
    result = lift(np.select([index == k for k in range(count)], cases, cases[0]))
    return deliver(wrap(result.node), out, "unsafe")


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    **kwargs: Any,
) -> Any:
    a = as_array(a)
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if a.dtype.kind in "iu" and _BOUNDS_MAY_NOT_FIT:
        # Python ints beyond the dtype's range are no bound at all.
        limits = np.iinfo(a.dtype)
        low = None if type_of(low) is int and low <= limits.min else low
        high = None if type_of(high) is int and high >= limits.max else high
    if low is None and high is None:
        return call_ufunc(np.positive, a, out=out, **kwargs)
    if high is None:
        return call_ufunc(np.maximum, a, low, out=out, **kwargs)
    if low is None:
        return call_ufunc(np.minimum, a, high, out=out, **kwargs)
    return call_ufunc(_CLIP, a, low, high, out=out, **kwargs)


@implements(np.round, np.around)
def round_to(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a, decimals = as_array(a), operator.index(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return deliver(result_like(a.node, [a]), out)
    if decimals == 0:
        return call_ufunc(np.rint, a, out=out)
    if dtypes.is_complex(a.dtype):
        x, y = (Term(round_to(part, decimals).node) for part in (a.real, a.imag))
        return deliver(in_order(result_like(x.plus_i(y).node, [a]), "A", [a]), out)
    scale = 10.0 ** abs(decimals) if abs(decimals) <= 308 else np.inf
    result = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return deliver(in_order(lift(result, a.dtype), "A", [a]), out)


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return call_ufunc(np.trunc, x, out=out)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    a = a if type_of(a) in (int, float) else lift(a)
    b = lift(float(b) if type_of(b) is int else b)
    b = b if dtypes.is_inexact(b.dtype) else b.astype(np.float64)
    close = np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    return python_number(Forward.dispatch(np.isclose, a, b, rtol, atol, equal_nan).all().node)


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    a, b = as_array(a1), as_array(a2)
    if a.shape != b.shape:
        return False
    same = (a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b
    return python_number(same.all().node)


@implements(np.real)
def real(val: Any) -> Any:
    val = lift(val)
    return val.part("real") if dtypes.is_complex(val.dtype) else val


@implements(np.imag)
def imag(val: Any) -> Any:
    val = lift(val)
    if dtypes.is_complex(val.dtype):
        return val.part("imag")
    zeros = in_order(Tracer(graph.full(val.shape, 0, val.dtype), scalar=val.scalar), "A", [val])
    zeros.read_only = "it is the imaginary part of a real array"
    return zeros


@implements(np.i0)
def i0(x: Any) -> Any:
    x = as_floats(x)
    wide = lift(x, dtypes.row(x.dtype).computed_in)
    node = graph.cast(graph.elementwise("i0", wide.node), x.dtype)
    return result_like(node, [x]) if x.shape else Tracer(node)


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angle = np.pi * as_array(x)
    safe = where(angle != 0, angle, dtypes.finfo(angle.dtype).eps)
    return with_slopes(np.sin(safe) / safe, (angle,), Slope(_sinc_slope))


# Taylor's series of the slope of sin(a) / a, in odd powers. Up to 1, it is exact in float64.
_SINC_SERIES = [(-1) ** k * 2 * k / math.factorial(2 * k + 1) for k in range(1, 11)]


def _sinc_slope(angle: Any) -> Any:
    """Near 0 the two terms of the quotient rule cancel."""
    square, series = angle * angle, _SINC_SERIES[-1]
    for coefficient in _SINC_SERIES[-2::-1]:
        series = series * square + coefficient
    return where(abs(angle) < 1, series * angle, (np.cos(angle) - np.sin(angle) / angle) / angle)


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    z = as_array(z)
    if dtypes.is_complex(z.dtype):
        radians = np.arctan2(z.imag, z.real)
    else:  # Only its side counts, so that the slope is 0 at zero too.
        is_float = dtypes.is_float(z.dtype)
        side = (
            where(np.isnan(z), np.sign(z), 1 - 2 * np.signbit(z).astype(z.dtype)) if is_float else z
        )
        radians = np.arctan2(0, side)
    return radians * (180 / np.pi) if deg else radians
