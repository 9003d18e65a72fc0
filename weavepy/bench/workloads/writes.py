"""Writes to a few rows of a large table. A size such as `32-of-16Ki` gives both counts of rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from weavepy.bench.units import parse_size
from weavepy.bench.workload import Call, Workload
from weavepy.bench.workloads import peers
from weavepy.bench.workloads.peers import Array, prange, torch

WIDTH = 64
HEADS = 8
CELLS = 4096
SIZES = ["32-of-16Ki", "32-of-256Ki", "64Ki-of-256Ki"]


def counts(size: str) -> list[int]:
    return [int(parse_size(part)) for part in size.split("-of-")]


def some_rows(size: str, rng: np.random.Generator) -> Array:
    picked, rows = counts(size)
    return rng.choice(rows, picked, replace=False)


def add_jax_in_place(workload: Workload, function: Callable[..., Any], written: int) -> None:
    """`function` returns the new values of its first `written` arguments, and then its result."""

    def prepare(*inputs: Any) -> Call:
        import jax

        step = jax.jit(function, donate_argnums=range(written))
        arrays = [jax.numpy.array(x) for x in inputs]

        def call() -> Any:
            *arrays[:written], result = step(*arrays)
            return result.block_until_ready()

        return call

    workload.add("jax", prepare=prepare, requires="jax")


def move_rows(table: Any, rows: Any, others: Any, change: Any) -> Any:
    table[rows] -= change
    table[others] += change
    return table[rows[:4]]


def move_rows_loop(table: Array, rows: Array, others: Array, change: Array) -> Any:
    for i in prange(len(rows)):
        source = table[rows[i]]
        for j in range(table.shape[1]):
            source[j] -= change[i, j]
    for i in prange(len(others)):
        target = table[others[i]]
        for j in range(table.shape[1]):
            target[j] += change[i, j]
    return table[rows[:4]]


def move_rows_torch(table: Any, rows: Any, others: Any, change: Any) -> Any:
    table.index_add_(0, rows, change, alpha=-1)
    table.index_add_(0, others, change)
    return torch.index_select(table, 0, rows[:4])


def move_rows_jax(table: Any, rows: Any, others: Any, change: Any) -> Any:
    table = table.at[rows].add(-change).at[others].add(change)
    return table, table[rows[:4]]


write_rows = Workload(
    "write-rows",
    description="float32 table[rows] -= change; table[others] += change, on rows of 64",
    sizes=SIZES,
    inputs=lambda size, rng: (
        peers.normal(rng, counts(size)[1], WIDTH),
        some_rows(size, rng),
        some_rows(size, rng),
        peers.normal(rng, counts(size)[0], WIDTH),
    ),
    reference=move_rows,
    nbytes=lambda size: 5 * 4 * WIDTH * counts(size)[0],
)
peers.add_weavepy(write_rows, move_rows)
peers.add_numpy(write_rows, move_rows)
peers.add_numba(write_rows, move_rows_loop)
write_rows.add(
    "torch",
    prepare=lambda *inputs: partial(peers.with_torch(move_rows_torch), *peers.as_tensors(inputs)),
    requires="torch",
)
add_jax_in_place(write_rows, move_rows_jax, 1)


def fill_cache(cache: Any, positions: Any, keys: Any, values: Any) -> Any:
    cache[0][:, positions] = keys
    cache[1][:, positions] = values
    return cache[:, 0, positions[:2]]


def fill_cache_loop(cache: Array, positions: Array, keys: Array, values: Array) -> Any:
    for head in prange(cache.shape[1]):
        for i in range(len(positions)):
            key, value = cache[0, head, positions[i]], cache[1, head, positions[i]]
            for j in range(cache.shape[3]):
                key[j], value[j] = keys[head, i, j], values[head, i, j]
    return cache[:, 0][:, positions[:2]]


def fill_cache_jax(cache: Any, positions: Any, keys: Any, values: Any) -> Any:
    cache = cache.at[0, :, positions].set(keys.swapaxes(0, 1))
    cache = cache.at[1, :, positions].set(values.swapaxes(0, 1))
    return cache, cache[:, 0][:, positions[:2]]


def cache_inputs(size: str, rng: np.random.Generator) -> tuple[Array, ...]:
    picked, length = (count // (2 * HEADS) for count in counts(size))
    keys, values = peers.normal(rng, 2, HEADS, picked, WIDTH)
    positions = rng.choice(length, picked, replace=False)
    return peers.normal(rng, 2, HEADS, length, WIDTH), positions, keys, values


write_cache = Workload(
    "write-cache",
    description="float32 cache[0][:, positions] = keys, and likewise values, for 8 heads of 64",
    sizes=SIZES,
    inputs=cache_inputs,
    reference=fill_cache,
    nbytes=lambda size: 2 * 4 * WIDTH * counts(size)[0],
)
peers.add_weavepy(write_cache, fill_cache)
peers.add_numpy(write_cache, fill_cache)
peers.add_numba(write_cache, fill_cache_loop)
write_cache.add(
    "torch",
    prepare=lambda *inputs: partial(fill_cache, *peers.as_tensors(inputs)),
    requires="torch",
)
add_jax_in_place(write_cache, fill_cache_jax, 1)


def move_particles(places: Any, totals: Any, active: Any, moves: Any) -> Any:
    places[active] = (places[active] + moves) % CELLS
    np.add.at(totals, places[active, 0], 1)
    return totals[:16].copy()


def move_particles_loop(places: Array, totals: Array, active: Array, moves: Array) -> Any:
    for i in prange(len(active)):
        for axis in range(3):
            places[active[i], axis] = (places[active[i], axis] + moves[i, axis]) % CELLS
    for particle in active:
        totals[places[particle, 0]] += 1
    return totals[:16].copy()


def move_particles_jax(places: Any, totals: Any, active: Any, moves: Any) -> Any:
    places = places.at[active].set((places[active] + moves) % CELLS)
    totals = totals.at[places[active, 0]].add(1)
    return places, totals, totals[:16]


write_particles = Workload(
    "write-particles",
    description="moves some particles on an int32 lattice, then counts them by where they now are",
    sizes=SIZES,
    inputs=lambda size, rng: (
        rng.integers(0, CELLS, (counts(size)[1], 3), np.int32),
        np.zeros(CELLS, np.int64),
        some_rows(size, rng),
        rng.integers(-9, 10, (counts(size)[0], 3), np.int32),
    ),
    reference=move_particles,
    nbytes=lambda size: 60 * counts(size)[0],
)
peers.add_weavepy(write_particles, move_particles)
peers.add_numpy(write_particles, move_particles)
peers.add_numba(write_particles, move_particles_loop)
add_jax_in_place(write_particles, move_particles_jax, 2)
