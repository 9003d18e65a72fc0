"""Turns a graph into a program: which passes run, in what loop order, on which tiles."""

from __future__ import annotations

import os
from collections.abc import Sequence

from weavepy.compiler.graph import Graph
from weavepy.compiler.plan.explain import explain
from weavepy.compiler.plan.fusion import find_clusters
from weavepy.compiler.plan.homes import Destinations
from weavepy.compiler.plan.lower import Lowering
from weavepy.compiler.plan.memory import assign_places
from weavepy.compiler.plan.schedule import schedule
from weavepy.compiler.plan.simplify import simplify
from weavepy.compiler.plan.tuning import Tuning, current_tuning
from weavepy.compiler.program import Program

__all__ = ["Tuning", "current_tuning", "explain", "plan"]


def plan(graph: Graph, strides: Sequence[tuple[int, ...]], tuning: Tuning) -> Program:
    """`strides` are those of the parameters, in bytes, by slot.

    A parameter that is updated must not overlap itself or any other parameter.
    """
    graph = simplify(graph, tuning)
    destinations = Destinations(graph)
    clusters = find_clusters(destinations.wanted, destinations.updates, tuning)
    lowering = Lowering(destinations, clusters, strides, tuning)
    steps = schedule(lowering.passes, lowering.literals, tuning)
    literals = bytes(lowering.literals.data)
    program = Program(steps, destinations.layouts, literals, *assign_places(steps))
    if os.environ.get("WEAVEPY_VERIFY") == "1":
        from weavepy.compiler.verify import verify

        verify(program, graph, strides)
    return program
