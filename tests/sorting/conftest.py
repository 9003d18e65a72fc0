import pytest

import weavepy as wp
from weavepy.compiler.sorting import _native, lines


@pytest.fixture(autouse=True)
def shared_early(monkeypatch):
    """On one thread, and for a short line, most calls are left to NumPy."""
    monkeypatch.setattr(lines, "_SHORTEST_SHARED", 1 << 14)
    before = wp.get_num_threads()
    wp.set_num_threads(3)
    yield
    wp.set_num_threads(before)


@pytest.fixture(params=["wide", "plain"])
def instructions(request):
    _native.allow_wide(request.param == "wide")
    yield
    _native.allow_wide(True)
