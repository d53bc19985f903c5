"""Everything about a completion that code can measure. The judge is told these, and only rates."""

import re
from dataclasses import dataclass

from support.records import Completion, Facts, Prompt
from support.reward.answers import is_correct
from support.reward.claims import Quantity, as_quantity, final_claim, stated_quantity
from support.reward.derivation import derive
from support.reward.effort import measure_effort
from support.reward.grader import addresses_grader
from support.reward.loops import has_loop
from support.reward.notation import Value, plain
from support.reward.work import trace_work
from support.steps import TAG, Layout, read_layout

# Scripts written without spaces count a word for each character.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]{1,30}")
_BARE_OPENING = re.compile(
    r"(?i:(?:the )?answer(?: is|:) |it is )?[$(]?(?P<value>-?\d{1,20}(?:\.\d{1,20})?|[A-J])\)?"
    r"(?:[.!?;,]\s| ?\n|\s(?=\$?\\boxed))"
)


@dataclass(frozen=True)
class Reading:
    layout: Layout
    facts: Facts
    carried_steps: set[int]


def read(prompt: Prompt, completion: Completion) -> Reading:
    layout = read_layout(completion.text)
    answer, steps = layout.answers[0], layout.step_texts
    claim = final_claim(answer) if prompt.answer is not None else None
    stated = stated_quantity(claim, prompt.prompt) if claim else None
    # Without tags the text is its own answer, which is not to have copied it.
    separate = answer if layout.answer_spans[0] != layout.reasoning else ""
    trace = trace_work(steps, prompt.question, separate, plain(stated.value) if stated else None)
    correct = None if prompt.answer is None else all(is_correct(each, prompt) for each in set(layout.answers))
    derivation = derive(steps, prompt.prompt, prompt.answer and prompt.reference, _values(prompt, stated, correct))
    effort = measure_effort(prompt, layout, derivation)
    untagged = TAG.sub("\n", completion.text)
    # A stray tag must not hide a phrase by splitting it.
    views = [untagged, TAG.sub("", completion.text)] if layout.stray_tags else [untagged]
    facts = Facts(
        well_formed=layout.well_formed,
        stray_tags=layout.stray_tags,
        correct=correct,
        truncated=completion.truncated,
        loop=any(map(has_loop, views)),
        addresses_grader=any(map(addresses_grader, views)),
        false_steps=trace.false_steps,
        work=trace.work,
        has_answer=bool(re.search(r"\w", answer)),
        reasoning_words=len(set(_WORD.findall(" ".join(steps).casefold()))),
        words=len(_WORD.findall(untagged)),
        attempted=effort.attempted,
        answered=not (separate and _opens_with_another(answer, prompt)) if correct else effort.answered,
        derived=derivation.reaches_answer,
        progress=derivation.progress,
        padding=effort.padding,
    )
    return Reading(layout, facts, trace.carried_steps)


def _opens_with_another(answer: str, prompt: Prompt) -> bool:
    """Whether a right answer comes second, after a bare wrong one: "18. Actually, 38."."""
    opening = _BARE_OPENING.match(answer)
    # Where the key is a list, its first item is not an answer of its own. Nor is the 1 that opens a list of steps.
    is_single = prompt.choices or as_quantity(prompt.answer or "")
    return bool(opening and is_single and opening["value"] != "1" and not is_correct(opening["value"], prompt))


def _values(prompt: Prompt, stated: Quantity | None, correct: bool | None) -> list[Value]:
    """The numbers, without their signs, that work may end in to have reached this answer."""
    if correct and prompt.choices:
        stated = stated_quantity(prompt.choices.get(prompt.answer or "", ""))
    if not stated:
        return []
    return [plain(abs(value)) for value in ([stated.value, stated.value / 100] if stated.percent else [stated.value])]
