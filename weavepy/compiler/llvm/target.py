"""The CPU that kernels are compiled for: the host, or a lower level named by WEAVEPY_TARGET."""

import enum
import os
import sys
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from weavepy.compiler.llvm import system
from weavepy.compiler.llvm.host import cpu_and_features

_SSE2 = ("sse", "sse2")
_AVX2 = (*_SSE2, "sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c", "bmi", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")


class _Level(NamedTuple):
    needs: tuple[str, ...]
    cpu: str
    vector_bytes: int
    registers: int


# Best first.
_LEVELS = {
    "avx512": _Level(_AVX512, "x86-64-v4", 64, 32),
    "avx2": _Level(_AVX2, "x86-64-v3", 32, 16),
    "sse2": _Level(_SSE2, "x86-64", 16, 16),
}


class Target(NamedTuple):
    """What code generation may assume about the CPU."""

    name: str
    """'avx512', 'avx2' or 'sse2'; 'generic' on aarch64."""
    cpu: str
    features: str
    """LLVM's feature list, such as '+avx2,-avx512f'."""
    vector_bytes: int
    registers: int
    has_fma: bool
    l2_bytes: int
    l3_bytes: int

    @property
    def has_cheap_masks(self) -> bool:
        """Whether a masked load or store costs no more than a plain one."""
        return self.name == "avx512"

    def lanes(self, dtype: np.dtype[Any]) -> int:
        return self.vector_bytes // dtype.itemsize

    def has(self, feature: str) -> bool:
        """Whether LLVM's `feature`, such as 'f16c', may be used."""
        return f"+{feature}," in f"{self.features},"


class DotUnit(enum.Enum):
    """What multiplies matrices of bfloat16."""

    NONE = "widened to float32"
    VECTORS = "pairs of terms on AVX-512"
    AMX = "pairs of terms on AMX"


def dot_unit(target: Target) -> DotUnit:
    """The fastest. A CPU with AMX runs AVX-512's instruction no faster than float32's."""
    if target.name != "avx512":
        return DotUnit.NONE
    if target.has("amx-bf16"):
        return DotUnit.AMX if _may_use_amx() else DotUnit.NONE
    return DotUnit.VECTORS if target.has("avx512bf16") else DotUnit.NONE


@cache
def _may_use_amx() -> bool:
    """Linux wants to be asked, since the registers make the process's signal frames larger."""
    import ctypes

    arch_prctl, request_permission, tile_data = map(ctypes.c_long, (158, 0x1023, 18))
    is_linux = sys.platform == "linux"
    return is_linux and not ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data)


def current_target() -> Target:
    """The target that WEAVEPY_TARGET names now; by default the best that the host has."""
    return _target(os.environ.get("WEAVEPY_TARGET", "").strip().lower())


def host_levels() -> list[str]:
    """The values of WEAVEPY_TARGET that this machine can run, best first."""
    enabled = _enabled()
    return [name for name, level in _LEVELS.items() if enabled.issuperset(level.needs)]


@cache
def _target(wanted: str) -> Target:
    if wanted and wanted not in _LEVELS:
        raise ValueError(f"WEAVEPY_TARGET is {wanted!r}; it must be one of {', '.join(_LEVELS)}")
    available = host_levels()
    cpu, features = cpu_and_features()
    if wanted and wanted not in available:
        missing = ", ".join(name for name in _LEVELS[wanted].needs if name not in _enabled())
        raise ValueError(f"WEAVEPY_TARGET is {wanted!r}, but this CPU lacks {missing}")
    if not available:
        # Every aarch64 CPU has NEON, but LLVM lists no features on macOS, or without /proc.
        registers = 32 if system.IS_ARM else 16
        return Target("generic", cpu, features, 16, registers, system.IS_ARM, *system.cache_sizes())
    name = wanted or available[0]
    level = _LEVELS[name]
    if name != available[0]:
        cpu, features = level.cpu, ",".join(f"+{feature}" for feature in level.needs)
    has_fma = "fma" in level.needs
    return Target(
        name, cpu, features, level.vector_bytes, level.registers, has_fma, *system.cache_sizes()
    )


def _enabled() -> set[str]:
    return {feature[1:] for feature in cpu_and_features()[1].split(",") if feature.startswith("+")}
