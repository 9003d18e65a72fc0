"""Makes compiling cheaper, since it is most of what a small program costs."""

import contextlib
import functools

import pytest

from weavepy.compiler.kernels import loops
from weavepy.compiler.llvm import disk_cache, jit, library

KERNELS_KEPT = 16_384
_unoptimised_kernels = {}


def keep_more_kernels():
    jit.MAX_CACHED_KERNELS = KERNELS_KEPT
    disk_cache.prune = lambda directory, limit: None  # It would list the whole folder many times.
    loops._generate = functools.lru_cache(KERNELS_KEPT)(loops._generate.__wrapped__)


@contextlib.contextmanager
def unoptimised():
    """The same IR goes through LLVM's back end at level 0, in a third of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "OPTIMISATION_LEVEL", 0)
        patch.setattr(jit, "_kernels", _unoptimised_kernels)
        yield
