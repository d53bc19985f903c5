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

MAX_GOLD_CHARS = 200
MAX_STATED_CHARS = 40
"""Of a result that is marked only by "The answer is"."""
DIVIDED = "The cell is divided into several answers, and any one is right"
_INSIDE = ("value", "text", "answer", "ground_truth", "target", "number", "spans")
_NUMBER = r"-?\d[\d,]*(?:\.\d+)?(?:/\d+)?"
_FINAL_LINE = re.compile(r"(?<!#)####(?!#)[ \t]*([^\n#]+)(?:\nThe answer is:? [^\n]*)?\Z")
_ANSWER_BLOCK = re.compile(r"(.*)<answer>(.*?)</answer>(?!\s*</\w\w)", re.I | re.S)
_ONE_BLOCK = re.compile(r"<([\w-]+)>(.*)</\1>", re.I | re.S)
_AFTER_THINKING = re.compile(
    rf"<(think|thinking|reasoning)>(?P<working>.*)</\1>\s*(?P<result>[^<\s][^<]{{0,{MAX_STATED_CHARS}}})", re.I | re.S
)
_PART = re.compile(r"(?<!\S)\(?(?:[a-h]|i{1,3}|iv|[1-9])\)")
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
_BETWEEN_PARTS = re.compile(r"[\s$,]*(?:\\text\{)?\s*(?P<word>and|or|[,;])[\s$}]*(?:\\?\w+ ?= ?)?")
_ASKS_FOR_ALL = re.compile(r"\b(?:all|both|solutions|roots|values|solve)\b", re.I)
_MONTH = "(?:Jan|Feb|Mar|Mrz|Apr|Ma[iy]|Jun|Jul|Aug|Sep|O[ck]t|Nov|De[cz])"
EXCEL_ERROR = r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|WERT!|NV)"
_EXCEL_DAMAGE = {
    "a fraction or range that Excel took for a date": rf"\d\d?(?:-|\. ){_MONTH}(?:-\d\d)?|{_MONTH}-\d\d",
    "a long number that Excel cut short": r"-?\d(?:[.,]\d+)?E\+(?:1[1-9]|[2-9]\d)",
    "an error from a formula": EXCEL_ERROR,
}

Options = dict[str, str]
_OWN_LABEL = re.compile(r"\(?([A-Za-z]) ?(?:\)|[.:] )\s*(.+)", re.S)
_NEXT_INLINE_LABEL = re.compile(r"(?:\s*[,;]\s*|\s+)(?=\(?[B-Jb-j] ?\)|[B-J]\. )")


@dataclass(frozen=True)
class Gold:
    """A gold answer, which is empty where there is none."""

    text: str = ""
    aliases: tuple[str, ...] = ()
    working: str = ""
    """The solution that the answer was found in."""
    remark: str = ""
    """What the user should know about how it was read."""

    @property
    def answers(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.text, *self.aliases)))

    @property
    def words(self) -> int:
        return len(self.text.split())


def read_gold(value: Any, column: str, question: str, any_is_right: bool = False) -> Gold:
    """The gold answer in a cell, empty if it is blank. Raises ValueError if it is damaged or ambiguous."""
    if turns := as_turns(value):
        value = turns[-1].text if turns[-1].role == "assistant" else ""
    if isinstance(value, Untyped) or any_is_right or column.endswith("ground_truth"):
        spelt = parsed(value)
        # "[0, 1]" is more often an interval than two aliases.
        is_texts = isinstance(spelt, list) and all(isinstance(item, str) for item in spelt) and (spelt or any_is_right)
        if is_texts or (isinstance(spelt, dict) and spelt.keys() & set(_INSIDE)):
            value = spelt
    if is_blank(value):
        return Gold()
    if isinstance(value, dict):
        return _from_object(value, column, question)
    if isinstance(value, list):
        return _from_list(value, column, question, any_is_right)
    text = as_text(value, column)
    if isinstance(value, Rounded):
        return Gold(text, (value.stored,), remark="The sheet rounds the gold answer, so the stored number is right too")
    if isinstance(value, Number | float):
        return Gold(text.removesuffix(".0"))
    for damage, pattern in _EXCEL_DAMAGE.items():
        if isinstance(value, Untyped) and re.fullmatch(pattern, text):
            raise ValueError(
                f"the answer {text!r} looks like {damage}; format the column as Text and type it again, "
                f"or keep it as it is (--column answer_text={column})"
            )
    if thought := _AFTER_THINKING.fullmatch(text):
        gold = marked_result(thought["result"], question) or Gold(thought["result"])
        return replace(gold, working=thought["working"].strip())
    return marked_result(text, question) or Gold(text)


