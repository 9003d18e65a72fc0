"""What may be passed and returned, and what leads to a new trace."""

import collections
import dataclasses
import inspect
import warnings
from typing import NamedTuple

import numpy as np
import pytest
from call_rig import X, same, traces
from support.strict import fuse

from weavepy.compiler.call import fused, keeping


class Pair(NamedTuple):
    first: object
    second: object


@dataclasses.dataclass
class Box:
    content: object
    label: str = "box"


def test_nested_arguments_and_results():
    @fuse
    def function(tree):
        (a, [b, c]), box = tree["pair"], tree["box"]
        return {"list": [a + b, None], "pair": Pair(c * 2, "text"), "box": Box(box.content.sum())}

    for x in (X + 1, X + 2):
        result = function({"pair": Pair(x, [X, 0.5]), "box": Box(x)})
        expected = {"list": [x + X, None], "pair": Pair(1.0, "text"), "box": Box(x.sum())}
        np.testing.assert_equal(result, expected)
        assert type(result["pair"]) is Pair and type(result["pair"].first) is float
    assert traces(function) == 1


def test_the_structure_of_an_argument_is_guarded():
    function = fuse(lambda tree: [type(tree).__name__, *(item * 2 for item in tree)])
    trees = [(X,), [X], (X, X), Pair(X, X), {"a": 1, "b": 2}, {"b": 1, "a": 2}, {1: 0}, {1.0: 0}]
    for tree in [*trees, collections.OrderedDict(a=1), collections.defaultdict(int, a=1)] * 2:
        assert repr(function(tree)) == repr(function.__wrapped__(tree))


def test_results_are_new_unless_they_are_arguments():
    function = fuse(lambda x, tree: (x, tree, x[::2], y := x + 1, y, x + 1, []))
    x, tree = X.copy(), {"x": X}
    first, second = function(x, tree), function(x, tree)
    assert first[0] is x and first[1] is tree and first[3] is first[4]
    fresh = [first[2], first[3], first[5], second[3]]
    assert not any(np.shares_memory(a, b) for a in fresh for b in [x, *fresh] if a is not b)
    assert first[6] is not second[6]


@pytest.mark.parametrize("make", [X.copy, dict, lambda: Box(1)])
def test_is_tells_one_object_from_two(make):
    function, one = fuse(lambda a, b: a is b), make()
    assert [function(one, b) for b in (make(), one, make(), one)] == [False, True] * 2


def test_dataclass_helpers_and_subclasses_of_numbers():
    class Rate(float):
        pass

    function = fuse(lambda b, rate: dataclasses.asdict(b) | {"x": b.content * rate})
    np.testing.assert_equal(function(Box(X), Rate(2)), {"content": X, "label": "box", "x": X * 2})
    renamed = fuse(lambda box: dataclasses.replace(box, label="new"))(Box(X))
    assert renamed.content is X and renamed.label == "new"


def test_keywords_defaults_and_variadics():
    @fuse
    def function(x, y=2, *rest, self=1, **named):
        return (x - y + sum(rest)) * self + sum(named.values())

    calls = [
        ((X,), {}),
        ((X, X * 3), {}),
        ((), {"x": X, "y": X * 3}),
        ((), {"y": X, "x": X * 3}),
        ((X, 1, X, X), {"self": 2.0, "args": X}),
    ]
    for args, kwargs in calls * 2:
        same(function(*args, **kwargs), function.__wrapped__(*args, **kwargs))
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'x'"):
        function()


def test_many_arguments():
    arrays = [np.full(2, number) for number in range(150)]
    same(fuse(lambda arrays: arrays[7] + arrays[-1])(arrays), np.full(2, 156))
    with pytest.raises(TypeError, match="Gather those of `names`"):
        fuse(lambda names: 0)(["name"] * 60_000)


def test_ints_bools_strings_and_none_are_static():
    function = fuse(lambda x, option: (x[:1], repr(option)))
    options = [1, True, 2, 1 << 80, "1", None, (1,), (True,), np.dtype("f4"), np.float32, slice(2)]
    for option in options * 2:
        with warnings.catch_warnings(action="ignore"):
            assert function(X, option)[1] == repr(option)
    assert traces(function) == len(options)


@pytest.mark.parametrize("kind", [float, np.float64, np.float16, np.int8, np.bool_])
def test_floats_and_numpy_scalars_are_run_time_values(kind):
    function, x = fuse(lambda x, factor: x * factor), np.float32([1, 3])
    for value in (0, 1.1, 100):
        same(function(x, kind(value)), x * kind(value))
    assert traces(function) == 1


def test_python_floats_keep_pythons_arithmetic():
    function, x = fuse(lambda x, a, b: (x * (a / b), a - b)), np.float32([1, 3])
    scaled, difference = function(x, 1.0, 3.0)
    same(scaled, x * (1 / 3))
    assert type(difference) is float and difference == -2
    with pytest.raises(ZeroDivisionError):
        function(x, 1.0, 0.0)


def test_scalars_that_decide_a_branch_or_a_size_stay_run_time_values():
    @fuse
    def function(x, switch, count, factor):
        try:
            return x[:count] * factor if switch > 0 else x
        except Exception:
            return None

    for args in [(1.0, np.int64(2), 2.0), (1.0, np.int64(2), 3.0), (1.0, np.int64(3), 3.0)]:
        same(function(X, *args), function.__wrapped__(X, *args))
    assert traces(function) == 1
    assert function(X, -1.0, np.int64(3), 3.0) is X


