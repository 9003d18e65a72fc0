"""The names of the top-level package, and the examples of loops."""

import sys

import pytest
from support import ROOT, run_child, run_command

import weavepy as wp


def test_every_public_name_exists_and_no_other_is_listed():
    assert [name for name in dir(wp) if not name.startswith("__")] == sorted([*wp.__all__, "map"])
    assert all(getattr(wp, name).__doc__ for name in wp.__all__)
    with pytest.raises(AttributeError, match="no attribute 'parallel_map'"):
        wp.parallel_map  # noqa: B018


def test_loops_and_tasks_import_no_compiler():
    run_child("""
        import os, sys
        import weavepy as wp
        with wp.profile(os.devnull), wp.scope():
            wp.spawn(wp.parallel_for, 9, max)
            wp.parallel_reduce((3, 3), max, max)
            wp.parallel_for_staged(range(9), int, max, id)
        with wp.Executor() as pool:
            pool.submit(wp.map, abs, range(9))
        dir(wp)
        heavy = {"asyncio", "joblib", "llvmlite", "numba", "numpy", "threadpoolctl"}
        assert not {*heavy, "weavepy.compiler"} & set(sys.modules)
    """)


@pytest.mark.skipif(getattr(sys, "_is_gil_enabled", lambda: True)(), reason="needs free threading")
def test_nothing_turns_the_gil_on():
    run_child("""
        import sys
        import numpy as np
        import weavepy as wp
        assert wp.spawn(wp.grad(lambda x: wp.nn.relu(x).sum()), np.ones(9)).result().all()
        assert not sys._is_gil_enabled()
    """)


@pytest.mark.slow
@pytest.mark.parametrize("example", ["mandelbrot", "sparse_matvec"])
def test_the_examples_check_their_own_results(example):
    pytest.importorskip("numba")
    shown = run_command([sys.executable, ROOT / "examples" / f"{example}.py"]).stdout
    assert "agrees with" in shown
