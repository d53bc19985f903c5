"""Grade held-out answers as training would, have a judge vote on pairs, and measure that judge against labels."""

import functools
import itertools
import math
import os
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field

from support.data.tables import read_records
from support.errors import StopRun, UserError
from support.evaluation.heldout import Item
from support.evaluation.statistics import Share
from support.facts.layout import tagged
from support.facts.reading import Reading, read_completion
from support.judge.client import Judge, make_judge, map_until_outage
from support.judge.request import Rating, Rubric, Unavailable, Unreadable, parse_ratings, rating_request
from support.records import Completion, Facts, Group, Prompt, Record, Score, Text, Texts
from support.reward.remote import RemoteScorer
from support.reward.rules import Rules, read_sources
from support.reward.scoring import Scorer, rate_apart, read_group, runs_on
from support.reward.versions import LiveRules
from support.run.clock import Clock, wait_out
from support.run.folder import RunFolder
from support.training.batches import through_outage

Pair = tuple[Prompt, Completion, Completion]
Votes = tuple[float, float]
"""1 if the second response won, 0 if the first did, 0.5 for a tie: shown in the given order, then swapped."""

SERVICE_BATCH = 32
PATIENCE_SECONDS = 60
"""For an outage, where there is no time limit. Verdicts are cached, so a later evaluation pays only for the rest."""

T = TypeVar("T", bound=BaseModel)


class Outage(str):
    """Why a pair has no votes, when the judge was down or time was up. Asking again later may succeed."""


def grade(run: RunFolder, items: Sequence[Item], clock: Clock, say: Callable[[str], None] = print) -> list[Item]:
    """The items with the facts of each answer and, for open-ended ones, the judge's votes or why there are none."""
    return Grader(run, [item.prompt for item in items], clock, say).grade(items)


class Grader:
    """It waits out an outage until the clock's deadline, if it has one. A judge that fails leaves reasons."""

    def __init__(self, run: RunFolder, prompts: list[Prompt], clock: Clock, say: Callable[[str], None]) -> None:
        self._run, self._clock, self._say = run, clock, say
        self._settings = run.settings.for_evaluation
        self._rules = _rules(run, prompts, say)
        self._patience = PATIENCE_SECONDS if clock.deadline == math.inf else math.inf
        self._given_up: str | None = None
        """Why the judge is asked no more."""

    @functools.cached_property
    def _judge(self) -> Judge | str:
        cache = self._run.judge_cache if os.access(self._run.path, os.W_OK) else None
        try:
            return make_judge(self._settings, cache, self._clock) or "no judge: set eval_judge"
        except UserError as error:
            return str(error)

    def grade(self, items: Sequence[Item]) -> list[Item]:
        """As the function `grade`."""
        found = self.facts([Group.of(item.prompt, [*item.answers.values()]) for item in items])
        graded = [
            replace(item, facts=dict(zip(item.answers, facts, strict=True)))
            for item, facts in zip(items, found, strict=True)
        ]
        for index, item in enumerate(graded):
            if self._given_up and any(facts.unsure for facts in item.facts.values()):
                graded[index] = replace(item, votes=f"an unsure answer was not settled: {self._given_up}")
        open_ended = {index: item for index, item in enumerate(graded) if item.facts["base"].correct is None}
        if open_ended:
            votes = self._votes([(item.prompt, item.base, item.trained) for item in open_ended.values()])
            for index, own in zip(open_ended, votes, strict=True):
                graded[index] = replace(graded[index], votes=own)
        return graded

    def facts(self, groups: Sequence[Group]) -> list[list[Facts]]:
        """Those of each completion of each group."""
        if self._settings.reward_url and self._run.manifest.get("has_check"):  # Only the service has that `check`.
            return self._from_the_service(groups)
        return list(map(self._facts_of, groups))

    def _facts_of(self, group: Group) -> list[Facts]:
        read = functools.partial(read_group, group, group.completions, self._rules)
        readings = read(can_rate=self._settings.judge != "none")

        def settle() -> str | None:
            try:
                readings[:] = read(self._judge, can_rate=True) if isinstance(self._judge, Judge) else readings
            except Unavailable as error:
                return str(error)
            return None

        if any(each.facts.unsure for each in readings) and not self._given_up:
            try:
                self._given_up = wait_out(settle(), lambda why: why, settle, self._clock, self._say, self._patience)
            except StopRun as error:
                self._given_up = str(error)
        return [each.facts for each in readings]

    def _votes(self, pairs: Sequence[Pair]) -> Sequence[Votes | str]:
        if not isinstance(self._judge, Judge):
            return [self._judge] * len(pairs)
        rubric = self._rules.rubric(self._settings.reward_profile)
        ask = functools.partial(vote_on, self._judge, rubric, pairs)  # The cache has those that it got.

        def outage_in(found: Sequence[Votes | str]) -> str | None:
            return next((votes for votes in found if isinstance(votes, Outage)), None)

        patience = 0 if self._given_up else self._patience
        return wait_out(ask(), outage_in, ask, self._clock, self._say, patience)

    def _from_the_service(self, groups: Sequence[Group]) -> list[list[Facts]]:
        scorer = RemoteScorer(self._settings.reward_url, self._settings.reward_profile, clock=self._clock)
        found = []
        for some in itertools.batched(groups, SERVICE_BATCH):
            results, _ = through_outage(scorer.score(some), some, scorer, self._clock, self._say, self._patience)
            for result in results:
                if result.dropped:
                    raise UserError(f"The held-out answers need the reward service's `check`, but {result.dropped}.")
                found.append([score.facts for score in result.scores])
        return found


