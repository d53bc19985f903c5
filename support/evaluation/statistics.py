"""95% intervals, and how surely a metric has changed between two stretches of a run.

A step weighs as much as its scored groups. Its noise is measured, from the differences between
neighbouring steps, so it takes in what the log does not say: how many groups had a gold answer, and how
alike a prompt's completions are. A trend barely adds to those differences.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import optimize, stats
from scipy.special import expit, log_expit, ndtri, rel_entr, stdtrit

Kind = Literal["share", "keyed share", "size", "mean"]
"""A share of all groups' completions, a share of an unknown few, a mean whose noise grows with it, or another."""
SHORTEST = 4
LONG = 32
"""A latest stretch of this many steps, or more, is tested at the whole of a step's alpha."""
LENGTH_SCALES = (0.01, 0.5)
"""Of the logarithm of a ratio of lengths: for a judge that takes whichever is longer, and one that counts how much."""
QUALITY_PRIOR, LENGTH_PRIOR = 2, 10
"""Standard deviations, in log-odds. So length is given whatever both could explain."""
SMOOTHING = 0.1
"""The share of a vote that is fitted as a tie. Or, with a judge that never wavers, two pairs would decide the fit."""
_TINY = 1e-12
# The running sums kept for each metric. The last three are over pairs of neighbouring steps.
_GROUPS, _TOTAL, _STEPS, _SQUARES, _SPREAD, _PAIRS = range(6)


@dataclass(frozen=True)
class Paired:
    base: float
    trained: float
    n: int
    low: float | None
    high: float | None
    """The ends of the interval of trained minus base. None where one item gives no spread."""


@dataclass(frozen=True)
class Share:
    """A share of `n` cases, with its 95% interval. None if there are no cases."""

    value: float | None
    low: float | None
    high: float | None
    n: int

    @classmethod
    def of(cls, outcomes: list[bool]) -> "Share":
        if not outcomes:
            return cls(None, None, None, 0)
        return cls(sum(outcomes) / len(outcomes), *wilson(sum(outcomes), len(outcomes)), len(outcomes))


def paired(base: Sequence[float], trained: Sequence[float], shares: bool = True) -> Paired:
    """Both means, and the interval of their difference. For shares it is Bonett and Price's, which cannot collapse."""
    differences = np.subtract(trained, base, dtype=float)
    if shares:
        padded = np.append(differences, [1, -1])
        margin = stats.norm.ppf(0.975) * padded.std() / np.sqrt(len(padded))
        ends = max(float(padded.mean() - margin), -1), min(float(padded.mean() + margin), 1)
    low, high = ends if shares else mean_interval(differences)
    return Paired(float(np.mean(base)), float(np.mean(trained)), len(differences), low, high)


def length_controlled(wins: Sequence[float], base_lengths: Sequence[float], lengths: Sequence[float]) -> Paired:
    """The trained model's share of the votes had its responses been as long as the base model's, as in AlpacaEval 2.

    It is the intercept of a logistic regression on the difference in length. Where one model is always the
    longer, the votes cannot tell longer from better, and the interval is wide.
    """
    won = (1 - SMOOTHING) * np.asarray(wins) + SMOOTHING / 2
    longer = np.log1p(lengths) - np.log1p(base_lengths)
    features = np.column_stack([np.ones_like(longer), *(np.tanh(longer / scale) for scale in LENGTH_SCALES)])
    precision = np.array([QUALITY_PRIOR, *[LENGTH_PRIOR] * len(LENGTH_SCALES)]) ** -2.0

    def loss(weights: np.ndarray) -> float:
        odds = features @ weights
        return precision @ weights**2 / 2 - won @ log_expit(odds) - (1 - won) @ log_expit(-odds)

    fitted = optimize.minimize(loss, np.zeros(len(precision))).x
    chances = expit(features @ fitted)
    curvature = (features.T * chances * (1 - chances)) @ features + np.diag(precision)
    margin = ndtri(0.975) * np.sqrt(np.linalg.inv(curvature)[0, 0])
    smoothed = expit(fitted[0] + np.array([0, -margin, margin]))
    share, low, high = np.clip((smoothed - SMOOTHING / 2) / (1 - SMOOTHING), 0, 1).round(6).tolist()
    return Paired(1 - share, share, len(won), 2 * low - 1, 2 * high - 1)


