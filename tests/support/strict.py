"""`fuse` for tests of what is one program, where running in Python would hide a regression."""

import weavepy as wp


def fuse(function):
    return wp.fuse(function, strict=True)
