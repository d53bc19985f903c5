"""What a task's gold answers show together: whether they are labels or sums, and what guessing would get right."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from support.facts.claims import lone_number, plain_label
from support.facts.numbers import tidy, values_in
from support.records import Prompt

MOST_LABELS = 20
ROWS_A_LABEL = 5
FEWEST_RESULTS = 4
"""With fewer different gold answers than this, numbers are labels, whatever the questions hold."""
ROWS_READ = 200


def answer_counts(prompts: Sequence[Prompt]) -> Counter[str]:
    """How often each gold answer is given, under the commonest of its spellings."""
    written = Counter(prompt.answer.strip() for prompt in prompts if prompt.answer)
    spellings, counts = dict[str, str](), Counter[str]()
    for answer, count in written.most_common():
        counts[spellings.setdefault(plain_label(answer), answer)] += count
    return counts


def with_answer_set(prompts: Sequence[Prompt]) -> list[Prompt]:
    """The prompts, each with the labels of them all if their gold answers are few, and given several times each."""
    counts = answer_counts([prompt for prompt in prompts if not prompt.choices])
    if not 2 <= len(counts) <= min(MOST_LABELS, counts.total() / ROWS_A_LABEL) or is_arithmetic(prompts):
        return list(prompts)
    labels = sorted(counts)
    return [prompt.model_copy(update={"answer_set": labels}) for prompt in prompts]


def is_arithmetic(prompts: Sequence[Prompt]) -> bool:
    """Whether over a third of the gold answers are numbers to be worked out from others in their questions."""

    def is_result(prompt: Prompt) -> bool:
        if (number := lone_number(tidy(gold_text(prompt)))) is None:
            return False
        given = set(values_in(tidy(prompt.prompt)))
        return len(given) > 1 and number.value not in given

    keyed = [prompt for prompt in prompts if prompt.answer][:ROWS_READ]
    return len(set(map(gold_text, keyed))) >= FEWEST_RESULTS and 3 * sum(map(is_result, keyed)) > len(keyed)


def gold_text(prompt: Prompt) -> str:
    """The gold answer or, if that is an option's label, the option."""
    gold = prompt.answer or ""
    return (prompt.choices or {}).get(gold, gold)


def baselines(train: Sequence[Prompt], asked: Sequence[Prompt]) -> dict[str, Any]:
    """What a model that reads no question would get right, of those `asked` that have a gold answer.

    `chance` guesses among the options, or else among the training prompts' answers. `commonest` always gives the
    `commonest_answer` of those. It is empty if either set has no gold answer.
    """
    counts = answer_counts(train)
    keyed = [prompt for prompt in asked if prompt.answer]
    if not (counts and keyed):
        return {}
    seen, ((commonest, _),) = set(map(plain_label, counts)), counts.most_common(1)

    def right(prompt: Prompt) -> set[str]:
        return set(map(plain_label, [prompt.answer or "", *(prompt.aliases or [])]))

    chances = [1 / len(each.choices) if each.choices else len(right(each) & seen) / len(seen) for each in keyed]
    return {
        "chance": fmean(chances),
        "commonest": fmean(plain_label(commonest) in right(each) for each in keyed),
        "commonest_answer": commonest,
    }
