"""What a fused function reads: a stand-in for each value, and guards that keep the trace valid.

`binder` sorts each value by its kind (`kinds`) and writes its guards into a `script`. Arrays become
tracers (`arrays`), functions are copied (`functions`), objects get proxies (`objects`), and so do
libraries (`library`). Those bind what is read through them in turn, by way of `binding`.

Classes stay themselves, so `frozen` guards what their methods could read. `probes`, `reflection`
and `identity` hide the stand-ins from code that inspects a value.

A library's code runs only if `trust` finds it in the tables of `known`. A trace that may be
abandoned must also leave nothing behind (`effects`, `reports`), and must not take an error away
from the code that would catch it (`surroundings`).
"""

# What is found where there is no such attribute, global or item. The C entry gives it too.
ABSENT: object = object()


class Declined(Exception):
    """Compiled code has done nothing, and leaves the call to Python. The C entry looks for it."""