def mean_interval(values: Sequence[float] | np.ndarray) -> tuple[float, float] | tuple[None, None]:
    """Student's interval of the mean. One value has none."""
    if len(values) < 2:
        return None, None
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return float(np.mean(values) - margin), float(np.mean(values) + margin)


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """Wilson's interval of a share."""
    low, high = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    return float(low), float(high)


class History:
    """Running sums of a run's metrics, so that any stretch's mean and noise cost the same however long it is."""

    def __init__(self, kinds: Mapping[str, Kind], generations: int) -> None:
        self.kinds, self.generations, self.length = kinds, generations, 0
        self.columns = {name: column for column, name in enumerate(kinds)}
        self.sums = np.zeros((64, len(kinds), 6))
        self._steps: list[dict[str, tuple[float, float]]] = [{}]
        """After each step, every metric's last known value and the groups behind it."""

    def append(self, metrics: Mapping[str, Any], groups: int) -> None:
        """Add a step. A metric that is absent or not finite is passed over."""
        if self.length + 1 == len(self.sums):
            self.sums = np.concatenate([self.sums, self.sums])
        added, last = np.zeros(self.sums.shape[1:]), dict(self._steps[-1])
        for name, column in self.columns.items():
            value = metrics.get(name)
            if value is None or not np.isfinite(value) or groups <= 0:
                continue
            added[column, :_SQUARES] = groups, groups * value, 1
            if name in last:
                other, others = last[name]
                spread = _spread(self.kinds[name], value, other)
                # Two steps at 0, or a share's at 1, say nothing of the noise.
                added[column, _SQUARES:] = (value - other) ** 2 / (1 / groups + 1 / others), spread, spread > 0
            last[name] = value, groups
        self.sums[self.length + 1] = self.sums[self.length] + added
        self._steps.append(last)
        self.length += 1

    def truncate(self, length: int) -> None:
        """Forget every step after the first `length`."""
        self.length = length
        del self._steps[length + 1 :]


@dataclass(frozen=True)
class Change:
    """One metric's means over each pair of stretches. They are NaN where a stretch lacks the metric."""

    before: np.ndarray
    after: np.ndarray

    @property
    def rise(self) -> np.ndarray:
        return self.after - self.before


