"""A stand-in for libgomp, gcc's OpenMP runtime. Importing this replaces nothing."""

from weavepy.openmp.loading import install

__all__ = ["install"]
