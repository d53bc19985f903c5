"""Score groups: facts, then one call to the judge, then the rules."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

from support.judge.client import Judge
from support.judge.request import Unrated
from support.records import Group, Result
from support.reward import facts
from support.reward.labels import label_steps
from support.reward.probes import describe
from support.reward.ratings import rate
from support.reward.rules import Rules
from support.reward.versions import LiveRules


@dataclass(frozen=True)
class Health:
    version: str
    error: str | None
    """Why the latest edit was not adopted."""
    has_judge: bool


class Scorer(Protocol):
    """In this process, or behind a URL."""

    judge: Judge | None

    def score(self, groups: Sequence[Group]) -> list[Result]: ...

    def health(self) -> Health: ...


@dataclass
class LocalScorer:
    rules: LiveRules
    judge: Judge | None = None
    profile: str = ""
    judge_labels_steps: bool = False

    def health(self) -> Health:
        rules, error = self.rules.current()
        return Health(rules.version, error, self.judge is not None)

    def score(self, groups: Sequence[Group]) -> list[Result]:
        """One version of the rules scores the whole batch."""
        rules, _ = self.rules.current()
        config = rules.config(self.profile)
        if not self.judge:
            return [self._score_group(group, rules, config) for group in groups]
        with ThreadPoolExecutor(self.judge.settings.judge_concurrency) as pool:
            return list(pool.map(lambda group: self._score_group(group, rules, config), groups))

    def _score_group(self, group: Group, rules: Rules, config: dict[str, Any]) -> Result:
        readings = {each: facts.read(group, each) for each in dict.fromkeys(group.completions)}
        if not self.judge and group.answer is None:
            return Result(version=rules.version, dropped="an open-ended prompt cannot be scored without a judge")
        try:
            rated = (
                rate(self.judge, rules.rubric, group, list(readings.values()), self.judge_labels_steps)
                if self.judge
                else [(reading, None) for reading in readings.values()]
            )
        except Unrated as error:
            return Result(version=rules.version, dropped=str(error))
        scores = {}
        for completion, (reading, rating) in zip(readings, rated, strict=True):
            try:
                score = rules.score(group, completion.text, reading.facts, rating, config)
            except (Exception, SystemExit) as error:
                return Result(version=rules.version, dropped=f"the rules failed: {describe(error)}")
            scores[completion] = score.model_copy(update={"steps": label_steps(reading, rating)})
        return Result(version=rules.version, scores=[scores[each] for each in group.completions])
