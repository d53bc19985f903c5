"""The gold answer in a cell, a question's options, and the option that the gold answer picks."""

import itertools
import re
import string
from dataclasses import dataclass, replace
from typing import Any

from support.data.columns import (
    Number,
    Rounded,
    Untyped,
    as_collection,
    as_json,
    as_text,
    as_turns,
    is_blank,
    parsed,
    plain,
)
from support.facts.claims import boxed, chosen_label, lone_number
from support.facts.numbers import tidy

MAX_KEY_CHARS = 200
MAX_STATED_CHARS = 40
"""Of a result that is marked only by "The answer is"."""
DIVIDED = "The cell is divided into several answers, and any one is right"
_INSIDE = ("value", "text", "answer", "ground_truth", "target", "number", "spans")
_NUMBER = r"-?\d[\d,]*(?:\.\d+)?(?:/\d+)?"
_FINAL_LINE = re.compile(r"(?<!#)####(?!#)[ \t]*([^\n#]+)(?:\nThe answer is:? [^\n]*)?\Z")
_ANSWER_IS = re.compile(
    r"(?:\A|(?<=[.!?\n]))[ *]*(?:(?:so|thus|therefore),? )?(?:the )?(?:final )?answer(?: is:?|:)(?:\*\*)? (?=\S)", re.I
)
# The stop after an initial or a title ends no sentence if only the rest of a name follows it.
_INSIDE_A_NAME = re.compile(
    r"\b(?:[A-Z]|St|Mt|Dr|Mrs?|Ms|Jr)\.(?= (?:[A-Z][\w'-]*\.? )*?[A-Z][\w'-]*(?:[.!,*]|$))", re.M
)
_END_OF_RESULT = re.compile(r"\.(?=\**(?:\Z|\s+[^a-z\d\s]|\s*\n))|(?<=[!?])(?=\s+[^\s=*/+(-])|\n|\Z")
_SECOND_THOUGHT = re.compile(
    r"[.!?\n]\W*(?:but |oh,? )?(?:wait|actually|no,|oops|sorry|correction|or|maybe)(?!\w)|\b(?:wrong|mistake)\b", re.I
)
_REASON = re.compile(r",? (?:because|since)\b|, (?:which|as|so)\b")
_BETWEEN_ALIASES = re.compile(r"(?:(?<!\\);|\n| \| )(?![^()\[\]{}]*[)\]}])")
_BETWEEN_PARTS = re.compile(r"[\s$,]*(?:\\text\{)?\s*(?P<word>and|or|,)[\s$}]*(?:\\?\w+ ?= ?)?")
_ASKS_FOR_ALL = re.compile(r"\b(?:all|both|solutions|roots|values|solve)\b", re.I)
_MONTH = "(?:Jan|Feb|Mar|Mrz|Apr|Ma[iy]|Jun|Jul|Aug|Sep|O[ck]t|Nov|De[cz])"
EXCEL_ERROR = re.compile(r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|WERT!|NV)")
_EXCEL_DAMAGE = {
    "a fraction or range that Excel took for a date": rf"\d\d?(?:-|\. ){_MONTH}(?:-\d\d)?|{_MONTH}-\d\d",
    "a long number that Excel cut short": r"-?\d(?:[.,]\d+)?E\+(?:1[1-9]|[2-9]\d)",
    "an error from a formula": EXCEL_ERROR.pattern,
}

Options = dict[str, str]
_OWN_LABEL = re.compile(r"\(?([A-Za-z]) ?(?:\)|[.:] )\s*(.+)", re.S)
_NEXT_INLINE_LABEL = re.compile(r"(?:\s*[,;]\s*|\s+)(?=\(?[B-Jb-j] ?\)|[B-J]\. )")


@dataclass(frozen=True)
class Key:
    text: str = ""
    aliases: tuple[str, ...] = ()
    working: str = ""
    """The solution that the key was found in."""
    remark: str = ""
    """What the user should know about how it was read."""


