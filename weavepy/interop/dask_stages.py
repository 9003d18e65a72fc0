"""Turns a graph into Dask tasks, each of which runs one fused kernel on one chunk.

A *stage* computes the nodes that have one level and one grid of chunks. Where it reduces a cut
axis it gives a partial for each chunk, and Dask combines those in a tree.
"""

from __future__ import annotations

import functools
import itertools
import pickle
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from weavepy.compiler import dtypes, graph
from weavepy.compiler.call import Fused
from weavepy.compiler.graph import Check, Graph, Kind, Node
from weavepy.compiler.graph.node import BITWISE
from weavepy.interop.dask_cuts import Cuts, Move, can_cut, links_of
from weavepy.interop.recipes import Part, Recipe

Grid = tuple[tuple[int, ...], ...]  # the sizes of the chunks along each axis of a stage
# For each axis of a node, and then each that it reduces: the axis of the grid that cuts it.
Axes = tuple[int | None, ...]

_INDEX = np.dtype(np.int64)


class Stages:
    def __init__(self, name: str, traced: Graph, values: Sequence[Any], labels: list[str]) -> None:
        self._name, self._values = name, values
        lazy = {i: (labels[i], x) for i, x in enumerate(values) if isinstance(x, da.Array)}
        self._cuts = cuts = Cuts(name, traced.roots(), lazy)
        self._outputs = [cuts.copies[node] for node in traced.outputs]
        self._checks = [x._replace(failed=cuts.copies[x.failed]) for x in traced.checks]
        self._arrays: dict[Node, Any] = {}
        # The checks that are made on the way to each array.
        self._checked: defaultdict[Node, set[Check]] = defaultdict(set)
        self._siblings: defaultdict[tuple[int, Grid], list[Node]] = defaultdict(list)
        for node in graph.topological_order(self._outputs):
            if (node in cuts.barriers or node in self._outputs) and _is_computed(node):
                self._siblings[cuts.levels[node], self._grid(node)].append(node)

    def outputs(self) -> list[Any]:
        arrays = []
        for node in self._outputs:
            array = self._array(node)
            for check in self._checks:
                if check not in self._checked[node]:
                    test = functools.partial(_pass_unless, check.error, check.message)
                    array = da.map_blocks(test, array, self._array(check.failed), meta=array._meta)
            arrays.append(array)
        return arrays

    def _grid(self, node: Node) -> Grid:
        return tuple(cut.sizes for cut in self._cuts.cuts[node].values())

    def _own_axes(self, node: Node) -> Axes:
        links = list(self._cuts.cuts[node])
        count = max([node.ndim, *(link + 1 for link in links)])
        return tuple(links.index(link) if link in links else None for link in range(count))

    def _array(self, node: Node) -> Any:
        if node in self._arrays:
            return self._arrays[node]
        if _is_computed(node):
            siblings = self._siblings[self._cuts.levels[node], self._grid(node)]
            self._add_stage(siblings if node in siblings else [node])
        elif isinstance(node.attr, Move):
            self._arrays[node] = node.attr.apply(self._array(node.inputs[0]))
            self._checked[node] = self._checked[node.inputs[0]]
        else:
            value = node.attr if node.kind is Kind.LITERAL else self._values[node.attr]
            # The copy is this call's own: the caller may write to its array before computing.
            lazy = isinstance(value, da.Array)
            self._arrays[node] = value if lazy else da.from_array(np.array(value), chunks=-1)
        return self._arrays[node]

    # ---- One stage ----

    def _add_stage(self, roots: list[Node]) -> None:
        level, grid = self._cuts.levels[roots[0]], self._grid(roots[0])
        checks = {
            check: flags
            for check in self._checks
            if self._cuts.ready_at(flags := self._flags(check)) <= level
            and self._grid(flags) in ((), grid)
        }
        wanted = [(node, self._own_axes(node)) for node in (*roots, *checks.values())]
        writer = _Writer(self._name, self._cuts, wanted, len(grid))
        places = [writer.places[pair] for pair in wanted]
        writer.recipe.outputs = places[: len(roots)]
        for check, place in zip(checks, places[len(roots) :], strict=True):
            writer.recipe.checks.append((place, check.error, check.message))

        operands = [(_cut(self._array(node), axes, grid), axes) for node, axes in writer.leaves]
        name, tasks = _kernel_tasks(writer.recipe, grid, operands)
        checked = set(checks).union(*(self._checked[node] for node, _ in writer.leaves))
        for position, (node, axes) in enumerate(wanted[: len(roots)]):
            self._arrays[node] = _collect(name, tasks, grid, position, node, axes)
            self._checked[node] = checked

    def _flags(self, check: Check) -> Node:
        """The array in which any true element fails the check."""
        node = check.failed
        inner = node.inputs[0] if node.kind is Kind.VIEW else node
        is_any = inner.kind is Kind.REDUCE and inner.attr[0] == "maximum" and inner.size == 1
        return inner.inputs[0] if is_any and inner.inputs[0] not in self._cuts.barriers else node


def _is_computed(node: Node) -> bool:
    return node.kind not in (Kind.PARAMETER, Kind.LITERAL, Kind.MARK)


