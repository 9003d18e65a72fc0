"""How many threads there are, and what each of them inherits."""

import ctypes
import os
import platform
import re
import sys
import threading

import numpy as np
import pytest
from runtime_rig import PATIENCE, on_both_threads, pool_of
from support import ROOT, run_child, run_command
from support.strict import fuse

import weavepy as wp

UNSET = {"WEAVEPY_NUM_THREADS": None, "OMP_NUM_THREADS": None}
SHOW_COUNT = """
    import weavepy as wp
    from weavepy.runtime.limits import thread_count_reason
    assert wp.parallel_reduce(9, lambda start, stop: stop - start, int.__add__) == 9
    print(wp.get_num_threads(), thread_count_reason())
"""


def preloadable(folder, source):
    (folder / "shim.c").write_text(source)
    run_command(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", "shim.c", "-o", "shim.so"], cwd=folder)
    return folder / "shim.so"


# ---- The default count ----


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"OMP_NUM_THREADS": "4,2"}, "4 OMP_NUM_THREADS=4"),
        ({"OMP_NUM_THREADS": " 3 "}, "3 OMP_NUM_THREADS=3"),
        ({"OMP_NUM_THREADS": "3", "WEAVEPY_NUM_THREADS": "5"}, "5 WEAVEPY_NUM_THREADS=5"),
        ({"OMP_NUM_THREADS": ""}, "affinity mask"),
    ],
)
def test_the_count_comes_from_the_environment(variables, expected):
    child = run_child(SHOW_COUNT, env=UNSET | variables)
    assert expected in child.stdout and not child.stderr


@pytest.mark.parametrize("value", ["0", "many", "-2", "2x"])
def test_a_bad_count_warns_once_and_is_ignored(value):
    child = run_child(SHOW_COUNT, env=UNSET | {"OMP_NUM_THREADS": value})
    assert "affinity mask" in child.stdout
    assert child.stderr.count(f"RuntimeWarning: weavepy: ignoring OMP_NUM_THREADS='{value}'") == 1


@pytest.fixture(scope="module")
def pretend_machine(tmp_path_factory):
    """Shows a process eight CPUs, and the control groups in $PRETEND_ROOT."""
    return preloadable(
        tmp_path_factory.mktemp("machine"),
        """
        #include <dlfcn.h>
        #include <sched.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set) {
            memset(set, 0, size);
            *(unsigned char *)set = 0xff;
            return 0;
        }
        FILE *fopen(const char *path, const char *mode) {
            char moved[4096];
            if (!strcmp(path, "/proc/self/cgroup") || !strcmp(path, "/proc/self/mountinfo")) {
                snprintf(moved, sizeof moved, "%s%s", getenv("PRETEND_ROOT"), strrchr(path, '/'));
                path = moved;
            }
            return ((FILE * (*)(const char *, const char *)) dlsym(RTLD_NEXT, "fopen"))(path, mode);
        }
        """,
    )


def pretend_groups(root, version, parent, own):
    mount = root / "groups"
    (mount / "parent" / "own").mkdir(parents=True)
    for folder, quota in ((mount / "parent", parent), (mount / "parent" / "own", own)):
        if version == 2:
            (folder / "cpu.max").write_text(f"{quota or 'max'} 100000\n")
        else:
            (folder / "cpu.cfs_quota_us").write_text(f"{quota or -1}\n")
            (folder / "cpu.cfs_period_us").write_text("100000\n")
    controllers, kind = ("", "cgroup2 none rw") if version == 2 else ("cpu", "cgroup none rw,cpu")
    (root / "cgroup").write_text(f"0:{controllers}:/parent/own\n")
    (root / "mountinfo").write_text(f"30 20 0:26 / {mount} rw - {kind}\n")


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("parent", "own", "expected"),
    [
        (None, 50_000, "1 a cgroup quota of 0.5 CPUs"),
        (None, 150_000, "2 a cgroup quota of 1.5 CPUs"),
        (250_000, 600_000, "3 a cgroup quota of 2.5 CPUs"),
        (None, None, "8 8 CPUs in the affinity mask"),
        (None, "garbage", "8 8 CPUs in the affinity mask"),
    ],
)
def test_the_count_follows_the_cgroup_quota(
    version, parent, own, expected, pretend_machine, tmp_path
):
    pretend_groups(tmp_path, version, parent, own)
    variables = UNSET | {"LD_PRELOAD": pretend_machine, "PRETEND_ROOT": tmp_path}
    assert run_child(SHOW_COUNT, env=variables).stdout.startswith(expected)