def read_key(value: Any, column: str, question: str, any_is_right: bool = False) -> Key:
    """The key in a cell, empty if it is blank. Raises ValueError if it is damaged or could be read in two ways."""
    if turns := as_turns(value):
        value = turns[-1].text if turns[-1].role == "assistant" else ""
    if isinstance(value, Untyped) or any_is_right or column.endswith("ground_truth"):
        spelt = parsed(value)
        # "[0, 1]" is more often an interval than two aliases.
        texts = isinstance(spelt, list) and all(isinstance(item, str) for item in spelt) and (spelt or any_is_right)
        if texts or (isinstance(spelt, dict) and spelt.keys() & set(_INSIDE)):
            value = spelt
    if is_blank(value):
        return Key()
    if isinstance(value, dict):
        return _from_object(value, column, question)
    if isinstance(value, list):
        return _from_list(value, column, question, any_is_right)
    text = as_text(value, column)
    if isinstance(value, Rounded):
        return Key(text, (value.stored,), remark="The sheet rounds the key, so the stored number is right too")
    if isinstance(value, Number | float):
        return Key(text.removesuffix(".0"))
    for damage, pattern in _EXCEL_DAMAGE.items() if isinstance(value, Untyped) else ():
        if re.fullmatch(pattern, text):
            raise ValueError(
                f"the answer {text!r} looks like {damage}; format the column as Text and type it again, "
                f"or keep it as it is (--column answer_text={column})"
            )
    return marked_result(text, question) or Key(text)


def read_aliases(value: Any, column: str, question: str, key: str, is_mapped: bool) -> Key:
    """The answers in a column of aliases, whose text may list them with semicolons, bars or lines."""
    if isinstance(parsed(value), str) and (text := as_text(value, column)) != key:
        parts = [part.strip() for part in _BETWEEN_ALIASES.split(text) if part.strip()]
        if len(parts) > 1:
            # With no key beside it, "2; 3" may be one answer in two parts.
            return replace(_from_list(parts, column, question, is_mapped or bool(key)), remark=DIVIDED)
    return read_key(value, column, question, any_is_right=True)


def typed_key(value: Any, column: str) -> Key:
    """The key just as it was typed. A list is one answer, with its items in order."""
    items = value if isinstance(value, list) else [value]
    return Key(", ".join(as_text(item, column) for item in items))


def _from_object(value: dict[str, Any], column: str, question: str) -> Key:
    names = [name for name in (*_INSIDE, "aliases") if name in value]
    if not names:
        raise ValueError(
            f"{column!r} holds {', '.join(value)}; name the key (--column answer={column}.NAME), "
            "or leave it to a `check` (--column answer=)"
        )
    name = next((name for name in names if not is_blank(value[name])), names[0])
    key = read_key(value[name], f"{column}.{name}", question, any_is_right=name in ("text", "aliases"))
    others = read_key(value.get("aliases"), column, question, any_is_right=True)
    return Key(key.text, (*key.aliases, others.text, *others.aliases), key.working, key.remark)


def _from_list(items: list[Any], column: str, question: str, any_is_right: bool) -> Key:
    # A list inside a list is an answer in several parts, so it is never taken for aliases.
    keys = [read_key(item, column, question) for item in items if not is_blank(item)]
    texts = list(dict.fromkeys(text for key in keys for text in (key.text, *key.aliases) if text))
    if len(texts) <= 1:
        return keys[0]
    any_is_right = any_is_right or all(isinstance(item, dict) for item in items)
    numbers = all(re.fullmatch(_NUMBER, text) for text in texts) and len({t.replace(",", "") for t in texts}) > 1
    from_question = all(re.search(rf"(?<!\w){re.escape(text)}(?!\w)", question) for text in texts)
    nested = any(isinstance(item, list) for item in items)
    if nested or (not any_is_right and (numbers or from_question or column.endswith("spans"))):
        raise ValueError(
            f"{column!r} lists {str(texts)[:80]}; say whether any one is right (--column aliases={column}) "
            f"or all are needed, in order (--column answer_text={column})"
        )
    return Key(texts[0], tuple(texts[1:]), remark="Several answers are listed, and any one is right")


