"""The OpenMP runtime, and the template from which stubs with other sonames are made."""

import re
from pathlib import Path

from setuptools import Extension

VERSIONS = "csrc/openmp/libgomp.map"
# weavepy/openmp/stubs.py overwrites this with a name, which may be as long as any file's.
PLACEHOLDER = "@" * 255


def library(name: str, file_name: str, sources: list[str], link_args: list[str]) -> Extension:
    extension = Extension(
        # A folder that is on no rpath, so that nothing finds our libgomp without being asked to.
        f"weavepy.lib.openmp.{name}",
        sources,
        depends=[VERSIONS],
        # conda's Python passes -flto, which drops the symbols that only .symver names.
        extra_compile_args=["-fno-plt", "-fno-semantic-interposition", "-fno-lto"],
        extra_link_args=[f"-Wl,--version-script={VERSIONS}", *link_args],
    )
    extension.file_name = file_name
    return extension


def llvm_aliases() -> list[str]:
    """Programs linked to LLVM's or Intel's runtime ask for gcc's entries under its version."""
    names = re.findall(r"\b((?:GOMP|omp)_\w+);", Path(VERSIONS).read_text())
    return [f'-Wl,--defsym="{name}@VERSION"={name}' for name in names]


def extensions() -> list[Extension]:
    runtime = library(
        "gomp",
        "libgomp.so.1",
        sorted(str(path) for path in Path("csrc/openmp").glob("*.c")),
        # Workers outlive any dlclose, so the code must stay mapped.
        ["-pthread", "-Wl,-soname,libgomp.so.1", "-Wl,-z,nodelete", "-Wl,-rpath,$ORIGIN/.."],
    )
    runtime.extra_link_args += llvm_aliases()
    runtime.extra_compile_args.append("-foptimize-sibling-calls")  # see opening.c
    runtime.libraries = [":libweave.so.1", "dl"]
    stub = library(
        "gomp_stub",
        "stub.so",
        ["csrc/openmp/stub/stub.c"],
        [
            f"-Wl,-soname,{PLACEHOLDER}",
            "-Wl,--no-as-needed",
            "-l:openmp/libgomp.so.1",
        ],
    )
    return [runtime, stub]
