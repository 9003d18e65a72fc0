"""Cuts a graph into as few fused parts as its other ops allow.

Each node gets the earliest level that it can have. PyTorch runs the even levels, and each odd level
is one part. Work that stands alone in its part then moves to the part that first needs it. Free
nodes have no place of their own: whoever needs one repeats it.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

from weavepy.interop.torch_backend.support import is_free, is_write
from weavepy.interop.torch_backend.views import shorten_views


def partition(
    graph: Graph, fused: Collection[Node], make_part: Callable[[Graph], Callable[..., Any]]
) -> Graph:
    """The graph in which calls of `make_part(subgraph)` stand for the `fused` nodes."""
    free = {node for node in fused if is_free(node)}
    levels = _levels(graph, fused, free)
    _postpone(levels, free)
    stages = collections.defaultdict(list)
    for node, level in levels.items():
        if node not in free:
            stages[level].append(node)

    def is_needed_after(node: Node, level: int) -> bool:
        return any(
            is_needed_after(user, level) if user in free else levels[user] > level
            for user in node.users
        )

    whole, stored = _Copy(free), []
    for level, nodes in sorted(stages.items()):
        if level % 2 == 0:
            for node in nodes:
                whole.add(node)
            continue
        part = _Copy(free)
        for node in nodes:
            part.add(node)
        results = [x for x in nodes if not is_write(x) and is_needed_after(x, level)]
        part.graph.output([part.copies[node] for node in results])
        call = whole.graph.call_function(make_part(part.graph), tuple(map(whole.find, part.inputs)))
        for at, node in enumerate(results):
            whole.copies[node] = whole.graph.call_function(operator.getitem, (call, at))
            whole.copies[node].meta.update(node.meta)
            stored.append(whole.copies[node])
        for node in filter(is_write, nodes):
            whole.copies[node] = whole.copies[node.args[0]]
    shorten_views(whole.graph, stored, {whole.copies[x] for x in free if x in whole.copies})
    return whole.graph


def _levels(graph: Graph, fused: Collection[Node], free: Collection[Node]) -> dict[Node, int]:
    levels: dict[Node, int] = {}
    highest = last_write = last_draw = 0
    for node in graph.nodes:
        level = max([last_write, *(levels[x] for x in node.all_input_nodes)])
        writes, draws = _writes(node), _draws(node)
        if writes or node.op == "output":
            level = highest
        elif draws:
            level = max(level, last_draw)
        if node not in free and level % 2 != (node in fused):
            level += 1
        levels[node], highest = level, max(highest, level)
        last_write, last_draw = level if writes else last_write, level if draws else last_draw
    return levels


def _postpone(levels: dict[Node, int], free: Collection[Node]) -> None:
    """Moves each cluster of a part on to its first reader, so that its results need not be stored.

    A cluster reads nothing else that its part makes. It never passes a write.
    """
    writes = {level for node, level in levels.items() if _writes(node)}

    def beyond_free(node: Node, step: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
        seen, pending = set(), [*step(node)]
        while pending:
            if (other := pending.pop()) not in free:
                yield other
            elif other not in seen:
                seen.add(other)
                pending += step(other)

    settled = set(free)
    for start in sorted(reversed(levels), key=lambda node: -levels[node]):
        level = levels[start]
        if level % 2 == 0 or start in settled:
            continue
        cluster, readers = [start], set()
        settled.add(start)
        for node in cluster:
            users = [*beyond_free(node, lambda x: x.users)]
            readers |= {levels[x] for x in users if levels[x] > level}
            for other in (*users, *beyond_free(node, lambda x: x.all_input_nodes)):
                if levels[other] == level and other not in settled:
                    settled.add(other)
                    cluster.append(other)
        first = min(readers, default=level)
        if first % 2 and not any(level <= at < first for at in writes):
            levels.update(dict.fromkeys(cluster, first))


def _writes(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _draws(node: Node) -> bool:
    """Whether it may use the random generator, and so must keep its turn."""
    if isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten":
        is_attention = "attention_for_cpu" in node.target.name()  # tagged, but it has no dropout
        return torch.Tag.nondeterministic_seeded in node.target.tags and not is_attention
    is_op = isinstance(node.target, torch._ops.OperatorBase)
    return is_op and node.target.namespace not in ("prims", "weavepy")


def _draw_mask(like: Any, p: float) -> Any:
    """Eager mode's draws depend on the tensor's layout, which `bernoulli.p` does not keep."""
    return torch.empty_like(like).bernoulli_(p)


class _Copy:
    """A new graph. What its nodes read and it lacks is repeated if free, and else an input."""

    def __init__(self, free: Collection[Node]) -> None:
        self.graph, self._free = Graph(), free
        self.copies: dict[Node, Node] = {}
        self.inputs: list[Node] = []

    def add(self, node: Node) -> None:
        copy = self.copies[node] = self.graph.node_copy(node, self.find)
        if node.target is torch.ops.aten.view.default:
            # A kernel's strides are not always those of its fake result.
            copy.target = torch.ops.aten.reshape.default
        is_dropout = str(node.meta.get("original_aten")) == "aten.native_dropout.default"
        if is_dropout and node.target is torch.ops.aten.bernoulli.p:
            copy.target = _draw_mask

    def find(self, node: Node) -> Node:
        if node in self.copies:
            pass
        elif node in self._free:
            self.add(node)
        else:
            self.inputs.append(node)
            self.copies[node] = self.graph.placeholder(f"input_{len(self.inputs)}")
            self.copies[node].meta.update(node.meta)
        return self.copies[node]
