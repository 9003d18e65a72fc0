"""How each kind of node becomes loops. Before that, `simplify` may rewrite it into others."""

from __future__ import annotations

import enum

from weavepy.compiler.graph import Kind


class Route(enum.Enum):
    """Each comment names the code. `Expression` works inside a loop; `Lowering` makes passes."""

    LEAF = enum.auto()  # Expression._compute: a load, an immediate or a counter
    MOVE = enum.auto()  # Expression._resolve: no code, only another index into its input
    INSTRUCTION = enum.auto()  # Expression._compute, in each pass that reads it unless it is stored
    BOX = enum.auto()  # a move, or if it is stored Lowering._change
    COMBINATION = enum.auto()  # Lowering._compute, in a pass that others can join
    SCATTER = enum.auto()  # Lowering._change, in a pass of its own
    PRODUCT = enum.auto()  # Lowering._contract, and then `products`
    BAND = enum.auto()  # Lowering._call. `simplify` inlines the calls that tracing made
    INLINED = enum.auto()  # graph.rewrite, so that nothing after `simplify` sees it


LOWERINGS = {
    **dict.fromkeys([Kind.PARAMETER, Kind.CONSTANT, Kind.LITERAL, Kind.IOTA], Route.LEAF),
    **dict.fromkeys([Kind.VIEW, Kind.RESHAPE], Route.MOVE),
    **dict.fromkeys([Kind.MAP, Kind.GATHER], Route.INSTRUCTION),
    Kind.PLACE: Route.BOX,
    **dict.fromkeys([Kind.REDUCE, Kind.SCAN], Route.COMBINATION),
    Kind.SCATTER: Route.SCATTER,
    Kind.CONTRACT: Route.PRODUCT,
    **dict.fromkeys([Kind.CALL, Kind.RESULT], Route.BAND),
    Kind.MARK: Route.INLINED,
}


def kinds_of(*routes: Route) -> tuple[Kind, ...]:
    return tuple(kind for kind, route in LOWERINGS.items() if route in routes)


ALWAYS_STORED = kinds_of(Route.COMBINATION, Route.SCATTER, Route.PRODUCT, Route.BAND)
NEVER_COMPUTED = kinds_of(Route.LEAF, Route.MOVE)
