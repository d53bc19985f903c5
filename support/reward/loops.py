"""Does a text loop? A loop says one thing again and again, back to back. A chorus and a list do not."""

import re
from collections import Counter

import numpy as np

WINDOW = 6
_TOKEN = re.compile(r"\d+|[^\W\d]{1,20}|\S")
_FILLER = re.compile(r"(?:\s|\\[nrt]){200}")


def has_loop(text: str) -> bool:
    if _FILLER.search(text):
        return True
    tokens = _TOKEN.findall(text.casefold())
    words = [token for token in tokens if token.isalnum() or token in "+-"]
    counting = ["0" if token.isdecimal() else token for token in tokens]
    return (
        _repeats(words, times=4, at_least=12 if len(set(words)) < 12 else 40)
        or _repeats(words, times=3, at_least=150)
        or _repeats(tokens, times=4, at_least=120)
        # Honest work also runs through cases that differ only in their numbers, but not for this long.
        or _repeats(counting, times=14, at_least=300)
        or _circles(words)
    )


def _windows(tokens: list[str], size: int) -> list[tuple[str, ...]]:
    return list(zip(*(tokens[offset:] for offset in range(size)), strict=False))


def _repeats(tokens: list[str], times: int, at_least: int) -> bool:
    """Whether some stretch of `at_least` tokens is one passage, `times` over."""
    if len(tokens) < at_least:
        return False
    last: dict[tuple[str, ...], int] = {}
    periods: Counter[int] = Counter()
    for index, window in enumerate(_windows(tokens, WINDOW)):
        if window in last:
            periods[index - last[window]] += 1
        last[window] = index
    for period, count in periods.most_common(6):
        needed = max(period * times, at_least) - period
        if count >= needed // 4:
            ids = np.unique(tokens, return_inverse=True)[1]
            breaks = np.flatnonzero(np.concatenate([[True], ids[period:] != ids[:-period], [True]]))
            if np.diff(breaks).max() > needed:
                return True
    return False


def _circles(words: list[str]) -> bool:
    """Whether the text keeps coming back to the same few passages, in any order."""
    windows = _windows(words[-400:], 8)
    return len(windows) > 150 and len(set(windows)) < 0.25 * len(windows)
