"""Many callers, fork, Ctrl-C, and what calls leave behind."""

import gc
import resource
import sys
import tracemalloc
import types
import weakref

import numpy as np
import pytest
from call_rig import X
from support import run_child
from support.strict import fuse

import weavepy as wp

PRELUDE = """
        import os, signal, sys, threading, time
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        import weavepy as wp
"""


def test_sixteen_threads_share_one_function():
    run_child(
        PRELUDE
        + """
        sys.setswitchinterval(1e-4)
        traced, start = [], threading.Barrier(16)

        @wp.fuse(strict=True)
        def centre(state, x):
            traced.append(x.shape)
            state["total"] += x.sum()
            return x - x.max(1, keepdims=True)

        def work(number, rounds):
            state, expected = {"total": np.zeros(())}, 0
            start.wait()
            for turn in range(rounds):
                x = np.arange((3, 2000)[(number + turn) % 2] * 40.0).reshape(-1, 40) * number
                assert (centre(state, x) == x - x[:, -1:]).all()
                expected += x.sum()
                if rounds == 7 and turn == number:
                    centre.clear_cache()
            assert state["total"] == expected

        with ThreadPoolExecutor(16) as pool:
            list(pool.map(work, range(16), [30] * 16))
            assert len(traced) == 2, traced
            list(pool.map(work, range(16), [7] * 16))
        """
    )


def test_the_same_bits_at_any_thread_count():
    @fuse
    def summary(x, bins):
        terms = np.log1p(np.exp(-np.abs(x))) * x
        return terms.sum(), terms.sum(0), terms.var(1), np.bincount(bins, x[:, 0], 7)

    rng = np.random.default_rng(0)
    x, bins = rng.standard_normal((70_001, 11), np.float32), rng.integers(0, 7, 70_001)
    before, found = wp.get_num_threads(), set()
    try:
        for count in (1, 2, 3, 36):
            wp.set_num_threads(count)
            summary.clear_cache()
            found |= {b"".join(part.tobytes() for part in summary(x, bins)) for _ in range(3)}
    finally:
        wp.set_num_threads(before)
    assert len(found) == 1


def test_fork_while_other_threads_import_trace_and_compile():
    run_child(
        PRELUDE
        + """
        import warnings
        warnings.simplefilter("ignore")
        x, done = np.arange(100_000.0), threading.Event()
        tracing, resume = threading.Event(), threading.Event()
        shared = wp.fuse(lambda x, n: (x * n).sum(), strict=True)

        def compile_for_ever():
            for n in range(1000):
                if not done.is_set():
                    shared(x, n)

        def fork(function):
            child = os.fork()
            if child == 0:
                os._exit(int(function(x, -2) != -2 * x.sum()))
            assert os.waitpid(child, 0)[1] == 0

        thread = threading.Thread(target=compile_for_ever)
        thread.start()
        for delay in (0.01, 0, 0.003, 0.02):
            time.sleep(delay)
            fork(shared)
        done.set()
        thread.join()

        class Pause:
            def __getattr__(self, name):
                if threading.current_thread() is not threading.main_thread():
                    tracing.set(), resume.wait()
                return 1

        pause = Pause()
        paused = wp.fuse(lambda x, n: (x * n * pause.here).sum(), strict=True)
        threading.Thread(target=paused, args=(x, 1)).start()
        tracing.wait()
        fork(paused)
        resume.set()
        """
    )


def test_ctrl_c_stops_a_call_and_a_trace():
    run_child(
        PRELUDE
        + """
        @wp.fuse(strict=True)
        def endless(out, row):
            out[:] = np.sin(np.arange(out.size)[:, None] * row).sum(1)

        def interrupt_once_running():
            deadline = time.monotonic() + 10
            while not out[:4].any() and time.monotonic() < deadline:
                time.sleep(0.005)
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        out, row = np.zeros(1 << 22), np.ones(1 << 18)
        threading.Thread(target=interrupt_once_running).start()
        try:
            endless(out, row)
        except KeyboardInterrupt:
            seen = out.copy()
        time.sleep(0.05)
        assert (out == seen).all()
        endless(out[:2], row[:3])
        assert np.isclose(out[1], 3 * np.sin(1))

        def interrupted(x):
            signal.raise_signal(signal.SIGINT)
            time.sleep(100)

        try:
            wp.fuse(interrupted, strict=True)(row)
        except KeyboardInterrupt:
            assert wp.fuse(lambda x: x.sum(), strict=True)(row) == row.size
        """
    )


