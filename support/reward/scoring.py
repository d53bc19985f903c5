"""Score groups: facts, then one call to the judge, then the rules."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from support.data import generated
from support.facts.layout import layout_of
from support.facts.reading import Reading, read_completion
from support.facts.worker import CallFailed, Worker
from support.judge.client import Judge, map_until_outage
from support.judge.questions import matches_key
from support.judge.request import CutOff, Overtaxed, Rating, Rubric, Unreadable, parse_ratings, rating_request
from support.records import TAGS, Completion, Group, Label, LoggedGroup, Prompt, Result, Step
from support.reward.rules import Rules
from support.reward.versions import LiveRules, describe
from support.settings import Settings

_gym_scorer = Worker(generated.load_scorers, seconds=30, cpu_seconds=2)

LOWEST_MARK = 1.0

SCORER_SETTINGS = ("judge", "judge_model", "reward_dir", "reward_profile", "reward_url", "credit", "tags")
"""Those that decide what a scorer gives."""


def _checked(rules: Rules, prompt: Prompt, answer: str) -> bool | None:
    """What `check` says of the answer, or else its task's own scorer. None if neither does. Raises CallFailed."""
    verdict = rules.check(prompt, answer)
    if verdict is None and generated.has_own_scorer(prompt):
        generated.require_gym()
        return _gym_scorer(prompt.as_row(), answer)
    return verdict


def read_group(
    prompt: Prompt, completions: Sequence[Completion], rules: Rules, judge: Judge | None = None, can_rate: bool = False
) -> list[Reading]:
    """Each completion's reading. All have a `correct`, or none has, and then the prompt is open-ended.

    An answer that nothing settles is `unsure`, and not correct. That includes one on which `check`
    fails, so that no completion can have its group dropped. `judge` decides what the key leaves
    unsure. A prompt without a key that `check` passes over is open-ended only if a judge `can_rate` it.
    Raises Unavailable if the judge is needed during an outage.
    """
    answers = [set(layout_of(each).answers) for each in completions]
    verdicts, failed = dict[str, bool | None](), set[str]()
    for answer in {min(own) for own in answers}:
        try:
            verdicts[answer] = _checked(rules, prompt, answer)
        except CallFailed:
            failed.add(answer)
    is_open = prompt.answer is None and not failed and set(verdicts.values()) == {None}
    is_open &= can_rate or not rules.has_check

    def read(completion: Completion, own: set[str]) -> Reading:
        verdict = verdicts.get(min(own))
        if min(own) in failed or (verdict is None and prompt.answer is None and not is_open):
            return read_completion(prompt, completion, False).with_facts(unsure=True)
        # Two different answers are a hedge, whatever `check` says of one.
        return read_completion(prompt, completion, verdict and len(own) == 1)

    readings = list(map(read, completions, answers))
    doubts = {
        index: min(own)
        for index, (own, facts) in enumerate(zip(answers, (each.facts for each in readings), strict=True))
        if facts.unsure and len(own) == 1 and not (min(own) in failed or facts.truncated)
    }
    if judge and doubts and prompt.answer is not None:
        decided = _settled(judge, prompt, set(doubts.values()))
        for index, answer in doubts.items():
            if answer in decided:
                readings[index] = read_completion(prompt, completions[index], decided[answer])
    return readings


def _settled(judge: Judge, prompt: Prompt, answers: set[str]) -> dict[str, bool]:
    """Whether each answer matches the key. One that the judge cannot read is left out, and does not harm the rest."""
    try:
        return matches_key(judge, prompt, list(answers))
    except Unreadable:
        apart = [_settled(judge, prompt, {answer}) for answer in sorted(answers)] if len(answers) > 1 else []
        return {answer: matches for each in apart for answer, matches in each.items()}


def runs_on(reading: Reading) -> bool:
    """Whether the completion loops or was cut off, which is reason enough for a judge not to cope with it."""
    return reading.facts.loop or reading.facts.truncated


def rate(
    judge: Judge, rubric: Rubric, prompt: Prompt, readings: list[Reading], label_steps: bool
) -> list[tuple[Reading, Rating]]:
    """Each reading with its flags and rating, from one call if the judge can read the group, or else by `rate_apart`.

    Raises Unavailable in an outage, Unrated when the fault is the judge's or the prompt's, and StopRun when the
    judge cannot cope with most groups.
    """
    try:
        rated = list(zip(readings, _ask(judge, rubric, prompt, readings, label_steps), strict=True))
        judge.strain.note(None)
    except Unreadable as error:
        try:
            rated = rate_apart(judge, rubric, prompt, readings, label_steps)
        except Overtaxed as again:
            judge.strain.note(str(again))
            raise
        apart = [reading for reading, _ in rated]
        judge.strain.note(str(error) if _is_judges_fault(error, apart) else None)
        lost = sum(reading.facts.unreadable and not runs_on(reading) for reading in apart)
        if isinstance(error, CutOff) and lost == len(readings) > 1:
            raise  # Cut off on every one: the cap is to blame, and the lowest marks would be a guess.
    return [(_with_flags(reading, rating), rating) for reading, rating in rated]


