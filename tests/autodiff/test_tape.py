"""Gradients through long loops, branches on values and lines that run in Python."""

import collections  # noqa: F401
import copy  # noqa: F401, for the lines that are given as text
import dataclasses
import functools
import inspect
import itertools
import linecache
import math
import operator  # noqa: F401
import pickle
import random
import statistics
import threading  # noqa: F401
import tracemalloc
import types
import typing

import numpy as np
import pytest
import scipy
from taped_programs import MATRIX, PROGRAMS, START, recurrence

import weavepy as wp
from weavepy.compiler.autodiff.tape import formulas, opaque
from weavepy.compiler.call import specialize
from weavepy.compiler.graph import views
from weavepy.compiler.trace import unrolling

LONG = 40


@pytest.fixture(autouse=True)
def tapes_early(request, monkeypatch):
    """A gradient's loops unroll no further than others do, so that short ones reach the tape."""
    if "unrolling" not in request.node.name:
        monkeypatch.setattr(unrolling, "MOST_GRADIENT_OPERATIONS", 0)


def differences(function, x, *args):
    steps = np.eye(x.size) * 1e-6
    return np.array([function(x + h, *args) - function(x - h, *args) for h in steps]) / 2e-6


def is_taped(gradient, *args):
    return gradient.explain(*args).startswith("differentiated on a tape")


def defined(text, name="f", **namespace):
    path = f"<taped {hash(text)}>"
    linecache.cache[path] = len(text), None, text.splitlines(True), path
    exec(compile(text, path, "exec"), namespace := {"np": np, "__name__": "case", **namespace})
    return namespace[name]


def without_source(text, name="f"):
    exec(text, namespace := {"np": np, "__name__": "case"})
    return namespace[name]


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_agrees_with_differences(function):
    both = wp.value_and_grad(function)
    value, gradient = both(START, LONG)
    assert both._specializations and is_taped(both, START, LONG)
    assert value == function(START, LONG)
    np.testing.assert_allclose(gradient, differences(function, START, LONG), 1e-5, 1e-7)
    assert both(START, LONG)[1].tobytes() == gradient.tobytes()


STATEMENTS = [
    "{v} = np.tanh({v} * {v} + {s})",
    "{v} = {v}",
    "{v} = {v}[::-1]",
    "{v} *= np.cos({v})",
    "{v}[{k}] = np.sin({s} * {s})",
    "{v}[{k}] += 0.1 * np.cos({s})",
    "{v}[1:] = 0.9 * {v}[:-1]",
    "{v}[:2] = {s}",
    "{v}[[0, 3, 0]] = {v}[1:]",
    "{v}[0], {v}[1] = {s}, {s}",
    "m[{k}] = {v}",
    "{v} = m[:, {k}]",
    "m -= 0.1 * m * np.sin({v})",
    "s = np.tanh({v} @ {v})",
    "s, t = np.cos(t), {s}",
    "t += 0.1 * np.sin({s})",
    "if i % 3 == 0: a, b = b, a",
    "if i % 5 == 4: continue",
]


