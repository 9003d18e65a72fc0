"""Nothing that a function reads besides its arguments goes stale."""

import collections
import dataclasses
import datetime
import enum
import functools
import io
import os
import pathlib
import random
import sys
import threading
import time
import types
from functools import partial

import numpy as np
import pytest
from call_rig import X, follows, same, traces
from numpy import zeros
from numpy.random import rand
from support.strict import fuse

TABLE = np.ones(4)
SCALE = 2
SOURCE = pathlib.Path(__file__)


class Clock:
    def second(self):
        return datetime.datetime.now().second


class Activations:
    height = 3

    @staticmethod
    def step(x):
        out = np.zeros(x.shape)
        out[np.asarray(x) > 2] = SCALE
        return out

    @classmethod
    def tall_step(cls, x):
        return np.asarray(cls.height * Activations.step(x))


CALLS = 0


@pytest.fixture
def assign(monkeypatch):
    """`assign(name, value)` is a change that sets one of this module's globals."""
    monkeypatch.setitem(globals(), "TABLE", np.ones(4))
    return lambda name, value: partial(monkeypatch.setitem, globals(), name, value)


def scaled(x):
    return x * SCALE * TABLE


# ---- Globals and closures ----


def test_a_global_array_is_read_on_every_call(assign):
    function = fuse(lambda x: x * TABLE)
    follows(function, lambda: TABLE.fill(3), assign("TABLE", X + 1))
    assert traces(function) == 1
    follows(function, assign("TABLE", np.full((2, 1), 7)), assign("TABLE", 5), assign("TABLE", [2]))


def test_a_global_scalar_is_guarded_by_type_and_bits(assign):
    function, x = fuse(lambda x: x * SCALE), np.int8([1, -1])
    for value in (1, 1.0, True, np.float32(1), 0.0, -0.0, np.float32(0), np.float32(-0.0), 1):
        assign("SCALE", value)()
        result = function(x)
        assert (result.dtype, result.tobytes()) == ((x * value).dtype, (x * value).tobytes())
    assert traces(function) == 8


def test_helpers_their_globals_and_their_code_are_followed(assign, monkeypatch):
    follows(
        fuse(lambda x: scaled(x) + 1),
        assign("SCALE", 3),
        lambda: TABLE.fill(2),
        lambda: monkeypatch.setattr(scaled, "__code__", (lambda x: -x).__code__),
        assign("scaled", np.square),
        assign("scaled", fuse(lambda x: x - TABLE)),
        lambda: TABLE.fill(9),
    )


def test_a_global_may_come_and_go(assign, monkeypatch):
    follows(fuse(lambda x: abs(x)), assign("abs", np.negative))
    follows(fuse(lambda x: x * globals().get("LATER", 1)), assign("LATER", 2))
    function = fuse(lambda x: x * SCALE)
    function(X)
    monkeypatch.delitem(globals(), "SCALE")
    with pytest.raises(NameError, match="SCALE"):
        function(X)


def test_closures_and_defaults():
    weights, shift = np.ones(4), 1

    def helper(x, bias=np.zeros(4), *, power=1):  # noqa: B008
        return (x * weights + shift + bias) ** power

    def rebind():
        nonlocal weights, shift
        weights, shift = X * 3, 2

    follows(
        fuse(lambda x: helper(x)),
        lambda: weights.fill(2),
        rebind,
        lambda: helper.__defaults__[0].fill(4),
        lambda: helper.__kwdefaults__.update(power=2),
        lambda: setattr(helper, "__defaults__", (0.5,)),
    )


def test_captured_containers():
    config = {"layers": [np.ones(4)], "skip": {0}}

    def function(x):
        for number, layer in enumerate(config["layers"]):
            x = x + layer if number in config["skip"] else x * layer
        return x * config.get("gain", 1)

    follows(
        fuse(function),
        lambda: config["layers"][0].fill(3),
        lambda: config["layers"].append(X),
        lambda: config["skip"].add(1),
        lambda: config.update(gain=2),
    )


def test_a_captured_array_that_decides_a_shape_or_a_branch():
    sizes = np.array([2])
    function = fuse(lambda x: x[: sizes[0]] if sizes[0] > 0 else -x)
    follows(function, lambda: sizes.fill(3), lambda: sizes.fill(0))


