"""Seeded random graphs, with NumPy's value beside each node.

Values are small whole numbers, so every order of summation gives the same bits.
"""

import math
import random

import numpy as np

from weavepy.compiler import graph as g

EXTENTS = [1, 2, 2, 3, 3, 4, 5, 6, 8, 9, 12, 16, 17, 24, 32, 40, 64, 70, 130, 300, 1100]
DTYPES = ["float32", "float32", "float32", "float64", "int32", "int64"]
MAX_ELEMENTS = 60_000
MAX_MAGNITUDE = 50


class RandomGraph:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.dtype = np.dtype(self.random.choice(DTYPES))
        self.arrays, self.parameters = [], []
        self.pool = [self.parameter(self.shape())]
        makers = [self.map] * 4 + [self.reduce] * 2 + [self.normalise, self.transpose, self.slice]
        makers += [self.reshape, self.place, self.place, self.concatenate, self.broadcast]
        makers += [self.scan, self.gather, self.scatter, self.contract, self.window]
        for _ in range(self.random.randint(1, 9)):
            node, value = self.random.choice(makers)(*self.pick())
            assert node.shape == value.shape
            if np.abs(value).max() > MAX_MAGNITUDE:
                node = g.elementwise("remainder", node, g.constant(7, self.dtype))
                value = value % 7
            self.pool.append((node, np.asarray(value, self.dtype)))
        outputs = [self.pool[-1], *(self.pick() for _ in range(self.random.randint(0, 2)))]
        updates = self.updates()
        self.graph = g.Graph([n for n, _ in outputs], {slot: n for slot, (n, _) in updates.items()})
        self.outputs = [value for _, value in outputs]
        self.finals = [updates.get(slot, pair)[1] for slot, pair in enumerate(self.parameters)]

    def shape(self):
        while True:
            shape = tuple(self.random.choices(EXTENTS, k=self.random.choice([1, 2, 2, 3, 3, 4])))
            if math.prod(shape) <= MAX_ELEMENTS:
                return shape

    def parameter(self, shape):
        value = self.numbers.integers(-4, 5, shape).astype(self.dtype)
        order = list(range(len(shape)))
        steps = [1] * len(shape)
        if self.random.random() < 0.3:
            self.random.shuffle(order)
        if self.random.random() < 0.25:
            steps = self.random.choices([1, 1, -1, 2, -3], k=len(shape))
        block = np.zeros([shape[axis] * abs(steps[axis]) for axis in order], self.dtype)
        array = block.transpose(np.argsort(order))[(*(slice(None, None, s) for s in steps), ...)]
        array[...] = value
        self.arrays.append(array)
        self.parameters.append((g.parameter(len(self.arrays) - 1, shape, self.dtype), value))
        return self.parameters[-1]

    def pick(self):
        return self.pool[-1] if self.random.random() < 0.6 else self.random.choice(self.pool)

    def like(self, shape):
        """Something of this shape: made before, a broadcast, or new."""
        made = [pair for pair in self.pool if pair[0].shape == shape]
        if made and self.random.random() < 0.6:
            return self.random.choice(made)
        roomy = [
            p
            for p in self.pool
            if p[0].ndim == len(shape) and all(map(int.__le__, shape, p[0].shape))
        ]
        if roomy and self.random.random() < 0.5:
            node, value = self.random.choice(roomy)
            starts = [self.random.randint(0, n - m) for n, m in zip(node.shape, shape, strict=True)]
            key = tuple(slice(a, a + n) for a, n in zip(starts, shape, strict=True))
            return g.strided_slice(node, starts, shape), value[key]
        node, value = self.parameter(tuple(1 if self.random.random() < 0.25 else n for n in shape))
        return g.broadcast_to(node, shape), np.broadcast_to(value, shape)

    def updates(self):
        chosen = {}
        for slot, (node, value) in enumerate(list(self.parameters)):
            if self.random.random() < 0.25:
                maker = self.random.choice([self.map, self.place, self.scatter, None])
                chosen[slot] = maker(node, value) if maker else self.like(node.shape)
        return chosen

    def axes(self, node):
        return tuple(axis for axis in range(node.ndim) if self.random.random() < 0.5)

    def box(self, shape):
        key = []
        for n in shape:
            start, stop = sorted(self.random.sample(range(n + 1), 2))
            step = self.random.choice([1, 1, 1, 1, -1, 2, 3])
            whole = self.random.random() < 0.4
            key.append((range(n) if whole else range(start, stop))[::step])
        return key

    def map(self, node, value):
        other, other_value = self.like(node.shape)
        name = self.random.choice(["add", "subtract", "multiply", "maximum", "where", "iota"])
        if name == "where":
            less = g.elementwise("less", node, other, dtype=bool)
            result = g.elementwise("where", less, other, g.constant(3, self.dtype))
            return result, np.where(value < other_value, other_value, 3)
        if name == "iota":
            counter = g.cast(g.iota(node.shape[-1]), self.dtype)
            return g.elementwise("add", node, counter), value + np.arange(node.shape[-1])
        return g.elementwise(name, node, other), getattr(np, name)(value, other_value)

    def reduce(self, node, value):
        name, axes = self.random.choice(["add", "add", "minimum", "maximum"]), self.axes(node)
        return g.reduce(name, node, axes), getattr(np, name).reduce(value, axes, keepdims=True)

    def normalise(self, node, value):
        total, total_value = self.reduce(node, value)
        return g.elementwise("subtract", node, total), value - total_value

    def scan(self, node, value):
        name, axis = self.random.choice(["add", "maximum"]), self.random.randrange(node.ndim)
        return g.scan(name, node, axis), getattr(np, name).accumulate(value, axis)

    def transpose(self, node, value):
        order = self.random.sample(range(node.ndim), node.ndim)
        return g.transpose(node, order), value.transpose(order)

    def slice(self, node, value):
        key = self.box(node.shape)
        starts, steps = [r.start for r in key], [r.step for r in key]
        return g.strided_slice(node, starts, tuple(map(len, key)), steps), value[np.ix_(*key)]

    def reshape(self, node, value):
        shape, left = [], node.size
        for _ in range(self.random.randint(0, 2)):
            shape.append(
                self.random.choice([n for n in range(1, min(left, 400) + 1) if left % n == 0])
            )
            left //= shape[-1]
        shape.insert(self.random.randint(0, len(shape)), left)
        return g.reshape(node, shape), value.reshape(shape)

    def broadcast(self, node, value):
        axis = self.random.randint(0, node.ndim)
        count = self.random.choice([n for n in EXTENTS if n == 1 or n * node.size <= MAX_ELEMENTS])
        shape = (*node.shape[:axis], count, *node.shape[axis:])
        expanded = np.expand_dims(value, axis)
        return g.broadcast_to(g.expand_dims(node, [axis]), shape), np.broadcast_to(expanded, shape)

    def window(self, node, value):
        length = self.random.randint(1, min(node.shape[-1], 3))
        windows = np.lib.stride_tricks.sliding_window_view(value, length, axis=-1)
        moves = np.eye(node.ndim, dtype=int).tolist()
        return g.view(node, windows.shape, [0] * node.ndim, [*moves, moves[-1]]), windows

    def place(self, node, value):
        key = self.box(node.shape)
        part, part_value = self.like(tuple(map(len, key)))
        result = value.copy()
        result[np.ix_(*key)] = part_value
        return g.place(node, part, [r.start for r in key], [r.step for r in key]), result

    def concatenate(self, node, value):
        axis = self.random.randrange(node.ndim)
        shape = (
            *node.shape[:axis],
            self.random.randint(1, node.shape[axis]),
            *node.shape[axis + 1 :],
        )
        other, other_value = self.like(shape)
        return g.concatenate([other, node], axis), np.concatenate([other_value, value], axis)

    def indices(self, node):
        count = self.random.randint(1, min(node.ndim, 2))
        rest = math.prod(node.shape[count:])
        shape = (self.random.choice([n for n in EXTENTS if n == 1 or n * rest <= MAX_ELEMENTS]),)
        values = [self.numbers.integers(0, n, shape) for n in node.shape[:count]]
        nodes = [g.literal(value) for value in values]
        if shape[0] <= node.shape[0] and self.random.random() < 0.3:
            nodes[0], values[0] = g.iota(shape[0]), np.arange(shape[0])
        return nodes, tuple(values)

    def gather(self, node, value):
        nodes, key = self.indices(node)
        return g.gather(node, nodes), value[key]

    def scatter(self, node, value):
        nodes, key = self.indices(node)
        terms, term_values = self.like(value[key].shape)
        name, result = self.random.choice(["set", "add", "maximum"]), value.copy()
        if name == "set":
            for position, index in enumerate(zip(*key, strict=True)):
                result[index] = term_values[position]
        else:
            getattr(np, name).at(result, key, term_values.astype(result.dtype))
        return g.scatter(name, node, nodes, terms), result

    def contract(self, node, value):
        rows = node.size // node.shape[-1]
        count = self.random.choice([n for n in EXTENTS if n == 1 or n * rows <= MAX_ELEMENTS])
        other, other_value = self.like((count, node.shape[-1]))
        return g.contract(node, other, 0, 1), value @ other_value.T
