"""Writes to arguments take effect as in NumPy, or raise before any is made."""

import copy
import dataclasses
import types

import numpy as np
import pytest
from call_rig import X, same, traces
from support.strict import fuse


@fuse
def mix(x, y):
    return x * 2 - y


@fuse
def shift(x, y):
    x += y


def test_arrays_containers_and_attributes_are_updated_on_every_call():
    def step(params, state, history, rate):
        params["w"] -= rate * params["b"]
        params["b"] = params["b"] * 0.5
        params["sum"] = params["w"].sum()
        params.pop("old", None)
        state.mean = state.mean + rate
        state.first[::2] = state.mean
        history[:] = [history[1], params["w"][:2] * 1]
        return params["w"]

    state = types.SimpleNamespace(mean=0.0, first=np.zeros(4))
    ours = [{"old": 1, "w": X.copy(), "b": X + 1}, state, [X[:2], X[2:]]]
    theirs, function, weights = copy.deepcopy(ours), fuse(step), ours[0]["w"]
    for rate in (0.5, 0.25, 2.0, 4.0):
        assert function(*ours, rate) is weights
        step(*theirs, rate)
        assert repr(ours) == repr(theirs)
    assert traces(function) == 2


def test_attributes_and_vars_agree():
    def step(state):
        state.a = state.a + 1
        for name, value in vars(state).items():
            setattr(state, name, value * 2)
        vars(state)["b"] = state.a + state.b
        state.c = 0
        del state.c
        return state.b * 1, hasattr(state, "c")

    function, (ours, theirs) = fuse(step), (types.SimpleNamespace(a=X, b=-X) for _ in "12")
    for _ in range(2):
        np.testing.assert_equal((function(ours), vars(ours)), (step(theirs), vars(theirs)))


def test_arrays_may_swap_their_contents():
    @fuse
    def swap(x, y):
        x[:], y[:] = y[::-1].copy(), x.copy()

    x, y = np.arange(100_000), -np.arange(100_000)
    swap(x, y)
    assert (x[0], x[-1], y[-1]) == (-99_999, 0, 99_999)


def test_a_container_passed_twice_is_one_container():
    @fuse
    def function(a, b):
        a["x"] = a["x"] + 1
        return b["x"] * 1

    shared = {"x": X}
    same(function({"x": X}, {"x": X}), X)
    same(function(shared, shared), X + 1)
    same(function({"x": X}, {"x": X}), X)


def test_what_python_would_not_assign_is_refused_before_any_write():
    @dataclasses.dataclass(frozen=True)
    class Frozen:
        value: object

    @fuse
    def function(x, holder):
        x += 1
        holder.value = x * 2

    x = np.zeros(2)
    with pytest.raises(AttributeError, match=r"holder\.value"):
        function(x, Frozen(x.copy()))
    assert not x.any()


def test_an_error_in_the_data_comes_before_any_write():
    @fuse
    def function(state, index):
        state["x"] += 1
        state["picked"] = state["x"][index]

    state = {"x": np.zeros(100_000), "picked": np.zeros(2)}
    function(state, np.array([0, 1]))
    picked = state["picked"]
    with pytest.raises(IndexError):
        function(state, np.array([0, 100_000]))
    assert (state["x"] == 1).all() and state["picked"] is picked


@pytest.mark.parametrize(
    ("last", "error"),
    [
        (lambda x: x + np.ones(3), ValueError),
        (lambda x: x << 1, TypeError),
        (lambda x: np.sort(x), TypeError),
        (lambda x: 1 if x[0] else 2, TypeError),
    ],
)
def test_an_error_in_the_trace_comes_before_any_write(last, error):
    @fuse
    def function(x, log):
        x += 1
        log["done"] = True
        return last(x)

    x, log = np.zeros(4), {}
    with pytest.raises(error):
        function(x, log)
    assert not x.any() and not log


# ---- Overlap ----


def test_an_array_passed_twice_or_with_its_twin_is_one_array():
    @fuse
    def function(x, y):
        x += 1
        return y * 1

    for _ in range(2):
        same(function(X.copy(), X), X)
        x = X.copy()
        same(function(x, x), X + 1)
        same(function(x, x[:]), X + 2)


@pytest.mark.parametrize("other", [lambda a: a[1:], lambda a: a[3::-1], lambda a: a[:4].view("i8")])
def test_other_overlap_with_a_written_argument_is_refused(other):
    base = np.arange(5.0)
    shift(np.zeros(4), other(base))
    with pytest.raises(ValueError, match="writes to `x`, which shares memory with `y`"):
        shift(base[:4], other(base))
    same(base, np.arange(5.0))


