"""Loops, tasks, thread limits and profiles, on the C scheduler."""

from weavepy.runtime import forking as forking
from weavepy.runtime.limits import get_num_threads, set_num_threads, threads
from weavepy.runtime.loops import parallel_for, parallel_for_staged, parallel_reduce
from weavepy.runtime.native import get_include, get_library_dir
from weavepy.runtime.profiling import profile
from weavepy.runtime.tasks import Event, Future, scope, spawn

__all__ = [
    "Event",
    "Future",
    "get_include",
    "get_library_dir",
    "get_num_threads",
    "parallel_for",
    "parallel_for_staged",
    "parallel_reduce",
    "profile",
    "scope",
    "set_num_threads",
    "spawn",
    "threads",
]
