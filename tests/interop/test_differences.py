"""The warning that a fused function gives where it would mean something else undecorated."""

import gc
import tracemalloc
import warnings
import weakref

import numpy as np
import pytest
from differences_rig import differences_in, function_of
from support.strict import fuse

import weavepy as wp

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("error")


def count(function, *args):
    return len(differences_in(function, *args)[1])


def spread(values):
    return values.std()


def test_it_comes_once_at_the_users_line_and_the_result_is_numpys():
    fused = fuse(lambda x: spread(x * 2))
    result, (warning,) = differences_in(fused, pd.Series([1.0, 3.0]))
    assert result == 2
    assert (warning.filename, warning.lineno) == (__file__, spread.__code__.co_firstlineno + 1)
    assert warning.category is RuntimeWarning and "std(ddof=1)" in str(warning.message)
    assert count(fused, pd.Series([1.0, 3.0])) == count(fused, pd.Series([1.0, 2.0, 3.0])) == 0


def test_a_trace_for_arrays_does_not_hide_it():
    fused = fuse(spread)
    assert (count(fused, np.ones(2)), count(fused, pd.Series([1.0, 3.0]))) == (0, 1)


@pytest.mark.parametrize("code", ["s.std()", "s.sum()", "s[0]"])
def test_as_an_error_it_stops_every_call(code):
    fused = fuse(function_of(code, "s"))
    for _ in range(2):
        with pytest.raises(RuntimeWarning, match="NumPy's meaning"):
            fused(pd.Series([1.0, np.nan], [1, 0]))


def test_a_warm_call_finds_a_nan():
    fused, values = fuse(lambda s: s - s.mean()), np.ones(3)
    series = pd.Series(values, copy=False)
    assert count(fused, series) == 0
    values[1] = np.nan
    assert (count(fused, series), count(fused, series)) == (1, 0)


def test_a_warm_call_looks_at_the_labels_and_does_not_keep_them():
    fused = fuse(lambda s: s[0] * 2)
    for index, expected in [([0, 1], 0), (["a", "b"], 0), ([0, 7], 0), ([1, 0], 1)]:
        series = pd.Series([1.0, 2.0], index)
        assert count(fused, series) == expected
    labels = weakref.ref(series.index)
    del series
    gc.collect()
    assert labels() is None


def test_captured_objects_count_too():
    class Model:
        rates = pd.Series([1.0, 3.0])

        @fuse
        def scale(self, x):
            return x / self.rates.std()

    rates, long = Model.rates, [1.0] * 5000
    functions = [
        Model().scale,
        fuse(function_of("x / rates.std()", "x", rates=rates)),
        fuse(lambda x: x / rates.std()),
        fuse(lambda x: x * 2 if rates.std() > 0 else x),
        fuse(lambda x: x * len(long + long)),
    ]
    assert [count(function, np.ones(2)) for function in functions] == [1] * 5


def test_gradients_and_inner_fused_functions_warn_too():
    series, inner = pd.Series([1.0, 3.0]), fuse(spread)
    assert count(wp.grad(spread), series) == count(fuse(lambda s: inner(s + 1)), series) == 1


def test_what_a_primitive_returns_is_followed():
    relu, series = wp.nn.relu, pd.Series([1.0, 3.0])
    assert count(fuse(lambda s: relu(s).std()), series) == 1


def test_tensors_that_need_gradients_warn_too():
    torch = pytest.importorskip("torch")
    x = torch.tensor([1.0, 3.0], requires_grad=True)
    result, caught = differences_in(fuse(spread), x)
    assert len(caught) == 1
    assert torch.autograd.grad(result, x)[0].tolist() == pytest.approx([-0.5, 0.5])
    assert count(fuse(lambda x, s: (x * s.sum()).sum()), x, pd.Series([np.nan])) == 1


def test_a_maximum_that_pytorch_could_not_compute_with_gives_no_warning():
    torch = pytest.importorskip("torch")
    shifted = fuse(lambda x: x - x.max(axis=-1, keepdims=True))
    assert shifted(torch.tensor([[1.0, 3.0]])).tolist() == [[-2, 0]]


def test_dask_arrays_stay_lazy_beside_a_series():
    da = pytest.importorskip("dask.array")
    result = fuse(lambda x, s: x * s.sum())(da.ones(4, chunks=2), pd.Series([1.0, 2.0]))
    assert result.compute().tolist() == [3] * 4


def test_the_plain_view_of_an_argument_is_still_returned_as_that_argument():
    series = pd.Series([1.0])
    assert fuse(lambda s: np.asarray(s))(series) is series


# ---- Labels ----

