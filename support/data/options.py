"""A question's options, and the option that its key picks."""

import re
import string
from typing import Any

from support.data.cells import as_collection, as_json, as_text
from support.data.columns import plain
from support.facts.claims import chosen_label, lone_number
from support.facts.numbers import tidy

Options = dict[str, str]
_OWN_LABEL = re.compile(r"\(?([A-Za-z]) ?(?:\)|[.:] )\s*(.+)", re.S)
_NEXT_INLINE_LABEL = re.compile(r"(?:\s*[,;]\s*|\s+)(?=\(?[B-Jb-j] ?\)|[B-J]\. )")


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
