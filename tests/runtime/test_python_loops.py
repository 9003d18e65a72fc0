"""Loops whose bodies are Python callables."""

import contextvars
import functools
import operator
import sys
import threading
import traceback
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from runtime_rig import PATIENCE, indices_in, indices_of, on_both_threads, pool_of
from support import run_child

import weavepy as wp

BIGGEST = 2**63 - 1
counts = st.integers(0, 3000)
ranges = st.builds(
    range, st.integers(-300, 300), st.integers(-300, 300), st.integers(-9, 9).filter(bool)
)
shapes = st.lists(st.integers(0, 9), max_size=4).map(tuple)
spaces = counts | ranges | shapes
grains = st.none() | st.integers(1, 40)


def chunks_of(space, **options):
    chunks = []
    wp.parallel_for(space, lambda *bounds: chunks.append(bounds), **options)
    return chunks


def nothing(*_):
    pass


@given(spaces, grains, st.sampled_from([1, 2, 5]))
def test_chunks_cover_each_index_once(space, grain, threads):
    with pool_of(threads):
        chunks = [indices_in(*bounds) for bounds in chunks_of(space, grain=grain)]
    assert all(chunks)
    assert sorted(index for chunk in chunks for index in chunk) == sorted(indices_of(space))


@pytest.mark.parametrize(
    "space",
    [
        range(BIGGEST - 10, BIGGEST, 3),
        range(-BIGGEST + 9, -BIGGEST - 1, -4),
        range(-BIGGEST - 1, BIGGEST, BIGGEST),
        range(BIGGEST, -BIGGEST - 1, -BIGGEST - 1),
    ],
)
def test_ranges_at_the_ends_of_int64(space):
    found = [index for bounds in chunks_of(space, grain=1) for index in range(*bounds)]
    assert sorted(found) == sorted(space)


def test_the_largest_count_is_covered_exactly(any_pool):
    assert sum(stop - start for start, stop in chunks_of(BIGGEST, grain=2**60)) == BIGGEST
    assert wp.parallel_reduce(BIGGEST, lambda start, stop: stop - start, operator.add) == BIGGEST


def test_a_grain_fixes_the_chunks(any_pool):
    assert sorted(chunks_of(10, grain=4)) == [(0, 4), (4, 8), (8, 10)]
    assert sorted(chunks_of(range(9, 0, -2), grain=3)) == [(3, 0, -2), (9, 3, -2)]
    assert sorted(chunks_of((3, 4), grain=(2, 4))) == [((0, 0), (2, 4)), ((2, 0), (3, 4))]
    assert sorted(chunks_of((2, 3), grain=2)) == [((0, 0), (2, 2)), ((0, 2), (2, 3))]


def test_numpy_integers_are_integers():
    assert sorted(chunks_of(np.int32(4), grain=np.uint8(2))) == [(0, 2), (2, 4)]
    assert chunks_of((np.int64(1), 2), grain=(1, np.int8(2))) == [((0, 0), (1, 2))]


class Filler:
    def __call__(self, start, stop, out, value=1):
        out[start:stop] = value


@pytest.mark.parametrize(
    "body", [Filler(), Filler().__call__, functools.partial(Filler(), value=1)], ids=type
)
def test_any_callable_is_a_body(body):
    out = np.zeros(100)
    wp.parallel_for(100, body, out)
    assert out.all()


def test_many_arguments_arrive_in_order():
    seen = []
    wp.parallel_for(1, lambda *args: seen.append(args), *range(2, 40))
    assert seen == [tuple(range(40))]


def test_an_unseen_body_is_shared_before_its_first_chunk(two_threads):
    meeting = threading.Barrier(2)
    wp.parallel_for(2, lambda start, stop: meeting.wait(PATIENCE))
    assert not meeting.broken


def test_chunks_see_the_callers_context_and_do_not_change_it(two_threads):
    variable = contextvars.ContextVar("variable")
    variable.set("outer")

    def look():
        seen = variable.get(), np.geterr()["over"]
        variable.set("inner")
        return seen

    with np.errstate(over="raise"):
        assert on_both_threads(look) == [("outer", "raise")] * 2
    assert variable.get() == "outer"


def test_loops_keep_no_references(any_pool):
    argument = np.zeros(3)
    before = sys.getrefcount(argument)
    wp.parallel_for(50, lambda start, stop, x: x, argument, grain=1)
    wp.parallel_reduce((5, 5), lambda starts, stops, x: x, lambda a, b: a, argument)
    wp.parallel_for_staged(50, lambda x: x, nothing, nothing, argument, grain=1)
    assert sys.getrefcount(argument) == before


# ---- Reductions ----


