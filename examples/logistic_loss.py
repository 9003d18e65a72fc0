"""Fuses a logistic loss, checks it against NumPy in float64, and times both. Run by `make demo`."""

import statistics
import time
import timeit

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import weavepy as wp


def logistic_loss(x, y):
    return np.mean(-y * x + np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


fused_loss = wp.fuse(logistic_loss)


def digits():
    """A classifier's ten scores for each of 1,797 handwritten digits, and the one-hot labels."""
    images, labels = load_digits(return_X_y=True)
    model = LogisticRegression(max_iter=200).fit(images / 16, labels)
    scores = model.decision_function(images / 16)
    return scores.astype(np.float32), np.eye(10, dtype=np.float32)[labels]


def random_scores(size):
    rng = np.random.default_rng(0)
    return 3 * rng.standard_normal(size, np.float32), rng.random(size, np.float32).round()


def median_seconds(function, *arguments):
    timer = timeit.Timer(lambda: function(*arguments))
    calls = max(1, int(0.03 / timer.timeit(1)))
    return statistics.median(timer.repeat(7, calls)) / calls


def compare(title, x, y):
    start = time.perf_counter()
    result = fused_loss(x, y)
    first_call = time.perf_counter() - start
    expected = logistic_loss(x.astype(np.float64), y.astype(np.float64))
    error = abs(float(result) - expected) / expected
    if not error < 1e-5:
        raise SystemExit(f"{title}: weavepy gave {result}, and NumPy in float64 gives {expected}")

    plain, fused = median_seconds(logistic_loss, x, y), median_seconds(fused_loss, x, y)
    print(f"\n{title}: float32 {x.shape}")
    print(f"  loss     {result:.7f}; in float64 {expected:.7f} (relative error {error:.0e})")
    print(f"  NumPy    {plain * 1e6:10,.1f} us")
    print(f"  weavepy  {fused * 1e6:10,.1f} us, {plain / fused:.1f}x as fast", end="")
    print(f" (first call, with tracing and compiling: {first_call * 1e3:.0f} ms)")


def main():
    print("mean(-y * x + maximum(x, 0) + log1p(exp(-abs(x))))", end=" ")
    print(f"on {wp.get_num_threads()} threads")
    compare("scikit-learn's digits", *digits())
    x, y = random_scores(16 * 2**20)
    compare("Random scores", x, y)
    print(f"\nWhat weavepy ran:\n{fused_loss.explain(x, y)}")


if __name__ == "__main__":
    main()
