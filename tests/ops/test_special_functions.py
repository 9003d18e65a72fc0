"""The special functions keep their stated bounds, and have SciPy's edges and dtypes."""

import itertools
import math
import re

import numpy as np
import pytest
from mpmath import mp
from scipy import special, stats
from support import ROOT
from support.lowering import LEVELS, assert_same_bits, run_op, target  # noqa: F401
from support.special_accuracy import CASES, derivative, reference, samples, trials, worst_error
from support.strict import fuse

import weavepy as wp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
floats = pytest.mark.parametrize("dtype", "fd")
NAMES = sorted({case.function for case in CASES.values()})
INF, NAN = np.inf, np.nan


def check(case, operands, exact):
    error, at = worst_error(case, operands, exact)
    assert error <= case.limit, f"{error:.1f} ULP off at {at}"


@floats
@pytest.mark.parametrize("label", [label for label, case in CASES.items() if case.order < 2])
def test_accuracy(label, dtype):
    case = CASES[label]
    operands = samples(case, dtype, 10 if case.order else 60, seed=2)
    check(case, operands, reference(case, operands))


@pytest.mark.slow
@floats
@pytest.mark.parametrize("label", CASES)
def test_accuracy_on_every_target(label, dtype, monkeypatch):
    for trial, level in itertools.product(trials(CASES[label], dtype, 500), LEVELS):
        monkeypatch.setenv("WEAVEPY_TARGET", level)
        check(CASES[label], *trial)


def test_the_page_states_the_bounds_that_are_tested():
    page = (ROOT / "docs/numerics.md").read_text(encoding="utf-8")
    stated = dict(re.findall(r"^\| (`.+?) \| (\d+) \| [\d.]+ \| [\d.]+ \|$", page, re.MULTILINE))
    assert stated == {label: str(case.limit) for label, case in CASES.items()}


def assert_like(actual, expected):
    assert actual.dtype == expected.dtype
    tolerance = 100 * np.finfo(expected.dtype).eps
    np.testing.assert_allclose(actual, expected, tolerance)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


@floats
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "level", [LEVELS[0], *(pytest.param(x, marks=pytest.mark.slow) for x in LEVELS[1:])]
)
def test_edges_are_scipys(name, dtype, level, monkeypatch):
    monkeypatch.setenv("WEAVEPY_TARGET", level)
    ufunc = getattr(special, name)
    sizes = [0, 0.5, 1, 2, 3, 1e30, INF]
    values = np.array([*sizes, *(-float(x) for x in sizes), NAN], dtype)
    operands = [x.ravel() for x in np.meshgrid(*[values] * ufunc.nin)]
    if name == "betaln":  # SciPy's limits need whole numbers to fit in an int.
        kept = ~((np.minimum(*operands) == values[-3]) & (np.maximum(*operands) > 0))
        operands = [x[kept] for x in operands]
    assert_like(fuse(lambda *x: ufunc(*x))(*operands), ufunc(*operands))


@pytest.mark.parametrize(
    ("name", "operands", "exact"),
    [
        ("gammaln", [5e-324], lambda x: -mp.log(x)),
        ("gammaln", [2.558e305], mp.loggamma),
        ("i0", [713.9], lambda x: mp.besseli(0, x)),
        ("i1", [-713.9], lambda x: mp.besseli(1, x)),
        ("betaln", [1e308, 1e308], lambda a, b: -a * mp.log(4)),
        ("betaln", [5e-324, 1e308], lambda a, b: -mp.log(a)),
        ("betaln", [-1e30, 2], lambda a, b: -2 * mp.log(-a)),
    ],
)
def test_results_that_fit_are_finite_where_scipys_are_not(name, operands, exact):
    (actual,) = run_op(name, *(np.array([x], float) for x in operands))
    assert actual == pytest.approx(float(exact(*map(mp.mpf, operands))), rel=2e-15)


@pytest.mark.slow
@floats
@pytest.mark.parametrize("name", NAMES)
def test_bits_depend_on_neither_lanes_nor_neighbours(name, dtype, target):  # noqa: F811
    cases = [case for case in CASES.values() if case.function == name]
    operands = np.concatenate([samples(case, dtype, 200) for case in cases], axis=1)
    operands = np.random.default_rng(0).permutation(operands, axis=1).copy()
    assert_same_bits(run_op(name, *operands, lanes=16), run_op(name, *operands, lanes=1), operands)


def test_a_count_likelihood_has_a_gradient_and_a_hessian():
    x = np.linspace(0.5, 9, 20)
    for order in range(1, 6):
        slope = derivative(special.gammaln, order)(x)
        np.testing.assert_allclose(slope, special.polygamma(order - 1, x), 1e-14)


def test_both_slopes_of_betaln_and_the_mixed_one():
    def slopes(a, b):
        both = wp.grad(lambda a, b: special.betaln(a, b).sum(), (0, 1))
        return *both(a, b), wp.grad(lambda b: both(a, b)[0].sum())(b)

    a, b = np.array([[0.5, 30, -1.25, 4, -2.5], [2, 0.125, 3, -3.75, -0.25]])
    psi, total = special.digamma, a + b
    mixed = [-float(mp.psi(1, x)) for x in total]
    expected = psi(a) - psi(total), psi(b) - psi(total), mixed
    np.testing.assert_allclose(fuse(slopes)(a, b), expected, 1e-12)


@pytest.mark.parametrize("dtype", "fdi")
def test_methods_of_the_normal_distribution(dtype):
    def methods(x, scale):
        norm = stats.norm
        return norm.ppf(x), norm.isf(x, 2, scale), norm.logcdf(x, scale=scale), norm.logsf(x * 30)

    x, scale = np.array([-1, 0, 1e-30, 0.3, 1, 2]).astype(dtype), np.array([[2], [0], [-1]], dtype)
    for actual, expected in zip(fuse(methods)(x, scale), methods(x, scale), strict=True):
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(actual, expected, 1e-6 if dtype == "f" else 1e-13)


def test_lgamma_has_the_results_and_errors_of_math():
    lgamma = fuse(lambda x: math.lgamma(x[0]))
    for x in (0.25, 1.0, -2.5, 1e300, INF, -INF, NAN):
        result = lgamma(np.array([x]))
        assert type(result) is float and result == pytest.approx(math.lgamma(x), nan_ok=True)
    for x, error in ((0.0, ValueError), (-3.0, ValueError), (1e308, OverflowError)):
        with pytest.raises(error):
            lgamma(np.array([x]))


def test_lgamma_in_a_loop_over_elements():
    def smoothed(x):
        total = 0.0
        for i in range(len(x)):
            total = 0.5 * total + math.lgamma(x[i])
        return total

    x, fused = np.linspace(0.1, 30, 5000), wp.fuse(smoothed)
    assert fused(x) == pytest.approx(smoothed(x), rel=1e-14)
    assert "lgamma" not in str(fused.explain(x))
    with pytest.raises(ValueError, match=r"domain|noninteger"):
        fused(x - x[-1])


def test_python_can_branch_on_a_function_of_constants():
    def scaled(x):
        values = [getattr(special, name)(np.full(1, 0.75)) for name in NAMES if name != "betaln"]
        return x * int(100 * sum(values, special.betaln(np.ones(1), 3))[0])

    assert fuse(scaled)(np.ones(1)) == scaled(np.ones(1))