def test_a_first_call_loads_only_what_it_needs():
    run_child(
        PRELUDE
        + """
        loss = wp.fuse(lambda x, y: np.mean(-y * x + np.log1p(np.exp(-np.abs(x)))), strict=True)
        assert "llvmlite" not in sys.modules and "weavepy.compiler.trace" not in sys.modules
        before = set(sys.modules)
        loss(np.ones(9), np.ones(9))
        unwanted = ("numpy.polynomial", "numpy.random", "numpy.ma", "scipy", "torch", "dask")
        unwanted += ("weavepy.nn", "weavepy.compiler.autodiff")
        unwanted += ("weavepy.compiler.plan.products.steps", "hashlib", "llvmlite.binding")
        unwanted += tuple(f"weavepy.compiler.trace.{x}" for x in ("joining", "masked", "products"))
        assert not (set(sys.modules) - before) & set(unwanted)
        """
    )


def test_exit_while_a_daemon_thread_is_in_a_call():
    run_child(
        PRELUDE
        + """
        x, running = np.ones(1 << 20), threading.Event()
        function = wp.fuse(lambda x: np.exp(x), strict=True)

        def work():
            while True:
                function(x)
                running.set()

        threading.Thread(target=work, daemon=True).start()
        running.wait()
        """
    )


def test_no_temporary_has_the_size_of_the_data():
    run_child(
        PRELUDE
        + """
        from resource import RUSAGE_SELF, getrusage

        @wp.fuse(strict=True)
        def function(x, bytes_, a):
            loss = np.mean(-x * x + np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))
            x -= 0.5 * x
            return loss, (bytes_.astype(np.int64) ** 2).sum(), np.exp(np.outer(a, a)).sum()

        args = np.ones(1 << 25, np.float32), np.full(1 << 25, 255, np.uint8), np.zeros(6000)
        function(*(arg[:3000] for arg in args))
        before = getrusage(RUSAGE_SELF).ru_maxrss
        assert function(*args)[1:] == (255**2 << 25, 36e6)
        assert wp.fuse(lambda x: x * x, strict=True)(args[0][:], out=args[0][:])[-1] == 0.25
        assert getrusage(RUSAGE_SELF).ru_maxrss - before < 24 << 10
        """
    )


# ---- Leaks ----


class Holder:
    pass


def test_the_first_call_keeps_no_argument_alive():
    @fuse
    def function(tree, holder, callback, x):
        x += 1
        return callback(tree["a"][0] * holder.array) if x.size else 0

    def call():
        a, b, c, x, holder = *(np.ones(4) for _ in range(4)), Holder()
        holder.array = b
        result = function({"a": [a]}, holder, lambda y: y * c, x)
        return [weakref.ref(value) for value in (a, b, c, x, holder, result)]

    gc.disable()
    try:
        assert [reference() for reference in call() + call()] == [None] * 12
    finally:
        gc.enable()


def test_a_function_that_refers_to_itself_is_collected():
    def make():
        table = np.ones(4)
        function = fuse(lambda x, n: function(x, n - 1) * table if n else x)
        function(X, 2)
        return weakref.ref(function), weakref.ref(table)

    references = make()
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_no_path_through_a_call_leaks():
    table, options = np.arange(300.0), types.SimpleNamespace(scale=2)

    @fuse
    def function(tree, index, rate=0.5):
        tree["sum"] = tree["x"].sum()
        return table[index] * rate * options.scale, tree["x"] + 1

    x, swapped, good, bad = np.ones(300), np.ones(300, ">f8"), np.array([1]), np.array([300])

    def calls():
        for array in (x, swapped):
            function({"x": array, "sum": None}, good, rate=1.5)
        function({"x": x, "sum": None}, good, out=(None, x[::-1]))
        try:  # noqa: SIM105
            function({"x": x, "sum": None}, bad, rate=1.5)
        except IndexError:
            pass

    def counts():
        watched = (x, swapped, good, bad, table, options, x.dtype, function)
        return [sys.getrefcount(value) for value in watched]

    calls()
    gc.collect()
    before = counts()
    tracemalloc.start()
    sizes = []
    for _ in range(6):
        for _ in range(400):
            calls()
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert counts() == before
    # A leak shows in every round. The interpreter's own tables grow only now and then.
    assert min(np.diff(sizes)) < 400 * 16


def test_large_results_do_not_fault_their_pages_in_again():
    function, x = fuse(lambda x: x + 1), np.ones(40 << 20, np.uint8)
    function(x), function(x)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(10):
        function(x)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 100


@pytest.mark.slow
def test_functions_and_traces_that_come_and_go_leave_nothing():
    def churn():
        for size in range(100):
            fuse(lambda x: x * 2)(np.ones(size % 5))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert min(np.diff([churn() for _ in range(4)])) < 100 * 100
    finally:
        tracemalloc.stop()
