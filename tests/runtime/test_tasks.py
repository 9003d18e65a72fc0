"""spawn, futures, events and scopes."""

import asyncio
import concurrent.futures as cf
import contextvars
import functools
import gc
import itertools
import operator
import random
import sys
import textwrap
import threading
import time
import traceback
import weakref

import pytest
from runtime_rig import PATIENCE, fail, logged, on_both_threads, pool_of
from support import run_child

import weavepy as wp


def finished(future):
    """Waits without reading the outcome."""
    assert cf.wait([future], PATIENCE).done
    return future


def with_one_thread(code):
    """In a new process, where no worker is still finishing an earlier test's turn."""
    script = "import threading, weavepy as wp" + textwrap.dedent(code)
    run_child(script, env={"WEAVEPY_NUM_THREADS": 1})


# ---- Futures ----


def test_a_task_runs_on_the_pool_with_nobody_waiting(any_pool):
    ran = threading.Event()
    future = wp.spawn(lambda a, b: (ran.set(), a, b, threading.get_ident())[1:], 1, 2)
    assert ran.wait(PATIENCE)
    assert future.result()[:2] == (1, 2) and future.result()[2] != threading.get_ident()
    assert future.done() and future.exception() is None and not future.cancel()


def test_keywords_go_to_the_function_except_after():
    assert wp.spawn(dict, fn=1, self=2, after=wp.spawn(int)).result() == {"fn": 1, "self": 2}


def test_spawn_never_runs_inline(any_pool):
    def parent():
        with (held := threading.Lock()):
            child = wp.spawn(held.acquire, True, PATIENCE)
        return child.result()

    assert wp.spawn(parent).result()


@pytest.mark.parametrize("error", [ValueError, SystemExit, KeyboardInterrupt, cf.CancelledError])
def test_an_exception_comes_back_with_its_traceback(error):
    future = wp.spawn(fail, error)
    with pytest.raises(error) as caught:
        future.result()
    assert caught.value is future.exception() and not future.cancelled()
    assert traceback.extract_tb(caught.tb)[-1].name == "fail"


def test_a_timed_wait_gives_up_and_the_task_goes_on():
    started, gate = threading.Event(), threading.Event()
    future = wp.spawn(lambda: started.set() or gate.wait(PATIENCE))
    started.wait(PATIENCE)
    for timeout in (-1, 0, 0.01):
        for method in (future.result, future.exception):
            with pytest.raises(TimeoutError):
                method(timeout)
    assert future.running() and not future.cancel()
    gate.set()
    assert future.result(PATIENCE)


def test_a_waiter_runs_only_what_it_awaits_and_a_timed_one_nothing():
    with_one_thread("""
        def parent():
            other, awaited, timed = (wp.spawn(threading.get_ident) for _ in range(3))
            threads = awaited.result(), timed.result(100), other.result()
            return [thread == threading.get_ident() for thread in threads]

        assert wp.spawn(parent).result() == [True, False, False]
    """)


def test_the_standard_helpers_accept_these_futures():
    gate = wp.Event()
    futures = [wp.spawn(abs, -i, after=gate) for i in range(5)]
    called = []
    futures[0].add_done_callback(called.append)
    futures[4].cancel()
    assert cf.wait(futures, 0).done == {futures[4]}
    gate.set()
    assert {future.result() for future in cf.as_completed(futures[:4], PATIENCE)} == {0, 1, 2, 3}

    async def main():
        return await asyncio.wrap_future(wp.spawn(pow, 2, 5))

    assert asyncio.run(main()) == 32
    with wp.scope():
        wp.spawn(int, after=(late := wp.Event())).add_done_callback(called.append)
        late.set()
    assert futures[0] in called and len(called) == 2
    with pytest.raises(cf.InvalidStateError):
        futures[0].set_result(1)


def fibonacci(n):
    if n < 2:
        return n
    left = wp.spawn(fibonacci, n - 1)
    return fibonacci(n - 2) + left.result()


def test_recursive_tasks(any_pool):
    assert wp.spawn(fibonacci, 16).result() == fibonacci(16) == 987


