"""Runs a function fused and undecorated, and compares all that a caller could see."""

import contextlib
import copy
import io
import itertools
import linecache
import textwrap
import traceback
import warnings

import numpy as np

import weavepy as wp
from weavepy.compiler.scalar import resuming

_serials = itertools.count()


def define(text, name="f", **names):
    """A function whose source can be found, as in a notebook's cell."""
    text, path = textwrap.dedent(text), f"<program {next(_serials)}>"
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
    scope = {"__name__": "program", "np": np, **names}
    exec(compile(text, path, "exec"), scope)
    return scope[name]


def assert_same(actual, expected, path="result", tolerance=1e-9):
    """With the same types. Floats may differ by a share of their own size or of their array's."""
    assert type(actual) is type(expected), f"{path}: {actual!r} for {expected!r}"
    if isinstance(expected, dict):
        assert list(actual) == list(expected), f"{path}: {actual!r} for {expected!r}"
        for key in expected:
            assert_same(actual[key], expected[key], f"{path}[{key!r}]", tolerance)
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), f"{path}: {actual!r} for {expected!r}"
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, f"{path}[{index}]", tolerance)
    elif isinstance(expected, np.ndarray | np.generic | float | complex):
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), path
        if expected.dtype.kind not in "fc":
            return np.testing.assert_array_equal(actual, expected, err_msg=path)
        tolerance = max(tolerance, 100 * float(np.finfo(expected.dtype).eps))
        sizes = np.abs(expected[np.isfinite(expected)]).astype(float)
        with np.errstate(all="ignore"):
            floor = tolerance * (sizes.mean() if sizes.size else 0)
            np.testing.assert_allclose(actual, expected, tolerance, floor, err_msg=path)
    elif isinstance(expected, np.random.Generator):
        assert str(actual.bit_generator.state) == str(expected.bit_generator.state), path
    elif hasattr(expected, "__dict__"):
        assert_same(vars(actual), vars(expected), f"vars({path})", tolerance)
    else:
        assert actual == expected, f"{path}: {actual!r} for {expected!r}"


def outcome(function, args, kwargs):
    args, kwargs = copy.deepcopy((args, kwargs))
    printed, seen = io.StringIO(), {}
    with contextlib.redirect_stdout(printed), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*encountered in")
        try:
            seen["result"] = function(*args, **kwargs)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[1:]
            lines = [(x.name, x.lineno) for x in frames if "weavepy/compiler" not in x.filename]
            seen["error"] = type(error).__name__, str(error), lines
    results = seen.get("result")
    things = [*args, *(results if type(results) is tuple else [results])]
    arrays = [x for x in things if isinstance(x, np.ndarray)]
    aliases = [bool(np.shares_memory(a, b)) for a, b in itertools.combinations(arrays, 2)]
    return {**seen, "arguments": (args, kwargs), "printed": printed.getvalue(), "aliases": aliases}


def agrees(function, *args, fused=None, tolerance=1e-9, **kwargs):
    """On a first call and a later one. Gives the fused function."""
    fused, expected = fused or wp.fuse(function), outcome(function, args, kwargs)
    for call in ("first call", "second call"):
        assert_same(outcome(fused, args, kwargs), expected, call, tolerance)
    return fused


@contextlib.contextmanager
def counting_exits():
    """Gives a list that grows whenever a kernel that is made inside leaves its loop to Python."""
    exits, resume = [], resuming.resume
    resuming.resume = lambda *args: exits.append(1) or resume(*args)
    try:
        yield exits
    finally:
        resuming.resume = resume


def is_one_kernel(function, *args, **kwargs):
    """It agrees, its loop is compiled, and that runs to its end."""
    with counting_exits() as exits:
        text = agrees(function, *args, **kwargs).explain(*args, **kwargs)
    assert "is a loop in one kernel" in text and "traced once" not in text, text
    assert not exits
    return text
