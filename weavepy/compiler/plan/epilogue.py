"""Recognises elementwise work on a contraction, which can then do that work as it stores."""

from __future__ import annotations

from collections import ChainMap
from typing import NamedTuple

from weavepy.compiler.graph import Node
from weavepy.compiler.kernels.body import GATHER, INDEX, LOAD, Epilogue
from weavepy.compiler.plan.flatten import Piece, Request, flatten
from weavepy.compiler.plan.indexing import NotAffine, operand_at
from weavepy.compiler.plan.memory import LiteralPool
from weavepy.compiler.plan.nest import Operand
from weavepy.compiler.program import Buffer, Storage, Strided

# Each axis of the product gets a stride that no arithmetic on the others can reach.
_TAG_BITS = 80


class Match(NamedTuple):
    product: Node
    piece: Piece
    access: int  # the operand that reads the product
    loops: list[int | None]  # the loop that runs along each of its axes

    def target(self, home: Strided) -> Strided:
        """The pass's result, seen in the product's shape."""
        return self._in_product_shape(operand_at(home, self.piece.domain.index))

    def epilogue(self) -> Epilogue | None:
        nest = self.piece.nest
        if len(nest.body) == 1:
            return None
        order = sorted(range(len(nest.operands)), key=lambda number: number != self.access)
        body = tuple(
            step._replace(data=order.index(step.data)) if step.op == LOAD else step
            for step in nest.body
        )
        return Epilogue(body, tuple(self._in_product_shape(nest.operands[n]) for n in order[1:]))

    def _in_product_shape(self, operand: Operand) -> Strided:
        strides = tuple(0 if loop is None else operand.strides[loop] for loop in self.loops)
        return operand._replace(strides=strides).region(self.product.shape)


def match_epilogue(
    product: Node, result: Node, homes: dict[Node, Strided], literals: LiteralPool
) -> Match | None:
    """Succeeds if `result` reads each element of `product` exactly once, in any order."""
    if result.dtype != product.dtype or result.size != product.size:
        return None
    tags = tuple(1 << (_TAG_BITS * (axis + 1)) for axis in range(product.ndim))
    stand_in = Strided(Buffer(Storage.TEMPORARY, 0), 0, product.shape, tags, product.dtype)
    try:
        request = Request([(result, result.dtype)])
        (piece,) = flatten(request, ChainMap({product: stand_in}, homes), literals, most=1)
    except NotAffine:
        return None
    nest = piece.nest
    reads = [n for n, operand in enumerate(nest.operands) if operand.buffer is stand_in.buffer]
    if len(reads) != 1 or any(step.op in (INDEX, GATHER) for step in nest.body):
        return None
    strides = nest.operands[reads[0]].strides
    loops = [strides.index(tag) if tag in strides else None for tag in tags]
    if tuple(1 if loop is None else nest.extents[loop] for loop in loops) != product.shape:
        return None
    return Match(product, piece, reads[0], loops)
