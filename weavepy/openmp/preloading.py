"""What LD_PRELOAD must name for another program, and its children, to use our runtime."""

import contextlib
import importlib.util
import mmap
import os
import re
import shutil
import struct
from pathlib import Path

from weavepy.openmp.stubs import RUNTIME, stub_image, wanted_sonames

# LD_PRELOAD splits at these, or expands them, and has no way to quote.
_UNQUOTABLE = re.compile(r"[\s:$]")
_PT_INTERP = 3
# What libgomp, and LLVM's and Intel's runtimes, have among their messages.
_RUNTIME_TEXTS = [b"\nlibgomp: ", b" OMP version: "]


def libraries_to_preload(program: str) -> list[Path]:
    """Our runtime, and the stubs for the packages of this Python and of `program`'s."""
    folder = _private_folder()
    sonames = wanted_sonames(_site_packages(program))
    return [_nameable_runtime(folder), *(_write_stub(folder, soname) for soname in sonames)]


def why_not_served(program: str) -> str | None:
    """The reason, if `program` must stay on its own OpenMP runtime."""
    try:
        with (
            open(shutil.which(program) or "", "rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image,
        ):
            if image[:5] != b"\x7fELF\x02":
                return None
            table, size, count = struct.unpack_from("=32xQ14xHH", image)
            kinds = {struct.unpack_from("=I", image, table + i * size)[0] for i in range(count)}
            if _PT_INTERP in kinds:
                return "offloads to a device" if image.find(b"\0libomptarget.so") >= 0 else None
            has_runtime = any(image.find(text) >= 0 for text in _RUNTIME_TEXTS)
            return "is linked statically" if has_runtime else None
    except (OSError, ValueError, OverflowError, struct.error):
        return None  # Starting it will say what is wrong, if anything is.


def _site_packages(program: str) -> list[Path]:
    found = shutil.which(program)
    prefix = Path(found).absolute().parent.parent if found else None
    return list(prefix.glob("lib*/python*/site-packages")) if prefix else []


def _private_folder() -> Path:
    """A lasting folder, since the program may start children at any time. No other user may write
    to it, as its contents are loaded."""
    cache = os.environ.get("WEAVEPY_CACHE_DIR") or Path(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "weavepy"
    )
    choices = [
        Path(cache, "openmp").absolute(),
        Path(os.environ.get("TMPDIR") or "/tmp", f"weavepy-openmp-{os.getuid()}").absolute(),
        Path(f"/tmp/weavepy-openmp-{os.getuid()}"),
    ]
    for folder in choices:
        with contextlib.suppress(OSError):
            if not _UNQUOTABLE.search(str(folder)):
                folder.mkdir(0o700, parents=True, exist_ok=True)
                if _is_fit_for_libraries(folder):
                    return folder
    raise OSError(f"cannot keep libraries in {choices[0]} or {choices[1]}: set WEAVEPY_CACHE_DIR")


def _is_fit_for_libraries(folder: Path) -> bool:
    status = folder.lstat()
    private = status.st_uid == os.getuid() and not status.st_mode & 0o022
    return private and os.access(folder, os.W_OK) and not os.statvfs(folder).f_flag & os.ST_NOEXEC


def _digest(content: bytes) -> str:
    return importlib.util.source_hash(content).hex()  # hashlib would have to load OpenSSL


def _nameable_runtime(folder: Path) -> Path:
    if not _UNQUOTABLE.search(str(RUNTIME)):
        return RUNTIME
    # A link to the whole of `lib`, in which the runtime finds the scheduler.
    libraries = RUNTIME.parents[1]
    link = folder / f"lib-{_digest(bytes(libraries))}"
    with contextlib.suppress(FileExistsError):
        link.symlink_to(libraries)
    return link / RUNTIME.relative_to(libraries)


def _write_stub(folder: Path, soname: str) -> Path:
    image = stub_image(soname)
    # Not called libgomp*, or threadpoolctl would list each stub as a runtime.
    path = folder / f"stub-{_digest(image)}.so"
    if not path.is_file() or path.read_bytes() != image:
        import tempfile  # slow to import, and seldom needed

        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            draft.write(image)
        os.replace(draft.name, path)
    return path
