"""What traces hold is bounded, and plans outlive the process."""

import numpy as np
import pytest
from support.child import run_child
from support.strict import fuse

from weavepy.compiler.call import keeping


def test_the_constants_of_all_functions_share_one_limit(monkeypatch):
    monkeypatch.setattr(keeping, "MAX_CONSTANT_BYTES", 100_000)
    first, second = (fuse(lambda x: (x * np.hamming(len(x))).sum()) for _ in "12")
    plain = fuse(lambda x: x + 1)
    plain(np.ones(3))
    first(np.ones(2000))
    favourite = first._specializations[0]
    for n in range(2001, 2012):
        for function in (first, second):
            assert function(np.ones(n)) == pytest.approx(np.hamming(n).sum())
            first(np.ones(2000))
    assert len(first._specializations) + len(second._specializations) == 100_000 // 16_100
    assert favourite in first._specializations
    assert plain._specializations


def test_a_trace_with_more_constants_than_the_limit_is_kept_alone(monkeypatch):
    monkeypatch.setattr(keeping, "MAX_CONSTANT_BYTES", 1000)
    function = fuse(lambda x: x * np.hamming(len(x)))
    for n in (500, 600):
        np.testing.assert_array_equal(function(np.ones(n)), np.hamming(n))
        assert len(function._specializations) == 1


RUN = """
    import sys, numpy as np, weavepy as wp
    f = wp.fuse(lambda x, i: ((x - x.mean()) * np.array([1.0, {factor}])[i] + x[i]), strict=True)
    for n in (10, 12, 300, 14):
        x, i = np.arange(n * 1.0), np.arange(n) % 2
        np.testing.assert_allclose(f(x, i), f.__wrapped__(x, i))
    np.testing.assert_raises(IndexError, f, x, i + 1)
    print("weavepy.compiler.plan" in sys.modules)
"""


def had_to_plan(cache, factor=2):
    env = {"WEAVEPY_CACHE_DIR": cache, "WEAVEPY_VERIFY": None}
    return run_child(RUN.format(factor=factor), env=env).stdout.strip() == "True"


def test_a_second_process_plans_nothing_unless_a_constant_differs(tmp_path):
    assert [had_to_plan(tmp_path, factor) for factor in (2, 2, 3, 2)] == [True, False, True, False]


@pytest.mark.parametrize("damage", [lambda data: data[:-9] + bytes(9 * [7]), lambda data: None])
def test_damaged_and_missing_entries_are_made_again(tmp_path, damage):
    had_to_plan(tmp_path)
    for half in (0, 1):
        for path in sorted(x for x in tmp_path.rglob("*") if x.is_file())[half::2]:
            data = damage(path.read_bytes())
            path.write_bytes(data) if data else path.unlink()
        had_to_plan(tmp_path)
    assert not had_to_plan(tmp_path)
