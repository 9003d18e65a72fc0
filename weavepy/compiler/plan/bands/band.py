"""The work on one matrix of a batch, as the `attr` of a CALL that outlives `simplify`."""

from __future__ import annotations

from dataclasses import dataclass

from weavepy.compiler.graph import Kind, Node, Shape, Subgraph


@dataclass(frozen=True, eq=False)
class Band(Subgraph):
    """Its arguments and results have the `batch` axes in front of those of its own nodes.

    Those are (rows, columns), with 1 for an axis that they do not move along, except in products:

        wide            (rows, depth) and (columns, depth), both parameters
        along rows      a wide node, and a parameter of (width, columns)
        across rows     a transposed wide node, and a parameter of (width, rows)

    A result that is reduced across the rows has one more axis after the batch, of `parts` partial
    results. Bands are dealt to those in turn.
    """

    batch: Shape = ()
    rows: int = 0
    columns: int = 0
    parts: int = 1
    # Where column - row > `reach`, nothing changes a result, if `doubts` is zero in every row.
    reach: int = 0
    doubts: Node | None = None


def is_wide_product(node: Node) -> bool:
    return node.kind is Kind.CONTRACT and node.inputs[0].kind is Kind.PARAMETER


def crosses_rows(result: Node) -> bool:
    if result.kind is Kind.REDUCE:
        return bool(result.attr[1] == (0,))
    return result.kind is Kind.CONTRACT and result.inputs[0].kind is Kind.VIEW
