"""Get a group's ratings from the judge, in such a way that no completion can have its group dropped."""

import dataclasses

from support.facts.reading import Reading, read_completion
from support.judge.client import Judge
from support.judge.request import (
    ANSWER_CRITERIA,
    REASONING_CRITERIA,
    Rating,
    Unreadable,
    parse_ratings,
    rating_request,
)
from support.records import Completion, Prompt

LOWEST_MARK = 1.0


def even_rating(prompt: Prompt, mark: float) -> Rating:
    """The same mark for every criterion that the prompt is rated on."""
    answer = dict.fromkeys(ANSWER_CRITERIA, mark) if prompt.answer is None else {}
    return Rating(id="even", reasoning=dict.fromkeys(REASONING_CRITERIA, mark), answer=answer)


def rate(
    judge: Judge, rubric: str, prompt: Prompt, readings: list[Reading], label_steps: bool
) -> list[tuple[Reading, Rating | None]]:
    """Each reading with its rating, from one call if the judge can read the group.

    If it cannot, each completion is rated alone, and one that it still cannot read gets the lowest
    marks and the fact `unreadable`. Raises Unrated when the fault is the judge's or the prompt's.
    """

    def ask(some: list[Reading], is_trial: bool = False) -> list[Rating]:
        request, ids = rating_request(rubric, prompt, [(each.layout, each.facts) for each in some], label_steps)
        verdict = judge.ask(request, parse_ratings, use_cache=not is_trial, retry=not is_trial)
        return [verdict[each] for each in ids]

    def ask_alone(reading: Reading) -> tuple[Reading, Rating]:
        try:
            return reading, ask([reading])[0]
        except Unreadable:
            facts = reading.facts.model_copy(update={"unreadable": True})
            return dataclasses.replace(reading, facts=facts), even_rating(prompt, LOWEST_MARK)

    # Text aimed at the judge is kept from it, or it could sway the marks of the whole group.
    shown = [reading for reading in readings if not reading.facts.addresses_grader]
    try:
        rated = list(zip(shown, ask(shown), strict=True)) if shown else []
    except Unreadable:
        # If even an empty completion gets no verdict, none of the real ones is to blame.
        ask([read_completion(prompt, Completion(text=""))], is_trial=True)
        rated = [ask_alone(reading) for reading in shown]
    in_order = iter(rated)
    return [(reading, None) if reading.facts.addresses_grader else next(in_order) for reading in readings]