class _Writer:
    """Writes the recipe for one chunk. Its arguments are the chunk's starts, then `leaves`."""

    def __init__(self, name: str, cuts: Cuts, wanted: list[tuple[Node, Axes]], rank: int) -> None:
        self.recipe = Recipe(name)
        self.leaves: list[tuple[Node, Axes]] = []
        self.places: dict[tuple[Node, Axes], int] = {}
        self._cuts, self._rank = cuts, rank
        pending = list(wanted)
        while pending:
            pair = pending[-1]
            inputs = None if self._is_leaf(*pair) else _inputs(*pair)
            if missing := [source for source in inputs or () if source not in self.places]:
                pending += missing
            elif pending.pop() not in self.places:
                self.places[pair] = self._write(*pair, inputs)

    def _is_leaf(self, node: Node, axes: Axes) -> bool:
        if node.kind is Kind.PARAMETER or (node in self._cuts.barriers and len(axes) == node.ndim):
            return True
        return not all(axes[a] is None or can_cut(node, a) for a in range(node.ndim))

    def _write(self, node: Node, axes: Axes, inputs: list[tuple[Node, Axes]] | None) -> int:
        add = self.recipe.add
        shape = tuple(
            n if axis is None else ~axis for n, axis in zip(node.shape, axes, strict=False)
        )
        if inputs is None:
            self.leaves.append((node, axes))
            return add(
                Part(Kind.PARAMETER, (), shape, node.dtype, self._rank + len(self.leaves) - 1)
            )
        sources = tuple(self.places[source] for source in inputs)
        place = add(Part(node.kind, sources, shape, node.dtype, node.attr))
        if node.kind is Kind.IOTA and axes[0] is not None:
            start = add(Part(Kind.PARAMETER, (), (), _INDEX, axes[0]))
            return add(Part(Kind.MAP, (place, start), shape, _INDEX, "add"))
        return place


def _inputs(node: Node, axes: Axes) -> list[tuple[Node, Axes]]:
    by_link: dict[int | None, int | None] = dict(enumerate(axes))
    pairs = zip(node.inputs, links_of(node), strict=True)
    return [(source, tuple(map(by_link.get, links))) for source, links in pairs]


# ---- Tasks ----


def _cut(array: Any, axes: Axes, grid: Grid) -> Any:
    pairs = zip(array.shape, axes, strict=True)
    return array.rechunk(tuple((n,) if axis is None else grid[axis] for n, axis in pairs))


def _positions(grid: Grid) -> list[tuple[int, ...]]:
    return list(itertools.product(*(range(len(sizes)) for sizes in grid)))


def _block(name: str, axes: Axes, position: tuple[int, ...]) -> tuple[Any, ...]:
    return (name, *(0 if axis is None else position[axis] for axis in axes))


def _kernel_tasks(recipe: Recipe, grid: Grid, operands: list[tuple[Any, Axes]]) -> tuple[str, Any]:
    """The name of a layer whose tasks each give a tuple of results, and the graph with it."""
    pickled = pickle.dumps(recipe)
    token = tokenize(pickled, grid, [(array.name, axes) for array, axes in operands])
    name, layer = f"{recipe.name}-{token}", {}
    edges = [list(itertools.accumulate(sizes, initial=0)) for sizes in grid]
    for position in _positions(grid):
        starts = tuple(edges[axis][at] for axis, at in enumerate(position))
        extents = tuple(grid[axis][at] for axis, at in enumerate(position))
        blocks = (_block(array.name, axes, position) for array, axes in operands)
        layer[name, *position] = (functools.partial(_run_kernel, pickled, extents, starts), *blocks)
    return name, HighLevelGraph.from_collections(name, layer, [array for array, _ in operands])


def _collect(kernel: str, tasks: Any, grid: Grid, index: int, node: Node, axes: Axes) -> Any:
    """One of a stage's results as a Dask array."""
    reduced = [axis for axis in axes[node.ndim :] if axis is not None]
    kept = axes[: node.ndim]
    name = f"{kernel.rpartition('-')[0]}-result-{tokenize(kernel, index)}"
    pick = functools.partial(_pick, index, len(reduced))
    layer = {_block(name, (*kept, *reduced), at): (pick, (kernel, *at)) for at in _positions(grid)}
    tasks = HighLevelGraph({**tasks.layers, name: layer}, {**tasks.dependencies, name: {kernel}})
    chunks = [
        (n,) if axis is None else grid[axis] for n, axis in zip(node.shape, kept, strict=True)
    ]
    chunks += [(1,) * len(grid[axis]) for axis in reduced]
    array = da.Array(tasks, name, chunks, meta=np.empty((0,) * len(chunks), node.dtype))
    return _combine(array, node) if reduced else array


def _combine(partials: Any, node: Node) -> Any:
    combiner = {Kind.CONTRACT: "add", Kind.SCATTER: node.attr}.get(node.kind) or node.attr[0]
    axes = tuple(range(node.ndim, partials.ndim))
    if combiner in BITWISE:
        fold = getattr(np, combiner).reduce
        return da.reduction(partials, fold, fold, axes, dtype=partials.dtype)
    if combiner in ("minimum", "maximum"):
        return partials.min(axes) if combiner == "minimum" else partials.max(axes)
    wide = dtypes.row(node.dtype).accumulated_in
    total = partials.sum(axes, wide) if combiner == "add" else partials.prod(axes, wide)
    return total.astype(node.dtype)


@functools.lru_cache(maxsize=64)
def _kernel(pickled: bytes) -> Fused:
    """Each task brings its own copy of the recipe, and all share one fused function."""
    recipe: Recipe = pickle.loads(pickled)
    return recipe.fused()


def _run_kernel(
    pickled: bytes, extents: tuple[int, ...], starts: tuple[int, ...], *blocks: Any
) -> Any:
    return _kernel(pickled)(extents, *map(np.int64, starts), *blocks)


def _pick(index: int, added_axes: int, results: Sequence[Any]) -> Any:
    result = results[index]
    return np.reshape(result, result.shape + (1,) * added_axes) if added_axes else result


def _pass_unless(error: type[Exception], message: str, block: Any, failed: Any) -> Any:
    if failed:
        raise error(message)
    return block
