"""What kernels and their compiler must know of the operating system."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from typing import NamedTuple

IS_MACOS = sys.platform == "darwin"
IS_ARM = os.uname().machine in ("aarch64", "arm64")


class Convention(NamedTuple):
    """How machine code must behave to run beside the system's own."""

    triple: str = ""
    """LLVM's name for the system; by default the one that LLVM runs on."""
    features: str = ""
    """Added to the CPU's."""
    attributes: str = ""
    """Of a kernel's function."""


def macos_convention(is_arm: bool) -> Convention:
    """Kernels are ELF objects on macOS too, so that one linker serves.

    With no system in the triple, LLVM calls nothing beyond standard C: for Linux it may use
    GNU's own, such as `sincos`. Apple's arm64 calls differ from ELF's only for variadic
    functions, arguments on the stack and those below 32 bits, and kernels pass none of these. But
    macOS may clear x18 at any time, and wants a frame record in x29.
    """
    if is_arm:
        return Convention("aarch64-unknown-none-elf", "+reserve-x18", ' "frame-pointer"="all"')
    return Convention("x86_64-unknown-none-elf")


CONVENTION = macos_convention(IS_ARM) if IS_MACOS else Convention()


def library_file(name: str) -> str:
    return f"lib{name}.dylib" if IS_MACOS else f"lib{name}.so"


def user_cache_folder() -> str:
    usual = "~/Library/Caches" if IS_MACOS else "~/.cache"
    return os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual)


def sysctl(name: str) -> bytes:
    """A fact of macOS about the machine, or nothing if it has none of that name."""
    value, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
    failed = ctypes.CDLL(None).sysctlbyname(
        name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return b"" if failed else value.raw[: size.value]


@cache
def cache_sizes() -> tuple[int, int]:
    """Bytes of L2 and L3 data cache, with modest guesses where the system does not say."""
    sizes = _macos_caches() if IS_MACOS else _linux_caches()
    return sizes.get(2) or 512 << 10, sizes.get(3) or 8 << 20


def _macos_caches() -> dict[int, int]:
    def number(name: str) -> int:
        return int.from_bytes(sysctl(f"hw.{name}"), "little")

    if not number("l3cachesize") and (shared := number("perflevel0.l2cachesize")):
        # On Apple's CPUs the fast cores share their L2, and it is the last level that they report.
        return {2: shared // (number("perflevel0.cpusperl2") or 1), 3: shared}
    return {2: number("l2cachesize"), 3: number("l3cachesize")}


def _linux_caches() -> dict[int, int]:
    def field(index: int, name: str) -> str:
        with open(f"/sys/devices/system/cpu/cpu0/cache/index{index}/{name}") as file:
            return file.read().strip()

    sizes = {}
    for index in range(4):
        with suppress(OSError, ValueError, KeyError):
            kind, level, size = (field(index, name) for name in ("type", "level", "size"))
            if kind != "Instruction":
                sizes[int(level)] = int(size[:-1]) << {"K": 10, "M": 20}[size[-1]]
    return sizes
