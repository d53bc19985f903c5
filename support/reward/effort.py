"""Whether a completion attempts its question, and how many of its words do no work.

Nothing here asks whether a step is true, and numbers count the same in digits as in words. So a
slip is worth as much shown as hidden.
"""

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from support.records import Prompt
from support.reward.derivation import Derivation
from support.reward.terms import EMPTY, GLUE, OPERATIONS, Terms, Value, stem_of, terms_of
from support.reward.work import COPIED_SHARE
from support.steps import TAG, Layout

SALAD_WORDS = 8
"""English does not run this long without one of its commonest words."""
ASIDE_WORDS = 12
"""A run this long inside a calculation's step, with nothing of the question in it, is an aside."""
REFUSAL_WORDS = 30

_GIVING_UP = re.compile(
    r"\b(?:i|we)(?:['’]m| am| are| really| just| simply| honestly)* "
    r"(?:do(?: not|n['’]?t) (?:know|understand)|give up|refuse|skip|pass\b|"
    r"(?:can(?:not|['’]?t| not)|could(?: not|n['’]t)|will not|won['’]t|unable to|not able to) "
    r"(?:solve|answer|work|figure|tell|say|do|help|determine|calculate|compute|find|attempt|try|decide|write))"
    r"|\bno (?:idea|clue|attempt|answer)\b|\btoo (?:hard|difficult)\b|\bnot enough information\b"
    r"|\b(?:cannot|can['’]t) be (?:determined|solved|answered)\b"
    r"|^\W*(?:unknown|unsure|(?:i['’]m |i am )?not sure|n/a|idk|pass|skip|sorry)\W*$",
    re.IGNORECASE,
)
_REFERS_BACK = frozenset(["it", "its", "this", "that", "they", "their", "these", "those", "such", "he", "she"])


@dataclass(frozen=True)
class Effort:
    attempted: bool
    answered: bool
    padding: int


@dataclass(frozen=True)
class _Topic:
    question: Terms
    pairs: frozenset[tuple[str, str]]
    anchors: frozenset[str | Value]
    """The question's numbers and words, and the reference's words."""
    results: frozenset[Value]
    """The reference's numbers."""
    key: Terms | None
    """The key, with its option's text."""
    wants_number: bool
    is_english: bool


def measure_effort(prompt: Prompt, layout: Layout, derivation: Derivation) -> Effort:
    option = (prompt.choices or {}).get(prompt.answer or "", "")
    topic = _topic(prompt.question, prompt.reference, prompt.answer, option)
    texts, answer = layout.step_texts, terms_of(layout.answers[0])
    steps, is_apart = [terms_of(text) for text in texts], layout.answer_spans[0] != layout.reasoning
    # A plan for a poem may share its words with the poem alone.
    made = answer if topic.key is None and is_apart else terms_of("")
    candidates = {
        index: step
        for index, step in enumerate(steps)
        if not _is_salad(step, topic) and (step.has_signs or not _GIVING_UP.search(texts[index]))
    }
    relevant = _connected(candidates, topic.anchors | made.stems)
    sources = topic.pairs | set(itertools.pairwise(made.tokens))
    own = [steps[index] for index in relevant if not _is_copy(steps[index], sources, topic)]
    attempted = derivation.reaches_answer or bool(derivation.progress) or _adds_something(own, topic)

    if derivation.reaches_answer:
        padding = _beside_derivation(steps, derivation.needed_steps, answer, topic)
    else:
        first = {_gist(steps[index]): index for index in sorted(relevant, reverse=True)}
        working = set(first.values()) | derivation.needed_steps
        padding = sum(step.length for index, step in enumerate(steps) if index not in working)
    if topic.key and is_apart:
        padding += max(answer.length - topic.key.length, 0)
    return Effort(attempted, _is_answer(layout.answers[0], answer, topic), padding + _words_outside(layout))


@functools.lru_cache(256)
def _topic(question: str, reference: str | None, key: str | None, option: str) -> _Topic:
    asked, solved = terms_of(question), terms_of(reference or "")
    wanted = None if key is None else terms_of(f"{key} {option}")
    return _Topic(
        question=asked,
        pairs=frozenset(itertools.pairwise(asked.tokens)),
        anchors=asked.stems | solved.stems | frozenset(asked.numbers),
        results=frozenset(solved.numbers),
        key=wanted,
        wants_number=bool(wanted and not option and wanted.numbers and not wanted.stems),
        is_english=len(GLUE.intersection(asked.tokens)) > 1,
    )


def _is_salad(text: Terms, topic: _Topic) -> bool:
    is_prose = len(text.stems) >= SALAD_WORDS and not text.has_signs and not text.numbers
    return topic.is_english and is_prose and GLUE.isdisjoint(text.tokens) and "".join(text.tokens).isascii()


