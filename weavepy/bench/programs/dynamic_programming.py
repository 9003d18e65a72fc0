"""Tables that are filled from their own earlier entries."""

from typing import Any

import numpy as np

from weavepy.bench.programs.registry import Arguments, Array, Rng, program


def homologues(rng: Rng, n: int) -> Arguments:
    bases = list("ACGT")
    ancestor = rng.choice(bases, n)
    mutated = np.where(rng.random(n) < 0.2, rng.choice(bases, n), ancestor)
    return "".join(ancestor), "".join(mutated[rng.random(n) < 0.95])


@program(homologues, test=(46,), bench=(320,), over_elements=True, numba=True)
def edit_distance(a: str, b: str) -> Any:
    d = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int64)
    d[:, 0] = np.arange(len(a) + 1)
    d[0, :] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + cost)
    return d[-1, -1]


SUBSTITUTION = {
    (p, q): 2 if p == q else -1 if p + q in ("AG", "GA", "CT", "TC") else -2
    for p in "ACGT"
    for q in "ACGT"
}


@program(homologues, test=(46,), bench=(280,), over_elements=True)
def global_alignment(seq1: str, seq2: str, gap: int = -3) -> tuple[int, str, str]:
    """Needleman and Wunsch's score, and the two sequences with their gaps."""
    n, m = len(seq1), len(seq2)
    score = np.zeros((n + 1, m + 1), dtype=int)
    move = np.zeros((n + 1, m + 1), dtype=np.int8)
    score[:, 0], move[1:, 0] = gap * np.arange(n + 1), 1
    score[0, :], move[0, 1:] = gap * np.arange(m + 1), 2
    for i, p in enumerate(seq1, start=1):
        for j, q in enumerate(seq2, start=1):
            options = [
                score[i - 1, j - 1] + SUBSTITUTION[p, q],
                score[i - 1, j] + gap,
                score[i, j - 1] + gap,
            ]
            best = max(options)
            score[i, j] = best
            move[i, j] = options.index(best)

    top, bottom = "", ""
    i, j = n, m
    while i > 0 or j > 0:
        direction = move[i, j]
        top += "-" if direction == 2 else seq1[i - 1]
        bottom += "-" if direction == 1 else seq2[j - 1]
        if direction != 2:
            i -= 1
        if direction != 1:
            j -= 1
    return int(score[n, m]), top[::-1], bottom[::-1]


def cargo(rng: Rng, n: int, capacity: int) -> Arguments:
    return rng.integers(1, 100, n), rng.integers(1, capacity // 6, n), capacity


@program(cargo, test=(40, 60), bench=(120, 1500), over_elements=True, numba=True)
def knapsack(values: Array, weights: Array, capacity: int) -> tuple[int, Array]:
    n = len(values)
    table = np.zeros((n + 1, capacity + 1), dtype=np.int64)
    for i in range(1, n + 1):
        for w in range(capacity + 1):
            if weights[i - 1] <= w:
                table[i][w] = max(table[i - 1][w], table[i - 1][w - weights[i - 1]] + values[i - 1])
            else:
                table[i][w] = table[i - 1][w]
    taken = np.zeros(n, dtype=np.bool_)
    w = capacity
    for i in range(n, 0, -1):
        if table[i][w] != table[i - 1][w]:
            taken[i - 1] = True
            w -= weights[i - 1]
    return table[n][capacity], taken


def hidden_chain(rng: Rng, length: int, states: int) -> Arguments:
    start, transition = rng.dirichlet(np.ones(states)), rng.dirichlet(np.ones(states), states)
    means = np.arange(states) / 2
    return rng.normal(rng.choice(means, length), 1), start, transition, means


@program(hidden_chain, test=(80, 4), bench=(8000, 12))
def viterbi(obs: Array, start: Array, transition: Array, means: Array) -> tuple[Array, float]:
    """The likeliest path of a hidden Markov model with Gaussian emissions."""
    T, K = len(obs), len(start)
    log_A = np.log(transition)
    delta = np.log(start) - 0.5 * (obs[0] - means) ** 2
    backpointer = np.zeros((T, K), dtype=int)
    for t in range(1, T):
        candidates = delta[:, None] + log_A
        backpointer[t] = candidates.argmax(axis=0)
        delta = candidates.max(axis=0) - 0.5 * (obs[t] - means) ** 2
    path = np.empty(T, dtype=int)
    path[-1] = np.argmax(delta)
    for t in reversed(range(T - 1)):
        path[t] = backpointer[t + 1, path[t + 1]]
    return path, delta.max()


def gestures(rng: Rng, n: int, window: int) -> Arguments:
    s, t = np.linspace(0, 1, n), np.linspace(0, 1, n + 5) ** 1.2
    return rng.normal(np.sin(12 * s), 0.1), rng.normal(np.sin(12 * t), 0.1), window


@program(gestures, test=(60, 20), bench=(600, 80), over_elements=True, numba=True)
def time_warping(s: Array, t: Array, window: int) -> Any:
    """The distance between two series under dynamic time warping, within a band."""
    n, m = len(s), len(t)
    w = max(window, abs(n - m))
    D = np.full((n + 1, m + 1), np.inf)
    D[0, 0] = 0
    for i in range(1, n + 1):
        for j in range(max(1, i - w), min(m, i + w) + 1):
            cost = (s[i - 1] - t[j - 1]) ** 2
            D[i, j] = cost + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
    return np.sqrt(D[n, m])


def quanta(rng: Rng, n: int) -> Arguments:
    return (n,)


@program(quanta, test=(450,), bench=(5000,))
def partitions(n: int) -> tuple[int, float]:
    """The partitions of n by Euler's recurrence, and their ratio to the asymptotic formula.

    The count passes 2**63 at n = 406.
    """
    p = [1] + [0] * n
    for m in range(1, n + 1):
        k = 1
        while (pentagonal := k * (3 * k - 1) // 2) <= m:
            sign = 1 if k % 2 else -1
            p[m] += sign * p[m - pentagonal]
            if pentagonal + k <= m:
                p[m] += sign * p[m - pentagonal - k]
            k += 1
    estimate = np.exp(np.pi * np.sqrt(2 * n / 3)) / (4 * n * np.sqrt(3))
    return p[n], float(p[n]) / estimate


def contract(rng: Rng, steps: int) -> Arguments:
    return 100.0, 105.0, 1.0, 0.04, 0.25, steps


@program(contract, test=(80,), bench=(5000,), numba=True)
def american_put(S0: float, K: float, T: float, r: float, sigma: float, N: int) -> Any:
    """Backward induction on a binomial tree."""
    dt = T / N
    u = np.exp(sigma * np.sqrt(dt))
    d = 1 / u
    q = (np.exp(r * dt) - d) / (u - d)
    discount = np.exp(-r * dt)
    S = S0 * d ** np.arange(N, -1, -1) * u ** np.arange(N + 1)
    value = np.maximum(K - S, 0)
    for i in range(N - 1, -1, -1):
        S = S[: i + 1] * u
        value[: i + 1] = discount * (q * value[1 : i + 2] + (1 - q) * value[: i + 1])
        value[: i + 1] = np.maximum(value[: i + 1], K - S)
    return value[0]
