"""That large calls do reach the pool, and what happens while they are there."""

import threading

import numpy as np
import pytest
from sorting_cases import N, assert_identical, spread
from support.child import run_child

import weavepy as wp
from weavepy.compiler.sorting import FUNCTIONS, METHODS, select

LINE, ROWS = spread("f8"), spread("f8", (520, 260))
CALLS = {
    "sort": lambda x: FUNCTIONS[np.sort](x),
    "sort in place": lambda x: METHODS["sort"](x.copy()),
    "argsort": lambda x: METHODS["argsort"](x),
    "partition": lambda x: FUNCTIONS[np.partition](np.tile(x, 3), 5),
    "median": lambda x: FUNCTIONS[np.median](x, -1),
    "percentile": lambda x: FUNCTIONS[np.percentile](x, 5, axis=0),
    "nonzero": lambda x: FUNCTIONS[np.where](x > 0),
    "unique": lambda x: FUNCTIONS[np.unique](x),
    "select": lambda x: select(x, x > 0),
}


@pytest.mark.parametrize("name", CALLS)
def test_large_calls_use_the_pool_and_small_ones_do_not(name, tmp_path):
    for x, used in (LINE, True), (ROWS, True), (LINE[:100], False):
        with wp.profile(tmp_path / "trace.json"):
            CALLS[name](x)
        assert ('"name":"sorting' in (tmp_path / "trace.json").read_text()) == used


def test_calls_from_inside_a_loop():
    results = [None] * 4

    def body(start, stop):
        results[start] = [call(LINE) for call in CALLS.values()]

    wp.parallel_for(4, body, grain=1)
    assert_identical(results[1:], results[:-1])
    assert_identical(results[0][0], np.sort(LINE))


def test_a_mask_that_changes_meanwhile_overruns_nothing():
    x, mask, done = np.arange(8 * N), np.zeros(8 * N, bool), threading.Event()

    def flip():
        while not done.is_set():
            np.logical_not(mask, out=mask)

    thread = threading.Thread(target=flip)
    thread.start()
    try:
        for _ in range(10):
            assert (np.diff(select(x, mask)) > 0).all()
    finally:
        done.set()
        thread.join()


def test_ctrl_c_stops_a_sort_part_way_and_loses_no_value():
    run_child(
        """
        import signal
        import numpy as np
        import weavepy as wp
        from weavepy.compiler.sorting import METHODS, lines

        wp.set_num_threads(2)
        lines._LONGEST_BUCKET = 1 << 12
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        x = np.random.default_rng(0).random(1 << 22)
        total = x.view("u8").sum()
        signal.setitimer(signal.ITIMER_PROF, 0.005)
        try:
            METHODS["sort"](x)
        except KeyboardInterrupt:
            assert (x[1:] < x[:-1]).any() and x.view("u8").sum() == total
        else:
            raise AssertionError("not interrupted")
        """
    )
