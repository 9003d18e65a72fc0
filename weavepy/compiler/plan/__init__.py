"""Turns a graph into a program: which passes run, in what loop order, on which tiles."""

from __future__ import annotations

from collections.abc import Sequence

from weavepy.compiler.graph import Graph
from weavepy.compiler.plan.explain import explain
from weavepy.compiler.plan.fusion import find_clusters
from weavepy.compiler.plan.homes import Destinations
from weavepy.compiler.plan.lower import Lowering
from weavepy.compiler.plan.memory import assign_places
from weavepy.compiler.plan.schedule import schedule
from weavepy.compiler.plan.simplify import simplify
from weavepy.compiler.program import Program

__all__ = ["explain", "plan"]


def plan(graph: Graph, strides: Sequence[tuple[int, ...]]) -> Program:
    """`strides` are those of the parameters, in bytes, by slot.

    A parameter that is updated must not overlap itself or any other parameter.
    """
    destinations = Destinations(simplify(graph))
    clusters = find_clusters(destinations.wanted, destinations.updates)
    lowering = Lowering(destinations, clusters, strides)
    steps = schedule(lowering.passes)
    return Program(
        steps, destinations.layouts, bytes(lowering.literals.data), *assign_places(steps)
    )