@given(spaces, grains)
def test_partials_combine_in_index_order_in_one_tree(space, grain):
    trees = []
    for threads in (1, 2, 5):
        with pool_of(threads):
            trees.append(
                wp.parallel_reduce(
                    space, indices_in, lambda left, right: (left, right), initial=[], grain=grain
                )
            )
    assert trees[0] == trees[1] == trees[2]

    def flattened(tree):
        return tree if isinstance(tree, list) else flattened(tree[0]) + flattened(tree[1])

    if isinstance(space, tuple) and grain:  # tiles are in row-major order, but their indices not
        assert sorted(flattened(trees[0])) == indices_of(space)
    else:
        assert flattened(trees[0]) == indices_of(space)


def test_the_tree_pairs_neighbours_and_initial_enters_leftmost(any_pool):
    tree = wp.parallel_reduce(5, lambda start, stop: start, "({} {})".format, initial="i", grain=1)
    assert tree == "(i (((0 1) (2 3)) 4))"


@pytest.mark.parametrize("space", [0, range(3, 3), (4, 0)])
def test_an_empty_reduction_needs_initial(space):
    assert wp.parallel_reduce(space, nothing, operator.add, initial=None) is None
    with pytest.raises(ValueError, match="empty space"):
        wp.parallel_reduce(space, nothing, operator.add)


def test_few_partials_are_alive_at_once(two_threads):
    alive, most = [], []

    def leaf(*_):
        partial = np.zeros(1)
        alive.append(weakref.ref(partial, lambda _: alive.pop(0)))
        kept.append(alive[-1])
        most.append(len(alive))
        return partial

    kept = []
    wp.parallel_reduce(2000, leaf, leaf, grain=1)
    assert max(most) < 100


# ---- Stages ----


@pytest.mark.parametrize("space", [0, 500, range(900, 3, -7), (9, 11)])
def test_each_thread_has_one_state(space, any_pool):
    joined, merged, inside = [], [], threading.Lock()

    def before(tag):
        joined.append(threading.get_ident())
        return threading.get_ident(), []

    def body(*args):
        *bounds, (owner, indices), tag = args
        assert (owner, tag) == (threading.get_ident(), "tag")
        indices += indices_in(*bounds)

    def after(state, tag):
        assert inside.acquire(blocking=False)
        assert state[0] == threading.get_ident()
        merged.append(state[1])
        inside.release()

    wp.parallel_for_staged(space, before, body, after, "tag", grain=2)
    assert len(merged) == len(joined) == len(set(joined)) <= any_pool
    assert sorted(index for part in merged for index in part) == sorted(indices_of(space))


def test_afters_do_not_overlap():
    meeting, inside, overlaps = threading.Barrier(3), threading.Semaphore(), []

    def after(state):
        overlaps.append(not inside.acquire(blocking=False))
        threading.Event().wait(0.02)
        inside.release()

    with pool_of(3):
        wp.parallel_for_staged(3, nothing, lambda *_: meeting.wait(PATIENCE), after, grain=1)
    assert overlaps == [False] * 3


@pytest.mark.parametrize("failing", ["before", "body", "after"])
def test_after_follows_each_before_that_succeeded(failing, any_pool):
    calls = []

    def stage(name):
        def run(*_):
            calls.append(name)
            if name == failing:
                raise KeyError(name)

        return run

    with pytest.raises(KeyError, match=failing):
        wp.parallel_for_staged(64, stage("before"), stage("body"), stage("after"), grain=1)
    assert calls.count("after") == (0 if failing == "before" else calls.count("before"))


# ---- Errors ----


@pytest.mark.parametrize("grain", [None, 1])
@pytest.mark.parametrize("bad", [{0}, {50}, {99}, {3, 50, 51, 99}], ids=str)
def test_an_exception_reaches_the_caller_with_its_traceback(bad, grain, any_pool):
    def fragile(start, stop):
        for index in bad.intersection(range(start, stop)):
            raise LookupError(index)

    for loop in (wp.parallel_for, functools.partial(wp.parallel_reduce, combine=nothing)):
        with pytest.raises(LookupError) as caught:
            loop(100, fragile, grain=grain)
        assert caught.value.args[0] in bad
        assert traceback.extract_tb(caught.tb)[-1].name == "fragile"
    assert wp.parallel_reduce(100, lambda start, stop: stop - start, operator.add) == 100


def test_an_exception_drops_the_pending_chunks(any_pool):
    calls = []

    def body(start, stop):
        calls.append(start)
        raise ValueError

    with pytest.raises(ValueError):
        wp.parallel_for(10**12, body, grain=1)
    assert len(calls) <= any_pool


def test_an_exception_leaves_nested_loops(any_pool):
    def inner(start, stop, row):
        return 1 / (row - 5 or start - 2)

    with pytest.raises(ZeroDivisionError) as caught:
        wp.parallel_for(8, lambda row, _: wp.parallel_for(4, inner, row, grain=1), grain=1)
    assert {"<lambda>", "inner"} <= {frame.name for frame in traceback.extract_tb(caught.tb)}


