"""Whether a completion attempts its question, and how many of its words do no work.

Nothing here asks whether a step is true, and numbers count the same in digits as in words. So a
slip is worth as much shown as hidden.
"""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from support.facts.derivation import Derivation
from support.facts.layout import RETRACTION, Layout, step_texts
from support.facts.notation import Value
from support.facts.patterns import regex
from support.facts.terms import COMMONEST_WORDS, OPERATIONS, STOP_WORDS, Gist, Terms, stem_of, terms_of
from support.facts.work import COPIED_SHARE
from support.records import Prompt

SALAD_WORDS = 8
"""English does not run this long without one of its commonest words."""
ASIDE_WORDS, EMPTY_ASIDE_WORDS = 9, 14
"""Runs inside a step that are asides: with nothing of the question in them, and with no meaning at all."""
DISCUSSION_WORDS = 4
"""With this many words of its own, talk about the question's numbers is more than the question again."""
REFUSAL_WORDS = 30
"""A longer answer that says "I don't know" says something else too."""

_SPEAKER = r"\b(?:i|we)(?:['’]m| am| are| really| just| simply| honestly)*"
_DECLINES = r"do(?: not|n['’]?t) (?:know|understand)|give up|refuse|skip|pass\b"
_CANNOT = r"(?:can(?:not|['’]?t| not)|could(?: not|n['’]t)|will not|won['’]t|unable to|not able to)"
_SOLVE = "(?:solve|answer|work|figure|tell|say|do|help|determine|calculate|compute|find|attempt|try|decide|write)"
_EXCUSE = (
    r"\bno (?:idea|clue|attempt|answer)\b|\btoo (?:hard|difficult)\b|\bnot enough information\b"
    r"|\b(?:cannot|can['’]t) be (?:determined|solved|answered)\b"
)
_BARE_REFUSAL = r"^\W*(?:unknown|unsure|(?:i['’]m |i am )?not sure|n/a|idk|pass|skip|sorry)\W*$"
_GIVING_UP = regex(
    f"{_SPEAKER} (?:{_DECLINES}|{_CANNOT} {_SOLVE})|{_EXCUSE}|{_BARE_REFUSAL}",
    re.IGNORECASE,
    finds=["«I really don't know».", "«We cannot solve» it", "It is «too hard».", "«Unknown.»"],
    skips=["Let x be the unknown.", "I cannot buy 3."],
)
_PLACEHOLDERS = frozenset(["answer", "here", "text", "todo", "tbd", "placeholder", "ipsum"])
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
    lengths: dict[Gist, int]
    """The reference's steps, and their words."""
    counts: Counter[Gist]
    """How often the reference takes each."""
    inputs: frozenset[tuple[Value, ...]]
    """The numbers that each of the reference's calculations starts from."""
    key: Terms | None
    """The key, with its option's text."""
    wants_number: bool
    is_english: bool


def measure_effort(prompt: Prompt, layout: Layout, derivation: Derivation) -> Effort:
    """Whether the reasoning attempts the question, whether the answer offers anything, and the words of padding."""
    option = (prompt.choices or {}).get(prompt.answer or "", "")
    topic = _topic(prompt.question, prompt.reference, prompt.answer, option)
    texts, answer = layout.step_texts, terms_of(layout.answers[0])
    steps, is_apart = [terms_of(text) for text in texts], layout.answer_spans[0] != layout.reasoning
    # A plan for a poem may share its words with the poem alone.
    made = answer if topic.key is None and is_apart else terms_of("")
    anchors = topic.anchors if topic.anchors.isdisjoint(made.stems) else topic.anchors | made.stems
    candidates = {
        index: step
        for index, step in enumerate(steps)
        if not _is_word_salad(step, topic) and (step.has_operators or not _GIVING_UP.search(texts[index]))
    }
    relevant = _connected(candidates, anchors)
    sources = topic.pairs | set(itertools.pairwise(made.tokens))
    equations_are_new = "=" not in prompt.question
    own = [
        steps[at]
        for at in relevant
        if (equations_are_new and "=" in texts[at]) or not _is_copy(steps[at], sources, topic)
    ]
    attempted = derivation.reaches_answer or bool(derivation.progress) or _adds_something(own, topic)

    if derivation.reaches_answer:
        padding = _padding_in_derivation(steps, derivation.needed_steps, answer, topic)
    else:
        relevant |= {index for index, step in candidates.items() if _may_be_needed(step, topic)}
        padding = _padding_in_attempt(steps, texts, relevant, derivation.needed_steps, topic)
    if topic.key and is_apart:
        padding += max(answer.length - topic.key.length, 0)
    return Effort(attempted, _is_answer(layout.answers[0], answer, topic), padding + _words_outside(layout))


