"""Shows what each figure of the planner's tuning is worth: `python sweep_tuning.py [FIELD ...]`.

Each field is made much smaller and much larger. Cases whose programs change are timed beside the
usual program, in interleaved rounds. A field that can go to one extreme at no loss is not needed.
"""

import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

from tuning_cases import CASES, make_arguments

import weavepy as wp
from weavepy.bench import catalog
from weavepy.bench.timing import sample
from weavepy.bench.workload import make_inputs
from weavepy.compiler.call import specialize
from weavepy.compiler.plan import Tuning, current_tuning, plan
from weavepy.compiler.program import Step
from weavepy.compiler.tuning import tuned

FACTOR = 32
WORKLOADS = "kernel outer-exp tessellate-backward bias-gradient column-sum axes-3d matmul linear \
    softmax layer-norm conv2d conv2d-backward xor-step modulation"
MOST_TIMED = 12  # cases, for each value of a field
ROUNDS, SECONDS = 5, 0.01


class Case(NamedTuple):
    name: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def fused(self) -> Any:
        """A new one, which has compiled nothing yet."""
        return wp.fuse(lambda *arguments: self.function(*arguments), strict=True)

    def planner(self) -> Callable[[Tuning], object]:
        """Gives all that decides how the case runs under a tuning."""
        with mock.patch.object(specialize, "plan", wraps=plan) as spy:
            self.fused().explain(*self.arguments)
        graph, strides, _ = spy.call_args.args
        return lambda tuning: [
            (step.grid, call.source, [word._replace(buffer=None) for word in call.words])
            for step in plan(graph, strides, tuning).steps
            if isinstance(step, Step)
            for call in step.calls
        ]

    def slowdown(self, **changes: Any) -> float:
        usual, changed = (partial(self.fused(), *self.arguments) for _ in range(2))
        usual()
        with tuned(**changes):
            changed()
        rounds = [
            [statistics.median(sample(call, SECONDS)) for call in (usual, changed)]
            for _ in range(ROUNDS)
        ]
        before, after = map(statistics.median, zip(*rounds, strict=True))
        return after / before


def all_cases() -> Iterator[Case]:
    for name, (function, arrays) in CASES.items():
        yield Case(name, function, make_arguments(arrays))
    for case in catalog.select(WORKLOADS.split(), contenders=["weavepy"]):
        call = case.contenders[0].prepare(*make_inputs(case.workload, case.size))
        if isinstance(call, partial):
            yield Case(str(case), call.func, call.args)


def main(fields: list[str]) -> None:
    usual = current_tuning()
    planners = [(case, case.planner()) for case in all_cases()]
    programs = [planner(usual) for _, planner in planners]
    for field in fields or Tuning._field_defaults:
        now = getattr(usual, field)
        less = max(now // FACTOR, 2) if isinstance(now, int) else now / FACTOR
        for value in (less, now * FACTOR):
            tuning = usual._replace(**{field: value})
            pairs = zip(planners, programs, strict=True)
            changed = [case for (case, planner), program in pairs if planner(tuning) != program]
            timed = changed[:: -(-len(changed) // MOST_TIMED) or 1]
            ratios = sorted((case.slowdown(**{field: value}), case.name) for case in timed)
            shown = ", ".join(
                f"{name} {ratio:.2f}x" for ratio, name in ratios[:1] + ratios[1:][-2:]
            )
            print(f"{field} {now:g} -> {value:g}: {len(changed)} changed. {shown}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
