"""Measures calls in this process: time, memory and idle CPU."""

import contextlib
import ctypes
import gc
import os
import re
import time
from collections.abc import Callable
from itertools import repeat
from pathlib import Path
from typing import Any

from weavepy.bench.workload import Call

# Shorter calls are timed in batches, so that reading the clock is under 1% of a sample.
_SHORTEST_SAMPLE = 20e-6
# Longer calls gain nothing from a warm-up: they outlast cold caches and sleeping workers.
_LONGEST_WARMED_CALL = 0.1
_WARM_UP_SHARE = 0.25
# Where /proc/PID/stat gives a thread's CPU, counting from the field after its state.
_STAT_PROCESSOR = 35
_IDLE_SETTLING, _IDLE_WINDOW = 0.3, 0.5


def sample(call: Call, seconds: float) -> list[float]:
    """Warms up, then gives the time per call of back-to-back batches for about `seconds`."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        spread_running_threads()
        quickest = _time_batch(call, 1)
        if quickest > max(seconds, _LONGEST_WARMED_CALL):
            return [quickest]
        spread_running_threads()
        warm = time.perf_counter() + seconds * _WARM_UP_SHARE
        while time.perf_counter() < warm:
            quickest = min(quickest, _time_batch(call, 1))
        batch = max(1, round(_SHORTEST_SAMPLE / max(quickest, 1e-8)))
        end = time.perf_counter() + seconds
        samples = [_time_batch(call, batch)]
        while time.perf_counter() < end:
            samples.append(_time_batch(call, batch))
        return samples
    finally:
        if collecting:
            gc.enable()


def spread_running_threads() -> None:
    """Moves threads that share a CPU to unused ones, and leaves their affinity as it was.

    Linux often resumes all the threads of a stopped process on one CPU, and can take longer than
    a turn to part them. A runtime that spins at its barriers would then look ten times too slow.
    """
    running: dict[int, int] = {}
    for task in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):
            state, *fields = (task / "stat").read_text().rpartition(")")[2].split()
            if state == "R":
                running[int(task.name)] = int(fields[_STAT_PROCESSOR])
    kept: set[int] = set()
    for thread, cpu in running.items():
        with contextlib.suppress(OSError):
            allowed = os.sched_getaffinity(thread)
            if cpu in kept and (unused := allowed - kept - set(running.values())):
                cpu = min(unused)
                os.sched_setaffinity(thread, {cpu})
                os.sched_setaffinity(thread, allowed)
        kept.add(cpu)


def _time_batch(call: Call, count: int) -> float:
    calls = repeat(None, count)
    start = time.perf_counter()
    for _ in calls:
        call()
    return (time.perf_counter() - start) / count


def observe(call: Call) -> tuple[Any, float, int | None]:
    """One call's result, its time, and the most memory that it added to the process."""
    peak = _watch_memory()
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start, peak()


def _watch_memory() -> Callable[[], int | None]:
    """Uses the kernel's high-water mark, which sees every allocator. Linux only."""
    libc = ctypes.CDLL(None)
    # Freed memory that malloc still holds would serve a temporary unseen.
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")
        before = _memory_status()
    except OSError:
        return lambda: None

    def peak() -> int:
        after = _memory_status()
        libraries = max(0, after.get("RssFile", 0) - before.get("RssFile", 0))
        return max(0, after["VmHWM"] - before["VmRSS"] - libraries)

    return peak


def _memory_status() -> dict[str, int]:
    status = Path("/proc/self/status").read_text()
    return {key: int(kib) * 1024 for key, kib in re.findall(r"(\w+):\s+(\d+) kB", status)}


def idle_cpu(call: Call) -> float:
    """The share of one CPU that the process uses while it sleeps, shortly after a call."""
    call()
    time.sleep(_IDLE_SETTLING)
    cpu, wall = time.process_time(), time.perf_counter()
    time.sleep(_IDLE_WINDOW)
    return (time.process_time() - cpu) / (time.perf_counter() - wall)
