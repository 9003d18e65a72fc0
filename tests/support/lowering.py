"""Runs one elementwise op through its lowering alone, without the tracer or the planner."""

import numpy as np
import pytest

from support.kernels import run_kernel
from weavepy.compiler import ops
from weavepy.compiler.llvm import compile_kernels
from weavepy.compiler.llvm.builder import Builder
from weavepy.compiler.llvm.target import host_levels

LEVELS = host_levels() or [""]


@pytest.fixture(params=LEVELS)
def target(request, monkeypatch):
    """Runs a test for each level of CPU that this machine has."""
    monkeypatch.setenv("WEAVEPY_TARGET", request.param)
    return request.param


def op_source(name, operands, dtype, lanes):
    """Words: the count, the result, then each array. NumPy scalars become constants."""
    b = Builder()
    with b.loop(0, b.word(0), lanes) as index:

        def element(word, dtype):
            return b.offset(b.pointer(word), b.binary("mul", index, dtype.itemsize))

        values = []
        for word, x in enumerate(operands, 2):
            if isinstance(x, np.ndarray):
                stored = b.load(element(word, x.dtype), ops.memory_type(x.dtype), lanes)
                values.append(ops.from_memory(b, stored, x.dtype))
            else:
                values.append(b.constant(x.item(), ops.register_type(x.dtype), lanes))
        result = ops.lower(b, name, values, [x.dtype for x in operands], dtype)
        b.store(element(1, dtype), ops.to_memory(b, result, dtype))
    return b.finish()


def run_op(name, *operands, dtype=None, lanes=8):
    """The op of equally long arrays and of NumPy scalars; by default in the first one's dtype."""
    dtype = operands[0].dtype if dtype is None else np.dtype(dtype)
    count = max(x.size for x in operands)
    padded = [np.pad(x, (0, -count % lanes)) if x.ndim else x for x in operands]
    result = np.empty(count + -count % lanes, dtype)
    (kernel,) = compile_kernels([op_source(name, operands, dtype, lanes)])
    run_kernel(kernel, count, result.ctypes.data, *(x.ctypes.data if x.ndim else 0 for x in padded))
    return result[:count]


def edge_values(dtype):
    """The values of a dtype at which ops change their behaviour."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        whole = 2.0**info.nmant
        sizes = [0, info.smallest_subnormal, info.tiny * 0.75, info.tiny, info.eps, 0.1, 0.5, 1]
        sizes += [1.5, 2, 2.5, 3, 7, 1000, whole - 0.5, whole + 1, 2 * whole, info.max, np.inf]
        return np.array([*sizes, *(-size for size in map(float, sizes)), np.nan], dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 12, info.bits - 1, info.bits, 100, info.max - 1, info.max]
    if info.min < 0:
        return np.array([*values, -1, -2, -7, -12, info.min + 1, info.min], dtype)
    return np.array([*values, info.max // 2, info.max // 2 + 1], dtype)


def random_values(rng, dtype, count):
    """Half of them any bits at all, and half of ordinary size."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    anything = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    if dtype.kind == "f":
        anything = np.where(np.isnan(anything), np.nan, anything).astype(dtype)
        ordinary = rng.normal(0, 20, count)
    else:
        ordinary = rng.integers(-100, 100, count)
    return np.where(rng.random(count) < 0.5, anything, ordinary.astype(dtype))


def operands_for(dtypes, count=300):
    """Every combination of edge values, followed by random ones."""
    rng = np.random.default_rng(0)
    grids = np.meshgrid(*map(edge_values, dtypes))
    return [np.concatenate([x.ravel(), random_values(rng, x.dtype, count)]) for x in grids]


def assert_same_bits(actual, expected, operands, signed_zeros=True):
    """NaNs count as equal whatever their sign and payload."""
    assert actual.dtype == expected.dtype
    same = actual == expected
    if actual.dtype.kind == "f":
        same &= (np.signbit(actual) == np.signbit(expected)) | (not signed_zeros)
        same |= np.isnan(actual) & np.isnan(expected)
    wrong = np.flatnonzero(~same)[:4]
    inputs = [x[wrong] if x.ndim else x for x in operands]
    assert not wrong.size, f"{inputs} gave {actual[wrong]}, not {expected[wrong]}"
