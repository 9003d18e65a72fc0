"""Finds elementwise work that alone reads a product, so that the two can share tiles and memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from weavepy.compiler.graph.strides import reshaped_strides
from weavepy.compiler.kernels.body import GATHER, INDEX, LOAD
from weavepy.compiler.kernels.spec import Effect
from weavepy.compiler.plan.nest import Nest, Product
from weavepy.compiler.program import Buffer, Step, Storage, Version

_Other = TypeVar("_Other")


def with_epilogues(passes: Sequence[Nest | Product | _Other]) -> Iterator[Nest | Product | _Other]:
    readers: Counter[Buffer | None] = Counter()
    for item in passes:
        if isinstance(item, Nest):
            readers.update(operand.buffer for operand in item.read())
        elif isinstance(item, Product):
            readers.update((item.left.buffer, item.right.buffer))
        elif isinstance(item, Step):
            readers.update(word.buffer for call in item.calls for word in call.words)
    pending = list(reversed(passes))
    while pending:
        item = pending.pop()
        if isinstance(item, Product) and readers[item.out.buffer] == 1:
            follower = pending[-1] if pending else None
            if isinstance(follower, Nest) and (joined := _join(item, follower)):
                item = joined
                pending.pop()
        yield item


def _join(product: Product, nest: Nest) -> Product | None:
    """Succeeds if `nest` reads each sum once, in any order, and fills new memory of that dtype.

    A product of bfloat16 keeps its sums apart from the result, which may then have any dtype.
    """
    out = product.out
    numbers = [n for n, operand in enumerate(nest.operands) if operand.buffer is out.buffer]
    if not numbers or nest.kind is not Effect.STORE or len(nest.results) > 1 or not out.version:
        return None
    sums, (target,) = nest.operands[numbers[0]], nest.written()
    used = {product.left.buffer, product.right.buffer, *(each.buffer for each in nest.read())}
    if (
        out.buffer.storage is not Storage.TEMPORARY
        or not target.buffer
        or target.buffer in used
        or target.buffer.storage is Storage.PARAMETER
        or sums.dtype != out.dtype
        or (target.dtype != out.dtype and not product.is_narrow)
        or nest.size * target.dtype.itemsize != target.buffer.nbytes
        or nest.size * out.dtype.itemsize != out.buffer.nbytes
        or sums.indexed
    ):
        return None
    loops = sorted(range(len(nest.extents)), key=lambda loop: -sums.strides[loop])
    extents, operands = tuple(nest.extents[loop] for loop in loops), []
    for operand in (sums, *(each for each in nest.operands if each is not sums)):
        steps = tuple(operand.strides[loop] for loop in loops)
        if (strides := reshaped_strides(extents, steps, out.shape)) is None:
            return None
        operands.append(operand._replace(strides=strides))
    if sums.offset or any(
        n > 1 and a != b
        for n, a, b in zip(out.shape, operands[0].strides, out.strides, strict=True)
    ):
        return None
    # The sums lie as the target does: in its place, or beside it if their dtype is another.
    offset, *layout = (
        x // target.dtype.itemsize * out.dtype.itemsize
        for x in (target.offset, *operands[-1].strides)
    )
    home = target if target.dtype == out.dtype else sums
    version = Version(out.version.node, offset, tuple(layout))
    operands[0] = home._replace(offset=offset, strides=version.strides, version=version)
    order = sorted(range(len(operands)), key=lambda number: number != numbers[0])
    body = tuple(
        step._replace(data=order.index(step.data)) if step.op in (LOAD, INDEX, GATHER) else step
        for step in nest.body
    )
    serial = (False,) * len(out.shape)
    epilogue = replace(nest, extents=out.shape, serial=serial, body=body, operands=tuple(operands))
    product = product._replace(lines=product.lines | nest.lines)
    if epilogue.is_copy:
        return product._replace(out=operands[-1].region(out.shape))
    return product._replace(out=operands[0].region(out.shape), epilogue=epilogue)
