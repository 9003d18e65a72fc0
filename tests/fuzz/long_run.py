"""Compares many generated programs with NumPy, on several processes: `make fuzz`.

About half run with the planner's thresholds lowered. The same count and seed give the same
programs, on any number of processes. The first failure of each kind is shrunk, and printed as a
script.
"""

import argparse
import collections
import contextlib
import faulthandler
import functools
import gc
import hashlib
import itertools
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from compiling import keep_more_kernels, unoptimised
from compute_programs import compute_programs
from hypothesis import strategies as st
from programs import Outcome
from searching import search
from write_programs import write_programs

PROGRAMS = {"write": write_programs, "compute": compute_programs}
BATCH_SIZE = 500
MOST_SHRUNK = 8
SECONDS_FOR_A_PROGRAM = 120


@functools.cache
def strategy(name, statements):
    return PROGRAMS[name](st.booleans(), longest=statements)


def digest(program):
    """The thresholds do not make a program another one."""
    text = repr((program.memory, program.setup, program.body))
    return hashlib.blake2b(text.encode(), digest_size=12).digest()


def kind_of(error):
    """Failures of one kind probably have one cause."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    if isinstance(error, AssertionError) and "numpy" in Path(frame.filename).parts:
        return "had wrong values"
    return f"failed with {type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"


def start_worker():
    faulthandler.enable()
    keep_more_kernels()
    gc.set_threshold(50_000)


def search_at(options, number, test):
    """Calls `test` on one program, and shrinks it if that raises.

    If a program kills or hangs the process, its script is left in the run's folder.
    """
    running = Path(options.folder, f"{os.getpid()}.py")

    def watched(program):
        running.write_text(f"# program {number}{program!r}")
        faulthandler.dump_traceback_later(SECONDS_FOR_A_PROGRAM, exit=True)
        try:
            test(program)
        finally:
            faulthandler.cancel_dump_traceback_later()
            running.unlink()

    with unoptimised() if number % options.optimise_every else contextlib.nullcontext():
        search(
            strategy(options.programs, options.statements), [f"{options.seed} {number}"], watched
        )


def run_batch(options, numbers):
    """Each program's digest, number, and `Outcome` or kind of failure; and the CPU time taken."""
    records, start = [], time.process_time()

    def record(number, program):
        try:
            outcome = program.check()
        except Exception as error:
            outcome = kind_of(error)
        records.append((digest(program), number, outcome))

    for number in numbers:
        search_at(options, number, functools.partial(record, number))
    return records, time.process_time() - start


def shrunk(options, number, kind):
    """A report of a failure, made as small as Hypothesis can without changing its kind."""
    failures = []

    def check(program):
        try:
            program.check()
        except Exception as error:
            if kind_of(error) == kind:
                failures.append((program, str(error)))
                raise

    with contextlib.suppress(Exception):
        search_at(options, number, check)
    if not failures:
        return f"Program {number} {kind}, but not when it ran again."
    program, message = failures[-1]
    return f"Program {number} {kind}. Shrunk, it is:\n{program!r}\n{message}\n"


def progress(totals):
    counts = [f"{totals[outcome]:,} {outcome.name.lower()}" for outcome in Outcome]
    failed = totals.total() - sum(totals[outcome] for outcome in Outcome)
    return f"{totals.total():,} ran: {', '.join(counts)}, {failed:,} differed"


def run(options):
    """Prints the totals, and returns whether any program differed."""
    numbers = itertools.count()
    seen, kinds, seconds = {}, set(), 0
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.processes, context, start_worker) as pool:
        pending, reports = collections.deque(), collections.deque()
        while len(seen) < options.count:
            left = options.count - len(seen) - sum(size for size, _ in pending)
            if left and len(pending) < 3 * options.processes:
                batch = list(itertools.islice(numbers, min(left, BATCH_SIZE)))
                pending.append((len(batch), pool.submit(run_batch, options, batch)))
                continue
            records, taken = pending.popleft()[1].result()
            seconds += taken
            for key, number, outcome in records:
                # A program that comes up twice may differ at only one setting of the thresholds.
                if not isinstance(seen.get(key), str):
                    seen[key] = outcome
                if isinstance(outcome, str) and outcome not in kinds:
                    kinds.add(outcome)
                    if len(kinds) <= MOST_SHRUNK:
                        reports.append(pool.submit(shrunk, options, number, outcome))
            totals = collections.Counter(seen.values())
            print(progress(totals), flush=True)
            while reports and (reports[0].done() or len(seen) >= options.count):
                print(f"\n{reports.popleft().result()}", flush=True)
    print(f"\n{len(seen):,} distinct programs, {1000 * seconds / len(seen):.1f} ms of CPU each:")
    for outcome in Outcome:
        print(f"{totals[outcome]:>9,} {outcome.value}")
    for kind in sorted(kinds):
        print(f"{totals[kind]:>9,} {kind}")
    return bool(kinds)


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=positive, default=100_000, help="distinct programs to run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--programs", choices=PROGRAMS, default="write", help="what they mostly do")
    parser.add_argument("--statements", type=positive, default=12, help="the most in one run")
    parser.add_argument("--processes", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--optimise-every",
        type=positive,
        default=10,
        metavar="N",
        help="one program in N gets LLVM's usual optimisation level, and the others level 0",
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="weavepy-fuzz-") as folder:
        options.folder = folder
        os.environ.setdefault("WEAVEPY_VERIFY", "1")
        os.environ.setdefault("WEAVEPY_CACHE_DIR", os.path.join(folder, "kernels"))
        try:
            return run(options)
        except BrokenProcessPool:
            scripts = (path.read_text() for path in Path(folder).glob("*.py"))
            return "\n".join(["A process crashed or hung, on one of these programs:", *scripts])


if __name__ == "__main__":
    sys.exit(main())
