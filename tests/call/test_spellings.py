"""Less common ways to reach NumPy, SciPy and a fused function mean what the common ones do."""

import functools
import importlib.util
import sys

import numpy as np
import pytest
from call_rig import X, same
from numpy import ndarray
from support.strict import fuse

import weavepy as wp

needs_314 = pytest.mark.skipif(sys.version_info < (3, 14), reason="new in Python 3.14")


@pytest.mark.skipif(not hasattr(np.float64, "__array_namespace__"), reason="needs a newer NumPy")
def test_the_array_api_namespace_is_numpy():
    def function(x):
        xp = x.sum().__array_namespace__(api_version="2022.12")
        out = xp.zeros(5, dtype=xp.float32)
        out[1:] = xp.asarray(x) * x[x > 2].__array_namespace__().pi
        return out

    same(fuse(function)(X), function(X))
    with pytest.raises(ValueError, match="1999"):
        fuse(lambda x: x.__array_namespace__(api_version="1999"))(X)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.ndarray((2, 4)),
        lambda: np.ndarray(shape=(2, 4), dtype=np.float32, order="F"),
        lambda: np.ndarray(*[(2, 4), "i2"]),
        lambda: ndarray([2, 4], int),
    ],
)
def test_the_constructor_of_ndarray_makes_a_work_array(make):
    def function(x):
        out = make()
        out[0], out[1] = x, -x
        match out:
            case np.ndarray() if isinstance(x, np.ndarray | list) and type(x) is np.ndarray:
                return out, out.strides

    np.testing.assert_equal(fuse(function)(X), function(X))


@pytest.mark.parametrize("kind", [np.float64, np.float32, np.int64, np.bool_])
@pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
def test_a_scalar_type_copies_an_array_only_to_convert_it(kind, shape):
    def bump(a):
        converted = kind(a)
        converted += True
        return converted * 1

    for dtype in (kind, np.uint8):
        ours, theirs = np.zeros(shape, dtype), np.zeros(shape, dtype)
        same(fuse(bump)(ours), bump(theirs))
        same(ours, theirs)


@pytest.mark.slow
def test_the_methods_of_scipys_normal_distribution_under_any_name():
    norm = pytest.importorskip("scipy.stats").norm
    apply = fuse(lambda f, x: f(x))
    for method in (norm.pdf, norm.logpdf, norm.cdf, functools.partial(norm.sf, scale=2)):
        for result in (apply(method, X), fuse(method)(X)):
            np.testing.assert_allclose(result, method(X), rtol=1e-13)


@pytest.mark.parametrize("decorator", ["wp.fuse", "wp.grad"])
def test_joblib_sees_an_edit_to_the_source(decorator, tmp_path):
    memory = pytest.importorskip("joblib").Memory(tmp_path, verbose=0)
    path = tmp_path / "job.py"
    for factor in (2, 30):
        path.write_text(f"import weavepy as wp\n@{decorator}\ndef f(x):\n    return x * {factor}\n")
        spec = importlib.util.spec_from_file_location("job", path)
        spec.loader.exec_module(job := importlib.util.module_from_spec(spec))
        assert memory.cache(job.f)(1.0) == factor


@needs_314
def test_annotations_are_not_evaluated():
    def double(x: Unknown) -> Unknown:  # noqa: F821
        return x * 2

    same(fuse(double)(X), X * 2)
    same(fuse(lambda x: fuse(double)(x))(X), X * 2)
    custom = wp.custom_vjp(double)
    custom.defvjp(lambda x: (x * 2, None), lambda _, g: (g * 3,))
    assert wp.grad(lambda x: custom(x))(1.0) == 3


@needs_314
def test_the_placeholders_of_a_partial_are_filled():
    clipped = functools.partial(np.clip, functools.Placeholder, 2.0, 3.0)
    for fused in (fuse(clipped), fuse(lambda x: clipped(x))):
        same(fused(X), clipped(X))
