"""Learns XOR with a 2 -> 3 -> 1 network. Each step, with its gradient and update, is one call."""

import argparse
import itertools
import time

import numpy as np

import weavepy as wp
from weavepy import nn

BATCH = 32


def predict(params, x):
    hidden = nn.relu(nn.linear(x, params["w1"], params["b1"]))
    return nn.linear(hidden, params["w2"], params["b2"])


def loss(params, x, y):
    return nn.sigmoid_cross_entropy(predict(params, x), y)


@wp.fuse
def step(params, x, y, rate):
    value, gradients = wp.value_and_grad(loss)(params, x, y)
    nn.sgd_update(params, gradients, lr=rate)
    return value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    steps = parser.parse_args().steps

    rng = np.random.default_rng(1)
    shapes = {"w1": (3, 2), "b1": (3,), "w2": (1, 3), "b2": (1,)}
    params = {name: rng.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    inputs = rng.integers(0, 2, (100, BATCH, 2)).astype(np.float32)
    targets = (inputs[..., :1] != inputs[..., 1:]).astype(np.float32)
    batches = itertools.cycle(list(zip(inputs, targets, strict=True)))

    value = step(params, *next(batches), 0.1)  # The first call compiles.
    print(f"loss at the start: {value:.6f}")
    start = time.perf_counter()
    for x, y in itertools.islice(batches, max(steps - 1, 0)):
        value = step(params, x, y, 0.1)
    print(f"loss after {steps:,} steps: {value:.6f}, in {time.perf_counter() - start:.2f} s")

    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
    for (a, b), (chance,) in zip(corners, nn.sigmoid(predict(params, corners)), strict=True):
        print(f"{a:.0f} xor {b:.0f} = {chance:.4f}")


if __name__ == "__main__":
    main()
