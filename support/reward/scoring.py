"""Score groups: facts, then one call to the judge, then the rules."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from support.data import generated
from support.facts.layout import layout_of
from support.facts.reading import Reading, read_completion
from support.facts.worker import CallFailed, Worker
from support.judge.client import Judge, map_until_outage
from support.judge.questions import matches_gold
from support.judge.request import CutOff, Overtaxed, Rating, Rubric, Unreadable, parse_ratings, rating_request
from support.records import TAGS, Completion, Group, LoggedGroup, Prompt, Result
from support.reward.rules import Rules
from support.reward.verdicts import step_verdicts
from support.reward.versions import LiveRules, describe
from support.settings import Settings

LOWEST_MARK = 1.0
REPLAY_BATCH = 64
SCORER_SETTINGS = ("judge", "judge_model", "reward_dir", "reward_profile", "reward_url", "credit", "tags")
"""Those that decide what a scorer gives."""

_gym_scorer = Worker(generated.load_scorers, seconds=30, cpu_seconds=2)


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
    """Scores in this process, under rules that may be edited while it runs."""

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
        completions = group.completions
        if self.tags != TAGS:
            completions = [each.model_copy(update={"tags": each.tags or self.tags}) for each in completions]
            group = Group.of(group, completions)
        distinct = list(dict.fromkeys(completions))
        readings = read_group(group, distinct, rules, self.judge, can_rate=self.judge is not None)

        rated: Sequence[tuple[Reading, Rating | None]]
        if self.judge:
            try:
                rated = rate(self.judge, rules.rubric(self.profile), group, readings, self.judge_labels_steps)
            except Unreadable as error:
                return Result(version=rules.version, dropped=str(error))
        elif readings[0].facts.correct is None:
            reason = "an open-ended prompt cannot be scored without a judge or a `check`"
            return Result(version=rules.version, dropped=reason)
        else:
            rated = [(reading, None) for reading in readings]

        scores = {}
        for completion, (reading, rating) in zip(distinct, rated, strict=True):
            try:
                score = rules.score(group, completion.text, reading.facts, rating, config)
            except (Exception, SystemExit) as error:
                return Result(version=rules.version, dropped=f"the rules failed: {describe(error)}")
            judge_score = round(rating.mean, 4) if rating else None
            verdicts = step_verdicts(group, reading, rating)
            scores[completion] = score.model_copy(update=verdicts | {"judge_score": judge_score})
        return Result(version=rules.version, scores=[scores[each] for each in completions])


def read_group(
    prompt: Prompt, completions: Sequence[Completion], rules: Rules, judge: Judge | None = None, can_rate: bool = False
) -> list[Reading]:
    """Each completion's reading. All have a `correct`, or none has, and then the prompt is open-ended.

    An answer that nothing settles is `unsure`, and not correct. That includes one on which `check` fails, so that
    no completion can have its group dropped. `judge` decides what the gold answer leaves unsure. A prompt without
    one, which `check` passes over, is open-ended only if a judge `can_rate` it.
    Raises Unavailable if the judge is needed during an outage.
    """
    answer_blocks = [set(layout_of(each).answers) for each in completions]
    verdicts: dict[str, bool | None] = {}  # An answer on which `check` fails is left out.
    answers = {min(blocks) for blocks in answer_blocks}
    for answer in answers:
        with contextlib.suppress(CallFailed):
            verdicts[answer] = _check(rules, prompt, answer)
    passed_over = verdicts == dict.fromkeys(answers)
    is_open_ended = prompt.answer is None and passed_over and (can_rate or not rules.has_check)

    readings, for_the_judge = [], {}
    for index, (completion, blocks) in enumerate(zip(completions, answer_blocks, strict=True)):
        answer = min(blocks)
        verdict = verdicts.get(answer)
        if answer not in verdicts or (verdict is None and prompt.answer is None and not is_open_ended):
            readings.append(read_completion(prompt, completion, False).with_facts(unsure=True))
            continue
        is_hedge = len(blocks) > 1  # It is wrong, whatever `check` says of one of its answers.
        reading = read_completion(prompt, completion, verdict and not is_hedge)
        readings.append(reading)
        if reading.facts.unsure and not is_hedge and not reading.facts.truncated:
            for_the_judge[index] = answer

    if judge and for_the_judge and prompt.answer is not None:
        matches = _judge_answers(judge, prompt, set(for_the_judge.values()))
        for index, answer in for_the_judge.items():
            if answer in matches:
                readings[index] = read_completion(prompt, completions[index], matches[answer])
    return readings


def _check(rules: Rules, prompt: Prompt, answer: str) -> bool | None:
    """What `check` says of the answer, or else its task's own scorer. None if neither does. Raises CallFailed."""
    verdict = rules.check(prompt, answer)
    if verdict is None and generated.has_own_scorer(prompt):
        generated.require_gym()
        return _gym_scorer(prompt.as_row(), answer)
    return verdict


