"""Compares a contender's result with the right answer."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]


def leaves(tree: Any) -> Iterator[Any]:
    """What nested tuples, lists and dicts hold. Dicts go in key order, as JAX returns them."""
    if isinstance(tree, Mapping):
        tree = [tree[key] for key in sorted(tree, key=str)]
    if isinstance(tree, tuple | list):
        for branch in tree:
            yield from leaves(branch)
    elif tree is not None:
        yield tree


def as_arrays(result: Any) -> Arrays:
    """A copy of a result from any library, as a flat list of NumPy arrays."""
    arrays = []
    for leaf in leaves(result):
        if isinstance(leaf, int) and not -(2**63) <= leaf < 2**64:
            leaf = hex(leaf)
        if str(getattr(leaf, "dtype", "")).endswith("bfloat16"):
            leaf = leaf.float() if hasattr(leaf, "detach") else leaf.astype(np.float32)
        array = np.asarray(leaf.detach() if hasattr(leaf, "detach") else leaf).copy()
        if array.dtype.kind not in "biufcSU":
            raise TypeError(f"a result must hold numbers or arrays, not {type(leaf).__name__}")
        arrays.append(array)
    return arrays


def widened(tree: Any) -> Any:
    """The same nest, with every float array in float64."""
    if isinstance(tree, np.ndarray | np.generic) and tree.dtype.kind == "f":
        return tree.astype(np.float64)
    if type(tree) is dict:
        return {key: widened(value) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        rebuild = getattr(tree, "_make", type(tree))
        return rebuild(widened(branch) for branch in tree)
    return tree


def mismatch(
    result: Sequence[NDArray[Any]], expected: Sequence[NDArray[Any]], tolerance: float
) -> str | None:
    """Says how a result is wrong, or returns None if it is right."""
    if not result:
        return "returned nothing to check"
    if len(result) != len(expected):
        return f"returned {len(result)} values, expected {len(expected)}"
    for position, (got, want) in enumerate(zip(result, expected, strict=True)):
        prefix = f"value {position}: " if len(expected) > 1 else ""
        if got.shape != want.shape:
            return f"{prefix}shape {got.shape}, expected {want.shape}"
        wrong = ~_close(got, want, tolerance)
        if wrong.any():
            index = tuple(int(i) for i in np.unravel_index(np.argmax(wrong), wrong.shape))
            place = f" at {list(index)}" if index else ""
            return f"{prefix}{got[index]}{place}, expected {want[index]}"
    return None


def _close(got: NDArray[Any], want: NDArray[Any], tolerance: float) -> NDArray[np.bool_]:
    if want.dtype.kind not in "fc" or got.dtype.kind in "SU":
        return np.asarray(got == want)
    # An element that cancels to near zero is as uncertain as its neighbours are large.
    sample = np.abs(want.ravel()[:: want.size // 4096 | 1]).astype(np.float64)
    sample = sample[np.isfinite(sample)]
    scale = np.hypot.reduce(sample / np.sqrt(sample.size)) if sample.size else 0.0
    return np.asarray(np.isclose(got, want, tolerance, tolerance * scale, equal_nan=True))
