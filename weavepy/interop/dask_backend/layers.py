"""Builds the Dask graph of one call."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from weavepy.compiler.graph import Check, Kind, Node
from weavepy.compiler.graph.build import scan_identity_of
from weavepy.interop.dask_backend import tasks
from weavepy.interop.dask_backend.blocks import Position, Root, positions
from weavepy.interop.dask_backend.cuts import Edges, lengths_of
from weavepy.interop.dask_backend.stages import Stage, Stages, digest

Layer = dict[tuple[Any, ...], Any]

# How many partial results one task combines, if they are smaller than so many bytes, and if not.
_FAN_IN, _LARGE_PARTIAL, _LARGE_FAN_IN = 16, 1 << 20, 4


class Layers:
    def __init__(self, stages: Stages, values: Sequence[Any]) -> None:
        self._stages, self._values = stages, values
        self._layers: dict[str, Any] = {}
        self._dependencies: dict[str, set[str]] = {}
        self._names: dict[Node, str] = {}
        for step in stages.steps:
            if isinstance(step, Stage):
                self._add_stage(step)
            elif step.kind is Kind.MARK:
                self._names[step] = self._add_carries(step.inputs[0])
            else:
                value = values[step.attr] if step.kind is Kind.PARAMETER else step.attr
                self._names[step] = self._add_value(value)

    def outputs(self) -> list[Any]:
        nodes = self._stages.outputs
        names = list(map(self._gated, nodes, self._stages.gates))
        return [
            self._array(name, self._stages.edges(node), node.dtype)
            for node, name in zip(nodes, names, strict=True)
        ]

    def _array(self, name: str, edges: Sequence[Edges], dtype: np.dtype[Any]) -> Any:
        needed, pending = {}, [name]
        while pending:
            if (layer := pending.pop()) not in needed:
                needed[layer] = self._dependencies[layer]
                pending += needed[layer]
        layers = HighLevelGraph({x: y for x, y in self._layers.items() if x in needed}, needed)
        meta = np.empty((0,) * len(edges), dtype)
        return da.Array(layers, name, tuple(map(lengths_of, edges)), meta=meta)

    def _name(self, what: str, *token: Any) -> str:
        return f"{self._stages.name}{what and '-'}{what}-{digest(*token)}"

    def _add(self, name: str, layer: Layer, inputs: Iterable[str]) -> str:
        self._layers[name], self._dependencies[name] = MaterializedLayer(layer), set(inputs)
        return name

    def _add_value(self, value: Any) -> str:
        if isinstance(value, da.Array):
            if not isinstance(layers := value.__dask_graph__(), HighLevelGraph):
                return self._add(value.name, dict(layers), ())
            self._layers.update(layers.layers)
            self._dependencies.update(layers.dependencies)
            return str(value.name)
        copy = np.array(value, order="C")  # The caller may write to its array before computing.
        name = self._name("argument", tokenize(copy))
        return self._add(name, {(name, *[0] * copy.ndim): copy}, ())

    # ---- Stages ----

    def _add_stage(self, stage: Stage) -> None:
        work, blocks = stage.work, stage.blocks
        inputs = [self._names[leaf] for leaf in work.leaves]
        name = self._name("", stage.token, inputs)
        sources = [*inputs, self._name("halo", name)]

        def add(name: str, keyed: Iterable[tuple[Position, Any]]) -> None:
            layer = {
                (name, *at): (task.function, *[(sources[x], *block) for x, block in task.inputs])
                for at, task in keyed
            }
            self._add(name, layer, {key[0] for task in layer.values() for key in task[1:]})

        if blocks.halos:
            add(sources[-1], ((task.position, task) for task in blocks.halos))
        if len(work.results) == 1 and not _inner_axes(root := work.results[0]):
            add(name, ((_block(root, task.position), task) for task in blocks.kernels))
            self._names[root.node] = name
            return
        add(name, ((task.position, task) for task in blocks.kernels))
        reduced: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        for at, root in enumerate(work.results):
            if axes := _inner_axes(root):
                reduced[axes].append(at)
            else:
                self._add_pick(root, at, name, positions(work.grid))
        for axes, members in reduced.items():
            self._add_tree(stage, name, axes, members)

    def _add_pick(self, root: Root, at: int, source: str, blocks: Iterable[Position]) -> None:
        name = self._names[root.node] = self._name("result", source, at)
        pick = partial(tasks.pick, at)
        layer = {(name, *_block(root, block)): (pick, (source, *block)) for block in blocks}
        self._add(name, layer, [source])

    def _add_tree(
        self, stage: Stage, kernel: str, axes: tuple[int, ...], members: list[int]
    ) -> None:
        """Combines the partials of all the results that reduce these axes of the grid."""
        name, layer = self._name("combine", kernel, members), Layer()
        roots = [stage.work.results[at] for at in members]
        partials: defaultdict[Position, list[Any]] = defaultdict(list)
        pick = partial(tasks.pick, members if len(members) > 1 else members[0])
        for block in positions(stage.work.grid):
            key: Any = (kernel, *block)
            if len(members) < len(stage.work.results):
                layer[name, "partial", *block], key = (pick, key), (name, "partial", *block)
            partials[tuple(0 if a in axes else at for a, at in enumerate(block))].append(key)
        size = sum(root.node.size * root.node.dtype.itemsize for root in roots) // len(partials)
        fan_in = _FAN_IN if size < _LARGE_PARTIAL else _LARGE_FAN_IN
        combiners, serials = [_combiner(root.node) for root in roots], itertools.count()
        step = partial(tasks.combine, combiners, None)
        last = partial(tasks.combine, combiners, [root.node.dtype for root in roots])
        for block, keys in partials.items():
            while len(keys) > fan_in:
                runs = [keys[at : at + fan_in] for at in range(0, len(keys), fan_in)]
                keys = [(name, "step", next(serials)) for _ in runs]
                layer.update((key, (step, *run)) for key, run in zip(keys, runs, strict=True))
            layer[name, *(block if len(roots) > 1 else _block(roots[0], block))] = (last, *keys)
        self._names[roots[0].node] = self._add(name, layer, [kernel])
        for at, root in enumerate(roots if len(roots) > 1 else ()):
            self._add_pick(root, at, name, partials)

    # ---- Between stages ----

    def _add_carries(self, scan: Node) -> str:
        """For each block of a scan within blocks, the total of those before it."""
        (combiner, axis), source, edges = scan.attr, self._names[scan], self._stages.edges(scan)
        name, layer = self._name("carry", source), Layer()
        nothing = scan_identity_of(combiner, scan.dtype)
        carry_on = partial(tasks.carry_on, combiner, axis)
        shapes = itertools.product(*map(lengths_of, edges))
        for block, shape in zip(positions(edges), shapes, strict=True):
            previous = _replaced(block, axis, block[axis] - 1)
            layer[name, *block] = (
                (carry_on, (name, *previous), (source, *previous))
                if block[axis]
                else (partial(np.full, _replaced(shape, axis, 1), nothing),)
            )
        return self._add(name, layer, [source])

    def _gated(self, node: Node, checks: list[Check]) -> str:
        source = self._names[node]
        if not checks:
            return source
        flags, errors = (
            [self._names[x.failed] for x in checks],
            [(x.error, x.message) for x in checks],
        )
        gate = self._name("check", flags, errors)
        self._add(gate, {(gate,): (partial(tasks.require, errors), *zip(flags))}, flags)
        name, blocks = self._name("checked", source, gate), positions(self._stages.edges(node))
        layer = {(name, *at): (tasks.after, (source, *at), (gate,)) for at in blocks}
        return self._add(name, layer, [source, gate])


def _inner_axes(root: Root) -> tuple[int, ...]:
    return tuple(axis for link, axis in root.axes.items() if link >= root.node.ndim)


def _block(root: Root, position: Position) -> Position:
    return tuple(position[root.axes[a]] if a in root.axes else 0 for a in range(root.node.ndim))


def _replaced(items: tuple[Any, ...], at: int, item: Any) -> tuple[Any, ...]:
    return (*items[:at], item, *items[at + 1 :])


def _combiner(node: Node) -> str:
    if node.kind in (Kind.CONTRACT, Kind.GATHER):
        return "add"
    return str(node.attr if node.kind is Kind.SCATTER else node.attr[0])