def vote_on(judge: Judge, rubric: Rubric, pairs: Sequence[Pair]) -> list[Votes | str]:
    """For each pair, its votes or why it has none. Once there is an `Outage`, pairs not yet begun are not tried."""

    def attempt(pair: Pair) -> Votes | str:
        try:
            return _vote_in_both_orders(judge, rubric, pair)
        except Unreadable as error:
            return str(error)

    return map_until_outage(attempt, pairs, Outage, judge.settings.judge_concurrency, stopped=str)


class Preference(Record):
    """A row of the file that `calibrate` reads."""

    prompt: Annotated[Text, Field(min_length=1)]
    response_1: Text
    response_2: Text
    preferred: Annotated[int, Field(ge=1, le=2)]


class LabelledSteps(Record):
    """A row of the file that `calibrate --steps` reads."""

    question: Text
    steps: Texts
    first_error: int | None
    correct: bool


def read_cases(path: Path, kind: type[T], limit: int = 0) -> list[T]:
    """The rows of a JSON Lines file, or a seeded sample of `limit` of them."""
    cases = read_records(path, kind)
    if not cases:
        raise UserError(f"{path} is empty.")
    return random.Random(0).sample(cases, limit) if 0 < limit < len(cases) else cases


def calibrate_judge(judge: Judge, rubric: Rubric, cases: list[Preference]) -> dict[str, Share]:
    """How the judge's choices compare with the labels, with place and with length. Each pair goes in both orders."""
    pairs = [(Prompt(prompt=c.prompt), Completion(text=c.response_1), Completion(text=c.response_2)) for c in cases]
    found = vote_on(judge, rubric, pairs)
    voted = [(case, votes) for case, votes in zip(cases, found, strict=True) if not isinstance(votes, str)]
    if not voted:
        raise UserError(f"The judge rated none of the pairs: {found[0]}")
    decided = [(case, 2 if sum(votes) > 1 else 1) for case, votes in voted if sum(votes) != 1]

    def longer(case: Preference) -> int:
        return 2 if len(case.response_2) > len(case.response_1) else 1

    first_shown = [vote == swapped for _, votes in voted for swapped, vote in enumerate(votes) if vote != 0.5]
    return {
        "agrees with the label": Share.of([choice == case.preferred for case, choice in decided]),
        "ties or contradicts itself": Share.of([sum(votes) == 1 for _, votes in voted]),
        "prefers the first shown": Share.of(first_shown),
        "prefers the longer": Share.of([choice == longer(case) for case, choice in decided]),
        "the labels prefer the longer": Share.of([case.preferred == longer(case) for case, _ in decided]),
        "unscored": Share.of([isinstance(votes, str) for votes in found]),
    }