@pytest.mark.parametrize("error", [StopIteration, SystemExit, KeyboardInterrupt, ValueError])
def test_an_exception_in_combine_reaches_the_caller(error, any_pool):
    def combine(left, right):
        raise error

    with pytest.raises(error):
        wp.parallel_reduce(100, nothing, combine)


def test_an_interrupt_outranks_an_ordinary_error(two_threads):
    errors = [KeyboardInterrupt, ValueError]

    def fail():
        error = errors.pop()
        threading.Event().wait(0.02 * (error is KeyboardInterrupt))
        raise error

    with pytest.raises(KeyboardInterrupt):
        on_both_threads(fail)


@pytest.mark.parametrize(
    ("space", "grain", "error", "message"),
    [
        (2.0, None, TypeError, "an int, a range or a tuple of ints, not float"),
        (True, None, TypeError, "not bool"),
        ([2, 3], None, TypeError, "not list"),
        (np.arange(3), None, TypeError, "not numpy.ndarray"),
        (-1, None, ValueError, "the count must be at least 0, not -1"),
        (2**63, None, OverflowError, "64 bits"),
        (range(2**63), None, OverflowError, "64 bits"),
        (range(-(2**62), 2**62), None, OverflowError, "more than"),
        ((2, -3), None, ValueError, "an extent must be at least 0"),
        ((2, 3.0), None, TypeError, "an extent must be an integer"),
        ((2**32, 2**31), None, OverflowError, "more than"),
        ((1,) * 33, None, ValueError, "at most 32 axes"),
        (5, 0, ValueError, "grain must be at least 1"),
        (0, 1.5, TypeError, "grain must be an integer"),
        (5, (1,), TypeError, "grain must be an integer"),
        ((4, 4), (2,), ValueError, "grain has 1 extents, and the shape has 2"),
        ((4, 0), (2, 0), ValueError, "grain must be at least 1"),
    ],
)
def test_a_bad_space_or_grain_is_refused_before_anything_runs(space, grain, error, message):
    for loop, functions in [
        (wp.parallel_for, 1),
        (wp.parallel_reduce, 2),
        (wp.parallel_for_staged, 3),
    ]:
        with pytest.raises(error, match=message):
            loop(space, *[pytest.fail] * functions, grain=grain)


def test_what_is_not_callable_is_refused_even_for_an_empty_space():
    for role, call in {
        "the body": lambda: wp.parallel_for(0, None),
        "combine": lambda: wp.parallel_reduce(0, nothing, "sum", initial=0),
        "before": lambda: wp.parallel_for_staged(0, None, nothing, nothing),
        "after": lambda: wp.parallel_for_staged(0, nothing, nothing, None),
    }.items():
        with pytest.raises(TypeError, match=f"{role} must be callable"):
            call()


def test_a_generator_function_is_refused():
    def lazy(start, stop):
        yield start

    with pytest.raises(TypeError, match="returned a generator"):
        wp.parallel_for(3, lazy)


# ---- Progress ----


@pytest.mark.parametrize("with_tqdm", [True, False])
def test_progress_counts_indices(with_tqdm, capsys, monkeypatch):
    if with_tqdm:
        pytest.importorskip("tqdm")
    else:
        monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    wp.parallel_for((7, 9), nothing, progress=True)
    assert wp.parallel_reduce(range(0, 90, 2), max, min, grain=4, progress=True) == 8
    shown = capsys.readouterr().err
    assert "nothing: 100%" in shown and "63/63" in shown and "45/45" in shown


def test_progress_is_shown_while_the_loop_runs(any_pool, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)

    def body(start, stop):
        threading.Event().wait(0.01)
        if threading.current_thread() is threading.main_thread():
            shown = capsys.readouterr().err
            if shown and "% 0/" not in shown:
                raise InterruptedError

    with pytest.raises(InterruptedError):
        wp.parallel_for(10_000, body, grain=1, progress=True)


def test_loops_nested_deeper_than_the_stack_raise():
    run_child("""
        import sys, threading
        from concurrent.futures import ThreadPoolExecutor
        import weavepy as wp

        sys.setrecursionlimit(10**7)
        FORMS = [
            lambda body: wp.parallel_for(1, body),
            lambda body: wp.parallel_reduce((1, 1), body, max),
            lambda body: wp.parallel_for_staged(range(1), list, body, len),
        ]

        def deepest(form):
            depth = 0
            def descend(*bounds):
                nonlocal depth
                depth += 1
                form(descend)
            try:
                descend()
            except RecursionError:
                return depth

        for form in FORMS:
            assert deepest(form) > 100
            assert wp.spawn(deepest, form).result() > 100
        threading.stack_size(128 << 10)
        with ThreadPoolExecutor(1) as small:
            assert min(small.map(deepest, FORMS)) > 2
    """)
