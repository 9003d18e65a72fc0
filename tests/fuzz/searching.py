"""Runs a test on generated programs, and shrinks the first that fails.

Hypothesis builds each program from bytes that a seed gives. Its own search would spend five runs in
six on variations of the last program, and would choose others whenever a constant in the source
changed.
"""

import contextlib
import os
import random
import unittest

import hypothesis
from hypothesis import HealthCheck, Phase, settings
from hypothesis.database import InMemoryExampleDatabase
from programs import Program

BYTES_FOR_A_PROGRAM = 4096


def search(programs, seeds, test=Program.check, shrink=True):
    """Calls `test` on the program of each seed. A failure is raised with the program's script."""

    @settings(
        database=InMemoryExampleDatabase(),
        deadline=None,
        derandomize=False,
        phases=[Phase.reuse, Phase.shrink],
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @hypothesis.given(programs)
    def run(program):
        test(program)

    try:
        for seed in seeds:
            run.hypothesis.fuzz_one_input(random.Random(seed).randbytes(BYTES_FOR_A_PROGRAM))
    except Exception as error:
        if not shrink:
            raise
        first = error
    else:
        return
    with contextlib.suppress(unittest.SkipTest):  # Hypothesis raises it if nothing fails again.
        run()
    raise first


def seeds_by_profile(name, scale):
    """Hypothesis's profile says how many, before scaling, and whether they are new each time."""
    profile = settings()
    salt = "" if profile.derandomize else os.urandom(8).hex()
    return [f"{name}{salt} {number}" for number in range(scale * profile.max_examples)]
