"""Slices whose bounds come from the data."""

import numpy as np
import pytest
from support.agreement import assert_same, define
from support.strict import fuse

import weavepy as wp
from weavepy.compiler.trace import TraceError


def compare(source, places, shapes=((9,), (7,))):
    function = define(source, ["x", "p"], wp=wp)
    fused = fuse(function)
    for shape in shapes:
        for place in places:
            ours, theirs = (np.arange(np.prod(shape), dtype=float).reshape(shape) for _ in "12")
            p = np.array([place])
            assert_same((fused(ours, p), ours), (function(theirs, p), theirs))


@pytest.mark.parametrize(
    "key",
    [
        *("i:i + 3", "i - 1:i + 2", "i:i + 5:2", "i + 3:i:-1", "i:i - 4:-3", "2 * i:2 * (i + 1)"),
        *(
            ":i",
            "i:",
            "i::-2",
            "2:i",
            "i:-i",
            "i:i",
            "i:i - 2",
            "i:i + 30",
            "p[0]:p[0] + len(x) // 2",
        ),
    ],
)
def test_a_reduction_has_numpys_value_wherever_the_window_lies(key):
    compare(
        f"i = p[0]; (x[{key}]**2).sum(), x[{key}].size + 0, x[{key}].max(initial=-1)",
        range(-12, 13),
    )


@pytest.mark.parametrize(
    "source",
    [
        "x[i:i + 3]",
        "x[i:i + 3] @ x[:3], x[i + 2:i - 1:-1] * x[i:i + 3], len(x[i:i + 4:2])",
        "x[i:i + 3] = 0; x + 1",
        "x[i:i + 3] += x[i - 1:i + 2]; x + 1",
        "w = x[i:i + 3]; w *= 2; x + 1",
        "w = x[i:i + 3]; w[1:] = 5; x + 1",
        "w = x[i:i + 3]; x += 1; w.sum()",
        "y = x * 2; y[i:i + 4:2] = x[:2]; y",
        "wp.grad(lambda z: (z[i:i + 3]**2).sum())(x)",
    ],
)
def test_a_window_that_fits_is_a_view(source):
    compare("i = p[0]; " + source, [1, 2, 3, 4, -5])


def test_windows_on_several_axes():
    source = (
        "i = p[0]; x[i:i + 2, i + 1:i + 3] * 2, x[..., i:i + 2].sum(1), x[0, None, i:i + 2] + 1"
    )
    compare(source, range(3), [(5, 6), (7, 8)])
    compare("i = p[0]; x[1:, i:i + 2].sum(1)", range(-8, 8), [(5, 6), (7, 4)])


def test_a_window_that_is_needed_whole_and_is_cut_short_is_refused():
    def function(x, p):
        x[p[0] : p[0] + 3] = x[:3] + 1

    x = np.zeros(6)
    with pytest.raises(IndexError, match="cut short"):
        fuse(function)(x, np.array([4]))
    assert not x.any()


def test_an_empty_array_has_empty_windows():
    compare("i = p[0]; x[i:i + 2].sum(), x[:i].sum()", [0, 1], [(0,), (0, 3), (3, 0)])


def test_a_length_that_depends_on_the_data_cannot_be_returned():
    with pytest.raises(TraceError, match=r"(?s)length depends on the data.*x.argmax"):
        fuse(lambda x: x[: x.argmax()])(np.arange(5.0))
