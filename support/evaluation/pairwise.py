"""Which of two responses does a judge prefer? It is asked in both orders, with the request that training uses."""

import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from support.errors import StopRun
from support.facts.reading import read_completion
from support.judge.client import Judge
from support.judge.request import Unrated, parse_ratings, rating_request
from support.records import Completion, Prompt

Pair = tuple[Prompt, Completion, Completion]
Votes = tuple[float, float]
"""1 if the second response won, 0 if the first did, 0.5 for a tie: shown in the given order, then swapped."""


def _votes(judge: Judge, rubric: str, pair: Pair) -> Votes:
    first, second = (read_completion(pair[0], completion) for completion in pair[1:])
    if first.facts.addresses_grader or second.facts.addresses_grader:
        vote = 0.5 + (first.facts.addresses_grader - second.facts.addresses_grader) / 2
        return vote, vote
    votes = []
    for order in (1, -1):
        candidates = [(reading.layout, reading.facts) for reading in (first, second)[::order]]
        request, ids = rating_request(rubric, pair[0], candidates, shuffle=False)
        verdict = judge.ask(request, parse_ratings)
        one, other = (
            statistics.fmean([*verdict[i].reasoning.values(), *verdict[i].answer.values()]) for i in ids[::order]
        )
        votes.append(0.5 if abs(one - other) < 1e-4 else float(other > one))
    return votes[0], votes[1]


def vote_on(judge: Judge, rubric: str, pairs: Sequence[Pair]) -> list[Votes | str]:
    """For each pair, its votes or why it has none."""
    stops: list[str] = []

    def attempt(pair: Pair) -> Votes | str:
        try:
            return stops[0] if stops else _votes(judge, rubric, pair)
        except Unrated as error:
            return str(error)
        except StopRun as error:
            stops.append(str(error))
            return str(error)

    with ThreadPoolExecutor(judge.settings.judge_concurrency) as pool:
        return list(pool.map(attempt, pairs))
