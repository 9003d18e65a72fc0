"""`grad` and its kin as users call them, compiled."""

import collections
import dataclasses
import functools
import math
import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from numpy.typing import NDArray
from support.strict import fuse

import weavepy as wp

X = np.array([0.5, -1.0, 2.0])
SCALE = 2.0
Array = NDArray[np.float64]
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: np.ndarray
    bias: np.ndarray | None


def cubes(x):
    return np.sum(x**3)


def normal(*shapes, dtype=float):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def check_against_torch(ours, theirs, *arrays):
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    expected = theirs(torch, *tensors)
    expected.backward()
    value, found = wp.value_and_grad(ours, tuple(range(len(arrays))))(*arrays)
    assert_allclose(value, expected.item(), rtol=1e-10)
    for gradient, tensor in zip(found, tensors, strict=True):
        assert_allclose(gradient, tensor.grad.numpy(), rtol=1e-9, atol=1e-12, strict=True)


def test_a_network_against_pytorch():
    labels = np.array([0, 2, 1, 2, 0])

    def loss(x, w1, b1, w2):
        hidden = np.tanh(x @ w1.T + b1)
        hidden = (hidden - hidden.mean(1, keepdims=True)) / hidden.std(1, keepdims=True)
        logits = np.einsum("bh,ch->bc", hidden, w2)
        shifted = logits - logits.max(1, keepdims=True)
        return np.mean(np.log(np.exp(shifted).sum(1)) - shifted[np.arange(5), labels])

    def reference(torch, x, w1, b1, w2):
        hidden = torch.layer_norm(torch.tanh(x @ w1.T + b1), [6], eps=0)
        return torch.nn.functional.cross_entropy(hidden @ w2.T, torch.tensor(labels))

    check_against_torch(loss, reference, *normal((5, 4), (6, 4), 6, (3, 6)))


@pytest.mark.parametrize("stride", [1, 2, 3, 4])
def test_sliding_windows_against_pytorch(stride):
    def ours(x, w):
        windows = sliding_window_view(np.pad(x, 1), (3, 3))[::stride, ::stride]
        return np.sum((windows * w).sum((2, 3)) ** 2)

    def theirs(torch, x, w):
        return (torch.conv2d(x[None], w[None, None], stride=stride, padding=1) ** 2).sum()

    check_against_torch(ours, theirs, *normal((9, 20), (3, 3)))


def test_updates_of_local_arrays_against_pytorch():
    def program(x, out):
        out[1:-1] = x[2:] - 2 * x[1:-1] + x[:-2]
        out[[0, 3]] = x[[5, 5]]
        out[out < 0] *= 3
        out += x.cumsum(0)
        return (out * out).sum() + x.cumprod(0).sum() + x.prod()

    check_against_torch(
        lambda x: program(x, np.zeros(8)), lambda torch, x: program(x, 0 * x), *normal(8)
    )


def test_the_gradient_of_tessellate_is_tessellate_backward():
    small, weights = normal((2, 3), (5, 7))
    gradient = wp.grad(lambda x: np.sum(wp.tessellate(x, (5, 7)) * weights))(small)
    expected = np.pad(weights, ((0, 1), (0, 2))).reshape(3, 2, 3, 3).sum((0, 2))
    assert_allclose(gradient, expected)


def test_ties_and_kinks():
    x = np.array([0.0, 2, 2, -1])
    assert_array_equal(wp.grad(np.max)(x), [0, 0.5, 0.5, 0])
    assert_array_equal(wp.grad(lambda x: abs(x).sum())(x), [0, 1, 1, -1])
    assert_array_equal(wp.grad(lambda x: np.clip(x, 0, 2).sum())(x), [1, 1, 1, 0])
    assert_array_equal(wp.grad(lambda x: np.maximum.accumulate(x).sum())(x), [1, 1, 2, 0])
    assert_array_equal(wp.grad(np.linalg.norm)(np.zeros(3)), [0, 0, 0])
    assert_array_equal(wp.grad(np.std)(np.ones(3)), [0, 0, 0])
    assert (
        wp.grad(lambda x, y: -y * x + np.maximum(x, 0) + np.log1p(np.exp(-abs(x))))(0.0, 1) == -0.5
    )


def test_nan_in_what_is_not_selected():
    x = np.array([4.0, -1])
    assert_array_equal(wp.grad(lambda x: np.where(x > 0, np.sqrt(x), 0).sum())(x), [0.25, 0])
    assert_array_equal(wp.grad(lambda x: np.sqrt(x[x > 0]).sum())(x), [0.25, 0])
    assert_array_equal(wp.grad(np.nansum)(np.array([1, np.nan])), [1, 0])


