"""The c-* workloads of `weavepy bench`: one program for each runtime, built on first use."""

import fcntl
import shutil
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from weavepy.bench import Workload
from weavepy.bench.errors import Unavailable
from weavepy.bench.program import Program
from weavepy.bench.workload import Role, Size

FOLDER = Path(__file__).resolve().parent
OUT = FOLDER.parents[1] / "build" / "benchmarks-c"
KI, MI = 1 << 10, 1 << 20

WITH_TASKS = ["serial", "weavepy", "libgomp", "libomp", "onetbb"]
WITH_LOOPS = [*WITH_TASKS, "pthreadpool"]
# Left to themselves, these two spin through any pause that a benchmark can afford.
SLEEP_AT_ONCE = {"libgomp": {"OMP_WAIT_POLICY": "passive"}, "libomp": {"KMP_BLOCKTIME": "0"}}


def built_program(runtime: str, job: str, size: Size, folder: Path = FOLDER) -> Program:
    if not shutil.which("make"):
        raise Unavailable("make is not installed")
    OUT.mkdir(parents=True, exist_ok=True)
    with (OUT / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two copies prepare at once under --contend
        command = ["make", "--silent", "-C", str(folder), f"OUT={OUT}", str(OUT / runtime)]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        error = RuntimeError if runtime in ("weavepy", "inline_fork") else Unavailable
        raise error(f"cannot build it: {' '.join(done.stderr.splitlines()[:2])}")
    return Program(OUT / runtime, job, size)


def declare(
    name: str, description: str, sizes: Sequence[int], max_size: int, runtimes: Sequence[str]
) -> Workload:
    """In "fork-JOB" the peers run JOB as ever, and weavepy runs it with its inline fork."""
    job = name.removeprefix("fork-")
    workload = Workload(
        f"c-{name}",
        sizes=sizes,
        inputs=lambda size, rng: (size,),
        description=description,
        max_size=max_size,
    )
    for runtime in runtimes:
        env = SLEEP_AT_ONCE.get(runtime) if job == "asleep" else None
        # Fibonacci does no work, so it measures only the cost of a task, and serial code has none.
        role: Role | None = "yardstick" if (job, runtime) == ("fib", "serial") else None
        program = "inline_fork" if runtime == "weavepy" and job != name else runtime
        workload.add(runtime, role=role, prepare=partial(built_program, program, job), env=env)
    return workload


WORKLOADS = [
    declare(
        "loop",
        "x[i] = x[i] * 0.5f + y[i] in C, back to back",
        [96, KI, 4 * KI, 16 * KI, 32 * KI, 64 * KI, 128 * KI, 256 * KI, MI, 4 * MI, 16 * MI],
        256 * MI,
        WITH_LOOPS,
    ),
    declare(
        "asleep",
        "the same loop, after 1 ms of serial work in which the workers fall asleep",
        [16 * KI, 128 * KI, MI, 4 * MI],
        256 * MI,
        WITH_LOOPS,
    ),
    declare("skewed", "90% of the work in the first 5% of indices", [16 * KI], 4 * MI, WITH_LOOPS),
    declare("fib", "Fibonacci with a task for each call and no cut-off", [30], 36, WITH_TASKS),
    declare("queens", "N-queens with a task for each placement", [11], 14, WITH_TASKS),
    declare("tree", "an unbalanced random tree, a task a node", [128 * KI], 16 * MI, WITH_TASKS),
    declare("scope", "a binary tree of tasks with one wait", [128 * KI], 16 * MI, WITH_TASKS),
    declare("fork-fib", "Fibonacci with an inline fork for each call", [32], 36, WITH_TASKS),
    declare("fork-queens", "N-queens with an inline fork a placement", [11], 14, WITH_TASKS),
]
