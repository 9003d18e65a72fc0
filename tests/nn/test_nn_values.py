"""Every primitive's values and gradients."""

import numpy as np
import pytest
from nn_cases import CONSTANT, OPTIONS, PLAIN, REFERENCES
from nn_rig import as_tensor, check_against_pytorch, check_differences, is_float_array, pytorch

import weavepy as wp


def each(cases, *marks):
    return [pytest.param(*case, id=case[0], marks=marks) for case in cases]


def compare(name, args, options, **more):
    known = {"reference": REFERENCES.get(name), "constant": CONSTANT.get(name, ())}
    check_against_pytorch(name, *args, **known, **more, **options)


def converted(args, dtype):
    return [arg.astype(dtype) if is_float_array(arg) else arg for arg in args]


def test_no_primitive_is_left_out():
    tested_elsewhere = {"conv2d", "dropout", "sgd_update", "adam_update", "topk"}
    tested_elsewhere |= {"clip_grad_norm_", "clip_grad_value_"}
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


@pytest.mark.parametrize(("name", "args", "options"), each(PLAIN, pytest.mark.slow))
def test_bfloat16_is_rounded_once_or_twice(name, args, options):
    bfloat16, function = pytest.importorskip("ml_dtypes").bfloat16, getattr(wp.nn, name)
    narrow = converted(args, bfloat16)
    wide = [x.astype(float) if getattr(x, "dtype", None) == bfloat16 else x for x in narrow]
    found, exact = function(*narrow, **options), function(*wide, **options)
    assert found.dtype == bfloat16
    np.testing.assert_allclose(found.astype(float), exact, rtol=2**-7, atol=2**-7)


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


SEEDS = range(4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_transposed_convolutions_of_any_geometry(seed):
    rng = np.random.default_rng(seed)
    rank, groups, inputs, outputs = rng.integers(1, 3, 4).tolist()
    taps, stride, gap, size = (rng.integers(1, top, rank) for top in (5, 4, 4, 9))
    extra = rng.integers(0, np.maximum(stride, gap))
    padding = rng.integers(0, ((size - 1) * stride + (taps - 1) * gap) // 2 + 1)
    x, weight = rng.normal(size=(2, groups * inputs, *size)), (groups * inputs, outputs, *taps)
    settings = stride.tolist(), padding.tolist(), extra.tolist(), groups, gap.tolist()
    check_against_pytorch(f"conv_transpose{rank}d", x, rng.normal(size=weight), None, *settings)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_adaptive_pooling_of_any_geometry(seed):
    rng = np.random.default_rng(seed)
    x, size = rng.normal(size=(2, 3, *rng.integers(1, 30, 2))), rng.integers(1, 9, 2).tolist()
    check_against_pytorch("adaptive_avg_pool2d", x, size)
    check_against_pytorch("adaptive_max_pool2d", x.round(), size)
    wanted = pytorch().nn.functional.adaptive_max_pool2d(as_tensor(x.round()), size, True)[1]
    found = wp.nn.adaptive_max_pool2d(x.round(), size, True)[1]
    np.testing.assert_array_equal(found, wanted.numpy(), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[:2])
@pytest.mark.parametrize(
    "mode", ["nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area"]
)
def test_interpolation_of_any_geometry(mode, seed):
    rng = np.random.default_rng([seed, len(mode)])
    rank = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}.get(mode)
    options = {"align_corners": bool(rng.integers(2))} if rank else {}
    options["antialias"] = rank == 2 and bool(rng.integers(2))
    rank = rank or rng.integers(1, 4)
    if seed % 2:
        options["size"] = rng.integers(1 + options["antialias"], 20, rank).tolist()
    else:
        options["scale_factor"] = rng.uniform(0.5, 3, rank).tolist()
        options["recompute_scale_factor"] = bool(rng.integers(2))
    x = rng.normal(size=(2, 2, *rng.integers(4, 14, rank)))
    check_against_pytorch("interpolate", x, mode=mode, **options)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((4,), {"scale_factor": 2.2}),
        ((8,), {"scale_factor": 1.12}),
        ((4, 4), {"scale_factor": 2.2}),
        ((4, 7), {"scale_factor": 2.1, "mode": "nearest-exact"}),
        ((4, 7), {"scale_factor": (1.1, 1.5), "mode": "bilinear", "antialias": True}),
    ],
)
def test_interpolation_by_a_fraction_that_adds_no_element(shape, options):
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).normal(size=(1, 2, *shape))
    expected = torch.nn.functional.interpolate(torch.from_numpy(x), **options)
    np.testing.assert_allclose(wp.nn.interpolate(x, **options), expected)
