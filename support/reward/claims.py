"""What an answer commits to. Nothing here sees the key, so naming several values never helps."""

import itertools
import re
from dataclasses import dataclass
from fractions import Fraction

from support.reward.memo import memo
from support.reward.notation import (
    NUMBER,
    SCALES,
    flatten_fractions,
    numbers_in,
    recurring_as_fraction,
    spell_in_digits,
    tidy,
    ungroup,
)

MAX_ANSWER_CHARS = 4000

NEGATION = (
    r"(?:\b(?:not|never|neither|nor|cannot|except|rather than|instead of|other than|anything but|doubt)"
    r"\b|n't\b|≠|!=|\\neq?\b)"
)
HEDGE = re.compile(r"\b(?:or|maybe|perhaps|possibly|either|alternatively|(?:could|might|may) (?:also )?be)\b", re.I)
_REFUSAL = re.compile(
    r"(?:\b(?:cannot|not|unable to|impossible to)|n't) (?:be )?(?:uniquely )?(?:determine|know|tell|sure|solve)"
    r"|\b(?:is|are|be) (?:wrong|incorrect|false)\b|\b(?:isn't|is not) (?:the answer|correct|right|it)\b",
    re.I,
)
_MARKER = re.compile(r"\b(?:answer|choice|result)\s*(?:is\b:?|would be|:|=)|####|(?:^|\n)A:(?= ?-?\d)", re.I)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])|\n+")
_QUANTITY = re.compile(
    rf"(?<![\w.^/{{])(?P<sign>-|minus |negative )?(?:(?P<whole>\d{{1,20}}) (?:and )?(?=\d+/\d))?"
    rf"(?P<top>{NUMBER})(?: ?/ ?(?P<bottom>{NUMBER}))?"
    r"(?:(?:[eE]| ?[*x] ?10\^\{?)(?P<power>[-+]?\d{1,3})(?!\d)\}?)?"
    rf"(?P<scale>k\b|(?: (?:{'|'.join(SCALES)})\b){{1,2}})?(?P<percent> ?%)?"
)
_BOUND = re.compile(
    r"(?:\b(?:(?:less|more|fewer|greater) than|at (?:least|most)|up to|between)|^(?:[Oo]ver|[Uu]nder|[Nn]o)|"
    r"[<>≤≥]=?|\\[lg]eq?) ?$"
)
_BACKGROUND = re.compile(
    r"\b(?:after|before|in|for|from|per|at|on|over|during|within|among|by|each|every|all|the|her|his|their|"
    r"grade|step|day|week|(?<!total )(?<!sum )(?<!profit )(?<!average )of) $",
    re.I,
)
_UNFINISHED_AFTER = re.compile(
    r" ?(?:[-+*/^:] ?[-\d({\\]|[+*^!√π\\(]|- )|[a-fn-z]\b|[ABDEGHKM]\b| (?:pi|squared|cubed)\b"
)
_UNFINISHED_BEFORE = re.compile(r"(?:[\w)] ?[+*/^]|[\d)] ?-|\d:|√|±|sqrt|half of|twice)[ ({]*$")
_LISTED = re.compile(r" ?(?:[a-z]+ ?)?(?:[,;/&]|,? ?and|to|-)? ?")


@dataclass(frozen=True)
class Quantity:
    value: Fraction
    percent: bool


@memo
def final_claim(answer: str) -> str | None:
    """The part that states the result: a box, what follows "the answer is", or else all of it.

    None if the answer takes its result back, or offers another.
    """
    if len(answer) > MAX_ANSWER_CHARS:
        return None
    text = tidy(answer).strip()
    if boxes := boxed(text):
        before, after = text[: boxes[0][0]], text[boxes[-1][1] :]
        doubted = re.search(rf"(?:{NEGATION}|\d or)\W*(?:be )?$", before[-30:]) or _offers_another(after)
        scale = re.match(rf" (?:{'|'.join(SCALES)})\b", after)
        values = dict.fromkeys(content.strip() for *_, content in boxes)
        return None if doubted else ", ".join(values) + (scale[0] if scale else "")
    claims = [part.strip() for part in _MARKER.split(text)[1:] if part.strip()]
    if not claims:
        return None if _REFUSAL.search(_SENTENCE_END.split(text)[-1]) else text
    first, *rest = _SENTENCE_END.split(claims[-1])
    hedged = _offers_another(" ".join(rest)) or any(HEDGE.search(claim) for claim in claims[:-1])
    revised = re.search(r"\b(?:final|wait|actually|correct\w*|mistake)\b", text, re.I)
    hedged |= not revised and _is_bare([_SENTENCE_END.split(claim)[0] for claim in claims])
    return None if hedged or _REFUSAL.search(first) else first


