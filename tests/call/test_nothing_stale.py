"""Whatever a function reads or finds out is checked on each call, or refused."""

import builtins
import logging
import sys
import threading
import types

import numpy as np
import pytest
from call_rig import X, traces
from stale_cases import ASSIGNMENTS, FOLLOWED, PRELUDE, REFUSED, computed, method
from support.strict import fuse


@pytest.fixture
def module(monkeypatch, tmp_path):
    """Makes a module named `case` from a source and an expression, and returns its namespace."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["script"])
    monkeypatch.setattr(builtins, "PATCHED", None, raising=False)
    monkeypatch.setitem(sys.modules, "case", types.ModuleType("case"))

    def make(source, expression):
        scope = vars(sys.modules["case"])
        exec(f"{PRELUDE}\n{source}\ndef f(x, a, b): return x * ({expression})", scope)
        return scope

    return make


@pytest.mark.parametrize("name", FOLLOWED)
def test_a_change_is_seen_by_the_next_call(name, module):
    source, expression, *changes = FOLLOWED[name]
    scope = module(source, expression)
    fused, before = fuse(scope["f"]), None
    for change in ("", *changes):
        exec(change, scope)
        args = X, scope["A"], scope["B"]
        result, count, expected = fused(*args), traces(fused), scope["f"](*args)
        assert result.tolist() == fused(*args).tolist() == expected.tolist() != before, change
        assert traces(fused) == count
        before = expected.tolist()


@pytest.mark.parametrize("name", ASSIGNMENTS)
def test_an_assignment_leaves_the_object_as_it_does_undecorated(name, module):
    states = []
    for decorate in (fuse, lambda f: f):
        scope = module(*ASSIGNMENTS[name][:2])
        decorate(scope["f"])(X, scope["A"], scope["B"])
        states.append(vars(scope["A"]))
    np.testing.assert_equal(*states)


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_checked_is_refused_by_name(name, module):
    source, expression, cause = REFUSED[name]
    scope = module(source, expression)
    with pytest.raises(TypeError, match="cannot be fused") as refusal:
        fuse(scope["f"])(X, scope["A"], scope["B"])
    assert cause in str(refusal.value)


KINDS = [
    *("2.5", "np.float32(2)", "np.int8(2)", "np.True_", "np.array(2.0)", "np.ones(2)", "(1.0,)"),
    *(
        "[1.0]",
        "[1.0] * 65",
        "{1}",
        "C()",
        "C",
        "one",
        "np.tanh",
        "np.float32",
        "np",
        "abs",
        "functools.partial(one)",
    ),
]
QUESTIONS = """
NAMES = "__len__ __iter__ __getitem__ __call__ __array__ __index__ __name__ shape dtype dump node"
TYPES = (
    Hashable, Iterable, Sized, Mapping, numbers.Real, float, set, type, np.ndarray, np.generic,
    np.ufunc, types.FunctionType, types.ModuleType, functools.partial, typing.SupportsIndex,
)
def fails(read):
    try:
        read()
    except (AttributeError, TypeError):
        return True
    return False
def has_shape(a):
    try:
        return a.shape is not None
    except AttributeError:
        return False
def has_size(a):
    try:
        return a.size > 0
    except:
        return False
def ask(a):
    return {
        **{name: hasattr(a, name) for name in NAMES.split()},
        **{kind.__name__: isinstance(a, kind) for kind in TYPES},
        "getattr": getattr(a, "ndim", None) is None,
        "try": (has_shape(a), has_size(a)),
        "type's name": type(a).__name__,
        "callable": callable(a),
        "len": fails(lambda: len(a)),
        "iter": fails(lambda: iter(a)),
        "isscalar": np.isscalar(a),
        "iterable": np.iterable(a),
    }
"""


@pytest.mark.parametrize("asker", ["ask", "lambda a: K().ask(a)"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_stand_in_answers_as_the_real_thing(kind, asker, module):
    scope = module(f"{QUESTIONS}\nclass K: ask = staticmethod(ask)\nA, B = {kind}, {asker}", "0")
    code = scope["ask"].__code__
    assert fuse(scope["B"])(scope["A"]) == scope["ask"](scope["A"])
    assert scope["ask"].__code__ is code


def test_an_object_is_told_from_its_own_dict_on_each_call(module):
    scope = module(*ASSIGNMENTS["object and its dict"][:2])
    fused, owner = fuse(scope["g"]), scope["A"]
    for other, expected in ((dict(vars(owner)), np.ones(4)), (vars(owner), 2 * X)):
        owner.k = np.ones(4)
        np.testing.assert_array_equal(fused(X, owner, other), expected)


@pytest.mark.parametrize("test", ["isinstance(a, array.array)", "hasattr(a, 'typecode')"])
def test_a_foreign_array_answers_as_an_array_with_a_warning(test, module):
    scope = module("import array; A = array.array('d', [1])", f"1 + {test}")
    with pytest.warns(RuntimeWarning, match="is true here for a"):
        assert fuse(scope["f"])(X, scope["A"], None).tolist() == X.tolist()


def test_a_cached_property_sees_earlier_writes_and_keeps_its_value(module):
    scope = module(computed("k = functools.cached_property(lambda self: self.j * 2)"), "g(a)")
    fused = fuse(scope["f"])
    for scope["G"] in (3, 5):
        assert fused(X, scope["A"], None)[0] == scope["A"].k[0] == 6


def test_other_threads_are_not_upset_by_a_trace_of_the_methods_that_they_run(module):
    scope = module(method("return 2 + (name is G) + hasattr(name, 'k')"), "K().get(a)")
    plain, warm = scope["f"], fuse(scope["f"])
    expected, code, seen = warm(X, 2, 0).tolist(), scope["K"].get.__code__, []

    def meanwhile():
        seen.extend(f(X, 2, 0).tolist() for f in (plain, warm, fuse(plain)))

    class Pause(logging.Handler):
        def emit(self, record):
            thread = threading.Thread(target=meanwhile)
            thread.start()
            thread.join(60)

    logger, kind = logging.Logger("pause"), scope["K"]
    logger.addHandler(Pause())
    paused = fuse(lambda x, act: (kind().get(), logger.error(""), kind().get(act))[2] * x)
    paused(X, 2)
    assert seen == [expected] * 3 and traces(warm) == 1
    assert scope["K"].get.__code__ is code


@pytest.mark.parametrize(
    ("fresh", "expression"),
    [
        ("slice(1, 3)", "a.stop"),
        ("range(3)", "len(a)"),
        ("datetime.date(2020, 1, 2)", "a.day"),
        ("copy.deepcopy(np.dtype('f4'))", "a.itemsize"),
        ("times(2.0)", "a(1) + (a is one) + (a == two)"),
        ("np.ones(4)", "a + (a is x) + (id(a) == id(x))"),
        ("C()", "a.rate + (a is b)"),
        ("float(len(str(G := G * 10)))", "a + hasattr(a, 'shape') + isinstance(a, Iterable)"),
    ],
)
def test_a_new_object_that_is_no_different_needs_no_new_trace(fresh, expression, module):
    scope = module("B = C()", expression)
    fused = fuse(scope["f"])
    for _ in range(3):
        args = X, eval(fresh, scope), scope["B"]
        np.testing.assert_array_equal(fused(*args), scope["f"](*args))
        scope["C"].rate = 2  # The class has been modified, but is the same.
    assert traces(fused) == 1
