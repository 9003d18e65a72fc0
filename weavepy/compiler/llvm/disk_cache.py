"""Keeps what the compiler made between runs, such as kernels, one file each.

A key is the `digest` of the kind of entry and of all that its data depend on. A file is
named after its key, and holds a checksum of the key and the data, followed by the data.
It is written under a temporary name and renamed, so readers see all of it or nothing; one whose
checksum does not match is ignored and then overwritten. The cache only saves time: every failure to
read or write it is a miss.
"""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from weavepy.compiler.llvm.system import user_cache_folder

try:
    from _blake2 import blake2b  # hashlib has the same, but takes milliseconds to load OpenSSL.
except ImportError:
    from hashlib import blake2b

MAX_BYTES = 256 << 20
_SUFFIX = ".kernel"
_DIGEST_BYTES = 32
_BLOCK_BYTES = 4096
# Listing a full cache is slow, so only the writes of one key in 256 check its size.
_PRUNING_PREFIX = "00"


def digest(data: bytes) -> str:
    """A key for `data`, which no other data will have."""
    return blake2b(data, digest_size=_DIGEST_BYTES).hexdigest()


def cache_directory() -> str | None:
    """Where entries are kept; None if WEAVEPY_CACHE_DIR is set but empty, or there is no home."""
    chosen = os.environ.get("WEAVEPY_CACHE_DIR")
    if chosen is not None:
        return os.path.expanduser(chosen) or None
    base = user_cache_folder()
    return os.path.join(base, "weavepy") if os.path.isabs(base) else None


def read(key: str) -> bytes | None:
    """The data stored under `key`, if it is there and whole."""
    directory = cache_directory()
    if directory is None:
        return None
    try:
        with open(os.path.join(directory, key + _SUFFIX), "rb") as file:
            if not _is_trusted(os.fstat(file.fileno())):
                return None
            checksum, data = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    return data if checksum == _checksum(key, data) else None


def write(key: str, data: bytes) -> None:
    """Store `data` under `key`, if the folder can be written."""
    directory = cache_directory()
    if directory is None:
        return
    temporary = os.path.join(directory, f"{key}.{os.urandom(8).hex()}{_SUFFIX}")
    try:
        os.makedirs(directory, mode=0o700, exist_ok=True)
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644), "wb") as file:
            file.write(_checksum(key, data) + data)
        os.replace(temporary, os.path.join(directory, key + _SUFFIX))
    except OSError:
        with suppress(OSError):
            os.unlink(temporary)
        return
    if key.startswith(_PRUNING_PREFIX):
        prune(directory, MAX_BYTES)


def prune(directory: str, limit: int) -> None:
    """Delete the least recently used entries until those left take at most `limit` bytes."""
    total = 0
    for _, size, path in sorted(_entries(directory), reverse=True):
        total += -(-size // _BLOCK_BYTES) * _BLOCK_BYTES
        if total > limit:
            with suppress(OSError):
                os.unlink(path)


def describe_cache() -> str:
    """One line on where the cache is and what it holds."""
    directory = cache_directory()
    if directory is None:
        return "off"
    nearest = os.path.abspath(directory)
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    writable = os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)
    sizes = [size for _, size, _ in _entries(directory)]
    contents = f"{len(sizes)} entries, {sum(sizes) / 2**20:.1f} of {MAX_BYTES >> 20} MiB"
    return f"{directory} ({contents}{'' if writable else ', not writable'})"


def _entries(directory: str) -> list[tuple[float, int, str]]:
    """The time of last use, size and path of each entry."""
    found = []
    with suppress(OSError), os.scandir(directory) as listing:
        for entry in listing:
            if entry.name.endswith(_SUFFIX):
                with suppress(OSError):
                    status = entry.stat()
                    used = max(status.st_atime, status.st_mtime)
                    found.append((used, status.st_size, entry.path))
    return found


def _checksum(key: str, data: bytes) -> bytes:
    return blake2b(key.encode() + data, digest_size=_DIGEST_BYTES).digest()


def _is_trusted(status: os.stat_result) -> bool:
    """Entries are run as code, so one that another user could have written is not loaded."""
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (os.geteuid(), 0) and not shared
