"""Only pure calls run while tracing, and a trace that may be dropped leaves nothing behind."""

import contextlib
import copy
import functools
import logging
import math
import os
import sys
import threading
import traceback
import types
import warnings

import numpy as np
import pytest
import trust_cases as cases
from call_rig import X, follows, same, traces
from support.strict import fuse

import weavepy as wp
from weavepy.compiler.trace import TraceError, context
from weavepy.compiler.trace.context import Effects

LOGGER = logging.getLogger("trust")


@pytest.fixture
def under(monkeypatch):
    """`under(effects)` holds every trace to that, while its refusals still show as errors."""

    def choose(effects):
        fixed = property(lambda self: effects, lambda self, value: None)
        monkeypatch.setattr(context.Trace, "effects", fixed, raising=False)

    return choose


@pytest.fixture(params=[Effects.HOLD, Effects.REFUSE], ids=lambda x: x.name)
def cautious(request, under):
    under(request.param)


@pytest.fixture(params=["copied", "uncopied"])
def module(request, monkeypatch, tmp_path):
    """Makes a module of a case. Its `f` runs the case in a helper, or in a new object's method."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "case", types.ModuleType("case"))
    scope = vars(sys.modules["case"])

    def make(case):
        top, _, body = case.rpartition(" | ")
        *statements, last = body.split("; ")
        code = "; ".join([*statements, f"return {last}"])
        call = "run(None)" if request.param == "copied" else "K().run()"
        source = f"def run(self): {code}\nclass K: run = run\ndef f(x): return x * {call}"
        exec(f"{cases.PRELUDE}\nclass C: n = 1\n{top}", scope)
        exec(compile(source, "<case>", "exec"), scope)
        return scope

    yield make
    if "F" in scope:
        scope["F"].close()


def slow(values):
    return [pytest.param(x, marks=pytest.mark.slow) for x in values]


def refused_at_its_line(function, *args, match=None):
    with pytest.raises(TraceError, match=match) as refusal:
        fuse(function)(*args)
    return ("<case>", 1) in [(x.filename, x.lineno) for x in traceback.extract_tb(refusal.tb)]


# ---- Calls ----


@pytest.mark.parametrize("case", [*cases.PURE, *slow(cases.PURE_IN_PACKAGES)])
def test_a_pure_call_is_traced(case, module, under):
    f = module(case)["f"]
    for effects in (Effects.RUN, Effects.REFUSE):
        under(effects)
        np.testing.assert_allclose(fuse(f)(X), f(X), rtol=1e-6)


def test_a_gradient_makes_all_but_pure_calls_each_time():
    same(wp.grad(lambda x: (x * np.hamming(4)).sum())(X), np.hamming(4))
    drawn = wp.grad(lambda x: x * int.from_bytes(os.urandom(6)))
    assert drawn(1.0) != drawn(1.0)


@pytest.mark.parametrize("case", [*cases.IMPURE, *slow(cases.IMPURE_IN_PACKAGES)])
def test_any_other_is_refused_before_it_runs(case, module):
    cause = (cases.IMPURE | cases.IMPURE_IN_PACKAGES)[case]
    assert refused_at_its_line(module(case)["f"], X, match=cause or None)
    assert os.listdir() == []


def test_a_class_that_may_not_be_called_is_still_a_class():
    def function(x, thing):
        class Local(os.PathLike, threading.Thread):
            pass

        match thing:
            case threading.Thread():
                return x * len(Local.__bases__)
        return x

    same(fuse(function)(X, threading.current_thread()), 2 * X)
    same(fuse(function)(X, None), X)


def test_an_unknown_extension_is_refused(module):
    pytest.importorskip("_cffi_backend")
    for call in ("native.new_void_type()", "native.FFI()", "FFI()", "C.ffi.sizeof('int')"):
        top = "import _cffi_backend as native; FFI = native.FFI; C.ffi = FFI()"
        assert refused_at_its_line(module(f"{top} | {call}")["f"], X), call


def test_the_state_of_a_library_that_can_be_checked_is(module, monkeypatch):
    scope = module("G = logging.getLogger('trust') | len(sys.path) + G.isEnabledFor(5)")
    monkeypatch.setattr(sys, "path", list(sys.path))
    try:
        follows(fuse(scope["f"]), lambda: sys.path.append("new"), lambda: LOGGER.setLevel(5))
    finally:
        LOGGER.setLevel(logging.NOTSET)


# ---- Effects ----


def leaves_nothing(scope, state):
    """Whether the refusal came at the line that would have had the effect."""
    before = copy.deepcopy(eval(state, scope))
    is_at_line = refused_at_its_line(scope["f"], X)
    assert eval(state, scope) == before
    with contextlib.suppress(TypeError, ValueError):  # Its result may be no number.
        scope["f"](X)
    assert eval(state, scope) != before
    return is_at_line


@pytest.mark.parametrize("case", cases.EFFECTS)
def test_an_effect_is_refused_before_it_happens(case, module, cautious):
    assert leaves_nothing(module(case), cases.EFFECTS[case])


@pytest.mark.parametrize("module", ["uncopied"], indirect=True)
@pytest.mark.parametrize("case", cases.REAL_EFFECTS)
def test_code_that_is_not_copied_changes_nothing_real(case, module, under):
    under(Effects.HOLD)
    assert leaves_nothing(module(case), cases.REAL_EFFECTS[case])


@pytest.mark.parametrize("case", cases.UNDONE)
def test_what_a_library_does_to_a_real_object_is_undone(case, module, under):
    under(Effects.HOLD)
    leaves_nothing(module(case + " or 1"), cases.UNDONE[case])


def test_a_method_may_change_its_own_object_but_no_real_variable(cautious):
    calls = 0

    class Tally:
        def __init__(self):
            self.items, self.table = [], {}

        def add(self, x):
            self.items += [x]
            self.items.append(x)
            self.table["last"] = self.last = x
            return sum(self.items)

        def count(self):
            nonlocal calls
            calls += 1

    same(fuse(lambda x: Tally().add(x))(X), 2 * X)
    with pytest.raises(TraceError, match="`calls`"):
        fuse(lambda x: Tally().count())(X)
    assert calls == 0


def test_streams_and_locks_are_not_used(cautious, capsys):
    lock = threading.Lock()

    def locked(x):
        with lock:
            return x

    for function in (locked, lambda x: sys.stdout.write("a"), lambda x: sys.stderr.flush()):
        with pytest.raises(TraceError):
            fuse(function)(X)
    assert capsys.readouterr() == ("", "")


def test_a_strict_function_has_its_effects_while_tracing(capsys, caplog, tmp_path):
    kept, lock = [], threading.Lock()

    class Flags:
        seen = False

    with open(tmp_path / "log", "w") as file:

        @fuse
        def function(x):
            with lock, warnings.catch_warnings():
                print("a")
                sys.stdout.write("b")
                LOGGER.error("c")
                file.write("d")
                kept.append(1)
            return x + 1

        function(X), function(X)
        fuse(lambda x: setattr(Flags, "seen", True))(X)
    assert (capsys.readouterr().out, caplog.messages, kept) == ("a\nb", ["c"], [1])
    assert (tmp_path / "log").read_text() == "d" and Flags.seen


def test_a_decorator_that_hides_the_users_code_is_refused(cautious):
    entries = []

    @contextlib.contextmanager
    def timed():
        entries.append(1)
        yield

    helper = timed()(lambda x: x + 1)

    class Made:
        method = staticmethod(helper)

    for function in (lambda x: helper(x), lambda x: Made().method(x)):
        with pytest.raises(TraceError, match="The decorator"):
            fuse(function)(X)
    assert not entries


def test_a_cache_is_filled_once(cautious):
    fills = []

    def table(count):
        fills.append(count)
        return np.ones(count)

    def function(x, cached):
        return x * cached(4) * cached(1) + x.tobytes()

    for size in (None, 1, 0):
        fills.clear()
        cached = functools.lru_cache(size)(table)
        with pytest.raises(TraceError):
            fuse(function)(X, cached)
        cached(4), cached(1)
        assert fills == [4, 1]
    cached = functools.cache(table)
    same(fuse(lambda x: x * cached(4))(X), X)


def test_what_a_cached_function_changes_is_not_undone(cautious):
    class Registry:
        sizes = []  # noqa: RUF012

    table = functools.cache(lambda: Registry.sizes.append(2) or 3)
    same(fuse(lambda x: x * table() * Registry.sizes[0])(X), 6 * X)
    assert Registry.sizes == [2]


# ---- print, logging and warnings ----


def report(x, n):
    items = [1]
    print("a", items, sep="-")
    print("b", file=sys.stderr)
    LOGGER.error("c %s", items)
    LOGGER.debug("off")
    logging.LoggerAdapter(LOGGER).warning("d")
    logging.warning("e")
    warnings.warn("f", DeprecationWarning, stacklevel=1)
    items.append(2)
    return x[: int(n)] * len(range(int(n)))  # It takes a second attempt to know `n`.


def test_reports_come_once_from_the_trace_that_is_kept(under, capsys, caplog):
    under(Effects.HOLD)
    seen = []
    for function in (report, fuse(report)):
        caplog.clear()
        with pytest.warns(DeprecationWarning) as caught:
            same(function(X, np.float32(2)), 2 * X[:2])
        records = [(x.message, x.name, x.pathname, x.lineno) for x in caplog.records]
        shown = [(str(x.message), x.filename, x.lineno) for x in caught]
        seen.append((capsys.readouterr(), records, shown))
    assert seen[0] == seen[1] and len(records) == 3 and traces(function) == 1


@pytest.mark.filterwarnings("error")
def test_a_trace_that_is_not_kept_reports_nothing(under, capsys, caplog):
    under(Effects.HOLD)
    with pytest.raises(TraceError, match="tobytes"):
        fuse(lambda x: report(x, 2).tobytes())(X)
    fuse(report).explain(X, 2)
    assert capsys.readouterr() == ("", "") and not caplog.records


def test_a_method_of_a_new_object_is_held_back_too(under, capsys, caplog):
    class Noisy:
        def __init__(self):
            print("a")
            LOGGER.error("b")

    under(Effects.HOLD)
    with pytest.raises(TraceError, match="tobytes"):
        fuse(lambda x: (Noisy(), x.tobytes()))(X)
    fuse(lambda x: Noisy() and x)(X)
    assert (capsys.readouterr().out, caplog.messages) == ("a\n", ["b"])


@pytest.mark.parametrize(
    "case", ["print(1)", "logging.getLogger('trust').error('a')", "warnings.warn('a')"]
)
def test_a_region_reports_nothing(case, module, under, capsys, caplog):
    under(Effects.REFUSE)
    assert refused_at_its_line(module(case)["f"], X)
    assert not capsys.readouterr().out and not caplog.records


def test_a_message_that_needs_the_data_is_refused(under):
    under(Effects.HOLD)
    with pytest.raises(TraceError):
        fuse(lambda x: LOGGER.error("%.1f", x.sum()))(X)


# ---- Errors that the function would see ----

BLOCKS = {
    "try:\n {}\nexcept ValueError:\n pass": True,
    "try:\n {}\nfinally:\n pass": True,
    "try:\n x.nothing\nexcept AttributeError:\n {}\nfinally:\n pass": True,
    "with contextlib.suppress(ValueError):\n {}": True,
    "with Own():\n {}": True,
    "with Own(), np.errstate(all='ignore'):\n {}": True,
    "with np.errstate(all='ignore'), Own():\n {}": True,
    "try:\n with np.errstate(all='ignore'):\n  {}\nexcept ValueError:\n pass": True,
    "try:\n x.nothing\nexcept AttributeError:\n {}": False,
    "try:\n x + 1\nexcept ValueError:\n pass\nelse:\n {}": False,
    "with Own():\n x + 1\n{}": False,
    "with np.errstate(all='ignore'), contextlib.nullcontext():\n {}": False,
    "[*(_ for _ in [1])]; {}": False,
}


class Own:
    def __enter__(self):
        pass

    def __exit__(self, *error):
        return False


def logarithms(x):
    return [math.log(x[0]) for _ in "a"][0]  # noqa: RUF015


@pytest.mark.parametrize("block", BLOCKS)
def test_a_check_is_refused_where_the_function_would_see_it_fail(block, under):
    lines = block.format("y = logarithms(x)").replace("\n", "\n ")
    exec(f"def f(x):\n {lines}\n return y", scope := dict(globals()))
    assert fuse(scope["f"])(X) == 0
    under(Effects.HOLD)
    with pytest.raises(TraceError, match="may raise") if BLOCKS[block] else Own():
        assert fuse(scope["f"])(X) == 0


def test_arithmetic_is_refused_where_its_errors_would_be_heeded(cautious):
    def divide(x, mode):
        with np.errstate(divide=mode):
            view = x[::-1]
            return 1 / view

    def filtered(x):
        with warnings.catch_warnings(action="error"):
            return 1 / x

    same(fuse(divide)(X, "ignore"), 1 / X[::-1])
    for function in (lambda x: divide(x, "raise"), np.errstate(all="raise")(lambda x: 1 / x)):
        with pytest.raises(TraceError, match="errstate"):
            fuse(function)(X)
    with pytest.raises(TraceError, match="catch_warnings"):
        fuse(filtered)(X)


@pytest.mark.parametrize("effects", [Effects.HOLD, Effects.REFUSE])
def test_only_a_region_heeds_the_blocks_of_its_caller(effects, under):
    under(effects)
    expected = functools.partial(pytest.raises, TraceError) if effects is Effects.REFUSE else Own
    with expected(), np.errstate(all="raise"):
        fuse(lambda x: 1 / x)(X)
