"""wp.map."""

import contextvars
import functools
import gc
import itertools
import sys
import threading
import time
import traceback
import weakref

import numpy as np
import pytest
from runtime_rig import PATIENCE

import weavepy as wp

ITERABLES = {
    "list": lambda: [[3, 1, 2] * 999],
    "falling range": lambda: [range(5000, -7, -3)],
    "huge range": lambda: [range(2**70, 2**70 + 9), range(-(2**63), 2**63, 2**61)],
    "dict": lambda: [{2: "a", 0: "b", 1: "c"}],
    "generator": lambda: [(i * i for i in range(99))],
    "empty": lambda: [[], range(9)],
    "uneven": lambda: [range(9), (1, 2, 3), list("abcde")],
    "endless": lambda: [itertools.count(), "abc"],
    "the same iterator": lambda: [iter(range(9))] * 2,
    "array": lambda: [np.arange(7.0)[::-1]],
}


@pytest.mark.parametrize("kind", ITERABLES)
def test_it_agrees_with_the_builtin(kind, any_pool):
    def pack(*args):
        return args

    assert wp.map(pack, *ITERABLES[kind]()) == list(map(pack, *ITERABLES[kind]()))


def test_any_callable_will_do_and_rows_are_views():
    x = np.array([[3, 1], [2, 0]])
    assert wp.map(np.ndarray.sort, x) == [None, None] and x.tolist() == [[1, 3], [0, 2]]
    assert wp.map(functools.partial(int, base=2), ["11", "101"]) == [3, 5]
    assert wp.map(str, range(2)) == ["0", "1"]


def test_items_run_at_once_in_the_callers_context(two_threads):
    meeting, variable = threading.Barrier(2), contextvars.ContextVar("variable")
    variable.set("the caller's")

    def meet(_):
        meeting.wait(PATIENCE)
        return variable.get()

    assert wp.map(meet, range(2)) == ["the caller's"] * 2


def test_maps_nest(any_pool):
    def row(n):
        return sum(wp.map(lambda i: wp.spawn(abs, -i).result(), range(n)))

    assert wp.map(row, range(20)) == [sum(range(n)) for n in range(20)]


def test_the_error_is_that_of_the_earliest_item(any_pool):
    def check(i):
        time.sleep(0.001)
        if i >= 30:
            raise KeyError(i)

    with pytest.raises(KeyError) as caught:
        wp.map(check, range(64))
    assert caught.value.args == (30,) and traceback.extract_tb(caught.tb)[-1].name == "check"


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, StopIteration])
def test_an_error_stops_the_later_items_and_frees_the_results(error, any_pool):
    made = []

    def make(i):
        if i == 3:
            raise error
        time.sleep(0.001)
        made.append(weakref.ref(result := threading.Event()))
        return result

    with pytest.raises(error):
        wp.map(make, range(100_000))
    gc.collect()  # without the GIL, an object waits for the thread that made it
    assert len(made) < 50_000 and not any(reference() for reference in made)


def test_a_list_that_shrinks_meanwhile_raises():
    items = list(range(1000))
    with pytest.raises(IndexError):
        wp.map(lambda _: items.clear(), items)


def test_progress_counts_the_items(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    assert wp.map(abs, iter(range(-7, 0)), progress=True) == [*range(7, 0, -1)]
    assert "7/7" in capsys.readouterr().err


def test_bad_use_is_refused():
    with pytest.raises(TypeError, match="must be callable, not int"):
        wp.map(3, [])
    with pytest.raises(TypeError, match="at least one iterable"):
        wp.map(abs)
    for scalar in (3, np.array(3)):
        with pytest.raises(TypeError, match="itera"):
            wp.map(abs, scalar)
    with pytest.raises(MemoryError):
        wp.map(abs, range(2**61))


def test_a_star_import_leaves_the_builtin_alone():
    names = {}
    exec("from weavepy import *", names)
    assert "map" not in names and "Executor" in names
