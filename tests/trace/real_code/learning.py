import math
from dataclasses import dataclass

import numpy as np
import scipy.special as sp
from scipy.special import expit, logsumexp

from real_code.inputs import case

EPS = np.finfo(np.float32).eps


@dataclass
class Settings:
    rate: float = 1e-3
    betas: tuple = (0.9, 0.999)


def softmax(x, axis=-1):
    e = np.exp(x - np.max(x, axis=axis, keepdims=True))
    e /= e.sum(axis=axis, keepdims=True)
    return e


@case("f4[r, 16]", "<16[r]", precision="f4")
def cross_entropy_and_gradient(scores, labels):
    count = scores.shape[0]
    p = softmax(scores)
    loss = -np.log(p[np.arange(count), labels] + EPS).mean()
    p[range(count), labels] -= 1
    return loss.item(), p / count


@case("f8[n]")
def stable_sigmoid(x):
    x = np.asarray(x, dtype=np.float64)
    out = np.empty_like(x)
    positive = x >= 0
    out[positive] = 1 / (1 + np.exp(-x[positive]))
    e = np.exp(x[~positive])
    out[~positive] = e / (1 + e)
    return out


@case("f4[n]")
def activations(x):
    gelu = 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * np.power(x, 3))))
    return gelu, np.where(x > 0, x, np.expm1(x)), x * expit(x), np.logaddexp(0, x)


@case("f4[n]", "f4[n]")
def relu_backward(upstream, x):
    grad = np.array(upstream, copy=True)
    grad[x <= 0] = 0
    return grad


@case({"w": "f4[n]", "b": "f4[16]"}, {"w": "f4[n]", "b": "f4[16]"}, 0.1, 1.0)
def clipped_descent(params, grads, rate, limit):
    total = math.sqrt(sum(float(np.sum(g**2)) for g in grads.values()))
    scale = min(1.0, limit / (total + 1e-6))
    for name in params:
        params[name] -= rate * scale * grads[name]
    return total


@case("f4[n]", "f4[n]", "f4[n]", "unit[n]", 3, Settings())
def adam(w, g, m, v, step, settings):
    b1, b2 = settings.betas
    m *= b1
    m += (1 - b1) * g
    v[:] = b2 * v + (1 - b2) * np.square(g)
    w -= settings.rate * (m / (1 - b1**step)) / (np.sqrt(v / (1 - b2**step)) + 1e-8)


@case("f4[r, 16]", "f4[r, 16]", "f4[16]")
def batch_norm_backward(x, upstream, gamma):
    n = float(len(x))
    inverse = 1.0 / np.sqrt(x.var(axis=0) + 1e-5)
    normed = (x - x.mean(axis=0)) * inverse
    d = upstream * gamma
    dx = inverse / n * (n * d - d.sum(0) - normed * np.sum(d * normed, axis=0))
    return dx, (upstream * normed).sum(0), upstream.sum(0)


@case("f4[m, m]", "f4[m]")
def rms_norm(x, weight):
    return weight * x * (np.mean(x**2, -1, keepdims=True) + 1e-6) ** -0.5


@case("f4[m, 16]", "f4[m, 16]", "f4[m, 16]")
def causal_attention(q, k, v):
    mask = (1 - np.tri(q.shape[0], dtype=q.dtype)) * -1e10
    heads = zip(*(np.split(x, 2, axis=-1) for x in (q, k, v)), strict=True)
    return np.hstack([softmax(q @ k.T / q.shape[-1] ** 0.5 + mask) @ v for q, k, v in heads])


@case("f4[r, 16]")
def add_positions(x):
    length, width = x.shape
    angles = np.arange(length)[:, np.newaxis] * np.exp(np.arange(0, width, 2) * -(9.2 / width))
    table = np.zeros((length, width))
    table[:, 0::2] = np.sin(angles)
    table[:, 1::2] = np.cos(angles)
    return x + table.astype(x.dtype)


@case("f4[r, 16]", "f4[r, 8]", "f4[24, 32]", "f4[32]", "f4[r, 8]")
def lstm_cell(x, h, weights, bias, cell):
    i, f, o, g = np.split(np.concatenate((x, h), axis=1).dot(weights) + bias, 4, axis=1)
    cell = expit(f) * cell + expit(i) * np.tanh(g)
    return expit(o) * np.tanh(cell), cell


@case("f8[r, 16]", "bool[r]", "f8[16]", 0.1)
def logistic_regression(x, y, w, penalty):
    p = np.clip(1 / (1 + np.exp(-x.dot(w))), 1e-7, 1 - 1e-7)
    loss = -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)) + penalty / 2 * w.T.dot(w)
    return loss, x.T @ (p - y) / y.size + penalty * w


