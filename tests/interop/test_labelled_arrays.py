"""pandas and xarray."""

import numpy as np
import pytest
from support.strict import fuse

pd = pytest.importorskip("pandas")


@fuse
def blend(x, y):
    return np.maximum(x, y) * 2 - y


def test_series_give_a_series_with_their_labels():
    for index in (list("abc"), [7, 8, 9]):
        x = pd.Series([1.0, 5.0, np.nan], index, name="x")
        for y in (x + 1, (x + 1).rename("y"), np.ones(3), 2.0):
            pd.testing.assert_series_equal(blend(x, y), blend.__wrapped__(x, y))


def test_results_of_other_shapes_are_plain():
    total, outer = fuse(lambda x, y: (x.sum(), x[:, None] * y))(pd.Series([1, 2]), pd.Series([3]))
    assert type(total) is np.int64 and total == 3
    np.testing.assert_array_equal(outer, np.array([[3], [6]]), strict=True)


def test_a_series_is_not_copied():
    values = np.zeros(3)
    series, first = pd.Series(values, copy=False), fuse(lambda x: x[0] + 0)
    assert first(series) == 0
    values[0] = 5
    assert first(series) == 5


def test_frames_and_indexes():
    frame = pd.DataFrame({"a": [1.0, 4.0], "b": [3.0, 0.0]}, index=[5, 6])
    pd.testing.assert_frame_equal(blend(frame, 2.0), np.maximum(frame, 2.0) * 2 - 2)
    np.testing.assert_array_equal(blend(frame.index, frame.a.array), [9.0, 8.0], strict=True)


def test_different_labels_are_refused_on_every_call():
    x = pd.Series([1.0, 2.0], ["a", "b"])
    blend(x, x + 1)
    with pytest.raises(ValueError, match="different labels"):
        blend(x, x[::-1].copy())


@pytest.mark.parametrize("dtype", ["Float64", "Int64", "category", "str", "datetime64[s]", object])
def test_values_with_masks_or_other_meanings_are_refused(dtype):
    blend(pd.Series([1, 2]), 0.0), blend(pd.Series([1.0, 2.0]), 0.0)
    with pytest.raises(TypeError, match="`x` holds values of dtype"):
        blend(pd.Series([1, 2]).astype(dtype), 0.0)


def test_a_series_is_not_written_to():
    x = pd.Series([1.0, 2.0])
    with pytest.raises(ValueError, match="`out` cannot be updated, because pandas"):
        blend(np.ones(2), 0.0, out=x)
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize("mode", ["forbidden", "allowed", "parallelized"])
def test_xarray_applies_fused_functions(mode):
    xr = pytest.importorskip("xarray")
    rng = np.random.default_rng(0)
    x = xr.DataArray(rng.normal(size=(4, 6)), dims=("time", "site"))
    y = xr.DataArray(rng.normal(size=4), dims="time")
    expected = (np.maximum(x, y) * 2 - y).mean("time")
    if mode != "forbidden":
        pytest.importorskip("dask.array")
        x = x.chunk(site=2)
    function = fuse(lambda x, y: blend(x, y).mean(-1))
    result = xr.apply_ufunc(function, x, y, input_core_dims=[["time"], ["time"]], dask=mode)
    assert (result.chunks is None) == (mode == "forbidden")
    xr.testing.assert_allclose(result, expected)
    with pytest.raises(TypeError, match=r"xarray\.apply_ufunc"):
        blend(x, y)


def test_a_frames_columns_go_by_name_in_a_dict():
    frame = pd.DataFrame({"a": [1.0, 4.0], "b": [3, 2]}, index=[5, 6])
    result = fuse(lambda columns: columns["a"] * columns["b"])(dict(frame))
    pd.testing.assert_series_equal(result, frame.a * frame.b)


def test_pandas_own_methods_get_a_hint():
    with pytest.raises(AttributeError, match="`s` is a Series, but inside"):
        fuse(lambda s: s.to_numpy())(pd.Series([1.0]))
    with pytest.raises(TypeError, match="now cannot be fused"):
        fuse(lambda s: s + pd.Timestamp.now().second)(np.ones(1))
