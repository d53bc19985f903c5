"""Label each step for thought-level credit, from the facts and, when there is one, the judge."""

from support.facts.reading import Reading
from support.judge.request import Rating
from support.records import Label, Step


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