ROWS, COLUMNS = list("xyz"), list("abc")


def labelled():
    values = np.arange(9.0).reshape(3, 3) ** 2
    return {
        "d": pd.DataFrame(values, ROWS, COLUMNS),
        "s": pd.Series([4.0, -1.0, 9.0], ROWS),
        "w": pd.Series([1.0, 2.0, 5.0], COLUMNS),
        "i": pd.Series([2, 0, 1], ROWS),
    }


def labels_of(code):
    objects = labelled()
    names = [name for name in objects if name in compile(code, "", "exec").co_names]
    function, args = function_of(code, names), [objects[name] for name in names]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = fuse(function)(*args)
    np.testing.assert_allclose(result, function(*map(np.array, args)), atol=1e-12)
    return [list(axis) for axis in getattr(result, "axes", ())]


@pytest.mark.parametrize(
    "code",
    [
        *("d[::-1] + 1", "d[:, ::-1] * 2", "np.rot90(d)", "d.T[::-1] - d.mean()"),
        *("np.stack([d[:, 1], d[:, 0], d[:, 2]], 1)", "np.roll(d, 1)"),
        *("s[::-1] / s[0]", "np.roll(s, 1)", "s[[1, 0, 2]]", "s[i]", "s[::-1].cumsum()"),
        *("np.array([s[2], s[1], s[0]])", "y = np.zeros(3); y[1:] = s[:-1]; y"),
        *("y = np.zeros(3); y[i] = s; y", "y = s * 1; y[[0, 1]] = y[[1, 0]]; y"),
        "np.convolve(s[::-1], np.ones(2), 'same')",
    ],
)
def test_values_that_have_moved_lose_their_labels(code):
    assert labels_of(code) == []


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        *[(code, [ROWS, COLUMNS]) for code in ("d.T.T * 2", "d - d.mean(0)", "wp.nn.softmax(d)")],
        *[(code, [ROWS, COLUMNS]) for code in ("d * w", "d @ np.eye(3)", "d - d[:, :1]")],
        *[(code, [ROWS]) for code in ("s / s[0]", "np.gradient(s)", "np.diff(s, prepend=0)")],
        *[(code, [ROWS]) for code in ("s[::-1].cumsum()[::-1]", "np.ones_like(s)", "s - s[i]")],
        *[(code, [ROWS]) for code in ("np.convolve(s, np.ones(3), 'same')", "np.arange(5)[i]")],
        ("p = np.pad(s, 1, 'edge'); p[2:] + p[:-2]", [ROWS]),
        ("y = s * 1; y[y < 0] = 0; y[0] = 5; y", [ROWS]),
        ("s - s[np.argmax(s)]", [ROWS]),
        ("wp.grad(lambda x: (x * x).sum())(s)", [ROWS]),
        *[(code, [COLUMNS, ROWS]) for code in ("d.T * 1", "d.ravel().reshape(3, 3, order='F')")],
        ("d.T @ d", [COLUMNS, COLUMNS]),
        ("d @ w", [ROWS]),
        ("d.sum(1) * w.sum()", [ROWS]),
        ("d.sum(0) * w.sum()", [COLUMNS]),
    ],
)
def test_values_that_stay_keep_their_own_labels(code, expected):
    assert labels_of(code) == expected


def test_labels_are_followed_without_storing_what_the_kernel_does_not():
    series = pd.Series(np.arange(200_000.0))
    nearest = fuse(lambda s: np.abs(s[:, None] - s[None, :] + 0.5).min(1))
    tracemalloc.start()
    nearest.explain(series)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 26


@pytest.mark.parametrize("code", ["X @ np.ones(2) - y", "X.T @ y", "X[y > 0].sum(axis=0)"])
def test_rows_under_other_labels_are_refused_on_every_call(code):
    function = function_of(code, "Xy")
    fused, frame = fuse(function), pd.DataFrame(np.arange(6.0).reshape(3, 2), ROWS)
    target = pd.Series([1.0, -2.0, 4.0], ROWS)
    np.testing.assert_allclose(fused(frame, target), function(frame, target))
    with pytest.raises(ValueError, match=r"`[Xy]` and `[Xy]` have different labels"):
        fused(frame, target[::-1].copy())


def test_rows_that_pandas_would_not_pair_may_have_other_labels():
    frame, other = pd.DataFrame(np.ones((3, 2)), ROWS), pd.Series([1.0, 2.0, 3.0], COLUMNS)
    assert fuse(lambda X, y: (X * y.sum()).sum(axis=None))(frame, other) == 36
    assert fuse(lambda X, y: np.asarray(X).T @ y)(frame, other).tolist() == [6, 6]