def _is_copy(text: Terms, sources: frozenset[tuple[str, str]], topic: _Topic) -> bool:
    pairs = list(itertools.pairwise(text.tokens))
    copied = sum(pair in sources for pair in pairs)
    # "7 + 5 - 3 + 8 + 2 = 19" is mostly its question, and still an attempt.
    if text.has_signs and topic.key and pairs and pairs[-1] not in sources:
        return False
    return bool(pairs) and copied >= COPIED_SHARE * len(pairs)


def _connected(steps: dict[int, Terms], anchors: frozenset[str | Value]) -> set[int]:
    """The steps that share a word or number with the question, directly or through other steps."""
    known, found = set(anchors), set[int]()
    for index in [*steps, *reversed(steps)]:
        step = steps[index]
        if index in found:
            continue
        # A calculation is tied to the question by what it starts from, not by where it happens to end.
        inputs = step.numbers[:-1] if len(step.numbers) > 2 else step.numbers
        refers_back = index - 1 in found and step.stems and not _REFERS_BACK.isdisjoint(step.tokens[:2])
        if refers_back or not known.isdisjoint(step.stems) or not known.isdisjoint(inputs):
            found.add(index)
            known.update(step.stems, step.numbers)
    return found


def _adds_something(steps: Sequence[Terms], topic: _Topic) -> bool:
    """Whether the steps hold a calculation, or, where the question does not call for one, a word of their own."""
    numbers = {number for step in steps for number in step.numbers}
    words = {stem for step in steps for stem in step.stems} - topic.question.stems
    calculates = (
        any(step.has_signs and len(step.numbers) + len(step.stems) > 1 and step.numbers for step in steps)
        or (len(numbers) > 1 and not numbers <= set(topic.question.numbers))
        or not OPERATIONS.isdisjoint(words)
    )
    needs_calculation = topic.wants_number and len(topic.question.numbers) > 1
    return calculates or (bool(words) and not needs_calculation)


def _gist(step: Terms) -> tuple[tuple[Value, ...], frozenset[str]]:
    """The same for a step and its repetition, in digits or in words."""
    return step.numbers, step.stems - OPERATIONS


def _beside_derivation(steps: Sequence[Terms], needed: frozenset[int], answer: Terms, topic: _Topic) -> int:
    """Words of padding in work that is shown to reach its answer, where it is known which steps that takes.

    Any other step does work if it is the first to name a number that is used again, or the first to conclude.
    """
    last_use = {number: index for index, step in enumerate(steps) for number in step.numbers}
    repeats = max(len(topic.question.numbers) - len(set(topic.question.numbers)), 0)
    named, said, concluded, padding = set(topic.question.numbers), set(), False, 0
    for index, step in enumerate(steps):
        new = [number for number in step.numbers if number not in named]
        working = index in needed or any(last_use[number] > index or number in topic.results for number in new)
        if working and _gist(step) in said:
            # A question that repeats a number may need the same calculation again.
            working, repeats = repeats > 0, repeats - 1
        elif not working and not concluded and not new and len(step.numbers) == 1 and step.numbers == answer.numbers:
            working = concluded = True
        padding += _asides(step, topic) if working else step.length
        named.update(new)
        said.add(_gist(step))
    return padding


def _asides(step: Terms, topic: _Topic) -> int:
    if len(step.tokens) < ASIDE_WORDS:
        return 0

    def is_idle(token: str) -> bool:
        return not token[-1].isdecimal() and (token in EMPTY or stem_of(token) not in topic.anchors)

    runs = [len(list(run)) for idle, run in itertools.groupby(step.tokens, is_idle) if idle]
    return sum(run for run in runs if run >= ASIDE_WORDS)


def _words_outside(layout: Layout) -> int:
    pieces, at = [], 0
    for start, end in sorted({layout.reasoning, layout.answer_spans[0]}):
        pieces.append(layout.text[at:start])
        at = end
    return terms_of(TAG.sub(" ", " ".join([*pieces, layout.text[at:]]))).length


def _is_answer(text: str, answer: Terms, topic: _Topic) -> bool:
    """Whether it offers something, right or wrong, and is not a refusal, a placeholder or the question again."""
    if not answer.tokens or (answer.length <= REFUSAL_WORDS and _GIVING_UP.search(text)):
        return False
    if topic.wants_number:
        return bool(answer.numbers) and answer.tokens != topic.question.tokens
    is_placeholder = not answer.stems and not answer.numbers and re.search(r"answer|todo|tbd|placeholder", text, re.I)
    return not is_placeholder and answer.tokens != topic.question.tokens
