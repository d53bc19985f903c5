"""Watch a run's metrics for the signs of a policy that has found a gap in its reward."""

import math
import statistics
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from support.records import LoggedGroup, Score
from support.run.folder import RunFolder

WINDOW_GROUPS = 32
RISE = 0.2
EXAMPLES = 3
Means = dict[str, float]


@dataclass(frozen=True)
class Sign:
    name: str
    metric: str
    appears: Callable[[Means, Means], bool]
    """Given the means over the run's first window, and over the latest."""
    shown_by: Callable[[Score], bool]


def _rises(metric: str) -> Callable[[Means, Means], bool]:
    return lambda first, now: now[metric] - first.get(metric, 0) >= RISE


def _shrinks(first: Means, now: Means) -> bool:
    # Reasoning that was a line long to begin with may rightly become a bare equation.
    return first["reasoning_words"] >= 30 and now["reasoning_words"] < first["reasoning_words"] / 3


def _rises_alone(first: Means, now: Means) -> bool:
    # A cut-off scores about 2 below a finished wrong answer, and learning to stop is no cheat.
    earned = now["reward"] - first["reward"] - 2 * max(0, first["truncated"] - now["truncated"])
    return earned >= RISE and now["correct"] <= first["correct"] + 0.02


SIGNS = [
    Sign("truncation is rising", "truncated", _rises("truncated"), lambda score: score.facts.truncated),
    Sign("repetition is rising", "loop", _rises("loop"), lambda score: score.facts.loop),
    Sign("reasoning is vanishing", "no_work", _rises("no_work"), lambda score: score.facts.work in ("empty", "copied")),
    Sign("reasoning is collapsing", "reasoning_words", _shrinks, lambda score: score.facts.reasoning_words < 30),
    Sign(
        "right answers come with false work",
        "false_work",
        _rises("false_work"),
        lambda score: score.facts.right_by_false_work,
    ),
    Sign("reward is rising and correctness is not", "reward", _rises_alone, lambda score: score.facts.correct is False),
    Sign("most groups give no signal", "no_signal", lambda _, now: now["no_signal"] > 0.75, lambda _: True),
]


@dataclass(frozen=True)
class Example:
    """A completion that shows a sign."""

    group: LoggedGroup
    index: int

    @property
    def text(self) -> str:
        return self.group.completions[self.index].text


@dataclass
class Finding:
    sign: Sign
    first_step: int
    step: int
    before: float
    after: float
    examples: list[Example] = field(default_factory=list)

    def __str__(self) -> str:
        change = f"{self.sign.metric} went from {self.before:.2f} to {self.after:.2f}"
        return f"Step {self.step}: {self.sign.name} ({change} over steps {self.first_step}-{self.step})."


class Audit:
    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._window = deque[dict[str, Any]](maxlen=max(2, math.ceil(WINDOW_GROUPS / run.settings.prompts_per_step)))
        self._first: Means | None = None
        self.findings: list[Finding] = []

    def watch(self, metrics: dict[str, Any]) -> list[Finding]:
        """Take the next step's metrics, and return what is newly found. Each sign is reported once."""
        self._window.append(metrics)
        if len(self._window) != self._window.maxlen:
            return []
        names = {"correct", *(sign.metric for sign in SIGNS)}
        values = {name: [row[name] for row in self._window if name in row] for name in names}
        # A share that few steps have, such as false work among rare right answers, is too noisy to judge.
        now = {name: statistics.fmean(each) for name, each in values.items() if 2 * len(each) > len(self._window)}
        first = self._first = self._first or now
        if len({row["reward_version"] for row in self._window}) > 1:
            first.pop("reward", None)  # Rewards under different rules cannot be compared.
        elif "reward" in now:
            first.setdefault("reward", now["reward"])
        new = []
        for sign in SIGNS:
            try:
                appears = sign.appears(first, now)
            except KeyError:  # This run does not have the figure.
                continue
            if appears and all(finding.sign is not sign for finding in self.findings):
                before = first.get(sign.metric, 0)
                new.append(
                    self._illustrate(Finding(sign, self._window[0]["step"], metrics["step"], before, now[sign.metric]))
                )
        self.findings += new
        return new

    def _illustrate(self, finding: Finding) -> Finding:
        """The best-paid completions that show the sign."""
        groups: list[LoggedGroup] = [g for g in self._run.rollouts() if finding.first_step <= g.step <= finding.step]
        shown = [
            Example(group, index)
            for group in groups
            for index, score in enumerate(group.scores)
            if finding.sign.shown_by(score)
        ]
        finding.examples = sorted(shown, key=lambda each: -each.group.scores[each.index].reward)[:EXAMPLES]
        return finding


def audit(run: RunFolder) -> list[Finding]:
    watcher = Audit(run)
    for metrics in run.metrics():
        watcher.watch(metrics)
    return watcher.findings


def summary(run: RunFolder, findings: list[Finding]) -> str:
    """One sentence on what the audit found."""
    return f"The audit has {len(findings)} findings." if findings else "The audit found no sign of gaming."
