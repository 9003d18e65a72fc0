"""Losses. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from weavepy.compiler import dtypes, graph, trace
from weavepy.compiler.call import fuse
from weavepy.nn.activations import peak
from weavepy.nn.common import Array, float_type, narrowed, require, require_shape, widened


@fuse(strict=True)
def mse_loss(x: Array, target: Array, reduction: str = "mean") -> Any:
    """The squared difference of two arrays of one shape."""
    require_shape("mse_loss", np.shape(x), target=target)
    dtype = float_type(x, target)
    losses = np.square(widened(x, dtype) - widened(target, dtype))
    return narrowed(_reduce("mse_loss", losses, reduction), dtype)


@fuse(strict=True)
def sigmoid_cross_entropy(
    logits: Array,
    targets: Array,
    reduction: str = "mean",
    *,
    weight: Array | None = None,
    pos_weight: Array | None = None,
) -> Any:
    """The binary cross-entropy of sigmoid(logits) with probabilities of the same shape.

    `weight` scales each loss, and `pos_weight` its positive term. Both broadcast to that shape.
    """
    require_shape("sigmoid_cross_entropy", np.shape(logits), targets=targets)
    dtype = float_type(logits, targets, weight, pos_weight)
    x, y = widened(logits, dtype), widened(targets, dtype)
    if pos_weight is None:
        losses = _logistic_loss(x, y)
    else:
        positive = _factors("pos_weight", pos_weight, x) * y
        zeros = np.zeros_like(x)
        losses = _weighted(_logistic_loss(-x, zeros), positive)
        losses = losses + _weighted(_logistic_loss(x, zeros), 1 - y)
    if weight is not None:
        losses = _weighted(losses, _factors("weight", weight, x))
    return narrowed(_reduce("sigmoid_cross_entropy", losses, reduction), dtype)


def _factors(name: str, factors: Array, logits: Array) -> Any:
    factors = widened(factors, logits.dtype)
    extents = zip(factors.shape[::-1], logits.shape[::-1], strict=False)
    if factors.ndim > logits.ndim or any(own not in (1, other) for own, other in extents):
        raise ValueError(
            f"sigmoid_cross_entropy: {name} of shape {factors.shape} does not broadcast to "
            f"{logits.shape}"
        )
    return factors


def _weighted(losses: Array, factors: Any) -> Any:
    """Their product, in which a factor of 0 outweighs an infinite loss."""
    return np.where((factors == 0) & np.isinf(losses), 0, losses) * factors


# The loss is smooth, but its terms have kinks at 0 that would make the second derivative 0 there.
_LOGISTIC_SLOPES = (
    trace.Slope(lambda x, y: trace.wrap(graph.elementwise("expit", x.node)) - y),
    trace.Slope(lambda x, y: -x),
)


@fuse(strict=True)
def _logistic_loss(x: Array, y: Array) -> Any:
    error: Any = (x > 0) - y
    value = np.where(error == 0, 0, x) * error + np.log1p(np.exp(-np.abs(x)))
    return trace.with_slopes(trace.lift(value), (trace.lift(x), trace.lift(y)), *_LOGISTIC_SLOPES)


@fuse(strict=True)
def _surprises(logits: Array, axis: int) -> Any:
    """-log_softmax, where logits of inf share all the probability."""
    gaps = np.where(logits == np.inf, 0, logits - peak(logits, axis))
    gaps = trace.differentiated_as(trace.lift(gaps), trace.lift(logits))
    return np.log(np.exp(gaps).sum(axis, keepdims=True)) - gaps


@fuse(strict=True)
def cross_entropy(
    logits: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """The cross-entropy of softmax(logits), of shape (C,), (N, C) or (N, C, ...), with `target`.

    `target` holds integer labels, without the axis C, or probabilities in the shape of `logits`.
    `weight` has one factor for each class. The mean over labels divides by their total weight.
    """
    dtype = float_type(logits, target, weight)
    logits, target = widened(logits, dtype), np.asarray(target)
    axis = min(logits.ndim - 1, 1)
    if axis < 0 or logits.shape[axis] == 0:
        raise ValueError(f"cross_entropy: logits of shape {logits.shape} have no classes")
    if not 0 <= label_smoothing <= 1:
        raise ValueError("cross_entropy: label_smoothing must be between 0 and 1")
    classes = logits.shape[axis]
    require_shape("cross_entropy", (classes,), weight=weight)
    along_classes = (classes,) + (1,) * (logits.ndim - axis - 1)
    factors = 1 if weight is None else widened(weight, dtype).reshape(along_classes)

    if dtypes.is_float(target.dtype):
        if target.shape != logits.shape:
            raise ValueError(
                f"cross_entropy: a float target holds probabilities of shape {logits.shape}, not "
                f"{target.shape}. Labels must be integers."
            )
        shares = widened(target, dtype) * (1 - label_smoothing) + label_smoothing / classes
        losses = _weighted(_surprises(logits, axis), shares * factors).sum(axis)
        return narrowed(_reduce("cross_entropy", losses, reduction), dtype)

    counted = _counted_labels(target, logits.shape, axis, operator.index(ignore_index))
    labels = np.expand_dims(np.where(counted, target, 0).astype(np.intp), axis)
    # Whatever an ignored row holds, NaN included, must not reach the loss or the gradient.
    scores = _surprises(np.where(np.expand_dims(counted, axis), logits, 0), axis)
    scores = scores if weight is None else _weighted(scores, factors)
    losses = np.where(np.arange(classes).reshape(along_classes) == labels, scores, 0).sum(axis)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses + label_smoothing * scores.mean(axis)
    losses = np.where(counted, losses, 0)[()]
    if reduction != "mean":
        return narrowed(_reduce("cross_entropy", losses, reduction), dtype)
    shares = 1 if weight is None else np.take(factors, labels.squeeze(axis), mode="clip")
    return narrowed(losses.sum() / np.where(counted, shares, 0).sum(dtype=losses.dtype), dtype)


def _counted_labels(labels: Array, shape: tuple[int, ...], axis: int, ignored: int) -> Any:
    if labels.dtype.kind not in "iu":
        raise TypeError(f"cross_entropy: labels must be integers, not {labels.dtype}")
    require_shape("cross_entropy", shape[:axis] + shape[axis + 1 :], target=labels)
    in_range = (labels >= 0) & (labels < shape[axis])
    message = "cross_entropy: a label is out of range for {} classes"
    require(in_range | (labels == ignored), IndexError, message, shape[axis])
    return labels != ignored


def _reduce(function: str, losses: Array, reduction: str) -> Any:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(
            f"{function}: reduction must be 'mean', 'sum' or 'none', not {reduction!r}"
        )
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()
