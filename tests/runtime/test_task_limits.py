"""Many tasks that sleep, tasks that nest deep, and races between threads."""

import concurrent.futures as cf
import random
import sys
import textwrap
import threading

import pytest
from runtime_rig import PATIENCE, pool_of
from support import run_child

import weavepy as wp

PRELUDE = """
import concurrent.futures as cf, threading, time
import weavepy as wp

gate, threads = wp.Event(), set()

def sleeper(wait=gate.wait):
    threads.add(threading.get_ident())
    return wait()
"""


def run(code):
    run_child(PRELUDE + textwrap.dedent(code), env={"WEAVEPY_NUM_THREADS": 2})


@pytest.mark.parametrize(
    "release",
    [
        "time.sleep(0.5); gate.set()",
        "wp.spawn(gate.set)",
        "wp.spawn(sleeper, gate.set).result()",
        "wp.spawn(lambda: time.sleep(0.5) or gate.set())",
    ],
)
def test_thousands_of_sleeping_tasks_share_a_few_threads(release):
    run(f"""
        futures = [wp.spawn(sleeper) for _ in range(3000)]
        {release}
        assert all(future.result() for future in futures)
        assert len(threads) < 500, len(threads)
    """)


def test_the_bound_holds_when_a_task_waits_for_them_all():
    run("""
        wp.spawn(lambda: time.sleep(0.5) or gate.set())
        wp.spawn(lambda: cf.wait([wp.spawn(sleeper) for _ in range(3000)])).result()
        assert len(threads) < 500, len(threads)
    """)


@pytest.mark.parametrize(
    ("count", "wait"),
    [(1000, "cf.wait(futures)"), (70, "while not gate.is_set(): time.sleep(.01)")],
)
def test_the_bound_gives_way_if_all_must_start_before_any_can_end(count, wait):
    run(f"""
        arrived = []

        def meet():
            arrived.append(None)
            if len(arrived) == {count}:
                gate.set()
            gate.wait()

        futures = [wp.spawn(meet) for _ in range({count})]
        {wait}
    """)


@pytest.mark.parametrize(
    "step",
    [
        "wp.spawn(descend).result()",
        "with wp.scope(): wp.spawn(descend)",
        "pool.submit(descend).result()",
        "wp.map(lambda _: descend(), [0])",
    ],
)
def test_a_runaway_recursion_raises(step):
    run(f"""
        from weavepy.runtime.tasks import depths
        depths.DEEPEST, pool = 5000, wp.Executor(1)

        def descend():
            {step}

        assert isinstance(wp.spawn(descend).exception(), RecursionError)
        assert wp.spawn(int).result() == 0
    """)


@pytest.mark.parametrize("wait", ["task.exception(100)", "cf.wait([task])"])
def test_a_runaway_recursion_whose_waiters_only_sleep_raises_before_threads_run_out(wait):
    run(f"""
        from weavepy.runtime.tasks import depths
        depths.MOST_SLEEPERS = 100

        def descend():
            threads.add(threading.get_ident())
            assert len(threads) < 200
            task = wp.spawn(descend)
            {wait}
            task.result()

        assert isinstance(wp.spawn(descend).exception(), RecursionError)
    """)


def test_tasks_that_hand_over_to_the_next_do_not_nest(monkeypatch):
    monkeypatch.setattr("weavepy.runtime.tasks.depths.DEEPEST", 200)
    ended = []

    def relay(left):
        wp.spawn(relay, left - 1) if left else ended.append(True)

    with wp.scope():
        relay(3000)
    assert ended


def test_helping_never_overflows_the_stack():
    run("""
        import sys
        sys.setrecursionlimit(10**6)

        def descend(depth):
            return depth and wp.spawn(descend, depth - 1).result() + 1

        assert descend(20_000) == 20_000
    """)


@pytest.fixture
def hasty_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)


def test_each_task_runs_once_or_is_cancelled_whoever_races_for_it(hasty_switches):
    runs, callbacks, futures, pool = [], [], {}, wp.Executor(3)

    def meddle(seed):
        rng = random.Random(seed)
        for step in range(400):
            key = seed, step
            futures[key] = rng.choice([wp.spawn, pool.submit])(runs.append, key)
            futures[key].add_done_callback(callbacks.append) if step % 4 == 0 else None
            other = futures.get((rng.randrange(4), step), futures[key])
            match rng.randrange(4):
                case 0:
                    other.cancel()
                case 1:
                    assert cf.wait([other], PATIENCE).done
                case 2:
                    try:
                        wp.spawn(int, after=other).result(PATIENCE) if step % 2 else other.result()
                    except cf.CancelledError:
                        assert other.cancelled()

    def scoped(seed):
        with wp.scope():
            meddle(seed)

    with pool_of(4), cf.ThreadPoolExecutor(2) as users:
        jobs = [(wp.spawn if seed % 2 else users.submit)(scoped, seed) for seed in range(4)]
        for job in jobs:
            job.result(PATIENCE)
    assert sorted(runs) == sorted(key for key, future in futures.items() if not future.cancelled())
    assert len(callbacks) == len(set(callbacks)) == 400


def test_no_queue_is_starved_by_a_task_that_keeps_spawning():
    stop = threading.Event()

    def again():
        stop.is_set() or wp.spawn(again)

    with pool_of(1), wp.scope():
        try:
            wp.spawn(wp.spawn, again).result(PATIENCE).result(PATIENCE)
            assert wp.spawn(int).result(PATIENCE) == 0
        finally:
            stop.set()
