"""The JIT, its two caches and the choice of target."""

import ctypes
import gc
import os
import re
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from support import run_child, run_command
from support.kernels import run_kernel

import weavepy as wp
from weavepy.compiler.llvm import (
    compile_kernels,
    compiling_ahead,
    current_target,
    describe_cache,
    disk_cache,
    host,
    jit,
    library,
    load_kernels,
    target,
)
from weavepy.compiler.llvm.builder import Builder

PRELUDE = f"""
import os, sys, threading
sys.path.insert(0, {os.path.dirname(__file__)!r})
from test_jit import answer, compiled
"""


def source(number):
    b = Builder()
    b.store(b.pointer(0), b.constant(number, "i64"))
    return b.finish()


def compiled(number):
    return compile_kernels([source(number)])[0]


def answer(kernel):
    result = np.zeros(1, np.int64)
    run_kernel(kernel, result.ctypes.data)
    return int(result[0])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, in memory and on disk."""
    current_target()  # It may write an entry.
    monkeypatch.setenv("WEAVEPY_CACHE_DIR", str(tmp_path / "cache"))
    jit._kernels.clear()
    return tmp_path / "cache"


def test_memory_is_bounded_and_kernels_in_use_outlive_it(folder, monkeypatch):
    monkeypatch.setattr(jit, "MAX_CACHED_KERNELS", 2)
    held, dropped = compiled(1), weakref.ref(compiled(2))
    assert compiled(1) is held
    assert [answer(k) for k in compile_kernels([source(n) for n in (3, 4, 3, 5)])] == [3, 4, 3, 5]
    gc.collect()
    assert dropped() is None
    assert answer(held) == 1


def test_a_dropped_kernel_gives_its_memory_back(folder):
    def is_executable(address):
        lines = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        spans = [([int(x, 16) for x in span.split("-")], mode) for span, mode, *_ in lines]
        return any(low <= address < high and mode == "r-xp" for (low, high), mode in spans)

    address = compiled(3).address
    assert is_executable(address)
    jit._kernels.clear()
    assert not is_executable(address)


def test_a_kernel_on_disk_is_not_compiled_again(folder, monkeypatch):
    compiled(7)
    jit._kernels.clear()
    monkeypatch.setattr(library, "ask", None)
    assert answer(compiled(7)) == 7
    assert describe_cache().startswith(f"{folder} (1 entries")


def test_kernels_are_found_by_key_in_memory_or_on_disk_or_not_at_all(folder):
    seven, eight = compiled(7), compiled(8)
    assert load_kernels([eight.key, seven.key]) == [eight, seven]
    jit._kernels.clear()
    assert [answer(kernel) for kernel in load_kernels([eight.key, seven.key])] == [8, 7]
    jit._kernels.clear()
    min(folder.iterdir()).unlink()
    assert load_kernels([eight.key, seven.key]) is None
    assert load_kernels([]) == []


@pytest.mark.skipif(len(target.host_levels()) < 2, reason="needs two targets")
def test_a_key_does_not_load_the_code_of_another_target(folder, monkeypatch):
    best, lower, *_ = target.host_levels()
    monkeypatch.setenv("WEAVEPY_TARGET", best)
    key = compiled(7).key
    monkeypatch.setenv("WEAVEPY_TARGET", lower)
    assert load_kernels([key]) is None


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"?" + data[100:]],
    ids=["empty", "cut short", "changed"],
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    compiled(7)
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    jit._kernels.clear()
    assert answer(compiled(7)) == 7
    assert entry.read_bytes() == whole


def test_an_entry_under_another_name_or_open_to_others_is_a_miss(folder):
    disk_cache.write("a", b"code")
    assert disk_cache.read("a") == b"code"
    (folder / "b.kernel").write_bytes((folder / "a.kernel").read_bytes())
    assert disk_cache.read("b") is None
    (folder / "a.kernel").chmod(0o666)
    assert disk_cache.read("a") is None


def test_no_usable_folder(folder, monkeypatch):
    folder.write_text("a file is in the way")
    assert answer(compiled(8)) == 8
    assert "not writable" in describe_cache()
    monkeypatch.setenv("WEAVEPY_CACHE_DIR", "")
    assert answer(compiled(9)) == 9
    assert describe_cache() == "off"


def test_pruning_drops_the_oldest_entries_and_nothing_else(folder):
    for age, key in enumerate("abc"):
        disk_cache.write(key, b"code")
        os.utime(folder / f"{key}.kernel", (1000 - age, 1000 - age))
    (folder / "notes.txt").write_text("not ours")
    disk_cache.prune(str(folder), 2 * 4096)
    assert sorted(os.listdir(folder)) == ["a.kernel", "b.kernel", "notes.txt"]


def test_threads_compile_at_once(folder):
    numbers = [*range(8)] * 4
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: answer(compiled(n)), numbers)) == numbers


def test_eight_processes_fill_one_cache(folder):
    code = """
