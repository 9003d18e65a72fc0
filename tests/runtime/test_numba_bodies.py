"""Loops whose bodies are numba functions. Each new signature costs a compile, so they are few."""

import operator
import sys
import threading

import numpy as np
import pytest
from runtime_rig import PATIENCE, pool_of

import weavepy as wp

numba = pytest.importorskip("numba")
from weavepy.interop import numba_bodies  # noqa: E402

native_only = pytest.mark.skipif(not numba_bodies.is_tested(), reason="an untested numba")


class Overdrawn(Exception):
    pass


@numba.njit
def add(start, stop, out, amount=1):
    for i in range(start, stop):
        if out[i] < 0:
            raise Overdrawn("below zero", i, out[i])
        out[i] += amount


@numba.njit
def total(start, stop, x):
    result = 0.0
    for i in range(start, stop):
        result += 1 / x[i]
    return result


@numba.njit
def plus(left, right):
    return left + right


def handshake(start, stop, flags):
    """Returns only if the other index runs at the same time, so neither can hold the GIL."""
    flags[start] = 1
    while not np.any(flags[1 - start : 2 - start].copy()):
        pass


def fresh(dispatcher):
    return numba.njit(dispatcher.py_func)


def test_each_index_is_visited_once(any_pool):
    out = np.zeros(100_003)
    references = sys.getrefcount(out)
    wp.parallel_for(out.size, add, out)
    wp.parallel_for(out.size, add, out, grain=999)
    wp.parallel_for(0, add, out)
    assert (out == 2).all()
    assert sys.getrefcount(out) == references


@pytest.mark.parametrize("bad", [0, 5000, 9999])
def test_an_error_keeps_its_type_and_arguments(bad, any_pool):
    out = np.zeros(10_000)
    out[bad] = -2.5
    with pytest.raises(Overdrawn) as caught:
        wp.parallel_for(out.size, add, out, grain=100)
    assert caught.value.args == ("below zero", bad, -2.5)
    out[:] = np.arange(out.size) != bad
    with pytest.raises(ZeroDivisionError):
        wp.parallel_reduce(out.size, total, plus, out)


@pytest.mark.parametrize("grain", [None, 1, 7])
def test_a_reduction_has_the_bits_of_its_python_twin(grain):
    x = np.random.default_rng(1).normal(size=9001)
    with pool_of(1):
        expected = wp.parallel_reduce(x.size, total.py_func, operator.add, x, grain=grain)
    for threads in (1, 2, 3, 36):
        with pool_of(threads):
            assert wp.parallel_reduce(x.size, total, plus, x, grain=grain) == expected
            assert wp.parallel_reduce(x.size, total, operator.add, x, grain=grain) == expected


@native_only
def test_no_python_runs_for_a_chunk_or_a_leaf():
    out, calls = np.ones(1000), []

    def loops():
        wp.parallel_for(1000, add, out, grain=1)
        wp.parallel_reduce(1000, total, plus, out, grain=1)

    with pool_of(1):
        loops()
        sys.setprofile(lambda *event: calls.append(event))
        loops()
        sys.setprofile(None)
    assert len(calls) < 200


def test_ranges_and_shapes(any_pool):
    out = np.zeros(100, np.int32)
    wp.parallel_for(range(97, 2, -5), mark_range, out, grain=3)
    assert list(np.flatnonzero(out)) == sorted(range(97, 2, -5)) and out.max() == 1
    cube = np.zeros((7, 50, 9))
    wp.parallel_for(cube.shape, mark_box, cube)
    wp.parallel_for(cube.shape, mark_box, cube, grain=(2, 16, 4))
    assert (cube == 2).all()


@numba.njit
def mark_range(start, stop, step, out):
    for i in range(start, stop, step):
        out[i] += 1


@numba.njit
def mark_box(starts, stops, out):
    for i in range(starts[0], stops[0]):
        for j in range(starts[1], stops[1]):
            for k in range(starts[2], stops[2]):
                out[i, j, k] += 1


@numba.njit
def tally(start, stop, counts, x):
    for i in range(start, stop):
        counts[x[i]] += 1


def test_a_staged_loop_passes_each_threads_state(any_pool):
    x = np.random.default_rng(2).integers(0, 16, 100_000)
    references, states = sys.getrefcount(x), []
    wp.parallel_for_staged(
        x.size, lambda x: np.zeros(16, int), tally, lambda own, x: states.append(own), x, grain=99
    )
    assert (sum(states) == np.bincount(x)).all()
    assert sys.getrefcount(x) == references


def test_arguments_that_numba_cannot_take_are_refused():
    with pytest.raises(numba.TypingError, match="getitem"):
        wp.parallel_for(3, add, 1.5)
    with pytest.raises(numba.TypingError, match="Cannot determine Numba type"):
        wp.parallel_for(3, add, object())


@native_only
def test_lists_and_bodies_without_a_result_are_refused():
    with pytest.raises(TypeError, match="cannot take a Python list"):
        wp.parallel_for(3, add, [0.0] * 3)
    with pytest.raises(TypeError, match="add returns nothing"):
        wp.parallel_reduce(3, add, plus, np.zeros(3))


@pytest.mark.slow
@pytest.mark.parametrize("tested", [True, False], ids=["native", "fallback"])
def test_chunks_run_at_once(tested, two_threads, monkeypatch):
    if not tested:
        monkeypatch.setattr(numba_bodies, "TESTED_RELEASES", set())
    flags = np.zeros(2, np.int8)
    body = numba.njit(handshake)
    caller = threading.Thread(target=wp.parallel_for, args=(2, body, flags), daemon=True)
    caller.start()
    caller.join(PATIENCE)
    assert flags.all() and not caller.is_alive()


