"""Each rule against PyTorch or finite differences, on graphs that NumPy evaluates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from weavepy.compiler import graph
from weavepy.compiler.autodiff.backward import gradients
from weavepy.compiler.ops import OPS
from weavepy.compiler.trace.evaluate import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def random(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.2, 0.9, shape)


def weighted(node):
    """With unequal weights, so that a cotangent in the wrong place shows."""
    weights = graph.literal(random(*node.shape, seed=9).astype(node.dtype))
    return graph.elementwise("multiply", node, weights)


def check_differences(build, *arrays, order=2):
    """Compares derivatives up to `order` with central differences of the one before."""
    sources = [graph.parameter(slot, x.shape, x.dtype) for slot, x in enumerate(arrays)]
    result = weighted(build(*sources))
    for _ in range(order):
        derivatives = gradients(result, sources)
        for slot, actual in enumerate(evaluate(derivatives, dict(enumerate(arrays)))):
            expected = np.zeros(arrays[slot].shape)
            for index in np.ndindex(expected.shape):
                for step in (1e-6, -1e-6):
                    moved = arrays[slot].copy()
                    moved[index] += step
                    (value,) = evaluate([result], {**dict(enumerate(arrays)), slot: moved})
                    expected[index] += value.sum() / (2 * step)
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, strict=True)
        result = weighted(graph.elementwise("sin", derivatives[0]))


def arity(name):
    op = OPS[name]
    return op.lowering.__code__.co_argcount


STEP_FUNCTIONS = {"sign", "rint", "floor", "ceil", "trunc", "modf_integer", "floor_divide"}
SMOOTH = [name for name in OPS if any(OPS[name].derivatives)]


@pytest.mark.parametrize(
    "name", sorted({*SMOOTH, *STEP_FUNCTIONS} - {"cast", "where", "ldexp", "heaviside"})
)
def test_elementwise_ops(name):
    arrays = [random(4, seed=seed) for seed in range(arity(name))]
    if name == "arccosh":
        arrays[0] += 1
    elif not name.startswith(("log", "sqrt", "ndtri")) and "power" not in name:
        arrays[0] *= [1, -1, 1, -1]
    check_differences(lambda *xs: graph.elementwise(name, *xs), *arrays)


def test_every_float_ufunc_has_a_rule_or_is_a_step_function():
    for name in OPS.keys() - STEP_FUNCTIONS - {"spacing"}:
        types = getattr(getattr(np, name, None), "types", [])
        assert name in SMOOTH or not any(loop.endswith("d->d") for loop in types), name


def test_ops_with_other_operands():
    mask, counts = graph.literal([True, False, True]), graph.literal([2, -1, 0])
    check_differences(lambda a, b: graph.elementwise("where", mask, a, b), random(3), random(3))
    check_differences(lambda x: graph.elementwise("ldexp", x, counts, dtype=float), random(3))
    steps = graph.literal([-1.0, 0, 1])
    check_differences(lambda x: graph.elementwise("heaviside", steps, x), random(3))
    for exponent in (0, 1, 2, 0.5, -1.5):
        power = graph.constant(exponent, float)
        check_differences(lambda x, p=power: graph.elementwise("power", x, p), random(3))


KINKS = ["abs", "maximum", "minimum", "fmax", "fmin", "clip", "hypot", "atan2", "pow", "sqrt"]


@pytest.mark.parametrize("name", [*KINKS, "copysign", "logaddexp"])
def test_kinks_as_in_pytorch(name):
    torch = pytest.importorskip("torch")
    ours = {"abs": "absolute", "atan2": "arctan2", "pow": "power"}.get(name, name)
    values = [-1.0, 0, 1, 2] + [np.nan] * name.endswith(("imum", "max", "min"))
    arrays = [x.ravel() for x in np.meshgrid(*[values] * arity(ours))]
    sources = [graph.parameter(slot, x.shape, x.dtype) for slot, x in enumerate(arrays)]
    actual = evaluate(
        gradients(graph.elementwise(ours, *sources), sources), dict(enumerate(arrays))
    )
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    getattr(torch, name)(*tensors).sum().backward()
    for found, tensor in zip(actual, tensors, strict=True):
        expected = tensor.grad.numpy()
        if name == "hypot":  # At the origin PyTorch's hypot has NaN, and its norm has 0.
            expected = np.nan_to_num(expected)
        np.testing.assert_allclose(found, expected, rtol=1e-12)


@st.composite
def index_maps(draw):
    """Any affine view, with a source that is just large enough or a little larger."""
    rank = draw(st.integers(0, 3))
    shape = tuple(draw(st.lists(st.integers(1, 4), max_size=4)))
    step = st.sampled_from([0, 0, 0, 1, 1, -1, 2, -2, 3, 6])
    moves = [[draw(step) for _ in range(rank)] for _ in shape]
    reach = np.array(moves, int).reshape(len(shape), rank) * (np.array(shape, int)[:, None] - 1)
    origin = draw(st.integers(0, 1)) - np.minimum(reach, 0).sum(0)
    extents = origin + np.maximum(reach, 0).sum(0) + draw(st.integers(1, 2))
    return tuple(extents.tolist()), shape, origin.tolist(), moves


@settings(max_examples=300)
@given(index_maps())
def test_any_view(index_map):
    extents, *view = index_map
    source = graph.parameter(0, extents, float)
    viewed = graph.view(source, *view)
    numbered = np.arange(source.size, dtype=float).reshape(extents)
    read, actual = evaluate([viewed, *gradients(weighted(viewed), [source])], {0: numbered})
    expected = np.bincount(read.ravel().astype(int), random(read.size, seed=9), source.size)
    np.testing.assert_allclose(actual, expected.reshape(extents), strict=True)


@settings(max_examples=150)
@given(index_maps(), st.booleans())
def test_what_a_view_leaves_out_gets_no_gradient(index_map, masked):
    extents, shape, *view = index_map
    source = graph.parameter(0, extents, float)
    kept = graph.parameter(1, shape[-1:], bool)
    viewed = graph.view(graph.elementwise("log", source), shape, *view)
    if masked:
        viewed = graph.elementwise("where", kept, viewed, graph.constant(0, float))
    numbered = np.arange(source.size).reshape(extents)
    mask = (random(*shape[-1:]) > 0.4) | (not masked)
    (read,) = evaluate([graph.view(source, shape, *view)], {0: numbered})
    counts = np.bincount(read[..., mask].ravel().astype(int), minlength=source.size)
    counts = counts.reshape(extents)
    (actual,) = evaluate(gradients(viewed, [source]), {0: np.sign(counts), 1: mask})
    np.testing.assert_array_equal(actual, counts)


def test_slices_places_and_reshapes():
    def build(x, y):
        parts = [graph.strided_slice(x, [at, 1], (2, 2), [1, 2]) for at in (0, 1, 3)]
        joined = graph.reshape(graph.concatenate(parts, 1), (4, 3))
        return graph.place(joined, y, [3, 0], [-2, 1])

    check_differences(build, random(5, 4), random(2, 2))


@pytest.mark.parametrize("combiner", ["add", "multiply", "minimum", "maximum"])
def test_reductions_and_scans(combiner):
    x = random(2, 5, 2)
    if combiner == "multiply":
        x[0, 1, 0] = x[1, 2, 1] = x[1, 4, 1] = 0
    for axes in ([1], [0, 2]):
        check_differences(lambda x, axes=axes: graph.reduce(combiner, x, axes), x)
    check_differences(lambda x: graph.scan(combiner, x, 1), x)


@pytest.mark.parametrize("combiner", ["set", "add", "multiply", "minimum", "maximum"])
def test_scatters_with_repeated_indices(combiner):
    indices = [graph.literal([[2, 0], [2, 2]])]
    base, values = random(3, 2), random(2, 2, 2, seed=1)

    def build(base, values):
        return graph.scatter(combiner, base, indices, values)

    check_differences(build, base, values)
    values[0, 0] = values[1, 1, 0] = 0
    if combiner == "multiply":
        check_differences(build, base, values)


def test_gather():
    indices = [graph.literal([2, 0, 2]), graph.literal([1, 1, 1])]
    check_differences(lambda x: graph.gather(x, indices), random(3, 2, 2))


@pytest.mark.parametrize(
    ("left", "right", "batch", "summed"),
    [
        ((2, 3), (4, 3), 0, 1),
        ((3,), (3,), 0, 1),
        ((2,), (3,), 0, 0),
        ((2, 3, 1, 2, 2), (2, 4, 2, 2), 1, 2),
    ],
)
def test_contractions(left, right, batch, summed):
    check_differences(
        lambda a, b: graph.contract(a, b, batch, summed), random(*left), random(*right, seed=1)
    )