def test_a_chain_of_waits_deeper_than_the_recursion_limit():
    def descend(depth):
        return depth and wp.spawn(descend, depth - 1).result() + 1

    assert descend(3000) == 3000


def test_more_tasks_may_block_than_there_are_threads(any_pool):
    gate = wp.Event()
    waiters = [wp.spawn(gate.wait) for _ in range(20)]
    wp.spawn(gate.set)
    assert all(waiter.result(PATIENCE) for waiter in waiters)


def test_as_many_tasks_run_at_once_as_there_are_threads(any_pool):
    meeting = threading.Barrier(any_pool)
    futures = [wp.spawn(meeting.wait, PATIENCE) for _ in range(any_pool)]
    assert {future.result() for future in futures} == set(range(any_pool))


def test_loops_in_tasks_and_tasks_in_loops(any_pool):
    def leaf(start, stop):
        return wp.spawn(wp.parallel_reduce, range(start, stop), lambda *r: sum(range(*r)), max)

    total = wp.parallel_reduce(40, lambda *bounds: leaf(*bounds).result(), operator.add, grain=1)
    assert total == sum(range(40))


def test_a_task_inherits_context_variables_and_the_cap():
    variable = contextvars.ContextVar("variable")

    def look():
        seen = variable.get(), wp.get_num_threads()
        variable.set("inner")
        return seen

    with pool_of(4):
        variable.set("at spawn")
        with wp.threads(3):
            future = wp.spawn(look, after=(gate := wp.Event()))
        variable.set("later")
        gate.set()
        assert future.result() == ("at spawn", 3)
        assert wp.spawn(look).result() == (variable.get(), 4) == ("later", 4)


def test_a_finished_task_lets_go_of_its_arguments():
    argument = threading.Event()
    reference = weakref.ref(argument)
    with wp.scope():
        futures = wp.spawn(id, argument), wp.spawn(id, argument, after=wp.Event())
        futures[1].cancel()
    del argument
    assert reference() is None


def test_bad_use_is_refused():
    with pytest.raises(TypeError, match="must be callable, not int"):
        wp.spawn(3)
    for bad in (None, [threading.Event()], [cf.Future()], "ab"):
        with pytest.raises(TypeError, match="takes weavepy's futures and events"):
            wp.spawn(pytest.fail, after=bad)
    own = wp.spawn(lambda: own.result(), after=(gate := wp.Event()))
    gate.set()
    with pytest.raises(RuntimeError, match="cannot wait for itself"):
        own.result()


# ---- Dependencies ----


def test_a_task_waits_for_all_of_its_dependencies():
    first, second = wp.Event(), wp.Event()
    future = wp.spawn(int, after=iter([first, second, first, finished(wp.spawn(int))]))
    first.set()
    first.set()
    with pytest.raises(TimeoutError):
        future.result(0.02)
    assert first.is_set() and first.wait() and not second.wait(0.001)
    threading.Thread(target=second.set).start()
    assert future.result() == 0


@pytest.mark.parametrize("seed", range(3))
def test_a_random_graph_runs_in_order(seed, any_pool):
    rng, futures, start = random.Random(seed), [], wp.Event()
    for _ in range(300):
        needs = rng.sample(futures, min(len(futures), rng.randrange(4)))
        gate = [start] * (rng.random() < 0.02)
        futures.append(wp.spawn(all, map(wp.Future.done, needs), after=needs + gate))
    start.set()
    assert all(future.result() for future in futures)


@pytest.mark.parametrize("outcome", ["failed", "cancelled"])
def test_a_failure_runs_down_a_long_chain(outcome, caplog):
    gate = wp.Event()
    last = first = wp.spawn(fail, after=gate)
    for _ in range(5000):
        last = wp.spawn(pytest.fail, after=[last])
    if outcome == "cancelled":
        assert first.cancel() and first.cancel()
    gate.set()
    for future in (finished(last), wp.spawn(pytest.fail, after=[wp.Event(), first])):
        assert future.cancelled() == (outcome == "cancelled")
        with pytest.raises(cf.CancelledError if outcome == "cancelled" else ValueError):
            future.result()
    del first, last, future
    gc.collect()
    assert not logged(caplog)


