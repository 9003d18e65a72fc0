"""What the builder writes compiles, and does what its methods say, on every target."""

import numpy as np
import pytest
from support.kernels import run_kernel
from support.lowering import target  # noqa: F401

from weavepy.compiler.llvm import compile_kernels
from weavepy.compiler.llvm.builder import Builder

pytestmark = pytest.mark.usefixtures("target")


def run(b, *words):
    (kernel,) = compile_kernels([b.finish()])
    run_kernel(kernel, *(x.ctypes.data if isinstance(x, np.ndarray) else x for x in words))


def test_loops_nest_carry_state_and_may_be_empty():
    b = Builder()
    total = b.variable(b.constant(0, "i64"))
    with b.loop(0, b.word(0)) as i, b.loop(2, i, 3) as j, b.when(b.compare("ne", j, 5)):
        b.store(total, b.binary("add", b.load(total, "i64"), j))
    b.store(b.pointer(1), b.load(total, "i64"))
    for count in (-1, 0, 20):
        result = np.ones(1, np.int64)
        run(b, count, result)
        assert result[0] == sum(j for i in range(count) for j in range(2, i, 3) if j != 5)


@pytest.mark.parametrize("lanes", [1, 8])
def test_masked_lanes_read_zero_and_are_not_written(lanes):
    b = Builder()
    mask = b.compare("slt", b.vector(range(lanes), "i64"), b.splat(b.word(0), lanes))
    value = b.load(b.pointer(1), "float", lanes, mask)
    b.store(b.pointer(2), value)
    b.store(b.pointer(1), b.binary("fmul", value, 2), mask)
    for count in (0, lanes // 2, lanes):
        x, copy = np.ones(lanes, "f"), np.ones(lanes, "f")
        run(b, count, x, copy)
        assert copy.tolist() == [1] * count + [0] * (lanes - count)
        assert x.tolist() == [2] * count + [1] * (lanes - count)


def test_vectors_of_pointers_gather_and_scatter():
    b = Builder()
    value = b.load(b.offset(b.pointer(0), b.vector([24, 0, 8, 16], "i64")), "double", 4)
    b.store(b.offset(b.pointer(1), b.vector([0, 16, 16, 8], "i64")), value)
    result = np.zeros(3)
    run(b, np.array([1.0, 2, 3, 4]), result)
    assert result.tolist() == [4, 3, 2]


def test_shuffles():
    b = Builder()
    low, high = b.constant(7, "i32"), b.constant(2**32 - 1, "i32")
    four = b.concatenate([low, high, high, b.constant(3, "i32")])
    b.store(b.pointer(0), b.shuffle(four, b.vector([10, 11, 12, 13], "i32"), [3, 5, 1, 0]))
    result = np.zeros(4, "i")
    run(b, result)
    assert result.tolist() == [3, 11, -1, 7]


def test_float_constants_round_to_their_type():
    values = [0.1, -0.0, 1e-45, 1e39, -np.inf, np.nan, 1e-60, 3]
    b = Builder()
    b.store(b.pointer(0), b.vector(values, "float"))
    result = np.zeros(8, "f")
    run(b, result)
    with np.errstate(all="ignore"):
        assert result.tobytes() == np.array(values).astype("f").tobytes()
