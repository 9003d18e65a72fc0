"""Compares many generated programs that write with NumPy, on several processes: `make fuzz`.

Every other batch runs with the planner's thresholds lowered. The same count and seed give the same
programs, on any number of processes.
"""

import argparse
import collections
import contextlib
import faulthandler
import gc
import hashlib
import itertools
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import hypothesis
from programs import Outcome
from support.thresholds import lowered_thresholds
from write_programs import write_programs

from weavepy.compiler.llvm import jit

BATCH = 500
MOST_SHRUNK = 3
SECONDS_FOR_A_PROGRAM = 120
DIFFERED = "differed from NumPy, or were refused without a documented reason"


def search(seed, batch, size, test):
    """Calls `test` on each program of a batch. If it raises, Hypothesis shrinks that program."""
    settings = hypothesis.settings(
        max_examples=size,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )

    @hypothesis.seed(f"{seed} {batch}")
    @settings
    @hypothesis.given(write_programs())
    def run(program):
        test(program)

    with lowered_thresholds() if batch % 2 else contextlib.nullcontext():
        run()


def digest(program):
    return hashlib.blake2b(repr(program).encode(), digest_size=12).digest()


def start_worker():
    faulthandler.enable()
    # Linking a kernel again from the disk takes a good part of what a small program takes in all.
    jit.MAX_CACHED_KERNELS = 8192
    gc.set_threshold(50_000)


def run_batch(seed, batch, size, folder):
    """The outcome of each distinct program, by digest, and the CPU time taken."""
    outcomes, start = {}, time.process_time()
    running = Path(folder, f"{batch}.py")

    def record(program):
        if (key := digest(program)) in outcomes:
            return
        running.write_text(f"# batch {batch}{program!r}")
        faulthandler.dump_traceback_later(SECONDS_FOR_A_PROGRAM, exit=True)
        try:
            outcomes[key] = program.check().value
        except Exception:
            outcomes[key] = DIFFERED

    search(seed, batch, size, record)
    faulthandler.cancel_dump_traceback_later()
    running.unlink(missing_ok=True)
    return outcomes, time.process_time() - start


def shrunk(seed, batch, size, outcomes):
    """A report of the batch's first failure, made as small as Hypothesis can."""

    def check(program):
        if outcomes.get(digest(program), DIFFERED) == DIFFERED:
            program.check()

    try:
        search(seed, batch, size, check)
    except Exception as error:
        return "\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
    return "It did not fail again."


def run(count, seed, processes, folder):
    """Prints the totals, and returns whether any program differed."""
    size, numbers = min(count, BATCH), itertools.count()
    seen, seconds, reports = {}, 0, 0
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(processes, context, start_worker) as pool:
        pending = collections.deque()
        while len(seen) < count:
            wanted = min(2 * processes, -((len(seen) - count) // size))
            for batch in itertools.islice(numbers, max(wanted - len(pending), 0)):
                pending.append((batch, pool.submit(run_batch, seed, batch, size, folder)))
            batch, future = pending.popleft()
            outcomes, taken = future.result()
            # A program that comes up twice may differ at only one setting of the thresholds.
            seen |= {key: x for key, x in outcomes.items() if seen.get(key) != DIFFERED}
            seconds += taken
            if DIFFERED in outcomes.values() and reports < MOST_SHRUNK:
                reports += 1
                report = pool.submit(shrunk, seed, batch, size, outcomes).result()
                thresholds = "lowered" if batch % 2 else "normal"
                print(f"\nBatch {batch}, with {thresholds} thresholds:\n{report}\n")
            totals = collections.Counter(seen.values())
            print(f"{len(seen):,} ran, {totals[DIFFERED]:,} differed", flush=True)
    print(f"\n{len(seen):,} distinct programs, {1000 * seconds / len(seen):.1f} ms of CPU each:")
    for outcome in (*(outcome.value for outcome in Outcome), DIFFERED):
        print(f"{totals[outcome]:>9,} {outcome}")
    return totals[DIFFERED] > 0


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=positive, default=100_000, help="distinct programs to run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=positive, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="weavepy-fuzz-") as folder:
        os.environ.setdefault("WEAVEPY_CACHE_DIR", os.path.join(folder, "kernels"))
        try:
            return run(options.count, options.seed, options.processes, folder)
        except BrokenProcessPool:
            scripts = (path.read_text() for path in Path(folder).glob("*.py"))
            return "\n".join(["A process crashed or hung, on one of these programs:", *scripts])


if __name__ == "__main__":
    sys.exit(main())
