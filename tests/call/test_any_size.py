"""One trace and a few plans serve every size, with the bits that each size gets by itself."""

import dataclasses
import json
import math
import warnings
from typing import NamedTuple

import numpy as np
import pytest
import sized_cases
from support.agreement import define
from support.resizing import assert_same_at_any_size, outcome, plans
from support.strict import fuse

from weavepy.compiler.call import planning


def counted(function):
    """The fused function, and a list that grows with each trace."""
    traces = []

    def traced(*args):
        traces.append(None)
        return function(*args)

    return fuse(traced), traces


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(source, marks=[pytest.mark.slow] * bool(number % 3), id=source[:40])
        for number, source in enumerate(sized_cases.CASES)
    ],
)
def test_sizes_stay_symbolic(source):
    function, arguments = sized_cases.build(source)
    fused = assert_same_at_any_size(function, [arguments(n) for n in (23, 37, 47, 53)])
    assert len(fused._specializations) == 2
    assert outcome(fused, arguments(43))[0][0][0] is not type, "it raised"
    assert len(fused._specializations) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.tanh(x) * 2,
        lambda x: (x - x.mean()) / x.std(),
        lambda x: x[:-2] + x[1:-1] + x[2:],
        lambda x: np.exp(-((x[:, None] - x[:50]) ** 2)).sum(1),
    ],
)
def test_a_dozen_plans_serve_lengths_up_to_20_000(function):
    fused, rng = fuse(function), np.random.default_rng(0)
    data = rng.standard_normal(20_000)
    for n in rng.permutation(np.geomspace(50, 20_000, 100).astype(int)):
        np.testing.assert_allclose(fused(data[:n]), function(data[:n]), atol=1e-12)
    assert plans(fused) <= 12


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, y: x + y, [(9,), (8,)]),
        (lambda x, y: x.reshape(-1, 2) + y[0], [(9,), (9,)]),
        (lambda x, y: x[7] + y, [(7,), (7,)]),
        (lambda x, y: x[4:].max() + y, [(4,), (4,)]),
        (lambda x, y: x @ y, [(12,), (14,)]),
        (lambda x, y: np.stack([x, y]), [(12,), (14,)]),
        (lambda x, y: np.zeros(len(x) - 6) + y[0], [(4,), (4,)]),
        (lambda x, y: y / (1 // (len(x) - 6) + 2), [(6,), (6,)]),
    ],
)
def test_a_warm_call_raises_numpys_error_and_writes_nothing(function, shapes):
    def writing(x, y):
        x += 1
        return function(x, y)

    fused = fuse(writing)
    for n in (10, 12, 14):
        fused(np.ones(n), np.ones(n))
    with pytest.raises((ValueError, IndexError, ZeroDivisionError)) as expected:
        writing(*map(np.ones, shapes))
    x, y = map(np.ones, shapes)
    with pytest.raises(expected.type):
        fused(x, y)
    assert (x == 1).all()


@pytest.mark.parametrize("k", [2**31, 2**40, 2**62, -(2**63), 2**63 - 1, 2**70])
def test_arithmetic_on_sizes_does_not_wrap(k):
    def function(x, k):
        return x[: k * k * len(x) % 7], x * float(k * k), k * k * len(x) > 0, x[-k:]

    fused = fuse(function)
    for each in (3, 4, 5, k):
        x = np.arange(9.0 + each % 3)
        np.testing.assert_equal(fused(x, each), function(x, each))


def test_a_size_that_is_much_used_gets_a_plan_of_its_own(monkeypatch):
    monkeypatch.setattr(planning, "PATIENCE", 0)
    fused, rng = fuse(lambda x, k: (np.exp(x) @ x.T).sum(0) * k), np.random.default_rng(0)
    small, first, second = (rng.random((n, 20), np.float32) for n in (5, 50, 51))
    fused(small, 1)
    expected, before = [outcome(fused, (x, 2)) for x in (first, second)], plans(fused)
    for _ in range(40):
        assert [outcome(fused, (x, 2)) for x in (first, second)] == expected
    assert plans(fused) == before + 2
    np.testing.assert_allclose(fused(first, 3), fused.__wrapped__(first, 3), 1e-5)
    assert plans(fused) == before + 2


def test_a_size_past_memory_is_refused():
    fused = fuse(lambda x, n: np.ones((n, n, n)) * x[0])
    for n in (3, 4, 5):
        fused(np.ones(3), n)
    for n in (2**16, 2**21, 2**22, 2**62):
        with pytest.raises((MemoryError, ValueError)):
            fused(np.ones(3), n)


