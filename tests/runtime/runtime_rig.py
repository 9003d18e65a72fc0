"""What the runtime's tests share."""

import contextlib
import itertools
import threading

import weavepy as wp

# Only a test that is about to fail waits this long.
PATIENCE = 120


@contextlib.contextmanager
def pool_of(count):
    usual = wp.get_num_threads()
    wp.set_num_threads(count)
    try:
        yield count
    finally:
        wp.set_num_threads(usual)


def fail(error=ValueError):
    raise error


def logged(caplog):
    return [record.exc_info[1] for record in caplog.records if record.name == "weavepy"]


class Gauge:
    """Counts how many threads are inside it at once."""

    def __init__(self):
        self._lock, self._inside, self.most = threading.Lock(), 0, 0

    def __enter__(self):
        with self._lock:
            self._inside += 1
            self.most = max(self.most, self._inside)

    def __exit__(self, *_):
        with self._lock:
            self._inside -= 1


def on_both_threads(function):
    """Calls `function` once on this thread and once on a worker, and returns the results."""
    meeting, results = threading.Barrier(2), [None, None]

    def body(start, stop):
        meeting.wait(PATIENCE)
        results[start] = function()

    wp.parallel_for(2, body, grain=1)
    return results


def indices_of(space):
    if isinstance(space, tuple):
        return list(itertools.product(*map(range, space)))
    return list(space if isinstance(space, range) else range(space))


def indices_in(*bounds):
    """The indices of one chunk, from the leading arguments of its body."""
    if isinstance(bounds[0], tuple):
        return list(itertools.product(*map(range, *bounds)))
    return list(range(*bounds))
