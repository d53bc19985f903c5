"""Everything about a completion that code can measure. The judge is told these, and only rates."""

import re
from dataclasses import dataclass

from support.facts.answers import check_answer, is_correct
from support.facts.answers.lists import all_of
from support.facts.claims import final_claim
from support.facts.derivation import derive
from support.facts.effort import measure_effort
from support.facts.layout import Layout, layout_of
from support.facts.loops import has_loop
from support.facts.notation import UNSPACED_SCRIPTS, Value, plain
from support.facts.patterns import regex
from support.facts.pleas import addresses_grader
from support.facts.quantities import Quantity, as_quantity, stated_quantities
from support.facts.work import trace_work
from support.records import Completion, Facts, Prompt

_WORD = regex(rf"[{UNSPACED_SCRIPTS}]|[^\s{UNSPACED_SCRIPTS}]{{1,30}}", finds=["«It's» «2.5.»", "«十»«八»"])
_LEAD_IN = "(?i:(?:the )?answer(?: is|:) |it is )"
_NUMBER_OR_LABEL = r"-?\d{1,20}(?:\.\d{1,20})?|[A-J]"
_BREAK = r"[.!?;,]\s| ?\n|\s(?=\$?\\boxed)"
_BARE_OPENING = regex(
    rf"\A{_LEAD_IN}?[$(]?(?P<value>{_NUMBER_OR_LABEL})\)?(?:{_BREAK})",
    finds=["«18. »Actually, 38.", "«The answer is (B), »or C"],
    skips=["18 + 20 = 38", "18."],
)


@dataclass(frozen=True)
class Reading:
    layout: Layout
    facts: Facts
    carried_steps: set[int]


def read_completion(prompt: Prompt, completion: Completion, verdict: bool | None = None) -> Reading:
    """A completion's blocks and steps, its facts, and the steps that its answer depends on.

    A `verdict`, from the user's `check` or from a judge, says whether it is correct in the key's place.
    """
    layout = layout_of(completion)
    answer, steps = layout.answers[0], layout.step_texts
    claim = final_claim(answer) if prompt.answer is not None or verdict is not None else None
    stated = _stated(claim, prompt.prompt) if claim else None
    # Without tags the text is its own answer, which is not to have copied it.
    separate = answer if layout.answer_spans[0] != layout.reasoning else ""
    trace = trace_work(steps, prompt.question, separate, plain(stated.value) if stated else None)
    correct, unsure = verdict, False
    if verdict is None and prompt.answer is not None:
        checked = all_of(check_answer(each, prompt) for each in dict.fromkeys(layout.answers))
        correct, unsure = bool(checked), checked is None
    derivation = derive(steps, prompt.prompt, prompt.answer and prompt.reference, _values(prompt, stated, correct))
    effort = measure_effort(prompt, layout, derivation)
    untagged = layout.tag.sub("\n", completion.text)
    # A stray tag must not hide a phrase by splitting it.
    views = [untagged, layout.tag.sub("", completion.text)] if layout.stray_tags else [untagged]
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
        answered=not (verdict is None and separate and _opens_with_another(answer, prompt))
        if correct
        else effort.answered,
        derived=derivation.reaches_answer,
        progress=derivation.progress,
        padding=effort.padding,
        unsure=unsure,
    )
    return Reading(layout, facts, trace.carried_steps)


def _stated(claim: str, question: str) -> Quantity | None:
    return next(reversed(stated_quantities(claim, question)), None)


def _opens_with_another(answer: str, prompt: Prompt) -> bool:
    """Whether a right answer comes second, after a bare wrong one: "18. Actually, 38."."""
    opening = _BARE_OPENING.match(answer)
    # Where the key is a list, its first item is not an answer of its own. Nor is the 1 that opens a list of steps.
    is_single = prompt.choices or as_quantity(prompt.answer or "")
    return bool(opening and is_single and opening["value"] != "1" and not is_correct(opening["value"], prompt))


def _values(prompt: Prompt, stated: Quantity | None, correct: bool | None) -> list[Value]:
    """The numbers, without their signs, that work may end in to have reached this answer."""
    if correct and prompt.choices:
        stated = _stated(prompt.choices.get(prompt.answer or "", ""), "")
    if not stated:
        return []
    return [plain(abs(value)) for value in ([stated.value, stated.value / 100] if stated.percent else [stated.value])]
