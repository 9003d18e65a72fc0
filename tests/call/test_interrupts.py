"""Ctrl-C at any point of a first call leaves the next call working."""

import sys
from pathlib import Path

import pytest
from support import run_child
from support.child import run_command

SCRIPT = Path(__file__).with_name("interrupted_calls.py")
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("mode", "count", "parts"),
    [
        ("cold", 1, ["trace/__init__"]),
        ("warm", 16, ["trace/context", "capture/probes", "llvm/jit", "llvm/linker"]),
        pytest.param("cold", 6, [], marks=slow),
        pytest.param("cold", 4, ["__init__"], marks=slow),
        pytest.param("warm", 50, ["contextlib", "trace/context", "call/fused", "llvm"], marks=slow),
        pytest.param("warm", 30, [], marks=slow),
    ],
)
def test_the_next_call_works(mode, count, parts):
    command = [sys.executable, SCRIPT, mode, count, *parts]
    lines = run_command(command, env={"WEAVEPY_CACHE_DIR": ""}, timeout=300).stdout.splitlines()
    assert [line for line in lines if not line.endswith(" recovered")] == []
    assert len(lines) == count


def test_each_module_of_the_compiler_can_be_run_again():
    """As it is when its import was interrupted, perhaps on its last line."""
    run_child(
        """
        import importlib, importlib.util, pkgutil
        import weavepy.compiler

        found = pkgutil.walk_packages(weavepy.compiler.__path__, "weavepy.compiler.")
        modules = [importlib.import_module(x.name) for x in found if "._" not in x.name]
        assert len(modules) > 50
        for module in modules:
            module.__spec__.loader.exec_module(importlib.util.module_from_spec(module.__spec__))
        """
    )


def test_a_signal_ends_the_wait_for_llvm_but_not_its_work():
    """LLVM cannot finish here before the signal is taken: it is waiting to read its library."""
    run_child(
        """
        import os, signal, tempfile, threading
        from weavepy.compiler.llvm._native import Job

        def interrupt():
            pipes.append(open(path, "wb"))  # It returns when the job has opened the other end.
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        with tempfile.TemporaryDirectory() as folder:
            os.mkfifo(path := os.path.join(folder, "library"))
            pipes, steps = [], []
            threading.Thread(target=interrupt).start()
            job = Job(os.fsencode(path), "", "", "", 0)
            try:
                job.result()
            except KeyboardInterrupt:
                steps.append("interrupted")
            pipes.pop().close()
            try:
                job.result()
            except RuntimeError as error:
                steps.append(str(error)[:11])
        assert steps == ["interrupted", "cannot load"]
        """,
        env={"WEAVEPY_NUM_THREADS": 1},
    )
