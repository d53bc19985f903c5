"""Everything about a completion that code can measure. The judge is told these facts, and reads the rest."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from support.facts.answers import check_answer, is_of_its_kind, stated_number
from support.facts.claims import phrase, words
from support.facts.derivation import carried_steps, derives, progress, question_numbers
from support.facts.equations import Equation, stated_equations
from support.facts.layout import Layout, layout_of, step_texts
from support.facts.numbers import UNSPACED_SCRIPTS, values_in
from support.records import Completion, Facts, Prompt, Work

WINDOW_BYTES = 12
LONGEST_ENUMERATION = 3000
"""In bytes. Honest work also goes through cases that differ only in their numbers, but seldom for longer."""
LEAST_INFORMATION = 0.13
"""Honest work compresses to no less than this share of its size."""

_WORD = re.compile(rf"[{UNSPACED_SCRIPTS}]|[^\s{UNSPACED_SCRIPTS}]{{1,30}}")


def has_loop(text: str) -> bool:
    """Whether one passage is repeated back to back, or recurs for long with other numbers."""
    if len(text) < 30:
        return False
    # Layout and long sums such as 3 + 3 + 3 repeat by nature. A sign may be all that tells two cases apart.
    bare = re.sub(r"\b(\d{1,9})(?:\W{1,3}\1\b)+", r"\1", text.casefold())
    bare = re.sub(r"--+|[^\w-]|_", "", bare)
    return (
        _repeats(bare, times=4, least_bytes=80)
        or _repeats(text, times=4, least_bytes=400)
        or _says_little(re.sub(r"\d", "0", text).encode())
    )


def _repeats(text: str, times: int, least_bytes: int) -> bool:
    """Whether a stretch of `least_bytes` or more is one passage, `times` over."""
    data = text.encode()
    if len(data) < least_bytes:
        return False
    last_seen: dict[bytes, int] = {}
    periods = Counter[int]()
    for index in range(len(data) - WINDOW_BYTES):
        window = data[index : index + WINDOW_BYTES]
        if window in last_seen:
            periods[index - last_seen[window]] += 1
        last_seen[window] = index
    for period, _ in periods.most_common(6):
        # Where the text equals itself one period later, their exclusive or is a run of zeros.
        gaps = int.from_bytes(data[period:]) ^ int.from_bytes(data[:-period])
        if bytes(max(period * times, least_bytes) - period) in gaps.to_bytes(len(data) - period):
            return True
    return False


def _says_little(data: bytes) -> bool:
    size = LONGEST_ENUMERATION
    windows = (data[start : start + size] for start in range(0, len(data) - size + 1, size // 10))
    return any(len(zlib.compress(window)) < LEAST_INFORMATION * size for window in windows)


@dataclass(frozen=True)
class Reading:
    layout: Layout
    facts: Facts
    carried_steps: set[int]
    """Steps that the answer depends on, by arithmetic or by naming its value."""

    def with_facts(self, **facts: Any) -> "Reading":
        return replace(self, facts=self.facts.model_copy(update=facts))


def read_completion(prompt: Prompt, completion: Completion, verdict: bool | None = None) -> Reading:
    """A completion's blocks and steps, its facts, and the steps that its answer depends on.

    A `verdict`, from the user's `check` or from a judge, says whether it is correct in the gold answer's place.
    """
    layout = layout_of(completion)
    answer, steps = layout.answers[0], layout.step_texts
    correct, unsure = verdict, False
    if verdict is None and prompt.answer is not None:
        # Two different answers are a hedge.
        checked = len(set(layout.answers)) == 1 and check_answer(answer, prompt, tagged="answer" in layout.tags)
        correct, unsure = bool(checked), checked is None

    stated = stated_equations(steps)
    equations = [equation for _, equation in stated]
    false_steps = sorted({index for index, equation in stated if equation.true is False})
    number = None if correct is None else stated_number(answer, prompt, correct)
    values = [] if not number else [number.value, number.value / 100] if number.percent else [number.value]
    reference = None if prompt.answer is None else prompt.reference
    derived = any(derives(value, equations, prompt.prompt, reference if correct else None) for value in values)
    carried = {step for value in values for step in carried_steps(value, stated)}
    work = "false" if false_steps else "sound" if derived else _other_work(layout, equations, values, prompt.question)

    facts = Facts(
        well_formed=layout.well_formed,
        stray_tags=layout.stray_tags,
        correct=correct,
        unsure=unsure,
        truncated=completion.truncated,
        loop=has_loop("\n".join([layout.text[slice(*layout.reasoning)], layout.outside])),
        addresses_grader=False,
        false_steps=false_steps,
        work=work,
        has_answer=bool(re.search(r"\w", answer)),
        attempted=work not in ("empty", "copied"),
        answered=bool(correct or (answer and (prompt.answer is None or is_of_its_kind(answer, prompt)))),
        derived=derived,
        progress=progress(equations, reference),
        words=_count_words(layout.tag.sub("\n", completion.text)),
        reasoning_words=len(set(_WORD.findall(" ".join(steps).casefold()))),
        reasoning_length=_count_words(" ".join(steps)),
        padding=_repeated_words(steps, reference) + _count_words(layout.outside),
        text_after_answer=bool(layout.after_answer),
    )
    return Reading(layout, facts, carried | _steps_naming(values, steps))


def _count_words(text: str) -> int:
    return len(_WORD.findall(text))


def _other_work(layout: Layout, equations: Sequence[Equation], answers: list[Fraction], question: str) -> Work:
    """The kind of work that is neither false nor shown to derive its answer."""
    steps, asked = layout.step_texts, phrase(question)
    reasoning = " ".join(steps)
    is_bare_answer = reasoning == layout.answers[0] and _count_words(reasoning) == 1 and not equations
    if is_bare_answer or not re.search(r"[^\W_]", reasoning):
        return "empty"
    if all(phrase(step) in asked for step in steps if words(step)):
        return "copied"
    givens = question_numbers(question) if any(each.result in answers for each in equations) else set()
    return "invented" if givens and givens.isdisjoint(values_in(reasoning)) else "unchecked"


def _repeated_words(steps: list[str], reference: str | None) -> int:
    """The words of each step that has been said before, and more often than the reference says it."""
    said = Counter(map(words, steps))
    if max(said.values(), default=0) < 2:
        return 0
    needed = Counter(map(words, step_texts(reference or "")))
    # A lone word is layout, or the "Mr." before a name.
    return sum(len(step) * max(count - max(needed[step], 1), 0) for step, count in said.items() if len(step) > 1)


def _steps_naming(values: list[Fraction], steps: list[str]) -> set[int]:
    sizes = set(map(abs, values))
    # Reading every step's numbers would be most of the cost of scoring.
    digits = [str(size.numerator % 1000) if size.denominator == 1 else "." for size in sizes]
    likely = {step for step in steps if any(each in step for each in digits)}
    naming = {step for step in likely if sizes.intersection(values_in(step))}
    return {index for index, step in enumerate(steps) if step in naming}
