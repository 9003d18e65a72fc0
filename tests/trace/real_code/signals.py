import numpy as np
from numpy.polynomial import polynomial

from real_code.inputs import case


@case("f8[n]", 10)
def moving_averages(x, window):
    total = np.cumsum(x, dtype=float)
    total[window:] = total[window:] - total[:-window]
    return total[window - 1 :] / window, np.convolve(x, np.ones(window) / window, mode="valid")


@case("f4[n]", 4.0)
def gaussian_smooth(x, sigma):
    radius = int(4 * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.convolve(np.pad(x, radius, mode="reflect"), taps / taps.sum(), "valid")


@case("f4[n]", 32, 16)
def windowed_frames(x, length, hop):
    x = np.append(x[0], x[1:] - 0.97 * x[:-1])
    count = 1 + (len(x) - length) // hop
    index = np.tile(np.arange(length), (count, 1)) + hop * np.arange(count)[:, None]
    frames = x[index] * np.hamming(length)
    return np.sqrt(np.mean(frames**2, axis=1))


@case("f4[n]")
def crossings_and_peaks(x):
    peaks = np.zeros(x.shape, dtype=bool)
    peaks[1:-1] = (x[1:-1] > x[:-2]) & (x[1:-1] > x[2:])
    return np.count_nonzero(np.diff(np.signbit(x))) / len(x), peaks, bool(peaks.any())


@case("unit[m, m]", 80.0)
def decibels(power, top):
    level = 10.0 * np.log10(np.maximum(1e-10, power))
    level -= 10.0 * np.log10(max(1e-10, power.max()))
    return np.maximum(level, level.max() - top)


@case("i2[n, 2]", precision="f4")
def mu_law(pcm):
    x = pcm.mean(axis=1, dtype=np.float32) / np.iinfo(pcm.dtype).max
    return np.sign(x) * np.log1p(255 * np.abs(x)) / np.log1p(255)


@case("f4[n]")
def fade_and_normalise(x):
    ramp = np.linspace(0.0, 1.0, len(x) // 10)
    x[: len(ramp)] *= ramp
    x[-len(ramp) :] *= ramp[::-1]
    return np.int16(x / max(abs(x)) * 32767)


@case("positive[6]", "f8[n]")
def additive_synthesis(amplitudes, phase):
    wave = np.zeros(len(phase))
    for harmonic, amplitude in enumerate(amplitudes, start=1):
        wave += amplitude * np.sin(2 * np.pi * harmonic * phase)
    return wave


@case("f8[n]", 8)
def autocorrelation(x, lags):
    x = x - np.mean(x)
    return np.array([1.0] + [np.dot(x[:-k], x[k:]) / np.dot(x, x) for k in range(1, lags)])


@case("rising[m]", "f8[m]", "positive[m]")
def periodogram(t, y, frequencies):
    phase = np.outer(frequencies, t)
    return (np.cos(phase) @ y) ** 2 + (np.sin(phase) @ y) ** 2


@case("rising[r]", "f8[r]")
def resample(t, y):
    return np.interp(np.linspace(t[0], t[-1], 4 * len(t)), t, y)


@case("f8[n]", "f8[n]")
def demodulate(i, q):
    return np.diff(np.unwrap(np.arctan2(q, i)))


@case("f8[r, 16]", 0.3)
def haar_shrink(x, threshold):
    low, high = (x[:, ::2] + x[:, 1::2]) / np.sqrt(2), (x[:, ::2] - x[:, 1::2]) / np.sqrt(2)
    high = np.sign(high) * np.maximum(np.abs(high) - threshold, 0)
    out = np.empty_like(x)
    out[:, ::2], out[:, 1::2] = low + high, low - high
    return out / np.sqrt(2)


@case("gappy[n]")
def forward_fill(x):
    index = np.where(~np.isnan(x), np.arange(x.size), 0)
    np.maximum.accumulate(index, out=index)
    return x[index]


@case("f8[n]", "f8[5]")
def calibrate(x, coefficients):
    return np.polyval(coefficients, x), polynomial.polyval(x, coefficients)


@case("u8[n]")
def mix_bits(z):
    z = z + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z ^= z >> 27
    return (z >> 11) * 2.0**-53, np.bitwise_xor.reduce(z)


@case("u1[m, 32]", "u1[m, 32]")
def hamming_distances(a, b):
    return np.bitwise_count(a[:, None] ^ b).sum(axis=2, dtype=np.int32)


@case("f8[n]")
def detrend(y):
    t = np.arange(len(y), dtype=y.dtype)
    slope = ((t - t.mean()) * (y - y.mean())).sum() / ((t - t.mean()) ** 2).sum()
    return y - y.mean() - slope * (t - t.mean())
