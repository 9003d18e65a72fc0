"""Sizes, times and byte counts as people write them."""

import re

from weavepy.bench.workload import Size

Ki, Mi, Gi = 2**10, 2**20, 2**30
_SUFFIXES = {"Gi": Gi, "Mi": Mi, "Ki": Ki}


def parse_size(text: str) -> Size:
    """Reads `96` or `16Mi` as a number. Anything else is a label."""
    match = re.fullmatch(r"([0-9]{1,18}) ?([KMG]i)?", text.strip(), re.IGNORECASE)
    if match is None:
        return text.strip()
    return int(match[1]) * _SUFFIXES.get((match[2] or "").capitalize(), 1)


def format_size(size: Size) -> str:
    if isinstance(size, int):
        for suffix, unit in _SUFFIXES.items():
            if size >= unit and size % unit == 0:
                return f"{size // unit}{suffix}"
    return str(size)


def format_number(value: float) -> str:
    """Three significant digits, without an exponent in the range that results have."""
    if value >= 99.95:
        return f"{value:.0f}"
    return f"{value:.1f}" if value >= 9.995 else f"{value:.2f}" if value >= 0.1 else f"{value:.2g}"


def format_seconds(seconds: float) -> str:
    for name, unit in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= unit * 0.9995:
            return f"{format_number(seconds / unit)} {name}"
    return f"{format_number(seconds / 1e-9)} ns"


def format_bytes(count: float) -> str:
    for suffix, unit in _SUFFIXES.items():
        if count >= unit:
            return f"{format_number(count / unit)} {suffix}B"
    return f"{count:.0f} B"
