"""Softmax, normalization, attention and losses.

PyTorch can decompose these, but then takes longer to trace them, and the steps plan less well.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from weavepy import nn
from weavepy.interop.torch_backend.ops.indexing import from_the_start
from weavepy.interop.torch_backend.ops.reductions import moments
from weavepy.interop.torch_backend.ops.table import Cast, along, arange, axes_of, op
from weavepy.nn.common import require

# The planner may store all the scores of deeper heads, and PyTorch's kernel stores none.
_DEEPEST_HEAD = 256
_FEW_SCORES = 1024 * 1024  # for each head


@op("_softmax")
def softmax(x: Any, axis: int, half_to_float: bool) -> Any:
    return nn.softmax(x, axes_of(x, axis))


@op("_log_softmax")
def log_softmax(x: Any, axis: int, half_to_float: bool) -> Any:
    return nn.log_softmax(x, axes_of(x, axis))


def _softmax_parts(x: Any, axes: tuple[int, ...]) -> tuple[Any, Any, Any]:
    """The softmax as two factors, and the log of its divisor. A row that is all -inf gives 0."""
    peak = x.max(axes, keepdims=True)
    shift = np.where(peak == -np.inf, 0, peak)
    powers = np.exp(x - shift)
    total = powers.sum(axes, keepdims=True)
    total = np.where(total == 0, 1, total)
    return powers, 1 / total, shift + np.log(total)


@op("_safe_softmax")
def safe_softmax(x: Any, axis: int, *_: Any) -> Any:
    powers, factor, _ = _softmax_parts(x, axes_of(x, axis))
    return powers * factor


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@op("native_layer_norm", Cast.FLOATS)
def layer_norm(x: Any, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    variance, mean = moments(x, tuple(range(-len(shape), 0)))
    scale = 1 / np.sqrt(variance + eps)
    return _affine((x - mean) * scale, weight, bias), mean, scale


@op("native_layer_norm_backward", Cast.FLOATS)
def layer_norm_backward(
    g: Any, x: Any, shape: Any, mean: Any, scale: Any, weight: Any, bias: Any, wanted: Any
) -> Any:
    outer, inner = tuple(range(x.ndim - len(shape))), tuple(range(-len(shape), 0))
    normal, weighted = (x - mean) * scale, _affine(g, weight, None)
    shift = weighted.mean(inner, keepdims=True)
    stretch = (weighted * normal).mean(inner, keepdims=True)
    return (weighted - shift - normal * stretch) * scale, (g * normal).sum(outer), g.sum(outer)


@op("_native_batch_norm_legit_no_training", Cast.FLOATS)
def batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float
) -> Any:
    scale = _affine(1 / np.sqrt(variance + eps), weight, None)
    shift = _affine(-mean, scale, bias)
    return x * along(scale, 1, x.ndim) + along(shift, 1, x.ndim), None, None


# ---- Attention ----


def _is_deep(query: Any, key: Any, *_: Any, **__: Any) -> str | None:
    is_deep = query.shape[-1] > _DEEPEST_HEAD and query.shape[-2] * key.shape[-2] > _FEW_SCORES
    return "PyTorch's kernel needs less memory for such deep heads" if is_deep else None


def _for_each_head(shared: Any, query: Any) -> Any:
    count = query.shape[1] // shared.shape[1]
    return shared if count == 1 else np.repeat(shared, count, 1)


def _scores(query: Any, key: Any, is_causal: bool, mask: Any, scale: Any) -> tuple[Any, Any]:
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = query @ key.mT * scale
    if mask is not None:
        scores = scores + mask
    if is_causal:
        queries, keys = map(arange, scores.shape[-2:])
        scores = np.where(keys <= queries[:, None], scores, -np.inf)
    return scores, scale


@op("_scaled_dot_product_flash_attention_for_cpu", Cast.FLOATS, unless=_is_deep)
def attention(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    scores, _ = _scores(query, _for_each_head(key, query), is_causal, attn_mask, scale)
    powers, factor, log_total = _softmax_parts(scores, (-1,))
    return powers @ _for_each_head(value, query) * factor, log_total[..., 0]


@op(
    "_scaled_dot_product_flash_attention_for_cpu_backward",
    Cast.FLOATS,
    unless=lambda g, *args, **_: _is_deep(*args),
)
def attention_backward(
    g: Any,
    query: Any,
    key: Any,
    value: Any,
    result: Any,
    log_total: Any,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    def shared_like(original: Any, x: Any) -> Any:
        if x.shape[1] == original.shape[1]:
            return x
        return x.reshape(len(x), original.shape[1], -1, *x.shape[2:]).sum(2)

    keys, values = _for_each_head(key, query), _for_each_head(value, query)
    scores, scale = _scores(query, keys, is_causal, attn_mask, scale)
    weights = np.exp(scores - log_total[..., None])
    slopes = weights * (g @ values.mT - (g * result).sum(-1, keepdims=True)) * scale
    return slopes @ keys, shared_like(key, slopes.mT @ query), shared_like(value, weights.mT @ g)


# ---- Losses ----


def _reduced(losses: Any, reduction: int, count: Any) -> Any:
    """PyTorch numbers its reductions: none, the mean, the sum."""
    if reduction == 0:
        return losses
    return losses.sum() / count if reduction == 1 else losses.sum()


@op("binary_cross_entropy")
def binary_cross_entropy(x: Any, target: Any, weight: Any = None, reduction: int = 1) -> Any:
    for each in x, target:
        require((each >= 0) & (each <= 1), ValueError, "a probability is not from 0 to 1")
    yes, no = (np.maximum(logs, -100) for logs in (np.log(x), np.log1p(-x)))
    return _reduced(_affine((target - 1) * no - target * yes, weight, None), reduction, x.size)


@op("nll_loss_forward nll_loss2d_forward", Cast.FLOATS)
def nll_loss(x: Any, target: Any, weight: Any, reduction: int, ignored: int) -> Any:
    axis, target = min(1, x.ndim - 1), target.astype(np.int64, copy=False)
    target = target if x.ndim > 1 else target.reshape(())
    counts = target != ignored
    classes = from_the_start(np.where(counts, target, 0))
    picked = np.take_along_axis(x, np.expand_dims(classes, axis), axis).squeeze(axis)
    shares = counts.astype(x.dtype) if weight is None else np.where(counts, weight[classes], 0)
    total = shares.sum() if reduction or x.ndim == 1 else 0
    return _reduced(np.where(counts, -picked * shares, 0), reduction, total), total


@op("nll_loss_backward nll_loss2d_backward", Cast.FLOATS)
def nll_loss_backward(
    g: Any, x: Any, target: Any, weight: Any, reduction: int, ignored: int, total: Any
) -> Any:
    """A comparison fuses with what follows, where PyTorch's scatter would be stored."""
    axis = min(1, x.ndim - 1)
    target = np.expand_dims(target, axis) if x.ndim > 1 else target
    g = g / total if reduction == 1 else g
    g = np.expand_dims(g, axis) if g.ndim and x.ndim > 1 else g
    g = g if weight is None else g * along(weight, axis, x.ndim)
    is_target = along(arange(x.shape[axis]), axis, x.ndim) == target
    return np.where(is_target & (target != ignored), -g, 0)