def generated(seed):
    rng = random.Random(seed)
    choices = {
        "{v}": ["a", "b"],
        "{k}": ["i % 4", "0", "-1"],
        "{s}": ["s", "t", "a[i % 4]", "m[1, 2]", "x[1]", "0.5"],
    }
    body = "".join(f"        {line}\n" for line in rng.choices(STATEMENTS, k=6))
    for hole, options in choices.items():
        while hole in body:
            body = body.replace(hole, rng.choice(options), 1)
    return (
        "def f(x, n):\n"
        "    a, b, m, s, t = x * 1, np.ones(4), np.outer(x, x), x[0], 0.25\n"
        f"    for i in range(n):\n{body}"
        "        t = t * 0.9 + a[0] * b[3]\n"
        "    return a @ b + m.sum() + s * t\n"
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_generated_loops_agree_with_their_unrolled_gradients(seed):
    text = generated(seed)
    taped = wp.grad(defined(text.replace("    return", "    if x[0] > 1e9: t = 0\n    return")))
    assert is_taped(taped, START, 3)
    np.testing.assert_allclose(
        taped(START, 3), wp.grad(without_source(text))(START, 3), 1e-9, 1e-12
    )
    expected = differences(defined(text), START, 12)
    np.testing.assert_allclose(taped(START, 12), expected, 1e-5, 1e-6)


def test_unrolling_goes_on_for_hundreds_of_trips(monkeypatch):
    def counted(x, n):
        y = x
        while (n := n - 1) >= 0:
            y = y * x
        return y

    @wp.fuse
    def step(x, n):
        return x - wp.grad(power)(x, n)

    monkeypatch.setattr(specialize.TracedCall, "explain", lambda call: "one program")
    assert step.explain(1.0, 200) == "one program"
    assert not is_taped(wp.grad(power), 1.0, 1024) and is_taped(wp.grad(power), 1.0, 1025)
    monkeypatch.setattr(unrolling, "MOST_GRADIENT_OPERATIONS", 400)
    monkeypatch.setattr(unrolling, "MOST_OPERATIONS_WITH_MANY_TRIPS", 100)
    assert not is_taped(wp.grad(power), 1.0, 256) and is_taped(wp.grad(power), 1.0, 257)
    assert not is_taped(wp.grad(counted), 1.0, 50) and is_taped(wp.grad(counted), 1.0, 10**9)


def test_unrolling_writes_does_not_walk_back_over_earlier_ones(monkeypatch):
    def filled(x):
        y = x * 1
        for i in range(200):
            y[i] += y[i - 1] * x[i]
        return y.sum()

    steps, real = [], views.one_side
    monkeypatch.setattr(views, "one_side", lambda *args: (steps.append(1), real(*args))[1])
    monkeypatch.setattr(specialize.TracedCall, "explain", lambda call: "one program")
    assert wp.grad(filled).explain(np.ones(200)) == "one program"
    assert len(steps) < 20 * 200


def test_the_planners_errors_come_as_they_are(monkeypatch):
    def refuse(call):
        raise MemoryError("too large")

    monkeypatch.setattr(specialize.TracedCall, "compile", refuse)
    with pytest.raises(MemoryError, match="too large"):
        wp.grad(power)(1.0, 2)


def test_the_traces_do_not_grow_with_the_trips(monkeypatch):
    text, traces = inspect.getsource(recurrence).replace("@program\n", ""), []
    real = specialize.TracedCall.run
    monkeypatch.setattr(specialize.TracedCall, "run", lambda *args: (traces.append(1), real(*args)))
    counts = []
    for trips in 50, 4000:
        wp.grad(defined(f"{text}# {trips}\n", "recurrence"))(START, trips)
        counts.append(len(traces))
        traces.clear()
    assert counts[0] == counts[1] < 10


def rows_of_a_table(x, n):
    table = np.zeros((n, 4))
    for i in range(1, n):
        table[i] = np.sin(table[i - 1] * x + MATRIX @ table[i - 1]) + x
    return table[-1, 0]


@pytest.mark.slow
@pytest.mark.parametrize("function", [recurrence, rows_of_a_table])
def test_memory_is_linear_in_the_trips_and_is_freed(function):
    gradient, peaks = wp.grad(function), []
    for trips in 500, 2000:
        gradient(START, trips)
        tracemalloc.start()
        gradient(START, trips)
        left, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        peaks.append(peak)
    assert peaks[-1] < 7 * peaks[-2] and peaks[-1] < 2000 * 3000
    assert left < peak / 4


def test_a_constant_is_not_copied_on_each_trip():
    def f(x, matrix):
        y = np.repeat(x, 50)
        for _ in range(100):
            y = np.tanh(matrix @ y)
        return y.sum()

    gradient, matrix = wp.grad(f), np.eye(200)
    gradient(START, matrix)
    tracemalloc.start()
    gradient(START, matrix)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * matrix.nbytes


# ---- Lines of Python ----


@dataclasses.dataclass
class Derived:
    a: float

    def __post_init__(self):
        self.b = self.a * self.a

    @functools.cached_property
    def c(self):
        return self.b * 3

    def __abs__(self):
        return self.b

    def __float__(self):
        return float(self.b)


@dataclasses.dataclass(slots=True)
class Slotted:
    a: float

    def __post_init__(self):
        self.a = self.a * self.a


HIDDEN = without_source("def f(a, b):\n    a[:] = np.sort(b)")
CROSSINGS = [
    "r = np.linalg.solve(np.eye(4), y)",
    "r = np.linalg.eigh(np.outer(y, y)).eigenvalues",
    "r = np.sort(y)",
    "y.sort(); r = y",
    "r = np.median([y[0], y[1]])",
    "r = math.gamma(y[0] + 3)",
    "r = statistics.fmean(v for v in y)",
    "r = np.random.default_rng(0).normal(y)",
    "r = scipy.integrate.quad(lambda t: t * x[0], 0, 1)[0]",
    "r = scipy.interpolate.CubicSpline(np.arange(4), y)(0.5)",
    "r = float(repr(float(y[0])))",
    "r = np.frombuffer(y.tobytes())",
    "r = pickle.loads(pickle.dumps({'y': [y]}))['y'][0]",
    "r = np.sort(np.array([y[0], None], object)[:1] * 2)[0]",
    "r = np.sort(START); HIDDEN(r, x)",
    "r = Slotted(x[0]).a",
    "r = float(f'{y[0]!s:>{30}} ')",
    "r = list(itertools.islice(itertools.count(y[0], y[1]), 3))[2]",
    "r = cached(y[0])",
    "r = float(' ' + '%r' % float(y[0]))",
]


@pytest.mark.parametrize("line", CROSSINGS)
def test_a_crossing_names_its_line(line):
    text = (
        "def f(x, use):\n    y = x * 1\n    for _ in range(40):\n        y = y * 0.99\n"
        f"    {line}\n    return np.sum(r) if use[0] > 0 else np.sum(x)\n"
    )
    names = dict(START=START, HIDDEN=HIDDEN, Slotted=Slotted, scipy=scipy, statistics=statistics)
    names |= dict(itertools=itertools, cached=functools.cache(lambda v: v * v))
    gradient = wp.grad(defined(text, math=math, pickle=pickle, **names))
    assert np.array_equal(gradient(START, np.zeros(1)), np.ones(4))
    with pytest.raises(TypeError, match="would cross a line that runs in Python") as caught:
        gradient(START, np.ones(1))
    assert str(caught.value).endswith(f":5: {line}")


@pytest.mark.parametrize(
    "line",
    [
        "r = np.r_[y[0], 1, [y[1], y[2]], y] * np.arange(8) + np.c_[y, x * y][1, 1]",
        "r = set(); r.update(y); r = max(r)",
        "r = {}; r.update([y[:2]]); r = list(r.values())",
        "r = np.zeros(2, [('a', float)]); r['a'] = y[:2]; r = r['a'] ** 2",
        "r = y * len(f'{y[0]:.{3}f}{x!r}{y[1]=:.1f}')",
    ],
)
def test_elements_are_followed_through(line):
    f = defined(f"def f(x):\n    y = x * x if x[0] > 0 else x\n    {line}\n    return np.sum(r)\n")
    value, gradient = wp.value_and_grad(f)(START)
    assert value == f(START)
    if "len" not in line:
        np.testing.assert_allclose(gradient, differences(f, START), 1e-5, 1e-7)


def test_python_lines_run_once_and_in_order(capsys):
    def f(x, log, rng):
        y = x
        for i in range(LONG):
            y = np.sin(y + rng.normal())
            log.append(float(y[0]))
            print(i, y)
        return y.sum()

    expected, gradient = [], wp.grad(f)
    f(START, expected, np.random.default_rng(0))
    text = capsys.readouterr().out
    for _ in range(2):
        gradient(START, log := [], np.random.default_rng(0))
        assert log == expected and type(log[0]) is float
        assert capsys.readouterr().out == text


def test_other_arguments_end_as_the_function_leaves_them():
    def f(x, state, fails):
        for _ in range(LONG):
            state[:] = np.sin(state * x) + 1
        return np.sort(state)[0] if fails[0] else state.sum()

    expected, gradient = np.ones(4), wp.grad(f)
    f(START, expected, [False])
    found = gradient(START, state := np.ones(4), np.array([False]))
    assert np.array_equal(state, expected)
    assert np.allclose(found, differences(lambda x: f(x, np.ones(4), [False]), START))
    with pytest.raises(TypeError, match="would cross"):
        gradient(START, state := np.ones(4), np.array([True]))
    assert np.array_equal(state, expected)


def test_errors_are_the_functions_own():
    def f(x, n):
        total = 0.0
        for i in range(n):
            try:
                total += x[i] ** 2
            except IndexError:
                total *= 1.01
        return total + x[n - LONG]

    assert np.allclose(wp.grad(f)(START, LONG), differences(f, START, LONG))
    with pytest.raises(IndexError, match="index 9 is out of bounds") as caught:
        wp.grad(f)(START, LONG + 9)
    assert "x[n - LONG]" in "".join(str(x.statement) for x in caught.traceback if x.name == "f")


def test_a_differentiated_argument_is_read_only():
    def f(x):
        for i in range(LONG):
            x[i % 4] += 1
        return x.sum()

    with pytest.raises(ValueError, match="being differentiated"):
        wp.grad(f)(x := START.copy())
    assert np.array_equal(x, START)


# ---- As without a tape ----


@dataclasses.dataclass
class Model:
    weights: dict
    rate: float
    unused: tuple


def test_nests_dtypes_and_aux():
    def f(model, same, scale):
        y = same
        for _ in range(LONG):
            y = y + model.rate * model.weights["w"] * wp.stop_gradient(scale)
        return (y * scale).sum(), {"y": y}

    w = np.asfortranarray(np.ones((2, 3), np.float32))
    model = Model({"w": w}, 0.5, (None, np.ones(()), np.float32(1)))
    both = wp.value_and_grad(f, (0, -1), has_aux=True)
    (value, aux), (found, by_scale) = both(model, w, 2.0)
    assert is_taped(both, model, w, 2.0)
    assert value == 492 and np.all(aux["y"] == 41)
    assert found.weights["w"].dtype == np.float32 and np.all(found.weights["w"] == 80)
    assert (found.rate, by_scale) == (960, 246) and type(found.rate) is type(by_scale) is float
    assert [type(x) for x in found.unused] == [types.NoneType, np.ndarray, np.float32]


def test_what_is_left_out_stays_out_between_statements():
    def f(v, weights):
        total = 0.0
        for _ in range(LONG):
            root = np.sqrt(v)
            safe = np.sqrt(abs(v))
            total += np.where(v > 0, root, 0).sum() + root[0] + np.sum(safe * weights)
        return total

    def unclear(v):
        for _ in range(LONG):
            root = np.sqrt(v)
        return root**2

    with np.errstate(invalid="ignore"):
        found = wp.grad(f)(np.array([4.0, 0.0, -1.0]), np.array([1.0, 0, 0]))
    assert found.tolist() == [30, 0, 0] and not np.signbit(found).any()
    assert np.isnan(wp.grad(unclear)(0.0))


def test_large_arrays():
    def f(x):
        u = np.resize(x, 5000)
        for _ in range(LONG):
            u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]) * u[1:-1]
        return np.mean(u * u)

    assert np.allclose(wp.grad(f)(abs(START)), differences(f, abs(START)))


