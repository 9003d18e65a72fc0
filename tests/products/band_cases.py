"""Work on wide products, as people write it. Each takes q, k and v of (2, 3, length, 4)."""

import numpy as np

from weavepy import nn


def softmax(s, axis=-1):
    e = np.exp(s - s.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def scores(q, k):
    return q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]).astype(q.dtype)


def lengths(q, k):
    return q.shape[-2], k.shape[-2]


def where_tril(q, k, v):
    mask = np.tril(np.ones(lengths(q, k), bool))
    return softmax(np.where(mask, scores(q, k), -np.inf)) @ v


def added_triu(q, k, v):
    return softmax(scores(q, k) + np.triu(np.full(lengths(q, k), -np.inf, q.dtype), 1)) @ v


def added_large_number(q, k, v):
    return softmax(scores(q, k) + (1 - np.tri(*lengths(q, k), dtype=q.dtype)) * -1e10) @ v


def compared_with_zero(q, k, v):
    return softmax(np.where(np.tril(np.ones(lengths(q, k))) == 0, -1e9, scores(q, k))) @ v


def after_a_cache(q, k, v):
    rows, columns = lengths(q, k)
    mask = np.arange(rows)[:, None] + (columns - rows) >= np.arange(columns)
    return softmax(np.where(mask, scores(q, k), -1e9)) @ v


def padded_window(q, k, v):
    i, j = np.arange(q.shape[-2])[:, None], np.arange(k.shape[-2])
    is_token = (k[:, :1, None, :, 0] > -1) | (j == 0)
    return softmax(np.where((j <= i) & (j > i - 500) & is_token, scores(q, k), -np.inf)) @ v


def linear_bias(q, k, v):
    gap = np.arange(k.shape[-2]) - np.arange(q.shape[-2])[:, None]
    bias = gap.astype(q.dtype) * np.abs(q[:, :, :1, :1]) / 8
    return softmax(np.where(gap > 0, -np.inf, 5 * np.tanh(scores(q, k)) + bias)) @ v


def no_softmax(q, k, v):
    return np.tril(scores(q, k)) @ v


def keys_first(q, k, v):
    mask = np.arange(k.shape[-2])[:, None] <= np.arange(q.shape[-2])
    weights = softmax(np.where(mask, scores(k, q), -np.inf), -2)
    return np.einsum("bhkq,bhkd->bqhd", weights, v)


def merged_heads(q, k, v):
    def merged(x):
        return x.reshape(-1, *x.shape[2:])

    s = scores(merged(q), merged(k)).reshape(*q.shape[:2], *lengths(q, k))
    s = s + np.minimum(k[:, :1, None, :, 0], 0)
    return merged(softmax(np.where(np.tri(*lengths(q, k), dtype=bool), s, -np.inf))) @ merged(v)


def layer(q, k, v):
    return nn.scaled_dot_product_attention(q, k, v, is_causal=True)


def layer_with_dropout(q, k, v):
    return nn.scaled_dot_product_attention(q, k, v, None, 0.25, True, seed=3)


def grouped_queries(q, k, v):
    return nn.scaled_dot_product_attention(q, k[:, :1], v[:, :1], is_causal=True, enable_gqa=True)


def cross(q, k, v):
    return softmax(scores(q, k)) @ v


def shared_keys(q, k, v):
    return softmax(q @ k[0, 0].T) @ v[0, 0]


def later_keys_only(q, k, v):
    return np.triu(scores(q, k)) @ v


def zeros_before_softmax(q, k, v):
    return softmax(np.tril(scores(q, k))) @ v


def kernel_regression(q, k, v):
    x, y = q[0, 0], k[0, 0]
    weights = np.exp(-((x * x).sum(1)[:, None] - 2 * x @ y.T + (y * y).sum(1)) / 4)
    return weights @ v[0, 0, :, 0] / weights.sum(1)


def contrastive(q, k, v):
    logits = q[0, 0] @ k[0, 0].T
    is_pair = np.arange(len(logits))[:, None] == np.arange(logits.shape[1])
    return sum(np.where(is_pair, np.log(softmax(logits, axis)), 0).sum() for axis in (0, 1))


def contrastive_by_diagonal(q, k, v):
    logits = q[0, 0] @ k[0, 0].T
    return nn.logsumexp(logits, 1).sum() - np.diagonal(logits).sum()


def contrastive_by_labels(q, k, v):
    logits = q[0, 0] @ k[0, 0].T
    return nn.cross_entropy(logits, np.arange(len(logits)) % logits.shape[1])


def picked_labels(q, k, v):
    weights = softmax(q[0, 0] @ k[0, 0].T)
    return np.log(weights[np.arange(len(weights)), (v[0, 0, : len(weights), 0] > 0) * -3]).sum()


def column_sums(q, k, v):
    return softmax(np.where(np.tri(*lengths(q, k), dtype=bool), scores(q, k), -np.inf)).sum((0, 2))


def nearest(q, k, v):
    return (scores(q, k) - (k * k).sum(-1)[..., None, :]).max(-1)


def nearest_index(q, k, v):
    return v[0, 0][scores(q, k).argmax(-1)]


TRIANGULAR = [
    where_tril,
    added_triu,
    added_large_number,
    compared_with_zero,
    after_a_cache,
    padded_window,
    linear_bias,
    no_softmax,
    keys_first,
    merged_heads,
    layer,
    layer_with_dropout,
    grouped_queries,
    column_sums,
]
FULL = [
    cross,
    shared_keys,
    later_keys_only,
    zeros_before_softmax,
    kernel_regression,
    contrastive,
    contrastive_by_diagonal,
    contrastive_by_labels,
    picked_labels,
    nearest,
    nearest_index,
]
