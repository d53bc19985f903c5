"""What an answer commits to: its box, its option or its number. Nothing here sees the gold answer."""

import re
import unicodedata
from typing import NamedTuple

from support.facts.numbers import CURRENCY, SCALES, UNSPACED_SCRIPTS, Number, find_numbers, in_digits, tidy

_BOX_OR_BRACE = re.compile(
    r"(?P<box>\\(?:boxed|fbox)) {0,9}\{|\\(?:boxed|fbox) (?P<bare>[^\s${}]{0,99}[^\s${}.,])|\\[{}\\]|[{}]"
)
# Like a box, these are formats that prompts ask for.
MARKER = re.compile(r"(?:\banswer ?(?:is\b:?|[:=])|\b(?:option|choice)(?: is\b|:)|####(?= ?\S+\s*\Z))\s*", re.I)
_LABEL_AND_TEXT = re.compile(
    r"(?:(?:the )?(?:option|choice|answer)(?: is)?:? ?)?"
    r"(?:[(\[](?P<inside>\w+)[)\]][.:]?|(?P<label>\w+)(?:[):,]|\.(?!\d)| -(?= )|(?= |\Z)))(?P<text>.*)",
    re.I | re.S,
)
_LETTER = rf"(?:[^\W_{UNSPACED_SCRIPTS}]|[\u0900-\u0963\u0980-\u0e7f])"
_WORD = re.compile(
    rf"(?<!\w)-(?= ?\d|[a-z]\b)|\d+(?:[.:]\d+)+|{_LETTER}+|[{UNSPACED_SCRIPTS}]"
    r"|(?<=\d)!|[+#%<>=≤≥≠^√/*]|(?<=\b\w)-(?!\w)"
)
# One word, perhaps to a power or per another: "clips", "cm^2", "km/h". A lone letter needs a space, unlike 4x.
_NAME = r"[^\W\d_]+(?:\^\{?\d\}?)?"
_UNIT = re.compile(
    rf"(?![a-zA-Z]\b)(?: ?| ?\()(?:(?:square|cubic|degrees?) )?{_NAME}(?:(?: ?/ ?| per ){_NAME})?\)?|/{_NAME}|"
)
# Mathematics, or a run of Chinese or Japanese too long to be a counter.
_NO_UNIT = re.compile(rf"\W*(?:(?:pi|π|sqrt|squared|cubed|factorial|[a-fijnx-z])\b|[{UNSPACED_SCRIPTS}]{{3}})")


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


def box_claim(text: str, question: str = "") -> Box | None:
    """The boxes of tidy text as one. A box that is empty, or echoes the question's, gives way to any other."""
    boxes = boxed(text)
    filled = [box for box in boxes if re.search(r"\w", re.sub(r"\\[lc]?dots|_", "", box.content))] or boxes
    own = [box for box in filled if text[box.start : box.end] not in question] or filled
    if not own:
        return None
    content = ", ".join(dict.fromkeys(box.content.strip() for box in own))
    scale = re.match(rf" ?(?:{'|'.join(SCALES)})\b|", text[own[-1].end :])[0]  # type: ignore[index]
    return Box(own[0].start, own[-1].end + len(scale), content + scale)


def words(text: str) -> tuple[str, ...]:
    """The words, numbers and symbols that mean something, in lower case and without accents or punctuation."""
    if not text.isascii():
        unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.replace("≠", "<>")))
        text = unicodedata.normalize("NFC", unaccented)
    return tuple(_WORD.findall(re.sub(r"(?<=\d) ?: ?(?=\d)", ":", text.casefold())))


def phrase(text: str) -> str:
    """Its `words` with a space around each, so that `in` finds one run of whole words in another."""
    return f" {' '.join(words(text))} "


def plain_label(text: str) -> str:
    """A label without what does not tell it from another: its case, its letters' width and a full stop."""
    return unicodedata.normalize("NFKC", text).strip().rstrip(".").casefold()


def lone_number(text: str) -> Number | None:
    """The number of a tidy text that is one number and at most a unit."""
    numbers = find_numbers(in_digits(text).strip().rstrip(".。 ")) if len(text) < 200 else []
    if len(numbers) != 1 or not re.fullmatch(r"[\"'(]?(?:[A-Z]{2,3} ?)?", numbers[0].before):
        return None
    return numbers[0] if not after_unit(numbers[0]).strip("\"') ") else None


def _unit_of(number: Number) -> str:
    """The word that follows a number, as written. Empty if that is mathematics, as in 2 pi."""
    return "" if _NO_UNIT.match(number.after) else _UNIT.match(number.after)[0]  # type: ignore[index]


def after_unit(number: Number) -> str:
    return number.after.removeprefix(_unit_of(number))


def unit_words(number: Number, typed: str) -> list[str]:
    """The words of a number's unit. A currency sign in the text as `typed` stands for its name, such as "dollar"."""
    without_markup = re.sub(r"(?<!\\)\$([^$]*)(?<!\\)\$", r"\1", typed)
    if signs := re.findall(CURRENCY, without_markup):
        return [unicodedata.name(signs[-1], "? SIGN").split()[-2].lower()]
    if code := re.search(r"\b([A-Z]{3}) ?\Z", number.before):
        return [code[1].lower()]
    return ["%"] if number.percent else [word for word in words(_unit_of(number)) if word not in ("/", "per")]


def chosen_label(text: str, choices: dict[str, str]) -> str | None:
    """The label of the one option that a text is: its label, its text or both. Otherwise None."""
    if (text := text.strip()) in choices:
        return text
    text = tidy(text).strip()
    options = {label: tidy(option).strip() for label, option in choices.items()}
    labels = {label.casefold(): label for label in choices}
    label_first = re.sub(r"(?s)\A(.+) (\(\w\))\.?\Z", r"\2 \1", text)
    for parts in filter(None, map(_LABEL_AND_TEXT.match, (text, label_first))):
        label = labels.get((parts["inside"] or parts["label"]).casefold())
        if label and words(parts["text"]) in ((), words(options[label])):
            return label
    # Options may differ only in their case or their punctuation, so the strictest reading comes first.
    for read in (str, words, _amount):
        if read(text) and (found := [label for label, option in options.items() if read(option) == read(text)]):
            return found[0] if len({options[label] for label in found}) == 1 else None
    return None


def _amount(text: str) -> tuple[object, ...] | None:
    number = lone_number(text)
    return (number.value, number.percent) if number else None
