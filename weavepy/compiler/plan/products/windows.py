"""Finds the taps of a depthwise convolution, so that lines of its result share what they load.

With one filter, each vector of the image serves a single sum unless the lines below it, whose
windows overlap, use it too. That takes the taps down a window as the last loop of the depth.
"""

from __future__ import annotations

from weavepy.compiler.kernels.patches import Patch, Taps
from weavepy.compiler.plan.blocks import Block, ceil_div
from weavepy.compiler.plan.nest import Operand
from weavepy.compiler.plan.products.geometry import Loops
from weavepy.compiler.plan.products.problem import Problem
from weavepy.compiler.symbolic import exact, hint, most

# Their weights stay in registers.
_MOST_TAPS = 7
_LEAST_LINES = 4


def with_taps_last(problem: Problem) -> Problem:
    """It decides the order of the sums, whatever kernel then runs them."""
    depth, whole = problem.depth, problem.whole
    if len(depth) != 2 or (problem.rows and problem.columns):
        return problem
    image, free = (problem.a, problem.rows) if problem.rows else (problem.b, problem.columns)
    # With fewer lines than taps, the result is a filter's gradient.
    if taps_down(whole, depth[:1], free, image) and whole.sizes[free[-2]] >= whole.sizes[depth[0]]:
        return problem._replace(depth=depth[::-1])
    return problem


def taps_down(block: Block, loops: Loops, free: Loops, image: Operand) -> Taps | None:
    """If `loops` is one short loop that moves down the rows, as the last but one of `free` does."""
    if len(loops) != 1 or len(free) < 2 or not 1 < block.size(loops) <= _MOST_TAPS:
        return None
    tap, line = image.strides[loops[0]], image.strides[free[-2]]
    step = hint(line) // max(abs(hint(tap)), 1)
    if not 0 < step < block.size(loops) or line != step * abs(tap):
        return None
    return Taps(exact(block.size(loops)), step, 1 if tap > 0 else -1)


def shared_rows(
    problem: Problem, patch: Patch, block: Block, lines: Loops, line: Loops
) -> tuple[Patch, Taps] | None:
    """The patch whose `lines` share rows of `b`, if a call on this block can have one."""
    columns, depth, b, target = problem.columns, problem.depth, problem.b, problem.tuning.target
    if patch.rows > 1 or len(depth) < 2 or any(block.starts[loop] for loop in depth):
        return None
    if lines != columns[-2:-1] or hint(block.size(lines)) < _LEAST_LINES:
        return None
    if not (taps := taps_down(block, depth[-1:], columns, b)):
        return None
    # The last vector of a line reads on, which is safe for as far as one row.
    lanes, (_, size, last) = target.lanes(problem.out.dtype), block.trips(line)
    beyond = most(-size % lanes, -last % lanes)
    if not target.has_cheap_masks and beyond * b.strides[columns[-1]] > abs(b.strides[depth[-1]]):
        return None
    count, tallest = hint(block.size(lines)), min(patch.width, target.registers - taps.number - 2)
    return patch._replace(width=ceil_div(count, ceil_div(count, tallest))), taps
