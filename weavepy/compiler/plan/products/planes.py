"""Copies the channels-last images of a grouped convolution into a plane for each channel.

A group of a few channels cannot fill the lanes, and a line of pixels can only if it is dense.
"""

from __future__ import annotations

import math

from weavepy.compiler.plan.nest import Nest, Product, as_operand, temporary, transfer
from weavepy.compiler.plan.products.boxes import Box, is_window
from weavepy.compiler.program import Strided
from weavepy.compiler.tuning import Tuning


def in_planes(product: Product, tuning: Tuning) -> tuple[Nest, Product] | None:
    """The copy, and the product that reads it. None if the factors are better as they lie."""
    (batch, summed), lanes = product.spec, tuning.target.lanes(product.out.dtype)
    for image, other in (product.left, product.right), (product.right, product.left):
        groups = [n for n in range(batch) if image.strides[n] and image.shape[n] > 1]
        if not groups or image.dtype != product.out.dtype:
            continue
        inside = min(abs(image.strides[n]) for n in groups)
        is_interleaved = inside < lanes * image.dtype.itemsize and is_window(image)
        if is_interleaved and math.prod(other.shape[batch : len(other.shape) - summed]) < lanes:
            box = Box.under(image)
            channels = [at for at, stride in enumerate(box.strides) if stride <= inside]
            if len(channels) < len(box.shape):
                copy, planes = _copied(image, box, channels, tuning)
                left, right = (planes, other) if image is product.left else (other, planes)
                return copy, product._replace(left=left, right=right)
    return None


def _copied(image: Strided, box: Box, channels: list[int], tuning: Tuning) -> tuple[Nest, Strided]:
    pixels = [at for at in range(len(box.shape)) if at not in channels]
    planes = temporary(box.shape, channels + pixels, image.dtype)
    start = image.offset - box.view(image.shape, box.strides)[0]
    source = as_operand(image)._replace(offset=start, strides=box.strides)
    copy = transfer(tuning, box.shape, [False] * len(box.shape), [("", source, as_operand(planes))])
    offset, strides = box.view(image.shape, planes.strides)
    return copy, Strided(planes.buffer, offset, image.shape, strides, image.dtype)
