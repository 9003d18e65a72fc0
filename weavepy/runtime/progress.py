"""The progress display of a loop: tqdm's if it is installed, and else one plain line."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

Report = Callable[[int], object]

_REDRAW_SECONDS = 0.1


@contextlib.contextmanager
def progress_bar(total: int, name: str) -> Iterator[Report]:
    """Yields a function to call with each further number of finished indices."""
    try:
        from tqdm.auto import tqdm
    except ImportError:
        tqdm = _PlainBar
    with contextlib.closing(tqdm(total=total, desc=name)) as bar:
        yield bar.update


class _PlainBar:
    def __init__(self, total: int, desc: str) -> None:
        self._total, self._name, self._done = total, desc, 0
        self._draw("")

    def update(self, more: int) -> None:
        self._done += more
        if time.monotonic() - self._drawn >= _REDRAW_SECONDS:
            self._draw("")

    def close(self) -> None:
        self._draw("\n")

    def _draw(self, end: str) -> None:
        self._drawn = time.monotonic()
        percent = 100 * self._done // self._total if self._total else 100
        line = f"\r{self._name}: {percent:3}% {self._done}/{self._total}"
        print(line, end=end, file=sys.stderr, flush=True)
