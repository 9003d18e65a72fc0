"""Restates a product of bfloat16 factors as one of 32-bit words, each a pair of terms.

AVX-512's instruction for pairs costs what a float32 multiply-add does. So the words can pass for
float32 in the planner of float32's products, which reads weights and windows in place.
A factor whose pairs are not neighbours in memory is copied first, without the repeats of a window.
"""

from __future__ import annotations

import math

from weavepy.compiler.dtypes import FLOAT32, UINT16, UINT32
from weavepy.compiler.graph import Shape
from weavepy.compiler.kernels.body import IMMEDIATE, LOAD, Instruction
from weavepy.compiler.kernels.spec import Effect, Result
from weavepy.compiler.plan.blocks import ceil_div, replaced
from weavepy.compiler.plan.nest import Nest, Operand, Product, as_operand, temporary
from weavepy.compiler.plan.products.boxes import Box, is_window
from weavepy.compiler.program import Strided
from weavepy.compiler.tuning import Tuning

# The multiply-adds that take as long as making one word.
_PAIRING = 12
# Of each element, for a pass over all of them to be cheap beside the product.
_LEAST_USES = 128


def in_pairs(product: Product, tuning: Tuning) -> tuple[list[Nest], Product] | None:
    """The copies, and the product of words. None if tiles had better pair terms as they pack."""
    factors, summed = (product.left, product.right), product.spec.summed
    axes = [axis for axis in range(-summed, 0) if product.left.shape[axis] > 1]
    axis = min(axes, key=lambda axis: _cost(product, axis), default=0)
    if not axis or _prefers_packing(product, axis, tuning):
        return None
    (first, left), (second, right) = (_as_words(x, axis, tuning) for x in factors)
    return first + second, product._replace(left=left, right=right, pairs=True)


def _prefers_packing(product: Product, axis: int, tuning: Tuning) -> bool:
    """Whether the copy of a factor that is no window would cost too much time or memory."""
    factors, (batch, summed) = (product.left, product.right), product.spec
    copied = [not _has_pairs(x, axis) and not is_window(x) for x in factors]
    for is_copied, factor, other in zip(copied, factors, factors[::-1], strict=True):
        nbytes = as_operand(factor).footprint(factor.shape)
        is_little_used = math.prod(other.shape[batch:-summed]) < _LEAST_USES
        if is_copied and nbytes > (
            tuning.l1_bytes if is_little_used else tuning.largest_temporary_bytes
        ):
            return True
    return all(copied)


def _cost(product: Product, axis: int) -> int:
    """In multiply-adds, if the pairs lie along this axis."""
    left, right = product.left, product.right
    depth = math.prod(_halved(left, axis).shape[-product.spec.summed :])
    copied = (x for x in (left, right) if not _has_pairs(x, axis))
    words = sum(math.prod(_box(x, axis).shape) for x in copied)
    return math.prod(product.out.shape) * depth + _PAIRING * words


def _has_pairs(factor: Strided, axis: int) -> bool:
    return factor.strides[axis] == UINT16.itemsize and factor.shape[axis] % 2 == 0


def _halved(factor: Strided, axis: int) -> Strided:
    """The first term of each pair."""
    axis %= len(factor.shape)
    return factor._replace(
        shape=replaced(factor.shape, {axis: ceil_div(factor.shape[axis], 2)}),
        strides=replaced(factor.strides, {axis: 2 * factor.strides[axis]}),
    )


def _box(factor: Strided, axis: int) -> Box:
    """An odd axis stays one of its own, since its last words lack their second term."""
    odd = axis % len(factor.shape) if factor.shape[axis] % 2 else None
    return Box.under(_halved(factor, axis), odd)


def _as_words(factor: Strided, axis: int, tuning: Tuning) -> tuple[list[Nest], Strided]:
    firsts = _halved(factor, axis)
    if _has_pairs(factor, axis):
        return [], firsts._replace(dtype=FLOAT32)
    box = _box(factor, axis)
    words = temporary(box.shape, range(len(box.shape)), UINT32)
    start = factor.offset - box.view(firsts.shape, box.strides)[0]
    source = as_operand(factor)._replace(offset=start, strides=box.strides, dtype=UINT16)
    to, shape, nests = as_operand(words), box.shape, []
    if factor.shape[axis] % 2:
        at, _ = box.moves[axis % len(factor.shape)]
        shape = replaced(shape, {at: shape[at] - 1})
        ends = (x._replace(offset=x.offset + shape[at] * x.strides[at]) for x in (to, source))
        nests.append(_joining(tuning, replaced(shape, {at: 1}), *ends))
    second = source._replace(offset=start + factor.strides[axis])
    nests.append(_joining(tuning, shape, to, source, second))
    offset, strides = box.view(firsts.shape, words.strides)
    return nests, Strided(words.buffer, offset, firsts.shape, strides, FLOAT32)


def _joining(tuning: Tuning, shape: Shape, to: Operand, *terms: Operand) -> Nest:
    """Without a second term, a word's high half is zero."""
    body = [Instruction(LOAD, (), UINT16, 0), Instruction("cast", (0,), UINT32)]
    if len(terms) == 2:
        body += [
            Instruction(LOAD, (), UINT16, 1),
            Instruction("cast", (2,), UINT32),
            Instruction(IMMEDIATE, (), UINT32, UINT32.type(16).tobytes()),
            Instruction("left_shift", (3, 4), UINT32),
            Instruction("bitwise_or", (1, 5), UINT32),
        ]
    nest = Nest(tuning, shape, (False,) * len(shape), tuple(body), terms)
    return nest.writing(Result(Effect.STORE, len(body) - 1, 0), to)
