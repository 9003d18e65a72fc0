"""The JIT, its two caches and the choice of target."""

import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import run_child
from support.kernels import run_kernel

from weavepy.compiler.llvm import (
    compile_kernels,
    current_target,
    describe_cache,
    disk_cache,
    jit,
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


def test_kernels_of_earlier_jits_keep_working(folder, monkeypatch):
    monkeypatch.setattr(jit, "LIBRARIES_PER_JIT", 2)
    before = jit._jit.cache_info().currsize
    kernels = [compiled(number) for number in range(20, 26)]
    gc.collect()
    assert [answer(kernel) for kernel in kernels] == list(range(20, 26))
    assert jit._jit.cache_info().currsize >= before + 2


def test_a_kernel_on_disk_is_not_compiled_again(folder, monkeypatch):
    compiled(7)
    jit._kernels.clear()
    monkeypatch.setattr(jit, "_optimised", None)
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
    assert len(keys) == 6
    assert all(map(disk_cache.read, keys))


def test_a_second_process_loads_what_a_fused_function_compiled(folder):
    code = """
        import numpy as np, weavepy as wp
        from weavepy.compiler.llvm import jit
        compiles, optimise = [], jit._optimised
        jit._optimised = lambda *args: compiles.append(args) or optimise(*args)
        assert wp.fuse(lambda x: x - x.max())(np.arange(3.0)).tolist() == [-2, -1, 0]
        print(len(compiles))
    """
    assert int(run_child(code).stdout) == len(list(folder.iterdir())) > 1
    entry = min(folder.iterdir())
    entry.write_bytes(entry.read_bytes()[:-100])
    assert int(run_child(code).stdout) == 1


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


def test_bad_ir_raises_and_the_jit_lives(folder):
    with pytest.raises(RuntimeError, match="parsing error"):
        compile_kernels([source(1), "define nonsense"])
    assert answer(compiled(2)) == 2


@pytest.mark.parametrize("level", target.host_levels())
def test_each_target_uses_its_own_registers(level, monkeypatch):
    monkeypatch.setenv("WEAVEPY_TARGET", level)
    b = Builder()
    b.store(b.pointer(0), b.binary("fmul", b.load(b.pointer(0), "float", 16), 3))
    machine = jit._machine(current_target())
    with jit._optimised(b.finish(), machine) as module:
        text = machine.emit_assembly(module)
    widest = max(size for size, name in [(16, "xmm"), (32, "ymm"), (64, "zmm")] if name in text)
    assert widest == current_target().vector_bytes == {"sse2": 16, "avx2": 32, "avx512": 64}[level]


def test_an_unknown_or_missing_target_is_refused(monkeypatch):
    monkeypatch.setenv("WEAVEPY_TARGET", "avx3")
    with pytest.raises(ValueError, match="one of avx512, avx2, sse2"):
        current_target()
    monkeypatch.setattr(target, "_host", lambda: ("core2", {"sse": True, "sse2": True}))
    with pytest.raises(ValueError, match=r"this CPU lacks .*avx2"):
        target._target.__wrapped__("avx2")
