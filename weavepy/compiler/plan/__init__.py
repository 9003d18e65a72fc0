"""Turns a graph into a program: which passes run, in what loop order, on which tiles."""

from __future__ import annotations

from collections.abc import Sequence

from weavepy.compiler.graph import Graph, Kind, topological_order
from weavepy.compiler.passes import after_pass, dump, is_on
from weavepy.compiler.plan.explain import MANY_CORES, explain
from weavepy.compiler.plan.fusion import Merger
from weavepy.compiler.plan.homes import Destinations
from weavepy.compiler.plan.lower import Lowering
from weavepy.compiler.plan.memory import assign_places
from weavepy.compiler.plan.ordering import Order
from weavepy.compiler.plan.roots import find_roots
from weavepy.compiler.plan.schedule import schedule
from weavepy.compiler.plan.simplify import simplify
from weavepy.compiler.program import Program
from weavepy.compiler.symbolic import unguarded
from weavepy.compiler.tuning import Tuning, current_tuning

__all__ = ["Tuning", "current_tuning", "describe", "explain", "plan"]


def plan(graph: Graph, strides: Sequence[tuple[int, ...]], tuning: Tuning) -> Program:
    """`strides` are those of the parameters, in bytes, by slot.

    A parameter that is updated must not overlap itself or any other parameter.
    """
    after_pass("tracing", graph)
    graph = simplify(graph, tuning)
    after_pass("simplify", graph)
    _verify("simplify", graph)
    graph = _with_bands(graph, tuning)

    destinations = Destinations(graph)
    wanted, updates = destinations.wanted, destinations.updates
    clusters = list(Order(Merger(*find_roots(wanted, updates, tuning)), updates).of(wanted))
    if is_on("WEAVEPY_DUMP"):
        from weavepy.compiler.graph.printing import format_graph

        notes = {x: f"  -> cluster {n}" for n, each in enumerate(clusters, 1) for x in each.members}
        dump("fusion", lambda: format_graph(Graph(list(wanted)), notes))
    _verify("fusion", clusters, wanted)

    lowering = Lowering(destinations, clusters, strides, tuning)
    _verify("lowering", lowering.passes)

    steps = schedule(lowering.passes, lowering.literals, tuning)
    literals = bytes(lowering.literals.data)
    program = Program(steps, destinations.layouts, literals, *assign_places(steps))
    if is_on("WEAVEPY_DUMP"):
        dump("scheduling", lambda: explain(program))
    _verify("scheduling", program, graph, strides)
    return program


def _with_bands(graph: Graph, tuning: Tuning) -> Graph:
    if not any(
        node.kind is Kind.CONTRACT and node.size * node.dtype.itemsize >= tuning.banded_bytes
        for node in topological_order(graph.roots())
    ):
        return graph
    # Here, so that a first call without large products does not wait for this code to load.
    from weavepy.compiler.plan.bands.finding import in_bands

    if banded := in_bands(graph, tuning):
        _verify("bands", banded)
    return banded or graph


def describe(graph: Graph, strides: Sequence[tuple[int, ...]], tuning: Tuning) -> str:
    """Explains its plan. Only products and scatters are planned otherwise for more cores."""
    kinds = {node.kind for node in topological_order(graph.roots())}
    program = plan(graph, strides, tuning)
    if tuning.cores >= MANY_CORES or kinds.isdisjoint((Kind.CONTRACT, Kind.SCATTER, Kind.CALL)):
        return explain(program)
    return explain(program, plan(graph, strides, tuning._replace(cores=MANY_CORES)))


def _verify(name: str, *made: object) -> None:
    if is_on("WEAVEPY_VERIFY"):
        from weavepy.compiler.plan.invariants import INVARIANTS
        from weavepy.compiler.verify.graphs import blaming

        with blaming(name), unguarded():
            INVARIANTS[name](*made)
