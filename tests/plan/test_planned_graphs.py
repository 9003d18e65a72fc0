"""Random graphs give NumPy's values, whatever the planner's thresholds are."""

import importlib

import numpy as np
import pytest
from plan_rig import run_graph
from random_graphs import RandomGraph

from weavepy.compiler.llvm.target import current_target, host_levels

# With these, small arrays take the paths that are meant for large ones.
EAGER = {
    "INLINE_PLACE_ELEMENTS": 1,
    "LARGE_ELEMENTS": 16,
    "MIN_GROUP_ELEMENTS": 1,
    "MIN_TILE_NS": 20,
    "TILE_GROWTH_NS": 2,
    "RUN_ELEMENTS": 16,
    "MAX_TOTALS": 128,
    "MIN_SPLIT_TERMS": 2,
    "ENOUGH_TILES": 2,
    "MIN_RUN_BYTES": 1,
    "TRANSPOSED_BYTES": 64,
    "EXTRA_PASS_COST": 1,
    "HUGE_ELEMENTS": 64,
    "PARTIAL_RATIO": 1,
    "MEMORY_BYTES": 1,
    "MANY_ROWS": 2,
    "WIDEN_REUSE": 2,
    "RECOMPUTE_COST": 3,
    "PRIVATE_SCATTER_TERMS": 8,
    "PRIVATE_SCATTER_RATIO": 1,
    "PATCH_BYTES": 4096,
    "MIN_STREAMED_RUN": 1,
    "current_target": lambda: current_target()._replace(l2_bytes=64, l3_bytes=256),
}
STAGES = ["simplify", "fusion", "lower", "vectorise", "tiling", "groups", "schedule", "caching"]


def make_eager(monkeypatch):
    modules = [importlib.import_module(f"weavepy.compiler.plan.{name}") for name in STAGES]
    for name, value in EAGER.items():
        owners = [module for module in modules if hasattr(module, name)]
        assert owners, name
        for module in owners:
            monkeypatch.setattr(module, name, value)


def check(seed):
    case = RandomGraph(seed)
    outputs = run_graph(case.graph, case.arrays)
    for actual, expected in zip(outputs + case.arrays, case.outputs + case.finals, strict=True):
        assert actual.shape == expected.shape
        np.testing.assert_array_equal(actual, expected, err_msg=f"seed {seed}")


@pytest.mark.parametrize("seed", range(60))
def test_random_graph(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(100, 200))
def test_random_graph_with_eager_thresholds(seed, monkeypatch):
    make_eager(monkeypatch)
    check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("target", host_levels())
def test_many_random_graphs_on_each_target(target, monkeypatch):
    monkeypatch.setenv("WEAVEPY_TARGET", target)
    make_eager(monkeypatch)
    for seed in range(1000, 1300):
        check(seed)
