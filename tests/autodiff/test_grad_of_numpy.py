"""Gradients of the code that tracing is tested on, against finite differences of NumPy itself."""

import runpy

import numpy as np
import pytest
from support import ROOT
from support.agreement import clone

import weavepy as wp

pytestmark = pytest.mark.filterwarnings("ignore")
STEP = 1e-6
SURFACE = runpy.run_path(str(ROOT / "tests" / "trace" / "surface_cases.py"))


def float_leaves(tree):
    if isinstance(tree, tuple | list):
        return [leaf for branch in tree for leaf in float_leaves(branch)]
    is_number = isinstance(tree, np.ndarray | np.generic | float)
    return [np.asarray(tree)] if is_number and np.asarray(tree).dtype.kind == "f" else []


def is_smooth_input(value):
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and np.isfinite(value).all()


def slopes(function, args, directions):
    """Of each float result. NaN where it is not finite, not float64 or not smooth."""

    def moved(distance):
        inputs = list(map(clone, args))
        for at, direction in directions.items():
            inputs[at] += distance * direction
        return float_leaves(function(*inputs))

    found = []
    for behind, here, ahead in zip(moved(-STEP), moved(0), moved(STEP), strict=True):
        smooth = (abs(ahead - 2 * here + behind) < 1e-9) & (here.dtype == np.float64)
        found.append(np.where(smooth, (ahead - behind.astype(float)) / (2 * STEP), np.nan))
    return found


def is_differentiable(source):
    """Inputs are widened to float64 here, so views of their bits are left out."""
    return ".view('" not in source and any(map(is_smooth_input, SURFACE["build"](source)[1]))


@pytest.mark.slow
@pytest.mark.parametrize("source", [*filter(is_differentiable, SURFACE["CASES"])])
def test_directional_derivative(source):
    function, args = SURFACE["build"](source)
    rng = np.random.default_rng(0)
    args = [arg.astype(float) if is_smooth_input(arg) else arg for arg in args]
    directions = {at: rng.normal(size=x.shape) for at, x in enumerate(args) if is_smooth_input(x)}
    expected = slopes(function, args, directions)
    weights = {
        at: rng.uniform(0.5, 1.5, slope.shape)
        for at, slope in enumerate(expected)
        if np.isfinite(slope).all()
    }

    def weighted(weights, *args):
        writable = (x.copy("K") if isinstance(x, np.ndarray) else x for x in args)
        results = float_leaves(function(*writable))
        return sum((np.sum(results[at] * weight) for at, weight in weights.items()), 0.0)

    gradients = wp.grad(weighted, tuple(at + 1 for at in directions))(weights, *args)
    found = sum(np.sum(g * d) for g, d in zip(gradients, directions.values(), strict=True))
    wanted = sum(np.sum(expected[at] * weight) for at, weight in weights.items())
    np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-6)