@pytest.mark.parametrize("source", ["TABLE[0] = x[0]", "np.add(x, 1, out=TABLE)", "TABLE.fill(2)"])
def test_writing_to_a_captured_array_raises(source):
    scope = {"np": np, "TABLE": np.ones(4)}
    exec(f"def function(x, y):\n    y += 1\n    {source}", scope)
    y = np.zeros(4)
    with pytest.raises(ValueError, match=r"`TABLE`.*Pass it as an argument"):
        fuse(scope["function"])(X, y)
    assert not y.any() and (scope["TABLE"] == 1).all()


def test_assignments_to_variables_are_repeated_or_refused(assign):
    assign("CALLS", 0)()
    total, kept = 0, []

    @fuse
    def count(x):
        global CALLS
        nonlocal total
        CALLS, total = CALLS + 1, 7
        return x * CALLS

    for expected in (1, 2, 3):
        total = 0
        assert (count(X)[0], CALLS, total) == (expected, expected, 7)

    def accumulate(x):
        nonlocal total
        total = total + x.sum()

    for function in (accumulate, lambda x: kept.append(x * 2)):
        with pytest.raises(TypeError, match="Return the value"):
            fuse(function)(X)
    assert (total, kept) == (7, [])


def test_numpy_is_seen_under_any_name_and_never_patched():
    def function(x):
        import numpy as local

        out = zeros(4)
        out[1:] = local.asarray(x)[:3]
        return out

    follows(fuse(function))
    assert np.zeros is zeros and type(zeros(1)) is np.ndarray


def test_a_cached_function_is_asked_on_every_call():
    @functools.cache
    def table(count, *, fill):
        return np.full(count, fill * next(draws))

    draws = iter(range(1, 9))
    function = fuse(lambda x: x * table(len(x), fill=2.0))
    follows(function, lambda: table(4, fill=2.0).fill(7), table.cache_clear)
    assert type(table(4, fill=2.0)) is np.ndarray and traces(function) == 1


# ---- Attributes ----


class Base:
    gain = 1

    def apply(self, x):
        return x * self.gain


class Model(Base):
    def __init__(self):
        self.weights, self.options = np.ones(4), types.SimpleNamespace(shift=0.0)

    @property
    def doubled(self):
        return self.weights * 2

    @staticmethod
    def helper(x):
        return x * TABLE

    def apply(self, x):
        return self.helper(super().apply(x)) * self.doubled + self.options.shift

    __call__ = apply


@pytest.mark.parametrize(
    "fused",
    [
        lambda model: fuse(lambda x: model.apply(x)),
        lambda model: fuse(model.apply),
        lambda model: fuse(model),
        lambda model: fuse(partial(Model.apply, model)),
    ],
)
def test_attributes_are_followed(fused, assign, monkeypatch):
    model = Model()
    follows(
        fused(model),
        lambda: model.weights.fill(2),
        lambda: setattr(model, "weights", X),
        lambda: setattr(model.options, "shift", 0.5),
        lambda: monkeypatch.setattr(Base, "gain", 3),
        lambda: setattr(model, "gain", 4),
        lambda: TABLE.fill(5),
        lambda: monkeypatch.setattr(Model, "doubled", property(lambda self: 9)),
        lambda: monkeypatch.setattr(Base, "apply", lambda self, x: -x),
    )


def test_classes_modules_and_function_attributes_are_followed(assign, monkeypatch):
    settings = types.ModuleType("settings")
    settings.table = np.ones(4)
    monkeypatch.setitem(sys.modules, "settings", settings)
    follows(fuse(lambda x: x * settings.table), lambda: settings.table.fill(2))
    follows(fuse(lambda x: x * Model.gain), lambda: monkeypatch.setattr(Base, "gain", 3))
    follows(fuse(lambda x: Model.helper(x)), lambda: TABLE.fill(3))
    follows(fuse(lambda x: Model().apply(x)), lambda: TABLE.fill(4), assign("TABLE", X))

    def helper():
        pass

    helper.factor = 2
    function = fuse(lambda f, x: x * getattr(f, "factor", 1))
    follows(function, lambda: setattr(helper, "factor", 3), args=(helper, X))


