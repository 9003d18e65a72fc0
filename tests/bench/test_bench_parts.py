"""Declaring and selecting workloads, checking results, and measuring in one process."""

import math
from collections import namedtuple

import numpy as np
import pytest

from weavepy.bench import Workload, catalog, timing
from weavepy.bench.checking import as_arrays, mismatch, widened
from weavepy.bench.errors import BenchError
from weavepy.bench.units import Mi, format_seconds, format_size, parse_size


def selected(*arguments):
    return [str(case) for case in catalog.select(*arguments)]


def test_names_prefixes_and_wildcards_select_workloads():
    assert selected(["conv2d"]) == ["conv2d 4"]
    assert selected(["conv2d", "conv2d-b*", "conv2d"]) == ["conv2d 4", "conv2d-backward 4"]
    assert len(selected(["axes"])) == 2 * (7 + 15)


def test_a_size_goes_to_the_workloads_that_can_take_it():
    assert selected(["loss", "matmul", "axes-3d"], [Mi, "F02"]) == ["loss 1Mi", "axes-3d F02"]


def test_contenders_are_selected_by_name():
    (case,) = catalog.select(["add"], [], ["torch", "numba*"])
    assert [each.name for each in case.contenders] == ["numba", "numba-parallel", "torch"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["los"],), "no workload matches 'los'; try loss"),
        ((["loss"], ["1M"]), "takes the size '1M'"),
        ((["loss"], [0]), "takes the size '0'"),
        ((["matmul"], [Mi]), "takes the size '1Mi'"),
        ((["loss"], [], ["tbb"]), "no contender matches 'tbb'"),
        ((["absent.py"],), "absent.py: no such file"),
    ],
)
def test_a_selection_that_finds_nothing_says_so(arguments, message):
    with pytest.raises(BenchError, match=message):
        catalog.select(*arguments)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "has no weavepy.bench.Workload"),
        ("\n1 / 0", "line 3: ZeroDivisionError"),
        ("def f(:", "SyntaxError"),
        ("raise SystemExit", "line 2: SystemExit"),
        ("w = Workload('w', sizes=[1], inputs=print)", "has no contenders"),
        ("w = [Workload('w', sizes=[1], inputs=print) for _ in 'ab']", "two workloads named 'w'"),
        ("w = Workload('w', sizes=8, inputs=print)", "sizes must be a list"),
        ("w = Workload('w', sizes=[], inputs=print)", "sizes is empty"),
        ("w = Workload('w', sizes=[1e6], inputs=print)", "positive integer or a label"),
        ("w = Workload('w', sizes=[1], inputs=(1,))", "inputs must be a function"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(source, message, tmp_path):
    (tmp_path / "mine.py").write_text(f"from weavepy.bench import Workload\n{source}\n")
    with pytest.raises(BenchError, match=message):
        catalog.select([str(tmp_path / "mine.py")])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("taken", {"function": abs}, "already has"),
        ("new", {}, "one callable"),
        ("new", {"function": abs, "prepare": abs}, "one callable"),
        ("new", {"function": 1}, "one callable"),
        ("new", {"function": abs, "role": "judge"}, "role must be"),
        ("", {"function": abs}, "one line of text"),
    ],
)
def test_a_faulty_contender_is_refused(name, options, message):
    workload = Workload("w", sizes=[1], inputs=lambda n, rng: (n,))
    workload.add("taken", abs)
    with pytest.raises((TypeError, ValueError), match=message):
        workload.add(name, **options)


@pytest.mark.parametrize(
    ("result", "expected", "problem"),
    [
        (np.float32(1.00001), 1.0, None),
        (1.001, 1.0, "1.001, expected 1.0"),
        ([np.array([1e-6, 1.0])], np.array([0.0, 1.0]), None),
        (np.array([2e-30, 1e-30]), np.array([1e-30, 1e-30]), "2e-30 at [0], expected 1e-30"),
        (np.array([1e300, 1.0]), np.array([2e300, 1.0]), "1e+300 at [0], expected 2e+300"),
        (np.array([math.nan, math.inf, 1]), np.array([math.nan, math.inf, 1]), None),
        (np.array([math.inf, 2]), np.array([math.inf, 1]), "2.0 at [1], expected 1.0"),
        (math.nan, 1.0, "nan, expected 1.0"),
        (10**9 + 1, 10**9, "1000000001, expected 1000000000"),
        (2**70, 2**70, None),
        (2**64 + 1, 2**64, "0x10000000000000001, expected 0x10000000000000000"),
        (np.zeros((2, 1)), np.zeros(2), "shape (2, 1), expected (2,)"),
        (np.zeros(0), np.zeros(0), None),
        ((1, 2), 1, "returned 2 values, expected 1"),
        ({"b": 2, "a": 1}, {"a": 1, "b": 3}, "value 1: 2, expected 3"),
        (None, None, "returned nothing to check"),
    ],
)
def test_mismatch(result, expected, problem):
    assert mismatch(as_arrays(result), as_arrays(expected), 1e-4) == problem


def test_the_reference_gets_float64_through_nested_inputs():
    pair = namedtuple("pair", "x labels")(np.ones(1, np.float16), np.ones(1, np.int8))
    wide, axes = widened(({"p": [pair]}, (0, 1)))
    assert (wide["p"][0].x.dtype, wide["p"][0].labels.dtype, axes) == (np.float64, np.int8, (0, 1))


def test_samples_are_times_per_call(monkeypatch):
    ticks = [0]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: ticks[0] * 1e-6)
    samples = timing.sample(lambda: ticks.__setitem__(0, ticks[0] + 2), 0.001)
    assert samples == pytest.approx([2e-6] * len(samples))
    assert len(samples) in (50, 51)


def test_peak_memory_sees_a_temporary_that_was_freed():
    _, _, with_temporary = timing.observe(lambda: np.ones(8 * Mi).sum())
    _, _, without = timing.observe(lambda: None)
    if with_temporary is None:
        pytest.skip("this kernel does not let a process reset its peak memory")
    assert with_temporary > 56 * Mi > 8 * Mi > without


def test_units():
    sizes = [parse_size(text) for text in ["96", "16Ki", " 2 mi", "1024", "F02"]]
    assert sizes == [96, 16384, 2 * Mi, 1024, "F02"]
    assert list(map(format_size, sizes)) == ["96", "16Ki", "2Mi", "1Ki", "F02"]
    times = list(map(format_seconds, [8e-9, 0.0009999, 0.0123, 1500]))
    assert times == ["8.00 ns", "1.00 ms", "12.3 ms", "1500 s"]
