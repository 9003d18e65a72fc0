"""argmin and argmax across the edges of the blocks in which they search."""

import numpy as np
import pytest
from support.strict import fuse

from weavepy.compiler.trace.positions import BLOCK

LONG = 3 * BLOCK + 5
EDGES = [0, BLOCK - 1, BLOCK, 3 * BLOCK - 1, 3 * BLOCK, LONG - 1]


@pytest.fixture(params=[np.asarray, lambda x: np.maximum(x, x)], ids=["argument", "computed"])
def seen(request):
    return request.param


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32", "float64"])
def test_the_first_tie_wins(dtype, seen):
    fused = fuse(lambda x: seen(x).argmax())
    assert fused(np.zeros(LONG, dtype)) == 0
    for first in EDGES:
        x = np.zeros(LONG, dtype)
        x[[edge for edge in EDGES if edge >= first]] = 1
        assert fused(x) == first


def test_the_first_nan_beats_every_number(seen):
    fused = fuse(lambda x: (seen(x).argmin(), seen(x).argmax()))
    for first in EDGES:
        x = np.zeros(LONG, np.float32)
        x[1:3] = -np.inf, np.inf
        x[[first, -1]] = np.nan
        assert fused(x) == (first, first)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((3, LONG), 1), ((LONG, 3), 0), ((LONG, 3), None), ((7, 45, 100), None), ((2, LONG, 3), 1)],
)
def test_any_axis_and_layout(shape, axis, order, seen):
    x = np.asarray(np.random.default_rng(0).integers(0, 9000, shape), np.int32, order=order)
    np.testing.assert_array_equal(fuse(lambda x: seen(x).argmin(axis))(x), x.argmin(axis))


def test_blocks_that_a_mask_empties_do_not_count():
    x, mask = np.full(LONG, -np.inf), np.arange(LONG) > 2 * BLOCK
    fused = fuse(lambda x, mask: x[mask].argmax())
    assert fused(x, mask) == 0
    x[[5, LONG - 2]] = 1
    assert fused(x, mask) == x[mask].argmax()


@pytest.mark.parametrize("stride", [1, 0])
def test_a_costly_value_is_not_stored_whole(stride):
    x = np.random.default_rng(0).random(250 * BLOCK + 7)
    x = x if stride else np.broadcast_to(x[0], x.shape)
    fused = fuse(lambda x: np.argmax(np.sin(3 * x)))
    assert fused(x) == np.argmax(np.sin(3 * x))
    assert "MiB" not in fused.explain(x).splitlines()[-1]