class Comparisons:
    """The latest stretches, of many lengths, each beside several earlier ones. An array has an entry a pair."""

    def __init__(self, history: History, since: int = 0) -> None:
        """Steps before the place `since` are compared with nothing, though they still tell of the noise."""
        self._history = history
        start, end, self.split = since + _stretches(history.length - since)
        self.recent = (end == self.split) & (end - start <= 4 * (history.length - self.split))
        """Whether the earlier stretch lies just before the latest, and is not much longer."""
        self._bounds = np.array([[start, self.split], [end, np.full_like(end, history.length)]])
        self._changes: dict[str, Change] = {}

    def __getitem__(self, name: str) -> Change:
        if name not in self._changes:
            groups = self._sum(name, _GROUPS)
            self._changes[name] = Change(*self._sum(name, _TOTAL) / np.where(groups > 0, groups, np.nan))
        return self._changes[name]

    def _sum(self, name: str, part: int, skip: int = 0) -> np.ndarray:
        """[earlier or latest, pair]: one of the running sums over each stretch, less its first `skip` steps."""
        running = self._history.sums[:, self._history.columns[name], part]
        return running[self._bounds[1]] - running[self._bounds[0] + skip]

    def _effective_groups(self, name: str) -> tuple[np.ndarray, float]:
        """Each stretch's groups over their dispersion, and the degrees of freedom of that estimate."""
        history = self._history
        whole = history.sums[history.length, history.columns[name]]
        own = self._sum(name, _SQUARES, 1) / np.maximum(self._sum(name, _SPREAD, 1), _TINY)
        # A stretch is never trusted for being calmer than the run, nor a share more than independent completions.
        least = 1 / history.generations if history.kinds[name].endswith("share") else _TINY
        dispersion = np.maximum(own, max(least, whole[_SQUARES] / max(whole[_SPREAD], _TINY)))
        # Neighbouring differences share a step, so each is worth two thirds of a degree of freedom.
        return np.maximum(self._sum(name, _GROUPS), _TINY) / dispersion, max(2 / 3 * whole[_PAIRS], 1)

    def error(self, name: str) -> np.ndarray:
        """The standard error of the metric's rise."""
        change, (groups, _) = self[name], self._effective_groups(name)
        mean = (change.before + change.after) / 2
        return np.sqrt((1 / groups).sum(0) * np.abs(_spread(self._history.kinds[name], mean, mean)))

    def relative_error(self, name: str) -> np.ndarray:
        """The standard error of the logarithm of a size's ratio."""
        return np.sqrt((1 / self._effective_groups(name)[0]).sum(0))

    def evidence(self, name: str, alpha: float, level: float | None = None) -> np.ndarray:
        """The size of the change over its one-sided critical value: from 1 up, it is significant.

        `alpha` is the chance of a false alarm that one step may spend. Means get a t test, sizes one of
        their ratio, and shares a quasi-binomial likelihood-ratio test. With `level`, the latest share
        is compared with that, and not with the earlier one.
        """
        change, kind, (groups, freedom) = self[name], self._history.kinds[name], self._effective_groups(name)
        # Short stretches are renewed sooner, so they give chance more tries, and each try gets less of alpha.
        lengths, which = np.unique(self._history.length - self.split, return_inverse=True)
        alphas = alpha * np.minimum(lengths / LONG, 1)
        critical = -stdtrit(freedom, alphas)[which]
        if kind == "mean":
            return np.abs(change.rise) / self.error(name) / critical
        if kind == "size":
            before, after = np.log(np.maximum([change.before, change.after], _TINY))
            return np.abs(after - before) / self.relative_error(name) / critical
        shares = np.clip([change.before, change.after], 0, 1)
        # However alike its completions, a group varies no more than one coin toss. That needs no estimate.
        tosses = np.maximum(self._sum(name, _GROUPS if kind == "share" else _STEPS), _TINY)
        measured, bounded = (_root_deviance(shares, trials, level) for trials in (groups, tosses))
        return np.maximum(measured / critical, bounded / -ndtri(alphas)[which])


@functools.lru_cache(maxsize=2048)
def _stretches(steps: int) -> np.ndarray:
    """Rows of: where an earlier stretch starts, where it ends, and where the latest starts. Counted from 0."""
    doublings = [SHORTEST << power for power in range(steps.bit_length())]
    rows = set()
    for length in doublings + [each * 3 // 2 for each in doublings]:
        split = steps - length
        rows |= {(0, min(each, split), split) for each in doublings}  # The beginning shows a slow drift,
        rows |= {(max(0, split - times * length), split, split) for times in (1, 4)}  # just before, a jump,
        rows |= {(max(0, steps - 2 * each), steps - each, split) for each in doublings if each > length}  # a relapse.
    return np.array(sorted(row for row in rows if row[1] - row[0] >= SHORTEST), np.int32).reshape(-1, 3).T


def _spread(kind: Kind, one: Any, other: Any) -> Any:
    """What a metric's variance is proportional to, from two measurements of it. For a share p, that is p(1 - p)."""
    mean = (one + other) / 2
    if kind == "size":
        return mean**2
    return 1 if kind == "mean" else mean - one * other


def _root_deviance(shares: np.ndarray, trials: np.ndarray, level: float | None) -> np.ndarray:
    """Like a z score, but sound near 0 and 1. The null is one share for both stretches, or `level` for the latest."""
    null = np.clip((shares * trials).sum(0) / trials.sum(0) if level is None else level, _TINY, 1 - _TINY)
    deviances = 2 * trials * (rel_entr(shares, null) + rel_entr(1 - shares, 1 - null))
    return np.sqrt(np.abs(deviances.sum(0) if level is None else deviances[1]))