def test_assignments_to_functions_are_repeated_and_those_to_classes_refused():
    helper = fuse(lambda x: x)
    helper.calls = 0

    @fuse
    def counted(x):
        helper.calls += 1
        return x * helper.calls

    assert [counted(X)[0] for _ in range(3)] == [1, 2, 3] and helper.calls == 3

    def remember(x):
        Base.gain, Base.last = x * 2, x.sum()

    with pytest.raises(TypeError, match=r"class attribute `Base\.gain`"):
        fuse(remember)(X)
    assert Base.gain == 1 and not hasattr(Base, "last")


def test_objects_that_are_keys_or_members_are_followed():
    model = Model()
    rates, members = {model: 2}, frozenset([model])
    by_key = fuse(lambda x: sum(x * key.weights * rate for key, rate in rates.items()))
    follows(by_key, lambda: model.weights.fill(2))
    follows(fuse(lambda x: sum(x * m.weights for m in members)), lambda: model.weights.fill(3))


def test_slots_enums_and_flags():
    @dataclasses.dataclass(slots=True)
    class Options:
        mode: object

    Mode = enum.Enum("Mode", ["UP", "DOWN"])
    options, event = Options(Mode.UP), threading.Event()
    function = fuse(lambda x: (x if options.mode is Mode.UP else -x) * (1 + event.is_set()))
    follows(function, lambda: setattr(options, "mode", Mode.DOWN), event.set)


def test_a_value_that_changes_on_every_read_is_refused():
    class Ticking:
        ticks = iter(range(100))

        def __getattr__(self, name):
            return next(self.ticks)

    ticking = Ticking()
    with pytest.raises(RuntimeError, match="Pass that value as an argument"):
        fuse(lambda x: x * ticking.now)(X)


# ---- What would differ on every call ----

RNG, QUEUE, NUMBERS, STREAM = (
    np.random.default_rng(0),
    collections.deque([1]),
    iter([1]),
    io.StringIO(),
)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + np.random.rand(4),
        lambda x: x + np.random.default_rng().normal(),
        lambda x: x + rand(4),
        lambda x: x + RNG.normal(size=4),
        lambda x: x + random.random(),
        lambda x: x + time.time(),
        lambda x: x + time.localtime().tm_sec,
        lambda x: x + datetime.datetime.now().second,
        lambda x: x + datetime.date.today().day,
        lambda x: x + np.datetime64("now").astype(int),
        lambda x: x + len(os.environ["PATH"]),
        lambda x: x + len(os.environ.get("PATH")),
        lambda x: x + len(open(__file__).read()),  # noqa: SIM115
        lambda x: x + len(pathlib.Path(__file__).read_text()),
        lambda x: x + len(SOURCE.read_bytes()),
        lambda x: x + Clock().second(),
        lambda x: x + len(STREAM.read()),
        lambda x: x + QUEUE[0],
        lambda x: x + next(NUMBERS),
    ],
)
def test_hidden_state_is_refused_at_the_users_line(function):
    with pytest.raises(
        TypeError, match=r"(?s)cannot be fused.*test_captured_values.py:\d+: (lambda|return)"
    ):
        fuse(function)(X)


@pytest.mark.slow
def test_scipys_samplers_are_refused():
    norm = pytest.importorskip("scipy.stats").norm
    with pytest.raises(TypeError, match="same numbers on every call"):
        fuse(lambda x: x + norm.rvs(size=4))(X)
    same(fuse(lambda x: x * norm.cdf(0))(X), X / 2)


def test_fixed_dates_are_values_like_any_other():
    @fuse
    def discount(x, day):
        assert isinstance(day, datetime.date)
        first = datetime.date.fromisoformat("2020-01-01")
        return x * (day - first).days * (datetime.date(2020, 1, 3) - first).days

    for day in (2, 5):
        same(discount(X, datetime.date(2020, 1, day)), X * (day - 1) * 2)


def test_helpers_in_a_class_are_traced_like_plain_ones(monkeypatch):
    follows(
        fuse(lambda x: Activations.tall_step(x) + Activations.height),
        lambda: monkeypatch.setattr(Activations, "height", 4),
        lambda: monkeypatch.setitem(globals(), "SCALE", 7),
        lambda: monkeypatch.setattr(Activations, "step", lambda x: np.array([x[0]] * 4)),
    )
