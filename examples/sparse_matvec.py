"""A sparse matrix-vector product and a dot product, with numba bodies.

The matrix is in compressed sparse row form, and its first rows are far fuller than the rest, as in
a graph sorted by degree. Needs numba.
"""

import functools
import operator
import timeit

import numba
import numpy as np

import weavepy as wp

ROWS = 200_000


@numba.njit
def multiply_rows(start, stop, row_starts, columns, values, x, y):
    for row in range(start, stop):
        total = 0.0
        for entry in range(row_starts[row], row_starts[row + 1]):
            total += values[entry] * x[columns[entry]]
        y[row] = total


@numba.njit
def partial_dot(start, stop, x, y):
    total = 0.0
    for i in range(start, stop):
        total += x[i] * y[i]
    return total


def main() -> None:
    rng = np.random.default_rng(0)
    lengths = 2 + 200_000 // np.arange(10, ROWS + 10)
    row_starts = np.concatenate([[0], np.cumsum(lengths)])
    columns = rng.integers(0, ROWS, row_starts[-1], np.uint32)
    values, x, y = rng.random(row_starts[-1]), rng.random(ROWS), np.zeros(ROWS)
    matrix = row_starts, columns, values

    parallel = functools.partial(wp.parallel_for, ROWS, multiply_rows, *matrix, x, y)
    serial = functools.partial(multiply_rows, 0, ROWS, *matrix, x, np.zeros(ROWS))
    # The first call of each compiles it.
    times = [min(timeit.repeat(run, number=1, repeat=10)) for run in (parallel, serial)]
    energy = wp.parallel_reduce(ROWS, partial_dot, operator.add, x, y)

    expected = np.add.reduceat(values * x[columns], row_starts[:-1])
    np.testing.assert_allclose(y, expected, rtol=1e-10)
    np.testing.assert_allclose(energy, x @ expected, rtol=1e-10)
    print(f"{ROWS} rows, {values.size} entries: x'Ax = {energy:.6f}, which agrees with NumPy.")
    print(
        f"{wp.get_num_threads()} threads: {times[0] * 1e3:.2f} ms, serial: {times[1] * 1e3:.2f} ms"
    )


if __name__ == "__main__":
    main()
