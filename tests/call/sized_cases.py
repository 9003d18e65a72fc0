"""Code that must serve every size with one trace, one snippet a line.

`x` and `y` have n elements, `a` is n by 6, `b` is 5 by n, `s` is n by n, `c` is 2 by 3 by n by n + 3,
`ids` has n numbers below 5, and `k` is an int below n. `w`, `v`, `f` and `t` never change their shapes.
"""
# ruff: noqa: E501

import math
import re

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from support.agreement import define

import weavepy as wp

_SHAPES = {
    "x": lambda n: (n,),
    "y": lambda n: (n,),
    "a": lambda n: (n, 6),
    "b": lambda n: (5, n),
    "s": lambda n: (n, n),
    "c": lambda n: (2, 3, n, n + 3),
    "w": lambda n: (6, 20),
    "v": lambda n: (6,),
    "f": lambda n: (4, 3, 3, 3),
    "t": lambda n: (500, 6),
}
NAMES = [*_SHAPES, "ids", "k"]


def build(source):
    """The function for a snippet, and a function from n to its arguments."""
    names = [
        name
        for name in NAMES
        if re.search(rf"(?<![\w.'])(?<!lambda )\b{name}\b(?!'|=[^=])", source)
    ]
    helpers = {"wp": wp, "nn": wp.nn, "math": math, "windows": sliding_window_view}

    def arguments(n, dtype=np.float32):
        rng = np.random.default_rng(n)
        made = {
            name: rng.standard_normal(_SHAPES[name](n)).astype(dtype)
            for name in names
            if name in _SHAPES
        }
        made |= {"ids": rng.integers(0, 5, n), "k": n // 3}
        return [made[name] for name in names]

    return define(source, names, **helpers), arguments


def _lines(text):
    return [line for line in text.splitlines() if line]


NUMPY = _lines("""
x * y + 1, (x - x.mean()) / x.std(ddof=1), x.sum() / len(x), x.var() / x.size
x[1:-1] - x[2:], x[::2], x[::-1], x[-3:], x[len(x) // 2:], x[0] + x[-1]
x[k:k + 3], x[k], x[:k].sum(), x[k:].max(), x * k, x[-k:]
a.reshape(-1, 3), a.reshape(len(a), 2, 3).sum(1), a.ravel(), b.T.reshape(-1), x.reshape(-1, 1)
np.arange(len(x)) * x, np.arange(k, k + len(x)), np.linspace(0, 1, len(x)), np.arange(len(x)) / len(x)
np.zeros(x.shape) + x, np.ones((len(x), 2)), np.full(len(x), len(x)), np.eye(len(x)), np.tri(len(x)) * s
np.concatenate([x, y, x[:2]]), np.stack([x, y], 1), np.vstack([b, x]), np.append(x, 1), np.column_stack([x, a])
np.pad(x, 2), np.pad(a, ((1, k), (0, 0)), 'edge'), np.roll(x, 1), np.roll(x, k), np.tile(x, 2), np.repeat(x, 3)
windows(x, 4).mean(1), np.convolve(x, v, 'same'), np.diff(x), np.gradient(x), np.cumsum(x), np.trapezoid(x)
np.flip(b, 1), np.moveaxis(c, 2, 0).sum(-1), s.T, np.diagonal(s), np.trace(s), np.triu(s), np.split(a, 2, 1)
np.delete(x, k), np.delete(a, -1, 0), np.insert(x, 0, 1), np.insert(a, k, v, 0), np.insert(x, len(x), y)
np.array_split(x, 3), np.squeeze(x[None]), np.expand_dims(x, 0), np.broadcast_to(x, (2, len(x))), np.shape(x), np.size(a)
x.argmax(), a.argmin(0), b.argmax(1), np.where(x > 0, x, y), x[x > 0].mean(), np.clip(ids, 0, len(x) - 1)
x[ids], t[:len(x)] + a, t[np.arange(len(x))], a[np.arange(len(a)), ids], np.bincount(ids, x, 5), np.take_along_axis(a, ids[:, None], 1)
t[np.minimum(np.arange(len(x)) * 0.7, 9).astype(np.int64)], nn.embedding(np.abs(np.arange(len(x))[:, None] - np.arange(len(x))) % 7, t)
x / math.sqrt(len(x)), x / np.sqrt(len(x)), x * len(x)**-0.5, x * float(len(x)), x / np.prod(a.shape), x * np.float32(len(x))
-0.5 * len(x) * np.log(2 * np.pi) + x, x * math.log(len(x)), x[:int(0.8 * len(x))], x[:min(len(x), 2 * k)], x * 0.9**k
len(x), x.shape, a.shape[0] * 2, len(x) / 2, np.sqrt(len(x)), k + 1, {'n': x.size}
np.exp(-(x[:, None] - y)**2).sum(1), abs(x[:, None] - y).min(0), np.outer(x, y).mean(), np.linalg.norm(a[:, None] - a, axis=-1)
a @ w, a.T @ a, b @ a, s @ s, x @ y, s @ x, a @ a.T, np.einsum('ij,ik->jk', a, b.T), np.cov(b)
a.sum(0), a.mean(1), b.sum(0), b.max(1), c.sum((0, 2)), s.std(0), np.average(x, weights=y * y), np.nanmean(a, 0)
x[1:-1] = x[2:] + x[:-2]; x[0] = x[-1] = 0; y[::2] += 1; a[:, 0] = a[:, 1]; a[k] = v; x
s[1:-1, 1:-1] = s[2:, 1:-1] + s[1:-1, :-2]; s[0] = 0; s[:, -1] = 1; np.add.at(a, ids, 1); s
z = np.empty_like(x); z[0] = 0; z[1:] = x[:-1]; z * 2
""")

GRADIENTS = _lines("""
wp.grad(lambda x: np.mean(x[1:] * x[:-1]) + x.std() + x[::2].sum() + x[k:k + 3].sum())(x)
wp.grad(lambda w: np.mean(np.tanh(a @ w)**2))(w), wp.grad(lambda a: np.tanh(a @ w).sum())(a)
wp.grad(lambda x: (windows(x, 3)**2).sum() + np.concatenate([x, y]).max() + np.cumsum(x).mean())(x)
wp.grad(lambda a: (a.reshape(-1, 3)**2).mean() + a[ids].sum() + np.pad(a, 1).var() + np.linalg.norm(a))(a)
wp.grad(lambda x: np.exp(-(x[:, None] - y)**2).sum() + np.convolve(x, v).sum() + x[x > 0].sum())(x)
wp.grad(lambda a: nn.cross_entropy(nn.layer_norm(a, 6, v, v), ids))(a)
wp.grad(lambda a: nn.scaled_dot_product_attention(a, a, a, is_causal=True).sum())(a)
wp.grad(lambda f: (nn.conv2d(c, f, padding=1)**2).mean())(f), wp.grad(lambda c: (nn.conv2d(c, f)**2).mean())(c)
wp.grad(lambda t: (nn.embedding(ids, t) * a).sum())(t), wp.grad(lambda c: (nn.avg_pool2d(c, 3, 1)**2).sum())(c)
""")

LAYERS = _lines("""
nn.softmax(b, -1), nn.log_softmax(a, 0), nn.layer_norm(a, 6, v, v), nn.rms_norm(b, b.shape[1]), nn.gelu(nn.linear(a, w.T))
nn.scaled_dot_product_attention(c, c, c, is_causal=True), nn.dropout(a, seed=k), nn.cross_entropy(a, ids)
nn.conv2d(c, f, padding=1), nn.conv2d(c, f, stride=2), nn.max_pool2d(c, 2), nn.avg_pool2d(c, 3, 1)
nn.batch_norm(c, None, None, v[:3], v[3:], True), nn.mse_loss(x, y), nn.cross_entropy(s, ids), nn.sigmoid_cross_entropy(x, y)
wp.grad(lambda c: (nn.max_pool2d(c, 3, 2, 1)**2).sum())(c)
nn.conv1d(c[:, :, 0], f[:, :, 0]), nn.conv_transpose2d(c, f[:3], stride=2), nn.group_norm(c, 3), nn.adaptive_avg_pool2d(c, 1), nn.topk(a, 2)[0]
nn.interpolate(c, scale_factor=2), nn.interpolate(c, (7, 9), mode='bilinear'), nn.adaptive_max_pool1d(b, 1), nn.clip_grad_norm_([x, a], 1.0)
""")

CASES = [*NUMPY, *GRADIENTS, *LAYERS]
