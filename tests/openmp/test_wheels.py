"""Real jobs in unmodified wheels give what they give on libgomp, at the same thread counts."""

import importlib.util
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from openmp_rig import RUN
from support import run_command

from weavepy.openmp.stubs import RUNTIME

JOBS = [sys.executable, Path(__file__).with_name("wheel_jobs.py")]
ENVIRONMENT = {
    # Without these, scikit-learn, numba and MKL stop at the number of cores.
    "OMP_NUM_THREADS": 5,
    "NUMBA_NUM_THREADS": 5,
    "MKL_DYNAMIC": "false",
    "NUMBA_THREADING_LAYER": "omp",
}
MODES = {"sklearn": "turns"}


@pytest.mark.slow
@pytest.mark.parametrize("wheel", ["torch", "sklearn", "lightgbm", "xgboost", "faiss", "numba"])
def test_a_wheel_agrees_with_libgomp(wheel, tmp_path):
    if importlib.util.find_spec(wheel) is None:  # Only the children need to import it.
        pytest.importorskip(wheel)

    def results(name, launcher=(), arguments=(), **env):
        path = tmp_path / f"{name}.npz"
        command = [*launcher, *JOBS, wheel, path, *arguments]
        done = run_command(command, env={**ENVIRONMENT, **env}, timeout=240)
        with np.load(path) as file:
            return dict(file), done.stderr

    # Passive, or libgomp would take minutes on a busy machine.
    expected, _ = results("libgomp", OMP_WAIT_POLICY="passive")
    assert str(RUNTIME) not in expected.pop("runtimes")
    launched, statistics = results("run", [*RUN, "--stats", "--"])
    assert re.search(rf": {MODES.get(wheel, 'claiming')} \(a tested library\)", statistics)
    installed, _ = results("install", arguments=["install"], WEAVEPY_OPENMP_MODE="strict")
    for actual in (launched, installed):
        assert list(actual.pop("runtimes")) == [str(RUNTIME)]
        assert actual.keys() == expected.keys()
        for name, value in expected.items():
            # Reductions combine in the order of arrival, on any runtime.
            error = 100 * np.finfo(value.dtype).eps if value.dtype.kind == "f" else 0
            scale = np.abs(value).max()
            np.testing.assert_allclose(actual[name], value, 0, error * scale, err_msg=name)
