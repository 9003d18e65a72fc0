"""The generated tests print scripts that run, and reach what they are meant to."""

import collections
import dataclasses
import re
import sys

import pytest
from compute_programs import compute_programs
from hypothesis import strategies as st
from programs import Outcome, Program
from searching import search
from support import ROOT, run_command
from write_programs import write_programs

import weavepy as wp

SHIFT = Program(
    ("np.arange(8.0)",), ("a = m0[::2]",), ("a",), ("a[1:] += a[:-1]", "return [a + 1]")
)
BAD_INDEX = dataclasses.replace(SHIFT, body=("a[0] = 9", "a[[0, 4]] = 1"), raises="IndexError")


def run_script(program):
    exec(repr(program), {})


@pytest.mark.filterwarnings("ignore")
def test_the_script_of_a_right_program_passes():
    def check(program):
        if program.check() is not Outcome.REFUSED:
            run_script(program)

    search(write_programs(st.booleans()) | compute_programs(st.booleans()), range(20), check)


def wrong_result(f, a):
    return [f(a)[0] + 1]


def no_write(f, a):
    return f(a.copy())


def write_between_elements(f, a):
    a.base[1] = 9
    return f(a)


def write_before_raising(f, a):
    return f(a)


@pytest.mark.parametrize("check", [Program.check, run_script])
@pytest.mark.parametrize(
    ("program", "fault"),
    [
        (SHIFT, wrong_result),
        (SHIFT, no_write),
        (SHIFT, write_between_elements),
        (BAD_INDEX, write_before_raising),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_fault_fails_the_check_and_the_script(check, program, fault, monkeypatch):
    check(program)
    monkeypatch.setattr(wp, "fuse", lambda f, strict: lambda a: fault(f, a))
    with pytest.raises(AssertionError):
        check(program)


@pytest.mark.parametrize("error", [TypeError("cannot be fused"), ValueError("shares memory")])
def test_a_refusal_that_the_docs_do_not_list_fails(error, monkeypatch):
    def refuse(a):
        raise error

    monkeypatch.setattr(wp, "fuse", lambda f, strict: refuse)
    with pytest.raises(type(error)):
        dataclasses.replace(SHIFT, written=("a",)).check()


def test_every_way_to_write_comes_up():
    """A statement that NumPy refuses is dropped, so a mistake in one would go unseen."""
    spellings = [
        *("np.put(", "np.putmask(", "np.place(", "np.copyto(", "np.put_along_axis(", ".flat["),
        *("np.fill_diagonal(", ".fill(", ".at(", "np.nonzero(", ", out=", "where=", "for n in"),
        *(".view(", ".diagonal(", ".cumsum(", "np.matmul(", "[k0]", "[i0]", "dict(out=out)"),
        *("assert_raises(IndexError", "['f1']", "np.ndarray(", "a1 = a0"),
    ]
    counts = collections.Counter()

    def count(program):
        script = repr(program)
        counts.update(text for text in spellings if text in script)

    search(write_programs(st.just(False)), range(1000), count)
    assert [text for text in spellings if not counts[text]] == []


@pytest.mark.slow
def test_the_long_run_counts_its_programs():
    command = [sys.executable, ROOT / "tests/fuzz/long_run.py", "--count", 60, "--seed", 1]
    lines = run_command(command).stdout.splitlines()
    total, *parts = (int(re.match(r" *(\d+)", line)[1]) for line in lines[-1 - len(Outcome) :])
    assert total == sum(parts) >= 60
