"""Runs code that might hang or crash in a process of its own."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def child_environment(env=None):
    """This process's environment, with the checkout importable. A value of None unsets a name."""
    paths = [str(ROOT), str(ROOT / "tests"), os.environ.get("PYTHONPATH")]
    merged = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), **(env or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def run_command(command, *, env=None, timeout=120, check=True, cwd=None):
    """Runs a command and returns its CompletedProcess, with the output as text.

    The test fails on a time-out and, if `check`, on a non-zero exit status. Any process that the
    command leaves behind is killed.
    """
    command = [str(word) for word in command]
    # Files rather than pipes, which a stuck grandchild would hold open.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            env=child_environment(env),
            cwd=cwd,
            process_group=0,
        )
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output, errors = _read(stdout), _read(stderr)
    if status is None or (check and status != 0):
        outcome = f"still ran after {timeout} s" if status is None else f"exited with {status}"
        pytest.fail(f"the child {outcome}\n--- stdout\n{output}\n--- stderr\n{errors}")
    return subprocess.CompletedProcess(command, status, output, errors)


def run_child(code, *, env=None, timeout=120, check=True):
    """Dedents `code` and runs it as a script in a new interpreter, as `run_command` would."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "child.py")
        script.write_text(textwrap.dedent(code), encoding="utf-8")
        command = [sys.executable, "-X", "faulthandler", script]
        return run_command(command, env=env, timeout=timeout, check=check)


def _read(file):
    file.seek(0)
    return file.read().decode(errors="replace")