def _offers_another(text: str) -> bool:
    hedge = HEDGE.search(text)
    return bool(_REFUSAL.search(text) or (hedge and re.search(r"\d|\b[B-J]\b", spell_in_digits(text[hedge.end() :]))))


def boxed(text: str) -> list[tuple[int, int, str]]:
    boxes = []
    for opening in re.finditer(r"\\(?:boxed|fbox) ?\{", text):
        depth = 1
        for brace in re.finditer("[{}]", text[opening.end() :]):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                end = opening.end() + brace.start()
                boxes.append((opening.start(), end + 1, text[opening.end() : end]))
                break
    return boxes


@memo
def as_quantity(text: str) -> Quantity | None:
    """The value of a text that is one number and at most a unit."""
    text = _plain_numbers(text).strip()
    found = _QUANTITY.match(text)
    if found and re.fullmatch(r"(?: +(?!pi\b)[a-zA-Z]{2,}[a-zA-Z ]*(?:\^\{?\d\}?)?)?\.?", text[found.end() :]):
        return _quantity(found)
    return None


def _plain_numbers(text: str) -> str:
    text = re.sub(rf"\(\((-?{NUMBER})\)/\(({NUMBER})\)\)", r"\1/\2", flatten_fractions(ungroup(text)))
    text = re.sub(r"(?<=\d) and a half\b", " 1/2", recurring_as_fraction(text))
    return re.sub(r"(?<![\d.])\d{1,3}(?: \d{3})+(?![\d/])", lambda number: number[0].replace(" ", ""), text)


def _quantity(found: re.Match[str]) -> Quantity | None:
    bottom = Fraction(found["bottom"] or 1)
    if not bottom:
        return None
    value = (int(found["whole"] or 0) + Fraction(found["top"]) / bottom) * Fraction(10) ** int(found["power"] or 0)
    for word in (found["scale"] or "").split():
        value *= SCALES.get(word, 1000)
    return Quantity(-value if found["sign"] else value, bool(found["percent"]))


def stated_quantity(claim: str, question: str = "") -> Quantity | None:
    """The one number that a claim gives as its result."""
    if claim.isdecimal():
        return as_quantity(claim)
    text = _plain_numbers(claim)
    if not re.search(r"\d", text) or HEDGE.search(text):
        text = spell_in_digits(text)
    sentences = [part for part in _SENTENCE_END.split(text) if re.search(r"\d", part)]
    if not sentences or (len(sentences) > 1 and (HEDGE.search(sentences[-1]) or _is_bare(sentences[-2:]))):
        return None
    sentence = sentences[-1]
    if _has_alternatives(sentence):
        return None
    sentence = re.sub(r"(?<=[\w%]) \([^()=]*[a-z]{2}[^()]*\)|(?<=[\w%]) \([^()]*=[^()]*\)", "", sentence)
    # A clause that explains a result does not replace it.
    main = re.split(r"(?<=\w),? (?:because|since|which|by \w+ing)\b", sentence)[0]
    sentence = main if re.search(r"\d", main) and "=" not in sentence[len(main) :] else sentence
    *working, result = re.split(r"(?<![<>!])[=≈]", sentence)
    mentions = [m for m in _QUANTITY.finditer(result) if not _is_denied(result[: m.start()])]
    if not mentions or _are_listed(result, mentions):
        return None
    given = numbers_in(question) if len(mentions) > 1 else frozenset()

    def prominence(mention: re.Match[str]) -> tuple[bool, bool, int]:
        background = _BACKGROUND.search(result[: mention.start()][-20:]) or re.match("-[a-z]", result[mention.end() :])
        return Fraction(mention["top"]) not in given, not background, mention.start()

    chosen = mentions[0] if working else max(mentions, key=prominence)
    before, after = result[: chosen.start()][-30:], result[chosen.end() :]
    if _BOUND.search(before) or _UNFINISHED_BEFORE.search(before) or _UNFINISHED_AFTER.match(after):
        return None
    return _quantity(chosen)


