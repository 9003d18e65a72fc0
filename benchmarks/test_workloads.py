"""The workloads of `weavepy bench` under pytest-benchmark: `pytest benchmarks -k loss`.

Here all contenders share one process, so this suits following one contender over time
(`--benchmark-compare`). To rank contenders, use `weavepy bench`.
"""

from functools import lru_cache

import pytest

from weavepy.bench import catalog
from weavepy.bench.checking import as_arrays, mismatch, widened
from weavepy.bench.errors import Unavailable
from weavepy.bench.workload import make_inputs

ENTRIES = [
    pytest.param(case, contender, id=f"{str(case).replace(' ', '-')}-{contender.name}")
    for case in catalog.select()
    for contender in case.contenders
]


@lru_cache(maxsize=1)
def right_answer(case):
    return as_arrays(case.workload.reference(*widened(make_inputs(case.workload, case.size))))


@pytest.mark.parametrize(("case", "contender"), ENTRIES)
def test_workload(benchmark, case, contender):
    workload = case.workload
    if contender.env or contender.launcher or workload.first or workload.reference is None:
        pytest.skip("needs a process of its own: use `weavepy bench`")
    try:
        contender.check_installed()
        call = contender.prepare(*make_inputs(case.workload, case.size))
    except (Unavailable, ModuleNotFoundError) as error:
        pytest.skip(str(error))
    result = call()
    if contender.role != "yardstick":
        assert mismatch(as_arrays(result), right_answer(case), case.workload.tolerance) is None
    benchmark.group = str(case)
    benchmark(call)
