"""The steps of a contraction, run directly, for every kind of layout and on every target."""

from pathlib import Path

import numpy as np
import pytest
from contraction_rig import expected, run, view_of
from numpy.lib.stride_tricks import sliding_window_view
from support import run_child

from weavepy.compiler.graph import Contraction
from weavepy.compiler.llvm.target import host_levels
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Product
from weavepy.compiler.plan.schedule import schedule
from weavepy.compiler.tuning import current_tuning, tuned

TARGETS = host_levels() or [""]
# The oldest of three targets waits for the slow tests.
QUICK_TARGETS = TARGETS[:2]


def check_in_child(target, calls, check="check_random_problems"):
    """A stray access hits an unreadable page, and so would end the process."""
    code = f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        from contraction_rig import {check}
        for arguments in {calls!r}:
            {check}(*arguments)
    """
    run_child(code, env={"WEAVEPY_TARGET": target})


@pytest.mark.parametrize("target", QUICK_TARGETS)
def test_any_strides_give_exact_sums_without_stray_accesses(target):
    check_in_child(target, [(1, 40, "float32"), (2, 12, "float64", (2, 30, 30, 9000))])


@pytest.mark.parametrize("target", QUICK_TARGETS)
@pytest.mark.parametrize(
    ("kind", "count"),
    [("windows", 24), ("depthwise", 15), ("panels", 6), ("gram_matrices", 3), ("sweeps", 3)],
)
def test_the_special_forms_give_exact_sums_without_stray_accesses(target, kind, count):
    check_in_child(target, [(1, count, "float32")], f"check_random_{kind}")


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("kind", "count"),
    [("windows", 40), ("depthwise", 20), ("panels", 6), ("gram_matrices", 4), ("sweeps", 4)],
)
def test_many_more_of_the_special_forms(target, kind, count):
    check_in_child(target, [(2, count, "float32"), (3, count, "float64")], f"check_random_{kind}")


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_many_more_layouts(target):
    calls = [
        (3, 100, "float32"),
        (4, 50, "float64"),
        (5, 15, "float32", (2, 700, 700, 1500)),
        (6, 20, "float32", (2, 20, 20, 100_000)),
        (7, 30, "float32", (500, 9, 9, 40)),
    ]
    check_in_child(target, calls)


def integers(*shape):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)


def test_strides_that_are_no_multiple_of_the_element():
    records = np.zeros((40, 50), [("flag", "u1"), ("value", "f4")])
    records["value"] = integers(40, 50)
    left = records["value"]
    assert np.array_equal(run(left, left[::-1], 0, 1)[0], left @ left[::-1].T)


@pytest.mark.parametrize("order", [None, (1, 0)])
def test_a_long_tile_is_cut_into_steps(order):
    left, right = integers(300, 2500), integers(2500, 290).T
    with tuned(longest_tile_ns=1e4, largest_temporary_bytes=0):
        got, steps = run(left, right, 0, 1, order, (np.float32(2), integers(290)))
    assert sum(step.describe().startswith("contract") for step in steps) > 1
    assert np.array_equal(got, expected(left, right, 0, 1) * 2 + integers(290))


def test_float32_sums_of_millions_of_terms_stay_accurate():
    left = np.random.default_rng(0).random((3, 3_000_000), np.float32)
    got, _ = run(left, left, 0, 1)
    np.testing.assert_allclose(got, expected(left, left, 0, 1), rtol=3e-7)


def test_infinities_stay_in_their_own_row_and_column():
    left, right = integers(7, 20) + 4, integers(19, 20) + 4
    left[6, 3], right[18, 19] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(run(left, right, 0, 1)[0], left @ right.T)


def plan(left, right, summed):
    """Arrays that were never touched take no memory."""
    out = np.empty(left.shape[:-summed] + right.shape[:-summed], left.dtype)
    views = map(view_of, (left, right, out))
    return schedule([Product(Contraction(0, summed), *views)], LiteralPool(), current_tuning())


def working_bytes(steps):
    buffers = {word.buffer for step in steps for call in step.calls for word in call.words}
    return sum(buffer.nbytes for buffer in buffers - {None})


def test_a_small_product_is_one_call_with_no_packing():
    (step,) = plan(np.empty((32, 32), "f4"), np.empty((32, 32), "f4").T, 1)
    assert (step.grid, len(step.calls), working_bytes([step])) == ((), 1, 0)


def test_windows_are_never_expanded_whole():
    images = np.empty((16, 64, 114, 114), "f4")
    windows = sliding_window_view(images, (3, 3), (2, 3))
    forward = plan(np.empty((64, 64, 3, 3), "f4"), windows.transpose(0, 2, 3, 1, 4, 5), 3)
    gradient = np.empty((16, 64, 112, 112), "f4").transpose(1, 0, 2, 3)
    backward = plan(gradient, windows.transpose(1, 4, 5, 0, 2, 3), 3)
    assert max(working_bytes(forward), working_bytes(backward)) < windows.nbytes / 10


@pytest.mark.parametrize("sizes", [(2048, 2048, 2048), (8, 8, 10**7), (4096, 4096, 50_000)])
def test_large_products_have_many_short_tiles(sizes):
    rows, columns, depth = sizes
    steps = plan(np.empty((rows, depth), "f4"), np.empty((columns, depth), "f4"), 1)
    assert max(step.tile_ns for step in steps) < 10e6
    assert max(np.prod(step.grid) for step in steps) >= 16
