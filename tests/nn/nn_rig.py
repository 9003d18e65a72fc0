"""Compares a primitive, and its gradients, with PyTorch and with finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import weavepy as wp


def normal(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def pytorch():
    return pytest.importorskip("torch")


def as_tensor(value):
    return pytorch().tensor(value) if isinstance(value, np.ndarray) else value


def is_float_array(value):
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def with_gradients(function, args, options, constant=()):
    """A fused function of (weights, *args): `function`'s result, and its weighted gradients."""
    positions = [at for at, arg in enumerate(args) if is_float_array(arg) and at not in constant]

    def weighted(weights, *args):
        result = function(*args, **options)
        return np.sum(result * weights), result

    return wp.grad(weighted, tuple(at + 1 for at in positions), has_aux=True), positions


def check_against_pytorch(name, *args, reference=None, constant=(), tolerance=1e-10, **options):
    """The same call of both libraries. Float arrays are differentiated unless `constant`."""
    torch = pytorch()
    ours, positions = with_gradients(getattr(wp.nn, name), args, options, constant)
    tensors = [as_tensor(arg) for arg in args]
    inputs = [tensors[at].requires_grad_() for at in positions]
    expected = (reference or getattr(torch.nn.functional, name))(*tensors, **options)
    weights = normal(*expected.shape, dtype=expected.detach().numpy().dtype, seed=7)
    gradients, result = ours(weights, *args)
    wanted = torch.autograd.grad(expected, inputs, torch.tensor(weights))
    for found, tensor in zip((result, *gradients), (expected, *wanted), strict=True):
        assert_allclose(found, tensor.detach().numpy(), tolerance, tolerance, strict=True)


def check_differences(function, *args, constant=(), **options):
    """Each gradient against a central difference along a random direction."""
    ours, positions = with_gradients(function, args, options, constant)
    weights = normal(*np.shape(function(*args, **options)), seed=7)
    gradients, _ = ours(weights, *args)
    for at, gradient in zip(positions, gradients, strict=True):
        step = 1e-6 * normal(*args[at].shape, seed=8)
        ahead, behind = (
            function(*args[:at], np.asarray(args[at] + move), *args[at + 1 :], **options)
            for move in (step, -step)
        )
        expected = np.sum((ahead - behind) * weights) / 2
        assert_allclose(np.sum(gradient * step), expected, rtol=1e-6)
