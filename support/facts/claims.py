"""What an answer commits to. Nothing here sees the key, so naming several values never helps."""

import re
from typing import NamedTuple

from support.facts.memo import memo
from support.facts.notation import SCALES, spell_in_digits, tidy
from support.facts.patterns import regex
from support.facts.quantities import as_quantity
from support.facts.wording import DOUBT, HEDGE, NEGATION, REFUSAL, sentences, words

MAX_ANSWER_CHARS = 4000
SHORT_WORDS = 8
"""A sentence this short, after an answer, is about the answer and no explanation of it."""

_ANSWER_IS = r"(?<!wrong )(?<!incorrect )\b(?:answer|(?:correct|best|right) (?:option|choice))"
_IN_OTHER_LANGUAGES = r"\b(?:antwort (?:ist|lautet)|réponse est|respuesta es|resposta é)\b|答案[是为:]|(?:正解|答え)は"
_ANSWER_MARKER = regex(
    rf"{_ANSWER_IS}\s*(?:is\b:?(?! not\b)|would be|:|=)|{_IN_OTHER_LANGUAGES}|####(?= ?\S+\s*$| ?-?\d+(?![\d.)]))"
    r"|(?:^|\n)A:(?= ?-?\d)",
    re.I,
    finds=["The «answer is» 42", "«####» 42", "«A:» 42", "«答案是»B"],
    skips=["A: granite", "A wrong answer is 4", "#### Step 1: add"],
)
_BOX_OR_BRACE = regex(
    r"(?P<box>\\(?:boxed|fbox)) *\{|\\(?:boxed|fbox) +(?P<bare>[^\s${}]*[^\s${}.,])|\\[{}\\]|[{}]",
    finds=[r"«\boxed{»42«}»", r"$«\boxed 2»$."],
)
_DOUBT_BEFORE_BOX = regex(rf"(?:{NEGATION}|\d or)\W*(?:be )?$", finds=["It «cannot be »", "4«1 or »"])
_REVISION = regex(r"\b(?:final|wait|actually|correct\w*|mistake)\b", re.I, finds=["«Wait», it is 5"])
_SECOND_THOUGHT = regex(
    r"\A\W*(?:(?:but|oh|hmm),? )?(?:wait|actually|no,|oops|sorry|correction|i mean)",
    re.I,
    finds=["«But wait», it is 5"],
    skips=["They wait."],
)
_RETRACTION = regex(
    r"\b(?:this|that|it|which|my answer)(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct|it|the answer))\W*$"
    r"|\A\W*(?:is|would be) (?:wrong|incorrect)|\bi made a mistake|\bi(?:'m| am) not sure",
    re.I,
    finds=["But «that is wrong.»"],
    skips=["Option A is wrong."],
)
_OPENS_WITH_OR = regex(r"\A\W*or\b", re.I, finds=["«(Or» 43.)"], skips=["Orange"])
_VALUE = regex(r"\d|\b[B-J]\b|\bA\b(?! [a-z])", finds=["«5» or «C»"], skips=["A pen"])
_LABEL_AND_TEXT = regex(
    r"\A(?:(?:the )?(?:option|choice|answer)(?: is)?:? ?)?(?:[(\[](?P<inside>\w+)[)\]][.:]?|(?P<label>\w+)"
    r"(?:[):,]|\.(?!\d)| -(?= )|(?= |\Z)))(?P<text>.*)",
    re.I | re.S,
    finds=["«Option (B): chalk»", "«B. chalk»"],
    skips=["2.5"],
)


class Box(NamedTuple):
    start: int
    end: int
    content: str


def boxed(text: str) -> list[Box]:
    r"""Each `\boxed{...}` or `\fbox{...}` whose braces close, and each `\boxed 2`, in order."""
    boxes, opened = [], []
    for mark in _BOX_OR_BRACE.finditer(text) if "box" in text else ():
        if mark["bare"]:
            boxes.append(Box(mark.start(), mark.end(), mark["bare"]))
        elif mark["box"] or mark[0] == "{":
            opened.append(mark)
        elif mark[0] == "}" and opened and (opening := opened.pop())["box"]:
            boxes.append(Box(opening.start(), mark.end(), text[opening.end() : mark.start()]))
    return sorted(boxes)


