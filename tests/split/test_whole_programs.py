"""Programs as scientists write them give NumPy's results under `wp.fuse`, unedited."""

import pickle

import numpy as np
import pytest

import weavepy as wp
from weavepy.bench.programs import PROGRAMS

TOLERANCE = 1e-7


def assert_same(actual, expected, path):
    """Floats may differ by a share of their size plus the root mean square of their array."""
    assert type(actual) is type(expected), path
    if isinstance(expected, dict):
        assert list(actual) == list(expected), path
        for key in expected:
            assert_same(actual[key], expected[key], f"{path}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, f"{path}[{index}]")
    elif isinstance(expected, np.ndarray | np.generic | float | complex):
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), path
        if expected.dtype.kind in "fc":
            sizes = np.abs(expected[np.isfinite(expected)])
            floor = TOLERANCE * np.sqrt(np.sum(sizes**2) / max(sizes.size, 1))
            np.testing.assert_allclose(actual, expected, TOLERANCE, floor, err_msg=path)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=path)
    elif hasattr(expected, "__dict__"):
        assert_same(vars(actual), vars(expected), f"vars({path})")
    else:
        assert actual == expected, path


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_fused_program_does_what_the_plain_one_does(name):
    program = PROGRAMS[name]
    theirs = program.arguments("test")
    expected = program.function(*theirs)
    fused = wp.fuse(program.function)
    calls = []
    for call in ("first", "second"):
        ours = program.arguments("test")
        calls.append((call, fused(*ours), ours))
    # Compared only now, so that a second call which overwrites the first's results is caught.
    for call, result, ours in calls:
        assert_same(result, expected, f"{call} result")
        assert_same(ours, theirs, f"{call} arguments")
        assert [result is each for each in ours] == [expected is each for each in theirs]


def test_the_programs_that_write_say_so():
    """The benchmarks copy the arguments of those alone."""
    for name, program in PROGRAMS.items():
        arguments = program.arguments("test")
        before = pickle.dumps(arguments)
        program.function(*arguments)
        assert (pickle.dumps(arguments) != before) == program.writes, name