def test_info_says_that_a_narrow_affinity_is_the_reason():
    one_cpu = ["taskset", "-c", min(os.sched_getaffinity(0))]
    shown = run_command([*one_cpu, sys.executable, "-m", "weavepy", "info"], env=UNSET, cwd=ROOT)
    assert re.search(r"threads +1 \(1 CPU in the affinity mask\)", shown.stdout)


# ---- Changing it ----


@pytest.mark.parametrize("function", [wp.set_num_threads, wp.threads])
@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (1025, ValueError), (2.0, TypeError), (True, TypeError)]
)
def test_a_bad_count_is_refused(function, count, error):
    with pytest.raises(error, match="a thread count must be"):
        function(count)


def test_caps_belong_to_their_threads_whatever_the_order_of_leaving():
    seen, step = {}, threading.Barrier(3)

    def capped(cap, steps_inside):
        with wp.threads(cap):
            for _ in range(steps_inside):
                step.wait(PATIENCE)
            inside = wp.get_num_threads()
        for _ in range(3 - steps_inside):
            step.wait(PATIENCE)
        seen[cap] = inside, wp.get_num_threads()

    with pool_of(4):
        threads = [threading.Thread(target=capped, args=case) for case in [(1, 2), (2, 3)]]
        for thread in threads:
            thread.start()
        for _ in range(3):
            step.wait(PATIENCE)
            assert wp.get_num_threads() == 4
        for thread in threads:
            thread.join()
    assert seen == {1: (1, 4), 2: (2, 4)}


def test_a_cap_only_lowers_and_holds_for_nested_work():
    threads = set()

    def inner(start, stop):
        threads.add(threading.get_ident())
        threading.Event().wait(0.002)

    with pool_of(8), wp.threads(2), wp.threads(5):
        assert on_both_threads(wp.get_num_threads) == [2, 2]
        wp.parallel_for(6, lambda *_: wp.parallel_for(6, inner, grain=1), grain=1)
    assert len(threads) <= 2


@pytest.mark.parametrize("workers", [0, 1])
def test_threads_that_cannot_start_cost_only_speed(workers, tmp_path):
    shim = preloadable(
        tmp_path,
        """
        #include <dlfcn.h>
        #include <errno.h>
        int allowed = -1;
        int pthread_create(void *thread, void *attributes, void *function, void *argument) {
            if (allowed == 0)
                return EAGAIN;
            allowed -= allowed > 0;
            int (*real)(void *, void *, void *, void *) = dlsym(RTLD_NEXT, "pthread_create");
            return real(thread, attributes, function, argument);
        }
        """,
    )
    child = run_child(
        f"""
        import ctypes, time
        import numpy as np
        import weavepy as wp
        ctypes.c_int.in_dll(ctypes.CDLL(None), "allowed").value = {workers}

        def fibonacci(n):
            return n if n < 2 else wp.spawn(fibonacci, n - 1).result() + fibonacci(n - 2)

        assert wp.spawn(fibonacci, 10).result() == 55
        slow = lambda start, stop: time.sleep(0.001) or start
        assert wp.parallel_reduce(40, slow, int.__add__, grain=1) == 780
        assert wp.fuse(lambda x: (x * 2).sum(), strict=True)(np.ones(2**20)) == 2**21
        gate = wp.Event()
        with wp.scope():
            last = wp.spawn(int, "7", after=[gate])
            wp.spawn(gate.set)
        assert last.result() == 7
        crowd = wp.Event()
        waiters = [wp.spawn(crowd.wait) for _ in range(400)]
        time.sleep(0.05)
        crowd.set()
        assert all(waiter.result() for waiter in waiters)
        wp.spawn(print, "at exit")
        """,
        env={"LD_PRELOAD": shim, "WEAVEPY_NUM_THREADS": 8},
    )
    assert child.stdout == "at exit\n"
    assert child.stderr.count("RuntimeWarning: weavepy: could not start a worker") == 1


