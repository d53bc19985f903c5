"""Compare expressions with math-verify, in a worker with bounded time and memory."""

import functools
import logging
from collections.abc import Callable
from typing import Literal

from support.facts.worker import CallFailed, Worker

CPU_SECONDS = 2
Factor = Literal["one", "positive", "any"]


def _same(key: str, answer: str, factor: Factor) -> bool | None:
    import math_verify
    import sympy

    def read(latex: str) -> list:
        config = [math_verify.LatexExtractionConfig()]
        return math_verify.parse(f"${latex}$", config, "no_fallback", "first_match", parsing_timeout=None)

    wanted, given = read(key), read(answer)
    if not wanted or not given:
        return None
    if factor != "one":
        ratio = sympy.simplify(given[0] / wanted[0])
        return bool(ratio.is_number and ratio.is_finite and (ratio != 0 if factor == "any" else ratio.is_positive))
    if all(isinstance(value, sympy.Expr) and value.is_number for value in (wanted[0], given[0])):
        # math-verify's tolerance is absolute, under which all very small numbers are equal.
        expected, found = sympy.N(wanted[0], 40), sympy.N(given[0], 40)
        tolerance = 1e-6 if wanted[0].has(sympy.Float) or given[0].has(sympy.Float) else 1e-30
        return bool(expected == found or abs(sympy.N(expected - found)) <= tolerance * abs(expected))
    return math_verify.verify(wanted, given, timeout_seconds=None)


def _load() -> Callable[[str, str, Factor], bool | None]:
    logging.disable()
    _same("1+x", "x+1", "one")
    return _same


_worker = Worker(_load, seconds=30, cpu_seconds=CPU_SECONDS)


@functools.lru_cache(maxsize=4096)
def equivalent(key: str, answer: str, factor: Factor = "one") -> bool | None:
    """Whether two LaTeX expressions are equal, up to a constant `factor`. None if one is unreadable or too costly."""
    try:
        return _worker(key, answer, factor)
    except CallFailed:  # SymPy raises almost anything on nonsense.
        return None
