"""Shapes and layouts that the built-in workloads lack, for `sweep_tuning.py`."""

from collections.abc import Callable
from typing import Any

import numpy as np

import weavepy as wp
from weavepy import nn


def make_arguments(arrays: str) -> tuple[Any, ...]:
    """`3x4` is float32, `3x4F` is in Fortran order, and `5<9` is five indices below nine."""
    rng, made = np.random.default_rng(0), list[Any]()
    for text in arrays.split():
        extents, _, limit = text.removesuffix("F").partition("<")
        shape = tuple(map(int, extents.split("x")))
        array = rng.integers(int(limit), size=shape) if limit else rng.random(shape, np.float32)
        made.append(np.asfortranarray(array) if text.endswith("F") else array)
    return tuple(made)


def softmax(x: Any, axis: int = -1) -> Any:
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def norm_loss(x: Any, gain: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return np.tanh(centred / centred.std(-1, keepdims=True) * gain).sum()


def reused(x: Any, costly: Callable[[Any], Any]) -> Any:
    y = costly(x)
    return y - y.mean(0)


def attention(q: Any, k: Any, v: Any) -> Any:
    return softmax(q @ k.mT) @ v


CASES: dict[str, tuple[Callable[..., Any], str]] = {
    "reused exp": (lambda x: reused(x, np.exp), "4096x2048"),
    "reused exp, small": (lambda x: reused(x, np.exp), "128x256"),
    "reused sine": (lambda x: reused(x, lambda y: np.sin(np.exp(y)) ** y), "512x512"),
    "reused square": (lambda x: reused(x, np.square), "1024x1024"),
    "reused gather": (lambda x, i: reused(i, lambda j: x[j]), "100000 512x512<100000"),
    "reused outer": (lambda a, b: softmax(np.tanh(a[:, None] * b), 0), "1024 1024"),
    "costly broadcast": (lambda x, b: x * np.exp(b), "2048x256 256"),
    "cheap broadcast": (lambda x, b: x * (b + 1), "16x64 64"),
    "pad": (lambda x: np.pad(x, 1) * 2, "512x512"),
    "small pad": (lambda x: np.pad(x, 1) * 2, "30x30"),
    "roll": (lambda x: np.roll(x, 1, 0) + np.roll(x, 1, 1), "400x400"),
    "bincount": (lambda i: np.bincount(i, minlength=256), "500000<256"),
    "small bincount": (lambda i: np.bincount(i, minlength=16), "4000<16"),
    "wide bincount": (lambda i: np.bincount(i, minlength=50000), "200000<50000"),
    "variance": (np.var, "1000000"),
    "transposed sum": (np.add, "2048x2048 2048x2048F"),
    "small transposed sum": (np.add, "100x100 100x100F"),
    "transposed bytes": (lambda i: i.astype(np.uint8).T.copy() + 1, "2048x2048<9"),
    "transposed copy": (lambda x: x.transpose(0, 2, 1).copy(), "16x512x512"),
    "strided across": (lambda x, y: x[::2, ::2].T + y, "2048x2048 1024x1024"),
    "columns": (lambda x, i: x[:, i], "4096x1024F 256<1024"),
    "columns of rows": (lambda x, i: x[:, i] * 2, "4096x1024 256<1024"),
    "strided operand": (lambda x, b: x * b[::40], "1024x512 20480"),
    "channels": (lambda x, b: x * b, "512x512x3 3"),
    "row of taps": (lambda w, s: w * s[:, None], "512x512x9 512"),
    "pairs": (lambda x, s: x * s[:, None], "64x1000x5 1000"),
    "short rows": (lambda x: x.sum(1), "200000x5"),
    "short maxima": (lambda x: x.max(1), "50000x24"),
    "few columns": (lambda x: x.sum(0), "300000x3"),
    "wide columns": (lambda x: x.sum(0), "64x100000"),
    "outer and inner": (lambda x: x.sum((0, 2)), "256x256x20"),
    "few outer and inner": (lambda x: x.sum((0, 2)), "4x8000x20"),
    "small outer and inner": (lambda x: x.sum((0, 2)), "20x16x9"),
    "batch of channels": (lambda x: x.sum((0, 2)), "8x64x32768"),
    "running totals": (lambda x: x.cumsum(0), "512x8192"),
    "long running total": (np.cumsum, "4000000"),
    "running totals of a few rows": (lambda x: x.cumsum(1), "40x100000"),
    "math under a sparse mask": (lambda x: np.exp(x[x > 0.999]).sum(), "1000000"),
    "large map": (lambda x, y: x * y + 1, "16000000 16000000"),
    "large rows": (lambda x: x[:, :200] + 1, "80000x256"),
    "many streams": (lambda x: sum(x[k] for k in range(12)), "12x1500000"),
    "small map": (np.tanh, "6000"),
    "softmax down": (lambda x: softmax(x, 0), "512x8192"),
    "long softmax": (softmax, "32x100000"),
    "gradient of a norm": (wp.grad(norm_loss, argnums=(0, 1)), "4096x768 768"),
    "gradient of a small norm": (wp.grad(norm_loss, argnums=(0, 1)), "128x256 256"),
    "matrix and vector": (np.matmul, "2048x4096 4096"),
    "small matrix and vector": (np.matmul, "100x100 100"),
    "vector and matrix": (np.matmul, "4096 4096x2048"),
    "narrow matrix and vector": (np.matmul, "100000x4 4"),
    "few rows": (np.matmul, "4x2048 2048x2048"),
    "some rows": (np.matmul, "32x1024 1024x1024"),
    "ragged layer": (lambda x, w: x @ w.T, "20x384 1536x384"),
    "few columns of a product": (np.matmul, "20000x256 256x8"),
    "deep product": (np.matmul, "32x100000 100000x32"),
    "middling deep product": (np.matmul, "128x8192 8192x128"),
    "transposed factors": (np.matmul, "512x512F 512x512F"),
    "middling product": (np.matmul, "96x96 96x96"),
    "batch of products": (np.matmul, "256x32x32 256x32x32"),
    "Gram matrix": (lambda x: x.T @ x, "2048x512"),
    "small Gram matrix": (lambda x: x.T @ x, "512x64"),
    "shallow Gram matrix": (lambda x: x.T @ x, "8x1024"),
    "attention": (attention, "48x256x64 48x256x64 48x256x64"),
    "long attention": (attention, "4x2048x64 4x2048x64 4x2048x64"),
    "deep attention": (attention, "2x1024x256 2x1024x256 2x1024x256"),
    "gradient of attention": (
        wp.grad(lambda q, k, v: (attention(q, k, v) ** 2).sum(), argnums=(0, 1, 2)),
        "2x2048x128 2x2048x128 2x2048x128",
    ),
    "thin layers": (lambda x, a, b: np.tanh(x @ a) @ b, "50000x16 16x64 64x8"),
    "small convolution": (nn.conv2d, "1x2x10x10 2x2x3x3"),
    "middling convolution": (nn.conv2d, "1x64x58x58 64x64x3x3"),
    "strided convolution": (lambda x, w: nn.conv2d(x, w, stride=2), "4x32x56x56 64x32x3x3"),
}
