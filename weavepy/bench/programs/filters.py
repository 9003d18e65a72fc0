"""Estimates of a state, and smoothing of series and images."""

import math
from typing import Any

import numpy as np

from weavepy.bench.programs.registry import Arguments, Array, Rng, program


def radar_fixes(rng: Rng, n: int) -> Arguments:
    track = np.cumsum(1 + np.cumsum(rng.normal(0, 0.05, (n, 2)), axis=0), axis=0)
    fixes = track + rng.normal(0, 0.5, (n, 2))
    fixes[rng.random(n) < 0.1] = np.nan
    return fixes, 1.0, 0.01, 0.25


@program(radar_fixes, test=(60,), bench=(2500,))
def kalman(zs: Array, dt: float, q: float, r: float) -> tuple[Array, Array, float]:
    """Tracks a target of nearly constant velocity through fixes, some of them missing."""
    F = np.array([[1, 0, dt, 0], [0, 1, 0, dt], [0, 0, 1, 0], [0, 0, 0, 1]])
    H = np.eye(2, 4)
    Q = q * np.eye(4)
    R = r * np.eye(2)
    x = np.zeros(4)
    P = 10 * np.eye(4)
    estimates = []
    loglik = 0.0
    for z in zs:
        x = F @ x
        P = F @ P @ F.T + Q
        if not np.isnan(z).any():
            y = z - H @ x
            S = H @ P @ H.T + R
            S_inv = np.linalg.inv(S)
            K = P @ H.T @ S_inv
            x = x + K @ y
            P = (np.eye(4) - K @ H) @ P
            loglik -= 0.5 * (y @ S_inv @ y + np.log(np.linalg.det(2 * np.pi * S)))
        estimates.append(x)
    return np.array(estimates), P, loglik


def daily_returns(rng: Rng, days: int, particles: int) -> Arguments:
    return rng.standard_normal(days) * np.exp(0.5 * np.sin(np.arange(days) / 9)), particles, 1993


@program(daily_returns, test=(40, 200), bench=(200, 15_000))
def particle_filter(returns: Array, N: int, seed: int) -> tuple[Array, int]:
    """Stochastic volatility, with systematic resampling when the weights degenerate."""
    rng = np.random.default_rng(seed)
    particles = rng.normal(0, 1, N)
    weights = np.ones(N) / N
    volatility = np.empty(len(returns))
    resamplings = 0
    for t, y in enumerate(returns):
        particles = 0.95 * particles + 0.3 * rng.standard_normal(N)
        weights *= np.exp(-0.5 * (particles + y**2 * np.exp(-particles)))
        weights /= weights.sum()
        volatility[t] = np.average(np.exp(particles / 2), weights=weights)
        if 1 / np.sum(weights**2) < N / 2:
            positions = (rng.random() + np.arange(N)) / N
            particles = particles[np.searchsorted(np.cumsum(weights), positions)]
            weights.fill(1 / N)
            resamplings += 1
    return volatility, resamplings


def recording(rng: Rng, n: int) -> Arguments:
    sections = [[0.06, 0.12, 0.06, 1, -1.05, a2] for a2 in (0.3, 0.45, 0.63)]
    return np.array(sections), rng.standard_normal(n), np.zeros((3, 2))


@program(recording, test=(200,), bench=(15_000,), over_elements=True, numba=True, writes=True)
def biquad_cascade(sos: Array, x: Array, state: Array) -> Array:
    """Second-order sections in transposed direct form II. `state` carries over between blocks."""
    y = np.zeros(len(x))
    for n, sample in enumerate(x):
        for s in range(sos.shape[0]):
            out = sos[s, 0] * sample + state[s, 0]
            state[s, 0] = sos[s, 1] * sample - sos[s, 4] * out + state[s, 1]
            state[s, 1] = sos[s, 2] * sample - sos[s, 5] * out
            sample = out
        y[n] = sample
    return y


class NormalisedLMS:
    def __init__(self, taps: int, mu: float) -> None:
        self.w = np.zeros(taps)
        self.buffer = np.zeros(taps)
        self.mu = mu

    def update(self, x: float, desired: float) -> Any:
        self.buffer[1:] = self.buffer[:-1]
        self.buffer[0] = x
        error = desired - self.w.dot(self.buffer)
        self.w += self.mu * error * self.buffer / (1e-3 + self.buffer.dot(self.buffer))
        return error