@functools.lru_cache(256)
def _topic(question: str, reference: str | None, key: str | None, option: str) -> _Topic:
    asked, solved = terms_of(question), terms_of(reference or "")
    steps = list(map(terms_of, step_texts(reference or "")))
    wanted = None if key is None else terms_of(f"{key} {option}")
    return _Topic(
        question=asked,
        pairs=frozenset(itertools.pairwise(asked.tokens)),
        anchors=asked.stems | solved.stems | frozenset(asked.numbers),
        results=frozenset(solved.numbers),
        lengths={step.gist: step.length for step in steps},
        counts=Counter(step.gist for step in steps),
        inputs=frozenset(step.numbers[:-1] for step in steps if len(step.numbers) > 2),
        key=wanted,
        wants_number=bool(wanted and not option and wanted.numbers and not wanted.stems),
        is_english=len(COMMONEST_WORDS.intersection(asked.tokens)) > 1,
    )


def _is_word_salad(text: Terms, topic: _Topic) -> bool:
    if text.numbers:  # The question's numbers do not redeem words that have nothing to do with it.
        is_unrelated = topic.wants_number and text.stems.isdisjoint(topic.anchors | OPERATIONS)
        is_prose = is_unrelated and len(text.stems) >= SALAD_WORDS // 2 and not text.has_operators
    else:
        is_prose = len(text.stems) >= SALAD_WORDS and not text.has_operators
    return topic.is_english and is_prose and COMMONEST_WORDS.isdisjoint(text.tokens) and "".join(text.tokens).isascii()


def _is_copy(text: Terms, sources: frozenset[tuple[str, str]], topic: _Topic) -> bool:
    pairs = list(itertools.pairwise(text.tokens))
    copied = sum(pair in sources for pair in pairs)
    # A line of algebra may be mostly its question, and still end in something new.
    if text.has_operators and topic.key and pairs and pairs[-1] not in sources:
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
    """Whether the steps hold a calculation or words of their own. A question about numbers asks more of words."""
    numbers = {number for step in steps for number in step.numbers}
    words = {stem for step in steps for stem in step.stems} - topic.question.stems
    calculates = (
        any(step.has_operators and 2 * len(step.numbers) + len(step.stems) > 3 for step in steps)
        or (len(numbers) > 1 and not numbers <= set(topic.question.numbers))
        or not OPERATIONS.isdisjoint(words)
    )
    if topic.wants_number and len(topic.question.numbers) > 1:
        return calculates or (len(numbers) > 1 and len(words) >= DISCUSSION_WORDS)
    return calculates or bool(words)


def _may_be_needed(step: Terms, topic: _Topic) -> bool:
    """Whether a step gets the benefit of the doubt: the reference's do, and algebra, and any open-ended plan."""
    if topic.key is None:
        return bool(step.stems or step.numbers)
    has_variable = any(len(token) == 1 and token.isalpha() for token in step.tokens)
    return step.gist in topic.lengths or (step.has_operators and has_variable)