@wp.custom_vjp
def solve(a, b):
    return np.linalg.solve(a, b)


solve.defvjp(
    lambda a, b: (x := solve(a, b), (a, x)),
    lambda saved, g: (-np.outer(y := np.linalg.solve(saved[0].T, g), saved[1]), y),
)


def test_custom_rules_may_call_anything():
    def f(x):
        y, matrix = x, np.eye(4)
        for _ in range(LONG):
            matrix[0, 1:] = 0.1 * np.sin(y[1:])
            y = solve(matrix, y)
        return y @ y

    assert np.allclose(wp.grad(f)(START), differences(f, START))


def test_a_custom_rule_may_not_hide_a_value():
    def f(x):
        scaled = wp.custom_vjp(lambda y: y * x)
        scaled.defvjp(lambda y: (y * x, None), lambda _, g: (g,))
        return scaled(x) if x > 0 else x

    with pytest.raises(TypeError, match="not one of its differentiable arguments"):
        wp.grad(f)(1.0)


def power(x, n):
    y = x
    for _ in range(n):
        y = y * x
    return y


def test_second_derivatives_unroll():
    assert wp.grad(wp.grad(power))(1.0, LONG) == 41 * 40


def test_what_the_tape_cannot_follow_unrolls_and_has_its_effects_once():
    double = without_source("def f(y):\n    return 2 * y")

    def f(x, counts, box):
        y = x
        for _ in range(LONG):
            counts += 1
            y = double(y) / 2
        box.calls += 1
        return y

    box = types.SimpleNamespace(calls=0)
    assert wp.grad(f)(1.0, counts := np.zeros(20), box) == 1
    assert box.calls == 1 and np.all(counts == LONG)