def _with_flags(reading: Reading, rating: Rating) -> Reading:
    """The reading with the judge's flags among its facts. Work that derives its answer is always an attempt."""
    facts = reading.facts
    if rating.no_attempt and facts.attempted and not facts.derived:
        reading = reading.with_facts(attempted=False, work="empty" if facts.work == "unchecked" else facts.work)
    return reading.with_facts(addresses_grader=rating.addresses_grader)


def rate_apart(
    judge: Judge, rubric: Rubric, prompt: Prompt, readings: list[Reading], label_steps: bool = False
) -> list[tuple[Reading, Rating]]:
    """Each reading with its rating, from a call of its own.

    One that the judge cannot read gets the lowest marks and the fact `unreadable`. Raises Unreadable if even an
    empty completion gets no verdict, since none of the real ones is then to blame.
    """

    def alone(reading: Reading) -> tuple[Reading, Rating]:
        try:
            return reading, _ask(judge, rubric, prompt, [reading], label_steps)[0]
        except Unreadable:
            return reading.with_facts(unreadable=True), rubric.even_rating(prompt, LOWEST_MARK)

    _ask(judge, rubric, prompt, [read_completion(prompt, Completion(text=""))], label_steps, is_trial=True)
    return [alone(reading) for reading in readings]


def _ask(
    judge: Judge, rubric: Rubric, prompt: Prompt, readings: list[Reading], label_steps: bool, is_trial: bool = False
) -> list[Rating]:
    request, ids = rating_request(rubric, prompt, [(each.layout, each.facts) for each in readings], label_steps)
    verdict = judge.ask(request, parse_ratings, use_cache=not is_trial, retry=not is_trial)
    return [verdict[each] for each in ids]


def _is_judges_fault(error: Unreadable, rated_apart: list[Reading]) -> bool:
    """Whether a group that had to be rated apart points at the judge's limits rather than at its own completions."""
    lost = [reading for reading in rated_apart if reading.facts.unreadable]
    if lost and all(map(runs_on, lost)):
        return False
    return isinstance(error, Overtaxed) or len(lost) == len(rated_apart)


def label_steps(reading: Reading, rating: Rating | None) -> list[Step]:
    """Each step's span and label: flawed or sound under a right answer, carried or uncertain under a wrong one.

    Empty for an open-ended prompt: without a key there is no right or wrong solution.
    """
    if reading.facts.correct is None:
        return []
    labels: tuple[Label, Label]
    if reading.facts.correct:
        marked, labels = _flawed(reading, rating), ("flawed", "sound")
    else:
        marked, labels = (reading.carried_steps | set(rating.carried if rating else []), ("carried", "uncertain"))
    return [
        Step(start=start, end=end, label=labels[index not in marked])
        for index, (start, end) in enumerate(reading.layout.steps)
    ]


def _flawed(reading: Reading, rating: Rating | None) -> set[int]:
    """The steps with false arithmetic, and those from each error that the judge names up to its correction."""
    spans = [(pair.error_step, pair.correction_step) for pair in (rating.corrections if rating else [])]
    return {step for error, fix in spans for step in range(error, max(fix, error + 1))} | {*reading.facts.false_steps}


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


@dataclass(frozen=True)
class Replayed:
    step: int
    prompt: str
    before: list[float]
    after: list[float]
    reordered: bool
    dropped: str | None


def replay(rollouts: Iterable[LoggedGroup], scorer: Scorer) -> Iterator[Replayed]:
    """Each group's rewards, as logged and under this scorer. Groups that the run dropped are skipped."""
    for batch in itertools.batched((group for group in rollouts if not group.dropped), 64):
        for group, result in zip(batch, scorer.score(batch), strict=True):
            before, after = ([score.reward for score in each.scores] for each in (group, result))
            reordered = not result.dropped and _ranks(before) != _ranks(after)
            yield Replayed(group.step, group.prompt, before, after, reordered, result.dropped)


def _ranks(rewards: list[float]) -> list[int]:
    return [sum(other > reward for other in rewards) for reward in rewards]
