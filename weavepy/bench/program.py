"""Contenders that are programs, and time themselves.

`PROGRAM WORKLOAD SIZE THREADS SECONDS` warms up, measures for about SECONDS, and prints one line:
`{"seconds": [time per call, ...], "check": a number on which all contenders agree}`.
It exits with status 3 if it cannot do that workload.
"""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weavepy.bench.errors import Unavailable
from weavepy.bench.workload import Size

_UNSUPPORTED = 3


@dataclass(frozen=True)
class Program:
    """What a contender's `prepare` returns in place of a Python function."""

    executable: Path
    workload: str
    size: Size

    def __call__(self) -> Any:
        return self._run(0.001)["check"]

    def sample(self, seconds: float) -> list[float]:
        return [float(value) for value in self._run(seconds)["seconds"]]

    def _run(self, seconds: float) -> Any:
        name = self.executable.name
        if not self.executable.exists():
            raise Unavailable(f"{name} was not built: its library is not installed")
        threads = os.environ.get("OMP_NUM_THREADS") or os.cpu_count()
        words = [self.executable, self.workload, self.size, threads, seconds]
        done = subprocess.run([str(word) for word in words], capture_output=True, text=True)
        if done.returncode == _UNSUPPORTED:
            raise Unavailable(f"{name} has no way to do this")
        if done.returncode != 0:
            raise RuntimeError(f"{name} exited with {done.returncode}: {done.stderr.strip()}")
        return json.loads(done.stdout)
