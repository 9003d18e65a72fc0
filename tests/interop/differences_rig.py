"""Runs a line of code fused and undecorated, and says how the two compare."""

import textwrap
import warnings

import numpy as np
from support.strict import fuse

import weavepy as wp


def function_of(code, names, **captured):
    """The last statement of `code` is the result."""
    *statements, result = code.split("; ")
    body = textwrap.indent("\n".join([*statements, f"return {result}"]), "    ")
    namespace = {"np": np, "wp": wp, "__name__": "user", **captured}
    exec(compile(f"def f({', '.join(names)}):\n{body}", "user.py", "exec"), namespace)
    return namespace["f"]


def differences_in(function, *args):
    """The result of a call, and the warnings of another meaning that it gave."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function(*args)
    return result, [x for x in caught if "NumPy's meaning" in str(x.message)]


def numbers(value):
    if isinstance(value, tuple):
        return np.concatenate([numbers(item) for item in value])
    return np.asarray(value, float).ravel()


def are_equal(got, want):
    got_numbers, want_numbers = numbers(got), numbers(want)
    if not isinstance(want, tuple) and np.squeeze(got).shape != np.squeeze(np.asarray(want)).shape:
        return False
    return got_numbers.shape == want_numbers.shape and np.allclose(
        got_numbers, want_numbers, rtol=1e-5, equal_nan=True
    )


def verdict(code, make):
    """`make` gives the arguments by name. "silent", "mislabelled" and "needless" are faults."""
    names = [name for name in make() if name in compile(code, "", "exec").co_names]
    function = function_of(code, names)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            want = function(*map(make().get, names))
            telling = np.nan_to_num(numbers(want)).any()  # Zeros and NaN agree by chance.
    except Exception:
        return "invalid"
    try:
        got, caught = differences_in(fuse(function), *map(make().get, names))
    except (TypeError, ValueError, IndexError, AttributeError):
        return "refused"
    assert all(x.filename == "user.py" for x in caught)
    if not are_equal(got, want):
        return "warns" if caught else "silent"
    axes = zip(getattr(got, "axes", ()), getattr(want, "axes", ()), strict=False)
    if not caught and not all(own.equals(wanted) for own, wanted in axes):
        return "mislabelled"
    return "needless" if caught and telling else "agrees"


def faults(codes, make):
    verdicts = {code: verdict(code, make) for code in codes}
    assert "agrees" in verdicts.values()
    return {code: x for code, x in verdicts.items() if x in ("silent", "mislabelled", "needless")}
