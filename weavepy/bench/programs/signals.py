"""Spectra, detection and deconvolution."""

from contextlib import suppress
from typing import Any

import numpy as np

from weavepy.bench.programs.registry import Arguments, Array, Rng, program

with suppress(ModuleNotFoundError):  # Only the programs that call SciPy need it.
    from scipy import signal


def two_sensors(rng: Rng, segment: int, count: int) -> Arguments:
    n = segment * count
    common = np.sin(0.4 * np.arange(n)) + rng.standard_normal(n)
    return rng.normal(common, 0.5), rng.normal(np.roll(common, 3), 0.5), 1000.0, segment


@program(two_sensors, test=(64, 22), bench=(512, 700))
def welch_coherence(x: Array, y: Array, fs: float, nperseg: int) -> tuple[Array, ...]:
    """Frequencies, the power of x in decibels, the coherence, and the transfer function."""
    window = np.hanning(nperseg)
    freqs = np.fft.rfftfreq(nperseg, 1 / fs)
    Pxx, Pyy = np.zeros(len(freqs)), np.zeros(len(freqs))
    Pxy = np.zeros(len(freqs), dtype=complex)
    starts = range(0, len(x) - nperseg + 1, nperseg // 2)
    for start in starts:
        a, b = x[start : start + nperseg], y[start : start + nperseg]
        X = np.fft.rfft((a - a.mean()) * window)
        Y = np.fft.rfft((b - b.mean()) * window)
        Pxx += np.abs(X) ** 2
        Pyy += np.abs(Y) ** 2
        Pxy += np.conj(X) * Y
    psd = Pxx / (len(starts) * fs * np.sum(window**2))
    psd[1:-1] *= 2
    return freqs, 10 * np.log10(psd), np.abs(Pxy) ** 2 / (Pxx * Pyy), Pxy / Pxx


def carrier(rng: Rng, n: int) -> Arguments:
    symbols = rng.choice([-1.0, 1.0], n) * np.exp(1j * (0.02 * np.arange(n) + 0.5))
    return symbols + rng.normal(0, 0.1, n) + 1j * rng.normal(0, 0.1, n), 0.13, 0.009


@program(carrier, test=(300,), bench=(40_000,), over_elements=True, numba=True)
def costas_loop(samples: Array, alpha: float, beta: float) -> tuple[Array, float]:
    """Removes the offset in frequency from a BPSK signal."""
    out = np.zeros(len(samples), dtype=np.complex128)
    phase = 0.0
    freq = 0.0
    for i in range(len(samples)):
        out[i] = samples[i] * np.exp(-1j * phase)
        error = out[i].real * out[i].imag
        freq += beta * error
        phase += freq + alpha * error
        while phase >= 2 * np.pi:
            phase -= 2 * np.pi
        while phase < 0:
            phase += 2 * np.pi
    return out, freq


def sound(rng: Rng, n: int, order: int) -> Arguments:
    return np.convolve(rng.standard_normal(n), [1, 0.8, 0.4, -0.2], "same"), order


@program(sound, test=(60, 8), bench=(2000, 48), over_elements=True, numba=True)
def burg(x: Array, order: int) -> tuple[Array, float]:
    """An autoregressive model by maximum entropy, and the variance of its noise."""
    n = len(x)
    forward = x.copy()
    backward = x.copy()
    a = np.zeros(order + 1)
    a[0] = 1.0
    power = np.sum(x**2) / n
    for m in range(1, order + 1):
        num = 0.0
        den = 0.0
        for i in range(m, n):
            num += forward[i] * backward[i - 1]
            den += forward[i] ** 2 + backward[i - 1] ** 2
        k = -2 * num / den
        for i in range(n - 1, m - 1, -1):
            f, b = forward[i], backward[i - 1]
            forward[i] = f + k * b
            backward[i] = b + k * f
        for j in range(m // 2 + 1):
            a[j], a[m - j] = a[j] + k * a[m - j], a[m - j] + k * a[j]
        power *= 1 - k * k
    return a, power


def baseband(rng: Rng, n: int) -> Arguments:
    return (rng.standard_normal(n) + 1j * rng.standard_normal(n),)


@program(baseband, test=(128,), bench=(16_384,), over_elements=True, numba=True, writes=True)
def radix_2_fft(data: Array) -> Array:
    """Cooley and Tukey's transform, in place."""
    n = data.shape[0]
    if n & (n - 1):
        raise ValueError("the length must be a power of two")
    j = 0
    for i in range(1, n):
        bit = n >> 1
        while j & bit:
            j ^= bit
            bit >>= 1
        j |= bit
        if i < j:
            data[i], data[j] = data[j], data[i]
    size = 2
    while size <= n:
        half = size // 2
        root = np.exp(-2j * np.pi / size)
        for start in range(0, n, size):
            w = 1 + 0j
            for k in range(start, start + half):
                t = w * data[k + half]
                data[k + half] = data[k] - t
                data[k] += t
                w *= root
        size *= 2
    return data


def light_curve(rng: Rng, n: int, frequencies: int) -> Arguments:
    t = np.sort(rng.uniform(0, 100, n))
    return t, rng.normal(12 + np.sin(2 * np.pi * t / 3.7), 0.3), np.linspace(0.02, 1, frequencies)


@program(light_curve, test=(60, 50), bench=(1000, 1000), numba=True)
def lomb_scargle(t: Array, mag: Array, freqs: Array) -> tuple[Array, float]:
    """The periodogram of unevenly spaced observations, and the best period."""
    y = mag - np.mean(mag)
    power = np.zeros_like(freqs)
    for i, f in enumerate(freqs):
        w = 2 * np.pi * f
        tau = np.arctan2(np.sum(np.sin(2 * w * t)), np.sum(np.cos(2 * w * t))) / (2 * w)
        c = np.cos(w * (t - tau))
        s = np.sin(w * (t - tau))
        power[i] = np.sum(y * c) ** 2 / np.sum(c**2) + np.sum(y * s) ** 2 / np.sum(s**2)
    power /= 2 * np.var(y)
    return power, 1 / freqs[power.argmax()]


def electrode(rng: Rng, n: int) -> Arguments:
    spikes = np.convolve(rng.random(n) < 0.01, -150 * np.hanning(9), "same")
    return rng.normal(spikes, 8).astype(np.int16), 20_000.0


@program(electrode, test=(8000,), bench=(1_000_000,))
def spike_detection(raw: Array, fs: float) -> dict[str, Any]:
    """Threshold crossings of a neural recording, and the shapes of the spikes."""
    sos = signal.butter(2, [300, 5000], btype="bandpass", fs=fs, output="sos")
    v = signal.sosfiltfilt(sos, raw * 0.195)
    threshold = -4 * np.median(np.abs(v)) / 0.6745
    crossings = np.where((v[1:] < threshold) & (v[:-1] >= threshold))[0] + 1
    refractory = int(0.001 * fs)
    times: list[Any] = []
    for c in crossings:
        if c < 10 or c > len(v) - 40 or (times and c - times[-1] < refractory):
            continue
        times.append(c + np.argmin(v[c : c + 10]))
    waveforms = np.stack([v[t - 10 : t + 22] for t in times])
    intervals = np.diff(times) / fs
    return {
        "times": np.array(times),
        "template": waveforms.mean(axis=0),
        "amplitudes": np.sort(np.ptp(waveforms, axis=1)),
        "cv": intervals.std() / intervals.mean(),
    }


def radio_sky(rng: Rng, n: int, sources: int) -> Arguments:
    r = np.hypot(*(np.indices((2 * n + 1, 2 * n + 1)) - n))
    beam = np.sinc(r / 3) * np.exp(-r / 8)
    dirty = rng.normal(0, 0.01, (n, n))
    for y, x in rng.integers(0, n, (sources, 2)):
        dirty += rng.uniform(1, 5) * beam[n - y : 2 * n - y, n - x : 2 * n - x]
    return dirty, beam, 0.1, 0.2


@program(radio_sky, test=(24, 3), bench=(200, 30))
def hogbom_clean(dirty: Array, beam: Array, gain: float, threshold: float) -> tuple[Array, ...]:
    """Deconvolves an image by subtracting the beam at its brightest point, again and again."""
    n = dirty.shape[0]
    residual = np.array(dirty)
    model = np.zeros(dirty.shape)
    while True:
        y, x = np.unravel_index(np.argmax(np.abs(residual)), residual.shape)
        peak = residual[y, x]
        if abs(peak) < threshold:
            return model, residual
        model[y, x] += gain * peak
        residual -= gain * peak * beam[n - y : 2 * n - y, n - x : 2 * n - x]