def test_what_a_function_leaves_out_gets_no_gradient():
    x, holes = np.array([4.0, -1, 0]), np.array([1, np.nan, 3, 8])
    root = wp.grad(lambda x: np.sqrt(x, out=np.zeros(3), where=x > 0).sum())
    assert_array_equal(root(x), [0.25, 0, 0])
    inverse = wp.grad(lambda x: np.divide(1, x, out=np.zeros(3), where=x != 0).sum())
    assert_array_equal(inverse(x), [-1 / 16, -1, 0])
    assert_array_equal(wp.grad(lambda x: np.interp(x, [0, 1], [1, 3]).sum())(x), [0, 0, 2])
    for name in ("mean", "var", "std", "max", "prod"):
        expected = np.insert(wp.grad(getattr(np, name))(holes[[0, 2, 3]]), 1, 0)
        assert_allclose(wp.grad(getattr(np, f"nan{name}"))(holes), expected, err_msg=name)


def test_python_functions_of_a_float_are_differentiated():
    assert_allclose(wp.grad(lambda x: math.sin(x) * float(x))(2.0), 2 * np.cos(2) + np.sin(2))


def test_a_differentiated_argument_keeps_its_layout():
    def second_in_memory(x):
        return x.ravel("K")[1]

    assert_array_equal(wp.grad(second_in_memory)(np.ones((2, 2), order="F")), [[0, 0], [1, 0]])


def test_gradients_have_the_nesting_shapes_and_dtypes_of_the_arguments():
    def loss(p):
        a, b = p["pair"]
        return np.sum(a * b) * p["scales"][0] + np.sum(p["layer"].weight ** 2)

    half, unused = X.astype(np.float16), np.ones((2, 0), np.float32)
    found = wp.grad(loss)(
        {"pair": Pair(half, np.float32(3)), "scales": [2.0, unused], "layer": Layer(X, None)}
    )
    assert_array_equal(found["pair"].first, np.full(3, 6, np.float16), strict=True)
    assert (type(found["pair"].second), found["pair"].second) == (np.float32, 3)
    assert (type(found["scales"][0]), found["scales"][0]) == (float, 4.5)
    assert_array_equal(found["scales"][1], unused, strict=True)
    assert_array_equal(found["layer"].weight, 2 * X)
    assert found["layer"].bias is None


def test_argnums_keywords_and_aux():
    def loss(a, b, power=1):
        return np.sum(a * b**power), {"mean": a.mean()}

    (by_b, by_a), aux = wp.grad(loss, (-1, 0), has_aux=True)(X, X, power=2)
    assert_allclose([by_b, by_a], [2 * X**2, X**2])
    (value, same_aux), _ = wp.value_and_grad(loss, has_aux=True)(X, X)
    assert (value, aux, same_aux) == (X @ X, {"mean": 0.5}, {"mean": 0.5})


def test_the_gradients_of_a_sum_are_separate_arrays():
    first, second = wp.grad(lambda a, b: np.sum(a + b), (0, 1))(X, X)
    first += 1
    assert (first.tolist(), second.tolist()) == ([2, 2, 2], [1, 1, 1])


def test_higher_orders():
    assert_allclose(wp.grad(wp.grad(wp.grad(np.sin)))(1.0), -math.cos(1))
    assert_allclose(wp.grad(lambda x, v: wp.grad(cubes)(x) @ v)(X, X + 1), 6 * X * (X + 1))
    # The inner derivative must not see the outer variable as its own.
    assert wp.grad(lambda x: x * wp.grad(lambda y: x + y)(x))(3.0) == 1


def test_a_training_step_in_one_fused_call():
    @fuse
    def step(w, rate):
        value, gradient = wp.value_and_grad(fuse(cubes))(w)
        w -= rate * gradient
        return value + wp.grad(cubes)(np.ones(2)).sum()

    w = X.copy()
    assert step(w, 0.5) == cubes(X) + 6
    assert_array_equal(w, X - 1.5 * X**2)


def test_an_inner_function_may_be_annotated_with_an_array_alias():
    @fuse
    def step(x):
        def loss(x: Array):
            return cubes(x)

        return wp.grad(loss)(x)

    assert_array_equal(step(X), 3 * X**2)


def test_a_changed_global_is_seen(monkeypatch):
    gradient = wp.grad(lambda x: np.sum(x * SCALE))
    assert gradient(X)[0] == 2
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert gradient(X)[0] == 5


def test_pickling():
    assert_array_equal(pickle.loads(pickle.dumps(wp.grad(cubes)))(X), 3 * X**2)


def test_a_long_chain():
    def chain(x):
        for _ in range(1500):
            x = x + x * 1e-3
        return x.sum()

    assert_allclose(wp.grad(chain)(X), 1.001**1500)


def test_stop_gradient():
    assert wp.stop_gradient(X) is X
    assert_array_equal(wp.grad(lambda x: np.sum(x * wp.stop_gradient({"x": x})["x"]))(X), X)
    assert wp.grad(wp.grad(lambda x: x * x * wp.stop_gradient(x)))(3.0) == 6


