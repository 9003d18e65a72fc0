"""What runs on Dask's workers."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler.call import Fused
from weavepy.compiler.graph import Box, IndexMap, Shape
from weavepy.interop.dask_backend.affine import Formula, evaluate
from weavepy.interop.recipes import Part, Recipe
from weavepy.runtime.limits import get_num_threads, threads

Key = tuple[slice, ...]

_running: list[object] = []  # one item for each kernel that is running in this process


class BlockRecipe(Recipe):
    """Its shapes and offsets may be formulas of the numbers that it is called with."""

    def sized(self, part: Part, numbers: Sequence[int]) -> Part:
        def resolved(formulas: Any) -> tuple[int, ...]:
            return tuple(evaluate(formula, numbers) for formula in formulas)

        attr = part.attr
        if isinstance(attr, IndexMap):
            attr = attr._replace(origin=resolved(attr.origin))
        elif isinstance(attr, Box):
            attr = attr._replace(starts=resolved(attr.starts))
        return part._replace(shape=resolved(part.shape), attr=attr)

    def uses(self, count: int) -> list[bool]:
        """Which of so many numbers it depends on."""
        offsets = (x for p in self.parts if isinstance(p.attr, IndexMap | Box) for x in p.attr[0])
        numbers: set[Any] = {*offsets, *(extent for part in self.parts for extent in part.shape)}
        return [any(x.weights[at] for x in numbers if type(x) is Formula) for at in range(count)]


class Piece(NamedTuple):
    """A part of one of a task's inputs, and where it goes."""

    source: int
    within: int | Key  # a position in what `cut_out` gave, or a part of a block
    shape: Shape  # of that block
    target: Key


class Operand(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    pieces: tuple[Piece, ...]
    is_carry: bool  # whether each block is stored with one element along some axis


class Kernel:
    """Computes one block of each of a stage's results."""

    def __init__(
        self,
        recipe: bytes,
        sizes: tuple[int, ...],
        operands: Sequence[Operand],
        numbers: Sequence[int],
    ) -> None:
        self._recipe, self._sizes, self._operands = recipe, sizes, operands
        self._numbers = numbers

    def __call__(self, *inputs: Any) -> Any:
        arrays = [_assembled(operand, inputs) for operand in self._operands]
        numbers = map(np.int64, reversed(self._numbers))
        _running.append(self)
        try:
            # Dask's threads may fill the cores already.
            with threads(max(get_num_threads() // len(_running), 1)):
                results = _fused(self._recipe)(self._sizes, *arrays, *numbers)
        finally:
            _running.pop()
        return results[0] if len(results) == 1 else results


@functools.lru_cache(maxsize=512)
def _fused(pickled: bytes) -> Fused:
    """Each task brings its own copy of the recipe, and all share one fused function."""
    recipe: Recipe = pickle.loads(pickled)
    return recipe.fused()


def _assembled(operand: Operand, inputs: Sequence[Any]) -> Any:
    arrays = []
    for source, within, shape, _ in operand.pieces:
        block = np.broadcast_to(inputs[source], shape) if operand.is_carry else inputs[source]
        arrays.append(block[within] if isinstance(within, int) else _part(block, shape, within))
    if len(arrays) == 1:
        return arrays[0]
    whole = np.empty(operand.shape, operand.dtype)
    for piece, array in zip(operand.pieces, arrays, strict=True):
        whole[piece.target] = array
    return whole


def _part(block: Any, shape: Shape, key: Key) -> Any:
    if np.shape(block) != shape:
        raise ValueError(
            f"Dask gave a chunk of shape {np.shape(block)} where {shape} was announced"
        )
    return block[key] if key else block


def cut_out(shape: Shape, keys: Sequence[Key], block: Any) -> tuple[Any, ...]:
    """Copies, so that the block is neither sent to other workers nor kept alive."""
    return tuple(np.array(_part(block, shape, key)) for key in keys)


def pick(positions: int | Sequence[int], results: Sequence[Any]) -> Any:
    if isinstance(positions, int):
        return results[positions]
    return tuple(results[at] for at in positions)


def combine(combiners: Sequence[str], final: Sequence[np.dtype[Any]] | None, *partials: Any) -> Any:
    """Partial results, or tuples of several. Sums are wide until they get their `final` dtypes."""
    totals = []
    columns = zip(*partials, strict=True) if len(combiners) > 1 else [partials]
    with np.errstate(all="ignore"):
        for at, (combiner, (first, *rest)) in enumerate(zip(combiners, columns, strict=True)):
            is_wide = combiner in ("add", "multiply")
            total = np.array(first, dtypes.row(first.dtype).accumulated_in if is_wide else None)
            for term in rest:
                getattr(np, combiner)(total, term, out=total)
            totals.append(total.astype(final[at], copy=False)[()] if final else total)
    return totals[0] if len(totals) == 1 else tuple(totals)


def carry_on(combiner: str, axis: int, before: Any, block: Any) -> Any:
    """The carry into the next block, from that into this one and this one's own scan."""
    with np.errstate(all="ignore"):
        return getattr(np, combiner)(before, np.take(block, [-1], axis))


def require(errors: Sequence[tuple[type[Exception], str]], *failed: Any) -> None:
    for (error, message), has_failed in zip(errors, failed, strict=True):
        if has_failed:
            raise error(message)


def after(block: Any, _: None) -> Any:
    return block