@pytest.mark.slow
def test_an_untested_numba_gives_the_same_results_and_errors(monkeypatch):
    x = np.random.default_rng(3).normal(size=5000)
    expected = wp.parallel_reduce(x.size, total, plus, x)
    monkeypatch.setattr(numba_bodies, "TESTED_RELEASES", set())
    monkeypatch.setitem(sys.modules, "weavepy.interop.numba_trampoline", None)
    assert wp.parallel_reduce(x.size, fresh(total), plus, x) == expected
    with pytest.raises(Overdrawn) as caught:
        wp.parallel_for(1, fresh(add), np.full(1, -1.0))
    assert caught.value.args == ("below zero", 0, -1.0)
    states = []
    wp.parallel_for_staged(
        3, lambda x: np.zeros(3), fresh(tally), lambda own, x: states.append(own), np.arange(3)
    )
    assert (sum(states) == 1).all()


@pytest.mark.slow
def test_partials_of_any_type(any_pool):
    x = np.random.default_rng(4).integers(0, 16, 50_000)
    for combine in (plus, np.add):
        assert (wp.parallel_reduce(x.size, histogram, combine, x) == np.bincount(x)).all()
    assert wp.parallel_reduce(x.size, best, max, x) == (15, np.flatnonzero(x == 15)[-1])
    # `plus` widens a bool, so it must not be folded in place.
    assert wp.parallel_reduce(40, is_even, plus, grain=1) == 20
    x[40_000] = 16
    with pytest.raises(IndexError):
        wp.parallel_reduce(x.size, histogram, plus, x)


@numba.njit(boundscheck=True)
def histogram(start, stop, x):
    counts = np.zeros(16, np.int64)
    for i in range(start, stop):
        counts[x[i]] += 1
    return counts


@numba.njit
def best(start, stop, x):
    found = x[start], start
    for i in range(start, stop):
        if x[i] >= found[0]:
            found = x[i], i
    return found


@numba.njit
def is_even(start, stop):
    return start % 2 == 0


@pytest.mark.slow
def test_declared_signatures_scalars_tuples_and_typed_containers():
    @numba.njit("void(int32, int32, float32[:], float32)")
    def declared(start, stop, out, value):
        out[start:stop] = value

    out = np.zeros(20, np.float32)
    wp.parallel_for(10, declared, out[::2], 3)
    assert list(out) == [3, 0] * 10

    @numba.njit
    def mixed(start, stop, rows, pair, text, nothing):
        for i in range(start, stop):
            rows[i][0] = pair[0] + pair[1].imag + len(text) + (nothing is None)

    rows = numba.typed.List([np.zeros(1) for _ in range(5)])
    wp.parallel_for(5, mixed, rows, (1, 2j), "abcd", None, grain=1)
    assert [row[0] for row in rows] == [8] * 5


def fail_on_the_worker(meeting=threading.Barrier(2)):  # noqa: B008
    meeting.wait(PATIENCE)
    if threading.current_thread() is not threading.main_thread():
        raise Overdrawn("in Python")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*object mode")
def test_an_error_in_an_object_mode_block_reaches_the_caller(two_threads):
    @numba.njit
    def through_python(start, stop):
        with numba.objmode():
            fail_on_the_worker()

    with pytest.raises(Overdrawn, match="in Python"):
        wp.parallel_for(2, through_python, grain=1)


@pytest.fixture(params=["native", "fallback"])
def either_path(request, monkeypatch):
    if request.param == "fallback":
        monkeypatch.setattr(numba_bodies, "TESTED_RELEASES", set())


def test_a_body_that_asks_to_be_inlined(either_path):
    out = np.zeros(9)
    wp.parallel_for(out.size, numba.njit(inline="always")(add.py_func), out)
    assert (out == 1).all()


def test_partials_that_may_be_none(two_threads):
    @numba.njit
    def odd_start(start, stop):
        return start if start % 2 else None

    def gather(left, right):
        return [item for side in (left, right) for item in np.atleast_1d(side)]

    @numba.njit
    def leftmost(left, right):
        return right if left is None else left

    assert wp.parallel_reduce(4, odd_start, gather, grain=1) == [None, 1, None, 3]
    assert wp.parallel_reduce(4, odd_start, leftmost, grain=1) == 1
    assert wp.parallel_reduce(4, odd_start, leftmost, grain=2) is None


@pytest.mark.slow
def test_arrays_that_may_be_none_are_returned_and_released(two_threads):
    @numba.njit
    def odd_rows(start, stop, x):
        return x[start:stop] if start % 2 else None

    x = np.arange(4.0)
    references = sys.getrefcount(x)
    wp.parallel_for(4, odd_rows, x, grain=1)
    last = wp.parallel_reduce(4, odd_rows, lambda left, right: right, x, grain=1)
    assert last.tolist() == [3]
    del last
    assert sys.getrefcount(x) == references


@pytest.mark.slow
def test_a_recompiled_body_or_combine_takes_effect(either_path):
    value, factor = 1, 1

    @numba.njit
    def constant(start, stop, out):
        out[start:stop] = value
        return value

    @numba.njit
    def combine(left, right):
        return factor * (left + right)

    def run():
        out = np.zeros(2)
        wp.parallel_for(2, constant, out)
        return out[0], wp.parallel_reduce(2, constant, combine, out, grain=1)

    assert run() == (1, 2)
    value = 2
    constant.recompile()
    assert run() == (2, 4)
    factor = 10
    combine.recompile()
    assert run() == (2, 40)
