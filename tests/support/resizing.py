"""Calls one fused function at many sizes, and compares each call with the first of a new one."""

import contextlib
import warnings

import numpy as np
import pytest

from support.agreement import clone
from support.strict import fuse
from weavepy.compiler.call import specialize

ERRORS = (ArithmeticError, IndexError, TypeError, ValueError)


def plans(function):
    """How many programs it holds."""
    runners = [each.runner for each in function._specializations]
    return sum(len(getattr(runner, "executables", [runner])) for runner in runners)


def resized(value, extents):
    """With `extents(n)` for each extent n. It keeps its order of axes, and repeats its values."""
    if not isinstance(value, np.ndarray) or not value.ndim:
        return value
    shape = tuple(map(extents, value.shape))
    steps = [
        int(np.sign(s))
        * (1 + (k == value.ndim - 1 and abs(s) > value.itemsize and not value.flags.forc))
        or 1
        for k, s in enumerate(value.strides)
    ]
    whole = np.empty_like(
        value, shape=[n * abs(step) for n, step in zip(shape, steps, strict=True)]
    )
    result = whole[tuple(slice(None, None, step) for step in steps)]
    result[...] = np.resize(value, shape)
    return result


def outcome(function, args):
    """The bits of the results or the error, and those of the arguments afterwards."""
    args = [clone(arg) for arg in args]
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*args)
    except ERRORS as error:
        result = type(error), str(error)
    return _bits(result), _bits(args)


def _bits(value):
    if isinstance(value, list | tuple):
        return [_bits(item) for item in value]
    if isinstance(value, dict):
        return {key: _bits(item) for key, item in value.items()}
    if not isinstance(value, np.ndarray | np.generic | float):
        return type(value), value
    array = np.array(value)
    if array.dtype.kind in "fc":  # Which NaN it is, is left to LLVM.
        array[np.isnan(array)] = np.nan
    strides = [
        stride for stride, n in zip(np.asarray(value).strides, array.shape, strict=True) if n > 1
    ]
    return type(value), array.dtype, array.shape, array.size and strides, array.tobytes()


@contextlib.contextmanager
def failures_with_symbols():
    """Collects the errors of traces with symbols, which a trace without them would hide."""
    errors, run = [], specialize.TracedCall.run

    def watched(call, *args):
        try:
            run(call, *args)
        except Exception as error:
            errors.extend([error] * call.binder.sizes.are_used)
            raise

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(specialize.TracedCall, "run", watched)
        yield errors


def assert_same_at_any_size(function, calls, fuse=fuse):
    """Returns the function that has had all the calls."""
    used = fuse(function)
    for number, args in enumerate(calls):
        with failures_with_symbols() as errors:
            found = outcome(used, args)
        if errors and not (
            isinstance(found[0], list) and found[0][:1] == [(type, type(errors[0]))]
        ):
            raise errors[0]
        if number:
            shapes = [getattr(arg, "shape", arg) for arg in args]
            assert found == outcome(fuse(function), args), f"call {number}, of {shapes}"
    return used
