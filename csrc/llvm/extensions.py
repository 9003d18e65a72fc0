"""What runs LLVM without the GIL and loads its machine code, as one extension module."""

from pathlib import Path

from setuptools import Extension


def extensions() -> list[Extension]:
    return [
        Extension(
            "weavepy.compiler.llvm._native",
            sources=sorted(str(source) for source in Path("csrc/llvm").glob("*.c")),
            # Kernels call libm, which they look for among this module's libraries too.
            libraries=["dl"],
            extra_link_args=["-Wl,--no-as-needed", "-lm"],
        )
    ]
