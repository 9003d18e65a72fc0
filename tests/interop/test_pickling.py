"""Fused functions go to other processes, which compile them for themselves."""

import copy
import pickle

import numpy as np
import pytest
from support import run_child
from support.strict import fuse

import weavepy as wp

X = np.arange(3.0)


def plain(x):
    return np.sum(x * x)


@fuse
def decorated(x):
    return np.sum(x * x)


class Model:
    def __init__(self):
        self.weights = X

    @fuse
    def score(self, x):
        return np.sum(self.weights * x)


@pytest.mark.parametrize("function", [decorated, Model.score, wp.map_reduce, wp.tessellate])
def test_importable_functions_go_by_name(function):
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize(
    "function",
    [fuse(plain), wp.grad(plain), wp.value_and_grad(decorated), fuse(np.sum), Model().score],
)
def test_others_go_as_what_they_wrap(function):
    expected = function(X)
    for twin in (pickle.loads(pickle.dumps(function)), copy.deepcopy(function)):
        np.testing.assert_equal(twin(X), expected)


def test_cloudpickle_takes_closures_along():
    cloudpickle = pytest.importorskip("cloudpickle")
    weights = np.ones(3)
    function = fuse(lambda x: decorated(x * weights))
    function(X)
    pickled = cloudpickle.dumps(function)
    weights[:] = 0
    assert (pickle.loads(pickled)(X), function(X)) == (5, 0)


@pytest.mark.slow
def test_a_scripts_functions_reach_new_processes():
    pytest.importorskip("cloudpickle")
    run_child(
        """
        import multiprocessing, subprocess, sys

        import cloudpickle
        import numpy as np

        import weavepy as wp

        SCALE = np.float64([1, 2])

        @wp.fuse
        def power(x, count=2):
            return SCALE if count == 0 else x * power(x, count - 1)

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.apply(power, (3.0,)).tolist() == [9, 18]
            code = "import pickle, sys; assert pickle.load(sys.stdin.buffer)(2.0)[1] == 8"
            subprocess.run([sys.executable, "-c", code], input=cloudpickle.dumps(power), check=True)
        """
    )
