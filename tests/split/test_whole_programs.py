"""Programs as scientists write them give NumPy's results under `wp.fuse`, unedited."""

import pickle

import pytest
from split_rig import agrees

from weavepy.bench.programs import PROGRAMS

QUICK = ("conjugate_gradient", "edit_distance", "ising", "kalman", "k_means", "wave_packet")


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in PROGRAMS]
)
def test_a_fused_program_does_what_the_plain_one_does(name):
    program = PROGRAMS[name]
    fused = agrees(program.function, *program.arguments("test"), tolerance=1e-7)
    if program.over_elements:
        assert "in one kernel" in fused.explain(*program.arguments("test"))


def test_the_programs_that_write_say_so():
    """The benchmarks copy the arguments of those alone."""
    for name, program in PROGRAMS.items():
        arguments = program.arguments("test")
        before = pickle.dumps(arguments)
        program.function(*arguments)
        assert (pickle.dumps(arguments) != before) == program.writes, name
