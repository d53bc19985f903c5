"""Hold a judge, and the step labels, against labelled data."""

import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, ValidationError

from support.data.tables import read_json_rows
from support.errors import UserError, explain
from support.evaluation.intervals import wilson
from support.evaluation.pairwise import vote_on
from support.judge.client import Judge
from support.judge.request import Rubric
from support.records import Completion, Group, Prompt, Record, Text
from support.reward.examples import tagged
from support.reward.scoring import Scorer

T = TypeVar("T", bound=BaseModel)


class Preference(Record):
    prompt: Annotated[Text, Field(min_length=1)]
    response_1: Text
    response_2: Text
    preferred: Annotated[int, Field(ge=1, le=2)]


class LabelledSteps(Record):
    question: Text
    steps: list[Text]
    first_error: int | None
    correct: bool


@dataclass(frozen=True)
class Share:
    value: float | None
    low: float | None
    high: float | None
    n: int

    @classmethod
    def of(cls, outcomes: list[bool]) -> "Share":
        if not outcomes:
            return cls(None, None, None, 0)
        return cls(sum(outcomes) / len(outcomes), *wilson(sum(outcomes), len(outcomes)), len(outcomes))


def read_cases(path: Path, kind: type[T], limit: int = 0) -> list[T]:
    """The rows of a JSON Lines file, or a seeded sample of `limit` of them."""
    cases = []
    for where, row in read_json_rows(path):
        try:
            cases.append(kind.model_validate(row))
        except ValidationError as error:
            raise UserError(f"{path}, {where}: {explain(error)}.") from None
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
    outcomes: dict[str, list[bool]] = {}
    for case, result in zip(cases, scorer.score([_as_group(case) for case in cases]), strict=True):
        outcomes.setdefault("unscored", []).append(bool(result.dropped))
        if result.dropped:
            continue
        assert case.first_error is not None
        start, labels = len("<reasoning>"), Counter[int]()
        for index, text in enumerate(case.steps):
            inside = [step for step in result.scores[0].steps if start <= step.start < start + len(text)]
            labels[index], start = (any(step.label in ("flawed", "carried") for step in inside), start + len(text) + 1)
        kind = "correct solutions: {} labelled flawed" if case.correct else "wrong solutions: {} labelled carried"
        good = range(len(case.steps) if case.first_error < 0 else case.first_error)
        outcomes.setdefault(kind.format("good steps"), []).extend(bool(labels[index]) for index in good)
        if case.first_error >= 0:
            outcomes.setdefault(kind.format("first errors"), []).append(bool(labels[case.first_error]))
    return {name: Share.of(values) for name, values in sorted(outcomes.items())}


def _as_group(case: LabelledSteps) -> Group:
    """The solution as a group of one. Its last step is the answer, and the key makes it as right as labelled."""
    answer = case.steps[-1] if case.steps else "?"
    key = answer if case.correct else "(a different answer)"
    return Group.of(Prompt(prompt=case.question, answer=key), [tagged("\n".join(case.steps), answer)])
