"""Score groups: facts, then one call to the judge, then the rules."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

from support.judge.client import Judge
from support.judge.request import Rating, Unrated, parse_ratings, rating_request
from support.records import Group, Result
from support.reward import facts
from support.reward.labels import label_steps
from support.reward.probes import describe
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
        readings = [facts.read(group, completion) for completion in group.completions]
        try:
            ratings = self._rate(group, readings, rules.rubric)
        except Unrated as error:
            return Result(version=rules.version, dropped=str(error))
        scores = []
        for completion, reading, rating in zip(group.completions, readings, ratings, strict=True):
            try:
                score = rules.score(group, completion.text, reading.facts, rating, config)
            except (Exception, SystemExit) as error:
                return Result(version=rules.version, dropped=f"the rules failed: {describe(error)}")
            scores.append(score.model_copy(update={"steps": label_steps(reading, rating)}))
        return Result(version=rules.version, scores=scores)

    def _rate(self, group: Group, readings: list[facts.Reading], rubric: str) -> list[Rating | None]:
        if not self.judge and group.answer is None:
            raise Unrated("an open-ended prompt cannot be scored without a judge")
        # Text aimed at the judge is kept from it, or it could sway the marks of the whole group.
        shown = [index for index, reading in enumerate(readings) if not reading.facts.addresses_grader]
        ratings: list[Rating | None] = [None] * len(readings)
        if self.judge and shown:
            candidates = [(readings[index].layout, readings[index].facts) for index in shown]
            request, ids = rating_request(rubric, group, candidates, self.judge_labels_steps)
            verdict = self.judge.ask(request, parse_ratings)
            for index, candidate_id in zip(shown, ids, strict=True):
                ratings[index] = verdict[candidate_id]
        return ratings
