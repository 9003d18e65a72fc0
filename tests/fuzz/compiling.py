"""Makes compiling cheaper, since it is most of what a small program costs."""

import collections
import contextlib
import functools

import pytest

from weavepy.compiler.kernels import loops
from weavepy.compiler.llvm import disk_cache, jit

KERNELS_KEPT = 16_384
_unoptimised_kernels = collections.OrderedDict()


def keep_more_kernels():
    jit.MAX_CACHED_KERNELS = KERNELS_KEPT
    disk_cache.prune = lambda directory, limit: None  # It would list the whole folder many times.
    loops._generate = functools.lru_cache(KERNELS_KEPT)(loops._generate.__wrapped__)


@functools.cache
def _unoptimised_machine(target):
    llvm = jit._llvm()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=target.cpu, features=target.features, opt=0, reloc="pic", codemodel="small"
    )


@contextlib.contextmanager
def unoptimised():
    """The same IR goes through LLVM's back end at level 0, in a third of the time."""
    fingerprint = jit._fingerprint
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "_machine", _unoptimised_machine)
        patch.setattr(jit, "_fingerprint", lambda target: f"unoptimised {fingerprint(target)}")
        patch.setattr(jit, "_kernels", _unoptimised_kernels)
        yield
