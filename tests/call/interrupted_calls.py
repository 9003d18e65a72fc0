"""Interrupts a first call at one place after another, each in a fork, and prints what then fails.

    python interrupted_calls.py cold|warm COUNT [PART_OF_A_PATH ...]

A cold call imports the compiler. COUNT places are drawn from the files whose paths match.
"""

import ast
import gc
import os
import random
import signal
import sys
import traceback

import numpy as np
from support.strict import fuse

import weavepy as wp

X = np.zeros(3)


class Shifted:
    def __init__(self, x, sign):
        self.value = x + (sign is np.positive)


def function(x):
    return np.exp(Shifted(x, np.negative).value).sum()


def first_call(stop):
    """Returns the function, if it was made, and the number of the first event at each line."""
    places, count, fused = {}, 0, None

    def watch(frame, event, _):
        nonlocal count
        if event in ("call", "line"):
            count += 1
            places.setdefault((frame.f_code.co_filename, frame.f_lineno), count)
            if count == stop:
                raise KeyboardInterrupt
        return watch

    sys.settrace(watch)
    try:
        fused = fuse(function)
        fused(X)
    except (KeyboardInterrupt, RuntimeError):  # Python 3.11 wraps it, in `__set_name__`.
        assert count == stop
    finally:
        sys.settrace(None)
    return fused, places


def recover(stop):
    fused = first_call(stop)[0] or fuse(function)
    assert fused(X) == 3 and len(fused._specializations) == 1
    assert wp.grad(function)(X).tolist() == [1, 1, 1]
    gc.collect(1)


def in_fork(action, *args):
    """What it returned, or why it failed, as text."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            text = str(action(*args) or "")
        except BaseException:
            text = traceback.format_exc()
        with open(writer, "w") as pipe:
            pipe.write(text)
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        text = pipe.read()
    status = os.waitpid(child, 0)[1]
    return f"wait status {status}" if status else text


if __name__ == "__main__":
    mode, count, *parts = sys.argv[1:]
    if mode == "warm":
        wp.grad(lambda x: np.log(x + 1).max())(X)
    places = ast.literal_eval(in_fork(lambda: first_call(None)[1]))
    matching = [place for place in places if any(part in place[0] for part in parts or [""])]
    for place in random.Random(0).sample(matching, min(int(count), len(matching))):
        print(place, in_fork(recover, places[place]) or "recovered")
