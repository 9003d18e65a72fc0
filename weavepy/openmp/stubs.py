"""Empty libraries that answer to the other names under which programs ask for OpenMP.

The loader does not look for a library whose soname is already loaded. A stub has such a soname
and depends on our runtime, so the program's own stays on disk.
"""

import contextlib
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1] / "lib" / "openmp"
RUNTIME = FOLDER / "libgomp.so.1"
# setup.py builds it only where the loader lets one library stand in for another.
ABSENT = "weavepy's OpenMP runtime needs Linux with glibc, and is not part of this installation"
# Such as libgomp.so.1.0.0 and libgomp-e985bcbb.so.1.0.0, but no offloading plugin.
LIBGOMP_NAME = re.compile(r"libgomp(-[0-9a-f]+)*\.so(\.\d+)*")

# LLVM's and Intel's: libomp.so.5, libiomp5.so, libomp-a34b3233.so.
LIBOMP_NAME = re.compile(r"lib(omp|iomp5)(-[0-9a-f]+)*\.so(\.\d+)*")

_PLACEHOLDER = b"@" * 255
# numba asks for the first of these, and bundles no library that would show it.
_ALWAYS = {"libgomp.so.1.0.0", "libomp.so", "libomp.so.5", "libiomp5.so"}
# Where auditwheel and PyTorch put the libraries that they bundle.
_BUNDLES = ["*.libs/lib*omp*", "*/.libs/lib*omp*", "*/lib/lib*omp*"]


def wanted_sonames(more_folders: Iterable[Path] = ()) -> list[str]:
    """The usual names of the runtimes, and those of the copies that installed packages bundle."""
    names = set(_ALWAYS)
    for folder in {*map(Path, sys.path), *more_folders}:
        for pattern in _BUNDLES:
            with contextlib.suppress(OSError):
                names.update(path.name for path in folder.glob(pattern))
    names.discard(RUNTIME.name)
    return sorted(n for n in names if LIBGOMP_NAME.fullmatch(n) or LIBOMP_NAME.fullmatch(n))


def stub_image(soname: str) -> bytes:
    """The contents of a library with this soname."""
    template = (FOLDER / "stub.so").read_bytes()
    return template.replace(_PLACEHOLDER, os.fsencode(soname).ljust(len(_PLACEHOLDER), b"\0"))
