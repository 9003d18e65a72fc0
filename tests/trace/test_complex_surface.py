"""With complex arguments, every function gives NumPy's result, or else it raises."""

import ast
import warnings

import numpy as np
import pytest
from support.agreement import assert_same, clone, fused
from surface_cases import CASES, build

from weavepy.compiler.trace import TraceError

ERRORS = (ArithmeticError, AttributeError, IndexError, TypeError, ValueError)


def expressions(source):
    """Apart, so that a refusal of one does not hide the others."""
    *statements, last = source.split("; ")
    value = ast.parse(last).body[0].value
    parts = map(ast.unparse, value.elts) if isinstance(value, ast.Tuple) else [last]
    return ["; ".join([*statements, part]) for part in parts]


def as_complex(value):
    z = np.array(value, np.result_type(value, np.complex64))
    z.imag = np.random.default_rng(z.size).standard_normal(z.shape)
    return z if isinstance(value, np.ndarray) else z.item() if type(value) is float else z[()]


def in_parts(value):
    if isinstance(value, list | tuple):
        return [in_parts(item) for item in value]
    if isinstance(value, np.ndarray | np.generic | complex) and np.iscomplexobj(value):
        return [type(value), np.stack([np.real(value), np.imag(value)])]
    return value


def check(function, args):
    ours, theirs = [clone(arg) for arg in args], [clone(arg) for arg in args]
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = function(*theirs)
    except ERRORS:
        with pytest.raises(ERRORS):
            fused(function, *ours)
        return
    try:
        actual = fused(function, *ours)
    except TraceError:
        return
    assert_same(in_parts([actual, ours]), in_parts([expected, theirs]), ulps=64, floor=1)


@pytest.mark.slow
@pytest.mark.parametrize("source", CASES)
def test_with_each_argument_complex_and_then_all_floats(source):
    for function, args in map(build, expressions(source)):
        kinds = [np.asarray(arg).dtype.kind for arg in args]
        choices = {(at,) for at, kind in enumerate(kinds) if kind != "b"}
        choices.add(tuple(at for at, kind in enumerate(kinds) if kind == "f"))
        for chosen in sorted(choices - {()}):
            check(function, [as_complex(x) if k in chosen else x for k, x in enumerate(args)])