def test_functions_are_arguments_like_any_other():
    apply = fuse(lambda function, x: function(x))
    for factor in (2.0, 3.0, 4.0):
        same(apply(lambda x: x * factor, X), X * factor)  # noqa: B023
    assert traces(apply) == 1
    for function in (np.negative, np.square, abs, fuse(lambda x: x + 1)):
        same(apply(function, -X), function(-X))


# ---- Retracing ----


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (lambda n: (X, {"step": n}), r"value of `options\['step'\]`"),
        (lambda n: (np.ones(n + 1), {"step": 0}), "shape, strides or dtype of `x`"),
    ],
)
def test_repeated_retracing_warns_once_and_names_the_argument(arguments, cause):
    function = fuse(lambda x, options: (str(x.shape), str(options["step"])))
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        for n in range(100):
            function(*arguments(n))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_a_few_options_or_many_functions_give_no_warning():
    function = fuse(lambda x, a, b: x)
    for a, b in np.ndindex(6, 6):
        function(X, a, b)
    apply = fuse(lambda function, x: function(x))
    for size in range(50):
        apply(eval(f"lambda x: {size}"), np.ones(size))


@pytest.mark.filterwarnings("ignore:.*has been traced")
def test_the_traces_that_are_kept_are_the_latest_used(monkeypatch):
    monkeypatch.setattr(keeping, "MAX_SPECIALIZATIONS", 4)
    traced = []
    function = fuse(lambda number: traced.append(int(number)))
    for number in range(1, 20):
        function("0"), function(str(number))
    assert traces(function) == 4 and traced == list(range(20))


def test_clear_cache_forgets_every_trace():
    traced = []
    function = fuse(lambda x: traced.append(1))
    function(X), function(X), function.clear_cache(), function(X)
    assert traced == [1, 1]


def test_run_time_ints_do_not_retrace_through_a_caller():
    shifted = fused.Fused(lambda x, seed: x + seed, runtime_ints=["seed"])
    function = fuse(lambda x, step, count: shifted(x[:count], seed=2 * step + 1))
    for step in range(30):
        same(function(X, step, 2 + step % 2), X[: 2 + step % 2] + 2 * step + 1)
    assert traces(function) <= 3


# ---- Composition ----


def test_a_fused_function_becomes_part_of_its_caller():
    inner = fuse(lambda x: x * 2)
    outer = fuse(lambda x: inner(inner(x) + 1).sum())
    inner(X)
    assert outer(X) == 48 and traces(inner) == 1
    assert outer.explain(X).startswith("1 pass")
    assert fuse(lambda x: fuse(lambda y: y * x)(x + 1))(X).tolist() == [2, 6, 12, 20]
    assert fuse(outer) is outer


def test_methods():
    class Layer:
        def __init__(self, weights):
            self.weights = weights

        @fuse
        def forward(self, x):
            """Scales."""
            return x * self.weights

        @fuse
        def twice(self, x):
            return self.forward(self.forward(x))

        @staticmethod
        @fuse
        def negate(x):
            return -x

        @classmethod
        @fuse
        def named(cls, x):
            return cls.__name__, -x

    for layer in (Layer(X), Layer(X + 1)):
        bound = layer.twice
        for result in (layer.twice(X), bound(X), Layer.twice(layer, X), bound(x=X)):
            same(result, X * layer.weights**2)
    assert traces(Layer.twice) == 2
    same(layer.negate(X), -X)
    assert layer.named(X)[0] == "Layer"
    assert layer.forward.explain(X).startswith("1 pass") and layer.forward.__doc__ == "Scales."
    assert list(inspect.signature(layer.forward).parameters) == ["x"]
    layer.attribute = fuse(lambda x: x + 1)
    same(layer.attribute(X), X + 1)


def test_explain_describes_a_call_without_making_it():
    @fuse
    def normalise(x):
        """Docstring."""
        x /= x.sum()

    x = np.ones(1 << 20, np.float32)
    text = normalise.explain(x)
    assert "sum" in text and "divide" in text and "4.0 MiB" in text and "temporaries" in text
    assert x[0] == 1 and traces(normalise) == 0
    assert (normalise.__name__, normalise.__doc__) == ("normalise", "Docstring.")
    assert list(inspect.signature(normalise).parameters) == ["x"]


@pytest.mark.parametrize("value", [3, None, Box, staticmethod(abs)])
def test_only_functions_can_be_fused(value):
    with pytest.raises(TypeError, match="fuse needs a function"):
        fuse(value)


def test_a_generator_cannot_be_returned_and_a_traced_array_cannot_escape():
    with pytest.raises(TypeError, match="Returning a generator"):
        fuse(lambda x: (item for item in x))(X)

    def leak(x):
        raise KeyError(x * 2)

    with pytest.raises(KeyError) as caught:
        fuse(leak)(X)
    for use in (np.negative, fuse(lambda x: x + 1)):
        with pytest.raises(TypeError, match="outside the fused call"):
            use(caught.value.args[0])
