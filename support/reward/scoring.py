"""Score groups: facts, then one call to the judge, then the rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from support.judge.client import Judge
from support.judge.outages import map_until_outage
from support.judge.request import Rubric, Unreadable
from support.records import TAGS, Group, Result
from support.reward.labels import label_steps
from support.reward.probes import describe
from support.reward.ratings import rate
from support.reward.rules import Rules
from support.reward.verdicts import read_group
from support.reward.versions import LiveRules
from support.settings import Settings

SCORER_SETTINGS = ("judge", "judge_model", "reward_dir", "reward_profile", "reward_url", "credit", "tags")
"""Those that decide what a scorer gives."""


@dataclass(frozen=True)
class Health:
    version: str
    error: str | None
    """Why the latest edit was not adopted."""
    has_judge: bool
    has_check: bool = False
    check_failure: str | None = None
    """How this version's `check` last failed, if it has."""


class Scorer(Protocol):
    """In this process, or behind a URL."""

    judge: Judge | None
    tags: tuple[str, ...]
    """The blocks' names, for a completion that does not say."""
    settings: Settings | None
    """Those that it was built from, if any."""

    def score(self, groups: Sequence[Group], use_judge: bool = True) -> list[Result]: ...

    def health(self) -> Health: ...


@dataclass
class LocalScorer:
    rules: LiveRules
    judge: Judge | None = None
    profile: str = ""
    judge_labels_steps: bool = False
    tags: tuple[str, ...] = TAGS
    settings: Settings | None = None

    @property
    def rubric(self) -> Rubric:
        """The one in force."""
        return self.rules.current()[0].rubric(self.profile)

    def health(self) -> Health:
        rules, error = self.rules.current()
        return Health(rules.version, error, self.judge is not None, rules.has_check, rules.check_failure)

    def score(self, groups: Sequence[Group], use_judge: bool = True) -> list[Result]:
        """A result for each group, all under one version of the rules. One that cannot be scored is `dropped`.

        It has `outage` too if the judge is down or time is up. Groups not yet begun are then not tried.
        """
        if self.judge and not use_judge:
            return replace(self, judge=None).score(groups)
        rules, _ = self.rules.current(groups)
        config = rules.config(self.profile)
        if not self.judge:
            return [self._score_group(group, rules, config) for group in groups]
        return map_until_outage(
            lambda group: self._score_group(group, rules, config),
            groups,
            lambda reason: Result(version=rules.version, dropped=reason, outage=True),
            self.judge.settings.judge_concurrency,
        )

    def _score_group(self, group: Group, rules: Rules, config: dict[str, Any]) -> Result:
        if self.tags != TAGS:
            group = Group.of(
                group, [each.model_copy(update={"tags": each.tags or self.tags}) for each in group.completions]
            )
        distinct = list(dict.fromkeys(group.completions))
        found = read_group(group, distinct, rules, self.judge, can_rate=self.judge is not None)
        readings = dict(zip(distinct, found, strict=True))
        if not self.judge and found[0].facts.correct is None:
            return Result(
                version=rules.version, dropped="an open-ended prompt cannot be scored without a judge or a `check`"
            )
        try:
            rated = (
                rate(self.judge, rules.rubric(self.profile), group, list(readings.values()), self.judge_labels_steps)
                if self.judge
                else [(reading, None) for reading in readings.values()]
            )
        except Unreadable as error:
            return Result(version=rules.version, dropped=str(error))
        scores = {}
        for completion, (reading, rating) in zip(readings, rated, strict=True):
            try:
                score = rules.score(group, completion.text, reading.facts, rating, config)
            except (Exception, SystemExit) as error:
                return Result(version=rules.version, dropped=f"the rules failed: {describe(error)}")
            labelled = {"steps": label_steps(reading, rating), "judge_score": rating and round(rating.mean, 4)}
            scores[completion] = score.model_copy(update=labelled)
        return Result(version=rules.version, scores=[scores[each] for each in group.completions])
