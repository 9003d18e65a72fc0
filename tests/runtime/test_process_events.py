"""Fork, exit and Ctrl-C, each in a process of its own."""

import importlib.util
import os
import textwrap

import pytest
from support import run_child

TWO = {"WEAVEPY_NUM_THREADS": 2, "PYTHONWARNINGS": "ignore::DeprecationWarning"}
WITH_NUMBA = pytest.param(
    "numba",
    marks=[
        pytest.mark.skipif(not importlib.util.find_spec("numba"), reason="needs numba"),
        pytest.mark.slow,
    ],
)

PRELUDE = """
import ctypes, os, signal, sys, threading, time, traceback
import weavepy as wp

def in_child(function):
    if (pid := os.fork()) == 0:
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0

def uses_two_threads():
    meeting = threading.Barrier(2)
    wp.parallel_for(2, lambda *_: meeting.wait(100), grain=1)

def forever(function):
    def repeat():
        while True:
            function()
    threading.Thread(target=repeat, daemon=True).start()
"""


def run(*parts, **options):
    return run_child(PRELUDE + "".join(map(textwrap.dedent, parts)), env=TWO, **options)


# ---- Fork ----


def test_every_generation_has_a_pool_and_the_same_bits():
    run("""
        import numpy as np
        x = np.random.default_rng(0).normal(size=2**20).astype(np.float32)
        fused = wp.fuse(lambda x: np.tanh(x).sum(), strict=True)

        def work():
            uses_two_threads()
            partial = lambda start, stop: x[start:stop].sum()
            return fused(x), wp.spawn(wp.parallel_reduce, x.size, partial, np.add).result()

        def generation(left):
            assert work() == expected
            if left:
                in_child(lambda: generation(left - 1))
                assert work() == expected

        expected = work()
        generation(2)
    """)


BUSY = {
    "loop": "forever(lambda: wp.parallel_for(999, lambda a, b: sum(range(99)), grain=1))",
    "tasks": "forever(lambda: [wp.spawn(int, after=wp.spawn(int)) for _ in range(9)][-1].result())",
    "compile": """
        import itertools, numpy as np
        def compile_new(steps=itertools.count(2)):
            n = next(steps)
            assert wp.fuse(lambda x: x * n + len(x), strict=True)(np.arange(2))[1] == n + 2
        compile_new()
        forever(compile_new)
        also = lambda pid=os.getpid: compile_new(iter([pid()]))
    """,
    "numba": """
        import numba
        also = lambda: wp.parallel_for(9, numba.njit(lambda start, stop: None))
        also()
        forever(also)
    """,
}


@pytest.mark.parametrize("busy", ["loop", "tasks", "compile", WITH_NUMBA])
def test_fork_while_another_thread_is_busy(busy):
    run(
        "also = int\n",
        BUSY[busy],
        """
        def work():
            uses_two_threads()
            wp.spawn(also).result()

        for _ in range(4):
            time.sleep(0.01)
            in_child(work)
        work()
        """,
    )


def test_fork_while_a_compiler_logs():
    run("""
        import logging
        from weavepy.runtime.forking import hold_across_fork
        compiling, started = threading.RLock(), threading.Event()
        hold_across_fork(compiling)

        def compiler():
            with compiling:
                started.set()
                time.sleep(0.05)
                logging.getLogger("compiler")

        threading.Thread(target=compiler).start()
        started.wait()
        in_child(int)
    """)


def test_pending_futures_raise_in_the_child_and_finish_in_the_parent():
    child = run("""
        gate, started = wp.Event(), threading.Event()
        done = wp.spawn(int, "5")
        running = wp.spawn(lambda: started.set() or gate.wait())
        blocked = wp.spawn(int, after=gate)
        blocked.add_done_callback(lambda _: print("callback", flush=True))
        done.result(), started.wait()

        def child():
            assert done.result() == 5
            for future in (running, blocked, wp.spawn(int, after=running)):
                assert "left behind in the parent" in str(future.exception())
            gate.set()
            assert wp.spawn(int, "3", after=gate).result() == 3

        in_child(child)
        gate.set()
        assert running.result() and blocked.result() == 0
    """)
    assert (child.stdout, child.stderr) == ("callback\n", "")


