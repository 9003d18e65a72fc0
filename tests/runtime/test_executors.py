"""wp.Executor, the standard waits on its futures, and `await`."""

import asyncio
import concurrent.futures as cf
import contextvars
import gc
import queue
import threading
import time

import pytest
from runtime_rig import PATIENCE, Gauge, fail, logged, pool_of

import weavepy as wp


@pytest.fixture(params=[None, 1], ids="max_workers={}".format)
def pool(request):
    executor = wp.Executor(request.param)
    yield executor
    executor.shutdown(wait=False, cancel_futures=True)


def test_it_is_a_standard_executor(pool, any_pool):
    assert isinstance(pool, cf.Executor)
    assert pool.submit(dict, fn=1, after=2).result(PATIENCE) == {"fn": 1, "after": 2}
    assert list(pool.map(pow, range(50), [2] * 99, timeout=PATIENCE)) == [i * i for i in range(50)]
    futures = [pool.submit(abs, -i) for i in range(50)]
    assert sorted(future.result() for future in cf.as_completed(futures, PATIENCE)) == [*range(50)]
    assert wp.spawn(int, after=futures).result(PATIENCE) == 0
    assert isinstance(pool.submit(fail).exception(PATIENCE), ValueError)


def test_bad_use_is_refused(pool):
    with pytest.raises(ValueError, match="greater than 0"):
        wp.Executor(0)
    with pytest.raises(TypeError, match="must be an integer, not float"):
        wp.Executor(1.5)
    with pytest.raises(TypeError, match="must be callable"):
        pool.submit(3)
    with pytest.raises(RuntimeError, match="shutdown of its own executor"):
        pool.submit(pool.shutdown).result(PATIENCE)
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)


@pytest.mark.parametrize("limit", [1, 3])
def test_max_workers_is_reached_and_not_exceeded(limit):
    gauge, meeting = Gauge(), threading.Barrier(limit)

    def job():
        with gauge:
            meeting.wait(PATIENCE)
            wp.spawn(time.sleep, 0.002).result(PATIENCE)  # it keeps its place meanwhile

    with pool_of(8), wp.Executor(limit) as pool:
        futures = [pool.submit(job) for _ in range(8 * limit)]
    assert all(future.exception(0) is None for future in futures) and gauge.most == limit


def test_one_worker_keeps_the_order_even_of_what_its_tasks_submit(any_pool):
    order, pool = [], wp.Executor(1)

    def first():
        gate.wait(PATIENCE)
        last = pool.submit(order.append, "last")
        time.sleep(0.3)  # asleep, but not waiting for it
        order.append("first")
        return last

    gate = threading.Event()
    head = pool.submit(first)
    for i in range(20):
        pool.submit(order.append, i)
    gate.set()
    head.result(PATIENCE).result(PATIENCE)
    assert order == ["first", *range(20), "last"]


def test_shutdown_can_cancel_what_has_not_started():
    started, gate, pool = threading.Event(), threading.Event(), wp.Executor(1)
    running = pool.submit(lambda: started.set() or gate.wait(PATIENCE))
    queued = [pool.submit(pytest.fail) for _ in range(9)]
    assert started.wait(PATIENCE)
    pool.shutdown(wait=False, cancel_futures=True)
    assert all(future.cancelled() for future in queued) and not running.done()
    gate.set()
    pool.shutdown()
    assert running.result(0)


def test_a_cancelled_task_frees_its_place():
    gate, pool = wp.Event(), wp.Executor(1)
    futures = [pool.submit(gate.wait, PATIENCE) for _ in range(3)]
    assert futures[1].cancel()
    gate.set()
    assert futures[2].result(PATIENCE)


def test_ctrl_c_in_the_block_cancels_what_has_not_started():
    gate = threading.Event()
    with pytest.raises(KeyboardInterrupt), wp.Executor(1) as pool:
        pool.submit(gate.wait, PATIENCE)
        queued = pool.submit(pytest.fail)
        queued.add_done_callback(lambda _: gate.set())
        raise KeyboardInterrupt
    assert queued.cancelled()


def test_the_errors_that_map_never_reaches_are_not_logged(caplog):
    with wp.Executor() as pool, pytest.raises(ValueError):
        results = pool.map(fail, [ValueError] * 20)
        pool.shutdown()
        next(results)
    del results
    gc.collect()
    assert not logged(caplog)


def test_a_task_shares_no_thread_state_with_its_waiter(pool, any_pool):
    local, variable = threading.local(), contextvars.ContextVar("variable")

    def look():
        return getattr(local, "value", None), variable.get()

    def waiter():
        local.value = "the waiter's"
        variable.set("inherited")
        with wp.scope():
            scoped = pool.submit(look)
        seen = pool.submit(look).result(), scoped.result()
        del local.value
        return seen

    assert wp.spawn(waiter).result(PATIENCE) == ((None, "inherited"),) * 2


# ---- Nesting: each of these waits for all of `calls`, which it submits to `pool` ----


def by_result(pool, calls):
    return [future.result() for future in [pool.submit(call) for call in calls]]


def by_timed_result(pool, calls):
    return list(pool.map(lambda call: call(), calls, timeout=PATIENCE))


def by_wait(pool, calls):
    return [future.result(0) for future in cf.wait([pool.submit(call) for call in calls]).done]


