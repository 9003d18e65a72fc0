"""Starts, pauses and talks to the process of one contender."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from weavepy.bench.results import Status
from weavepy.bench.workload import Contender

_THREAD_VARIABLES = [
    "WEAVEPY_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMEXPR_MAX_THREADS",
    "PJRT_NPROC",  # JAX
]
# numba would take TBB wherever that is installed, whose short loops take many times as long.
_BEST_SETTINGS = {"NUMBA_THREADING_LAYER_PRIORITY": "omp workqueue tbb"}
# Runs the worker from this copy of weavepy, whatever the current folder holds.
_START_WORKER = "import sys; sys.path[:] = sys.argv[1:]; import weavepy.bench.worker as w; w.main()"


class Withdrawn(Exception):
    """A contender cannot go on with this case."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status: Status = status


class Worker:
    """A contender's process. Between requests it is stopped, so its idle threads cannot spin."""

    def __init__(self, contender: Contender, threads: int, env: Mapping[str, str]) -> None:
        limits = dict.fromkeys(_THREAD_VARIABLES, str(threads))
        search_path = [str(Path(folder).absolute()) for folder in sys.path]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by close)
        try:
            self._process = subprocess.Popen(
                [*contender.launcher, sys.executable, "-c", _START_WORKER, *search_path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env={**_BEST_SETTINGS, **env, **os.environ, **limits, **dict(contender.env)},
                process_group=0,
            )
        except OSError as error:
            self._log.close()
            raise Withdrawn("failed", f"cannot start its process: {error}") from error
        assert self._process.stdin is not None and self._process.stdout is not None
        with self._process.stdin as stdin, self._process.stdout as stdout:
            self._requests = Connection(os.dup(stdin.fileno()), readable=False)
            self._replies = Connection(os.dup(stdout.fileno()), writable=False)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def alive(self) -> bool:
        return not self._log.closed

    def send(self, method: str, *arguments: object) -> None:
        """Asks for a method of `worker.Session`. If the process is dead, `receive` says so."""
        with contextlib.suppress(BrokenPipeError):
            self._requests.send((method, arguments))
        self._signal(signal.SIGCONT)

    def receive(self, timeout: float) -> Any:
        if not self._replies.poll(timeout):
            self.close()
            raise Withdrawn("failed", f"no answer in {timeout:g} s")
        try:
            status, value = self._replies.recv()
        except (EOFError, OSError):
            raise Withdrawn("failed", self._cause_of_death()) from None
        self._signal(signal.SIGSTOP)
        if status != "ok":
            raise Withdrawn(status, value)
        return value

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self._process.wait()
        for handle in (self._requests, self._replies, self._log):
            handle.close()

    def _signal(self, number: int) -> None:
        # Once the process is reaped, its number may belong to another.
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def _cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 300))
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        self.close()
        status = self._process.returncode
        cause = f"exit status {status}" if status >= 0 else signal.strsignal(-status)
        return ": ".join([f"its process ended ({cause})", *last_words])