def chosen_label(key: str, choices: dict[str, str]) -> str | None:
    """The label of the one option that a text is: its label, its text or both. Otherwise None."""
    if (key := key.strip()) in choices:
        return key
    key = tidy(key).strip()
    texts = {label: tidy(text).strip() for label, text in choices.items()}
    labels = {label.casefold(): label for label in choices}
    if parts := _LABEL_AND_TEXT.match(key):
        label = labels.get((parts["inside"] or parts["label"]).casefold())
        if label and words(parts["text"]) in ((), words(texts[label])):
            return label
    # Options may differ only in their case or their punctuation, so the strictest reading comes first.
    for read in (str, words, as_quantity):
        if read(key) and (found := [label for label, text in texts.items() if read(text) == read(key)]):
            return found[0] if len({texts[label] for label in found}) == 1 else None
    return None


@memo
def final_claim(answer: str) -> str | None:
    """The part that states the result: a box, what follows "the answer is", or else all of it, without markup.

    None if the answer takes its result back, offers another or declines. Only its last MAX_ANSWER_CHARS are read.
    """
    text = tidy(answer[-MAX_ANSWER_CHARS:]).strip()
    if boxes := boxed(text):
        before, after = text[: boxes[0].start], text[boxes[-1].end :]
        if _DOUBT_BEFORE_BOX.search(before[-30:]):
            return None
        scale = re.match(rf" (?:{'|'.join(SCALES)})\b", after)
        values = ", ".join(dict.fromkeys(box.content.strip() for box in boxes))
        return _upheld(values + (scale[0] if scale else ""), sentences(after))
    marked = [said for part in _ANSWER_MARKER.split(text)[1:] if (said := sentences(part))]
    if not marked:
        said = sentences(text)
        return text if said and not REFUSAL.search(said[-1]) and _upheld(said[0], said[1:], marked=False) else None
    *earlier, claim = [said[0] for said in marked]
    if any(map(HEDGE.search, earlier)) or (not _REVISION.search(text) and any(_rivals(claim, e) for e in earlier)):
        return None
    return None if REFUSAL.search(claim) else _upheld(claim, marked[-1][1:])


def _upheld(claim: str, later: list[str], marked: bool = True) -> str | None:
    """The claim that stands after the later sentences: itself, a second thought, or none.

    A claim that is not `marked` as the answer is only the start of some work, which may go on to correct it.
    """
    standing: str | None = claim
    if marked and later and _rivals(claim, later[0]):
        return None
    for sentence in later:
        is_short, doubt = len(sentence.split()) <= SHORT_WORDS, _OPENS_WITH_OR.match(sentence) or DOUBT.search(sentence)
        if doubt and (is_short or _VALUE.search(spell_in_digits(sentence[doubt.end() :][:25]))):
            return None
        if marked and is_short and REFUSAL.search(sentence):
            return None
        if _RETRACTION.search(sentence):
            standing = None
        elif (thought := _SECOND_THOUGHT.match(sentence)) and is_short and _VALUE.search(sentence):
            standing = sentence[thought.end() :].lstrip(",: ")
        elif not marked and not standing and _VALUE.search(sentence):
            standing = sentence  # Work goes on after a slip that it takes back.
    return standing


def _rivals(first: str, second: str) -> bool:
    """Whether two texts are bare answers of one sort that differ: two numbers, two labels or two words."""
    if (one := as_quantity(first)) and (other := as_quantity(second)):
        return one.value != other.value
    pair = [said[0] for text in (first, second) if len(set(said := words(text))) == 1 and not text.endswith((":", "!"))]
    return len(set(pair)) == 2 and all(map(str.isalpha, pair)) and (len(pair[0]) == 1) == (len(pair[1]) == 1)
