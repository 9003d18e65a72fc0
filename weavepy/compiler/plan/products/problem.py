"""A contraction as a batch of matrix products whose indices may each be several loops."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from weavepy.compiler.kernels.spec import Effect, Result
from weavepy.compiler.plan.blocks import Block, whole
from weavepy.compiler.plan.nest import Nest, Operand, Product, as_operand
from weavepy.compiler.plan.products.geometry import Loops
from weavepy.compiler.tuning import Tuning


class Problem(NamedTuple):
    """out[batch, rows, columns] = a[batch, rows, depth] @ b[batch, depth, columns].

    Kernels broadcast elements of `a` and load vectors of `b`.
    """

    batch: Loops
    rows: Loops
    columns: Loops
    depth: Loops
    a: Operand
    b: Operand
    out: Operand
    whole: Block
    tuning: Tuning
    epilogue: Nest | None  # over the same loops
    symmetric: bool = False  # a Gram matrix, of which only the lower triangle is to be computed
    pairs: bool = False  # each float32 of the factors is really two bfloat16 terms
    rounds: bool = False  # a tile's epilogue stores another dtype, so the sums need not reach `out`

    def transposed(self) -> "Problem":
        """The same sums, with the operands' parts exchanged."""
        return self._replace(rows=self.columns, columns=self.rows, a=self.b, b=self.a)

    def as_nest(self) -> Nest:
        """With no body: it only says what is read and written."""
        others = self.epilogue.operands[1:] if self.epilogue else (self.out,)
        serial = tuple(loop in self.depth for loop in range(len(self.out.strides)))
        read = (self.a, self.b, *others[:-1])
        nest = Nest(self.tuning, self.whole.extents, serial, (), read, kind=Effect.REDUCE)
        return nest.writing(Result(Effect.REDUCE, 0, 0, "add"), others[-1])


def describe_problem(product: Product, tuning: Tuning) -> Problem:
    """Orders each group of axes by memory, and merges those that every array allows."""
    spec, left, right, out, epilogue = product[:5]
    left_end, rank = len(left.shape) - spec.summed, len(out.shape)
    extents = out.shape + left.shape[left_end:]
    batch, rows = range(spec.batch), range(spec.batch, left_end)
    columns, depth = range(left_end, rank), range(rank, len(extents))

    def along(operand: Operand, loops: Sequence[int]) -> Operand:
        own = dict(zip(loops, operand.strides, strict=True))
        return operand._replace(strides=tuple(own.get(loop, 0) for loop in range(len(extents))))

    a = along(as_operand(left), [*batch, *rows, *depth])
    b = along(as_operand(right), [*batch, *columns, *depth])
    c, *others = (
        along(x, range(rank)) for x in (as_operand(out), *(epilogue.operands if epilogue else ()))
    )
    nest = Nest(tuning, extents, (False,) * len(extents), (), (a, b, c, *others))

    def runs(loops: Sequence[int], guide: Operand) -> list[list[int]]:
        order = sorted(loops, key=lambda loop: (-abs(guide.strides[loop]), extents[loop]))
        return whole(extents).runs(order, *nest.operands)

    def free(loops: Sequence[int], factor: Operand) -> list[list[int]]:
        is_innermost = any(extents[n] > 1 and c.strides[n] == c.dtype.itemsize for n in loops)
        return runs(loops, c if is_innermost else factor)

    def summed() -> list[list[int]]:
        """In the order of the larger factor that is dense along it, if that has long lines."""
        choices = [(a, runs(depth, a)), (b, runs(depth, b))]
        if choices[0][1] != choices[1][1]:
            dense = [(x, own) for x, own in choices if x.strides[own[-1][-1]] == x.dtype.itemsize]
            if dense:
                _, own = max(dense, key=lambda choice: choice[0].elements(extents))
                if 2 * whole(extents).size(own[-1]) >= tuning.target.lanes(c.dtype):
                    return own
        return min((own for _, own in choices), key=len)

    groups = runs(batch, c), free(rows, a), free(columns, b), summed()
    merged = nest.with_loops([run for group in groups for run in group])
    ends = pairwise(accumulate(map(len, groups), initial=0))
    numbers, rows_, columns_, depth_ = (tuple(range(*pair)) for pair in ends)
    a, b, c = merged.operands[:3]
    epilogue = epilogue and replace(
        epilogue, extents=merged.extents, serial=merged.serial, operands=merged.operands[3:]
    )
    problem = Problem(
        numbers, rows_, columns_, depth_, a, b, c, whole(merged.extents), tuning, epilogue
    )
    is_gram = _is_large_gram_matrix(problem)
    rounds = bool(epilogue and epilogue.written()[0].dtype != out.dtype) and not is_gram
    return problem._replace(symmetric=is_gram, pairs=product.pairs, rounds=rounds)


def _is_large_gram_matrix(problem: Problem) -> bool:
    batch, rows, columns, depth, a, b, _, block, tuning = problem[:9]
    return (
        len(rows) == len(columns) == 1
        and (a.buffer, a.offset) == (b.buffer, b.offset)
        and block.size(rows) == block.size(columns) >= tuning.symmetric_rows
        and block.size(depth) >= tuning.symmetric_terms
        and a.strides[rows[0]] == b.strides[columns[0]]
        and all(a.strides[loop] == b.strides[loop] for loop in batch + depth)
    )