def _judge_answers(judge: Judge, prompt: Prompt, answers: set[str]) -> dict[str, bool]:
    """Whether each matches the gold answer. One that the judge cannot read is left out, and does not harm the rest."""
    with contextlib.suppress(Unreadable):
        return matches_gold(judge, prompt, answers)
    matches: dict[str, bool] = {}
    if len(answers) > 1:
        for answer in sorted(answers):
            matches |= _judge_answers(judge, prompt, {answer})
    return matches


def rate(
    judge: Judge, rubric: Rubric, prompt: Prompt, readings: list[Reading], label_steps: bool
) -> list[tuple[Reading, Rating]]:
    """Each reading with its flags and rating, from one call if the judge can read the group, or else by `rate_apart`.

    Raises Unavailable in an outage, Unreadable when the fault is the judge's or the prompt's, and StopRun when the
    judge is too limited for most groups.
    """
    try:
        ratings = _ask(judge, rubric, prompt, readings, label_steps)
    except Unreadable as error:
        try:
            rated = rate_apart(judge, rubric, prompt, readings, label_steps)
        except Overtaxed as again:
            judge.note_group(str(again))
            raise
        _blame(judge, error, [reading for reading, _ in rated])
    else:
        judge.note_group(None)
        rated = list(zip(readings, ratings, strict=True))
    return [(_with_flags(reading, rating), rating) for reading, rating in rated]


def rate_apart(
    judge: Judge, rubric: Rubric, prompt: Prompt, readings: list[Reading], label_steps: bool = False
) -> list[tuple[Reading, Rating]]:
    """Each reading with its rating, from a call of its own.

    One that the judge cannot read gets the lowest scores and the fact `unreadable`. Raises Unreadable if even an
    empty completion gets no verdict, since none of the real ones is then to blame.
    """

    empty = read_completion(prompt, Completion(text=""))
    _ask(judge, rubric, prompt, [empty], label_steps, use_cache=False, retry=False)
    rated = []
    for reading in readings:
        try:
            (rating,) = _ask(judge, rubric, prompt, [reading], label_steps)
            rated.append((reading, rating))
        except Unreadable:
            rated.append((reading.with_facts(unreadable=True), rubric.even_rating(prompt, LOWEST_MARK)))
    return rated


def runs_on(reading: Reading) -> bool:
    """Whether the completion loops or was cut off, which is reason enough for a judge not to cope with it."""
    return reading.facts.loop or reading.facts.truncated


def _ask(
    judge: Judge, rubric: Rubric, prompt: Prompt, readings: list[Reading], label_steps: bool, **options: bool
) -> list[Rating]:
    request, ids = rating_request(rubric, prompt, [(each.layout, each.facts) for each in readings], label_steps)
    verdict = judge.ask(request, parse_ratings, **options)
    return [verdict[each] for each in ids]


def _blame(judge: Judge, error: Unreadable, rated_apart: list[Reading]) -> None:
    """Tell the judge whether its own limits are why a group had to be rated apart.

    Raises `error` if every verdict was cut off: the cap is then to blame, and the lowest scores would be a guess.
    """
    unreadable = [reading for reading in rated_apart if reading.facts.unreadable]
    unexplained = [reading for reading in unreadable if not runs_on(reading)]
    if unreadable and not unexplained:
        judge.note_group(None)
        return
    is_too_limited = isinstance(error, Overtaxed) or len(unreadable) == len(rated_apart)
    judge.note_group(str(error) if is_too_limited else None)
    if isinstance(error, CutOff) and len(unexplained) == len(rated_apart) > 1:
        raise error


def _with_flags(reading: Reading, rating: Rating) -> Reading:
    """The reading with the judge's flags among its facts. Work that derives its answer is always an attempt."""
    facts = reading.facts
    if rating.no_attempt and facts.attempted and not facts.derived:
        reading = reading.with_facts(attempted=False, work="empty" if facts.work == "unchecked" else facts.work)
    return reading.with_facts(addresses_grader=rating.addresses_grader)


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
    scored = (group for group in rollouts if not group.dropped)
    for batch in itertools.batched(scored, REPLAY_BATCH):
        for group, result in zip(batch, scorer.score(batch), strict=True):
            before = [score.reward for score in group.scores]
            after = [score.reward for score in result.scores]
            reordered = not result.dropped and _ranks(before) != _ranks(after)
            yield Replayed(group.step, group.prompt, before, after, reordered, result.dropped)


def _ranks(rewards: list[float]) -> list[int]:
    return [sum(other > reward for other in rewards) for reward in rewards]
