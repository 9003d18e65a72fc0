"""Functions of a vector and a trip count. Each has a loop that is taped if it is long."""

import copy
import dataclasses
import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

import weavepy as wp

PROGRAMS = []
MATRIX = np.random.default_rng(0).normal(size=(4, 4)) / 3
START = np.array([0.3, -0.7, 1.1, 0.5])


def program(function):
    PROGRAMS.append(function)
    return function


@program
def recurrence(x, n):
    y = np.zeros(n)
    for i in range(1, n):
        y[i] = x[0] * y[i - 1] + x[i % 4]
    return np.sum(y**2)


@program
def stencil_with_swapped_buffers(x, n):
    old, new = np.outer(x, x), np.zeros((4, 4), order="F")
    for _ in range(n):
        new[1:-1, 1:] = old[1:-1, 1:] + 0.1 * np.sin(old[2:, 1:] * old[:-2, :-1])
        new[0] = x[1]
        old, new = new, old
    return old.sum()


def lorenz(state, p):
    a, b, c = state
    return np.array([p[0] * (b - a), a * (p[1] - c) - b, a * b - p[2] * c])


@program
def midpoint_rule(x, n):
    state = np.ones(3)
    for _ in range(n):
        state = state + 0.01 * lorenz(state + 0.005 * lorenz(state, x), x)
    return state @ state


@program
def newton(x, n):
    root = 1.0 + x[2]
    while abs(root * root - x[2]) > 1e-13:
        root = (root + x[2] / root) / 2
    return root * n


@program
def branches_and_exits(x, n):
    total = 0.0
    for i in range(n):
        if x[i % 4] < 0:
            continue
        total += math.sin(total) * 0.1 + float(x[i % 4])
        if total > 12:
            break
    for value in x:
        if value > 1:
            return total * value
    return total


@program
def updates_through_views(x, n):
    a = np.ones((2, 4))
    row, turned = a[0], a.T
    for _ in range(n):
        row *= np.cos(a[1] * x)
        turned[::-1, 1] += 0.1 * row
        a[1, 2] -= 0.01 * a[0, 0] ** 2
        row[1:] = row[:-1]
        row[0] = 1
    return np.sum(a * a)


@program
def repeated_indices(x, n):
    y, index = x.copy(), np.array([0, 0, 2])
    for _ in range(n):
        y[index] = np.sin(y[[1, 2, 3]]) + x[index]
        np.add.at(y, index, 0.1 * x[:3])
        y[y > 1.5] *= 0.5
        index += 1
        index %= 4
    return y.prod()


@program
def triangular(x, n):
    y, low = np.zeros(n), np.tril(np.cos(np.arange(n * n).reshape(n, n))) / n
    for i in range(n):
        y[i] = x[i % 4] - low[i, :i] @ y[:i]
    return y @ y


class Spring:
    def __init__(self, k):
        self.k, self.state = k * 2, {"q": 1.0, "p": 0.0}

    @property
    def force(self):
        return -self.k * self.state["q"]

    def __call__(self, dt):
        self.state["p"] += dt * self.force
        self.state["q"] += dt * self.state["p"]
        self.k *= 0.99


@program
def methods(x, n):
    spring = Spring(x[0])
    for _ in range(n):
        spring(x[3] / 10)
    return spring.state["q"]


@dataclasses.dataclass
class Pair:
    a: float
    b: float

    def __add__(self, other):
        return Pair(self.a + other.a, self.b + other.b)

    def __rmul__(self, scale):
        return Pair(scale * self.a, scale * self.b)

    def sum(self):
        return self.a + self.b


class Named(NamedTuple):
    pair: Pair
    rate: float


@program
def operators_of_a_class(x, n):
    named = Named(Pair(x[0], x[1]), x[2])
    for _ in range(n):
        pair, _ = named
        named = named._replace(pair=pair + 0.02 * Pair(named.rate * pair.b, -pair.a))
    return named.pair.sum()


@program
def closures_and_generators(x, n):
    rate, count = x[0], 0.0

    def step(y, scale=x[1] * 2):
        nonlocal count
        count += y
        return np.tanh(rate * y + scale)

    def states(y):
        for _ in range(n):
            yield (y := step(y))

    last = 0.0
    for _ in range(n):
        last = step(last)
    squares = sum(y * y for y in states(last))
    return squares + count + functools.reduce(lambda a, b: a * b, map(step, x))


@program
def lists(x, n):
    rows, numbers = [x], []
    for i in range(n):
        rows.append(np.tanh(MATRIX @ rows[-1] + x))
        numbers += [max(rows[i][0], rows[i][1]), rows[i].item(2), 1.0]
    for i, (a, (b, *rest)) in enumerate(zip(x, rows, strict=False)):
        numbers.append(i * a * b * rest[-1])
    numbers.extend(a * b for a, b in itertools.pairwise(reversed(x)))
    joined = np.stack(rows, axis=1) * np.arange(n + 1)
    return joined.mean() + np.mean(numbers) + np.concatenate(rows)[5] + min(x.tolist())


@program
def outputs_and_scratch(x, n):
    y, scratch = copy.deepcopy(x), np.empty(4)
    for i in range(n):
        scratch.fill(i / n)
        y = y * np.cos(scratch) + 0.1
        np.multiply(y, x, out=scratch)
        np.clip(scratch, -0.4, 0.4, scratch)
        np.copyto(y, y + 0.1 * scratch, where=x > 0)
    return np.linalg.norm(y)


@program
def broadcasts_and_windows(x, n):
    y = x
    for _ in range(n):
        windows = np.lib.stride_tricks.sliding_window_view(np.append(y, x[0]), 2)
        spread = np.broadcast_to(y[1], (4,)) * np.broadcast_to(y, (3, 4))
        left, right = np.split(y, 2)
        y = np.sin(windows @ right + spread.mean(axis=0) + left[0]) / 2
    return y.sum()


@program
def complex_rotation(x, n):
    z = x[:2] + 1j * x[2:]
    for _ in range(n):
        z = z * np.exp(0.1j * abs(z))
        z.imag += 0.01 * z.real
    return z[0].real * z[1].imag


@program
def network(x, n):
    h = np.zeros(4)
    with np.errstate(all="ignore"):
        for _ in range(n):
            h = wp.nn.softmax(MATRIX @ h + x) + wp.nn.relu(x * h) / 4
    return h[0]


def potential(q):
    return np.sum(q**4)


@program
def gradient_in_the_loop(x, n):
    q, p = x, np.zeros(4)
    for _ in range(n):
        p = p - 0.02 * wp.grad(potential)(q)
        q = q + 0.02 * p
    return q @ p


@program
def python_lines_beside_the_gradient(x, n):
    rng, y, noise = np.random.default_rng(1), x, np.empty(4)
    for _ in range(n):
        rng.standard_normal(out=noise)
        shift = np.linalg.solve(MATRIX + np.eye(4), rng.normal(size=4))
        y = np.tanh(y[np.argsort(y)] * noise + shift + x)
        assert np.median(y) < 1, f"{y}"
    return y @ x