# ---- One bounded pool ----

COUNT_WORKERS = """
    import pathlib, threading
    import weavepy as wp

    def workers():
        names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
        return sum(name.startswith("weave-") and name[6].isdigit() for name in names)
"""


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_loops_nested_three_deep_need_no_more_threads(threads):
    code = """
    seen = []

    def nest(start, stop, *outer):
        for index in range(start, stop):
            if len(outer) < 2:
                wp.parallel_for(7, nest, *outer, index, grain=1)
            else:
                seen.append((*outer, index))
                threading.Event().wait(1e-4)

    wp.parallel_for(7, nest, grain=1)
    assert len(seen) == len(set(seen)) == 7**3
    print(workers())
    """
    child = run_child(COUNT_WORKERS + code, env={"WEAVEPY_NUM_THREADS": threads})
    assert int(child.stdout) <= threads - (threads == 1)


def test_sixteen_threads_share_the_pool_and_one_fused_function():
    code = """
    import concurrent.futures
    import numpy as np

    @wp.fuse(strict=True)
    def centred(x):
        return np.cumsum(x - x.min(axis=1, keepdims=True), axis=1)

    def work(seed):
        x = np.random.default_rng(seed).integers(0, 99, (64, 2000))
        expected = np.cumsum(x - x.min(axis=1, keepdims=True), axis=1)
        start.wait()
        for _ in range(10):
            assert (centred(x) == expected).all()
            assert wp.parallel_reduce(64, lambda a, b: x[a:b].sum(), np.add, grain=5) == x.sum()

    start = threading.Barrier(16)
    with concurrent.futures.ThreadPoolExecutor(16) as callers:
        list(callers.map(work, range(16)))
        print(workers())
    """
    child = run_child(COUNT_WORKERS + code, env={"WEAVEPY_NUM_THREADS": 4})
    assert 1 <= int(child.stdout) <= 3


# ---- The floating-point mode ----


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sets MXCSR")
def test_work_follows_the_callers_flush_to_zero(tmp_path, two_threads):
    source = """
        void flush(int on) {
            __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~0x8040) | (on ? 0x8040 : 0));
        }
    """
    library = preloadable(tmp_path, source)
    flush = ctypes.CDLL(library).flush
    tiny, halve = np.full(2**21, 2.0**-126, np.float32), fuse(lambda x: x * 0.5)

    def flushes():
        return bool(tiny[0] * np.float32(0.5) == 0)

    try:
        for on in (True, False):
            flush(on)
            with np.errstate(under="ignore"):
                assert on_both_threads(flushes) == [on, on]
                assert wp.spawn(flushes).result() == on
                for _ in range(5):
                    assert np.count_nonzero(halve(tiny).view(np.int32)) == (0 if on else tiny.size)
                assert flushes() == on
    finally:
        flush(False)
    run_child(
        f"""
        import ctypes, sys
        import numpy as np
        for on in (True, False):
            ctypes.CDLL({str(library)!r}).flush(on)
            import weavepy as wp
            wp.fuse(lambda x: np.exp(x) + on, strict=True)(np.ones(99))
            assert (sys.float_info.min / 2 == 0) == on
        """
    )