def test_an_error_that_nobody_can_read_is_logged_once(caplog):
    error, gate = KeyError("lost"), wp.Event()
    wp.spawn(int, after=wp.spawn(fail, error, after=gate))
    gc.disable()  # it must not take a collection
    try:
        gate.set()
        for _ in range(PATIENCE * 100):
            if logged(caplog) or threading.Event().wait(0.01):
                break
    finally:
        gc.enable()
    assert logged(caplog) == [error]
    assert "task fail" in caplog.text


# ---- Scopes ----


def test_a_scope_waits_for_tasks_transitively(any_pool):
    leaves = []

    def grow(depth):
        if depth:
            wp.spawn(grow, depth - 1)
            wp.parallel_for(2, lambda *_: wp.spawn(grow, depth - 1), grain=1)
        else:
            leaves.append(depth)

    with wp.scope():
        grow(5)
    assert len(leaves) == 3**5


def test_a_scope_covers_a_loops_workers_and_nothing_from_outside(two_threads):
    gate = wp.Event()
    outsider = wp.spawn(int, after=gate)
    with wp.scope():
        futures = on_both_threads(lambda: wp.spawn(threading.Event().wait, 0.03))
        escaped = contextvars.copy_context()
    assert all(future.done() for future in futures) and not outsider.done()
    assert escaped.run(wp.spawn, int).result() == 0
    gate.set()


def test_recursive_scopes_need_no_more_threads_than_the_pool():
    with_one_thread("""
        threads = set()

        def split(depth):
            threads.add(threading.get_ident())
            with wp.scope():
                for _ in range(2 * bool(depth)):
                    wp.spawn(split, depth - 1)

        wp.spawn(split, 8).result()
        assert len(threads) == 1
    """)


def test_a_scope_raises_the_first_unread_error_and_logs_the_others(caplog):
    errors = KeyError("read"), KeyError("first"), KeyError("second")
    with pytest.raises(KeyError) as caught, wp.scope():
        futures = [finished(wp.spawn(fail, error)) for error in errors]
        futures[0].exception()
    assert caught.value is errors[1] and logged(caplog) == [errors[2]]


def test_an_error_that_is_handled_cancels_nothing(any_pool):
    with wp.scope():
        failing = wp.spawn(fail)
        handler = wp.spawn(lambda: threading.Event().wait(0.01) or failing.exception())
        others = [wp.spawn(int) for _ in range(50)]
    assert isinstance(handler.result(), ValueError)
    assert not any(future.cancelled() for future in others)


def test_the_blocks_own_error_wins_and_cancels_what_has_not_started(caplog):
    error, started = KeyError(), threading.Event()
    with pytest.raises(ZeroDivisionError), wp.scope():
        failing = finished(wp.spawn(fail, error))
        waiting = wp.spawn(lambda: started.set() or wp.Event().wait())
        blocked = wp.spawn(pytest.fail, after=wp.Event())
        started.wait(PATIENCE)
        fail(ZeroDivisionError)
    assert blocked.cancelled() and isinstance(waiting.exception(0), cf.CancelledError)
    assert logged(caplog) == [failing.exception()] == [error]


def test_an_error_that_nobody_can_read_cancels_the_rest(any_pool):
    with pytest.raises(ValueError), wp.scope():
        blocked = wp.spawn(pytest.fail, after=wp.Event())
        wp.spawn(fail)
        with pytest.raises(cf.CancelledError):
            blocked.result(PATIENCE)
        late = wp.spawn(pytest.fail)
        blocked.result()
    assert blocked.cancelled() and late.cancelled()


def test_an_unread_error_does_not_leave_the_scope_waiting_for_an_event(any_pool):
    gate = wp.Event()
    with pytest.raises(ValueError), wp.scope():
        producer = wp.spawn(lambda: fail() or gate.set())
        consumer = wp.spawn(pytest.fail, after=gate)
    assert consumer.cancelled() and producer.exception()


