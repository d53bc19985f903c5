"""Which of two responses does a judge prefer? It is asked in both orders, with the request that training uses."""

from collections.abc import Sequence

from support.errors import StopRun
from support.facts.reading import Reading, read_completion
from support.judge.client import Judge
from support.judge.outages import map_until_outage
from support.judge.request import Rating, Rubric, Unreadable, parse_ratings, rating_request
from support.records import Completion, Prompt
from support.reward.ratings import rate_apart, runs_on

Pair = tuple[Prompt, Completion, Completion]
Votes = tuple[float, float]
"""1 if the second response won, 0 if the first did, 0.5 for a tie: shown in the given order, then swapped."""


class Outage(str):
    """Why a pair has no votes, when the judge was down or time was up. Asking again later may succeed."""


def _vote(first: Rating, second: Rating) -> float:
    if first.addresses_grader or second.addresses_grader:
        return 0.5 + (first.addresses_grader - second.addresses_grader) / 2
    return 0.5 if abs(first.mean - second.mean) < 1e-4 else float(second.mean > first.mean)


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


def _votes(judge: Judge, rubric: Rubric, pair: Pair) -> Votes:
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


def vote_on(judge: Judge, rubric: Rubric, pairs: Sequence[Pair]) -> list[Votes | str]:
    """For each pair, its votes or why it has none. Once there is an `Outage`, pairs not yet begun are not tried."""
    stops: list[str] = []

    def attempt(pair: Pair) -> Votes | str:
        try:
            return stops[0] if stops else _votes(judge, rubric, pair)
        except Unreadable as error:
            return str(error)
        except StopRun as error:
            stops.append(str(error))
            return str(error)

    return map_until_outage(attempt, pairs, Outage, judge.settings.judge_concurrency)
