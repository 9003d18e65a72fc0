import math

import numpy as np

from real_code.inputs import case


def _as_columns(x):
    x = np.asanyarray(x)
    if not np.issubdtype(x.dtype, np.floating):
        x = x.astype(float)
    if x.ndim > 2:
        raise ValueError(f"expected a matrix, not {x.ndim} axes")
    return x.reshape(len(x), -1)


@case("i2[r, 16]")
def standardise(x):
    x = _as_columns(x)
    spread = x.std(axis=0)
    spread[spread == 0.0] = 1.0
    return (x - x.mean(axis=0)) / spread


@case("f4[n]")
def describe(x):
    z = (x - x.mean()) / x.std()
    return dict(n=x.size, low=x.min(), high=x.max(), skew=(z**3).mean(), tails=np.mean(z**4) - 3)


@case("gappy[r, 16]")
def impute_and_scale(x):
    means = np.nanmean(x, axis=0)
    missing = np.where(np.isnan(x))
    x[missing] = np.take(means, missing[1])
    return (x - np.nanmin(x, 0)) / (np.nanmax(x, 0) - np.nanmin(x, 0))


@case("gappy[n]", "gappy[n]")
def skill_scores(observed, model):
    valid = np.isfinite(observed) & np.isfinite(model)
    observed, model = observed[valid], model[valid]
    error = model - observed
    efficiency = 1 - np.sum(error**2) / np.sum((observed - observed.mean()) ** 2)
    return math.sqrt(np.sum(error**2) / len(error)), np.abs(error).mean(), efficiency


@case("f8[n]", 3)
def sigma_clip(x, rounds):
    keep = np.ones(len(x), dtype=bool)
    for _ in range(rounds):
        keep = np.abs(x - x[keep].mean()) < 2.5 * x[keep].std()
    return np.where(keep, x, np.nan), int(keep.sum())


@case("bool[n]", "unit[n]", 0.5)
def precision_and_recall(truth, score, threshold):
    guess = score >= threshold
    hits = int(np.sum(guess & truth))
    precision = hits / max(int(guess.sum()), 1)
    recall = hits / max(np.count_nonzero(truth), 1)
    return precision, recall, round(2 * precision * recall / (precision + recall), 4)


@case("<12[n]", "<10[n]", 10)
def mean_overlap(truth, guess, classes):
    known = (truth >= 0) & (truth < classes)
    pairs = classes * truth[known].astype(int) + guess[known]
    confusion = np.bincount(pairs, minlength=classes**2).reshape(classes, classes)
    union = confusion.sum(1) + confusion.sum(0) - np.diag(confusion)
    return np.nanmean(np.diag(confusion) / union)


@case("unit[n]", "bool[n]")
def calibration_error(confidence, correct):
    bins = np.digitize(confidence, np.linspace(0, 1, 11)) - 1
    gaps = np.bincount(bins, confidence - correct, 10)
    return np.abs(gaps).sum() / len(bins)


@case("<20[n]", "f8[n]", 20)
def group_statistics(groups, values, count):
    sizes = np.bincount(groups, minlength=count)
    means = np.bincount(groups, values, count) / np.maximum(sizes, 1)
    tops = np.full(count, -np.inf)
    np.maximum.at(tops, groups, values)
    return values - means[groups], tops


@case("positive[m, m]")
def mutual_information(counts):
    joint = counts / float(np.sum(counts))
    independent = joint.sum(1)[:, None] * joint.sum(0)[None, :]
    seen = joint > 0
    return np.sum(joint[seen] * np.log2(joint[seen] / independent[seen]))


@case("f8[m]", "f8[m]")
def kernel_density(samples, grid):
    width = 1.06 * samples.std() * len(samples) ** (-1 / 5)
    u = np.subtract.outer(grid, samples) / width
    return np.exp(-0.5 * u**2).mean(axis=1) / (width * np.sqrt(2 * np.pi))


@case("positive[m]")
def gini(x):
    return np.abs(np.subtract.outer(x, x)).mean() / (2 * np.mean(x))


@case("f8[m]", "<m[m, m]")
def bootstrap_error(x, picks):
    return x[picks].mean(axis=1).std(ddof=1)


@case("f8[n]", "f8[n]", "positive[n]")
def weighted_fit(x, y, w):
    x0, y0 = np.average(x, weights=w), np.average(y, weights=w)
    slope = np.sum(w * (x - x0) * (y - y0)) / np.sum(w * (x - x0) ** 2)
    return slope, y0 - slope * x0, np.corrcoef(x, y)[0, 1]


@case("f8[m, m]")
def correlation_matrix(x):
    return np.corrcoef(x)


@case("f8[n]", "unit[n]")
def resample_particles(log_weights, draws):
    weights = np.exp(log_weights - log_weights.max())
    weights /= sum(weights)
    return np.searchsorted(np.cumsum(weights), draws), 1.0 / np.sum(np.square(weights))


@case("f8[n]")
def categories(x):
    grade = np.select([x < -1, x < 0, x < 1], [0, 1, 2], default=3)
    return np.isin(grade, (0, 3)), np.histogram(x, bins=20)[0]


@case("<n[n]", "<n[r]")
def known_ids(ids, allowed):
    return np.isin(ids, allowed).mean()


@case("positive[m, m]", 3)
def sinkhorn(cost, rounds):
    kernel = np.exp(-cost / 0.5)
    u = np.ones(len(cost)) / len(cost)
    for _ in range(rounds):
        v = 1.0 / (kernel.T @ u)
        u = 1.0 / (kernel @ v)
    return np.sum(u[:, None] * kernel * v * cost)


@case("positive[c, c]")
def shortest_paths_through_hubs(d):
    for k in range(5):
        d = np.minimum(d, d[:, k, np.newaxis] + d[np.newaxis, k, :])
    return d


@case("f8[r, 16]", "<16[r]")
def masked_by_length(x, lengths):
    valid = np.arange(x.shape[1]) < lengths[:, None]
    last = np.take_along_axis(x, np.maximum(lengths - 1, 0)[:, None], axis=1).squeeze(1)
    return np.sum(x, axis=1, where=valid) / np.clip(valid.sum(1), 1, None), last
