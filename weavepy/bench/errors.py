"""Errors that the harness reports in one line, without a traceback."""


class BenchError(Exception):
    """The user's options or files cannot be used."""


class Unavailable(Exception):
    """A contender cannot run here, because something that it needs is not installed."""


def describe(error: BaseException) -> str:
    """The error's type and the first line of its message."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
