"""Every primitive's values and gradients."""

import numpy as np
import pytest
from nn_cases import CONSTANT, OPTIONS, PLAIN, REFERENCES
from nn_rig import check_against_pytorch, check_differences, is_float_array

import weavepy as wp


def each(cases, *marks):
    return [pytest.param(*case, id=case[0], marks=marks) for case in cases]


def compare(name, args, options, **more):
    known = {"reference": REFERENCES.get(name), "constant": CONSTANT.get(name, ())}
    check_against_pytorch(name, *args, **known, **more, **options)


def converted(args, dtype):
    return [arg.astype(dtype) if is_float_array(arg) else arg for arg in args]


def test_no_primitive_is_left_out():
    tested_elsewhere = {"conv2d", "dropout", "sgd_update", "adam_update"}
    assert {name for name, _, _ in PLAIN} == set(wp.nn.__all__) - tested_elsewhere


@pytest.mark.parametrize(("name", "args", "options"), each(PLAIN + OPTIONS))
def test_against_pytorch(name, args, options):
    compare(name, args, options)


@pytest.mark.parametrize(("name", "args", "options"), each(PLAIN, pytest.mark.slow))
def test_float32_against_pytorch(name, args, options):
    compare(name, converted(args, np.float32), options, tolerance=2e-5)


@pytest.mark.parametrize(("name", "args", "options"), each(PLAIN))
def test_against_finite_differences(name, args, options):
    check_differences(getattr(wp.nn, name), *args, **options)


@pytest.mark.parametrize(("name", "args", "options"), each(PLAIN))
def test_against_the_undecorated_function(name, args, options):
    function = getattr(wp.nn, name)
    expected = function.__wrapped__(*args, **options)
    np.testing.assert_allclose(function(*args, **options), expected, 1e-12, 1e-12, strict=True)


@pytest.mark.parametrize(("name", "args", "options"), each(PLAIN, pytest.mark.slow))
def test_float16_is_rounded_once(name, args, options):
    function, halves = getattr(wp.nn, name), converted(args, np.float16)
    found, exact = function(*halves, **options), function(*converted(halves, float), **options)
    assert found.dtype == np.float16
    np.testing.assert_allclose(found, exact, rtol=2e-3, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_pooling_of_any_geometry(seed):
    rng = np.random.default_rng(seed)
    taps = rng.integers(1, 5, 2)
    stride, gap = rng.integers(1, 5, 2), rng.integers(1, 3, 2)
    size = (taps - 1) * gap + rng.integers(1, 20, 2)
    settings = [x.tolist() for x in (taps, stride, rng.integers(0, taps // 2 + 1))]
    ceil_mode, include_padding = (rng.random(2) < 0.5).tolist()
    x = rng.normal(size=(2, 3, *size))
    check_against_pytorch("max_pool2d", x.round(), *settings, gap.tolist(), ceil_mode)
    check_against_pytorch("avg_pool2d", x, *settings, ceil_mode, include_padding)