def read_aliases(value: Any, column: str, question: str, gold: str, is_mapped: bool) -> Gold:
    """The answers in a column of aliases, whose text may list them with semicolons, bars or lines."""
    if isinstance(parsed(value), str) and (text := as_text(value, column)) != gold:
        parts = [part.strip() for part in _BETWEEN_ALIASES.split(text) if part.strip()]
        if len(parts) > 1:
            # With no gold answer beside it, "2; 3" may be one answer in two parts.
            return replace(_from_list(parts, column, question, is_mapped or bool(gold)), remark=DIVIDED)
    return read_gold(value, column, question, any_is_right=True)


def typed_gold(value: Any, column: str) -> Gold:
    """The gold answer just as it was typed. A list is one answer, with its items in order, and without their boxes."""
    if not isinstance(value, list):
        return Gold(as_text(value, column))
    items = [as_text(item, column) for item in value]
    return Gold(", ".join(part for item in items for part in [box.content for box in boxed(item)] or [item]))


def marked_result(solution: str, question: str) -> Gold | None:
    r"""The result that a solution marks with answer tags, `####`, `\boxed` or a closing "The answer is", or None."""
    if in_parts := _result_in_parts(solution, question):
        return in_parts
    if blocks := untagged(solution):
        reasoning, answer = blocks
        gold = marked_result(answer, question) or Gold(answer)
        return replace(gold, working=reasoning) if len(gold.text) <= MAX_GOLD_CHARS else None
    if found := _FINAL_LINE.search(solution):
        # GSM8K's calculator calls are no part of the working.
        return Gold(found[1].strip(), working=re.sub("<<[^<>]*=[^<>]*>>", "", solution[: found.start()]).strip())
    return _boxed_result(solution, question) or _stated_result(solution, question)


def untagged(solution: str) -> tuple[str, str] | None:
    """The reasoning and the last answer block of a solution, without their tags. None if it has no such block."""
    found = _ANSWER_BLOCK.match(solution)
    if not found:
        return None
    reasoning = found[1].strip()
    block = _ONE_BLOCK.fullmatch(reasoning)
    return block[2].strip() if block else reasoning, found[2].strip()


def decimal_mark(text: str) -> str | None:
    """The decimal mark that a number shows: "," or ".", or "?" for 1,250 and 1.250. None for any other text."""
    found = re.fullmatch(r"[-−+]?[$€£]? ?(\d[\d.,\s]*\d)(?: ?[%€$£°]| ?[^\W\d]+[²³]?)?", text)
    digits = re.sub(r"(?<=\d)\s(?=\d{3})", "", found[1]) if found else ""
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits):
        return "?"
    for mark, other in (",.", ".,"):
        thousands = rf"\d{{1,3}}(?:[{other}]\d{{3}})"
        if re.fullmatch(rf"(?:\d+|{thousands}+)[{mark}]\d+|{thousands}{{2,}}", digits):
            return mark
    return None


def with_decimal_point(text: str) -> str:
    """A number that was written with a decimal comma, such as 1.250,5, as the checker reads it."""
    return re.sub(r"(?<=\d)[.\s](?=\d{3})", "", text).replace(",", ".")


def read_options(value: Any, column: str) -> tuple[Options, list[str]]:
    """The options by label, and the labels of those that the cell itself marks as right. Raises ValueError."""
    items, labels, marks = _parallel_lists(as_collection(value, column) or [], column)
    # TruthfulQA's `labels` mark the right option. Elsewhere, 0 and 1 may be the labels of two options.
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


