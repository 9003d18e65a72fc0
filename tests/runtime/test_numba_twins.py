"""A numba body is compiled again for its loop, and must still compute what a direct call does."""

import re

import numpy as np
import pytest
from support import run_child

import weavepy as wp

numba = pytest.importorskip("numba")
from weavepy.interop import numba_bodies  # noqa: E402

pytestmark = pytest.mark.skipif(not numba_bodies.is_tested(), reason="an untested numba")


def copy(start, stop, x, out):
    for i in range(start, stop):
        out[i] = x[i]


def copy_range(start, stop, step, x, out):
    for i in range(start, stop, step):
        out[i] = x[i]


def copy_box(starts, stops, x, out):
    for i in range(starts[0], stops[0]):
        out[i] = x[i]


def wraps_round(function):
    """Whether its optimised code adds the array's length to a negative index."""
    (code,) = function.inspect_llvm().values()
    return bool(re.search(r"select i1 %\S+, i64 %arg\.x\.\S+, i64 0", code))


@pytest.mark.parametrize(
    ("function", "space", "form"),
    [(copy, 9, "int"), (copy_range, range(9), "unit range"), (copy_box, (9,), 1)],
)
def test_a_natural_loop_has_no_test_for_negative_indices(function, space, form):
    from weavepy.interop.numba_twins import twin_of

    body, x, out = numba.njit(function), np.arange(9.0), np.zeros(9)
    wp.parallel_for(space, body, x, out)
    assert (out == x).all() and not wraps_round(twin_of(body, form))


def test_the_same_loop_has_that_test_when_numba_compiles_it():
    body = numba.njit(copy)
    body(0, 9, np.zeros(9), np.zeros(9))
    assert wraps_round(body)


def test_bounds_are_still_signed_integers(two_threads):
    @numba.njit
    def shifted(start, stop, x, out):
        for i in range(start - 1, stop - 1):
            out[i + 1] = x[i] if start - stop < 0 else -1
        start -= 100
        return start

    x, out = np.arange(8.0), np.zeros(8)
    assert wp.parallel_reduce(8, shifted, min, x, out, grain=2) == -100
    assert (out == np.roll(x, 1)).all()


def test_one_body_serves_ranges_of_every_kind():
    body, x = numba.njit(copy_range), np.arange(1.0, 10.0)
    for space in (range(2, 7), range(-3, 2), range(0, 9, 2), range(8, -1, -1), range(5, 2)):
        out, expected = np.zeros(9), np.zeros(9)
        expected[list(space)] = x[list(space)]
        wp.parallel_for(space, body, x, out)
        assert (out == expected).all()


@numba.njit
def lowest(start, stop):
    return start if start < 0 else lowest(-5, stop)


def test_a_recursive_call_may_have_negative_bounds():
    assert wp.parallel_reduce(1, lowest, min) == -5


def test_a_body_keeps_the_values_that_numba_froze():
    value, table = 1, np.ones(1)
    bodies = numba.njit(lambda start, stop: value), numba.njit(lambda start, stop: table[0])
    assert [body(0, 1) for body in bodies] == [1, 1]
    value = table[0] = 2
    assert [wp.parallel_reduce(1, body, min) for body in bodies] == [1, 1]


@pytest.mark.slow
def test_a_cached_body_is_compiled_once_and_apart_from_its_twin(tmp_path):
    (tmp_path / "cached.py").write_text(
        "import numba, os\n"
        "VALUE = int(os.environ['VALUE'])\n"
        "@numba.njit(cache=True)\n"
        "def body(start, stop):\n"
        "    return start + VALUE\n"
    )

    def run(value, code):
        lines = "import weavepy as wp", "from cached import body", code
        return run_child(
            "\n".join([f"import sys; sys.path.append({str(tmp_path)!r})", *lines]),
            env={"VALUE": value},
        ).stdout.split()

    loop = "print(wp.parallel_reduce(1, body, min))"
    assert run(1, loop) == ["1"]
    assert run(2, f"{loop}; print(body(-9, 0))") == ["1", "-7"]
    assert run(3, f"body.recompile(); {loop}") == ["3"]


PARALLEL = """
import numba, numpy as np

@numba.njit(parallel=True)
def fill(start, stop, out):
    for i in numba.prange(start, stop):
        out[i] += np.sin(i) ** 2 + np.cos(i) ** 2

@numba.njit
def indirect(start, stop, out):
    fill(start, stop, out)

out = np.zeros(2**20)
"""


USES = """
wp.parallel_for(out.size, fill, out, grain=2**13)
wp.parallel_for(out.size, indirect, out, grain=2**13)
[task.result() for task in [wp.spawn(fill, 0, 2**13, row) for row in out.reshape(128, -1)]]
assert np.allclose(out, 3)
"""
FROM_PYTHON = """
@numba.njit(parallel=True)
def total(row):
    result = 0
    for i in numba.prange(row.size):
        result += row[i]
    return result

rows = np.arange(2**22).reshape(32, -1)
for _ in range(5):
    assert wp.map(lambda row: total(row), rows) == rows.sum(1).tolist()
"""
WORK_QUEUE = {"NUMBA_THREADING_LAYER": "workqueue", "WEAVEPY_NUM_THREADS": 4}


def test_python_bodies_may_call_parallel_functions_in_the_layer_that_is_not_thread_safe():
    run_child(f"{PARALLEL}import weavepy as wp\n{FROM_PYTHON}", env=WORK_QUEUE)


@pytest.mark.slow
@pytest.mark.parametrize("first", ["", "fill(0, 0, out)"], ids=["guarded", "compiled earlier"])
def test_parallel_true_does_not_abort_in_the_layer_that_is_not_thread_safe(first):
    run_child(f"{PARALLEL}{first}\nimport weavepy as wp\n{USES}{FROM_PYTHON}", env=WORK_QUEUE)
