"""The median of a short vector inside a kernel. NumPy's own takes ten times as long as its sort."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from weavepy.compiler.dtypes import FLOAT64, INT64
from weavepy.compiler.scalar import arrays, numbers, reductions, sequences
from weavepy.compiler.scalar.calling_out import call_out
from weavepy.compiler.scalar.values import Built, Number, View
from weavepy.compiler.scalar.words import Word
from weavepy.compiler.scalar.writer import Writer

_LONGEST_COUNTED = 48  # Counting is quadratic, and beyond this a call of NumPy's sort is quicker.


def median(w: Writer, a: Any, /) -> Any:
    view = arrays.stored(w, a)
    if len(view.shape) != 1 or view.dtype.kind not in "if" or view.dtype == np.float16:
        return call_out(w, np.median, [view], {})
    w.require((count := view.shape[0]) > 0)
    places = (count - 1).quotient(w.of(2)), count.quotient(w.of(2))
    found = w.fork(
        count <= _LONGEST_COUNTED,
        lambda: _by_counting(w, view, places),
        lambda: _by_sorting(w, view, places),
    )
    dtype = view.dtype if view.dtype.kind == "f" else FLOAT64
    low, high, last = (numbers.converted(w, x, dtype) for x in found.items)
    total = numbers.operate(w, np.add, False, low, high)
    mean = numbers.operate(w, np.divide, False, total, w.literal(2))
    middle = places[0].equals(places[1]).pick(low.word, mean.word)
    has_nan = numbers.operate(w, np.isnan, False, last).word
    return Number(dtype, has_nan.pick(last.word, middle), False)


def _by_sorting(w: Writer, view: View, places: Sequence[Word]) -> Built:
    """The values of these ranks, and then one that is NaN if any is."""
    ordered = call_out(w, np.sort, [view], {})
    return Built(tuple, [sequences.nth(w, ordered, at) for at in (*places, view.shape[0] - 1)])


def _by_counting(w: Writer, view: View, places: Sequence[Word]) -> Built:
    """The same. The value of a rank is the largest that has no more than so many below it."""
    largest = reductions.reduce(w, "maximum", view, [0], view.dtype)
    least = reductions.reduce(w, "minimum", view, [0], view.dtype).word.value
    slots = [w.variable(least) for _ in places]
    with w.counting(view.shape[0]) as index:
        x = sequences.nth(w, view, index)
        is_below = arrays.operate(w, np.less, False, view, x)
        below = reductions.reduce(w, "add", is_below, [0], INT64).word
        for slot, place in zip(slots, places, strict=True):
            best = numbers.wrapped(w, view.dtype, w.load(slot, least.type))
            wins = (below <= place) & numbers.operate(w, np.greater, False, x, best).word
            w.store(slot, wins.pick(x.word, best.word).value)
    ranked = [numbers.wrapped(w, view.dtype, w.load(slot, least.type)) for slot in slots]
    return Built(tuple, [*ranked, largest])
