"""Makes one nest from another, for the helpers that a long scan or a scatter needs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from weavepy.compiler.graph.build import INDEX_DTYPE
from weavepy.compiler.kernels.body import INDEX, Instruction
from weavepy.compiler.kernels.spec import Result
from weavepy.compiler.plan.nest import Nest, Operand


class Draft:
    """Instructions and operands keep their numbers until it is finished."""

    def __init__(self, nest: Nest) -> None:
        self._nest, self._body, self._operands = nest, list(nest.body), list(nest.operands)

    def operand(self, operand: Operand) -> int:
        self._operands.append(operand)
        return len(self._operands) - 1

    def add(self, step: Instruction) -> int:
        self._body.append(step)
        return len(self._body) - 1

    def read(self, op: str, operand: Operand, *indices: int) -> int:
        return self.add(Instruction(op, indices, operand.dtype, self.operand(operand)))

    def number(self, value: int) -> int:
        """It is a word, so it may be a symbol."""
        return self.read(INDEX, Operand(None, value, (0,) * len(self._nest.extents), INDEX_DTYPE))

    def apply(self, op: str, *args: int, dtype: DTypeLike | None = None) -> int:
        """The result has the last operand's dtype by default."""
        dtype = self._body[args[-1]].dtype if dtype is None else np.dtype(dtype)
        return self.add(Instruction(op, args, dtype))

    def finish(self, *results: Result) -> Nest:
        """What the results do not need stays, and LLVM drops it."""
        return replace(
            self._nest, body=tuple(self._body), operands=tuple(self._operands), results=results
        )
