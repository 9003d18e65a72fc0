"""No kernel touches a byte beyond either end of an array. One that did would kill the child."""

import random
import signal
from pathlib import Path

import numpy as np
import pytest
from random_arrays import bytes_after_a_guard, bytes_before_a_guard, moved
from random_programs import Program
from support import run_child
from support.agreement import assert_same, define
from support.lowering import LEVELS

import weavepy as wp

GUARDS = (bytes_before_a_guard, bytes_after_a_guard)
# x is read and y is written. Both have n rows.
LOOPS = [
    "y[...] = x * x + 1; 0",
    "y[::-1] = x; y[:, 1:] += x[:, :-1]; 0",
    "y[...] = x[:, :1]; x.ravel()[::2] * 2, x.ravel()[1::3] * 2",
    "x.sum(), x.sum(0), x.max(1), x.argmin()",
    "np.cumsum(x, 0, out=y), x.cumsum(), x.T.copy()",
    "rows = x[:, 0].astype(int) % len(x); y[rows] = x; x[-1 - rows]",
    "x.T @ x",
]


def check_loops(dtypes, lengths, widths):
    rng = np.random.default_rng(0)
    for source in LOOPS:
        function = define(source, "xy")
        fused = wp.fuse(function)
        for dtype in dtypes:
            for shape in ((length, width) for length in lengths for width in widths):
                x, y = rng.integers(0, 2, (2, *shape)).astype(dtype)
                guarded = [[moved(x, guard), moved(y, guard)] for guard in GUARDS]
                expected = function(x, y)
                for args in guarded:
                    print(source, dtype, shape, flush=True)
                    assert_same(fused(*args), expected)
                    assert_same(args, [x, y])


def check_programs(count):
    for seed in range(count):
        program = Program(random.Random(seed), 20_000)
        print(program, flush=True)
        for guard in GUARDS:
            program.check(guard)


def in_child(call, level, **options):
    code = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
    code += f"from test_guard_pages import *\n{call}"
    return run_child(code, env={"WEAVEPY_TARGET": level}, timeout=280, **options)


@pytest.mark.parametrize("level", LEVELS)
def test_common_loops(level):
    in_child("check_loops(['f4'], [5, 67], [1, 3])", level)


@pytest.mark.slow
@pytest.mark.parametrize("level", LEVELS)
def test_more_dtypes_shapes_and_programs(level):
    in_child("check_loops(['u1', 'f8'], [33, 1001], [3, 17]); check_programs(50)", level)


@pytest.mark.slow
@pytest.mark.parametrize(("guard", "at"), [(GUARDS[0], 8), (GUARDS[1], -1)])
def test_the_guards_catch_a_single_byte(guard, at):
    call = f"import ctypes; x = {guard.__name__}(8); ctypes.string_at(x.ctypes.data + {at}, 1)[0]"
    assert in_child(call, "", check=False).returncode == -signal.SIGSEGV
