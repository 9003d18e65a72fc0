"""Ordinary jobs. Each takes the data, and returns the function that is timed."""

import os

import numpy as np

import weavepy as wp

FEATURES = 32
ROUNDS = 10


def dataset(rows, rng):
    """Features, and a smooth noisy target."""
    x = rng.standard_normal((rows, FEATURES), np.float32)
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + 0.1 * rng.standard_normal(rows, np.float32)
    return x, y


def mlp(x, y):
    import torch

    # Left alone, PyTorch would cap every library of the process at the number of cores.
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    batches = list(zip(*(torch.from_numpy(a).chunk(16) for a in (x, y[:, None])), strict=True))
    hidden = 256

    def train():
        torch.manual_seed(0)
        model = torch.nn.Sequential(
            torch.nn.Linear(FEATURES, hidden),
            torch.nn.ReLU(),
            torch.nn.Linear(hidden, hidden),
            torch.nn.ReLU(),
            torch.nn.Linear(hidden, 1),
        )
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for features, targets in batches:
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(features), targets)
            loss.backward()
            optimizer.step()
        return loss.item()

    return train


def lightgbm(x, y):
    import lightgbm

    def fit():
        options = {"objective": "regression", "verbose": -1, "force_col_wise": True}
        return lightgbm.train(options, lightgbm.Dataset(x, y), ROUNDS).predict(x[:100])

    return fit


def xgboost(x, y):
    import xgboost

    def fit():
        model = xgboost.train({"max_depth": 5}, xgboost.QuantileDMatrix(x, y), ROUNDS)
        return model.inplace_predict(x[:100])

    return fit


def histogram_boosting(x, y):
    from sklearn.ensemble import HistGradientBoostingRegressor

    model = HistGradientBoostingRegressor(max_iter=ROUNDS, early_stopping=False, random_state=0)
    return lambda: model.fit(x, y).predict(x[:100])


def kmeans(x, y):
    from sklearn.cluster import KMeans

    clusters = 32
    model = KMeans(clusters, init=x[:clusters], max_iter=5 * ROUNDS, tol=0)
    return lambda: model.fit(x).inertia_


def torch_op(x):
    import torch

    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    source, result = torch.from_numpy(x), torch.empty(len(x))
    return lambda: torch.erf(source, out=result)


def fused_call(x):
    @wp.fuse
    def total(x):
        return np.sum(np.exp(-x * x) * np.cos(x))

    return lambda: total(x)


def in_turn(x):
    op, fused = torch_op(x), fused_call(x)
    return lambda: (op().numpy(), fused())
