"""`x[mask]` and `nonzero` on the pool, against NumPy's."""

import operator

import numpy as np
import pytest
from sorting_cases import LAYOUTS, N, assert_identical, check, check_method, outcome, spread

from weavepy.compiler.sorting import select

SHARES = [0, 1e-4, 0.1, 0.5, 0.99, 1]


def mask_of(shape, share=0.5):
    return np.random.default_rng(2).random(shape) < share


def check_select(x, key):
    assert_identical(outcome(select, x, key), outcome(operator.getitem, x, key))


@pytest.mark.parametrize("share", SHARES)
def test_items_of_each_width(share, instructions):
    mask = mask_of(20011, share)
    for dtype in "i1", "f2", "f4", "f8", "c16", "M8[s]":
        x = spread("u1", 20011 * np.dtype(dtype).itemsize).view(dtype)
        for layout in "C", "backwards", "strided":
            check_select(LAYOUTS[layout](x), mask)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(9000, 2), (300, 21, 3), (300, 1, 70), (256, 1100), (20000, 1)])
def test_masks_over_leading_axes(shape, layout):
    x = LAYOUTS[layout](spread("f4", shape))
    for rank in range(1, len(shape) + 1):
        mask = mask_of(shape[:rank])
        for key in mask, (mask,), (mask, slice(None)), LAYOUTS[layout](mask), mask & False:
            check_select(x, key)


def test_any_byte_but_zero_is_true(instructions):
    mask = (spread("u1") & 0x82).view(bool)
    assert_identical(select(np.arange(N), mask), np.flatnonzero(mask.view("u1")))
    check(np.nonzero, mask)


def test_other_keys_and_objects():
    x, mask = spread("f4", (9000, 3)), mask_of(9000)
    keys = [3, (), ..., mask[1:], mask.view("u1"), (mask, 1), (mask, slice(1, None)), (mask, None)]
    for key in [*keys, np.array(True), mask_of((3, 9000)), mask_of((9000, 3, 1)), "name", 9000]:
        check_select(x, key)
    for other in x.view(np.recarray), x.astype(object), x.astype(">f4"), np.broadcast_to(1, 9000):
        check_select(other, mask)
    check_select({"a": 1}, "a")
    check_select({"a": 1}, "b")
    check_select(None, 0)


@pytest.mark.parametrize("share", SHARES)
def test_nonzero_in_any_shape(share, instructions):
    for shape in N, (N, 1), (1, N), (500, 263), (50, 3, 1, 900), (33000, 2, 2):
        check(np.nonzero, mask_of(shape, share))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["?", "i2", "f8"])
def test_nonzero_of_any_dtype_and_layout(dtype, layout):
    x = np.round(spread("f4", (41, 60, 55))).astype(dtype)
    if dtype == "f8":
        x[0, 0, :2] = np.nan, 5e-324
        x.view("u8")[0, 0, 2] = 0x7FF0000000000001
    x = LAYOUTS[layout](x)
    check(np.flatnonzero, x)
    check_method("nonzero", lambda: x)


def test_where_with_one_argument_or_more():
    mask = mask_of(N)
    check(np.where, mask)
    check(np.where, mask, 1, 2.0)
    check(np.where, mask, 1)
    check(np.nonzero, mask * 1j)
