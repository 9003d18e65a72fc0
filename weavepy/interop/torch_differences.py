"""Where a tensor's own methods and indexing are not NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from weavepy.compiler.symbolic import type_of
from weavepy.compiler.trace import lift
from weavepy.compiler.trace.origins import Difference, Form, Origin, Use, origins

# Besides its ufuncs, the functions of NumPy that give a tensor for one.
_KEPT_BY = frozenset(
    {"accumulate", "apply_along_axis", "argmax", "argmin", "argwhere", "around", "array_split"}
    | {"choose", "clip", "compress", "cumprod", "cumsum", "delete", "diagflat", "dsplit"}
    | {"fix", "hsplit", "imag", "isneginf", "isposinf", "linspace", "logspace", "moveaxis", "ptp"}
    | {"real", "reduce", "repeat", "reshape", "rollaxis", "round", "searchsorted", "split"}
    | {"squeeze", "swapaxes", "take", "transpose", "vsplit"}
)
_SUBTRACTIONS = ("__sub__", "__rsub__", "__isub__", "__neg__")


class Tensor(Origin):
    def follow(self, use: Use) -> None:
        if use.form is Form.NUMPY and not use.is_ufunc and use.name not in _KEPT_BY:
            return
        if use.form is Form.FUSED and any(map(origins().of, use.results())):
            return  # The user's own code has been followed inside it.
        use.gives(self)
        if use.name in _SUBTRACTIONS:
            _subtract(use)
        elif use.form is Form.METHOD and origins().of(use.args[0]) is self and use.name in _METHODS:
            _METHODS[use.name](use)


TENSOR = Tensor()


class _ValuesAndIndices(Origin):
    """What `max(dim)` gives. PyTorch cannot compute with it, so only its use as a pair differs."""

    def __init__(self, difference: Difference) -> None:
        self._difference = difference

    def follow(self, use: Use) -> None:
        if use.name == "__iter__" or (use.name == "__getitem__" and type_of(use.args[1]) is int):
            self.leave()

    def leave(self) -> None:
        origins().note(self._difference)


def _extreme(use: Use) -> None:
    axis, name = use.argument(1, "axis"), use.name
    difference = use.difference(
        f"Tensor.{name}(dim) gives the values and their indices",
        "it gives the values alone",
        f"Write np.asarray(t).{name}(axis) for the values, and t.arg{name}(axis) for the indices",
    )
    if isinstance(axis, int):
        use.gives(_ValuesAndIndices(difference))
    elif origins().of(axis) is TENSOR:
        use.differs(
            f"Tensor.{name}(other) compares two tensors",
            "its argument is an axis",
            f"Write np.{name}imum(t, other)",
        )


def _spread(use: Use) -> None:
    is_biased = use.argument(1, "unbiased") is False and use.args[0].ndim == 1
    if use.kwargs.keys() <= {"axis", "keepdims"} and len(use.args) <= 2 and not is_biased:
        use.differs(
            f"Tensor.{use.name} divides by n - 1",
            "it divides by n",
            f"Write {use.name}(correction=1) or {use.name}(correction=0)",
        )


def _total(use: Use) -> None:
    if isinstance(axis := use.argument(1, "axis"), tuple) and not axis and use.args[0].size > 1:
        use.differs(
            f"Tensor.{use.name} over no axes reduces them all",
            "it reduces none",
            f"Write {use.name}() for all, or np.asarray(t).{use.name}(())",
        )


def _subtract(use: Use) -> None:
    """PyTorch cannot subtract in uint64, so a result of that dtype comes from a total."""
    if use.result.dtype == np.uint64:
        use.differs(
            "the total of a uint8 tensor is signed",
            "it is unsigned, and this difference has wrapped around",
            "Write np.asarray(t).sum(dtype=int)",
            when=lift(np.any(use.result > np.iinfo(np.int64).max)).node,
        )


def _transpose(use: Use) -> None:
    tensor, *axes = use.args
    if len(axes) == 2 and axes[0] % 2 == 0 and tensor.shape != (1, 1):
        use.differs(
            f"Tensor.transpose({axes[0]}, {axes[1]}) swaps these axes",
            "it puts them in this order, which changes nothing",
            f"Write swapaxes({axes[0]}, {axes[1]})",
        )


def _repeat(use: Use) -> None:
    tensor, *counts = use.args
    counts = list(counts[0]) if len(counts) == 1 and isinstance(counts[0], tuple | list) else counts
    if len(counts) < tensor.ndim or use.kwargs:
        return
    is_once = type_of(counts[0]) is int and counts[0] <= 1
    if len(counts) > 1 or not (is_once or tensor.size <= 1):
        use.differs(
            "Tensor.repeat repeats the whole tensor",
            "it repeats each element",
            "Write np.tile(t, counts) or np.repeat(t, count, axis)",
        )


def _nonzero(use: Use) -> None:
    use.differs(
        "Tensor.nonzero gives a row of indices for each element",
        "it gives an array of indices for each axis",
        "Write np.argwhere(np.asarray(t)) or np.nonzero(np.asarray(t))",
    )


def _put(use: Use) -> None:
    use.differs(
        "Tensor.put returns a changed copy",
        "it changes the array itself",
        "Assign instead: t[indices] = values",
    )


def _index(use: Use) -> None:
    tensor, key = use.args[:2]
    parts = key if isinstance(key, tuple) else (key,)
    if any(origins().of(part) is TENSOR and part.dtype == np.uint8 for part in parts):
        use.differs(
            "an index tensor of uint8 is a mask",
            "it holds positions",
            "Write index != 0 for a mask, or pass an index of int64",
        )
    elif isinstance(key, list) and len(key) < 32 and any(isinstance(x, list | tuple) for x in key):
        use.differs(
            "a nested list indexes one axis of a tensor with each of its items",
            "all of it indexes the first axis",
            "Index with a tuple, or with np.array(...)",
        )
    elif _moves_other_axes(tensor, parts):
        use.differs(
            "an int in a tensor's index drops its axis before the arrays are applied",
            "an int and an array with a slice between them put the array's axes first",
            "Index in two steps, as in t[0][:, columns]",
        )


def _moves_other_axes(tensor: Any, parts: tuple[Any, ...]) -> bool:
    """Whether the ints alone are why NumPy puts the index arrays' axes ahead of a slice's."""
    is_basic = [part is None or part is ... or isinstance(part, slice) for part in parts]
    arrays = [at for at, part in enumerate(parts) if not is_basic[at] and np.ndim(part)]
    advanced = [at for at, basic in enumerate(is_basic) if not basic]
    if not arrays or any(is_basic[arrays[0] : arrays[-1]]):
        return False
    named = sum(part is not None and part is not ... for part in parts)
    leading = [x for x, basic in zip(parts[: arrays[0]], is_basic, strict=False) if basic]
    has_leading_axis = any(x is not ... or named < tensor.ndim for x in leading)
    return has_leading_axis and any(is_basic[advanced[0] : advanced[-1]])


_METHODS: dict[str, Callable[[Use], None]] = {
    **dict.fromkeys(("std", "var"), _spread),
    **dict.fromkeys(("max", "min"), _extreme),
    **dict.fromkeys(("sum", "mean"), _total),
    **dict.fromkeys(("__getitem__", "__setitem__"), _index),
    "transpose": _transpose,
    "repeat": _repeat,
    "nonzero": _nonzero,
    "put": _put,
}
