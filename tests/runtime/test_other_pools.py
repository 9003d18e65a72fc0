"""threadpoolctl and joblib."""

import pytest
from runtime_rig import pool_of
from support import run_child

import weavepy as wp

threadpoolctl = pytest.importorskip("threadpoolctl")


@pytest.mark.parametrize(
    "imports",
    [
        "import weavepy, threadpoolctl",
        "import threadpoolctl; threadpoolctl.threadpool_info(); import weavepy",
        "import weavepy, importlib.util; importlib.util.find_spec('threadpoolctl')\n"
        "import threadpoolctl",
    ],
    ids=["weavepy first", "threadpoolctl first", "looked up first"],
)
def test_the_pool_is_listed_once_whatever_the_order_of_imports(imports):
    code = f"""{imports}
(pool,) = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "weavepy"]
assert (pool["num_threads"], pool["version"]) == (3, weavepy.__version__)
assert type(threadpoolctl.__loader__).__module__.endswith("importlib_external")
"""
    run_child(code, env={"WEAVEPY_NUM_THREADS": 3})


def test_limits_apply_and_are_undone():
    with pool_of(4):
        with threadpoolctl.threadpool_limits(1):
            assert wp.get_num_threads() == wp.spawn(wp.get_num_threads).result() == 1
        with wp.threads(3), threadpoolctl.threadpool_limits(2, user_api="weavepy"):
            assert wp.get_num_threads() == 2
        with threadpoolctl.threadpool_limits(1, user_api="blas"):
            assert wp.get_num_threads() == 4


@pytest.mark.slow
def test_joblibs_processes_share_out_the_cores():
    pytest.importorskip("joblib")
    run_child(
        """
        import joblib
        import weavepy as wp

        def counts():
            return set(joblib.Parallel(2)(joblib.delayed(wp.get_num_threads)() for _ in range(4)))

        assert counts() == {max(joblib.cpu_count() // 2, 1)}
        with joblib.parallel_config("loky", inner_max_num_threads=3):
            assert counts() == {3}
        """,
        env={"WEAVEPY_NUM_THREADS": None, "OMP_NUM_THREADS": None},
    )
