"""No kernel touches a byte beyond either end of an array. One that did would kill the child."""

import signal
from pathlib import Path

import numpy as np
import pytest
from compute_programs import compute_programs
from guard_pages import after_a_guard, before_a_guard
from hypothesis import strategies as st
from searching import search
from support import run_child
from support.agreement import assert_same, define
from support.lowering import LEVELS
from support.strict import fuse
from write_programs import write_programs

GUARDS = (before_a_guard, after_a_guard)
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
        fused = fuse(function)
        for dtype in dtypes:
            for shape in ((length, width) for length in lengths for width in widths):
                x, y = rng.integers(0, 2, (2, *shape)).astype(dtype)
                guarded = [[guard(x), guard(y)] for guard in GUARDS]
                expected = function(x, y)
                for args in guarded:
                    print(source, dtype, shape, flush=True)
                    assert_same(fused(*args), expected)
                    assert_same(args, [x, y])


def check_programs(count):
    def check(program):
        print(program, flush=True)
        for guard in GUARDS:
            program.check(guard)

    for programs in (compute_programs(st.booleans(), 20_000), write_programs(st.booleans())):
        search(programs, range(count), check)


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
    call = f"import ctypes; x = {guard.__name__}(np.ones(1))\n"
    call += f"ctypes.string_at(x.ctypes.data + {at}, 1)[0]"
    assert in_child(call, "", check=False).returncode == -signal.SIGSEGV
