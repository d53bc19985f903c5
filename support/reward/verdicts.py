"""The verdicts on a solution's steps, which both step credit and thought credit read.

A step is found wrong by its arithmetic, by the judge, or by a reference that is the only route.
"""

import bisect
from typing import Any

from support.facts.claims import lone_number
from support.facts.derivation import follow_route
from support.facts.equations import stated_equations
from support.facts.numbers import tidy
from support.facts.reading import Reading
from support.judge.request import Rating
from support.records import Label, Prompt, Step


def step_verdicts(prompt: Prompt, reading: Reading, rating: Rating | None) -> dict[str, Any]:
    """A score's `steps`, `first_error` and `steps_checked`. An open-ended prompt has no right or wrong steps."""
    facts, layout = reading.facts, reading.layout
    if facts.correct is None:
        return {}
    spans = layout.steps
    step_ends = list(range(len(spans)))  # For each step, its last sentence.
    # Right work that derives its answer has taken its slips back.
    wrong = set() if facts.correct and facts.derived else set(facts.false_steps)
    is_done = facts.correct and facts.well_formed and not facts.truncated

    is_checked = False
    if rating and rating.first_error is not None:
        found = {rating.first_error} - {-1}
        wrong |= found
        # A judge that finds nothing wrong with a failed solution has missed it, and cannot vouch for its steps.
        is_checked = bool(found or (is_done and not wrong))
    if prompt.has_single_route:
        stated = stated_equations(layout.step_texts)
        gold = lone_number(tidy(prompt.answer or ""))
        if route := follow_route(stated, prompt.reference, gold.value if gold else None):
            is_checked, is_done = True, is_done and route.is_complete
            wrong.update([] if route.departure is None else [route.departure])
            step_ends = sorted({index for index, _ in stated})  # Words belong to the calculation that they lead to.

    errors = [bisect.bisect_left(step_ends, sentence) for sentence in wrong]
    if layout.tags[:1] != ["reasoning"]:
        errors.append(0)  # The first move opens the block.
    if not is_done:
        errors.append(len(step_ends))

    blamed = _blamed_sentences(reading, rating) | set(sorted(wrong)[:1])
    labels: tuple[Label, Label] = ("sound", "flawed") if facts.correct else ("uncertain", "carried")
    steps, first = [], 0
    for last in step_ends:
        is_blamed = not blamed.isdisjoint(range(first, last + 1))
        steps.append(Step(start=spans[first][0], end=spans[last][1], label=labels[is_blamed]))
        first = last + 1
    return {"steps": steps, "first_error": min(errors, default=None), "steps_checked": is_checked}


def _blamed_sentences(reading: Reading, rating: Rating | None) -> set[int]:
    """Those that are flawed, if the answer is right, or else those that were carried into it."""
    if not reading.facts.correct:
        return reading.carried_steps | set(rating.carried if rating else [])
    flawed = set(reading.facts.false_steps)
    for pair in rating.corrections if rating else []:
        flawed.update([pair.error_step, *range(pair.error_step, pair.correction_step)])
    return flawed
