"""Each elementwise op against NumPy, at special values and on both sides of branch cuts."""

import numpy as np
import pytest
from complex_rig import normal
from support.agreement import fused

from weavepy.compiler.llvm.target import host_levels

EXACT = ["reciprocal", "negative", "conjugate", "rint", "isnan", "isinf", "isfinite"]
WITHIN_ULPS = [
    "sqrt",
    "exp",
    "exp2",
    "log",
    "log2",
    "log10",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "arcsin",
    "arccos",
    "arctan",
    "arcsinh",
    "arccosh",
    "arctanh",
    "absolute",
    "sign",
    "angle",
]
BEST, *OTHERS = host_levels() or [""]
SLOW = [(BEST, "F"), *((target, code) for target in OTHERS for code in "FD")]


@pytest.fixture(params=[(BEST, "D"), *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW)])
def dtype(request, monkeypatch):
    monkeypatch.setenv("WEAVEPY_TARGET", request.param[0])
    with np.errstate(all="ignore"):
        yield np.dtype(request.param[1])


def edges(dtype):
    limits = np.finfo(dtype)
    sizes = [0, 0.5, 1, 3, 1e-20, 1e20, limits.smallest_subnormal, limits.max, np.inf]
    sizes = np.array([*sizes, np.log(limits.max) + 0.2], limits.dtype)
    parts = np.array([*sizes, *-sizes, np.nan], limits.dtype)
    return np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()


def operands(dtype):
    spread = normal(1001) * np.logspace(-2, 1, 1001)
    near_the_circle = np.exp(1j * spread.real) * (1 + 1e-4 * spread.imag)
    return np.concatenate([edges(dtype), spread, near_the_circle]).astype(dtype)


def assert_parts(actual, expected, ulps, name, floor=0):
    """Each part by itself, with the signs of zeros."""
    assert actual.dtype == expected.dtype, name
    for ours, theirs in (actual.real, expected.real), (actual.imag, expected.imag):
        is_right = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        if ulps:
            limits = np.finfo(theirs.dtype)
            room = np.maximum(abs(theirs), floor) * limits.eps + limits.smallest_subnormal
            is_right |= np.isfinite(theirs) & (abs(ours - theirs) <= ulps * room)
            if np.lib.NumpyVersion(np.__version__) < "2.4.0":  # The part beside a NaN has varied.
                is_right |= np.isnan(expected) & np.isnan(actual)
        is_right &= (ours != 0) | (theirs != 0) | (np.signbit(ours) == np.signbit(theirs))
        assert is_right.all(), (name, actual[~is_right][:3], expected[~is_right][:3])


def test_functions_of_one_operand(dtype):
    def function(z):
        return [getattr(np, name)(z) for name in names]

    z, names = operands(dtype), EXACT + WITHIN_ULPS
    for name, *pair in zip(names, fused(function, z), function(z), strict=True):
        assert_parts(*pair, 0 if name in EXACT else 10, name)


def test_operators(dtype):
    def function(a, b):
        return a + b, a - b, a / b, a == b, a != b, a**3, a**-4, a**0, a**-1

    z = operands(dtype)
    a, b = z[:, None], np.concatenate([z[:441:5], z[500:520]])
    for number, pair in enumerate(zip(fused(function, a, b), function(a, b), strict=True)):
        assert_parts(*pair, 0, number)


def test_functions_whose_parts_can_cancel(dtype):
    def function(a, b):
        return (
            a * b,
            a**2,
            a**0.5,
            a**b,
            a**1.5,
            2**b,
            a ** b.real.round(),
            np.expm1(a),
            np.log1p(a),
        )

    a, b = normal(1001, dtype=dtype), normal(1001, dtype=dtype, seed=1)
    a[:20], b[10:30] = 0, 0
    for number, pair in enumerate(zip(fused(function, a, b), function(a, b), strict=True)):
        assert_parts(*pair, 16, number, floor=np.maximum(abs(pair[1]), 1))


def test_powers_at_special_values():
    z = edges(np.complex128)
    a, b = z[:, None], np.array([0.5, -1.5, 1j, np.inf, np.nan, complex(1, np.inf), 2, -3, 200])
    with np.errstate(all="ignore"):
        expected = a**b
        assert_parts(fused(np.power, a, b), expected, 2000, "power", np.nan_to_num(abs(expected)))
