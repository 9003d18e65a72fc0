"""Programs that write leave NumPy's results and arguments, or raise and write nothing."""

from hypothesis import given, settings
from support.thresholds import lowered_thresholds
from write_programs import write_programs

many = settings(max_examples=4 * settings().max_examples, report_multiple_bugs=False)


@many
@given(write_programs())
def test_writes(program):
    program.check()


@many
@given(write_programs())
def test_writes_with_lowered_thresholds(program):
    with lowered_thresholds():
        program.check()