def test_an_executor_that_is_full_at_a_fork_works_in_the_child():
    run("""
        gate, pool = wp.Event(), wp.Executor(1)
        futures = [pool.submit(gate.wait) for _ in range(3)]

        def child():
            assert all("left behind" in str(future.exception()) for future in futures)
            assert pool.submit(int, "3").result() == 3
            pool.shutdown()

        in_child(child)
        gate.set()
        assert all(future.result() for future in futures)
    """)


def test_a_scope_that_is_open_at_a_fork_raises_in_the_child():
    run("""
        gate = wp.Event()
        try:
            with wp.scope():
                wp.spawn(int, after=gate)
                if pid := os.fork():
                    gate.set()
        except RuntimeError as error:
            os._exit(42 if pid == 0 and "left behind" in str(error) else 1)
        assert pid and os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 42
    """)


def test_a_child_of_a_helpers_chunk_may_reuse_the_stack_of_the_loops_caller():
    run("""
        def child():
            meeting = threading.Barrier(8)
            fill = lambda depth: list(map(fill, [depth - 1])) if depth else meeting.wait(100)
            threads = [threading.Thread(target=fill, args=[100]) for _ in range(8)]
            [thread.start() for thread in threads], [thread.join() for thread in threads]
            wp.Event().wait(0.001)

        def task():
            meeting, caller = threading.Barrier(2), threading.get_ident()
            fork = lambda: threading.get_ident() == caller or in_child(child)
            wp.parallel_for(2, lambda *_: (meeting.wait(100), fork()), grain=1)

        for _ in range(5):
            wp.spawn(task).result()
    """)


def test_tasks_and_bodies_may_fork():
    run("""
        def work():
            uses_two_threads()
            assert wp.spawn(int, "1").result() == 1

        wp.spawn(in_child, work).result()
        meeting = threading.Barrier(2)
        wp.parallel_for(2, lambda *_: (meeting.wait(100), in_child(work)), grain=1)
    """)


# ---- Exit ----

LONG_WORK = {
    "python": """
        counts = bytearray(1)
        def body(start, stop):
            counts[0] = (counts[0] + 1) % 256
            sum(range(999))
        work = lambda: wp.parallel_for(10**15, body, grain=1)
        written = lambda: bytes(counts)
    """,
    "pointer": """
        # sched_yield takes no arguments, ignores any that it is given, and returns 0.
        work = lambda: wp.parallel_for(10**15, ctypes.CDLL(None).sched_yield, grain=1)
        written = int
    """,
    "numba": """
        import numba, numpy as np
        @numba.njit
        def body(start, stop, counts):
            for i in range(start, stop):
                counts[i % 64] += 1
        counts = np.zeros(64)
        wp.parallel_for(1, body, counts)
        work = lambda: wp.parallel_for(10**15, body, counts)
        written = counts.sum
    """,
    "fused": """
        import numpy as np
        x, out = np.ones(2**22, np.float32), np.zeros(2**22, np.float32)
        fused = wp.fuse(lambda x: np.exp(x[:, None] - x).sum(axis=1), strict=True)
        fused.explain(x)
        work = lambda: fused(x, out=out)
        written = out.sum
    """,
    "map": """
        counts = []
        work = lambda: wp.map(lambda _: counts.append(time.sleep(0.001)), range(10**7))
        written = counts.__len__
    """,
    "future": """
        gate = wp.Event()
        work = wp.spawn(int, after=gate).result
        written = int
    """,
    "scope": """
        counts = []
        def chain():
            wp.spawn(chain)
            time.sleep(0.005)
            counts.append(1)
        def work():
            with wp.scope():
                chain()
        written = counts.__len__
    """,
}
KINDS = [WITH_NUMBA if kind == "numba" else kind for kind in LONG_WORK]


@pytest.mark.parametrize("kind", KINDS)
def test_python_exits_while_a_daemon_thread_computes(kind):
    child = run(LONG_WORK[kind], "forever(work)\ntime.sleep(0.2)")
    assert not child.stderr


def test_exit_keeps_the_stacks_of_daemon_threads_whose_loops_have_helpers():
    run("""
        sys.modules["tqdm.auto"] = None
        body = ctypes.CDLL(None).sched_yield
        for _ in range(8):
            forever(lambda: wp.parallel_for(10**15, body, grain=1, progress=True))

        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        slow = Slow()
        time.sleep(0.05)
    """)


