"""Everyday NumPy functions, each in the form in which people write it."""

import math
from typing import Any

import numpy as np

from weavepy.bench.units import Gi, Ki, Mi
from weavepy.bench.workload import Call, Workload
from weavepy.bench.workloads import peers
from weavepy.bench.workloads.peers import Array, Function, prange, torch

f32 = np.float32


def _workload(name: str, function: Function, *spellings: Function, **definition: Any) -> Workload:
    definition = {"sizes": [Ki, 64 * Ki, 16 * Mi], **definition}
    workload = Workload(f"kernel-{name}", reference=function, max_size=Gi // 4, **definition)
    peers.add_weavepy(workload, function)
    peers.add_numpy(workload, function, *spellings)
    return workload


# Black-Scholes. NumPy has no erf, so the normal distribution is the polynomial from Abramowitz
# and Stegun, 26.2.17. A peer that has erf may use that.
RATE, VOLATILITY = 0.02, 0.3
A1, A2, A3, A4, A5 = 0.31938153, -0.356563782, 1.781477937, -1.821255978, 1.330274429
P, DENSITY = 0.2316419, 1 / math.sqrt(2 * math.pi)
DRIFT = RATE + 0.5 * VOLATILITY**2


def normal_cdf(d: Array) -> Any:
    k = 1 / (1 + P * np.abs(d))
    tail = DENSITY * np.exp(-0.5 * d * d) * k * (A1 + k * (A2 + k * (A3 + k * (A4 + k * A5))))
    return np.where(d > 0, 1 - tail, tail)


def black_scholes(price: Array, strike: Array, years: Array) -> Any:
    deviation = VOLATILITY * np.sqrt(years)
    d1 = (np.log(price / strike) + DRIFT * years) / deviation
    return price * normal_cdf(d1) - strike * np.exp(-RATE * years) * normal_cdf(d1 - deviation)


def black_scholes_by_erf(erf: Function, price: Any, strike: Any, years: Any) -> Any:
    deviation = VOLATILITY * np.sqrt(years)
    d1 = (np.log(price / strike) + DRIFT * years) / deviation
    above, below = (0.5 + 0.5 * erf(d * 0.5**0.5) for d in (d1, d1 - deviation))
    return price * above - strike * np.exp(-RATE * years) * below


def black_scholes_torch(price: Any, strike: Any, years: Any) -> Any:
    return black_scholes_by_erf(torch.erf, price, strike, years)


def black_scholes_jax(price: Any, strike: Any, years: Any) -> Any:
    import jax

    return black_scholes_by_erf(jax.lax.erf, price, strike, years)


def black_scholes_loop(price: Array, strike: Array, years: Array) -> Array:
    def cdf(d: Any) -> Any:
        k = f32(1) / (f32(1) + f32(P) * abs(d))
        series = k * (f32(A1) + k * (f32(A2) + k * (f32(A3) + k * (f32(A4) + k * f32(A5)))))
        tail = f32(DENSITY) * np.exp(f32(-0.5) * d * d) * series
        return f32(1) - tail if d > 0 else tail

    out = np.empty_like(price)
    for i in prange(price.size):
        deviation = f32(VOLATILITY) * np.sqrt(years[i])
        d1 = (np.log(price[i] / strike[i]) + f32(DRIFT) * years[i]) / deviation
        discounted = strike[i] * np.exp(f32(-RATE) * years[i])
        out[i] = price[i] * cdf(d1) - discounted * cdf(d1 - deviation)
    return out


def black_scholes_numexpr(price: Array, strike: Array, years: Array) -> Call:
    def cdf(d: str) -> str:
        k = f"(1 / (1 + p * abs({d})))"
        series = f"{k} * (a1 + {k} * (a2 + {k} * (a3 + {k} * (a4 + {k} * a5))))"
        tail = f"(density * exp(-half * {d} * {d}) * {series})"
        return f"where({d} > 0, 1 - {tail}, {tail})"

    # numexpr computes each repeated subexpression once.
    d1 = "((log(price / strike) + drift * years) / (volatility * sqrt(years)))"
    d2 = f"({d1} - volatility * sqrt(years))"
    constants = {"a1": A1, "a2": A2, "a3": A3, "a4": A4, "a5": A5, "p": P, "half": 0.5}
    constants |= {"density": DENSITY, "drift": DRIFT, "rate": RATE, "volatility": VOLATILITY}
    expression = f"price * {cdf(d1)} - strike * exp(-rate * years) * {cdf(d2)}"
    return peers.numexpr_call(expression, price=price, strike=strike, years=years, **constants)


options = _workload(
    "black-scholes",
    black_scholes,
    description="float32 prices of European call options",
    inputs=lambda n, rng: tuple(
        peers.uniform(rng, low, high, n) for low, high in [(10, 50), (10, 50), (0.25, 5)]
    ),
)
peers.add_numexpr(options, black_scholes_numexpr)
peers.add_numba(options, black_scholes_loop)
peers.add_torch(options, black_scholes, black_scholes_torch, compile_all=True)
peers.add_jax(options, black_scholes, black_scholes_jax)


EARTH_DIAMETER = 12742.0
RADIANS = math.pi / 180


def haversine(lat1: Array, lon1: Array, lat2: Array, lon2: Array) -> Any:
    phi1, phi2 = np.deg2rad(lat1), np.deg2rad(lat2)
    across = np.sin(np.deg2rad(lon2 - lon1) / 2) ** 2
    a = np.sin((phi2 - phi1) / 2) ** 2 + np.cos(phi1) * np.cos(phi2) * across
    return EARTH_DIAMETER * np.arcsin(np.sqrt(a))


def haversine_loop(lat1: Array, lon1: Array, lat2: Array, lon2: Array) -> Array:
    out = np.empty_like(lat1)
    for i in prange(out.size):
        phi1, phi2 = lat1[i] * f32(RADIANS), lat2[i] * f32(RADIANS)
        along = np.sin((phi2 - phi1) * f32(0.5))
        across = np.sin((lon2[i] - lon1[i]) * f32(RADIANS / 2))
        a = along * along + np.cos(phi1) * np.cos(phi2) * across * across
        out[i] = f32(EARTH_DIAMETER) * np.arcsin(np.sqrt(a))
    return out


def haversine_numexpr(lat1: Array, lon1: Array, lat2: Array, lon2: Array) -> Call:
    a = "sin((lat2-lat1)*h)**2 + cos(lat1*r) * cos(lat2*r) * sin((lon2-lon1)*h)**2"
    points = {"lat1": lat1, "lon1": lon1, "lat2": lat2, "lon2": lon2}
    expression = f"d * arcsin(sqrt({a}))"
    return peers.numexpr_call(expression, r=RADIANS, h=RADIANS / 2, d=EARTH_DIAMETER, **points)


distances = _workload(
    "haversine",
    haversine,
    description="float32 great-circle distances between pairs of points",
    inputs=lambda n, rng: tuple(peers.uniform(rng, -70, 70, n) for _ in range(4)),
)
peers.add_numexpr(distances, haversine_numexpr)
peers.add_numba(distances, haversine_loop)
peers.add_torch(distances, haversine)
peers.add_jax(distances, haversine)


FEATURES, CENTROIDS = 8, 10


def nearest_centroid(points: Array, centroids: Array) -> Any:
    return ((points[:, None, :] - centroids[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)


def nearest_centroid_by_product(points: Any, centroids: Any) -> Any:
    return (points @ (-2 * centroids.T) + (centroids * centroids).sum(1)).argmin(1)


def nearest_centroid_cdist(points: Any, centroids: Any) -> Any:
    return torch.cdist(points, centroids).argmin(1)


def nearest_centroid_loop(points: Array, centroids: Array) -> Array:
    labels = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        least, nearest = np.finfo(np.float32).max, 0
        for j in range(len(centroids)):
            distance = f32(0)
            for k in range(points.shape[1]):
                difference = points[i, k] - centroids[j, k]
                distance += difference * difference
            if distance < least:
                least, nearest = distance, j
        labels[i] = nearest
    return labels


def clustered_points(n: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Clusters far enough apart that rounding cannot change a label."""
    count = max(1, n // FEATURES)
    centroids = 4 * peers.normal(rng, CENTROIDS, FEATURES)
    noise = peers.uniform(rng, -1, 1, count, FEATURES)
    return centroids[rng.integers(CENTROIDS, size=count)] + noise, centroids


clusters = _workload(
    "nearest-centroid",
    nearest_centroid,
    nearest_centroid_by_product,
    description="float32 labels of (size / 8, 8) points among 10 centroids, by broadcasting",
    inputs=clustered_points,
    flops=lambda n: 3 * n * CENTROIDS,
)
peers.add_numba(clusters, nearest_centroid_loop)
peers.add_torch(
    clusters,
    nearest_centroid,
    nearest_centroid_by_product,
    nearest_centroid_cdist,
    compile_all=True,
)
peers.add_jax(clusters, nearest_centroid, nearest_centroid_by_product)


def stencil(u: Array) -> Any:
    return 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def stencil_in_place(u: Any) -> Any:
    total = u[1:-1, 1:-1] + u[:-2, 1:-1]
    for neighbour in u[2:, 1:-1], u[1:-1, :-2], u[1:-1, 2:]:
        total += neighbour
    total *= 0.2
    return total


def stencil_loop(u: Array) -> Array:
    out = np.empty((u.shape[0] - 2, u.shape[1] - 2), np.float32)
    for i in prange(out.shape[0]):
        above, row, below = u[i], u[i + 1], u[i + 2]
        for j in range(out.shape[1]):
            out[i, j] = f32(0.2) * (row[j + 1] + above[j + 1] + below[j + 1] + row[j] + row[j + 2])
    return out


def stencil_numexpr(u: Array) -> Call:
    views = {"c": u[1:-1, 1:-1], "n": u[:-2, 1:-1], "s": u[2:, 1:-1]}
    return peers.numexpr_call("k * (c+n+s+w+e)", k=0.2, w=u[1:-1, :-2], e=u[1:-1, 2:], **views)


grid = _workload(
    "stencil",
    stencil,
    stencil_in_place,
    description="float32 5-point average over a square grid of that many cells",
    inputs=lambda n, rng: (peers.normal(rng, *[max(3, math.isqrt(n))] * 2),),
)
peers.add_numexpr(grid, stencil_numexpr)
peers.add_numba(grid, stencil_loop)
peers.add_torch(grid, stencil, stencil_in_place)
peers.add_jax(grid, stencil)


def statistics(x: Array) -> Any:
    return x.min(), x.max(), x.mean(), x.std()


def statistics_by_product(x: Array) -> Any:
    mean = x.mean()
    centred = x - mean
    return x.min(), x.max(), mean, np.sqrt(centred @ centred / len(x))


def statistics_loop(x: Array) -> Any:
    low, high, total, squares = x[0], x[0], 0.0, 0.0
    for i in prange(x.size):
        low = min(low, x[i])
        high = max(high, x[i])
        total += x[i]
        squares += np.float64(x[i]) * x[i]
    mean = total / x.size
    return low, high, mean, math.sqrt(squares / x.size - mean * mean)


def statistics_torch(x: Any) -> Any:
    return x.min(), x.max(), x.mean(), x.std(correction=0)


def statistics_torch_paired(x: Any) -> Any:
    mean = x.mean()
    return *torch.aminmax(x), mean, (x - mean).square().mean().sqrt()


summary = _workload(
    "statistics",
    statistics,
    statistics_by_product,
    description="float32 min, max, mean and standard deviation together",
    inputs=lambda n, rng: (1 + peers.normal(rng, n),),
)
peers.add_numba(summary, statistics_loop)
peers.add_torch(summary, statistics_torch, statistics_torch_paired)
peers.add_jax(summary, statistics)


def outer_exp(a: Array, b: Array) -> Any:
    return np.exp(np.outer(a, b)).sum()


def outer_exp_loop(a: Array, b: Array) -> float:
    total = 0.0
    for i in prange(a.size):
        for j in range(b.size):
            total += np.exp(a[i] * b[j])
    return total


outer = Workload(
    "outer-exp",
    description="float32 exp(outer(a, b)).sum(), where the product has that many elements",
    sizes=[16 * Mi],
    max_size=Gi // 4,
    inputs=lambda n, rng: tuple(peers.uniform(rng, -1, 1, math.isqrt(n)) for _ in range(2)),
    reference=outer_exp,
    nbytes=lambda n: 0,
)
peers.add_weavepy(outer, outer_exp)
peers.add_numpy(outer, outer_exp)
peers.add_numba(outer, outer_exp_loop)
peers.add_torch(outer, outer_exp)
peers.add_jax(outer, outer_exp)
