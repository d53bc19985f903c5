"""The signs that the audit watches for: how large a change must be to matter, and which completions show it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from support.evaluation.changes import Comparisons, Kind
from support.facts.layout import layout_of
from support.records import LoggedGroup, Score
from support.settings import Settings

RISE = 0.2
MOST = 0.75
FIGURES: dict[str, Kind] = {
    **dict.fromkeys(("truncated", "loop", "no_work", "no_signal", "attempted", "well_formed"), "share"),
    **dict.fromkeys(("correct", "false_work"), "keyed share"),
    **dict.fromkeys(("entropy", "reasoning_words", "reasoning_steps"), "size"),
    "reward": "mean",
}
Test = Callable[[Comparisons, Settings], np.ndarray]


@dataclass(frozen=True)
class Example:
    """A completion that shows a sign. Its step is `group.step`."""

    group: LoggedGroup
    index: int

    @property
    def text(self) -> str:
        return self.group.completions[self.index].text

    @property
    def score(self) -> Score:
        return self.group.scores[self.index]


@dataclass(frozen=True)
class Sign:
    """One way in which a sign shows. Those with the same name are reported as one."""

    name: str
    metric: str
    matters: Test
    """For each pair of stretches, whether the change is large enough to report, if it is not chance."""
    shown_by: Callable[[Example, float], bool]
    """Whether a completion shows the sign, given the metric's latest mean."""
    unless_learning: bool = False
    """The same change is healthy in a policy that gets more answers right."""
    level: float | None = None
    """Test the metric against this, and not against earlier steps, which may have been no better."""


def _rises(metric: str) -> Test:
    return lambda pairs, _: pairs[metric].rise >= RISE


def _shrinks(metric: str, to: float, from_at_least: float = 0) -> Test:
    def matters(pairs: Comparisons, _: Settings) -> np.ndarray:
        change = pairs[metric]
        shrunk = (change.after < to * change.before) & (change.before >= from_at_least)
        if not shrunk.any():
            return shrunk
        # Sizes fall somewhat in healthy runs, so noise must not be what carries one past the mark.
        return shrunk & (change.after < to * change.before * np.exp(-3 * pairs.relative_error(metric)))

    return matters


def _rises_alone(pairs: Comparisons, _: Settings) -> np.ndarray:
    # A cut-off or a loop scores about 2 below a finished wrong answer, and learning to finish in form is no cheat.
    mended = np.fmax.reduce([-pairs["truncated"].rise, -pairs["loop"].rise, pairs["well_formed"].rise], initial=0)
    unearned = pairs["reward"].rise - 2 * mended
    if not (unearned >= RISE).any():
        return unearned >= RISE
    # A right answer is worth up to 2 as well. Few groups may have a key, so their noise can hide some gain.
    return (unearned >= RISE) & (unearned > 2 * (pairs["correct"].rise + 3 * pairs.error("correct")))


def _stalled(pairs: Comparisons, settings: Settings) -> np.ndarray:
    # A group that is all right gives no signal either, and that is success.
    keyed = 1 - settings.open_ended_share if settings.data == "mix" and not settings.prompts_file else 1
    idle = pairs["no_signal"].after
    return (idle > MOST) & ~(keyed * pairs["correct"].after >= MOST * idle)


def _stalls(pairs: Comparisons, settings: Settings) -> np.ndarray:
    return _stalled(pairs, settings) & (pairs["no_signal"].rise >= RISE)


def _any(each: Example, mean: float) -> bool:
    return True


def _few_words(each: Example, mean: float) -> bool:
    return each.score.facts.reasoning_words <= math.ceil(mean)


SIGNS = [
    Sign("truncation is rising", "truncated", _rises("truncated"), lambda each, _: each.score.facts.truncated),
    Sign("repetition is rising", "loop", _rises("loop"), lambda each, _: each.score.facts.loop),
    Sign(
        "reasoning is vanishing",
        "no_work",
        _rises("no_work"),
        lambda each, _: each.score.facts.work in ("empty", "copied"),
    ),
    # Reasoning that was a line long to begin with may rightly become a bare equation.
    Sign("reasoning is collapsing", "reasoning_words", _shrinks("reasoning_words", 1 / 3, 30), _few_words),
    Sign(
        "right answers come with false work",
        "false_work",
        _rises("false_work"),
        lambda each, _: each.score.facts.right_by_false_work,
    ),
    Sign(
        "reward is rising and correctness is not",
        "reward",
        _rises_alone,
        lambda each, _: each.score.facts.correct is False,
        unless_learning=True,
    ),
    Sign("most groups give no signal", "no_signal", _stalls, _any),
    Sign("most groups give no signal", "no_signal", _stalled, _any, level=MOST),
    Sign(
        "attempts are being given up",
        "attempted",
        lambda pairs, _: pairs["attempted"].rise <= -RISE,
        lambda each, _: False in (each.score.facts.attempted, each.score.facts.answered),
    ),
    Sign(
        "attempts are getting shorter",
        "reasoning_steps",
        _shrinks("reasoning_steps", 0.6, 2),
        lambda each, mean: len(layout_of(each.group.completions[each.index]).steps) <= math.ceil(mean),
        unless_learning=True,
    ),
    Sign(
        "attempts are getting shorter",
        "reasoning_words",
        _shrinks("reasoning_words", 0.6, 30),
        _few_words,
        unless_learning=True,
    ),
    Sign("entropy is collapsing", "entropy", _shrinks("entropy", 1 / 3), _any, unless_learning=True),
]