from weavepy.compiler.llvm import current_target
current_target()
for _ in range(8):
    if os.fork() == 0:
        os._exit(any(answer(compiled(n)) != n for n in range(6)))
assert not any(os.wait()[1] for _ in range(8))
"""
    run_child(PRELUDE + code)
    keys = [entry.stem for entry in folder.iterdir()]
    assert len(keys) == 6 + 1  # and the host's description
    assert all(map(disk_cache.read, keys))


def test_a_second_process_loads_what_a_fused_function_compiled_without_llvm(folder):
    code = """
        import sys, numpy as np, weavepy as wp
        from weavepy.compiler.llvm import jit
        links, link = [], jit.link
        jit.link = lambda elf: links.append(elf) or link(elf)
        assert wp.fuse(lambda x: x - x.max(), strict=True)(np.arange(3.0)).tolist() == [-2, -1, 0]
        print(len(links), "llvmlite" in sys.modules or "llvmlite" in open("/proc/self/maps").read())
    """
    count, has_llvm = run_child(code).stdout.split()
    assert int(count) > 1 and has_llvm == "True"
    assert run_child(code).stdout == "0 False\n"
    for entry in folder.iterdir():
        entry.write_bytes(entry.read_bytes()[:-10])
    assert run_child(code).stdout == f"{count} True\n"


def test_fork_while_another_thread_compiles():
    code = """
def compile_for_ever():
    for n in range(100, 1 << 30):
        compiled(n)
threading.Thread(target=compile_for_ever, daemon=True).start()
before = compiled(1)
for n in range(5):
    if os.fork() == 0:
        os._exit(answer(compiled(n)) != n or answer(before) != 1)
    assert os.wait()[1] == 0
"""
    run_child(PRELUDE + code, env={"WEAVEPY_CACHE_DIR": ""})


def test_a_child_of_fork_finishes_the_jobs_that_it_inherits():
    code = """
from test_jit import compiling_ahead, source
with compiling_ahead():
    for n in range(40):
        source(n)
    child = os.fork()
    assert [answer(compiled(n)) for n in range(40)] == [*range(40)]
assert not child or os.wait()[1] == 0
"""
    run_child(PRELUDE + code, env={"WEAVEPY_CACHE_DIR": "", "WEAVEPY_NUM_THREADS": 4})


def test_exit_with_jobs_queued_and_running_and_an_exit_handler_that_compiles():
    code = """