def _is_bare(sentences: list[str]) -> bool:
    """Lone numbers on lines of their own are a list of guesses."""
    values = {as_quantity(sentence) for sentence in sentences}
    return None not in values and len(values) > 1


def _has_alternatives(sentence: str) -> bool:
    if re.search(r"\bor (?:more|less|fewer|so)\b", sentence):
        return True
    values = filter(None, map(_quantity, _QUANTITY.finditer(sentence.rpartition("=")[2])))
    distinct = {value.value / (100 if value.percent else 1) for value in values}
    return bool(re.search(r"\bor\b[^=]*=", sentence) or (HEDGE.search(sentence) and len(distinct) > 1))


def _is_denied(before: str) -> bool:
    return bool(re.search(rf"{NEGATION}(?: [a-z]+){{0,2}} ?$", before[-50:], re.I))


def _are_listed(text: str, mentions: list[re.Match[str]]) -> bool:
    return any(
        _quantity(first) != _quantity(second)
        and _LISTED.fullmatch(gap := text[first.end() : second.start()])
        and not (re.search("[a-z]", gap) and _BACKGROUND.search(text[: first.start()][-20:]))
        and not re.fullmatch(" [a-z]+ ", gap.replace(" and ", ",").replace(" to ", ","))
        for first, second in itertools.pairwise(mentions)
    )


def words(text: str) -> str:
    """Lower case, without punctuation, and padded so that `in` matches whole words."""
    text = re.sub(r"(?<=\d) ?: ?(?=\d)", ":", text.casefold())
    return " " + " ".join(re.findall(r"-?\d+(?:[.:/]\d+)*|[^\W\d]+|[+#]", text)) + " "


def chosen_label(claim: str, choices: dict[str, str]) -> str | None:
    """The one option that a claim picks, by its label, its text or both."""
    texts = {label: words(tidy(text)) for label, text in choices.items() if words(text).strip()}
    if exact := [label for label, text in texts.items() if text == words(claim)]:
        return exact[0]
    if bare := [label for label in choices if words(label) == words(claim)]:
        return bare[0]
    named = set()
    for label, text in sorted(texts.items(), key=lambda item: -len(item[1])):
        # An option's own words may hold "not", "or" or a capital A, so they are taken out first.
        pattern = r"(?<!\w)" + r"\W*".join(map(re.escape, text.split())) + r"(?!\w)"
        claim, count = re.subn(pattern, f"\0{label}\0", claim, flags=re.I)
        named |= {label} if count else set()
    claim = re.sub(rf"{NEGATION}(?: (?:be|option|choice))? \W?\w\b\W?(?: ?\0\w+\0)?", "\1", claim, flags=re.I)
    named = {label for label in named if f"\0{label}\0" in claim}
    claim = re.split(r"\b(?:because|since)\b", re.sub("\0[^\0]*\0", "", claim))[0]
    for label in map(re.escape, choices):
        # "A" and "I" are also words, and a digit is also a number.
        loose = rf"{label}(?! (?!or\b|and\b|is\b)[a-z]| ?\d|\.\d|')"
        if re.search(rf"(?<![\w.-])(?:{loose}\b|(?i:\({label}\)|option {label}\b))|^(?i:{label})\)", claim):
            named.add(label)
    doubted = re.search(NEGATION, claim, re.I) or re.search(r"\bor\b", claim, re.I)
    return named.pop() if len(named) == 1 and not doubted else None
