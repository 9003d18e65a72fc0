"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler.autodiff import custom_vjp, grad
from weavepy.nn.activations import peak
from weavepy.nn.common import Array, float_type, fuse_with_counter, narrowed, widened
from weavepy.nn.noise import drop

_NAME = "scaled_dot_product_attention"


@fuse_with_counter("seed")
def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    seed: int | None = None,
) -> Any:
    """softmax(query @ key.mT * scale) @ value, for shapes (..., L, E), (..., S, E), (..., S, V).

    A bool `attn_mask` is True where a query may attend, and a float one is added to the scores.
    A query that may attend to nothing gives zeros. With `enable_gqa`, each head of `key` and
    `value` serves a run of the query's heads. `dropout_p` needs a `seed`, as `dropout` does.
    """
    dtype = float_type(query, key, value)
    query, key, value = (widened(array, dtype) for array in (query, key, value))
    shapes = query.shape, key.shape, value.shape
    if enable_gqa:
        key, value = _for_each_head(key, query), _for_each_head(value, query)
    if not _fit(query.shape, key.shape, value.shape):
        raise ValueError(
            f"{_NAME}: the shapes must be (..., L, E), (..., S, E) and (..., S, V), not {shapes}"
        )
    factor = 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else scale
    scores = query @ np.swapaxes(key, -1, -2) * np.asarray(factor, query.dtype)
    if attn_mask is not None:
        scores = _masked(scores, np.asarray(attn_mask))
    if is_causal:
        queries, keys = scores.shape[-2:]
        scores = _masked(scores, np.arange(keys) <= np.arange(queries)[:, None])
    shift = peak(scores, -1)
    powers = np.exp(scores - np.where(shift == -np.inf, 0, shift))
    total = powers.sum(-1, keepdims=True)
    shares = 1 / np.where(total == 0, 1, total)
    return narrowed(_mix(drop(_NAME, powers, dropout_p, seed), shares, value), dtype)


@custom_vjp
def _mix(powers: Array, shares: Array, value: Array) -> Any:
    return powers @ value * shares


def _mix_backward(operands: tuple[Array, ...], g: Array) -> Any:
    """Scaling the powers takes one more pass, but only so do a saturated row's slopes cancel."""
    return grad(lambda a, b, c: (a * b @ c * g).sum(), argnums=(0, 1, 2))(*operands)


_mix.defvjp(lambda *operands: (_mix(*operands), operands), _mix_backward)


def _for_each_head(shared: Array, query: Array) -> Any:
    if (
        min(shared.ndim, query.ndim) < 3
        or not shared.shape[-3]
        or query.shape[-3] % shared.shape[-3]
    ):
        raise ValueError(
            f"{_NAME}: with enable_gqa, the heads (axis -3) of {shared.shape} must divide those "
            f"of the query, {query.shape}"
        )
    return np.repeat(shared, query.shape[-3] // shared.shape[-3], axis=-3)


def _fit(query: tuple[int, ...], key: tuple[int, ...], value: tuple[int, ...]) -> bool:
    if min(map(len, (query, key, value))) < 2 or query[-1] != key[-1] or key[-2] != value[-2]:
        return False
    return _common_shape(query[:-2], key[:-2], value[:-2]) is not None


def _common_shape(*shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def _masked(scores: Array, mask: Array) -> Any:
    if mask.dtype != bool and not dtypes.is_float(mask.dtype):
        raise TypeError(f"{_NAME}: attn_mask must be bool or float, not {mask.dtype}")
    if _common_shape(mask.shape, scores.shape) != scores.shape:
        raise ValueError(
            f"{_NAME}: attn_mask, {mask.shape}, must broadcast to the scores, {scores.shape}"
        )
    if mask.dtype == bool:
        return np.where(mask, scores, -np.inf)
    return scores + mask.astype(scores.dtype)