def test_exit_does_not_wait_for_tasks_from_a_daemons_loop():
    run("""
        meeting = threading.Barrier(3)
        body = lambda *_: (meeting.wait(100), wp.spawn(time.sleep, 1000), meeting.wait(100))
        threading.Thread(target=wp.parallel_for, args=(2, body), daemon=True).start()
        meeting.wait(100), meeting.wait(100)
    """)


def test_exit_waits_for_tasks_but_not_for_those_that_nothing_will_release():
    child = run("""
        never, soon = wp.Event(), wp.Event()
        wp.spawn(print, "never", after=never)
        wp.spawn(lambda: wp.spawn(never.wait).result())
        wp.spawn(lambda: soon.wait() and time.sleep(0.03) or wp.spawn(print, "released"))
        wp.spawn(soon.set, after=wp.spawn(time.sleep, 0.03))
        kept = wp.spawn(divmod, 1, 0)
    """)
    assert child.stdout == "released\n"
    assert child.stderr.count("nobody read the error of task divmod") == 1
    assert child.stderr.count("ZeroDivisionError") == 1


STUCK = {
    "scope": "with wp.scope(): wp.spawn(int, after=never)",
    "wait": "cf.wait([wp.spawn(int, after=never)])",
    "as_completed": "next(cf.as_completed([wp.spawn(never.wait)]))",
    "executor": "with wp.Executor(1) as pool: pool.submit(never.wait), pool.submit(int)",
    "cycle": "wp.spawn(lambda: task.result(), after=ready).result()",
    "helper's chunk": "on_both(lambda own: own or never.wait())",
    "both chunks": "on_both(lambda own: never.wait())",
    "crowd": "[wp.spawn(never.wait) for _ in range(200)]",
}
ON_BOTH = """
import concurrent.futures as cf
never, ready = wp.Event(), wp.Event()

def on_both(function):
    meeting, caller = threading.Barrier(2), threading.get_ident()
    body = lambda *_: (meeting.wait(100), function(threading.get_ident() == caller))
    wp.parallel_for(2, body, grain=1)
"""


@pytest.mark.parametrize("kind", STUCK)
def test_exit_does_not_wait_for_a_task_that_cannot_finish(kind):
    child = run(
        ON_BOTH,
        f"""
        def stuck():
            {STUCK[kind]}

        task = wp.spawn(stuck)
        ready.set()
        wp.spawn(lambda: time.sleep(0.05) or print("done"))
        """,
    )
    assert (child.stdout, child.stderr) == ("done\n", "")


@pytest.mark.parametrize("sleeper", ["own", "not own"])
def test_exit_waits_for_a_loop_of_which_one_chunk_will_wake_another(sleeper):
    child = run(
        ON_BOTH,
        f"""
        chunk = lambda own: ready.wait() if {sleeper} else time.sleep(0.3) or ready.set()
        wp.spawn(lambda: on_both(chunk) or print("done"))
        """,
    )
    assert child.stdout == "done\n"


@pytest.mark.skipif(not os.path.exists("/proc/self/syscall"), reason="needs Linux's /proc")
def test_exit_does_not_wait_for_locks_that_no_thread_can_release():
    child = run("""
        import queue
        from weavepy.runtime.tasks import deadlock
        deadlock._LOOK_SECONDS, deadlock._STILL_NAPS = 0.02, 0.3
        (held := threading.Lock()).acquire()
        wp.spawn(wp.spawn(held.acquire).result)
        wp.Executor().submit(queue.Queue().get)
        wp.spawn(threading.Event().wait)
    """)
    assert "4 unfinished task(s): every thread is blocked for good" in child.stderr


@pytest.mark.parametrize(
    "waker",
    [
        "threading.Thread(target=lambda: time.sleep(0.6) or go.set(), daemon=True).start()",
        "wp.spawn(lambda: threading.Event().wait(0.6) or go.set())",
        "wp.spawn(lambda: wp.Event().wait(0.6) or go.set())",
        "signal.signal(signal.SIGALRM, lambda *_: go.set()); signal.setitimer(0, 0.6)",
    ],
    ids=["daemon", "timed lock", "timed wait", "signal"],
)
def test_exit_waits_for_a_lock_that_something_may_yet_release(waker):
    child = run(f"""
        from weavepy.runtime.tasks import deadlock
        deadlock._LOOK_SECONDS, deadlock._STILL_NAPS = 0.02, 0.3
        go = threading.Event()
        {waker}
        wp.spawn(lambda: go.wait() and print("done"))
    """)
    assert (child.stdout, child.stderr) == ("done\n", "")


