"""The tasks of one stage: each block's kernel, and the pieces of stored blocks that it reads."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from weavepy.compiler.graph import Kind, Node, Shape
from weavepy.interop.dask_backend import tasks
from weavepy.interop.dask_backend.affine import Guards, NotAffine, Range, evaluate
from weavepy.interop.dask_backend.boxes import Writer
from weavepy.interop.dask_backend.cuts import Edges

Position = tuple[int, ...]
Bounds = tuple[tuple[int, int], ...]

# A part of a block is cut out by a task of its own, which runs where the block is, if it is at most
# half of a block of more than so many bytes. A smaller one travels in about a task's time.
_SMALL_BLOCK = 1 << 19
_BUNDLE = 8  # Such a task cuts out several parts, until they add up to this fraction of the block.


class Root(NamedTuple):
    node: Node
    axes: dict[int, int]  # by link, the axis of the stage's grid that cuts it
    ends: dict[int, int]  # the extents of those links, if they are less than the grid's
    is_barrier: bool


class Work(NamedTuple):
    """What a stage computes. It knows no Dask array, and serves each call with the same chunks."""

    name: str
    nodes: list[Node]  # inputs first
    leaves: dict[Node, tuple[Edges, ...]]  # those of them that are stored, and their blocks
    grid: tuple[Edges, ...]
    results: list[Root]
    checks: list[tuple[Root, type[Exception], str]]


class Task(NamedTuple):
    position: Position
    function: Callable[..., Any]
    inputs: list[tuple[int, Position]]  # a leaf and its block, or -1 and a task among the `halos`


def positions(grid: Sequence[Edges]) -> Iterator[Position]:
    return itertools.product(*(range(len(edges) - 1) for edges in grid))


class _Template:
    """A kernel, for all the blocks that pass its guards."""

    def __init__(self, work: Work, values: list[int], is_affine: bool) -> None:
        self.guards = Guards(values)
        numbers = self.guards.variables() if is_affine else values
        ranges = [(at, at + n) for at, n in zip(numbers[::2], numbers[1::2], strict=True)]
        roots = [*work.results, *(root for root, _, _ in work.checks)]
        writer = Writer(work.name, {node: at for at, node in enumerate(work.leaves)})
        places = writer.write(work.nodes, [(x.node, _own(x, ranges), x.is_barrier) for x in roots])
        recipe, count = writer.recipe, len(work.results)
        recipe.outputs = places[:count]
        recipe.checks = [(at, *x[1:]) for at, x in zip(places[count:], work.checks, strict=True)]
        self.recipe, self.uses = pickle.dumps(recipe), recipe.uses(len(values))
        self.reads, self.numbers = writer.reads, writer.numbers


def _own(root: Root, ranges: list[Range]) -> dict[int, Range]:
    own = {link: ranges[axis] for link, axis in root.axes.items()}
    return own | {link: (own[link][0], min(own[link][1], end)) for link, end in root.ends.items()}


class Blocks:
    def __init__(self, work: Work) -> None:
        self._work, self._leaves = work, list(work.leaves.items())
        self._templates: list[_Template] | None = []
        self._recipes: dict[bytes, bytes] = {}  # so that a graph's pickle has each once
        self._cut: dict[tuple[int, Position, Bounds], tuple[int, int]] = {}
        self._open: dict[tuple[int, Position], tuple[int, list[tasks.Key], int]] = {}
        self.halos: list[Task] = []
        self.kernels = [self._task(position) for position in positions(work.grid)]

    def _template(self, values: list[int]) -> _Template:
        if self._templates is not None:
            for template in reversed(self._templates):
                if template.guards.hold_for(values):
                    return template
            try:
                self._templates.append(_Template(self._work, values, is_affine=True))
                return self._templates[-1]
            except NotAffine:
                self._templates = None
        return _Template(self._work, values, is_affine=False)

    def _task(self, position: Position) -> Task:
        pairs = zip(self._work.grid, position, strict=True)
        values = [x for edges, at in pairs for x in (edges[at], edges[at + 1] - edges[at])]
        template, inputs = self._template(values), dict[tuple[int, Position], int]()
        operands = [
            self._operand(
                leaf, [(evaluate(a, values), evaluate(b, values)) for a, b in box], inputs
            )
            for leaf, box in template.reads
        ]
        kernel = tasks.Kernel(
            self._recipes.setdefault(template.recipe, template.recipe),
            tuple(x * is_used for x, is_used in zip(values, template.uses, strict=True)),
            operands,
            [evaluate(number, values) for number in template.numbers],
        )
        return Task(position, kernel, list(inputs))

    def _operand(
        self, leaf: int, box: list[tuple[int, int]], inputs: dict[tuple[int, Position], int]
    ) -> tasks.Operand:
        node, grid = self._leaves[leaf]
        pieces, is_carry = [], node.kind is Kind.MARK
        for met in itertools.product(*map(_met, grid, box)):
            block, shape, bounds, target = zip(*met, strict=True) if met else ((),) * 4
            size, whole = math.prod(b - a for a, b in bounds), math.prod(shape)
            within: int | tasks.Key = () if size == whole else _key(bounds)
            source = leaf, block
            if 2 * size <= whole and whole * node.dtype.itemsize > _SMALL_BLOCK and not is_carry:
                halo, within = self._halo(leaf, block, shape, bounds, size)
                source = -1, (halo,)
            pieces.append(
                tasks.Piece(inputs.setdefault(source, len(inputs)), within, shape, target)
            )
        return tasks.Operand(tuple(b - a for a, b in box), node.dtype, tuple(pieces), is_carry)

    def _halo(
        self, leaf: int, block: Position, shape: Shape, bounds: Bounds, size: int
    ) -> tuple[int, int]:
        """The task that cuts this part out, and its position among that task's results."""
        if (leaf, block, bounds) not in self._cut:
            halo, keys, total = self._open.get((leaf, block), (0, [], 0))
            if not keys or _BUNDLE * (total + size) > math.prod(shape):
                halo, keys, total = len(self.halos), [], 0
                function = functools.partial(tasks.cut_out, shape, keys)
                self.halos.append(Task((halo,), function, [(leaf, block)]))
            self._cut[leaf, block, bounds] = halo, len(keys)
            self._open[leaf, block] = halo, keys, total + size
            keys.append(_key(bounds))
        return self._cut[leaf, block, bounds]


def _key(bounds: Bounds) -> tasks.Key:
    return tuple(slice(*pair) for pair in bounds)


def _met(edges: Edges, wanted: tuple[int, int]) -> list[tuple[int, int, tuple[int, int], slice]]:
    """The blocks that a range meets: the position and length of each, its part, and where to."""
    (start, stop), met = wanted, []
    for at in range(bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop)):
        low, high = edges[at], edges[at + 1]
        first, end = max(low, start), min(high, stop)
        if first < end:
            met.append(
                (at, high - low, (first - low, end - low), slice(first - start, end - start))
            )
    return met
