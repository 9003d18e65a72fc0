"""PyTorch's grad mode and inference mode in chunks and tasks."""

import contextlib
import threading

import pytest
from runtime_rig import PATIENCE, on_both_threads, pool_of

import weavepy as wp

torch = pytest.importorskip("torch")


@contextlib.contextmanager
def grad_in_inference():
    with torch.inference_mode(), torch.enable_grad():
        yield


MODES = [contextlib.nullcontext, torch.no_grad, torch.inference_mode, grad_in_inference]
DEFAULT = (True, False)


def current():
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled()


@pytest.mark.parametrize("mode", MODES)
def test_chunks_run_in_the_callers_mode(mode, two_threads):
    with mode():
        assert on_both_threads(current) == [current()] * 2
    assert on_both_threads(current) == [DEFAULT] * 2


@pytest.mark.parametrize("mode", MODES)
def test_every_stage_runs_in_the_callers_mode(mode, two_threads):
    meeting, seen = threading.Barrier(2), []

    def note(*_):
        seen.append(current())

    def body(*_):
        meeting.wait(PATIENCE)
        note()

    with mode():
        wp.parallel_for_staged(2, note, body, note, grain=1)
        assert seen == [current()] * 6


def test_a_mode_that_the_first_stage_enters_lasts_until_the_last(two_threads):
    meeting, seen = threading.Barrier(2), []

    def before():
        stack = contextlib.ExitStack()
        stack.enter_context(torch.no_grad())
        return stack

    def body(start, stop, stack):
        meeting.wait(PATIENCE)
        seen.append(torch.is_grad_enabled())

    wp.parallel_for_staged(2, before, body, contextlib.ExitStack.close, grain=1)
    assert seen == [False, False]


@pytest.mark.parametrize("spawners", MODES)
@pytest.mark.parametrize("waiters", MODES)
def test_a_task_has_its_spawners_mode_and_leaves_its_waiters_alone(spawners, waiters):
    def flip_and_report():
        seen = current()
        torch.set_grad_enabled(not seen[0])
        return seen, threading.get_ident()

    def parent():
        with spawners():
            expected, child = current(), wp.spawn(flip_and_report)
        with waiters():
            own = current()
            assert child.result() == (expected, threading.get_ident())
            assert current() == own

    with pool_of(1):
        wp.spawn(parent).result(PATIENCE)
