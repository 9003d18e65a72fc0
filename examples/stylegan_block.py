"""A StyleGAN2 block, forward and backward.

Styles are tessellated over the weights and a bias over the images. Neither is ever stored at full
size, and their gradients are fused sums, with no atomics.
"""

import argparse
import timeit

import numpy as np

import weavepy as wp
from weavepy import nn


def block(params, images):
    weight = params["weight"]
    modulated = weight * wp.tessellate(params["styles"].reshape(1, -1, 1, 1), weight.shape)
    scale = 1 / np.sqrt(np.sum(modulated**2, axis=(1, 2, 3), keepdims=True) + 1e-8)
    y = nn.conv2d(images, modulated * scale, padding=1)
    return y + wp.tessellate(params["bias"].reshape(1, -1, 1, 1), y.shape)


def loss(params, images, target):
    return nn.mse_loss(block(params, images), target)


def loss_with_the_primitive(params, images, target):
    """The same block. `modulated_conv2d` also takes a row of styles for each image."""
    y = nn.modulated_conv2d(images, params["weight"], params["styles"], params["bias"], padding=1)
    return nn.mse_loss(y, target)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--channels", type=int, default=512)
    channels = parser.parse_args().channels

    rng = np.random.default_rng(0)
    shapes = {"weight": (channels, channels, 3, 3), "styles": (channels,), "bias": (channels,)}
    params = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    images, target = rng.standard_normal((2, 4, channels, 16, 16), np.float32)

    # Gradients by the images too, as a block in the middle of a network needs.
    forward_and_backward = wp.value_and_grad(loss, argnums=(0, 1))
    value, (gradients, _) = forward_and_backward(params, images, target)
    seconds = min(timeit.repeat(lambda: forward_and_backward(params, images, target), number=1))
    print(f"loss {value:.6f}; forward and backward take {seconds * 1e3:.1f} ms")

    expected = wp.grad(loss_with_the_primitive)(params, images, target)
    for name, gradient in gradients.items():
        error = np.max(abs(gradient - expected[name])) / np.max(abs(expected[name]))
        print(f"gradient of {name}, {gradient.shape}: within {error:.0e} of modulated_conv2d's")
        if not error < 1e-4:
            raise SystemExit("the two spellings disagree")


if __name__ == "__main__":
    main()
