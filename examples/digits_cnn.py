"""Trains a small convolutional network on scikit-learn's digits, one fused call a step."""

import argparse
import math
import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import weavepy as wp
from weavepy import nn

BATCH = 32
LAYERS = {"conv1": (16, 1, 3, 3), "conv2": (32, 16, 3, 3), "scores": (10, 32 * 4 * 4)}


def initial_params(rng):
    """A weight and a bias for each layer, scaled for relu."""
    return {
        name: (
            rng.standard_normal(shape, np.float32) * math.sqrt(2 / math.prod(shape[1:])),
            np.zeros(shape[0], np.float32),
        )
        for name, shape in LAYERS.items()
    }


def zeros_like(params):
    return {name: tuple(map(np.zeros_like, layer)) for name, layer in params.items()}


@wp.fuse
def predict(params, images, seed=None):
    x = nn.relu(nn.conv2d(images, *params["conv1"], padding=1))
    x = nn.relu(nn.conv2d(x, *params["conv2"], padding=1))
    x = nn.max_pool2d(x, 2).reshape(len(x), -1)
    x = nn.dropout(x, 0.25, training=seed is not None, seed=seed)
    return nn.linear(x, *params["scores"])


def loss(params, images, labels, seed):
    return nn.cross_entropy(predict(params, images, seed), labels, label_smoothing=0.1)


@wp.fuse
def train_step(params, moments, images, labels, step, rate):
    value, gradients = wp.value_and_grad(loss)(params, images, labels, step)
    nn.adam_update(params, gradients, *moments, step, lr=rate)
    return value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    epochs = parser.parse_args().epochs

    digits = load_digits()
    pixels = (digits.images[:, None] / 16).astype(np.float32, order="C")
    images, held_out, labels, answers = train_test_split(
        pixels, digits.target, test_size=0.25, random_state=0, stratify=digits.target
    )
    rng = np.random.default_rng(0)
    params = initial_params(rng)
    moments = zeros_like(params), zeros_like(params)

    step, start = 0, time.perf_counter()
    for epoch in range(epochs):
        rate = 0.005 * (1 - epoch / epochs)
        order = rng.permutation(len(images))[: len(images) // BATCH * BATCH]
        losses = []
        for batch in order.reshape(-1, BATCH):
            step += 1
            losses.append(train_step(params, moments, images[batch], labels[batch], step, rate))
        print(
            f"epoch {epoch + 1:2}: loss {np.mean(losses):.3f}, {time.perf_counter() - start:.2f} s"
        )

    accuracy = np.mean(predict(params, held_out).argmax(axis=1) == answers)
    print(f"accuracy on {len(answers)} held-out images: {accuracy:.1%}")


if __name__ == "__main__":
    main()