def test_overlap_with_a_captured_array_is_seen():
    table = np.arange(5.0)

    @fuse
    def function(x):
        x += table[1:]

    function(np.zeros(4))
    with pytest.raises(ValueError, match="shares memory with `table`"):
        function(table[:4])


def test_interleaved_arrays_do_not_overlap():
    pairs = np.arange(8.0).reshape(4, 2)
    shift(pairs[:, 0], pairs[:, 1]), shift(pairs[:, 0], pairs[:, 1])
    assert pairs[:, 0].tolist() == [2, 8, 14, 20]


def test_an_array_that_overlaps_itself_is_not_written():
    repeated = np.lib.stride_tricks.as_strided(np.zeros(1), (4,), (0,))
    with pytest.raises(ValueError, match="its elements overlap"):
        shift(repeated, X)


# ---- out= ----

VIEWS = {
    "itself": lambda a: (x := a[:-1], x),
    "a twin": lambda a: (a[:-1], a[:-1]),
    "shifted up": lambda a: (a[:-1], a[1:]),
    "shifted down": lambda a: (a[1:], a[:-1]),
    "reversed": lambda a: (a[:-1], a[:-1][::-1, ::-1]),
    "transposed": lambda a: (a[:-1], a[:-1].T),
    "broadcast": lambda a: (a[0], a[:-1]),
}


@pytest.mark.parametrize("dtype", ["f8", ">f8"])
@pytest.mark.parametrize("views", VIEWS.values(), ids=VIEWS)
def test_out_may_overlap_an_input(views, dtype):
    function, y = fuse(mix.__wrapped__), np.ones((300, 300))
    for apart in (True, False, False, True):
        first, second = (np.arange(301 * 300).reshape(301, 300).astype(dtype) for _ in range(2))
        x, out = views(first)
        out = views(second)[1] if apart else out
        expected = x * 2 - y
        assert function(x, y, out=out) is out
        np.testing.assert_array_equal(out, expected)


def test_out_for_several_results_scalars_and_narrower_floats():
    function = fuse(lambda x: (x[::-1], x.sum(), x * 2))
    x, total = X.copy(), np.zeros((), np.float32)
    results = function(x, out=(x, total, None))
    assert results[0] is x and results[1] is total and total == 10
    same(x, X[::-1])
    same(results[2], X * 2)
    same(mix(X, X, out=None), X)


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (X, ValueError, "`out` is not writeable"),
        (np.zeros(3), ValueError, r"shape \(3,\), not \(4,\)"),
        (np.zeros(4, int), TypeError, "Cannot cast"),
        ((np.zeros(4), np.zeros(4)), ValueError, "one array for each"),
        ([0.0] * 4, TypeError, "must be an array, not list"),
        (np.float64(0), TypeError, "must be an array"),
        (np.ma.zeros(4), TypeError, "MaskedArray"),
    ],
)
def test_a_bad_out_raises_before_any_write(out, error, message):
    @fuse
    def function(x):
        x += 1
        return x * 2

    function(np.zeros(4), out=np.zeros(4))
    x, before = np.zeros(4), repr(out)
    with pytest.raises(error, match=message):
        function(x, out=out)
    assert not x.any() and repr(out) == before


def test_an_out_that_the_function_also_writes_may_overlap_no_input():
    @fuse
    def function(x, y):
        y[:] = 7
        return x + 0

    x = np.arange(4.0)
    backwards = x[::-1]
    with pytest.raises(ValueError, match="shares memory"):
        function(x, backwards, out=backwards)
    same(x, np.arange(4.0))


def test_two_results_cannot_share_an_out():
    out, function = np.zeros(5), fuse(lambda x: (x + 1, x + 2))
    with pytest.raises(ValueError, match="shares memory"):
        function(X, out=(out[1:], out[:-1]))
    assert not out.any()


def test_a_function_may_declare_out_itself():
    @fuse
    def function(x, out):
        out += x
        return out.sum()

    out = np.ones(4)
    assert function(X, out=out) == 14
    same(out, X + 1)


def test_out_works_inside_another_function():
    @fuse
    def function(x):
        rows = np.zeros((2, 4))
        mix(x, 1, out=rows[1])
        return rows

    same(function(X), np.array([X * 0, X * 2 - 1]))
