"""Layers with a weight matrix: linear, embedding, and StyleGAN2's modulated convolution."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler.autodiff import stop_gradient
from weavepy.compiler.call import fuse
from weavepy.nn.common import Array, float_type, narrowed, require, require_shape, widened
from weavepy.nn.convolution import conv2d


@fuse(strict=True)
def linear(x: Array, weight: Array, bias: Array | None = None) -> Any:
    """x @ weight.T + bias, for `x` of shape (..., in) and `weight` of shape (out, in)."""
    x, weight = np.asarray(x), np.asarray(weight)
    if weight.ndim not in (1, 2) or x.shape[-1:] != weight.shape[-1:]:
        raise ValueError(
            f"linear: the input must be (..., in) and the weight (out, in), not {x.shape} and "
            f"{weight.shape}"
        )
    if np.shape(bias) not in ((), (1,)):  # type: ignore[arg-type]
        require_shape("linear", weight.shape[:-1], bias=bias)
    y = x @ weight.T
    y = y if bias is None else y + bias
    # NumPy's matmul gives float32 for bfloat16.
    dtype = np.result_type(x, weight, *([] if bias is None else [np.asarray(bias)]))
    return narrowed(y, dtype) if dtypes.is_bfloat16(dtype) else y


@fuse(strict=True)
def embedding(indices: Array, weight: Array, padding_idx: int | None = None) -> Any:
    """The rows of `weight` at `indices`. The row `padding_idx` gets no gradient."""
    indices, weight = np.asarray(indices), np.asarray(weight)
    if indices.dtype.kind not in "iu":
        raise TypeError(f"embedding: the indices must be integers, not {indices.dtype}")
    if weight.ndim != 2:
        raise ValueError(f"embedding: the weight must be (rows, width), not {weight.shape}")
    rows = len(weight)
    message = f"embedding: an index is out of range for {rows} rows"
    require((indices >= 0) & (indices < rows), IndexError, message)
    vectors = np.take(weight, indices, axis=0, mode="clip")
    if padding_idx is None:
        return vectors
    if not -rows <= operator.index(padding_idx) < rows:
        raise IndexError(f"embedding: padding_idx {padding_idx} is out of range for {rows} rows")
    return np.where(indices[..., None] == padding_idx % rows, stop_gradient(vectors), vectors)


@fuse(strict=True)
def modulated_conv2d(
    x: Array,
    weight: Array,
    styles: Array,
    bias: Array | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    *,
    demodulate: bool = True,
    eps: float = 1e-8,
) -> Any:
    """`conv2d` with each image's own weights: `weight` with its input channels scaled by `styles`.

    `styles` has shape (N, C), or (C,) for all images. With `demodulate`, each filter is then
    divided by sqrt(its sum of squares + eps).
    """
    dtype = float_type(x, weight, styles, bias)
    x, weight, styles = (widened(array, dtype) for array in (x, weight, styles))
    if x.ndim not in (3, 4) or styles.shape not in (x.shape[:-2], x.shape[-3:-2]):
        raise ValueError(
            f"modulated_conv2d: the input must be (N, C, H, W) and the styles (N, C) or (C,), not "
            f"{x.shape} and {styles.shape}"
        )
    require_shape("modulated_conv2d", weight.shape[:1], bias=bias)
    # A convolution is linear in each channel, so scaling the images saves N copies of the weights.
    y = conv2d(x * styles[..., None, None], weight, None, stride, padding, dilation)
    if demodulate:
        squares = np.square(styles) @ np.square(weight).sum((2, 3)).T
        y = y * (1 / np.sqrt(squares + eps))[..., None, None]
    return narrowed(y if bias is None else y + np.reshape(bias, (-1, 1, 1)), dtype)