def telephone_line(rng: Rng, n: int, taps: int) -> Arguments:
    far = rng.standard_normal(n)
    path = rng.standard_normal(taps) * np.exp(-np.arange(taps) / 6)
    return far, np.convolve(far, path)[:n] + rng.normal(0, 0.05, n), taps


@program(telephone_line, test=(200, 8), bench=(15_000, 32))
def echo_canceller(far: Array, mic: Array, taps: int) -> tuple[Array, float]:
    """The echo's path, and by how many decibels it was suppressed."""
    lms = NormalisedLMS(taps, mu=0.5)
    residual = np.array([lms.update(x, d) for x, d in zip(far, mic, strict=True)])
    half = len(mic) // 2
    return lms.w, 10 * np.log10(np.var(mic[half:]) / np.var(residual[half:]))


def spiky_series(rng: Rng, n: int) -> Arguments:
    series = np.sin(np.arange(n) / 20) + rng.normal(0, 0.1, n)
    return series + 4 * (rng.random(n) < 0.05), 7


@program(spiky_series, test=(80,), bench=(2500,), numba=True)
def hampel(x: Array, half_width: int, n_sigmas: float = 3.0) -> tuple[Array, list[int]]:
    """Replaces outliers by the median of their window."""
    cleaned = x.copy()
    outliers = []
    for i in range(len(x)):
        window = x[max(0, i - half_width) : i + half_width + 1]
        median = np.median(window)
        sigma = 1.4826 * np.median(np.abs(window - median))
        if abs(x[i] - median) > n_sigmas * sigma:
            cleaned[i] = median
            outliers.append(i)
    return cleaned, outliers


def photograph(rng: Rng, rows: int, columns: int) -> Any:
    y, x = np.indices((rows, columns))
    disc = np.hypot(y - rows / 2, x - columns / 2) < columns / 3
    return np.clip(rng.normal(70 + 110 * disc, 12), 0, 255).astype(np.uint8)


def thumbnail(rng: Rng, rows: int, columns: int, radius: int) -> Arguments:
    return photograph(rng, rows, columns), radius, 1.5, 25.0


@program(thumbnail, test=(6, 40, 1), bench=(64, 72, 2), over_elements=True, numba=True)
def bilateral(image: Array, radius: int, sigma_space: float, sigma_value: float) -> Array:
    height, width = image.shape
    out = np.zeros((height, width))
    for y in range(height):
        for x in range(width):
            centre = float(image[y, x])
            total = 0.0
            norm = 0.0
            for dy in range(-radius, radius + 1):
                for dx in range(-radius, radius + 1):
                    if 0 <= y + dy < height and 0 <= x + dx < width:
                        value = float(image[y + dy, x + dx])
                        w = math.exp(
                            -(dx**2 + dy**2) / (2 * sigma_space**2)
                            - (value - centre) ** 2 / (2 * sigma_value**2)
                        )
                        total += w * value
                        norm += w
            out[y, x] = total / norm
    return out


def conductance(gradient: Array, kappa: float, kind: str) -> Any:
    if kind == "exponential":
        return np.exp(-((gradient / kappa) ** 2))
    if kind == "rational":
        return 1 / (1 + (gradient / kappa) ** 2)
    raise ValueError(f"unknown conductance {kind!r}")


def scan(rng: Rng, n: int) -> Arguments:
    return photograph(rng, n, n), 40, 40.0, "exponential"


@program(scan, test=(24,), bench=(256,))
def anisotropic_diffusion(image: Array, niter: int, kappa: float, kind: str) -> Array:
    """Perona and Malik's smoothing, which keeps edges."""
    img = image.astype(float)
    for _ in range(niter):
        update = np.zeros_like(img)
        for shift, axis in [(1, 0), (-1, 0), (1, 1), (-1, 1)]:
            gradient = np.roll(img, shift, axis=axis) - img
            update += conductance(gradient, kappa, kind) * gradient
        img += 0.15 * update
    return img