def calibrate_steps(scorer: Scorer, rows: list[LabelledSteps]) -> dict[str, Share]:
    """How our step labels compare with the first errors in these rows. Later steps have no label there."""
    cases = [case for case in rows if case.first_error is not None]
    outcomes: dict[str, list[bool]] = defaultdict(list)
    for case, result in zip(cases, scorer.score([_as_group(case) for case in cases]), strict=True):
        outcomes["unscored"].append(bool(result.dropped))
        if result.dropped:
            continue
        assert case.first_error is not None
        blamed = _blamed_steps(case.steps, result.scores[0])
        kind = "correct solutions: {} labelled flawed" if case.correct else "wrong solutions: {} labelled carried"
        good = range(len(case.steps) if case.first_error < 0 else case.first_error)
        outcomes[kind.format("good steps")].extend(index in blamed for index in good)
        if case.first_error >= 0:
            outcomes[kind.format("first errors")].append(case.first_error in blamed)
    return {name: Share.of(values) for name, values in sorted(outcomes.items())}


def _rules(run: RunFolder, prompts: list[Prompt], say: Callable[[str], None]) -> Rules:
    """The rules in force, or else those that trained the last step: if they are broken, gone or lack its `check`."""
    last = run.reward_versions / "".join(row["reward_version"] for row in run.metrics()[-1:])
    trained_with = Rules(read_sources(last)) if (last / "reward.py").exists() and not run.settings.reward_url else None
    try:
        rules = LiveRules(run.settings.reward_folder, prompts=prompts).current()[0]
    except UserError as error:
        if not trained_with:
            raise
        say(f"{error}. The rules that trained the run, version {trained_with.version}, grade it.")
        return trained_with
    if trained_with and trained_with.has_check and not rules.has_check:
        return trained_with
    if trained_with and rules.version != trained_with.version:
        say(f"Grading with version {rules.version} of the rules. Training ended with {trained_with.version}.")
    return rules


def _vote_in_both_orders(judge: Judge, rubric: Rubric, pair: Pair) -> Votes:
    first, second = (read_completion(pair[0], completion) for completion in pair[1:])
    votes = []
    for order in (1, -1):
        candidates = [(reading.layout, reading.facts) for reading in (first, second)[::order]]
        request, ids = rating_request(rubric, pair[0], candidates, shuffle=False)
        try:
            verdict = judge.ask(request, parse_ratings)
        except Unreadable:
            if (apart := _vote_apart(judge, rubric, pair[0], [first, second])) is None:
                raise
            return apart, apart
        votes.append(_vote(*(verdict[each] for each in ids[::order])))
    return votes[0], votes[1]


def _vote_apart(judge: Judge, rubric: Rubric, prompt: Prompt, readings: list[Reading]) -> float | None:
    """The vote on a pair that the judge cannot read together, or None unless a response that runs on explains that.

    Such a response loses if it cannot be read alone either. Left unscored, it would flatter the model that wrote it.
    """
    if not any(map(runs_on, readings)):
        return None
    (first, one), (second, other) = rate_apart(judge, rubric, prompt, readings)
    if any(each.facts.unreadable and not runs_on(each) for each in (first, second)):
        return None
    if first.facts.unreadable != second.facts.unreadable:
        return float(first.facts.unreadable)
    return _vote(one, other)


def _vote(first: Rating, second: Rating) -> float:
    """1 if the second response wins, 0 if the first does, and 0.5 for a tie. A prompt injection loses."""
    if first.addresses_grader or second.addresses_grader:
        return 0.5 + (first.addresses_grader - second.addresses_grader) / 2
    return 0.5 if abs(first.mean - second.mean) < 1e-4 else float(second.mean > first.mean)


def _as_group(case: LabelledSteps) -> Group:
    """The solution as a group of one. Its last step is the answer, and is as right as it is labelled."""
    answer = case.steps[-1] if case.steps else "?"
    gold = answer if case.correct else "(a different answer)"
    return Group.of(Prompt(prompt=case.question, answer=gold), [tagged("\n".join(case.steps), answer)])


def _blamed_steps(steps: list[str], score: Score) -> set[int]:
    """The indices of the solution's own steps within which one of ours starts that is flawed or carried."""
    starts = [step.start for step in score.steps if step.label in ("flawed", "carried")]
    blamed, start = set(), len("<reasoning>")
    for index, text in enumerate(steps):
        if any(start <= each < start + len(text) for each in starts):
            blamed.add(index)
        start += len(text) + 1
    return blamed
