"""The process in which one contender runs. `process.py` is the other end of its pipes."""

import ctypes
import gc
import os
import signal
import sys
from multiprocessing.connection import Connection

from weavepy.bench import catalog, timing
from weavepy.bench.checking import Arrays, as_arrays
from weavepy.bench.errors import Unavailable, describe
from weavepy.bench.program import Program
from weavepy.bench.workload import Call, Size, contenders_of, make_inputs

_PR_SET_PDEATHSIG = 1


class Session:
    """The requests that a worker answers. It holds one prepared case at a time."""

    _call: Call

    def prepare(
        self, source: str, name: str, size: Size, contender_name: str
    ) -> tuple[Arrays, float | None, int | None]:
        """Sets a case up, and gives the result, time and memory of its first call."""
        workload = catalog.load(source)[name]
        contender = contenders_of(workload)[contender_name]
        self._call = contender.prepare(*make_inputs(workload, size))
        if not callable(self._call):
            raise TypeError(f"prepare must return a function, not {type(self._call).__name__}")
        if isinstance(self._call, Program):
            return as_arrays(self._call()), None, None
        result, seconds, peak = timing.observe(self._call)
        return [] if contender.role == "yardstick" else as_arrays(result), seconds, peak

    def sample(self, seconds: float) -> list[float]:
        if isinstance(self._call, Program):
            return self._call.sample(seconds)
        return timing.sample(self._call, seconds)

    def peak_bytes(self) -> int | None:
        return None if isinstance(self._call, Program) else timing.observe(self._call)[2]

    def idle_cpu(self) -> float:
        return timing.idle_cpu(self._call)

    def release(self) -> None:
        vars(self).clear()
        gc.collect(1)


def main() -> None:
    if sys.platform == "linux":
        # A paused worker cannot notice that its pipe has closed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    requests, replies = Connection(os.dup(0), writable=False), Connection(os.dup(1), readable=False)
    # A workload that prints or reads must not disturb the protocol.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    session = Session()
    while True:
        try:
            method, arguments = requests.recv()
        except EOFError:
            return
        try:
            replies.send(("ok", getattr(session, method)(*arguments)))
        except (Unavailable, ModuleNotFoundError) as error:
            replies.send(("missing", str(error)))
        except Exception as error:
            replies.send(("failed", describe(error)))


if __name__ == "__main__":
    main()