def without_own_labels(options: Options) -> Options:
    """The options that have text, without an "A)" in front if each starts with its own label."""
    options = {label: text for label, text in options.items() if text}
    found = {label: _OWN_LABEL.fullmatch(text) for label, text in options.items()}
    bare = {label: each[2] for label, each in found.items() if each and each[1].upper() == label.upper()}
    return bare if len(bare) == len(options) else options


def with_letters(options: Options, gold: Gold) -> tuple[Options, Gold] | None:
    """Both under letters, if an answer of 3 could be the label of one option and the text of another. Else None."""
    if not all(map(str.isdecimal, options)) or len(options) > len(string.ascii_uppercase):
        return None
    values = {label: number.value for label, text in options.items() if (number := lone_number(tidy(text)))}
    if not any(value == int(other) for label, value in values.items() for other in options.keys() - {label}):
        return None
    letters = dict(zip(options, string.ascii_uppercase, strict=False))
    first, *others = (letters.get(chosen_label(text, options) or "", "") for text in (gold.text, *gold.aliases))
    lettered = {letters[label]: text for label, text in options.items()}
    return lettered, replace(gold, text=first, aliases=tuple(others))


def readings_of(gold: str, options: Options) -> dict[str, str]:
    """The label that a gold answer picks under each reading that fits it: as text, or counted from 0 or from 1."""
    label = chosen_label(gold, options)
    found = {"answer_text": label} if label else {}
    if not re.fullmatch(r"\d{1,9}(?:\.0)?", gold):
        return found
    if gold in options:  # Options that are labelled with digits leave nothing to count.
        found = {"label": gold}
    # A blank option is not shown, but it keeps its place in the count.
    labels = list(string.ascii_uppercase if options.keys() & {"A", "B"} else options)
    for reading, start in (("answer_index", 0), ("answer_position", 1)):
        index = int(float(gold)) - start
        if 0 <= index < len(labels) and labels[index] in options:
            found[reading] = labels[index]
    return found


def _from_object(value: dict[str, Any], column: str, question: str) -> Gold:
    names = [name for name in (*_INSIDE, "aliases") if name in value]
    if not names:
        raise ValueError(
            f"{column!r} holds {', '.join(value)}; name the gold answer (--column answer={column}.NAME), "
            "or leave it to a `check` (--column answer=)"
        )
    name = next((name for name in names if not is_blank(value[name])), names[0])
    gold = read_gold(value[name], f"{column}.{name}", question, any_is_right=name in ("text", "aliases"))
    others = read_gold(value.get("aliases"), column, question, any_is_right=True)
    return replace(gold, aliases=(*gold.aliases, others.text, *others.aliases))


def _from_list(items: list[Any], column: str, question: str, any_is_right: bool) -> Gold:
    found = [read_gold(item, column, question) for item in items if not is_blank(item)]
    texts = list(dict.fromkeys(text for gold in found for text in gold.answers))
    if len(texts) <= 1:
        return found[0]
    any_is_right = any_is_right or all(isinstance(item, dict) for item in items)
    are_numbers = all(re.fullmatch(_NUMBER, text) for text in texts)
    differ = len({text.replace(",", "") for text in texts}) > 1
    are_from_question = all(re.search(rf"(?<!\w){re.escape(text)}(?!\w)", question) for text in texts)
    are_results = all(boxed(str(item)) for item in items) or all("=" in text for text in texts)
    has_parts = column.endswith("spans") or len(set(_PART.findall(question))) > 1
    may_be_parts = (are_numbers and differ) or are_from_question or are_results or has_parts
    # A list inside a list is an answer in several parts, so it is never taken for aliases.
    is_nested = any(isinstance(item, list) for item in items)
    if is_nested or (may_be_parts and not any_is_right):
        raise ValueError(
            f"{column!r} lists {str(texts)[:80]}; say whether any one is right (--column aliases={column}) "
            f"or all are needed, in order (--column answer_text={column})"
        )
    return Gold(texts[0], tuple(texts[1:]), remark="Several answers are listed, and any one is right")


