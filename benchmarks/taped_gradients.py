"""Times gradients of loops, in microseconds of this thread a trip: `python taped_gradients.py`.

Each is taken on a tape, unrolled into one program, and by PyTorch in eager mode, all on one thread.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import weavepy as wp

SHORT, LONG, ROUNDS = 24, 1100, 5  # LONG trips are never unrolled.


def recurrence(xp: Any, x: Any, steps: int) -> Any:
    y, a = xp.zeros_like(x), x[0]
    for i in range(1, steps):
        y[i] = 0.5 * y[i - 1] + a * x[i]
    return xp.sum(y * y)


def slope(xp: Any, y: Any, x: Any) -> Any:
    return x * xp.sin(y) - 0.5 * y


def runge_kutta(xp: Any, x: Any, steps: int) -> Any:
    y, dt = xp.ones_like(x), 0.01
    for _ in range(steps):
        a = slope(xp, y, x)
        b = slope(xp, y + dt / 2 * a, x)
        c = slope(xp, y + dt / 2 * b, x)
        d = slope(xp, y + dt * c, x)
        y = y + dt / 6 * (a + 2 * b + 2 * c + d)
    return xp.sum(y * y)


def stencil(xp: Any, x: Any, steps: int) -> Any:
    u = x * 1
    for _ in range(steps):
        u[1:-1] = u[1:-1] + 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return xp.sum(u * u)


def by_torch(function: Callable[..., Any], x: Any, steps: int) -> None:
    function(torch, torch.tensor(x, requires_grad=True), steps).backward()


def seconds(call: Callable[[], Any]) -> float:
    start = time.thread_time()
    call()
    return time.thread_time() - start


def main() -> None:
    torch.set_num_threads(1)
    wp.set_num_threads(1)
    print(
        "| loop | elements | NumPy, no gradient | tape | unrolled | PyTorch |\n" + "|---" * 6 + "|"
    )
    for function, size in (recurrence, LONG), (runge_kutta, 16), (stencil, 256), (stencil, 16384):
        x = np.random.default_rng(0).random(size)
        gradient = partial(wp.grad(function, 1), np, x)
        sides = [
            (partial(function, np, x), LONG),
            (gradient, LONG),
            (partial(wp.grad(function, 1), np, x), SHORT),
            (partial(by_torch, function, x), LONG),
        ]
        rounds = [[seconds(partial(f, n)) / n for f, n in sides] for _ in range(ROUNDS + 1)]
        cells = [f"{statistics.median(x) * 1e6:.2f}" for x in zip(*rounds[1:], strict=True)]
        print(f"| {function.__name__} | {size} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
