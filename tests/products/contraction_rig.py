"""Runs a contraction's steps one call at a time, with every buffer between unreadable pages."""

import ctypes
import itertools
import mmap
from unittest import mock

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from support.kernels import run_kernel

from weavepy.compiler import dtypes
from weavepy.compiler.graph import Contraction
from weavepy.compiler.kernels.body import LOAD, Instruction
from weavepy.compiler.kernels.spec import Effect, Result
from weavepy.compiler.llvm import compile_kernels
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Nest, Product, as_operand
from weavepy.compiler.plan.products import calls
from weavepy.compiler.plan.products.windows import shared_rows
from weavepy.compiler.plan.schedule import schedule
from weavepy.compiler.program import Buffer, Storage, Strided
from weavepy.compiler.tuning import current_tuning

_libc = ctypes.CDLL(None)


def fenced_bytes(count, at_end):
    """Bytes that read as NaN, and touch an unreadable page at their end or at their start."""
    page = mmap.PAGESIZE
    inside = -(-count // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    memory[:] = 0xFF
    for start in (0, page + inside):
        assert _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
    start = page + (inside - count if at_end else 0)
    return memory[start : start + count]


def strided(array, shape, strides):
    """`as_strided` forgets a dtype that is not NumPy's own."""
    return as_strided(array.view(f"u{array.itemsize}"), shape, strides).view(array.dtype)


def fenced(array, at_end):
    """A copy with the same strides."""
    low, high = byte_bounds(array)
    memory = fenced_bytes(high - low, at_end)
    first = memory[array.ctypes.data - low :][: array.itemsize].view(array.dtype)
    copy = strided(first, array.shape, array.strides)
    copy[...] = array
    return copy


def view_of(array, storage=Storage.PARAMETER):
    return Strided(Buffer(storage, 0), 0, array.shape, array.strides, array.dtype)


def sum_dtype(factor):
    return dtypes.row(factor.dtype).computed_in


def run(left, right, batch, summed, order=None, scale_and_shift=(), at_end=True):
    """Returns the result, with its axes in memory in `order`, and the steps."""
    shape = left.shape[: left.ndim - summed] + right.shape[batch : right.ndim - summed]
    order = range(len(shape)) if order is None else order
    dtype = sum_dtype(left)
    out = np.full([shape[axis] for axis in order], np.nan, dtype)
    out = out.transpose(np.argsort(order).tolist())
    extras = [np.broadcast_to(extra, shape) for extra in scale_and_shift]
    arrays = [fenced(array, at_end) for array in (left, right, out, *extras)]
    views = [view_of(array) for array in arrays]
    if right is left:
        views[1], arrays[1] = views[0], arrays[0]
    epilogue = None
    if extras:
        loads = [Instruction(LOAD, (), dtype, access) for access in range(3)]
        ops = [Instruction("multiply", (0, 1), dtype), Instruction("add", (3, 2), dtype)]
        operands = tuple(map(as_operand, views[2:]))
        epilogue = Nest(current_tuning(), shape, (False,) * len(shape), (*loads, *ops), operands)
        epilogue = epilogue.writing(Result(Effect.STORE, 4, 0), operands[0])
    memory = {view.buffer: array for view, array in zip(views, arrays, strict=True)}

    literals = LiteralPool()
    steps = schedule(
        [Product(Contraction(batch, summed), *views[:3], epilogue)], literals, current_tuning()
    )

    def value(word, tile):
        total = word.value + sum(at * step for at, step in zip(tile, word.steps, strict=False))
        if word.buffer is not None:
            if word.buffer not in memory:
                block = memory[word.buffer] = fenced_bytes(word.buffer.nbytes, at_end)
                if word.buffer.storage is Storage.LITERAL:
                    block[:] = literals.data[word.buffer.place :][: len(block)]
            total += memory[word.buffer].ctypes.data
        return total if word.limit is None else min(total, word.limit)

    for step in steps:
        kernels = compile_kernels([call.source for call in step.calls])
        for tile in itertools.product(*map(range, step.grid)):
            for buffer, array in memory.items():
                if buffer.storage is Storage.SCRATCH:
                    array[:] = 0xFF
            for kernel, call in zip(kernels, step.calls, strict=True):
                run_kernel(kernel, *(value(word, tile) for word in call.words))
    return arrays[2], steps


def expected(left, right, batch, summed):
    count = int(np.prod(left.shape[:batch]))
    depth = int(np.prod(left.shape[left.ndim - summed :]))
    a, b = (x.astype(np.float64).reshape(count, -1, depth) for x in (left, right))
    shape = left.shape[: left.ndim - summed] + right.shape[batch : right.ndim - summed]
    return (a @ b.transpose(0, 2, 1)).reshape(shape)


def random_view(rng, shape, dtype):
    """Small integers, so that every order of summation is exact, under arbitrary strides."""
    strides, reach = [0] * len(shape), 1
    is_plain = rng.random() < 0.4
    order = rng.permutation(len(shape)) if rng.random() < 0.6 else reversed(range(len(shape)))
    for axis in order:
        factor = 1 if is_plain else rng.choice([1, 1, 1, 1, 1, 2, 3, -1, 0])
        overlaps = not is_plain and rng.random() < 0.1
        strides[axis] = int((reach // 2 + 1 if overlaps else reach) * factor)
        reach += abs(strides[axis]) * (shape[axis] - 1) + (not is_plain and rng.random() < 0.2)
    values = rng.integers(-3, 4, reach).astype(dtype)
    first = -sum(min(stride, 0) * (n - 1) for stride, n in zip(strides, shape, strict=True))
    return strided(values[first:], shape, [stride * values.itemsize for stride in strides])


def check_problem(rng, left, right, batch, summed):
    """With a random layout of the result, and sometimes an epilogue. Returns what was done."""
    want = expected(left, right, batch, summed)
    order = list(rng.permutation(want.ndim)) if rng.random() < 0.5 else None
    extras = [
        random_view(rng, want.shape, sum_dtype(left)) for _ in range(2 * (rng.random() < 0.3))
    ]
    if extras:
        want = want * extras[0] + extras[1]
    got, steps = run(left, right, batch, summed, order, extras, rng.random() < 0.5)
    done = "\n".join(step.describe() for step in steps)
    details = left.shape, left.strides, right.shape, right.strides, order, done
    assert np.array_equal(got, want), details
    return done


def check_random_problems(seed, count, dtype, largest=(6, 150, 150, 300), other=None):
    """`other` is the dtype of the second factor, if that differs."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        groups = []
        for most in largest:
            rank = rng.choice([0, 1, 1, 1, 1, 2, 2, 3])
            groups.append([int(rng.integers(1, most ** (1 / rank) + 2)) for _ in range(rank)])
        batch, rows, columns, depth = groups
        left = random_view(rng, batch + rows + depth, dtype)
        right = random_view(rng, batch + columns + depth, other or dtype)
        check_problem(rng, left, right, len(batch), len(depth))


def check_random_windows(seed, count, dtype):
    """Both contractions of a convolution: over the taps, and over the positions."""
    rng, done = np.random.default_rng(seed), ""
    for _ in range(count):
        groups, images = rng.integers(1, 4, 2)
        filters, channels = rng.choice([1, 1, 2, 3, 5, 17, 40], 2)
        taps, sides = rng.integers(1, 4, 2), rng.integers(4, (20, 70))
        x = rng.integers(-3, 4, (groups, images, channels, *sides)).astype(dtype)
        down, across = rng.choice([1, 1, 1, 2, 2, 3], 2)
        windows = sliding_window_view(x, taps, (3, 4))[:, :, :, ::down, ::across]
        windows = windows.transpose(0, 1, 3, 4, 2, 5, 6)
        if rng.random() < 0.4:
            windows = windows.transpose(0, 4, 5, 6, 1, 2, 3)
        other = rng.integers(-3, 4, (groups, filters, *windows.shape[4:])).astype(dtype)
        done += check_problem(rng, other, windows, 1, 3)
    assert dtypes.is_bfloat16(x.dtype) or ("over lines" in done and "dot products" in done)


def check_random_depthwise(seed, count, dtype):
    """One filter for each image, whose lines share rows. A gradient's windows are reversed."""
    rng, shared = np.random.default_rng(seed), []
    with mock.patch.object(
        calls, "shared_rows", lambda *args: shared.append(shared_rows(*args)) or shared[-1]
    ):
        for _ in range(count):
            groups, images = rng.integers(1, 4, 2)
            taps, steps = rng.integers(2, 9, 2), rng.choice([1, 1, 1, 2, 2, 2, 3], 2)
            sides = taps + rng.integers(4, rng.choice([30, 30, 150], 2))
            x = rng.integers(-3, 4, (images, groups, *sides)).astype(dtype).swapaxes(0, 1)
            windows = sliding_window_view(x, taps, (2, 3))[:, :, :: steps[0], :: steps[1]]
            windows = windows[..., ::-1, ::-1] if rng.random() < 0.3 else windows
            weights = rng.integers(-3, 4, (groups, *taps)).astype(dtype)
            check_problem(rng, weights, windows, 1, 2)
    assert sum(map(bool, shared)) >= count // 5, shared


def check_random_panels(seed, count, dtype):
    """Either factor lies either way round, and is too large to be read in place."""
    rng, done = np.random.default_rng(seed), ""
    for _ in range(count):
        batch, (rows, columns, depth) = [2] * rng.integers(2), rng.integers((17, 70, 200), 700)
        left, right = (
            rng.integers(-3, 4, (*batch, side, depth)).astype(dtype)
            for side in (rows // rng.choice([1, 6]), columns)
        )
        left, right = (x.mT.copy().mT if rng.random() < 0.5 else x for x in (left, right))
        right = np.broadcast_to(right[:1], right.shape) if batch and rng.random() < 0.5 else right
        done += check_problem(rng, left, right, len(batch), 1)
    assert dtypes.is_bfloat16(left.dtype) or "in panels" in done


def check_random_gram_matrices(seed, count, dtype):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        batch = [2] * rng.integers(2)
        factor = random_view(rng, [*batch, *rng.integers((128, 64), (260, 1200))], dtype)
        assert "mirror" in check_problem(rng, factor, factor, len(batch), 1)


def check_random_sweeps(seed, count, dtype, other=None):
    """A few rows times a matrix that outgrows the caches."""
    rng, done = np.random.default_rng(seed), ""
    for _ in range(count):
        rows, depth = rng.integers((1, 100), (7, 900))
        matrix = rng.integers(-3, 4, (depth, 700_000 // depth)).astype(other or dtype)
        done += check_problem(rng, random_view(rng, [rows, depth], dtype), matrix.T, 0, 1)
    assert "sweeping" in done
