"""95% intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats


@dataclass(frozen=True)
class Paired:
    base: float
    trained: float
    n: int
    low: float | None
    high: float | None
    """The ends of the interval of trained minus base. None where one item gives no spread."""


def mean_interval(values: Sequence[float] | np.ndarray) -> tuple[float, float] | tuple[None, None]:
    if len(values) < 2:
        return None, None
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return float(np.mean(values) - margin), float(np.mean(values) + margin)


def paired(base: Sequence[float], trained: Sequence[float], shares: bool = True) -> Paired:
    """Both means, and the interval of their difference. For shares it is Bonett and Price's, which cannot collapse."""
    differences = np.subtract(trained, base, dtype=float)
    if shares:
        padded = np.append(differences, [1, -1])
        margin = stats.norm.ppf(0.975) * padded.std() / np.sqrt(len(padded))
        ends = max(float(padded.mean() - margin), -1), min(float(padded.mean() + margin), 1)
    low, high = ends if shares else mean_interval(differences)
    return Paired(float(np.mean(base)), float(np.mean(trained)), len(differences), low, high)


def wilson(successes: int, trials: int) -> tuple[float, float]:
    low, high = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    return float(low), float(high)
