"""wp.profile and WEAVEPY_PROFILE.

Bodies sleep, which counts as work whatever the load. A sleep may overrun, so the tests compare the
summary with the trace's own events, and otherwise assert only lower bounds on times.
"""

import collections
import functools
import json
import sys
import threading
import time

import cffi
import numpy as np
import pytest
from runtime_rig import PATIENCE, on_both_threads, pool_of
from support import run_child, run_command
from support.strict import fuse

import weavepy as wp

NAP = 0.004


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.json"


def events_in(path, category=None, name=None):
    events = json.loads(path.read_text(encoding="utf-8"))["traceEvents"]
    return [
        event
        for event in events
        if event["ph"] != "M" and category in (None, event["cat"]) and name in (None, event["name"])
    ]


def seconds(events):
    return [event["dur"] / 1e6 for event in events]


def nap(*_):
    time.sleep(NAP)


def test_each_thread_has_a_named_lane_of_properly_nested_events(path, two_threads):
    with wp.profile(path):
        on_both_threads(lambda: wp.parallel_for(3, nap, grain=1))
        wp.spawn(nap).result()
    trace = json.loads(path.read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in trace if e["name"] == "thread_name"}
    lanes = collections.defaultdict(list)
    for event in trace:
        if event["ph"] == "X":
            start = round(event["ts"] * 1000)
            lanes[event["tid"]].append((start, start + round(event["dur"] * 1000)))
    assert len(lanes) >= 2 and any(names[lane].startswith("weave-") for lane in lanes)
    for spans in lanes.values():
        assert not any(a < c < b < d for a, b in spans for c, d in spans)


def test_chunks_carry_the_bodys_name_and_cover_the_loop(path, any_pool):
    with wp.profile(path):
        wp.parallel_for(10, functools.partial(nap), grain=3)
    (loop,) = events_in(path, "loop", "nap")
    assert loop["args"] == {"start": 0, "stop": 10}
    chunks = sorted(tuple(chunk["args"].values()) for chunk in events_in(path, "chunk", "nap"))
    assert chunks == [(0, 3), (3, 6), (6, 9), (9, 10)]


def test_steals_and_sleeps_are_shown(path, two_threads):
    others_done = threading.Semaphore(0)

    def body(start, stop):
        if start == 0:  # the rest of this thread's slice must be stolen
            assert all(others_done.acquire(timeout=PATIENCE) for _ in range(7))
        else:
            others_done.release()

    for _ in range(100):  # until the worker has had the time to fall asleep
        with wp.profile(path):
            wp.parallel_for(8, body, grain=1)
            time.sleep(0.02)
        assert len(events_in(path, "steal")) >= 3
        if events_in(path, "sleep"):
            return
    pytest.fail("the worker never slept")


def test_kernels_carry_the_users_function_name(path):
    @fuse
    def my_loss(x):
        return np.exp(x).sum()

    for size in (8, 2**20):
        x = np.zeros(size)
        my_loss(x)
        with wp.profile(path):
            my_loss(x)
        assert {event["name"].split(".")[-1] for event in events_in(path, "kernel")} == {"my_loss"}


def test_c_code_is_named_after_its_symbol(path):
    libc = cffi.FFI()
    libc.cdef("int sched_yield(int64_t, int64_t, void *);")
    with wp.profile(path):
        wp.parallel_for(1, libc.dlopen(None).sched_yield)
    assert events_in(path, "chunk")[0]["name"].endswith("sched_yield")


def test_any_name_stays_text(path):
    def body(start, stop):
        pass

    body.__name__ = '"},{"\\\n\x01</script>é𝄞%s'
    with wp.profile(path):
        wp.parallel_for(1, body)
        wp.spawn(body, 0, 0).result()
    assert events_in(path, "chunk", body.__name__) and events_in(path, "task", body.__name__)


# ---- The summary ----


def check_summary(summary, work, critical_path):
    """What the profile counts beyond these is the program's own time between events."""
    assert work <= summary.work
    rest = summary.work - work
    assert critical_path - 1e-5 <= summary.critical_path <= critical_path + rest + 1e-5
    parallelism = max(1, summary.work / summary.critical_path)
    assert summary.speedup_bound_16 == pytest.approx(min(16, parallelism))
    assert summary.speedup_bound_64 == pytest.approx(min(64, parallelism))
    assert summary.utilisation == pytest.approx(summary.work / summary.wall / summary.threads)
    assert 0 < summary.utilisation <= 1


def test_a_loops_path_is_its_longest_chunk(path, any_pool):
    with wp.profile(path) as summary:
        wp.parallel_for(24, nap, grain=1)
    chunks = seconds(events_in(path, "chunk"))
    check_summary(summary, sum(chunks), max(chunks))
    assert summary.threads == any_pool and summary.work >= 24 * NAP


def test_serial_code_and_successive_loops_add_up(path, two_threads):
    def second(*_):
        nap()

    with wp.profile(path) as summary:
        wp.parallel_for(6, nap, grain=1)
        nap()
        wp.parallel_for(6, second, grain=1)
    loops = [seconds(events_in(path, "chunk", name)) for name in ("nap", "second")]
    check_summary(summary, sum(map(sum, loops)) + NAP, sum(map(max, loops)) + NAP)


