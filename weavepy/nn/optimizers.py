"""Steps of SGD and Adam, in place, on arrays or on nests of them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from weavepy.compiler import dtypes
from weavepy.compiler.autodiff.nesting import children
from weavepy.compiler.call import fuse
from weavepy.nn.common import Array, counter, fuse_with_counter, require, widened


@fuse(strict=True)
def sgd_update(
    params: Any,
    grads: Any,
    velocities: Any = None,
    lr: float = 1e-3,
    momentum: float = 0.0,
    *,
    weight_decay: float = 0.0,
    nesterov: bool = False,
) -> None:
    """One step of `torch.optim.SGD`. Momentum needs `velocities`, which start as zeros."""
    if isinstance(velocities, int | float):
        raise TypeError("sgd_update: the third argument is velocities. Name the rate: lr=")
    if velocities is None and (momentum != 0 or nesterov):
        raise ValueError("sgd_update: momentum needs velocities: zeros, nested as params is")
    state = {} if velocities is None else {"velocities": velocities}
    for param, grad, *kept in _leaves("sgd_update", {"params": params, "grads": grads, **state}):
        change = grad + weight_decay * param
        for velocity in kept:
            velocity[...] = momentum * velocity + change
            change = change + momentum * velocity if nesterov else velocity
        param -= lr * change


@fuse_with_counter("step")
def adam_update(
    params: Any,
    grads: Any,
    exp_avgs: Any,
    exp_avg_sqs: Any,
    step: int,
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    *,
    decoupled_weight_decay: bool = False,
) -> None:
    """One step of `torch.optim.Adam`, or of `AdamW` with `decoupled_weight_decay`.

    `exp_avgs` and `exp_avg_sqs`, the running means of the gradients and of their squares, start
    as zeros. `step` counts from 1.
    """
    count = counter("adam_update", "step", step)
    require(count >= 1, ValueError, "adam_update: step counts from 1")
    if len(betas) != 2:
        raise ValueError(f"adam_update: betas must be a pair, not {len(betas)} numbers")
    for beta in betas:
        require(np.logical_and(beta >= 0, beta < 1), ValueError, "adam_update: betas lie in [0, 1)")
    first, second = betas
    rate = lr / (1 - np.float64(first) ** count)
    correction = 1 / np.sqrt(1 - np.float64(second) ** count)

    nests = {"params": params, "grads": grads, "exp_avgs": exp_avgs, "exp_avg_sqs": exp_avg_sqs}
    for param, grad, exp_avg, exp_avg_sq in _leaves("adam_update", nests):
        value, grad = widened(param, param.dtype), widened(grad, param.dtype)
        if decoupled_weight_decay:
            value = value * (1 - lr * weight_decay)
        else:
            grad = grad + weight_decay * value
        exp_avg[...] = mean = exp_avg + (1 - first) * (grad - exp_avg)
        exp_avg_sq[...] = square = second * exp_avg_sq + (1 - second) * (grad * grad)
        spread = np.sqrt(square) * correction.astype(value.dtype) + eps
        param[...] = value - rate.astype(value.dtype) * mean / spread


def _leaves(function: str, nests: dict[str, Any]) -> Iterator[list[Array]]:
    """The arrays at each place of nests that must be alike. All but the gradient get updated."""
    updated: dict[int, str] = {}
    for path, leaves in _places(function, nests, ""):
        for name, leaf in leaves.items():
            label = name + path
            if name != "grads":
                if not isinstance(leaf, np.ndarray) or not dtypes.is_float(leaf.dtype):
                    raise TypeError(f"{function}: {label} must be a float array, to be updated")
                if (first := updated.setdefault(id(leaf), label)) != label:
                    raise ValueError(f"{function}: {first} and {label} are the same array")
            if np.shape(leaf) != leaves["params"].shape:
                raise ValueError(
                    f"{function}: {label} has shape {np.shape(leaf)}, but params{path} has "
                    f"{leaves['params'].shape}"
                )
        yield list(leaves.values())


def _places(function: str, nests: dict[str, Any], path: str) -> Iterator[tuple[str, Any]]:
    """Walks the nests together. A gradient of None skips all that is beneath it."""
    if nests["grads"] is None:
        return
    items = {name: children(nest) for name, nest in nests.items()}
    keys = items["params"]
    for name, own in items.items():
        if (own is None) != (keys is None) or set(own or ()) != set(keys or ()):
            raise ValueError(f"{function}: {name}{path} is not nested as params{path} is")
    if keys is None:
        yield path, nests
    for key in keys or ():
        parts = {name: own[key] for name, own in items.items() if own}
        yield from _places(function, parts, f"{path}[{key!r}]")
