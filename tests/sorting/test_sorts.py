"""Sorts and partitions on the pool, against NumPy's."""

import numpy as np
import pytest
from sorting_cases import (
    DTYPES,
    LAYOUTS,
    PATTERNS,
    N,
    assert_identical,
    check,
    check_method,
    spread,
    sprinkled,
)

import weavepy as wp
from weavepy.compiler.sorting import FUNCTIONS, METHODS, _native, lines


def check_line(x):
    check(np.sort, x)
    check_method("sort", x.copy)
    stable = np.argsort(x, stable=True)
    assert_identical(lines.argsort(x, len(x)), stable)
    order = FUNCTIONS[np.argsort](x)
    assert np.array_equal(order, stable) or np.array_equal(order, np.argsort(x))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_line_of_each_dtype(dtype, instructions):
    check_line(spread(dtype))


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_line_of_each_pattern(pattern, dtype):
    x = PATTERNS[pattern](spread(dtype))
    check_line(x)
    check(np.unique, x)


@pytest.mark.parametrize("pattern", ["signed zeros", "one negative zero", "nans"])
def test_zeros_and_nans_with_either_set_of_instructions(pattern, instructions):
    for dtype in "f8", "f4":
        check(np.sort, PATTERNS[pattern](spread(dtype)))


def test_a_stable_sort_keeps_the_order_of_zeros_and_of_nans():
    x = sprinkled(np.round(spread("f8")), np.nan, -np.nan)
    check(np.sort, x, kind="stable")
    check(np.argsort, x, stable=True)
    check_method("sort", x.copy, kind="mergesort")
    check(np.argsort, np.sort(x)[::-1], kind="stable")


@pytest.mark.parametrize("pattern", ["few", "signed zeros", "clusters"])
def test_every_thread_count_gives_the_same_bits(pattern):
    x = PATTERNS[pattern](spread("f8"))
    expected = np.sort(x), FUNCTIONS[np.argsort](x), np.partition(x, 99), np.median(x)
    for threads in 1, 2, 11:
        wp.set_num_threads(threads)
        sort, argsort, partition, median = map(
            FUNCTIONS.get, [np.sort, np.argsort, np.partition, np.median]
        )
        assert_identical((sort(x), argsort(x), partition(x, 99), median(x)), expected)


@pytest.mark.parametrize("pattern", ["random", "few", "mostly one value", "mostly nans"])
def test_long_buckets_are_cut_again(pattern, monkeypatch):
    monkeypatch.setattr(lines, "_LONGEST_BUCKET", 5000)
    x = PATTERNS[pattern](spread("f8"))
    check_line(x)
    check(np.sort, x, stable=True)


@pytest.mark.parametrize("length", [1, 63, 64, 65, 4096, 8192, 20001])
def test_dividing_at_any_border(length, instructions):
    shuffled = np.random.default_rng(0).permutation(length)
    for border in {0, 1, 64, 4096, length // 2, length - 1, length}:
        x = shuffled.copy()
        count = _native.divide(x, np.array([border]))
        assert count == min(border, length)
        assert (x[:count] < border).all()
        assert_identical(np.sort(x), np.arange(length))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_axis_of_every_layout_has_numpys_ties_and_arrangement(layout):
    values = np.round(sprinkled(spread("f4", (41, 60, 55)), np.nan) * 9)
    axis = list(LAYOUTS).index(layout) % 3 - 1

    def make():
        return LAYOUTS[layout](values.copy())

    for each in 0, 1, -1, None:
        check(np.sort, make(), each)
    check(np.argsort, make(), axis)
    check(np.partition, make(), [3, -2], axis)
    check(np.argpartition, make(), 7, axis=axis)
    check_method("sort", make, axis, stable=True)
    check_method("partition", make, 5, axis)


@pytest.mark.parametrize("layout", ["C", "backwards", "strided"])
@pytest.mark.parametrize(("shape", "axis"), [((N,), 0), ((1, N), 1), ((N, 1, 1), 0), ((N, 1), 1)])
def test_lines_in_any_shape(layout, shape, axis):
    def make():
        return LAYOUTS[layout](spread("i8", shape))

    check(np.sort, make(), axis)
    check(np.argsort, make(), axis)
    check(np.partition, make(), 0, axis)
    check_method("sort", make, axis)


def test_a_line_of_labels_has_numpys_ties():
    check(np.argsort, spread("i8") % 1000)


def test_no_axis_means_c_order():
    x = np.asfortranarray(spread("i1", (400, 400)))
    assert_identical(FUNCTIONS[np.argsort](x, None), np.argsort(x, None, stable=True))
    check(np.unique, x.astype("i4"))
    check(np.partition, x, 5, None)


@pytest.mark.parametrize("dtype", ["?", "f2", "c8", "m8[s]", ">i4"])
def test_other_dtypes(dtype):
    x = np.round(spread("f4", (2048, 65)) * 5).astype(dtype)
    check(np.sort, x)
    check(np.sort, x, None, stable=True)
    check(np.median, x, 1)


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((2,), {}),
        ((-3,), {}),
        ((0.0,), {}),
        ((True,), {}),
        (((0,),), {}),
        ((0,), {"axis": 0}),
        ((0, None, None, True), {}),
        ((), {"kind": "bogus"}),
        ((), {"kind": []}),
        ((), {"kind": "stable", "stable": True}),
        ((), {"order": "field"}),
        ((), {"unknown": 1}),
    ],
)
def test_bad_and_odd_arguments_get_numpys_answer(args, kwargs):
    x = np.zeros((512, 256), "f4")
    for function in np.sort, np.argsort:
        check(function, x, *args, **kwargs)
        check_method(function.__name__, x.copy, *args, **kwargs)
    for function in np.partition, np.argpartition:
        check(function, x, 1, *args, **kwargs)
        check_method(function.__name__, x.copy, 1, *args, **kwargs)


@pytest.mark.parametrize("kth", [256, -257, 1.0, True, [], [[1]], np.array([1, 9]), None, 2**70])
def test_bad_and_odd_places_get_numpys_answer(kth):
    x = np.zeros((512, 256), "f4")
    for function in np.partition, np.argpartition:
        check(function, x, kth)
        check_method(function.__name__, x.copy, kth=kth)


def test_arrays_that_cannot_be_shared_out_are_left_to_numpy():
    def frozen():
        x = spread("f4")
        x.flags.writeable = False
        return x

    def overlapping():
        return np.lib.stride_tricks.as_strided(spread("f4"), (1024, 128), (256, 4))

    for make in frozen, overlapping:
        check_method("sort", make)
        check_method("partition", make, 3)
    check(np.sort, np.frombuffer(b"\0" + spread("f4").tobytes(), "f4", offset=1))


def test_other_objects_get_their_own_functions_and_methods():
    check(np.sort, [3, 1, 2])
    check(np.sort, a=[3, 1, 2])
    check(np.sort)
    check(np.sort, spread("f4").view(np.recarray))
    check_method("sort", lambda: [1, 3, 2], key=lambda value: -value)
    assert METHODS["partition"]("a=b", "=") == ("a", "=", "b")
    with pytest.raises(AttributeError, match="'int' object has no attribute 'argsort'"):
        METHODS["argsort"](3)