def test_a_gradient_of_a_closure_in_the_loop():
    def f(k):
        q = 1.0
        for _ in range(34):
            q = q - 0.01 * wp.grad(lambda q: k * q * q)(q)
        return q

    assert np.isclose(wp.grad(f)(1.0), -0.02 * 34 * 0.98**33)


def test_strict_refuses_python_lines_but_not_loops():
    def noisy(x):
        return power(x, LONG) + np.random.default_rng().normal()

    gradient = wp.grad(wp.fuse(power, strict=True))
    assert gradient(1.0, 5000) == 5001 and is_taped(gradient, 1.0, 5000)
    assert wp.grad(wp.fuse(noisy))(1.0) == 41
    with pytest.raises(TypeError, match="cannot be fused"):
        wp.grad(wp.fuse(noisy, strict=True))(1.0)


@pytest.mark.slow
def test_inside_a_fused_function():
    @wp.fuse
    def step(x, n):
        return x - 0.5 * wp.grad(power)(x, n)

    assert step(1.0, 60_000) == 1 - 60_001 / 2


def test_a_strict_function_has_no_tape():
    def kinked(x):
        return x * x if x > 0 else x

    @wp.fuse(strict=True)
    def step(x):
        return x - wp.grad(kinked)(x)

    with pytest.raises(TypeError, match="if x > 0 else x"):
        step(np.float64(1))


