"""Does a text loop? A loop says one thing again and again, back to back. A chorus, a list and a table do not."""

import re
import zlib
from collections import Counter

import numpy as np

from support.facts.patterns import regex

WINDOW = 6
LONGEST_ENUMERATION = 1500
"""In tokens. Cases that go on for longer are a loop, even if they come to an end."""
_TOKEN = regex(r"\d+|[^\W\d]{1,20}|\S", finds=["«Day» «12»«:»"])
_LONG_BLANK = regex(r"(?:\s|\\[nrt]){200}", finds=["«" + r" \n" * 100 + "»"], skips=[" " * 199])
# Layout and long sums repeat by nature. Each counts as one token, so that to repeat one is still a loop.
_TABLE_ROW, _RULE = r"^ {0,8}\|[^\n]{1,600}\| *$", r"(?P<stroke>[-=_*~#+.·─━═])(?: ?(?P=stroke)){2,}"
_SUM_OR_ROW = r"(?<![\w.])-?\d[\d.]{0,12}(?:(?: ?(?:[-+*x×·&]|\\times|\\cdot) ?|, ?)-?\d[\d.]{0,12}){3,}"
_ONE_TOKEN = regex(
    f"{_TABLE_ROW}|{_RULE}|{_SUM_OR_ROW}",
    re.MULTILINE,
    finds=["«| a | 0 |»\n«|---|---|»", "«-----»", "«2 * 2 * 2 * 2» = 16"],
    skips=["2 * 2", "|x| = 2"],
)
LONGEST_RUN_CHARS = 250


def has_loop(text: str) -> bool:
    """Whether a passage is repeated back to back, or many that differ only in their numbers lead to no end."""
    if _LONG_BLANK.search(text):
        return True
    tokens = _tokens(text.casefold())
    if len(tokens) < 12:
        return False
    words = [token for token in tokens if token.isalnum() or token in "+-"]
    return bool(
        _repeats(words, times=4, at_least=12 if len(set(words)) < 12 else 40)
        or _repeats(words, times=3, at_least=150)
        or _repeats(tokens, times=4, at_least=120)
        or _counts_on(text.casefold())
        or _keeps_returning(words)
    )


def _tokens(text: str) -> list[str]:
    def merged(found: re.Match[str]) -> str:
        is_short = len(found[0]) <= LONGEST_RUN_CHARS or found[0].endswith("|")
        return f" {zlib.crc32(found[0].encode(errors='replace'))} " if is_short else found[0]

    return _TOKEN.findall(_ONE_TOKEN.sub(merged, text))


def _counts_on(text: str) -> bool:
    """Whether passages that differ only in their numbers run to the text's end, run very long, or only count.

    Honest work also goes through cases, but it works something out in each, and then it concludes.
    """
    tokens = _TOKEN.findall(re.sub(_RULE, lambda rule: rule[0][:1], text)) if len(text) >= 300 else []
    found = _repeats(["0" if token.isdecimal() else token for token in tokens], times=14, at_least=300)
    if not found:
        return False
    start, end, period = found
    series = {tuple(tokens[at:end:period][:14]) for at in range(start, start + period)}
    changing = [[int(token[:18]) for token in each] for each in series if len(set(each)) > 1]
    only_counts = all(set(np.diff(each)) == {1} for each in changing)
    runs_to_the_end = end == len(tokens) or (end == len(tokens) - 1 and tokens[-1].isalpha())  # In a word cut short.
    concludes = text.rstrip().rpartition("\n")[2].strip().isdecimal()
    return (runs_to_the_end and not concludes) or end - start > LONGEST_ENUMERATION or only_counts


def _ngrams(tokens: list[str], size: int) -> list[tuple[str, ...]]:
    return list(zip(*(tokens[offset:] for offset in range(size)), strict=False))


def _repeats(tokens: list[str], times: int, at_least: int) -> tuple[int, int, int] | None:
    """The start, end and period of a stretch of `at_least` tokens that is one passage, `times` over."""
    if len(tokens) < at_least:
        return None
    last: dict[tuple[str, ...], int] = {}
    periods: Counter[int] = Counter()
    for index, window in enumerate(_ngrams(tokens, WINDOW)):
        if window in last:
            periods[index - last[window]] += 1
        last[window] = index
    for period, count in periods.most_common(6):
        needed = max(period * times, at_least) - period
        if count >= needed // 4:
            ids = np.unique(tokens, return_inverse=True)[1]
            breaks = np.flatnonzero(np.concatenate([[True], ids[period:] != ids[:-period], [True]]))
            longest = np.diff(breaks).argmax()
            if breaks[longest + 1] - breaks[longest] > needed:
                return int(breaks[longest]), int(breaks[longest + 1]) - 1 + period, period
    return None


def _keeps_returning(words: list[str]) -> bool:
    """Whether the text keeps coming back to the same few passages, in any order."""
    windows = _ngrams(words[-400:], 8)
    return len(windows) > 150 and len(set(windows)) < 0.25 * len(windows)
