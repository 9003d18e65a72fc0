"""Dropout, from a generator whose every output is a function of the seed and a position."""

from __future__ import annotations

from typing import Any

import numpy as np

from weavepy.nn.common import Array, counter, floats, fuse_with_counter, narrowed, require

# The constants of SplitMix64 (Steele, Lea and Flood, 2014, with Stafford's "Mix13" finalizer).
_GAMMA = 0x9E3779B97F4A7C15
_MULTIPLIERS = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


@fuse_with_counter("seed")
def dropout(x: Array, p: float = 0.5, training: bool = True, *, seed: int | None = None) -> Any:
    """Zeroes each element with probability `p`, and scales the others by 1 / (1 - p).

    The mask depends only on `seed`, `p` and each element's position in C order.
    """
    x, dtype = floats(x)
    return narrowed(drop("dropout", x, p, seed, training), dtype)


def drop(function: str, x: Array, p: float, seed: Any, training: bool = True) -> Any:
    message = f"{function}: the dropout probability must be between 0 and 1"
    require(np.logical_and(p >= 0, p <= 1), ValueError, message)
    if not training or (seed is None and p == 0):
        return x.copy()
    if seed is None:
        raise TypeError(f"{function}: dropping elements needs seed=, a new integer for each mask")
    share = np.asarray(p, np.float64)
    bits = _random_bits(counter(function, "seed", seed), x.size).reshape(x.shape)
    kept = bits >> 11 >= (share * 2.0**53).astype(np.uint64)
    return x * np.where(kept, (1 / (1 - share)).astype(x.dtype), 0)


def _random_bits(seed: Any, count: int) -> Any:
    """The seed is mixed first, so that the streams of nearby seeds lie far apart."""
    start = _mix(seed.astype(np.uint64) + _GAMMA)
    return _mix(start + np.arange(count, dtype=np.uint64) * _GAMMA)


def _mix(z: Any) -> Any:
    z = (z ^ z >> 30) * _MULTIPLIERS[0]
    z = (z ^ z >> 27) * _MULTIPLIERS[1]
    return z ^ z >> 31
