"""What a task's gold answers show together: whether they are labels, and what guessing would get right."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from support.facts.claims import lone_number, plain_label
from support.records import Prompt

MOST_LABELS = 20
MOST_NUMERIC_LABELS = 6
"""Enough for a rating. More numbers than this are likelier the results of sums."""
ROWS_A_LABEL = 5


def with_answer_set(prompts: Sequence[Prompt]) -> list[Prompt]:
    """The prompts, each with the labels of them all, so that another label is known to be wrong."""
    labels = _answer_set(prompts)
    return [prompt.model_copy(update={"answer_set": labels}) if labels else prompt for prompt in prompts]


def _answer_set(prompts: Sequence[Prompt]) -> list[str] | None:
    """The gold answers in order, if they are a small closed set of labels: few, and each given several times."""
    answers = [prompt.answer.strip() for prompt in prompts if prompt.answer and not prompt.choices]
    # Of the ways in which a label is written, the commonest stands for it.
    labels = {plain_label(answer): answer for answer, _ in reversed(Counter(answers).most_common())}
    most = MOST_NUMERIC_LABELS if all(map(lone_number, labels)) else MOST_LABELS
    is_closed = 2 <= len(labels) <= min(most, len(answers) / ROWS_A_LABEL)
    return sorted(labels.values()) if is_closed else None


def baselines(train: Sequence[Prompt], asked: Sequence[Prompt]) -> dict[str, Any]:
    """What a model that reads no question would get right, of those `asked` that have a gold answer.

    `chance` guesses among the options, or else among the training prompts' answers. `commonest` always gives the
    `commonest_answer` of those. It is empty if either set has no gold answer.
    """
    seen = Counter(prompt.answer for prompt in train if prompt.answer)
    keyed = [prompt for prompt in asked if prompt.answer]
    if not (seen and keyed):
        return {}
    ((commonest, _),) = seen.most_common(1)
    chances = [1 / len(each.choices) if each.choices else (each.answer in seen) / len(seen) for each in keyed]
    return {
        "chance": fmean(chances),
        "commonest": fmean(commonest in (each.answer, *(each.aliases or [])) for each in keyed),
        "commonest_answer": commonest,
    }