@pytest.mark.parametrize("kind", [float, np.float64, np.float32, round])
def test_a_comparison_guards_its_outcome(kind):
    def slope(t, y):
        return -y + (t if t < 500 else 0.0 if t * 2 >= 1500 else math.sqrt(t))

    (fused, traces), y = counted(slope), np.ones(4)
    for t in map(kind, np.linspace(0, 1000, 201).tolist()):
        np.testing.assert_allclose(fused(t, y), slope(t, y), 1e-6)
    assert len(traces) <= 6


def test_a_comparison_with_nan_takes_pythons_branch():
    def function(t, y):
        return y + (1 if t < 1 else 2 if t >= 1 else 3) + (4 if t != t else 0)

    fused = fuse(function)
    for t in (0.5, 2.0, math.nan, 1.0, -math.inf, math.nan, math.inf):
        assert fused(t, np.zeros(1)) == function(t, np.zeros(1))


@pytest.mark.parametrize("kind", [int, np.int64, np.uint8])
def test_an_int_that_bounds_a_slice_needs_no_trace_of_its_own(kind):
    (fused, traces), x = counted(lambda x, n: x[:n].sum()), np.arange(200.0)
    with warnings.catch_warnings(action="error"):
        assert [fused(x, kind(n)) for n in range(150)] == [x[:n].sum() for n in range(150)]
    assert len(traces) <= 6


def test_python_can_still_ask_for_the_very_size():
    def function(x):
        return sum(x[k] * k for k in range(len(x))), f"{len(x)} values", {5: 1}.get(len(x))

    fused = fuse(function)
    for n in (3, 4, 5, 6, 5, 4):
        assert fused(np.arange(n * 1.0)) == function(np.arange(n * 1.0))


class Last:
    size = 0


class Padding(NamedTuple):
    n: int

    def fill(self):
        return np.where(np.array([True, False]), np.ones(2, "f4"), self.n).dtype.name


@dataclasses.dataclass
class Checked:
    n: int

    def __post_init__(self):
        self.is_int = type(self.n) is int


CHECKED = Checked(0)


def remembering(x, n):
    Last.size = len(x), n
    return x * 2


@pytest.mark.parametrize(
    "function",
    [
        remembering,
        lambda x, n: (np.int64(n) == [3, 5], np.prod(x.shape) != (4, 6)),
        lambda x, n: json.dumps({"shape": x.shape, "n": n}, default=str),
        lambda x, n: Padding(len(x)).fill(),
        lambda x, n: dataclasses.replace(CHECKED, n=n).is_int,
    ],
)
def test_a_size_is_an_int_to_python(function):
    fused = fuse(function)
    for n in (3, 4, 5, 6):
        found, stored = fused(np.ones(n), n), Last.size
        np.testing.assert_equal(found, function(np.ones(n), n))
        assert json.dumps(stored) == json.dumps(Last.size)


@pytest.mark.parametrize(
    "source", ["pd.Series({3: 1.0, 5: 2.0}).get(n, 0.0)", "pd.api.types.is_integer(n)"]
)
def test_a_size_is_an_int_to_pandas(source):
    function = define(source, ["n"], pd=pytest.importorskip("pandas"))
    assert list(map(fuse(function), range(2, 6))) == list(map(function, range(2, 6)))


def test_the_warning_blames_what_was_pinned():
    fused = fuse(lambda x, n: x[:n] * np.hamming(len(x))[0])
    with pytest.warns(RuntimeWarning, match="of `x` keeps changing"):
        for length in range(100, 145):
            fused(np.ones(length), length // 3)


def test_extents_that_are_equal_by_chance_stay_apart():
    (fused, traces), rng = counted(lambda xs: [x * 2 for x in xs]), np.random.default_rng(0)
    for _ in range(30):
        fused([np.ones(n) for n in rng.integers(5, 16, 6)])
    assert len(traces) <= 5


def test_a_table_of_varying_length_is_searched_with_one_trace():
    fused, traces = counted(lambda table: np.interp(np.arange(0.5, 9), table, table**2))
    for table in map(np.arange, np.arange(35.0, 60)):
        np.testing.assert_allclose(fused(table), np.arange(0.5, 9) ** 2 + 0.25)
    assert len(traces) == 2
