"""map_reduce, tessellate and tessellate_backward."""

import numpy as np
import pytest
from call_rig import X, same
from support.strict import fuse

import weavepy as wp

CUBE = np.random.default_rng(0).integers(-1, 3, (3, 4, 5)).astype(float)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("op", ["sum", "prod", "min", "max", "mean", "any", "all"])
def test_map_reduce(op):
    for options in ({}, {"axis": -1}, {"axis": (0, 2), "keepdims": True}):
        result = wp.map_reduce(lambda a, b: a * b, CUBE, CUBE[0], op=op, **options)
        same(result, getattr(np, op)(CUBE * CUBE[0], **options))


def test_map_reduce_of_ufuncs_tuples_and_fused_functions():
    assert wp.map_reduce(np.multiply, X, 2.0) == 20
    assert wp.map_reduce(lambda x: (x, -x), X, op="max") == (4, -1)
    assert wp.map_reduce(fuse(np.square), [1, 2]) == 5
    assert fuse(lambda x: wp.map_reduce(lambda y: y * x, x) + 1)(X) == 31
    out = np.zeros(())
    assert wp.map_reduce(abs, -X, out=out) is out and out == 10


def test_map_reduce_sees_what_each_new_lambda_captures():
    traced = []

    def total(weights, shift):
        return wp.map_reduce(lambda x: traced.append(1) or x * weights + shift, X)

    assert [total(X * n, n / 2) for n in range(3)] == [0, 32, 64]
    assert traced == [1]


def test_map_reduce_refuses_bad_arguments():
    with pytest.raises(ValueError, match="op must be one of sum"):
        wp.map_reduce(abs, X, op="median")
    with pytest.raises(TypeError, match="needs a function first, not ndarray"):
        wp.map_reduce(X, abs)
    with pytest.raises(TypeError, match="returned None"):
        wp.map_reduce(lambda x: None, X)
    with pytest.raises(np.exceptions.AxisError):
        wp.map_reduce(abs, X, axis=1)
    with pytest.raises(ValueError, match="zero-size"):
        wp.map_reduce(abs, X[:0], op="max")


def test_tessellate_takes_lists_and_any_spelling_of_a_shape():
    for shape in [(3, 4), [3, 4], (np.int64(3), np.int32(4))]:
        tiled = wp.tessellate([[1, 2], [3, 4]], shape)
        assert tiled.tolist() == [[1, 2, 1, 2], [3, 4, 3, 4], [1, 2, 1, 2]]
        assert wp.tessellate_backward(np.ones((3, 5)), shape)[0].tolist() == [2, 1, 1, 1]
    assert wp.tessellate(X, 5).tolist() == [1, 2, 3, 4, 1]


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ((), ()),
        ((3,), (10,)),
        ((5, 1, 1), (1003, 3, 3)),
        ((2, 3, 1, 2), (5, 3, 4, 7)),
        ((4, 3), (2, 7)),
        ((2, 2), (0, 3)),
    ],
)
def test_tessellate_and_its_gradient(small, large):
    rng = np.random.default_rng(0)
    x, grad = (rng.integers(-9, 9, shape).astype(np.float32) for shape in (small, large))
    index = tuple(i % n for i, n in zip(np.indices(large), small, strict=True))
    expected = np.zeros(small, np.float32)
    np.add.at(expected, index, grad)
    same(wp.tessellate(x, large), x[index])
    same(wp.tessellate_backward(grad, small), expected)
    same(wp.grad(lambda x, grad: np.sum(wp.tessellate(x, large) * grad))(x, grad), expected)


@pytest.mark.parametrize(("x", "shape"), [(np.ones((2, 2)), (4,)), (X, (-1,)), (X[:0], (3,))])
def test_tessellate_refuses_bad_shapes(x, shape):
    with pytest.raises(ValueError):
        wp.tessellate(x, shape)


def test_map_reduce_reduces_each_item_of_a_nest():
    assert wp.map_reduce(lambda x: {"a": x, "b": (-x, x > 2)}, X) == {"a": 10, "b": (-10, 2)}
    with pytest.raises(TypeError, match="returned a generator"):
        wp.map_reduce(lambda x: (item for item in x), X)
