"""A short row ends in a vector that overlaps the one before it, where masks are slow."""

import numpy as np
import pytest
from support.strict import fuse

from weavepy.compiler.llvm.target import host_levels


def framed_and_updated(x, y):
    y[:, 1:-1] += x
    return np.pad(x * 3, 1)


@pytest.mark.parametrize("target", host_levels() or [""])
@pytest.mark.parametrize("length", [3, 7, 13])
def test_no_element_is_updated_twice_and_no_neighbour_is_written(target, length, monkeypatch):
    monkeypatch.setenv("WEAVEPY_TARGET", target)
    x = np.arange(50.0 * length, dtype=np.float32).reshape(50, length)
    ours, theirs = np.ones((2, 50, length + 2), np.float32)
    assert np.array_equal(fuse(framed_and_updated)(x, ours), framed_and_updated(x, theirs))
    assert np.array_equal(ours, theirs)