@case("f8[r, 10]", "<10[r]")
def hinge_loss(scores, y):
    rows = np.arange(len(y))
    margins = np.maximum(0, scores - scores[rows, y].reshape(-1, 1) + 1)
    margins[rows, y] = 0
    active = (margins > 0).astype(float)
    active[rows, y] = -active.sum(axis=1)
    return margins.sum() / len(y), active


@case("f4[n]", "f4[n]", 1.0)
def huber(prediction, target, delta):
    error = abs(prediction - target)
    return np.where(error <= delta, 0.5 * error**2, delta * (error - 0.5 * delta)).mean()


@case("f8[r, 4]", "f8[5, 4]")
def k_means_step(points, centres):
    labels = np.argmin(((points[:, None, :] - centres[None]) ** 2).sum(-1), axis=1)
    return labels, np.array([points[labels == k].mean(axis=0) for k in range(len(centres))])


@case("f8[r, 4]", "f8[5, 4]", "positive[5, 4]", "positive[5]")
def mixture_responsibilities(x, means, variances, weights):
    log_p = np.empty((len(x), len(weights)))
    for k, (mean, variance) in enumerate(zip(means, variances, strict=True)):
        log_p[:, k] = -0.5 * np.sum((x - mean) ** 2 / variance + np.log(2 * np.pi * variance), 1)
    log_p += np.log(weights)
    total = logsumexp(log_p, axis=1, keepdims=True)
    return np.exp(log_p - total), total.mean()


@case("f8[m, 8]", "f8[m, 8]", 0.1)
def rbf_kernel(a, b, gamma):
    d2 = -2 * np.dot(a, b.T)
    d2 += np.sum(a**2, axis=1)[:, None]
    d2 += np.sum(b**2, axis=1)
    np.maximum(d2, 0, out=d2)
    d2 *= -gamma
    return np.exp(d2, d2)


@case("<10[r]", 10, 0.1)
def smoothed_one_hot(labels, classes, smoothing):
    hot = np.zeros((labels.size, classes), dtype=np.float32)
    hot[np.arange(labels.size), labels] = 1.0
    return hot * (1 - smoothing) + np.eye(classes)[labels] * smoothing / classes


@case("f4[100, 16]", "<100[r]", "f4[r, 16]", 0.1)
def embedding_update(table, tokens, upstream, rate):
    looked_up = table[tokens]
    np.subtract.at(table, tokens, rate * upstream)
    return looked_up


@case("f4[r, 16]", "f4[r, 16]", 2.0)
def distillation(student, teacher, temperature):
    p = sp.softmax(teacher / temperature, axis=1)
    cross = -(p * sp.log_softmax(student / temperature, axis=1)).sum(1)
    return cross + sp.xlogy(p, p).sum(1), sp.entr(p).sum(1), sp.rel_entr(p, p[::-1]).sum(1)


@case("f4[m, m]")
def quantise(w):
    scale = np.abs(w).max(axis=1, keepdims=True) / 127
    return np.clip(np.round(w / scale), -128, 127).astype(np.int8), scale.astype(np.float16)


@case("f4[10, r]", "f4[10, r]", "bool[10, r]", 0.99)
def advantages(rewards, values, done, discount):
    out, running = np.zeros_like(rewards), 0
    for t in reversed(range(len(rewards) - 1)):
        alive = 1.0 - done[t]
        delta = rewards[t] + discount * values[t + 1] * alive - values[t]
        out[t] = running = delta + discount * 0.95 * alive * running
    return (out - out.mean()) / (out.std() + 1e-8)


@case("f8[8, c]", "f8[c, c]")
def viterbi(emissions, transitions):
    score, pointers = emissions[0], []
    for emission in emissions[1:]:
        options = score[:, None] + transitions
        pointers.append(options.argmax(0))
        score = options.max(0) + emission
    path = [int(score.argmax())]
    for back in reversed(pointers):
        path.append(int(back[path[-1]]))
    return path[::-1]


@case("f4[2, 3, c, c]", 3)
def im2col(x, k):
    n, channels, h, w = x.shape
    x = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "constant")
    columns = np.zeros((n, channels, k, k, h, w), dtype=x.dtype)
    for i in range(k):
        for j in range(k):
            columns[:, :, i, j, :, :] = x[:, :, i : i + h, j : j + w]
    return columns.transpose(0, 4, 5, 1, 2, 3).reshape(n * h * w, -1)