def marked_result(solution: str, question: str) -> Key | None:
    r"""The result that a solution marks with `####`, `\boxed` or a closing "The answer is", or None."""
    if found := _FINAL_LINE.search(solution):
        # GSM8K's calculator calls are no part of the working.
        return Key(found[1].strip(), working=re.sub("<<[^<>]*=[^<>]*>>", "", solution[: found.start()]).strip())
    boxes = [box for box in boxed(solution) if box.content.strip()]
    if not boxes:
        return _stated_result(solution, question)
    working = solution if re.search(r"\w", solution[: boxes[-1].start] + solution[boxes[-1].end :]) else ""
    parts, words = [boxes[-1].content.strip()], set()
    for later, earlier in itertools.pairwise(reversed(boxes)):
        if not (gap := _BETWEEN_PARTS.fullmatch(solution[earlier.end : later.start])):
            break
        parts.insert(0, earlier.content.strip())
        words.add(gap["word"])
    if len({box.content.strip() for box in boxes}) == 1:
        return Key(parts[-1], working=working)
    if len(parts) > 1 and ("or" not in words or _ASKS_FOR_ALL.search(question)):
        return Key(", ".join(parts), working=working, remark="The solution ends in several boxes, and all are needed")
    remark = "The solution's boxes differ, and the last is the key"
    return Key(parts[-1], tuple(parts[:-1]), working, remark + (", or one offered beside it" if parts[1:] else ""))


def _stated_result(solution: str, question: str) -> Key | None:
    """What follows the last "The answer is", up to its reason or the end of its sentence, unless it is taken back."""
    *before, rest = _ANSWER_IS.split(solution)
    if not before or len(rest) > MAX_KEY_CHARS:
        return None
    stated = _REASON.split(rest)[0]
    end = _END_OF_RESULT.search(_INSIDE_A_NAME.sub(lambda name: "_" * len(name[0]), stated))
    assert end
    text, remark = stated[: end.start()].strip(), ""
    if len(text) > MAX_STATED_CHARS or not text.strip("*!") or _SECOND_THOUGHT.search(rest):
        return None
    if text.endswith("!"):
        is_factorial = re.search(r"[\d)]!\Z|\b[a-z]!\Z", text) and re.search(
            r"factorial|\d!", question + "".join(before), re.I
        )
        if re.search(r"[\d)]!\Z|\b[a-z]!\Z", text):
            remark = f"The closing '!' is read as {'a factorial' if is_factorial else 'an exclamation'}"
        text = text if is_factorial else text.rstrip("!")
    return Key(
        text.strip("*") if text.startswith("*") or text.endswith("**") else text, working=solution, remark=remark
    )


def decimal_mark(key: str) -> str | None:
    """The decimal mark that a number shows: "," or ".", or "?" for 1,250 and 1.250. None for any other text."""
    found = re.fullmatch(r"[-−+]?[$€£]? ?(\d[\d.,\s]*\d)(?: ?[%€$£°]| ?[^\W\d]+[²³]?)?", key)
    digits = re.sub(r"(?<=\d)\s(?=\d{3})", "", found[1]) if found else ""
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits):
        return "?"
    for mark, other in (",.", ".,"):
        if re.fullmatch(
            rf"(?:\d+|\d{{1,3}}(?:[{other}]\d{{3}})+)[{mark}]\d+|\d{{1,3}}(?:[{other}]\d{{3}}){{2,}}", digits
        ):
            return mark
    return None


def with_decimal_point(key: str) -> str:
    """A number that was written with a decimal comma, such as 1.250,5, as the checker reads it."""
    return re.sub(r"(?<=\d)[.\s](?=\d{3})", "", key).replace(",", ".")


