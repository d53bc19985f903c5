"""Regular expressions that carry their own examples, which tests/facts/test_patterns.py checks."""

import re
from collections.abc import Sequence

EXAMPLES: list[tuple[re.Pattern[str], Sequence[str], Sequence[str]]] = []


def regex(source: str, flags: int = 0, *, finds: Sequence[str], skips: Sequence[str] = ()) -> re.Pattern[str]:
    """Compile a pattern. `finds` are texts with every match marked «like this», and `skips` are texts with none."""
    pattern = re.compile(source, flags)
    EXAMPLES.append((pattern, finds, skips))
    return pattern
