"""Get a group's ratings from the judge, in such a way that no completion can have its group dropped."""

from support.facts.reading import Reading, read_completion
from support.judge.client import Judge
from support.judge.request import CutOff, Overtaxed, Rating, Rubric, Unreadable, parse_ratings, rating_request
from support.records import Completion, Prompt

LOWEST_MARK = 1.0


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
