"""Fits, tests and samplers."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from weavepy.bench.programs.registry import Arguments, Array, Rng, program

with suppress(ModuleNotFoundError):  # Only the programs that call SciPy need it.
    from scipy.special import gammaln, logsumexp


def trial(rng: Rng, n: int, resamples: int) -> Arguments:
    return rng.lognormal(1.3, 0.5, n), rng.lognormal(1.0, 0.5, n + 7), resamples, 1979


@program(trial, test=(50, 40), bench=(2000, 600))
def bootstrap(treated: Array, control: Array, n_boot: int, seed: int) -> dict[str, Any]:
    """A confidence interval for a difference of medians."""
    rng = np.random.default_rng(seed)
    differences = np.empty(n_boot)
    for b in range(n_boot):
        x = rng.choice(treated, size=len(treated), replace=True)
        y = control[rng.integers(0, len(control), len(control))]
        differences[b] = np.median(x) - np.median(y)
    low, high = np.percentile(differences, [2.5, 97.5])
    return {
        "estimate": np.median(treated) - np.median(control),
        "interval": (low, high),
        "stderr": differences.std(ddof=1),
        "significant": bool(low > 0 or high < 0),
    }


def log_posterior(theta: Array, t: Array, y: Array) -> Any:
    amplitude, rate, sigma = theta
    if sigma <= 0 or not 0 < rate < 10:
        return -np.inf
    residuals = y - amplitude * np.exp(-rate * t)
    return -0.5 * np.sum((residuals / sigma) ** 2) - (len(y) + 1) * np.log(sigma)


def decay_curve(rng: Rng, n: int, draws: int) -> Arguments:
    t = np.linspace(0, 5, n)
    return t, rng.normal(3 * np.exp(-0.7 * t), 0.2), draws, 1953


@program(decay_curve, test=(40, 150), bench=(200, 5000))
def metropolis(t: Array, y: Array, n_draws: int, seed: int) -> tuple[Array, Array, float]:
    """The posterior mean and covariance of an exponential decay, and the acceptance rate."""
    rng = np.random.default_rng(seed)
    theta = np.array([2.5, 0.5, 0.3])
    step = np.array([0.06, 0.02, 0.015])
    logp = log_posterior(theta, t, y)
    chain = []
    accepted = 0
    for _ in range(n_draws):
        proposal = theta + step * rng.normal(size=3)
        logp_new = log_posterior(proposal, t, y)
        if np.log(rng.uniform()) < logp_new - logp:
            theta, logp = proposal, logp_new
            accepted += 1
        chain.append(theta)
    samples = np.array(chain)[n_draws // 5 :]
    return samples.mean(axis=0), np.cov(samples.T), accepted / n_draws


def populations(rng: Rng, n: int) -> Arguments:
    return rng.normal(rng.choice([1.0, 4.0, 6.5], n, p=[0.3, 0.5, 0.2]), 1.0), 3


@program(populations, test=(80,), bench=(10_000,))
def gaussian_mixture(x: Array, k: int, tol: float = 1e-7, max_iter: int = 45) -> Any:
    """Expectation maximisation in one dimension."""
    mu = np.quantile(x, (np.arange(k) + 0.5) / k)
    var = np.full(k, x.var())
    pi = np.ones(k) / k
    history: list[float] = []
    while len(history) < max_iter:
        log_joint = np.log(pi) - 0.5 * (np.log(2 * np.pi * var) + (x[:, None] - mu) ** 2 / var)
        log_norm = logsumexp(log_joint, axis=1, keepdims=True)
        resp = np.exp(log_joint - log_norm)
        nk = resp.sum(axis=0)
        pi = nk / len(x)
        mu = resp.T @ x / nk
        var = (resp * (x[:, None] - mu) ** 2).sum(axis=0) / nk
        history.append(log_norm.mean())
        if len(history) > 1 and abs(history[-1] - history[-2]) < tol:
            break
    order = np.argsort(mu)
    return pi[order], mu[order], np.sqrt(var[order]), history


class Fit(NamedTuple):
    dispersion: float
    coefficients: Array
    loglik: float


def survey(rng: Rng, n: int) -> Arguments:
    X = np.column_stack([np.ones(n), rng.standard_normal((n, 3))])
    mean = np.exp(X @ [1.0, 0.4, -0.3, 0.1])
    return X, rng.negative_binomial(3, 3 / (3 + mean)), np.geomspace(0.5, 20, 40)


@program(survey, test=(40,), bench=(8000,))
def negative_binomial(X: Array, counts: Array, dispersions: Array) -> Fit:
    """Regression by reweighted least squares, with the dispersion profiled over a grid."""
    beta = np.linalg.lstsq(X, np.log(counts + 0.5), rcond=None)[0]
    fits = []
    for r in dispersions:
        converged = False
        while not converged:
            eta = X @ beta
            mu = np.exp(eta)
            W = mu / (1 + mu / r)
            z = eta + (counts - mu) / mu
            new = np.linalg.solve(X.T @ (W[:, None] * X), X.T @ (W * z))
            converged = np.allclose(new, beta, rtol=0, atol=1e-4)
            beta = new
        mu = np.exp(X @ beta)
        loglik = np.sum(
            gammaln(counts + r)
            - gammaln(r)
            - gammaln(counts + 1)
            + r * np.log(r / (r + mu))
            + counts * np.log(mu / (r + mu))
        )
        fits.append(Fit(r, beta, loglik))
    return max(fits, key=lambda fit: fit.loglik)


def cloud(rng: Rng, n: int, k: int) -> Arguments:
    return rng.standard_normal((n, 3)), k, 40, 1957


@program(cloud, test=(150, 3), bench=(6000, 8))
def k_means(points: Array, k: int, n_iter: int, seed: int) -> tuple[Array, Array, float]:
    rng = np.random.default_rng(seed)
    centres = points[rng.permutation(len(points))[:k]]
    for _ in range(n_iter):
        distances = np.linalg.norm(points[:, None, :] - centres[None, :, :], axis=2)
        labels = np.argmin(distances, axis=1)
        for c in range(k):
            members = points[labels == c]
            if len(members) > 0:
                centres[c] = members.mean(axis=0)
    inertia = ((points - centres[labels]) ** 2).sum()
    return centres, np.bincount(labels, minlength=k), inertia


def market(rng: Rng, days: int, grid: int) -> Arguments:
    returns = 0.01 * rng.standard_normal(days) * np.exp(0.5 * np.sin(np.arange(days) / 15))
    return returns, np.linspace(0.02, 0.2, grid), np.linspace(0.6, 0.95, grid)


@program(market, test=(100, 4), bench=(1200, 10), over_elements=True, numba=True)
def garch(returns: Array, alphas: Array, betas: Array) -> tuple[float, float, float]:
    """The best GARCH(1, 1) model on a grid, with variance targeting."""
    sample_var = np.var(returns)
    best_loglik, best_alpha, best_beta = -np.inf, 0.0, 0.0
    for alpha in alphas:
        for beta in betas:
            if alpha + beta >= 0.999:
                break
            omega = sample_var * (1 - alpha - beta)
            h = sample_var
            loglik = 0.0
            for r in returns:
                loglik -= 0.5 * (math.log(2 * math.pi * h) + r * r / h)
                h = omega + alpha * r * r + beta * h
            if loglik > best_loglik:
                best_loglik, best_alpha, best_beta = loglik, alpha, beta
    return best_alpha, best_beta, best_loglik


def river_flow(rng: Rng, n: int) -> Arguments:
    return (rng.gamma(4, 10, n) + np.linspace(0, 10, n),)


@program(river_flow, test=(60,), bench=(600,), over_elements=True, numba=True)
def mann_kendall(x: Array) -> tuple[int, float, float]:
    """A test for a trend: the statistic, its two-sided p-value, and Sen's slope."""
    n = len(x)
    slopes = np.empty(n * (n - 1) // 2)
    s = 0
    count = 0
    for i in range(n - 1):
        for j in range(i + 1, n):
            if x[j] > x[i]:
                s += 1
            elif x[j] < x[i]:
                s -= 1
            slopes[count] = (x[j] - x[i]) / (j - i)
            count += 1
    variance = n * (n - 1) * (2 * n + 5) / 18
    z = max(abs(s) - 1, 0) / math.sqrt(variance)
    return s, math.erfc(z / math.sqrt(2)), np.median(slopes)
