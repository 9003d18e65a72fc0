"""Elementwise ops."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from weavepy import nn
from weavepy.interop.torch_backend.ops.table import Cast, op, scalar
from weavepy.nn.common import require, special

_SAME = """
    abs bitwise_and bitwise_or bitwise_xor copysign cos cosh exp exp2 expm1 fmax fmin hypot log
    log10 log1p log2 maximum minimum reciprocal sin sinh sqrt tan tanh
"""
_RENAMED = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "__lshift__ bitwise_left_shift": "left_shift",
    "__rshift__ bitwise_right_shift": "right_shift",
    "bitwise_not": "invert",
    "max.other": "maximum",
    "min.other": "minimum",
    "neg": "negative",
}
_TESTS = "isinf isnan logical_and logical_not logical_or logical_xor signbit"
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_SPECIAL = {"erf": "erf", "erfc": "erfc", "lgamma": "gammaln", "sigmoid": "expit"}


def _compare(ufunc: Any, x: Any, y: Any, *, dtype: Any) -> Any:
    return ufunc(scalar(x, dtype), scalar(y, dtype))


def _round(ufunc: Any, x: Any) -> Any:
    return ufunc(x) if x.dtype.kind == "f" else x


for _name, _numpy in {**{name: name for name in _SAME.split()}, **_RENAMED}.items():
    op(_name)(getattr(np, _numpy))
for _name in _TESTS.split():
    op(_name, Cast.NONE)(getattr(np, _name))
for _name, _ufunc in _COMPARISONS.items():
    op(_name, Cast.COMMON)(functools.partial(_compare, _ufunc))
for _name, _scipy in _SPECIAL.items():
    op(_name)(functools.partial(special, _scipy))
for _name in "ceil", "floor", "trunc":
    op(_name)(functools.partial(_round, getattr(np, _name)))
op("round.default")(functools.partial(_round, np.rint))
op("mul", Cast.SCALED)(np.multiply)
op("relu")(nn.relu)
op("gelu")(nn.gelu)
op("silu")(nn.silu)


@op("add")
def add(x: Any, y: Any, alpha: Any = 1) -> Any:
    return x + (y if alpha == 1 else y * alpha)


@op("sub")
def sub(x: Any, y: Any, alpha: Any = 1) -> Any:
    return x - (y if alpha == 1 else y * alpha)


# Optimizers use these three on every parameter, and their decompositions are slow to trace.


@op("addcmul")
def addcmul(x: Any, y: Any, z: Any, *, value: Any = 1) -> Any:
    return x + (y if value == 1 else y * value) * z


@op("addcdiv")
def addcdiv(x: Any, y: Any, z: Any, *, value: Any = 1) -> Any:
    return x + (y if value == 1 else y * value) / z


@op("lerp")
def lerp(start: Any, end: Any, weight: Any) -> Any:
    """From the nearer end, so that both are met exactly."""
    weight = scalar(weight, start.dtype)
    is_far = abs(weight) >= 0.5
    return np.where(is_far, end, start) + np.where(is_far, weight - 1, weight) * (end - start)


def _divisor(x: Any, y: Any) -> Any:
    if np.result_type(x, y).kind != "f":
        require(np.not_equal(y, 0), ZeroDivisionError, "integer division by zero")
    return y


@op("div true_divide", Cast.SCALED)
def div(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return x / y
    if rounding_mode == "floor":
        return x // _divisor(x, y)
    return np.trunc(x / y) if np.result_type(x, y).kind == "f" else (x - fmod(x, y)) // y


@op("fmod")
def fmod(x: Any, y: Any) -> Any:
    return np.fmod(x, _divisor(x, y))


@op("remainder")
def remainder(x: Any, y: Any) -> Any:
    return np.remainder(x, _divisor(x, y))


@op("pow")
def power(x: Any, y: Any) -> Any:
    if type(y) in (int, float) and y in (2, 3):
        return x * x if y == 2 else x * x * x
    if type(y) is float and abs(y) == 0.5:
        return np.sqrt(x) if y > 0 else rsqrt(x)
    if np.result_type(x, y).kind == "i":  # Only 1 and -1 have a negative power that is not 0.
        is_negative = np.less(y, 0)
        powers = np.power(x, np.where(is_negative, y & 1, y))
        return np.where(is_negative & (abs(x) != 1), 0, powers)
    return np.power(x, y)


@op("rsqrt")
def rsqrt(x: Any) -> Any:
    return 1 / np.sqrt(x)


@op("sign")
def sign(x: Any) -> Any:
    """It is 0 at NaN."""
    return x if x.dtype == bool else (x > 0).astype(x.dtype) - (x < 0)


@op("clamp")
def clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


@op("where.self", Cast.NONE)
def where(condition: Any, x: Any, y: Any, *, dtype: Any) -> Any:
    return np.where(condition, scalar(x, dtype), scalar(y, dtype))


@op("threshold_backward")
def threshold_backward(g: Any, x: Any, threshold: Any) -> Any:
    return np.where(x <= threshold, 0, g)


@op("gelu_backward")
def gelu_backward(g: Any, x: Any, approximate: str = "none") -> Any:
    if approximate == "none":
        density = np.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
        return g * (0.5 * (1 + special("erf", x * math.sqrt(0.5))) + x * density)
    rate, square = math.sqrt(2 / math.pi), x * x
    curve = np.tanh(rate * x * (1 + 0.044715 * square))
    slope = (1 - curve * curve) * rate * (1 + 3 * 0.044715 * square)
    return g * 0.5 * (1 + curve + x * slope)


@op("clone _to_copy lift_fresh_copy prims.convert_element_type", Cast.NONE)
def convert(x: Any, *_: Any) -> Any:
    return x


@op("copy copy_.default", Cast.NONE)
def copy(target: Any, source: Any, non_blocking: bool = False) -> Any:
    return np.broadcast_to(source, target.shape)


@op("prims.fma")
def fma(x: Any, y: Any, z: Any) -> Any:
    return x * y + z
