"""Elementwise activations, and softmax with its relatives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from weavepy.compiler import trace
from weavepy.compiler.autodiff import stop_gradient
from weavepy.compiler.call import fuse
from weavepy.nn.common import Array, floats, narrowed, require_numbers, special

Axis = int | tuple[int, ...] | None


@fuse(strict=True)
def relu(x: Array) -> Any:
    """max(x, 0). Its gradient at 0 is 0."""
    require_numbers(x)
    return np.where(np.less_equal(x, 0), np.zeros_like(x), x)[()]


@fuse(strict=True)
def leaky_relu(x: Array, negative_slope: float = 0.01) -> Any:
    """x where it is positive, and `negative_slope * x` elsewhere."""
    x, dtype = floats(x)
    return narrowed(np.where(x > 0, x, x * negative_slope)[()], dtype)


@fuse(strict=True)
def sigmoid(x: Array) -> Any:
    """1 / (1 + exp(-x)), without overflow."""
    x, dtype = floats(x)
    return narrowed(special("expit", x), dtype)


@fuse(strict=True)
def tanh(x: Array) -> Any:
    """The hyperbolic tangent."""
    x, dtype = floats(x)
    return narrowed(np.tanh(x), dtype)


@fuse(strict=True)
def gelu(x: Array, approximate: str = "none") -> Any:
    """x times the normal distribution function of x, or its "tanh" approximation."""
    x, dtype = floats(x)
    if approximate == "none":
        curve = special("erf", x * math.sqrt(0.5))
    elif approximate == "tanh":
        near = np.clip(x, -30, 30)  # The curve is flat beyond, where the cube may overflow.
        curve = np.tanh(math.sqrt(2 / math.pi) * (near + 0.044715 * (near * near * near)))
    else:
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return narrowed(0.5 * x * (1 + curve), dtype)


@fuse(strict=True)
def silu(x: Array) -> Any:
    """x * sigmoid(x)."""
    x, dtype = floats(x)
    return narrowed(x * special("expit", x), dtype)


@fuse(strict=True)
def softmax(x: Array, axis: Axis = -1, *, dim: Axis = None) -> Any:
    """exp(x), scaled to a sum of 1 along `axis`. A row that is all -inf gives NaN."""
    x, dtype = floats(x)
    axis = _either("softmax", axis, dim)
    powers = np.exp(x - peak(x, axis))
    return narrowed(powers * (1 / powers.sum(axis, keepdims=True)), dtype)


@fuse(strict=True)
def log_softmax(x: Array, axis: Axis = -1, *, dim: Axis = None) -> Any:
    """log(softmax(x)), which stays finite where the softmax underflows."""
    x, dtype = floats(x)
    axis = _either("log_softmax", axis, dim)
    shifted = x - peak(x, axis)
    return narrowed(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)), dtype)


@fuse(strict=True)
def logsumexp(
    x: Array, axis: Axis = -1, keepdims: bool = False, *, dim: Axis = None, keepdim: bool = False
) -> Any:
    """log(sum(exp(x))) along `axis`, without overflow. A row that is all -inf gives -inf."""
    x, dtype = floats(x)
    axis = _either("logsumexp", axis, dim)
    total = _log_of_sum(x, axis)
    return narrowed(total if keepdims or keepdim else np.squeeze(total, axis)[()], dtype)


@fuse(strict=True)
def _log_of_sum(x: Array, axis: Axis) -> Any:
    return trace.log_of_sum(trace.lift(x), None, axis)[0]


def _either(function: str, axis: Axis, dim: Axis | list[int]) -> Axis:
    """`dim` is PyTorch's name for `axis`."""
    if dim is None:
        return axis
    if axis != -1:
        raise TypeError(f"{function}: give axis or dim, not both")
    return tuple(dim) if isinstance(dim, list) else dim


def peak(x: Array, axis: Axis) -> Any:
    """The shift that keeps exp in range. Results do not depend on it, so it needs no gradient."""
    return stop_gradient(x.max(axis, keepdims=True) if x.size else x.sum(axis, keepdims=True))
