"""Compares a traced or fused function with the same function run by NumPy."""

import copy
import math
import textwrap
import warnings

import numpy as np
import pytest
import scipy.special

from support.strict import fuse
from weavepy.compiler.trace import TraceError


def define(source, names, **helpers):
    """A function from statements separated by `; ` or lines. It returns the last one's value."""
    lines = textwrap.dedent(source).strip().replace("; ", "\n").splitlines()
    body = textwrap.indent("\n".join([*lines[:-1], f"return {lines[-1]}"]), "    ")
    scope = {"np": np, "math": math, "special": scipy.special, **helpers}
    exec(f"def function({', '.join(names)}):\n{body}", scope)
    return scope["function"]


def clone(value):
    """A copy with the same strides."""
    if not isinstance(value, np.ndarray) or value.size == 0:
        return copy.deepcopy(value) if isinstance(value, list | dict | np.ndarray) else value
    low, high = np.lib.array_utils.byte_bounds(value)
    offset = value.ctypes.data - low
    result = np.ndarray(value.shape, value.dtype, np.zeros(high - low, "u1"), offset, value.strides)
    result[...] = value
    return result


def assert_same(actual, expected, ulps=0, precision=None, floor=0):
    """Equal in kind, dtype and shape, and in value but for `ulps` in floats.

    Terms can cancel, so those are ULP of the largest finite element. That excuses no more than a
    twentieth of a smaller element, or of `floor` if the element is smaller still. `precision` is
    the dtype that ULP are counted in, if it is not the result's own.
    """
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple) and len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, ulps, precision, floor)
        return
    assert type(actual) is type(expected), (actual, expected)
    if not isinstance(expected, np.ndarray | np.generic | float):
        assert actual == expected
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, (actual.shape, expected.shape)
    assert actual.dtype.name == expected.dtype.name, (actual.dtype, expected.dtype)
    if expected.dtype.kind != "f" or ulps == 0:
        np.testing.assert_array_equal(actual, expected)
        return
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    actual, wanted = actual[finite].astype(float), expected[finite].astype(float)
    limits = np.finfo(precision or expected.dtype)
    sizes, error = np.maximum(abs(wanted), floor), ulps * float(limits.eps)
    largest = sizes.max(initial=float(limits.tiny))
    wrong = ~(abs(actual - wanted) <= np.minimum(error * largest, max(error, 0.05) * sizes))
    assert not wrong.any(), f"{wrong.sum()} differ: {actual[wrong][:5]} for {wanted[wrong][:5]}"


def fused(function, *args):
    return fuse(function)(*args)


def assert_agrees(run, function, *args, **tolerance):
    """`run(function, *args)` gives NumPy's results and writes, or its kind of error."""
    ours, theirs = [clone(arg) for arg in args], [clone(arg) for arg in args]
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = function(*theirs)
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        kind = next(base for base in type(error).__mro__ if base.__module__ == "builtins")
        with pytest.raises(kind) as raised:
            run(function, *ours)
        assert kind is TypeError or not isinstance(raised.value, TraceError)
        return error
    assert_same(run(function, *ours), expected, **tolerance)
    assert_same(ours, theirs, **tolerance)
    return None
