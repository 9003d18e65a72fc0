"""wheel_jobs.py WHEEL RESULTS.npz [install]: real work in one wheel, at several thread counts.

It ends with the same work in a forked child unless it is on a real libgomp, where that hangs.
"""

import os
import sys
from pathlib import Path

import numpy as np

THREAD_COUNTS = [2, 5]
rng = np.random.default_rng(0)
X = rng.standard_normal((3000, 16), np.float32)
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]


def torch_jobs(threads):
    import torch

    torch.set_num_threads(threads)
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Conv2d(8, 32, 3),
        torch.nn.BatchNorm2d(32),
        torch.nn.ReLU(),
        torch.nn.MaxPool2d(2),
        torch.nn.Flatten(),
        torch.nn.Linear(32 * 11 * 11, 64),
        torch.nn.LayerNorm(64),
    )
    images = torch.randn(16, 8, 24, 24, requires_grad=True)
    model(images).softmax(1).square().sum().backward()
    matrix = torch.randn(400, 400, dtype=torch.float64)
    results = {
        "conv backward, weights": model[0].weight.grad,
        "conv backward, input": images.grad,
        "LU": torch.linalg.lu_factor(matrix)[0],
        "QR": torch.linalg.qr(matrix)[1],
        "product": matrix @ matrix,
        "FFT": torch.view_as_real(torch.fft.fft2(matrix)),
        "long FFT": torch.view_as_real(torch.fft.fft(matrix.flatten())),
        "sort": matrix.sort().values,
        "sum": matrix.exp().sum(),
    }
    return {name: value.numpy() for name, value in results.items()}


def sklearn_jobs(threads):
    from sklearn import cluster, ensemble, neighbors
    from threadpoolctl import threadpool_limits

    x = X.astype(np.float64)
    with threadpool_limits(threads, "openmp"):
        boosting = ensemble.HistGradientBoostingClassifier(max_iter=4, random_state=0)
        search = neighbors.NearestNeighbors(algorithm="brute").fit(x)
        return {
            "boosting": boosting.fit(x, Y > 0).predict_proba(x),
            "Lloyd": cluster.KMeans(8, init=x[:8], max_iter=10).fit(x).cluster_centers_,
            "Elkan": cluster.KMeans(8, init=x[:8], max_iter=10, algorithm="elkan").fit(x).labels_,
            "neighbours of a few": search.kneighbors(x[:50])[1],
            "neighbours of all": search.kneighbors(x)[1],
        }


def lightgbm_jobs(threads):
    import lightgbm

    options = {"num_threads": threads, "verbose": -1, "deterministic": True}
    return {
        layout: lightgbm.train({**options, layout: True}, lightgbm.Dataset(X, Y), 5).predict(X)
        for layout in ["force_col_wise", "force_row_wise"]
    }


def xgboost_jobs(threads):
    import xgboost

    data = xgboost.DMatrix(X, Y, nthread=threads)
    return {
        method: xgboost.train({"nthread": threads, "tree_method": method}, data, 4).predict(data)
        for method in ["hist", "approx", "exact"]
    }


def faiss_jobs(threads):
    import faiss

    faiss.omp_set_num_threads(threads)
    wide = np.random.default_rng(1).standard_normal((1000, 192), np.float32)
    wide *= np.geomspace(1, 0.001, 192, dtype=np.float32)
    pca = faiss.PCAMatrix(192, 8)
    pca.train(wide)
    index = faiss.index_factory(16, "IVF16,Flat")
    index.train(X)
    index.add(X)
    # The graph depends on the order of insertion, but an exhaustive walk of it hardly does.
    graph = faiss.IndexHNSWFlat(16, 32)
    graph.add(X[:500])
    graph.hnsw.efSearch = 500
    return {
        "PCA": faiss.vector_to_array(pca.eigenvalues)[:8],
        "inverted lists": index.search(X[:200], 3)[0],
        "graph": graph.search(X[:50], 1)[1],
    }


def numba_jobs(threads):
    import numba

    @numba.njit(parallel=True)
    def norms(x):
        out = np.empty(len(x))
        for i in numba.prange(len(x)):
            out[i] = np.sqrt((x[i] * x[i]).sum())
        return out

    numba.set_num_threads(threads)
    results = {"norms": norms(X)}
    assert numba.threading_layer() == "omp"
    return results


def main(wheel, path, how="as started"):
    if how == "install":
        import weavepy

        weavepy.openmp.install()
    jobs = globals()[f"{wheel}_jobs"]
    results = {
        f"{name} on {threads}": value
        for threads in THREAD_COUNTS
        for name, value in jobs(threads).items()
    }
    lines = Path("/proc/self/maps").read_text().splitlines()
    runtimes = {line.split(maxsplit=5)[-1] for line in lines if "/libgomp" in line}
    np.savez(path, runtimes=sorted(runtimes), **results)
    # numba refuses to go on after a fork if it believes that it is on libgomp.
    if wheel != "numba" and all("weavepy" in runtime for runtime in runtimes):
        if os.fork() == 0:
            jobs(THREAD_COUNTS[0])
            os._exit(0)
        assert os.wait()[1] == 0


if __name__ == "__main__":
    main(*sys.argv[1:])
