"""The lines of a split function that run in Python, with Dask arrays."""

import runpy
import time
import warnings

import numpy as np
import pytest

import weavepy as wp

da = pytest.importorskip("dask.array")

from dask_rig import computed, interpreted  # noqa: E402

from weavepy.interop.dask_backend import tasks  # noqa: E402

VALUES = np.random.default_rng(0).normal(size=(10, 6))


def clear_first(a):
    a[0] = 0


def double(a):
    a *= 2


def doubled(a):
    a *= 2
    return a


@pytest.fixture
def define(tmp_path, monkeypatch):
    """The function starts with `u = 2 * x`, and `log()` splits it."""
    monkeypatch.setattr(tasks, "_fused", interpreted)

    def make(source):
        lines = ["def function(x):", "u = 2 * x", *source.split("; ")]
        (path := tmp_path / "program.py").write_text("\n    ".join(lines))
        return runpy.run_path(str(path), {**globals(), "log": time.time})["function"]

    return make


def chunked():
    return da.from_array(VALUES, ((4, 0, 1, 5), (3, 3)))


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("inner = u[1:-1]; log(); inner += 1; return u", 5),
        ("inner = u[1:-1]; for _ in range(99):;     log();     inner += 1; return u", 6),
        ("a = u.T; b = a[1:]; log(); u[3] = 5; return b", 6),
        ("a, b = u[1:], u[:-1]; log(); a[3] = 5; return b", 5),
        ("old = u; log(); u += 1; return old", 5),
        ("log(); u[1][2] = 7; return u", 4),
        ("log(); np.ravel(u)[2] = 7; return u", 4),
        ("log(); np.add(u[1:], 1, out=u[1:]); return u", 4),
        ("log(); np.fill_diagonal(u, 1); return u", 4),
        ("log(); for row in u:;     row *= 2; return u", 5),
        ("log(); clear_first(u[1:]); return u", 4),
        ("log(); double(u); return u", 4),
        ("x[1:][0] = 1; return x", 3),
    ],
)
def test_a_write_that_would_be_lost_names_its_line(source, line, define):
    function = wp.fuse(define(source))
    for _ in range(2):
        with pytest.raises(TypeError, match=rf"(?s)shares no memory.*program\.py:{line}:"):
            function(chunked())


@pytest.mark.parametrize(
    "source",
    [
        "for _ in range(2):;     up = u[2:];     log();     u[1:-1] += up; return u",
        "v = x + 1; for _ in range(3):;     v[1:] = u[:-1];     u, v = v, u;     log(); return u",
        "state = u, x + 1; a, b = state; for _ in range(2):;     log();     a[0] = 1; return a + b",
        "same = u; log(); u[0] = 1; return same",
        "own = u[0].copy(); one = u[1, 1]; two = u[[0, 2]]; log(); u += 1; return own + one + two",
        "u, v = divmod(u, 1); log(); u[0] = 1; return u + v",
        "total = first = u.sum(); log(); total += 1; return total - first",
        "log(); clear_first(u); u = doubled(u); return u",
        "state = [u]; log(); state[0][1] = 3; return state[0]",
        "log(); u = np.asarray(u); log(); n = len(u); log(); return u / n",
        "log(); u = np.pad(u, 2, 'reflect', reflect_type='odd'); log(); return u",
    ],
)
def test_other_lines_stay_lazy_and_mean_what_numpys_do(source, define):
    function = define(source)
    with warnings.catch_warnings(action="error"):
        lazy = wp.fuse(function)(chunked())
    assert isinstance(lazy, da.Array)
    np.testing.assert_allclose(*computed(lazy), function(VALUES), strict=True)


@pytest.mark.parametrize(
    "source",
    [
        "from scipy import ndimage; return ndimage.uniform_filter(u + 1, 3) * 2",
        "t = np.zeros((11, 6)), log(); t[0][1:] = u + 1; return t[0]",
    ],
)
def test_a_line_that_gathers_a_whole_array_says_so_once(source, define):
    function = wp.fuse(plain := define(source))
    with pytest.warns(RuntimeWarning, match=r"all of a lazy array of shape \(10, 6\)") as caught:
        for _ in range(2):
            np.testing.assert_allclose(function(chunked()), plain(VALUES))
    assert [(x.filename[-10:], x.lineno) for x in caught] == [("program.py", 4)]