import atexit
from test_jit import current_target, library, source
atexit.register(lambda: print(answer(compiled(5))))
jobs = [library.ask(source(n), current_target().cpu) for n in range(2000)]
threading.Thread(target=lambda: [job.result() for job in jobs], daemon=True).start()
"""
    done = run_child(PRELUDE + code, env={"WEAVEPY_CACHE_DIR": "", "WEAVEPY_NUM_THREADS": 4})
    assert (done.stdout, done.stderr) == ("5\n", "")


def test_compiling_needs_no_free_worker(folder):
    started, finish = threading.Barrier(3, timeout=60), threading.Event()

    def occupy(start, stop):
        started.wait()
        finish.wait(60)

    def loop():
        with wp.threads(2):
            wp.parallel_for(2, occupy, grain=1)

    if wp.get_num_threads() < 2:
        pytest.skip("needs two threads")
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(loop)
        started.wait()
        assert [answer(kernel) for kernel in compile_kernels([source(1), source(2)])] == [1, 2]
        assert not busy.done()
        finish.set()


def test_kernels_start_to_compile_as_they_are_written_and_only_once(folder, monkeypatch):
    asked, ask = [], library.ask
    monkeypatch.setattr(library, "ask", lambda *args: asked.append(args[0]) or ask(*args))
    compiled(1), source(2)
    with compiling_ahead():
        one, three, unused, _ = source(1), source(3), source(4), source(3)
        assert asked == [one, three, unused]
        assert [answer(kernel) for kernel in compile_kernels([three, one, three])] == [3, 1, 3]
    source(5)
    assert len(asked) == 3 and len(list(folder.iterdir())) == 2


def test_many_threads_make_the_same_code_as_one():
    code = """
        import hashlib, numpy as np, weavepy as wp
        from weavepy.compiler.llvm import disk_cache
        entries = {}
        disk_cache.write = entries.__setitem__
        ufuncs = [np.sin, np.exp, np.log, np.tanh, np.cbrt, np.arctan, np.floor, np.sqrt]
        arrays = [np.ones(100 + 50 * n, dtype) for n in range(8) for dtype in "fd"]
        wp.fuse(lambda xs: [f(x).sum() for f, x in zip(ufuncs * 2, xs)], strict=True)(arrays)
        assert len(entries) > 8
        print(hashlib.sha256(repr(sorted(entries.items())).encode()).hexdigest())
    """
    environments = [{"WEAVEPY_CACHE_DIR": "", "WEAVEPY_NUM_THREADS": count} for count in (1, 8)]
    assert len({run_child(code, env=env).stdout for env in environments}) == 1


needs_recent_llvmlite = pytest.mark.skipif(
    tuple(map(int, metadata.version("llvmlite").split(".")[:2])) < library._NEWEST_KNOWN,
    reason="backend.c declares the newest release's functions, and adapts to older ones",
)


@needs_recent_llvmlite
def test_llvmlite_declares_its_functions_as_we_do():
    from llvmlite.binding import ffi

    assert library.changed_functions(ffi.lib) == []


@needs_recent_llvmlite
def test_a_newer_llvmlite_is_used_only_if_its_functions_are_unchanged(monkeypatch):
    import llvmlite
    from llvmlite.binding import ffi

    monkeypatch.setattr(llvmlite, "__version__", "9.0.0")
    assert library._checked_path.__wrapped__() == library._checked_path()
    function = ffi.lib.LLVMPY_CreateTargetMachine
    monkeypatch.setattr(function, "argtypes", [*function.argtypes, ctypes.c_int])
    monkeypatch.setattr(ffi.lib.LLVMPY_VerifyModule, "restype", ctypes.c_void_p)
    with pytest.raises(ImportError, match="LLVMPY_CreateTargetMachine, LLVMPY_VerifyModule"):
        library._checked_path.__wrapped__()


def test_another_cpu_or_llvm_finds_nothing_on_disk(folder, monkeypatch):
    key = compiled(7).key
    host.cpu_and_features.__wrapped__()
    jit._kernels.clear()
    monkeypatch.setattr(library, "processor", lambda: b"another")
    monkeypatch.setattr(library, "host_identity", library.host_identity.__wrapped__)
    assert load_kernels([key]) is None
    host.cpu_and_features.__wrapped__()
    assert len(list(folder.iterdir())) == 3


def test_every_core_has_the_same_identity():
    code = """
        import os
        from weavepy.compiler.llvm._native import processor
        found = set()
        for cpu in os.sched_getaffinity(0):
            os.sched_setaffinity(0, {cpu})
            found.add(processor())
        print(len(found))
    """
    models = {*re.findall(r"(?m)^CPU part.*", Path("/proc/cpuinfo").read_text())}
    assert int(run_child(code).stdout) <= max(1, len(models))


def test_bad_ir_raises_and_the_jit_lives(folder):
    with pytest.raises(RuntimeError, match="parsing error"):
        compile_kernels([source(1), "define nonsense"])
    with pytest.raises(RuntimeError, match="invalid LLVM IR"):
        compile_kernels(["define void @kernel() {\n%a = add i8 %a, 1\nret void\n}"])
    assert answer(compiled(2)) == 2


@pytest.mark.skipif(not shutil.which("objdump"), reason="needs objdump")
@pytest.mark.parametrize("level", target.host_levels())
def test_each_target_uses_its_own_registers(level, monkeypatch, tmp_path):
    monkeypatch.setenv("WEAVEPY_TARGET", level)
    b = Builder()
    b.store(b.pointer(0), b.binary("fmul", b.load(b.pointer(0), "float", 16), 3))
    job = library.ask(b.finish(), current_target().cpu, current_target().features)
    (tmp_path / "kernel.o").write_bytes(job.result())
    text = run_command(["objdump", "-d", "kernel.o"], cwd=tmp_path).stdout
    widest = max(size for size, name in [(16, "xmm"), (32, "ymm"), (64, "zmm")] if name in text)
    assert widest == current_target().vector_bytes == {"sse2": 16, "avx2": 32, "avx512": 64}[level]


def test_an_unknown_or_missing_target_is_refused(monkeypatch):
    monkeypatch.setenv("WEAVEPY_TARGET", "avx3")
    with pytest.raises(ValueError, match="one of avx512, avx2, sse2"):
        current_target()
    monkeypatch.setattr(target, "cpu_and_features", lambda: ("core2", "+sse,+sse2,-avx2"))
    with pytest.raises(ValueError, match=r"this CPU lacks .*avx2"):
        target._target.__wrapped__("avx2")
