"""numba functions as tasks and in wp.map, and what their calls cannot share."""

import functools

import numpy as np
import pytest
from support import run_child

import weavepy as wp

numba = pytest.importorskip("numba")
from weavepy.interop import numba_bodies  # noqa: E402


def test_calls_run_without_the_gil():
    run_child(
        """
        import functools, numba, numpy as np, weavepy as wp

        @numba.njit
        def handshake(own, flags):
            flags[own] = 1
            while not np.any(flags[1 - own : 2 - own].copy()):
                pass

        for start in (wp.spawn, wp.Executor().submit):
            flags = np.zeros(2)
            for future in [start(handshake, own, flags=flags) for own in range(2)]:
                future.result()
        wp.map(functools.partial(handshake, flags=np.zeros(2)), range(2))
        """,
        env={"WEAVEPY_NUM_THREADS": 2},
    )


@numba.njit
def scaled(x, factor=2, offset=0):
    if factor < 0:
        raise ValueError("negative", factor)
    return x * factor + offset


def test_arguments_and_errors_are_those_of_a_direct_call():
    assert wp.spawn(scaled, 3).result() == 6
    assert wp.spawn(functools.partial(scaled, offset=1), x=3).result() == 7
    assert wp.spawn(scaled, 3, -1, 0).exception().args == ("negative", -1)
    with pytest.raises(TypeError, match="colour"):
        wp.spawn(scaled, 3, colour=1).result()
    with pytest.raises(TypeError, match="No matching definition"):
        wp.spawn(numba.njit("int64(int64)")(lambda x: x), None).result()


@pytest.mark.slow
def test_tasks_may_append_to_one_typed_list(two_threads):
    @numba.njit
    def extend(items):
        for i in range(200_000):
            items.append(i)

    items = numba.typed.List([0])
    wp.map(extend, [items] * 8)
    assert len(items) == 1 + 8 * 200_000


@numba.njit
def draw(start, stop, rng, out):
    for i in range(start, stop):
        out[i] = rng.random()


def test_tasks_take_turns_at_a_generator(two_threads):
    rng, out = np.random.default_rng(0), np.zeros((8, 200_000))
    with wp.scope():
        for row in out:
            wp.spawn(draw, 0, len(row), rng, row)
    assert (np.sort(out, None) == np.sort(np.random.default_rng(0).random(out.size))).all()


@pytest.mark.parametrize("tested", [True, False], ids=["native", "fallback"])
def test_chunks_cannot_share_a_generator(tested, monkeypatch):
    if not tested:
        monkeypatch.setattr(numba_bodies, "TESTED_RELEASES", set())
    body, rng, out = numba.njit(draw.py_func), np.random.default_rng(0), np.zeros(9)
    for loop in (
        lambda: wp.parallel_for(9, body, rng, out),
        lambda: wp.parallel_for(9, body, (1, rng), out),
        lambda: wp.parallel_for(9, body, rng, rng),
        lambda: wp.parallel_reduce(9, body, max, rng, out),
        lambda: wp.parallel_for_staged(9, lambda _: out, body, lambda *_: None, rng),
    ):
        with pytest.raises(TypeError, match="cannot share a random Generator"):
            loop()


@pytest.mark.slow
def test_the_two_ways_that_the_refusal_advises(two_threads):
    @numba.njit
    def draw_rows(start, stop, streams, out):
        for row in range(start, stop):
            draw(0, out.shape[1], streams[row], out[row])

    out = np.zeros((8, 1000))
    wp.parallel_for(8, draw_rows, numba.typed.List(np.random.default_rng(0).spawn(8)), out, grain=1)
    assert (out == [rng.random(1000) for rng in np.random.default_rng(0).spawn(8)]).all()
    out = np.zeros(8000)
    wp.parallel_for_staged(8000, lambda _: np.random.default_rng(), draw, lambda *_: None, out)
    assert len(set(out)) == 8000
