"""Refuses what cannot be done with complex numbers.

It looks at nodes rather than at calls, so a function that was written for reals alone is refused
as soon as it orders its operands or converts them to floats.
"""

from __future__ import annotations

from weavepy.compiler import ops
from weavepy.compiler.graph import Kind, Node
from weavepy.compiler.trace.errors import unsupported

_ADVICE = "Apply it to `.real`, `.imag` or `abs(z)`."


def refuse_unsupported(root: Node, accepted: set[Node]) -> None:
    """Of all that `root` is computed from. `accepted` collects the nodes that have passed."""
    pending = [root]
    while pending:
        if (node := pending.pop()) not in accepted:
            if node.inputs and "c" in (node.dtype.kind, node.inputs[0].dtype.kind):
                _refuse(node)
            accepted.add(node)
            pending += node.inputs


def _refuse(node: Node) -> None:
    if node.kind is Kind.MAP:
        if node.attr == "cast" and node.dtype.kind not in "bc":
            what = f"Converting {node.inputs[0].dtype} to {node.dtype}"
            raise unsupported(what, "It would drop the imaginary part: take `.real` first.")
        if node.attr not in ops.COMPLEX_OPS:
            raise unsupported(f"`{node.attr}` of complex numbers", _ADVICE)
    elif node.kind in (Kind.REDUCE, Kind.SCAN, Kind.SCATTER):
        combiner = node.attr if node.kind is Kind.SCATTER else node.attr[0]
        if combiner in ("minimum", "maximum"):
            raise unsupported(f"The {combiner} of complex numbers", _ADVICE)
