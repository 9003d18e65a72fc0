"""The passes of weavepy.compiler.sorting, as one extension module."""

from pathlib import Path

import numpy
from setuptools import Extension


def extensions() -> list[Extension]:
    return [
        Extension(
            "weavepy.compiler.sorting._native",
            sources=sorted(str(source) for source in Path("csrc/sorting").glob("*.c")),
            # At -O2 most of the plain loops are not vectorised.
            extra_compile_args=["-isystem", numpy.get_include(), "-O3"],
        )
    ]
