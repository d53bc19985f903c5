"""Which of a row's columns holds each field of a prompt, by their names."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from support.data.cells import Untyped, as_turns, is_blank, parsed
from support.errors import UserError, nearest

# For each field, sets of names in order of preference. Columns from one set must agree.
COLUMN_NAMES = {
    "prompt": [
        "prompt question instruction problem query prompts questions questiontext problemstatement",
        "messages conversations conversation",
        "input task",
        "inputs ctx goal sentence q",
    ],
    "context": ["context input passage", "body story article paragraph premise"],
    "choices": ["choices options", "answerchoices answeroptions endings mc1targets targetscores"],
    "answer": [
        "answer answerkey finalanswer correctanswer expectedanswer groundtruth answernumber",
        "answers goldanswer goldanswers goldenanswers groundtruthanswer gtanswer answertext answersspans",
        "bestanswer",
        "solution target",
        "targets answerindex answeridx correctoption correctchoice correctindex",
    ],
    "aliases": ["aliases answeraliases answers possibleanswers acceptedanswers acceptableanswers correctanswers"],
    "reference": [
        "reference response output completion referenceanswer",
        "solution rationale explanation",
        "generatedsolution",
    ],
    "criteria": ["criteria rubric"],
    "domain": ["domain", "category", "subject", "topic"],
    "difficulty": [],
}
KEY_READINGS = ("answer_index", "answer_position", "answer_text")
"""Mapped in place of `answer`, they say how to read it: an option counted from 0, from 1, or the text as typed."""
PLACEHOLDER = re.compile(r"\{(\w[^{}]*)\}")
COUNTDOWN = (
    "Using the numbers {%s}, write an expression that equals {target}. "
    "Use each number exactly once, with +, -, *, / and brackets."
)
_BEFORE_THE_PROMPT = COLUMN_NAMES["context"][1].split()
_KEY_OF_OPTIONS = ("correct", "label", "gold", "cop")
_OPTION = re.compile(r"(?:option|choice|answer|op)?([a-j])|(?:option|choice|ending|sol)(\d)")
_KEY_WORDS = re.compile(
    r"\b(?:answers?|ans|labels?|gold|golden|targets?|solutions?|truth|gt|correct|key|results?|expected|value"
    r"|antwort|lösung|ergebnis|réponse|respuesta|resposta|risposta|antwoord|ответ)\b"
    r"(?!.*\b(?:id|type|format|start|length|count|language|source)$)|^[ay]$|答案|解答|정답"
)


@dataclass(frozen=True)
class Columns:
    fields: dict[str, list[str]]
    """The columns that could hold each field. Where there are several, their values must agree."""
    options: dict[str, str]
    """The column of each option, by the option's label."""
    template: str
    """Makes the prompt from other columns, if none holds it."""

    def __getitem__(self, field: str) -> list[str]:
        return self.fields.get(field, [])


def plain(name: Any) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", str(name)).casefold())


def check_fields(mapping: Mapping[str, str]) -> None:
    """Raise UserError if the mapping names a field that a prompt lacks, or names the key twice."""
    for field in mapping.keys() - {*COLUMN_NAMES, *KEY_READINGS}:
        raise UserError(f"A prompt has no field {field!r}. Did you mean {nearest(field, COLUMN_NAMES)!r}?")
    if len(keys := sorted(mapping.keys() & {"answer", *KEY_READINGS})) > 1:
        raise UserError(f"Map only one of {' and '.join(keys)}.")


def with_nested(cells: Mapping[str, Any], prefix: str = "", depth: int = 4) -> dict[str, Any]:
    """The cells, and what their objects hold under dotted names such as `reward_model.ground_truth`."""
    found = {f"{prefix}{name}": value for name, value in cells.items()}
    for name, value in list(found.items()):
        inside = parsed(value) if isinstance(value, Untyped) else value
        if isinstance(inside, dict) and depth:
            found = found | with_nested(inside, f"{name}.", depth - 1)
    return found


def find(name: str, columns: Mapping[str, Any]) -> str | None:
    """The column of that name, or else one that differs only in case and punctuation."""
    return name if name in columns else next((each for each in columns if name and plain(each) == plain(name)), None)


