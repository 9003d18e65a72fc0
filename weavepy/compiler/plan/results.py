"""What a nest computes for the nodes of a cluster, and how it writes them."""

from __future__ import annotations

from typing import Any

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.kernels.spec import Effect, Result
from weavepy.compiler.plan.flatten import Piece, Request
from weavepy.compiler.plan.indexing import operand_at
from weavepy.compiler.plan.lowerings import LOWERINGS, Route
from weavepy.compiler.plan.nest import Nest, as_operand, temporary, transfer
from weavepy.compiler.program import Strided


def request_for(nodes: list[Node]) -> Request:
    values: list[tuple[Node, np.dtype[Any]]] = []
    kind, axes = Effect.STORE, ()
    for node in nodes:
        if node.kind is Kind.REDUCE:
            kind, axes = Effect.REDUCE, node.attr[1]
        elif node.kind is Kind.SCAN:
            kind, axes = Effect.SCAN, node.attr[1:]
        combines = LOWERINGS[node.kind] is Route.COMBINATION
        values.append((node.inputs[0], _term_dtype(node)) if combines else (node, node.dtype))
    return Request(values, kind, axes)


def _term_dtype(node: Node) -> np.dtype[Any]:
    """What a reduction or scan combines. Only a reduction's sum has blocks to keep it accurate."""
    combiner = node.attr[0]
    if node.dtype.kind == "b":
        return np.dtype(np.uint8)
    is_running = combiner == "multiply" or (combiner == "add" and node.kind is Kind.SCAN)
    row = dtypes.row(node.dtype)
    return row.accumulated_in if is_running else row.computed_in


def with_results(piece: Piece, nodes: list[Node], homes: dict[Node, Strided]) -> list[Nest]:
    """The piece's nest, and for a later piece of a reduction the nests that merge its part in."""
    nest, merges = piece.nest, []
    kept = [loop for loop, serial in enumerate(nest.serial) if not serial]
    for node, value in zip(nodes, piece.values, strict=True):
        home, result = homes[node], Result(Effect.STORE, value, 0)
        if LOWERINGS[node.kind] is Route.COMBINATION:
            result = Result(nest.kind, value, 0, combiner_of(node))
            strides = tuple(s * (n > 1) for s, n in zip(home.strides, home.shape, strict=True))
            home = home._replace(strides=strides)
        target = operand_at(home, piece.domain.index)
        if node.kind is Kind.REDUCE and any(piece.domain.index.origin[k] for k in node.attr[1]):
            part = as_operand(temporary(nest.extents, kept, node.dtype))
            merge = transfer(
                nest.tuning, nest.extents, [False] * len(nest.extents), [("", part, target)]
            )
            merges.append(merge.accumulating(result.combiner).with_loops([[n] for n in kept]))
            target = part
        nest = nest.writing(result, target)
    return [nest, *merges]


def combiner_of(node: Node) -> str:
    name: str = node.attr[0]
    if node.dtype.kind == "b":
        return {"add": "maximum", "multiply": "minimum"}.get(name, name)
    return name