def test_the_path_follows_dependencies_events_and_waits(path, any_pool):
    def link(then=None):
        nap()
        if then:
            then.set()

    with wp.profile(path) as summary:
        gate = wp.Event()
        with wp.scope():
            for _ in range(8):
                wp.spawn(nap)
            wp.spawn(link, after=gate)
            wp.spawn(link, gate, after=wp.spawn(link))
        wp.spawn(link).result()
        nap()
    links, naps = (seconds(events_in(path, "task", name)) for name in ("link", "nap"))
    assert (len(links), len(naps)) == (4, 8)
    assert summary.critical_path >= 5 * NAP
    assert summary.work >= sum(links) + sum(naps) + NAP
    assert summary.critical_path <= summary.work - (sum(naps) - max(naps))


def test_the_file_and_the_text_hold_the_summary(path):
    with pool_of(1), wp.profile(path) as summary:
        wp.parallel_for(4, nap, grain=1)
    assert json.loads(path.read_text())["summary"] == pytest.approx(
        {
            "threads": 1,
            "dropped_events": 0,
            "wall_us": summary.wall * 1e6,
            "work_us": summary.work * 1e6,
            "critical_path_us": summary.critical_path * 1e6,
            "utilisation": summary.utilisation,
            "speedup_bound_16": summary.speedup_bound_16,
            "speedup_bound_64": summary.speedup_bound_64,
        },
        abs=0.002,
    )
    bound = f"upper bound on the speed-up over one core: {summary.speedup_bound_16:.1f}x at 16"
    assert bound in str(summary)


# ---- Starting and stopping ----


def test_a_profile_holds_its_own_block_only_even_if_that_raises(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    for count in (3, 2):
        wp.parallel_for(5, max, grain=1)
        with pytest.raises(KeyError), wp.profile(path.name):
            wp.parallel_for(count, max, grain=1)
            monkeypatch.chdir(path.parent.parent)
            raise KeyError
        monkeypatch.chdir(path.parent)
        assert len(events_in(path, "chunk")) == count


def test_misuse_is_refused_before_the_block_runs(path):
    with pytest.raises(FileNotFoundError), wp.profile(path / "missing" / "run.json"):
        pytest.fail("ran")
    with pytest.raises(TypeError), wp.profile(1):
        pytest.fail("ran")
    inner = path.with_name("inner.json")
    with wp.profile(path), pytest.raises(RuntimeError, match="already"), wp.profile(inner):
        pytest.fail("ran")
    assert not inner.exists()


def test_a_full_disk_is_reported():
    with pytest.raises(OSError, match="No space left"), wp.profile("/dev/full"):
        pass


def test_profiles_may_start_and_stop_while_other_threads_work(path):
    stop = threading.Event()

    def churn():
        while not stop.is_set():
            wp.spawn(wp.parallel_for, 4, lambda *_: wp.parallel_for(4, max, grain=1)).result()

    threads = [threading.Thread(target=churn) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(15):
            with wp.profile(path) as summary:
                time.sleep(0.001)
            assert all(event["ts"] <= summary.wall * 1e6 + 1e3 for event in events_in(path))
    finally:
        stop.set()
        for thread in threads:
            thread.join()


@pytest.mark.slow
def test_a_long_profile_drops_events_and_still_counts_them():
    with pool_of(1), wp.profile("/dev/null") as summary:
        wp.parallel_for(2_500_000, max, grain=1)
    assert 500_000 <= summary.dropped_events < 1_500_000


def test_the_variable_profiles_each_process_that_does_parallel_work(path):
    child = run_child(
        """
        import os, subprocess, sys
        import weavepy as wp

        def parent(start, stop):
            pass

        wp.parallel_for(2, parent)
        for work in ("pass", "weavepy.parallel_for(2, max)"):
            subprocess.run([sys.executable, "-c", f"import weavepy; {work}"], check=True)
        if os.fork() == 0:
            wp.parallel_for(2, min)
            sys.exit()
        os.wait()
        print(os.getpid())
        """,
        env={"WEAVEPY_PROFILE": path},
    )
    own = path.with_name(f"run.{int(child.stdout)}.json")
    assert set(path.parent.iterdir()) == {path, own}
    assert events_in(path, "loop", "max") and events_in(own, "loop", "parent")
    assert child.stderr.count("upper bound on the speed-up") == 2 and str(own) in child.stderr


def test_openmp_regions_are_named_after_their_symbols(path):
    (path.parent / "program.c").write_text("""
        #include <unistd.h>
        void relax(void) {
        #pragma omp parallel num_threads(2)
            usleep(2000);
        }
        int main(void) { relax(); }
    """)
    run_command(["cc", "-fopenmp", "program.c", "-o", "program"], cwd=path.parent)
    run_command(
        [sys.executable, "-m", "weavepy", "run", "--profile", path, path.parent / "program"]
    )
    regions = events_in(path, "openmp", "relax._omp_fn.0")
    assert sum(seconds(regions)) >= 2 * 0.002
