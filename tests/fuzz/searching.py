"""Runs Hypothesis over generated programs."""

import hypothesis
from hypothesis import HealthCheck, Phase, settings
from programs import Program


def search(programs, count, seed, test=Program.check, shrink=True):
    """Calls `test` on `count` programs, and raises its first failure with the program's script.

    A seed of None gives new programs each time.
    """

    @hypothesis.seed(seed)
    @settings(
        max_examples=count,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @hypothesis.given(programs)
    def run(program):
        test(program)

    run()


def search_by_profile(programs, scale, seed, **options):
    """The profile sets the count, which is then scaled, and says whether the seed is used."""
    profile = settings()
    search(programs, scale * profile.max_examples, seed if profile.derandomize else None, **options)
