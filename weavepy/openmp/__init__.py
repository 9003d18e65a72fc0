"""A stand-in for gcc's, LLVM's and Intel's OpenMP runtimes. Importing this replaces nothing."""

from weavepy.openmp.loading import install

__all__ = ["install"]
