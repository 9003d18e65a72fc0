"""`wp.profile`. csrc/scheduler/profile.c records, and trace.c writes the file."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from weavepy.runtime.native import ffi, lib


@dataclasses.dataclass
class Profile:
    """The summary of a trace, filled in when its block ends. Times are in seconds."""

    threads: int = 0
    wall: float = 0.0
    work: float = 0.0
    critical_path: float = 0.0
    utilisation: float = 0.0
    speedup_bound_16: float = 1.0
    speedup_bound_64: float = 1.0
    dropped_events: int = 0
    _text: str = dataclasses.field(default="still recording", repr=False)

    def __str__(self) -> str:
        return self._text

    def _fill(self, summary: Any) -> None:
        self.threads, self.dropped_events = summary.threads, summary.dropped_events
        self.wall, self.work = summary.wall_ns / 1e9, summary.work_ns / 1e9
        self.critical_path, self.utilisation = summary.path_ns / 1e9, summary.utilisation
        self.speedup_bound_16, self.speedup_bound_64 = summary.bound_16, summary.bound_64
        text = ffi.new("char[]", lib.WEAVE_SUMMARY_BYTES)
        lib.weave_private_describe_profile(summary, text)
        self._text = ffi.string(text).decode()


@contextlib.contextmanager
def profile(path: str | bytes | os.PathLike[str] | os.PathLike[bytes]) -> Iterator[Profile]:
    """Records what every thread of the pool does, and writes a Chrome trace to `path`.

    The trace is written even if the block raises. `with wp.profile(path) as summary` also gives
    the work, the critical path, the utilisation and a bound on the speed-up.
    """
    target = os.path.abspath(path)  # the block may change the working directory
    if lib.weave_profiling():
        raise RuntimeError(_BUSY)
    open(target, "a").close()  # a bad path fails now, and not after the work
    status = lib.weave_private_profile_start()
    if status:
        raise MemoryError() if status == lib.WEAVE_NO_MEMORY else RuntimeError(_BUSY)
    process, result = os.getpid(), Profile()
    try:
        yield result
    finally:
        if os.getpid() == process:  # a forked child records nothing
            summary = ffi.new("weave_summary *")
            error = lib.weave_private_profile_stop(os.fsencode(target), summary)
            result._fill(summary)
            if error:
                raise OSError(error, os.strerror(error), target)


_BUSY = "a profile is being recorded already, by wp.profile or through WEAVEPY_PROFILE"