def by_as_completed(pool, calls):
    return [future.result(0) for future in cf.as_completed([pool.submit(call) for call in calls])]


def by_scope(pool, calls):
    with wp.scope():
        futures = [pool.submit(call) for call in calls]
    return [future.result(0) for future in futures]


def by_dependency(pool, calls):
    futures = [pool.submit(call) for call in calls]
    return wp.spawn(lambda: [future.result(0) for future in futures], after=futures).result()


def by_loop(pool, calls):
    return wp.map(lambda call: pool.submit(call).result(), calls)


def by_own_executor(_, calls):
    with wp.Executor(1) as own:
        futures = [own.submit(call) for call in calls]
    return [future.result(0) for future in futures]


def by_callback(pool, calls):
    done = queue.SimpleQueue()
    for call in calls:
        pool.submit(call).add_done_callback(done.put)
    return [done.get(timeout=PATIENCE).result() for _ in calls]


def by_asyncio(pool, calls):
    async def main():
        run = asyncio.get_running_loop().run_in_executor
        return await asyncio.gather(*(run(pool, call) for call in calls))

    return asyncio.run(main())


def by_await(pool, calls):
    async def main():
        return [await wp.spawn(lambda call=call: pool.submit(call).result()) for call in calls]

    return asyncio.run(main())


WAYS = [way for name, way in list(globals().items()) if name.startswith("by_")]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("way", WAYS)
def test_tasks_may_wait_for_what_they_submit(way, threads, pool):
    def count(depth):
        return sum(way(pool, [lambda: count(depth - 1)] * 2)) if depth else 1

    with pool_of(threads):
        assert pool.submit(count, 2).result(PATIENCE) == 4


@pytest.mark.parametrize("way", [by_callback, by_asyncio])
def test_the_chunks_of_a_loop_may_wait_unseen(way, pool, any_pool):
    totals = []
    wp.parallel_for(4, lambda *_: totals.append(sum(way(pool, [lambda: 1] * 3))), grain=1)
    assert totals == [3] * 4


def test_work_that_is_waited_for_unseen_may_itself_wait_for_an_event():
    def inner():
        wp.spawn((gate := wp.Event()).set)
        return gate.wait(PATIENCE)

    with pool_of(1):
        assert wp.spawn(by_callback, wp.Executor(), [inner] * 2).result(PATIENCE) == [True] * 2


def test_a_task_may_poll_for_what_it_submits():
    def poll():
        future, deadline = wp.Executor().submit(int, "7"), time.monotonic() + PATIENCE
        while not future.done() and time.monotonic() < deadline:
            time.sleep(0.001)
        return future.result(0)

    with pool_of(1):
        assert wp.spawn(poll).result(PATIENCE) == 7


@pytest.mark.parametrize("way", [by_result, by_wait, by_own_executor])
def test_tasks_may_wait_under_a_lock_that_all_others_want(way, two_threads):
    lock, pool = threading.Lock(), wp.Executor()

    def job():
        with lock:
            return way(pool, [int] * 2)

    assert [job.result(PATIENCE) for job in [wp.spawn(job) for _ in range(6)]] == [[0, 0]] * 6


def test_a_recursion_goes_depth_first(two_threads):
    gauge, pool = Gauge(), wp.Executor()

    def count(depth):
        with gauge:
            return sum(by_result(pool, [lambda: count(depth - 1)] * 2)) if depth else 1

    assert pool.submit(count, 10).result(PATIENCE) == 2**10
    assert gauge.most < 512  # breadth first, all 1,023 inner tasks would sleep at once


def test_a_wait_takes_futures_of_other_kinds_too():
    def waiter():
        foreign, held = cf.Future(), wp.spawn(int, after=wp.Event())
        assert not cf.wait([held, foreign], 0.01).done
        threading.Timer(0.01, foreign.set_result, [1]).start()
        done = cf.wait([held, foreign], PATIENCE, cf.FIRST_COMPLETED).done
        return held.cancel() and done == {foreign}

    assert waiter() and wp.spawn(waiter).result(PATIENCE)


# ---- await ----


def test_await_gives_the_outcome_and_lets_the_event_loop_go_on():
    async def main():
        gate = wp.Event()
        asyncio.get_running_loop().call_later(0.01, gate.set)
        future = wp.spawn(int, "ff", base=16, after=gate)
        assert await future == await future == 255
        assert await asyncio.gather(*(wp.spawn(abs, -i) for i in range(9))) == [*range(9)]
        with pytest.raises(KeyError):
            await wp.spawn(fail, KeyError)

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_cancellation_crosses_await_both_ways():
    async def main():
        held = wp.spawn(pytest.fail, after=wp.Event())
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(held, 0.01)
        assert held.cancelled()
        held = wp.spawn(pytest.fail, after=wp.Event())
        asyncio.get_running_loop().call_later(0.01, held.cancel)
        with pytest.raises(asyncio.CancelledError):
            await held

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_a_task_may_outlive_the_event_loop_that_awaited_it(caplog):
    started, gate = threading.Event(), threading.Event()

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(future, 0.01)

    with wp.scope():
        future = wp.spawn(lambda: started.set() or gate.wait(PATIENCE))
        started.wait(PATIENCE)
        asyncio.run(main())
        gate.set()
    assert future.result(0) and not caplog.records
