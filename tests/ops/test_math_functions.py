"""The math functions are within 4 ULP, and exact where people count on it."""

import numpy as np
import pytest
from support.accuracy import BINARY, FUNCTIONS, reference, samples, worst_error
from support.lowering import LEVELS, assert_same_bits, operands_for, run_op, target  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
floats = pytest.mark.parametrize("dtype", "fd")


def check_accuracy(name, operands, exact=None):
    error, at = worst_error(name, operands, exact)
    assert error <= 4, f"{name}{at} is {error:.1f} ULP off"


@floats
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy(name, dtype):
    check_accuracy(name, samples(name, dtype, 300))


@pytest.mark.slow
@floats
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy_on_every_target(name, dtype, monkeypatch):
    operands = samples(name, dtype, 30_000, seed=1)
    exact = reference(name, *operands)
    for level in LEVELS:
        monkeypatch.setenv("WEAVEPY_TARGET", level)
        check_accuracy(name, operands, exact)


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_float16_is_within_one_place(name, target):  # noqa: F811
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    every = every[~np.isnan(every)]
    error, at = worst_error(name, operands_for("ee", 30_000) if name in BINARY else [every])
    assert error <= 1, at


@pytest.mark.slow
@floats
@pytest.mark.parametrize("name", [*FUNCTIONS, "fmod", "ldexp"])
def test_bits_depend_on_neither_lanes_nor_neighbours(name, dtype, target):  # noqa: F811
    types = {"fmod": dtype * 2, "ldexp": dtype + "i"}
    operands = operands_for(types[name]) if name in types else samples(name, dtype, 200)
    order = np.random.default_rng(0).permutation(len(operands[0]))
    operands = [x[order] for x in operands]
    scalar = run_op(name, *operands, lanes=1)
    for lanes in (2, 32):
        assert_same_bits(run_op(name, *operands, lanes=lanes), scalar, operands)


@floats
@pytest.mark.parametrize("exponent", [-2, -1, -0.5, 0, 1, 1.5, 2, 3, 4, 5, 0.3])
def test_constant_exponents(exponent, dtype):
    (x,) = samples("log", dtype, 2000)
    check_accuracy("power", [x, x.dtype.type(exponent)])


def test_a_constant_half_is_the_square_root_as_in_numpy():
    (x,) = operands_for("d")
    assert_same_bits(run_op("power", x, np.float64(0.5)), x**0.5, [x])


@floats
def test_round_numbers_stay_round(dtype, target):  # noqa: F811
    def check(name, expected, *operands):
        operands = [np.array(x, dtype) for x in operands]
        assert_same_bits(run_op(name, *operands), np.array(expected, dtype), operands)

    small = np.arange(-20.0, 21)
    check("exp", [1, 0], [0, -np.inf])
    check("exp2", 2**small, small)
    check("log2", small, 2**small)
    check("log10", small, [float(f"1e{n:.0f}") for n in small])
    check("cbrt", small, small**3)
    check("cos", [1, -1, 1], [0, np.pi, 1e-9])
    check("sin", [1, -1], [np.pi / 2, -np.pi / 2])
    check("arccos", [0, np.pi / 2, np.pi], [1, 0, -1])
    check("arctan2", [np.pi / 4, np.pi / 2, np.pi], [1, 1, 0], [1, 0, -1])
    check("hypot", [5, 13], [3, 12], [4, 5])
    for name in ("tanh", "erf"):
        check(name, [1, -1], [30, -np.inf])
    check("expit", [0, 0.5, 1], [-np.inf, 0, 50])
    base, exponent = (x.ravel() for x in np.meshgrid(np.arange(-15, 16), np.arange(7)))
    check("power", base**exponent, base, exponent)


@floats
@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf", "expit"])
def test_bounded_functions_stay_within_one(name, dtype):
    near_peaks = np.pi / 2 * np.arange(8)[:, None] + np.linspace(-1e-3, 1e-3, 5001)
    x = np.append(near_peaks, np.linspace(3, 40, 100_000)).astype(dtype)
    assert abs(run_op(name, x)).max() == 1
