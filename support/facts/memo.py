"""A cache for functions of a text. Short steps and answers come up again and again during a run."""

import functools
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
LONGEST_CHARS = 200
ENTRIES = 1 << 14


def memo(function: Callable[[str], T]) -> Callable[[str], T]:
    """Cache a function's results for texts up to LONGEST_CHARS. Callers share them, and must not change them.

    Long texts seldom come up twice, and would only fill memory.
    """
    cached = functools.lru_cache(ENTRIES)(function)

    @functools.wraps(function)
    def call(text: str) -> T:
        return cached(text) if len(text) <= LONGEST_CHARS else function(text)

    return call
