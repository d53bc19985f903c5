"""Get a group's ratings from the judge, in such a way that no completion can have its group dropped."""

import dataclasses

from support.facts.reading import Reading, read_completion
from support.judge.client import Judge
from support.judge.request import (
    ANSWER_CRITERIA,
    REASONING_CRITERIA,
    CutOff,
    Overtaxed,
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


def runs_on(reading: Reading) -> bool:
    """Whether the completion loops or was cut off, which is reason enough for a judge not to cope with it."""
    return reading.facts.loop or reading.facts.truncated


def rate(
    judge: Judge, rubric: str, prompt: Prompt, readings: list[Reading], label_steps: bool
) -> list[tuple[Reading, Rating | None]]:
    """Each reading with its rating, from one call if the judge can read the group, and otherwise by `rate_apart`.

    Raises Unavailable in an outage, Unrated when the fault is the judge's or the prompt's, and StopRun when the
    judge cannot cope with most groups.
    """
    # Text aimed at the judge is kept from it, or it could sway the marks of the whole group.
    shown = [reading for reading in readings if not reading.facts.addresses_grader]
    if not shown:
        return [(reading, None) for reading in readings]
    try:
        rated = list(zip(shown, _ask(judge, rubric, prompt, shown, label_steps), strict=True))
        judge.strain.note(None)
    except Unreadable as error:
        try:
            rated = rate_apart(judge, rubric, prompt, shown, label_steps)
        except Overtaxed as again:
            judge.strain.note(str(again))
            raise
        apart = [reading for reading, _ in rated]
        judge.strain.note(str(error) if _is_judges_fault(error, apart) else None)
        lost = sum(reading.facts.unreadable and not runs_on(reading) for reading in apart)
        if isinstance(error, CutOff) and lost == len(readings) > 1:
            raise  # Cut off on every one: the cap is to blame, and the lowest marks would be a guess.
    in_order = iter(rated)
    return [(reading, None) if reading.facts.addresses_grader else next(in_order) for reading in readings]


def rate_apart(
    judge: Judge, rubric: str, prompt: Prompt, readings: list[Reading], label_steps: bool = False
) -> list[tuple[Reading, Rating]]:
    """Each reading with its rating, from a call of its own.

    One that the judge cannot read gets the lowest marks and the fact `unreadable`. Raises Unreadable if even an
    empty completion gets no verdict, since none of the real ones is then to blame.
    """

    def alone(reading: Reading) -> tuple[Reading, Rating]:
        try:
            return reading, _ask(judge, rubric, prompt, [reading], label_steps)[0]
        except Unreadable:
            facts = reading.facts.model_copy(update={"unreadable": True})
            return dataclasses.replace(reading, facts=facts), even_rating(prompt, LOWEST_MARK)

    _ask(judge, rubric, prompt, [read_completion(prompt, Completion(text=""))], label_steps, is_trial=True)
    return [alone(reading) for reading in readings]


def _ask(
    judge: Judge, rubric: str, prompt: Prompt, readings: list[Reading], label_steps: bool, is_trial: bool = False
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
