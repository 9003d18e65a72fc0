"""Math functions keep their accuracy through the tracer's rewrites and the planner's loops."""

import mpmath
import numpy as np
import pytest
import scipy.special
from support.accuracy import FUNCTIONS, reference, samples, ulps
from support.lowering import LEVELS
from support.strict import fuse

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
floats = pytest.mark.parametrize("dtype", "fd")


def assert_accurate(function, operands, exact, monkeypatch, floor=0, limit=4):
    for level in LEVELS:
        monkeypatch.setenv("WEAVEPY_TARGET", level)
        errors = ulps(fuse(function)(*operands), exact, floor)
        at = errors.argmax()
        assert errors[at] <= limit, (level, errors[at], [x[at] for x in operands])


@floats
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function(name, dtype, monkeypatch):
    ufunc = getattr(np, name, None) or getattr(scipy.special, name)
    operands = samples(name, dtype, 300 if name.startswith("erf") else 3000, seed=2)
    floor = 1 if name.startswith("logaddexp") else 0
    assert_accurate(lambda *x: ufunc(*x), operands, reference(name, *operands), monkeypatch, floor)


@pytest.mark.slow
@floats
@pytest.mark.parametrize("exponent", [-64, -7, -2, -1.5, -1, -0.5, 1.5, 2.4, 3, 4, 5, 12, 64])
def test_constant_exponents(exponent, dtype, monkeypatch):
    (x,) = samples("log", dtype, 50_000)
    exact = reference("power", x, np.full_like(x, exponent))
    assert_accurate(lambda x: x**exponent, [x], exact, monkeypatch)


EXACT_FORMULAS = {
    "logit": (lambda p: mpmath.log(p / (1 - p)), (0, 1)),
    "log_expit": (lambda x: -mpmath.log1p(mpmath.exp(-x)), (-50, 50)),
    "entr": (lambda x: -x * mpmath.log(x), (0, 3)),
    "ndtr": (mpmath.ncdf, (-1, 6)),
}


@pytest.mark.slow
@floats
@pytest.mark.parametrize("name", EXACT_FORMULAS)
def test_formulas_for_scipy(name, dtype, monkeypatch):
    formula, bounds = EXACT_FORMULAS[name]
    x = np.random.default_rng(0).uniform(*bounds, 3000).astype(dtype)
    with mpmath.workprec(80):
        exact = np.array([np.longdouble(str(formula(mpmath.mpf(float(value))))) for value in x])
    ufunc = getattr(scipy.special, name)
    assert_accurate(lambda x: ufunc(x), [x], exact, monkeypatch)
