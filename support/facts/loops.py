"""Does a text loop? It is measured on characters, so it holds in any script. A chorus or a table is no loop."""

import re
import zlib
from collections import Counter

WINDOW_BYTES = 12
LONGEST_ENUMERATION = 3000
"""In bytes. Honest work also goes through cases that differ only in their numbers, but seldom for longer."""
LEAST_INFORMATION = 0.13
"""Honest work compresses to no less than this share of its size."""


def has_loop(text: str) -> bool:
    """Whether one passage is repeated back to back, or recurs for long with other numbers."""
    if len(text) < 30:
        return False
    # Layout and long sums such as 3 + 3 + 3 repeat by nature. A sign may be all that tells two cases apart.
    bare = re.sub(r"\b(\d{1,9})(?:\W{1,3}\1\b)+", r"\1", text.casefold())
    bare = re.sub(r"--+|[^\w-]|_", "", bare)
    return (
        _repeats(bare, times=4, least_bytes=80)
        or _repeats(text, times=4, least_bytes=400)
        or _says_little(re.sub(r"\d", "0", text).encode())
    )


def _repeats(text: str, times: int, least_bytes: int) -> bool:
    """Whether a stretch of `least_bytes` or more is one passage, `times` over."""
    data = text.encode()
    if len(data) < least_bytes:
        return False
    last_seen: dict[bytes, int] = {}
    periods = Counter[int]()
    for index in range(len(data) - WINDOW_BYTES):
        window = data[index : index + WINDOW_BYTES]
        if window in last_seen:
            periods[index - last_seen[window]] += 1
        last_seen[window] = index
    for period, _ in periods.most_common(6):
        # Where the text equals itself one period later, their exclusive or is a run of zeros.
        gaps = int.from_bytes(data[period:]) ^ int.from_bytes(data[:-period])
        if bytes(max(period * times, least_bytes) - period) in gaps.to_bytes(len(data) - period):
            return True
    return False


def _says_little(data: bytes) -> bool:
    size = LONGEST_ENUMERATION
    windows = (data[start : start + size] for start in range(0, len(data) - size + 1, size // 10))
    return any(len(zlib.compress(window)) < LEAST_INFORMATION * size for window in windows)