def _padding_in_attempt(
    steps: Sequence[Terms], texts: Sequence[str], relevant: set[int], needed: frozenset[int], topic: _Topic
) -> int:
    """Words of padding in work that code cannot follow: only what is repeated, or is plainly about nothing."""
    working, said = set(needed), Counter[Gist]()
    for index in sorted(relevant):
        said[steps[index].gist] += 1
        if said[steps[index].gist] <= max(topic.counts[steps[index].gist], 1):
            working.add(index)
    padding = 0
    for index, step in enumerate(steps):
        leads_in = step.is_heading and index + 1 in working
        if index in working or leads_in or (index - 1 in working and RETRACTION.search(texts[index])):
            padding += _words_in_asides(step, topic, step.stems, EMPTY_ASIDE_WORDS)
        else:
            padding += step.length
    return padding


def _padding_in_derivation(steps: Sequence[Terms], needed: frozenset[int], answer: Terms, topic: _Topic) -> int:
    """Words of padding in work that is shown to reach its answer, where it is known which steps that takes.

    Another step does work if the reference takes it, rightly done or not. So does the first to name a
    number that is used again, the first to conclude, and the heading of a step that does work.
    """
    last_use = {number: index for index, step in enumerate(steps) for number in step.numbers}
    first_try = {steps[index].numbers[:-1]: index for index in reversed(range(len(steps)))}
    repeats = len(topic.question.numbers) - len(set(topic.question.numbers))
    named, said, concluded, padding, heading = set(topic.question.numbers), set(), False, 0, 0
    for index, step in enumerate(steps):
        gist, new = step.gist, [number for number in step.numbers if number not in named]
        is_used = any(last_use[each] > index or each in topic.results for each in new)
        is_try = step.numbers[:-1] in topic.inputs and first_try[step.numbers[:-1]] == index
        working = is_used or is_try or index in needed or gist in topic.lengths
        if working and gist in said:
            # A question that repeats a number may need the same calculation again.
            working, repeats = repeats > 0, repeats - 1
        elif not (working or concluded or new) and set(step.numbers[-1:]).intersection(answer.numbers):
            working = concluded = len(step.numbers) < 3
        if working:
            padding += _words_in_asides(step, topic, topic.anchors, ASIDE_WORDS) - heading
        else:
            padding += step.length
        introduces = step.is_heading and not (working or new) and not step.stems.isdisjoint(topic.anchors)
        heading = step.length if introduces else 0
        named.update(new)
        said.add(gist)
    return padding


def _words_in_asides(step: Terms, topic: _Topic, meaningful: frozenset[str | Value], least: int) -> int:
    """Words in runs of `least` or more that hold no number and no meaningful word."""
    if step.length < least or step.length <= topic.lengths.get(step.gist, 0):
        return 0

    def is_filler(token: str) -> bool:
        return not token[-1].isdecimal() and (token in STOP_WORDS or stem_of(token) not in meaningful)

    runs = [len(list(run)) for idle, run in itertools.groupby(step.tokens, is_filler) if idle]
    return sum(run for run in runs if run >= least)


def _words_outside(layout: Layout) -> int:
    pieces, at = [], 0
    for start, end in sorted({layout.reasoning, layout.answer_spans[0]}):
        pieces.append(layout.text[at:start])
        at = end
    return terms_of(layout.tag.sub(" ", " ".join([*pieces, layout.text[at:]]))).length


def _is_answer(text: str, answer: Terms, topic: _Topic) -> bool:
    """Whether it offers something, right or wrong, and is not a refusal, a placeholder or the question again."""
    if not answer.tokens or (answer.length <= REFUSAL_WORDS and _GIVING_UP.search(text)):
        return False
    if topic.wants_number:
        return bool(answer.numbers) and answer.tokens != topic.question.tokens
    is_placeholder = not answer.stems and not answer.numbers and answer.tokens[-1] in _PLACEHOLDERS
    is_salad = _is_word_salad(answer, topic) and not re.search(r"[,;.\n]", text)  # A list needs no small words either.
    return not is_placeholder and not is_salad and answer.tokens != topic.question.tokens