def write_to_argument(x):
    x += 1
    return x.sum()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: wp.grad(3), TypeError, "needs a function"),
        (lambda: wp.grad(cubes, "x"), TypeError, "argnums must be"),
        (lambda: wp.grad(cubes, 1)(X), TypeError, "1 positional argument"),
        (lambda: wp.grad(cubes, (0, -1))(X), ValueError, "twice"),
        (lambda: wp.grad(cubes)(3), TypeError, "argument 0 is int64"),
        (lambda: wp.grad(cubes)({"w": "a"}), TypeError, r"argument 0\['w'\] is str"),
        (lambda: wp.grad(np.sin)(X), TypeError, r"shape \(3,\)"),
        (lambda: wp.grad(np.argmax)(X), TypeError, "not int64"),
        (lambda: wp.grad(lambda x: (x.sum(), x))(X), TypeError, "has_aux"),
        (lambda: wp.grad(cubes, has_aux=True)(X), TypeError, "a pair"),
        (lambda: wp.grad(lambda x: np.sort(x)[0])(X), TypeError, "numpy.sort has no"),
        (lambda: wp.grad(write_to_argument)(X.copy()), ValueError, "being differentiated"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_error_about_the_result_points_at_the_call():
    with pytest.raises(TypeError, match=r"test_grad\.py:\d+: wp\.grad\(np\.sin\)\(X\)"):
        wp.grad(np.sin)(X)


@functools.partial(wp.custom_vjp, nondiff_argnums=(0,))
def clip_gradient(limit, x):
    return x


clip_gradient.defvjp(
    lambda limit, x: (clip_gradient(limit, x), None),
    lambda limit, _, g: (np.clip(g, -limit, limit),),
)


def test_a_custom_rule_applies_to_gradients_alone():
    def loss(x):
        return np.sum(clip_gradient(1.5, x=x) ** 2)

    assert loss(X) == fuse(loss)(X) == X @ X
    assert_array_equal(wp.grad(loss)(X), [1, -1.5, 1.5])


def test_a_custom_rule_with_nested_arguments_and_several_results():
    @wp.custom_vjp
    def split(p, index):
        return p["a"] * p["b"], p["a"][index], index + 1

    def backward(residuals, cotangents):
        (p, index), (product, picked, _) = residuals, cotangents
        by_a = 10 * product * p["b"]
        by_a[index] += picked
        return {"b": None, "a": by_a}, None

    split.defvjp(lambda p, index: (split(p, index), (p, index)), backward)
    found = wp.grad(lambda p: split(p, 1)[0].sum() + 7 * split(p, 2)[1])({"a": X, "b": X})
    assert_array_equal(found["a"], 10 * X + [0, 0, 7])
    assert_array_equal(found["b"], [0, 0, 0])


def test_second_order_goes_through_the_custom_rule():
    exp = wp.custom_vjp(lambda x: np.exp(x))

    def forward(x):
        y = exp(x)
        return y, y

    exp.defvjp(forward, lambda y, g: (2 * g * y,))
    assert wp.grad(wp.grad(exp))(0.0) == 4
    with pytest.raises(RuntimeError, match="present rule"):
        exp.defvjp(forward, forward)


def test_residuals_are_safe_from_later_writes():
    exp = wp.custom_vjp(lambda x: np.exp(x))
    exp.defvjp(lambda x: (np.exp(x),) * 2, lambda y, g: (g * y,))

    def loss(x):
        y = exp(x)
        y *= 3
        return y.sum()

    assert_allclose(wp.grad(loss)(X), 3 * np.exp(X))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (None, "defvjp"),
        ((cubes, cubes), "returns a pair"),
        ((lambda x: (x.sum(), x), lambda x, g: g * x), "tuple of 1"),
        ((lambda x: (x.sum(), x), lambda x, g: (g,)), r"shape \(\) for argument 0"),
    ],
)
def test_a_faulty_custom_rule_is_refused(rules, message):
    function = wp.custom_vjp(cubes)
    if rules:
        function.defvjp(*rules)
    with pytest.raises(TypeError, match=message):
        wp.grad(function)(X)


@pytest.mark.parametrize("argnums", [1, (0, 1)])
def test_a_gradient_around_a_custom_rule_is_not_dropped(argnums):
    def loss(x, scale):
        scaled = wp.custom_vjp(lambda x: x * scale)
        scaled.defvjp(lambda x: (x * scale, None), lambda _, g: (g * scale,))
        return scaled(x).sum()

    assert_array_equal(wp.grad(loss)(X, X + 1), X + 1)
    with pytest.raises(TypeError, match="not one of its differentiable arguments"):
        wp.grad(loss, argnums)(X, X)
