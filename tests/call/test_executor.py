"""The executor, on programs written by hand."""

import tracemalloc

import numpy as np
import pytest
from support.linking import link

from weavepy.compiler.call import _entry
from weavepy.compiler.program import (
    Buffer,
    Call,
    Guard,
    OutputLayout,
    Program,
    Step,
    Storage,
    Word,
)

# words: target, source, count of bytes
COPY = """
declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)
define void @kernel(ptr %words) {
  %source_at = getelementptr i64, ptr %words, i64 1
  %count_at = getelementptr i64, ptr %words, i64 2
  %target = load ptr, ptr %words
  %source = load ptr, ptr %source_at
  %count = load i64, ptr %count_at
  call void @llvm.memmove.p0.p0.i64(ptr %target, ptr %source, i64 %count, i1 false)
  ret void
}
"""
INPUT = Buffer(Storage.PARAMETER, 0, 0)
OUTPUT = Buffer(Storage.OUTPUT, 0, 0)


def copy(target, source, count):
    return Call(COPY, (target, source, count))


def whole(target, source, count, tile_ns=10):
    return Step((), [copy(Word(0, target), Word(0, source), Word(count))], tile_ns)


def vector(count):
    return [OutputLayout((count,), (1,), np.dtype(np.uint8))]


@pytest.mark.parametrize("tile_ns", [0.01, 1e6])
@pytest.mark.parametrize("scratch_bytes", [64, 20 << 20])
def test_ragged_tiles_pass_through_scratch(tile_ns, scratch_bytes):
    data = np.random.default_rng(0).integers(0, 255, (5, 7, 1000), dtype=np.uint8)
    scratch = Word(0, Buffer(Storage.SCRATCH, 64, scratch_bytes - 64))
    steps, count = (7000, 0, 1000, 64), Word(1000, steps=(0, 0, 0, -64), limit=64)
    calls = [
        copy(scratch, Word(0, INPUT, steps), count),
        copy(Word(0, OUTPUT, steps), scratch, count),
    ]
    step = Step((5, 1, 7, 16), calls, tile_ns)
    run = link(Program([step], vector(data.size), scratch_bytes=scratch_bytes), "test", 1)
    for shift in range(8):
        np.testing.assert_array_equal(run([data + shift])[0], data.ravel() + shift)


@pytest.mark.parametrize("offset", [0, 1 << 20])
def test_literals_pass_through_the_arena(offset):
    temporary = Buffer(Storage.TEMPORARY, 3, offset)
    steps = [whole(temporary, Buffer(Storage.LITERAL, 3, 1), 3), whole(OUTPUT, temporary, 3)]
    run = link(Program(steps, vector(3), b"abcd", arena_bytes=offset + 3), "test", 0)
    assert {run([])[0].tobytes() for _ in range(8)} == {b"bcd"}


def test_a_guard_stops_later_steps():
    target = Buffer(Storage.PARAMETER, 1, 1)
    steps = [Guard(Word(1, INPUT), IndexError, "too far"), whole(target, INPUT, 1)]
    run = link(Program(steps, []), "test", 2)
    for _ in range(8):
        written = np.zeros(1, np.uint8)
        with pytest.raises(IndexError, match="too far"):
            run([np.uint8([7, 1]), written])
        assert written[0] == 0
        run([np.uint8([7, 0]), written])
        assert written[0] == 7


@pytest.mark.parametrize("part", ["arena_bytes", "scratch_bytes", "outputs"])
def test_failed_allocation_is_a_memory_error(part):
    program = Program([whole(OUTPUT, INPUT, 1)], vector(1))
    setattr(program, part, vector(1 << 60) if part == "outputs" else 1 << 60)
    with pytest.raises(MemoryError):
        link(program, "test", 1)([np.zeros(1, np.uint8)])


def test_a_wrong_estimate_is_corrected():
    data = np.ones(1 << 20, np.uint8)
    steps = [whole(OUTPUT, INPUT, data.size, tile_ns=1), whole(OUTPUT, INPUT, 1, tile_ns=1e12)]
    run = link(Program(steps, vector(data.size)), "test", 1)
    for _ in range(4):
        run([data])
    too_low, too_high = run.tile_times()
    assert too_low > 50 and too_high < 1e11


def test_large_results_are_aligned_ordinary_arrays():
    data = np.arange(1 << 20).astype(np.uint8)
    run = link(Program([whole(OUTPUT, INPUT, data.size)], vector(data.size)), "test", 1)
    tracemalloc.start()
    result = run([data]).pop()
    traced, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert traced >= data.size
    assert result.ctypes.data % 64 == 0 and result.flags.owndata and result.base is None
    result.resize(2 * data.size, refcheck=False)
    np.testing.assert_array_equal(result, np.concatenate([data, np.zeros_like(data)]))


def test_freed_results_are_reused_within_a_bound():
    run = link(Program([], vector(48 << 20)), "test", 0)
    _entry.trim_memory()
    address = run([])[0].ctypes.data
    results = [run([]) for _ in range(10)]
    assert results[0][0].ctypes.data == address
    assert len({result.ctypes.data for (result,) in results}) == 10
    del results
    assert 0 < _entry.trim_memory() <= 256 << 20