def read_options(value: Any, column: str) -> tuple[Options, list[str]]:
    """The options by label, and the labels of those that the cell itself marks as right. Raises ValueError."""
    items: Any = as_collection(value, column) or []
    labels: list[Any] = []
    marks: list[Any] = []
    if isinstance(items, dict):
        lists = {name.removesuffix("s"): each for name, each in items.items() if isinstance(each, list)}
        if texts := lists.get("text") or lists.get("choice"):
            items, labels = texts, lists.get("label", [])
        elif plain(column).endswith("scores") or (_marks_one(list(items.values())) and not _are_labels(list(items))):
            if not _marks_one(list(items.values())):
                raise ValueError(f"{column!r} should score the right option 1 and the others 0")
            marks = list(items.values())
            items = list(items)
        else:
            items, labels = list(items.values()), list(items)
    elif items and all(isinstance(item, dict) for item in items):
        labels = [_first(item, "label", "key", "id") for item in items]
        marks = [_first(item, "correct", "is_correct") for item in items]
        items = [_first(item, "text", "value", "content", "option") or item for item in items]
    if _marks_one(labels) and (len(labels) > 2 or column.endswith(("targets", "scores")) or labels[0] not in (0, "0")):
        labels, marks = [], labels
    texts = [as_text(item, column) for item in items]
    if len(texts) == 1:
        texts = _NEXT_INLINE_LABEL.split(texts[0])
    letters = [chr(ord("A") + index) for index in range(len(texts))]
    names = [as_text(label, column) for label in labels if label is not None] or letters
    if marks and not labels and sorted(texts) == letters:  # Options that are only letters keep them.
        names = texts
    if len(set(names)) != len(texts):
        raise ValueError(f"{column!r} should have one distinct label for each option")
    options = without_own_labels(dict(zip(names, texts, strict=True)))
    return options, [name for name, mark in zip(names, marks, strict=False) if as_json(mark) == 1]


def _first(item: dict[str, Any], *names: str) -> Any:
    return next((item[name] for name in names if item.get(name) is not None), None)


def _are_labels(names: list[str]) -> bool:
    """Whether the names run A, B, C or 1, 2, 3, as labels do."""
    return any(
        "".join(names).upper() == run[: len(names)] for run in (string.ascii_uppercase, "123456789", "0123456789")
    )


def _marks_one(values: list[Any]) -> bool:
    """Whether the values are ones and zeros that mark options as right or wrong."""
    numbers = [as_json(value) for value in values]
    return 1 in numbers and all(number in (0, 1) for number in numbers)


def without_own_labels(options: Options) -> Options:
    """The options that have text, without an "A)" in front if each starts with its own label."""
    options = {label: text for label, text in options.items() if text}
    found = {label: _OWN_LABEL.fullmatch(text) for label, text in options.items()}
    bare = {label: each[2] for label, each in found.items() if each and each[1].upper() == label.upper()}
    return bare if len(bare) == len(options) else options


def letters_for(options: Options) -> dict[str, str]:
    """A letter for each label, if the labels are digits and one could be taken for another option's text."""
    if not all(map(str.isdecimal, options)) or len(options) > len(string.ascii_uppercase):
        return {}
    values = {label: number.value for label, text in options.items() if (number := lone_number(tidy(text)))}
    is_confusing = any(value == int(other) for label, value in values.items() for other in options.keys() - {label})
    return dict(zip(options, string.ascii_uppercase, strict=False)) if is_confusing else {}


def readings_of(key: str, options: Options) -> dict[str, str]:
    """The label that the key picks under each reading that fits it: as text, counted from 0, or counted from 1."""
    if not re.fullmatch(r"\d{1,9}(?:\.0)?", key):
        label = chosen_label(key, options)
        return {"answer_text": label} if label else {}
    number = int(float(key))
    # A blank option is not shown, but it keeps its place in the count.
    labels = list(string.ascii_uppercase if options.keys() & {"A", "B"} else options)
    found = {
        reading: labels[number - start]
        for reading, start in (("answer_index", 0), ("answer_position", 1))
        if 0 <= number - start < len(labels) and labels[number - start] in options
    }
    if key in options:  # Options that are labelled with digits leave nothing to count.
        return found | {"label": key}
    label = chosen_label(key, options)
    return found | ({"answer_text": label} if label else {})