def test_an_inner_scope_raises_its_own_errors_only():
    with pytest.raises(KeyError), wp.scope():
        outer = finished(wp.spawn(fail, KeyError))
        with pytest.raises(ValueError), wp.scope():
            wp.spawn(fail)
    assert outer.done()


def test_cancellation_reaches_inner_scopes(any_pool):
    entered, went_on = threading.Event(), []

    def inner():
        with pytest.raises(cf.CancelledError), wp.scope():
            wp.spawn(went_on.append, "blocked", after=wp.Event())
            entered.set()
            wp.Event().wait()
        with wp.scope():
            wp.spawn(went_on.append, "late")
        went_on.append("after the scope")

    with pytest.raises(KeyboardInterrupt), wp.scope():
        task = wp.spawn(inner)
        entered.wait(PATIENCE)
        raise KeyboardInterrupt
    assert not went_on and isinstance(task.exception(), cf.CancelledError)


# ---- Ctrl-C ----


def interrupted(action, step):
    """Raises KeyboardInterrupt at one of the places in `action` where Python looks for signals."""
    steps = itertools.count(-2)  # the first two come before any of the action's own code

    def tripwire(frame, event, _):
        ours = "weavepy" in frame.f_code.co_filename and frame.f_code.co_name != "__del__"
        if ours and event in ("call", "c_return") and next(steps) == step:
            raise KeyboardInterrupt

    try:
        sys.setprofile(tripwire)
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@pytest.mark.parametrize("action", ["cancel", "set", "spawn", "submit"])
def test_ctrl_c_leaves_no_step_half_done(action):
    for step in itertools.count():
        with wp.Executor(1) as pool, wp.scope():
            gate = wp.Event()
            head = wp.spawn(int, after=gate)
            sides = [wp.spawn(int, after=[head, gate]) for _ in range(2)]
            tail = wp.spawn(int, after=sides)
            actions = {
                "cancel": head.cancel,
                "set": gate.set,
                "spawn": functools.partial(wp.spawn, int, after=[head, gate]),
                "submit": functools.partial(pool.submit, int),
            }
            was_cut = interrupted(actions[action], step)
            assert pool.submit(int).result(PATIENCE) == 0
            if action in ("spawn", "submit"):
                gate.set()
            finished(tail)
        assert tail.cancelled() == (action == "cancel")
        if not was_cut:
            break
    assert step > 10


@pytest.mark.parametrize("threads", [1, 3])
def test_tasks_that_wait_for_dependent_tasks_under_a_lock_finish(threads):
    run_child(
        """
        import threading, time
        import weavepy as wp

        lock = threading.Lock()

        def nap():
            return wp.spawn(time.sleep, 0.001)

        def chain():
            last = nap()
            for _ in range(2000):
                last = wp.spawn(int, after=last)
            last.result()

        def diamond():
            top = nap()
            wp.spawn(int, after=[wp.spawn(int, after=top) for _ in range(3)]).result()

        def nested():
            wp.spawn(int, after=wp.spawn(diamond)).result()

        def scoped():
            outside = nap()
            with wp.scope():
                wp.spawn(nap, after=outside)

        def locked(shape):
            with lock:
                shape()
                shape()

        for shape in (chain, diamond, nested, scoped):
            for job in [wp.spawn(locked, shape) for _ in range(6)]:
                job.result()
        """,
        env={"WEAVEPY_NUM_THREADS": str(threads)},
    )


def test_waiters_for_slow_dependencies_add_at_most_one_thread():
    running, most = set(), 0

    def slow():
        nonlocal most
        running.add(threading.get_ident())
        most = max(most, len(running))
        time.sleep(0.05)
        running.discard(threading.get_ident())

    def job():
        wp.spawn(int, after=wp.spawn(slow)).result()

    with pool_of(1):
        for future in [wp.spawn(job) for _ in range(8)]:
            future.result(PATIENCE)
    assert 1 <= most <= 2