def test_methods_partials_out_and_pickles():
    class Loss:
        def __call__(self, x, n):
            return recurrence(x, n)

    expected, out = wp.grad(recurrence)(START, LONG), np.empty(4)
    assert np.array_equal(wp.grad(Loss())(START, LONG), expected)
    assert np.array_equal(wp.grad(functools.partial(Loss().__call__, n=LONG))(START), expected)
    assert wp.grad(recurrence)(START, LONG, out=out) is out and np.array_equal(out, expected)
    assert pickle.loads(pickle.dumps(wp.grad(power)))(1.0, LONG) == 41


def test_a_rebound_global_is_noticed():
    f = defined("def f(x):\n    return act(x) if x > 0 else x\n", act=np.sin)
    gradient = wp.grad(f)
    assert gradient(1.0) == pytest.approx(math.cos(1))
    f.__globals__["act"] = np.exp
    assert gradient(1.0) == pytest.approx(math.e)


class Vector(typing.NamedTuple):
    a: float
    b: float

    def __mul__(self, other):
        return Vector(self.b * other, self.a)

    @property
    def square(self):
        return self.a * self.a


class Deferring(Vector):
    __array_ufunc__ = None

    def __rmul__(self, other):
        return other * self.a


class Listing(list):
    pass


def with_lines(lines):
    """A function that is taped, with these lines from line 3 on."""
    body = "".join(f"    {line}\n" for line in lines.split("\n"))
    text = f"def f(x):\n    y = x * x if x[0] > 0 else x * 2\n{body}    return np.sum(np.sin(r))\n"
    return defined(text, **globals() | {"__name__": "case"})


@pytest.mark.parametrize(
    "lines",
    [
        "r = Vector(*y[:2]) * 3",
        "r = Vector(*y[:2]) * y[2]",
        "r = Vector(*y[:2]) + Vector(*y[2:])",
        "r = y * Deferring(*y[:2])",
        "r = Listing(); r += y",
        "with np.nditer(y) as items: r = y * sum(1 for v in items if v > 0)",
        "k = np.array(1); y[k : k + 2] = x[:2]; k += 1; r = y * x",
        "b = np.ones(4); r = y + b; b.shape = 4, 1; r = r * b",
        "r = y * y; np.add.at(y, [0, 0, 2], x[1:]); np.subtract.at(y, [1, 1], x[0]); r = r * y",
        "np.add.at(y, [1, 2, 1], y[:3]); np.add.at(y, slice(2), 1.5); r = y * y",
        "r = np.ones((2, 4)); s = r * x; np.add.at(r, ([0, 0], slice(None)), y); r = r * s",
        "d = Derived(y[0]); r = d.b * d.c * d.c + abs(d) * float(d)",
        "r = np.mean(q := collections.deque(y, 3)) * np.array(q)",
        "d = copy.deepcopy({'a': [y, y], 's': y[0]}); d['a'][0] *= x; r = d['a'][1] * y * d['s']",
        "r = [y[0], y[1]] / np.int64(3) + np.int64(1) * [y[2]]",
        "r = {}; r |= [y[:2]]; r = list(r.values())",
        "r = collections.defaultdict(lambda: y * 2)[0] * x",
        "r = collections.defaultdict(float); r[0] += y[0]; r = r[0]",
        "r = next(iter(lambda: y[0] * 3, None))",
        "r = [v for _, v in enumerate(iterable=y)]",
        "r = []; max(y, key=lambda v: r.append(v * v) or v)",
        "r = []; list(filter(lambda v: r.append(v * v), y))",
        "operator.iadd(y, x); r = y",
        "b = np.ones(4); r = y * b; operator.iadd(b, 1); b.__imul__(2)",
        "b = np.ones(4); r = y * b; operator.methodcaller('fill', 3)(b)",
        "match y[0], [y[1]]:\n    case a, [b]: r = a * b",
    ],
)
def test_what_python_calls_by_itself_is_followed(lines):
    value, gradient = wp.value_and_grad(f := with_lines(lines))(START)
    assert value == f(START)
    np.testing.assert_allclose(gradient, differences(f, START), 1e-5, 1e-7)