def test_exit_waits_for_the_tasks_of_an_executor_that_was_left_open():
    child = run("""
        pool = wp.Executor(1)
        for i in range(3):
            pool.submit(lambda i=i: time.sleep(0.02) or print(i))
    """)
    assert child.stdout.split() == ["0", "1", "2"]


def test_loops_work_while_the_interpreter_shuts_down():
    child = run("""
        class Last:
            def __del__(self, reduce=wp.parallel_reduce, write=os.write):
                write(1, reduce(4, lambda start, stop: b"%d" % start, bytes.__add__, grain=1))

        uses_two_threads()
        last = Last()
    """)
    assert (child.stdout, child.stderr) == ("0123", "")


def test_a_spare_thread_ends_and_frees_its_thread_local_values():
    run("""
        local, freed, gate = threading.local(), threading.Event(), wp.Event()

        class Value:
            def __del__(self):
                # A ctypes callback takes the GIL as an extension's finaliser might.
                ctypes.PYFUNCTYPE(None)(freed.set)()

        def hold():
            local.value = Value()
            arrived.release()
            gate.wait()

        arrived = threading.Semaphore(0)
        with wp.scope():
            for _ in range(6):
                wp.spawn(hold)
                arrived.acquire()
            gate.set()
        assert freed.wait(100)
        uses_two_threads()
    """)


# ---- Ctrl-C ----


@pytest.mark.parametrize("kind", KINDS)
def test_ctrl_c_stops_work_that_would_take_hours(kind):
    run(
        LONG_WORK[kind],
        """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            work()
        except KeyboardInterrupt:
            at_interrupt = written()
        time.sleep(0.05)
        assert written() == at_interrupt
        uses_two_threads()
        assert wp.spawn(int).result() == 0
        """,
    )


@pytest.mark.parametrize("inner", ["hours()", "wp.map(lambda _: hours(), range(4))"])
def test_ctrl_c_reaches_the_loops_that_a_helper_has_started(inner):
    run(f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        meeting, cleaned = threading.Barrier(2), []
        hours = lambda: wp.parallel_for(10**7, lambda *_: time.sleep(0.001), grain=1)

        def body(start, stop):
            meeting.wait(100)
            try:
                if threading.current_thread() is not threading.main_thread():
                    os.kill(os.getpid(), signal.SIGINT)
                {inner}
            finally:
                if threading.current_thread() is not threading.main_thread():
                    cleaned.append(wp.map(time.sleep, [0.01] * 10))

        try:
            wp.parallel_for(2, body, grain=1)
        except KeyboardInterrupt:
            assert len(cleaned) == 1
        else:
            assert False
    """)


def test_ctrl_c_does_not_reach_the_loop_of_a_task_that_a_helper_waits_for():
    run("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        meeting, tasks = threading.Barrier(2), []

        def task():
            os.kill(os.getpid(), signal.SIGINT)
            return wp.map(time.sleep, [0.01] * 30)

        def body(start, stop):
            meeting.wait(100)
            if threading.current_thread() is not threading.main_thread():
                tasks.append(wp.spawn(task))
                tasks[0].result()

        try:
            wp.parallel_for(2, body, grain=1)
        except KeyboardInterrupt:
            pass
        assert len(tasks[0].result()) == 30
    """)


def test_a_handler_that_does_not_raise_lets_the_loop_go_on():
    run("""
        handled = threading.Event()
        signal.signal(signal.SIGUSR1, lambda *_: handled.set())
        meeting = threading.Barrier(2)

        def body(start, stop):
            meeting.wait(100)
            if threading.current_thread() is not threading.main_thread():
                time.sleep(0.05)  # the caller is by now waiting for this chunk
                os.kill(os.getpid(), signal.SIGUSR1)
                assert handled.wait(100)
            return 1

        assert wp.parallel_reduce(2, body, int.__add__) == 2
    """)