def assign(cells: Mapping[str, Any], mapping: Mapping[str, str]) -> Columns:
    """The columns of each field. A field mapped to "" has none. Raises ValueError if nothing gives the prompt."""
    every = with_nested(cells)
    mapping = {"answer" if field in KEY_READINGS else field: name for field, name in mapping.items()}
    fields = {field: [column] for field, name in mapping.items() if (column := find(name, every))}
    nested = [column for column in every if column not in cells and not column.startswith("extra.")]

    def free(column: str) -> bool:
        return not any(column in taken for taken in fields.values())

    def take(field: str, among: list[str], sets: list[str]) -> None:
        for names in sets:
            found = [c for c in among if free(c) and {plain(c), plain(c.rpartition(".")[2])} & set(names.split())]
            if found and field not in fields and field not in mapping:
                fields[field] = found

    for field, sets in COLUMN_NAMES.items():
        take(field, list(cells), sets)
    if "prompt" not in fields.keys() | mapping.keys() and (chats := [c for c in every if as_turns(every[c])]):
        fields["prompt"] = chats
    for field in ("prompt", "choices"):
        take(field, nested, COLUMN_NAMES[field][:1])
    options = {} if "choices" in mapping else _options([column for column in cells if free(column)])
    if options or "choices" in fields:
        take("answer", list(cells), list(_KEY_OF_OPTIONS))
    elif [plain(column) for column in fields.get("prompt", [])] == ["q"]:
        take("answer", list(cells), ["a"])
    take("answer", nested, ["groundtruth", *COLUMN_NAMES["answer"][:2]])
    template = "" if "prompt" in fields else _template(every, mapping.get("prompt", ""))
    return Columns(fields, options, template)


def _options(columns: list[str]) -> dict[str, str]:
    marks = {found[1] or found[2]: column for column in columns if (found := _OPTION.fullmatch(plain(column)))}
    letters = "".join(sorted(filter(str.isalpha, marks)))
    if letters.startswith("ab"):
        return {letter.upper(): marks[letter] for letter in letters}
    digits = sorted(filter(str.isdigit, marks))
    return {chr(ord("A") + index): marks[digit] for index, digit in enumerate(digits)} if len(digits) > 1 else {}


def _template(columns: Mapping[str, Any], mapped: str) -> str:
    for template in [mapped] if mapped else [COUNTDOWN % name for name in ("nums", "numbers")]:
        names = PLACEHOLDER.findall(template)
        if names and all(find(name, columns) for name in names):
            return template
    lacking = (
        f"there is no column {mapped!r} among {list(columns)}"
        if mapped
        else f"none of {list(columns)} holds the prompt"
    )
    raise ValueError(f"{lacking}; map one with prompt_columns (--column prompt=NAME)")


def comes_first(context_column: str) -> bool:
    """Whether the column holds the start of the problem, which the question only ends."""
    return plain(context_column) in _BEFORE_THE_PROMPT


def named_like_a_key(columns: Mapping[str, Any]) -> list[str]:
    """The columns that hold a value under a name such as `gold_label` or `Antwort`."""
    return [
        column
        for column, value in columns.items()
        if not (is_blank(value) or column.startswith("extra."))
        and _KEY_WORDS.search(re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", column.rpartition(".")[2]).lower().strip())
    ]


def known_columns(header: list[str], mapping: Mapping[str, str]) -> int:
    """How many fields a header names; 0 if it gives no prompt."""
    # "question;answer" read as one cell must not pass for "questionanswer", nor "question," for "question".
    names = [
        cell.strip()
        for cell in header
        if cell.strip() in mapping.values() or (len(cell) < 100 and not re.search(r"[,;|\t]", cell.strip(" ")))
    ]
    # A mapped name may lie inside a column's cells, which a header does not show.
    names += [name for name in mapping.values() if "." in name and find(name.partition(".")[0], dict.fromkeys(names))]
    try:
        columns = assign(dict.fromkeys(filter(None, names)), mapping)
    except ValueError:
        return 0
    return len(columns.fields) + bool(columns.template)
