"""Generated programs with loops, branches, unknown calls and side effects.

For a longer search: COUNT=1000 SEED=7 pytest -m slow tests/split/test_generated.py
"""

import os

import pytest
from fuzz import control_programs
from split_rig import agrees, define

FIRST = 1000 * int(os.environ.get("SEED", 0))
QUICK, ALL = 8, int(os.environ.get("COUNT", 40))


@pytest.mark.parametrize(
    "seed",
    [pytest.param(FIRST + at, marks=pytest.mark.slow if at >= QUICK else ()) for at in range(ALL)],
)
def test_a_generated_program_does_what_it_does_undecorated(seed):
    f = define(text := control_programs.program(seed))
    print(text[text.index("def f(") :])
    agrees(f, *control_programs.arguments(seed, f.__globals__["State"]()))