@pytest.mark.parametrize(
    "lines",
    [
        "y.__imul__(x); r = y",
        "r = []; threading.Thread(target=lambda: r.append(y * y)).run()",
        "r = []; t = threading.Thread(target=lambda: r.append(y * y)); t.start(); t.join()",
        "c = collections.Counter(a=1.0); c.update(a=y[0]); r = c['a']",
        "match Vector(*y[:2]):\n    case Vector(square=r): pass",
        "for v in np.nditer(y, op_flags=['readwrite']): v[...] = 2 * v\nr = y",
    ],
)
def test_hidden_writes_and_reads_are_crossings(lines):
    with pytest.raises(TypeError, match="would cross a line that runs in Python") as caught:
        wp.grad(with_lines(lines))(START)
    assert str(caught.value).endswith(":3: " + lines.split("\n")[0])


@pytest.mark.parametrize(
    "term",
    [
        "y * (-1) ** i",
        "y[0] ** i / 2**i",
        "float(y[0]) ** i / math.factorial(i)",
        "np.log(i) * y.sum(axis=i % 1) / (big := 3**i)",
    ],
)
def test_the_terms_of_a_series_share_their_traces(term, monkeypatch):
    traces, pull_back = [], formulas._pull_back
    monkeypatch.setattr(formulas, "_pull_back", lambda *x: traces.append(1) or pull_back(*x))
    f = with_lines(f"r = 0\nfor i in range(1, 100): r = r + {term}")
    np.testing.assert_allclose(wp.grad(f)(START), differences(f, START), 1e-5, 1e-7)
    assert 0 < len(traces) < 25


@pytest.mark.slow
def test_unrolling_stops_as_early_for_a_while_as_for_a_range():
    def f(x):
        trips = 0
        while (trips := trips + 1) < 1000:
            x = np.sin(x) * 0.5 + np.cos(x) * 0.25 + x * x * 0.125
        return x.sum()

    assert is_taped(wp.grad(f), START)


@dataclasses.dataclass(frozen=True)
class Link:
    a: object
    b: object
    notes: list = dataclasses.field(default_factory=list)


@pytest.mark.parametrize("make", ["Link", "Vector", "dict"])
def test_a_state_that_links_to_its_past_is_not_searched_on_each_trip(make, monkeypatch):
    searched, parts = [], opaque._parts
    f = with_lines(f"r, s = y, None\nfor _ in range(n): s = {make}(a=(r := np.sin(r)), b=s)")
    f.__globals__["n"], gradient = 300, wp.grad(f)
    gradient(START)
    monkeypatch.setattr(opaque, "_parts", lambda x: searched.append(1) or parts(x))
    np.testing.assert_allclose(gradient(START), differences(f, START), 1e-5, 1e-7)
    assert len(searched) < 300


def test_adding_at_indices_does_not_copy_the_array_on_each_trip():
    f = with_lines("r = np.zeros(20_000)\nfor i in range(100): np.add.at(r, [i, 0, i, 1], y)")
    gradient = wp.grad(f)
    gradient(START)
    tracemalloc.start()
    try:
        gradient(START)
        assert tracemalloc.get_traced_memory()[1] < 20 * 8 * 20_000
    finally:
        tracemalloc.stop()


def test_a_path_may_return_a_python_int():
    def hinge(x):
        return max(0, 1 - x)

    both = wp.value_and_grad(hinge)
    assert [both(0.5), both(2.0)] == [(0.5, -1.0), (0, 0.0)]
