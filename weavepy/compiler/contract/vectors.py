"""Small pieces of IR that the kernels share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler.llvm import Builder, Target, Value
from weavepy.compiler.llvm.builder import BITS


def float_type(dtype: np.dtype[Any]) -> str:
    return "float" if dtype.itemsize == 4 else "double"


def lanes_of(dtype: np.dtype[Any], target: Target) -> int:
    return target.vector_bytes // dtype.itemsize


def has_free_masks(target: Target) -> bool:
    """Whether a masked load or store costs no more than a plain one."""
    return target.name == "avx512"


def advance(b: Builder, pointer: Value, index: Value, stride: Value | int) -> Value:
    return b.offset(pointer, b.binary("mul", index, stride))


def first_lanes(b: Builder, count: Value, lanes: int) -> Value:
    """A mask of the first `count` lanes, for any count."""
    count = b.intrinsic("smax", b.intrinsic("smin", count, lanes), 0)
    limit = b.splat(b.convert("trunc", count, "i32"), lanes)
    return b.compare("slt", b.vector(range(lanes), "i32"), limit)


def clamped_rows(b: Builder, first: Value, stride: Value, left: Value, count: int) -> list[Value]:
    """Pointers to `count` rows. Those past the `left` that exist repeat the last one."""
    last = b.binary("sub", left, 1)
    rest = (advance(b, first, b.intrinsic("smin", last, row), stride) for row in range(1, count))
    return [first, *rest]


def transposition_round(b: Builder, first: Value, second: Value, bit: int) -> tuple[Value, Value]:
    """Exchanges the choice between two vectors with one bit of the lane number."""
    lanes = first.lanes
    low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
    high = [lanes + lane if lane & bit else lane + bit for lane in range(lanes)]
    return b.shuffle(first, second, low), b.shuffle(first, second, high)


def add_lanes(b: Builder, vectors: list[Value]) -> list[Value]:
    """The sum of the lanes of each vector. Pairs of vectors share each addition."""
    count, lanes = len(vectors), vectors[0].lanes
    bit = 1
    while bit < lanes:
        padded = vectors + vectors[-1:] * (len(vectors) % 2)
        pairs = zip(padded[::2], padded[1::2], strict=True)
        vectors = [b.binary("fadd", *transposition_round(b, *pair, bit)) for pair in pairs]
        bit *= 2
    return [b.extract(vectors[at // lanes], at % lanes) for at in range(count)]


def loader(
    b: Builder, type: str, lanes: int, left: Value | None, alternate: bool
) -> Callable[[Value], Value]:
    """Loads vectors of adjacent or alternate elements, or of the first `left` of them.

    The masks are computed here and now, because LLVM would not move them out of a loop.
    """
    if not alternate:
        mask = left and first_lanes(b, left, lanes)
        return lambda pointer: b.load(pointer, type, lanes, mask)
    # Two loads overlap by one element, so that the second ends on the last one wanted.
    reach = left and b.binary("mul", left, 2)
    low, high = (reach and first_lanes(b, b.binary("sub", reach, n), lanes) for n in (1, lanes))
    picks = [at if at < lanes else at + 1 for at in range(0, 2 * lanes, 2)]

    def load(pointer: Value) -> Value:
        second = b.offset(pointer, (lanes - 1) * BITS[type] // 8)
        return b.shuffle(
            b.load(pointer, type, lanes, low), b.load(second, type, lanes, high), picks
        )

    return load
