"""Work that the data let a program leave out, and work that is left to NumPy."""

import ctypes
import mmap

import numpy as np
import pytest
from support.strict import fuse

import weavepy as wp
from weavepy.compiler import graph
from weavepy.compiler.trace.context import tracing
from weavepy.compiler.trace.errors import Splits
from weavepy.compiler.trace.tracer import Tracer

LONG = 300_007
PLACES = [0, 1, 63, 64, 4095, 4096, LONG // 2, LONG - 65, LONG - 1]


def agree(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def searches(m):
    return m.any(), (~m).all(), m.argmax(), (~m).argmin(), m[::-1].argmax(), m[::3].argmax()


def test_a_search_finds_the_first_hit_whichever_tile_reports_first():
    fused = fuse(searches)
    assert fused.explain(np.zeros(LONG, bool)).count("until the answer is known") == 6
    for first in [*PLACES, LONG]:
        for rest in (False, True):
            m = (np.arange(LONG) > first) & rest
            m[first : first + 1] = True
            assert fused(m) == searches(m)


@pytest.mark.parametrize("view", [np.asarray, np.transpose, lambda m: m[:, 5:], lambda m: m[::-1]])
def test_searches_of_rows_and_of_views(view):
    def function(m):
        return m.any(1), m.argmax(1), m.argmax(0), m.argmax(), m.view(np.uint8).min()

    fused, rng = fuse(function), np.random.default_rng(0)
    for density in (0, 3e-6, 1e-3, 1):
        m = view(rng.random((3, LONG)) < density)
        agree(fused(m), function(m))


def touched(memory):
    """The share of the pages that have been read or written."""
    pages = np.zeros(len(memory) // mmap.PAGESIZE, np.uint8)
    start = np.frombuffer(memory, np.uint8).ctypes.data
    arguments = map(ctypes.c_void_p, (start, len(memory), pages.ctypes.data))
    assert ctypes.CDLL(None).mincore(*arguments) == 0
    return (pages & 1).mean()


def assign(x, m):
    x[m] = 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, m: (x > 0).any(),
        lambda x, m: (x > 0).argmax(),
        lambda x, m: np.sin(x[m]).sum(),
        lambda x, m: x.reshape(-1, 512)[m[::512]].mean(0),
        lambda x, m: np.exp(x)[m.argmax(keepdims=True)],
        lambda x, m: x[m][2],
        assign,
    ],
)
def test_memory_that_does_not_count_is_never_touched(function):
    memory = mmap.mmap(-1, 1 << 25, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    x = np.frombuffer(memory)
    m = np.zeros(len(x), bool)
    x[1024], m[1024:1030] = 1, True
    fused = fuse(function)
    with wp.threads(1):
        result = fused(x, m)
    assert touched(memory) < 0.2
    expected = function(x, m)
    assert result is expected is None or np.allclose(result, expected)


def under_masks(x, m, rows):
    y, z = x.copy(), x.reshape(-1, 3)
    x[m] = np.exp(x[m]) + 1
    wide = y[: 1000 * len(rows)].reshape(-1, 1000)
    chosen = np.where(m, np.where(y > 0.5, np.log(y), np.sin(y)), y)
    return chosen, np.tanh(y[m]).sum(), wide[rows].sum(0), wide[rows].max(), z[m[::3]].sum(0), x


def test_skipping_changes_no_value_at_any_density():
    fused, rng = fuse(under_masks), np.random.default_rng(0)
    for density in (1e-4, 0.02, 0.5, 1):
        x, m, rows = rng.random(LONG + 2), rng.random(LONG + 2) < density, rng.random(300) < density
        rows[-1] = m[-1] = True
        agree(fused(x.copy(), m, rows), under_masks(x, m, rows))


def test_an_entry_of_a_selection_stores_no_indices():
    def entries(m):
        rows, columns = np.nonzero(m.reshape(-1, 7))
        return np.flatnonzero(m)[-1], np.flatnonzero(m)[4], rows[-6], columns[0]

    fused, m = fuse(entries), np.zeros(7 * LONG, bool)
    assert "MiB" not in fused.explain(m).splitlines()[-1]
    for places in (PLACES, len(m) - 1 - np.arange(6), np.arange(6) * 4096 + 4095):
        m[:] = False
        m[places] = True
        assert fused(m) == entries(m)
    m[places[0]] = False
    with pytest.raises(IndexError, match="-6"):
        fused(m)


def test_a_few_elements_of_computed_arrays():
    def picks(x, v, i):
        shared = np.cos(x)
        grid = (x * v + np.arange(50)).ravel()
        return np.exp(x / (1 + x))[i], (x**2 + v)[::2, 1:][:, i], grid[i], shared[i], shared.sum()

    rng = np.random.default_rng(0)
    arguments = rng.random((700, 50)), rng.random(50), np.array([-1, 3])
    agree(fuse(picks)(*arguments), picks(*arguments))


def test_a_copy_with_many_small_writes_is_made_once():
    def nudged(x, few):
        x, seen = x.copy(), []
        for step in range(4):
            seen.append(x[few[::-1]])
            x[few + step] = x[few] * 0.5 + step
        return x, np.stack(seen)

    x, few = np.random.default_rng(0).random(LONG), np.array([5, 6, 9, -9])
    agree(fuse(nudged)(x, few), nudged(x, few))
    assert "MiB" not in fuse(nudged).explain(x, few).splitlines()[-1]


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
@pytest.mark.parametrize("count", [20, 1100])
def test_isin_of_few_values_among_many(dtype, count):
    rng = np.random.default_rng(0)
    few, many = (rng.integers(-LONG, LONG, n).astype(dtype) for n in (count, LONG))
    few[1:4] = many[7]
    if dtype is np.float32:
        few[0] = many[0] = np.nan
    np.testing.assert_array_equal(fuse(np.isin)(few, many), np.isin(few, many))


@pytest.mark.parametrize("dtype", [np.int32, np.uint64])
def test_isin_of_constants_in_a_narrow_range(dtype):
    members, limits = np.arange(50, 900, 3, dtype), np.iinfo(dtype)
    x = np.resize(np.array([limits.min, limits.max, *range(1000)], dtype), LONG)
    fused = fuse(lambda x: np.isin(x, np.arange(50, 900, 3, dtype)))
    np.testing.assert_array_equal(fused(x), np.isin(x, members))


def is_left_to_numpy(function, n, may_split=True):
    with tracing() as trace:
        trace.may_split = may_split
        kinds = enumerate([float, np.int64, bool, np.int32])
        try:
            function(*(Tracer(graph.parameter(slot, (n, 40), dtype)) for slot, dtype in kinds))
        except Splits:
            return True
    return False


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i, m, j: x[m[:, 0]].T @ x[m[:, 0]],
        lambda x, i, m, j: x[m[:, 0]] @ np.ones((40, 40)),
        lambda x, i, m, j: np.bincount(i[m], minlength=9),
        lambda x, i, m, j: np.histogram(x[m]),
        lambda x, i, m, j: np.cumsum(x[m]),
        lambda x, i, m, j: np.interp(x[m], x[0], x[1]),
        lambda x, i, m, j: x[0][i[m]],
        lambda x, i, m, j: np.add.at(x[0], i[m], 1),
        lambda x, i, m, j: np.isin(i, j),
        lambda x, i, m, j: np.subtract.accumulate(x),
        lambda x, i, m, j: np.subtract.reduce(x),
        lambda x, i, m, j: np.gcd.accumulate(i),
        lambda x, i, m, j: np.minimum.at(j.reshape(-1), i[0], i[1]),
    ],
)
def test_what_numpy_does_faster_is_left_to_it(function):
    assert is_left_to_numpy(function, 1000)
    assert not is_left_to_numpy(function, 10)
    assert not is_left_to_numpy(function, 1000, may_split=False)


def test_a_split_function_says_what_it_leaves_to_numpy():
    def gram(x):
        return x[x[:, 0] > 0.9].T @ x[x[:, 0] > 0.9]

    x, fused = np.random.default_rng(0).random((500, 40)), wp.fuse(gram)
    np.testing.assert_allclose(fused(x), gram(x))
    assert "the rows that the mask leaves out" in fused.explain(x)


def test_cheap_work_under_a_mask_stays_fused():
    def cheap(x, i, m, j):
        x[m] = np.exp(x[m])
        return x[m].mean(), x[m[:, 0]] @ x[0], np.isin(i[0, :10], j), np.bitwise_xor.accumulate(i)

    assert not is_left_to_numpy(cheap, 10**6)