def _result_in_parts(solution: str, question: str) -> Gold | None:
    """If the solution takes up the question's (a), (b) and so on in turn, and marks a result for each: them all."""
    labels = _PART.findall(question)
    if len(labels) < 2 or [each.strip("(") for each in _PART.findall(solution)] != [each.strip("(") for each in labels]:
        return None
    results = []
    for part in _PART.split(solution)[1:]:
        marked = [box.content.strip() for box in boxed(part)] or list(untagged(part) or ())[1:]
        if not marked:
            return None
        results.append(marked[0])  # A later box may sum up all the parts.
    labelled = ", ".join(f"{label} {result}" for label, result in zip(labels, results, strict=True))
    return Gold(", ".join(results), (labelled,), solution, "The question has parts, and each one's result is needed")


def _boxed_result(solution: str, question: str) -> Gold | None:
    """What the last box holds, with those that "and", "or" or a comma join to it."""
    boxes = [box for box in boxed(solution) if box.content.strip()]
    if not boxes:
        return None
    last = boxes[-1]
    working = solution if re.search(r"\w", solution[: last.start] + solution[last.end :]) else ""
    parts, joints = [last.content.strip()], set()
    if {box.content.strip() for box in boxes} == set(parts):
        return Gold(parts[0], working=working)
    for later, earlier in itertools.pairwise(reversed(boxes)):
        if not (gap := _BETWEEN_PARTS.fullmatch(solution[earlier.end : later.start])):
            break
        parts.insert(0, earlier.content.strip())
        joints.add(gap["word"])
    if len(parts) > 1 and ("or" not in joints or _ASKS_FOR_ALL.search(question)):
        return Gold(", ".join(parts), working=working, remark="The solution ends in several boxes, and all are needed")
    remark = "The solution's boxes differ, and the last is the gold answer"
    if len(parts) > 1:
        remark += ", or one offered beside it"
    return Gold(parts[-1], tuple(parts[:-1]), working, remark)


def _stated_result(solution: str, question: str) -> Gold | None:
    """What follows the last "The answer is", up to its reason or the end of its sentence, unless it is taken back."""
    *before, rest = _ANSWER_IS.split(solution)
    if not before or len(rest) > MAX_GOLD_CHARS:
        return None
    stated = _REASON.split(rest)[0]
    end = _END_OF_RESULT.search(_INSIDE_A_NAME.sub(lambda name: "_" * len(name[0]), stated))
    assert end
    text, remark = stated[: end.start()].strip(), ""
    if len(text) > MAX_STATED_CHARS or not text.strip("*!") or _SECOND_THOUGHT.search(rest):
        return None
    is_factorial = False
    if re.search(r"[\d)]!\Z|\b[a-z]!\Z", text):
        is_factorial = bool(re.search(r"factorial|\d!", question + "".join(before), re.I))
        remark = f"The closing '!' is read as {'a factorial' if is_factorial else 'an exclamation'}"
    if not is_factorial:
        text = text.rstrip("!")
    if text.startswith("*") or text.endswith("**"):
        text = text.strip("*")
    return Gold(text, working=solution, remark=remark)


def _parallel_lists(items: Any, column: str) -> tuple[list[Any], list[Any], list[Any]]:
    """The options in a list or an object, their labels, and their marks as right or wrong. Two may be empty."""
    if isinstance(items, list):
        if not all(isinstance(item, dict) for item in items):
            return items, [], []
        texts = [_first(item, "text", "value", "content", "option") or item for item in items]
        labels = [_first(item, "label", "key", "id") for item in items]
        marks = [_first(item, "correct", "is_correct") for item in items]
        return texts, labels, marks
    lists = {name.removesuffix("s"): each for name, each in items.items() if isinstance(each, list)}
    if listed := lists.get("text") or lists.get("choice"):
        return listed, lists.get("label", []), []
    names, values = list(items), list(items.values())
    are_scores = plain(column).endswith("scores")
    if _marks_one(values) and (are_scores or not _are_labels(names)):
        return names, [], values
    if are_scores:
        raise ValueError(f"{column!r} should score the right option 1 and the others 0")
    return values, names, []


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
