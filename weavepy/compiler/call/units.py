"""Decides whether products may run on the CPU's unit for bfloat16.

AMX's kernel depends on more than the CPU's own word: on the system, on any hypervisor, and on LLVM.
So it is first tried in another process, where a crash does no harm, and the verdict is cached.
"""

import functools
import os
import sys
import warnings

from weavepy.compiler.llvm import disk_cache, library
from weavepy.compiler.llvm.target import DotUnit, Target, dot_unit

_TRIAL = "from weavepy.compiler.call.unit_trial import check; check({!r})"
_TRIAL_SECONDS = 120


@functools.cache
def proven_unit(compiler_version: bytes, target: Target) -> DotUnit:
    if (unit := dot_unit(target)) is not DotUnit.AMX:  # The other needs only AVX-512's registers.
        return unit
    subject = f"unit {unit.name} {target} {os.uname().release} ".encode()
    key = disk_cache.digest(subject + library.host_identity() + compiler_version)
    if disk_cache.read(key) is None:
        if failure := _try(unit):
            message = f"weavepy widens bfloat16 to float32, since a trial of {unit.value} {failure}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return DotUnit.NONE
        disk_cache.write(key, unit.name.encode())
    return unit


def _try(unit: DotUnit) -> str | None:
    """What went wrong, if anything did."""
    import subprocess

    # In a frozen or embedding program, the executable is that program.
    name = os.path.basename(sys.executable or "")
    if getattr(sys, "frozen", False) or not name.startswith("python"):
        return "needs a Python interpreter to run in"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    environment.pop("WEAVEPY_PROFILE", None)
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", _TRIAL.format(unit.name)],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TRIAL_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"did not run: {error}"
    # Not the status, which reads as zero if this process ignores SIGCHLD.
    if done.stdout.split()[-1:] == [unit.name.encode()]:
        return None
    last_words = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
    return ": ".join([f"failed with status {done.returncode}", *last_words])
