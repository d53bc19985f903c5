"""What a table's cells hold, and which of its columns holds each field of a prompt."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic import JsonValue

from support.errors import UserError, nearest

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant", "developer": "system"}
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMPY_SYNTAX = re.compile(
    rf"(?P<item>{_STRING}|[\d.\]}}])(?P<gap>\s+(?=[-\d'\"\[{{]))?|\barray(?=\()|,\s*dtype=[^)]+", re.S
)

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


class Number(str):
    """A JSON number as it was written, so that a key of 1.50 keeps its zero."""


class Untyped(str):
    """A cell of a CSV file or a sheet: its text may stand for a number, a list or an object."""


class Rounded(Untyped):
    """A number as a sheet shows it, with fewer digits than it stores."""

    stored: str


class Unreadable(Untyped):
    """A cell whose typed value is lost. It holds the reason, and is an error only if its column is used."""


class Turn(NamedTuple):
    role: str
    text: str


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, list | dict):
        return all(map(is_blank, value.values() if isinstance(value, dict) else value))
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: Any, column: str) -> str:
    """One piece of text, trimmed and in NFC. Raises ValueError for anything more."""
    if isinstance(value, Unreadable):
        raise ValueError(f"in {column!r}, {value}")
    if isinstance(value, list) and len(value) == 1:
        return as_text(value[0], column)
    if isinstance(value, dict) and "content" in value:
        return as_text(value["content"], column)
    if is_blank(value):
        return ""
    if isinstance(value, list | dict | bytes):
        inside = f"; name a part of it, as in {column}.{next(iter(value))}" if isinstance(value, dict) else ""
        raise ValueError(f"{column!r} should hold one piece of text{inside}")
    return unicodedata.normalize("NFC", str(value).replace("\r\n", "\n")).strip()


def parsed(value: Any) -> Any:
    """The list or object that a text spells as JSON, Python or NumPy would print it. Any other value as it is."""
    if not isinstance(value, str) or not re.match(r"\s*[\[{]", value):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        pass
    if re.search(r"\\[^'\"ntrxuU]", value.replace("\\\\", "")):  # LaTeX's backslashes, which Python would eat.
        return value
    # NumPy prints ['a' 'b'], which Python would read as ['ab'].
    source = _NUMPY_SYNTAX.sub(lambda found: (found["item"] or "") + ("," if found["gap"] else ""), value.strip())
    try:
        literal = ast.literal_eval(source)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return value
    return literal if isinstance(literal, list | dict) else value


def as_collection(value: Any, column: str) -> Any:
    """A list or an object, or None if blank. Text may spell one, or have one item a line."""
    value = parsed(value)
    if is_blank(value):
        return None
    if isinstance(value, list | dict):
        return value
    text = as_text(value, column)
    if re.match(r"""[\[{]\s*["'{]""", text):
        raise ValueError(f"{column!r} should be a JSON or Python list, or have one item a line")
    return [line.strip() for line in text.splitlines() if line.strip()]


def as_turns(value: Any) -> list[Turn] | None:
    """The turns of a conversation in OpenAI's or ShareGPT's form, or None if the value is not one."""
    messages = parsed(value)
    if not (isinstance(messages, list) and messages and all(isinstance(each, dict) for each in messages)):
        return None
    turns = []
    for message in messages:
        role = message.get("role") or message.get("from")
        names = [name for name in ("content", "value", "text", "parts") if name in message]
        if not isinstance(role, str) or not names:
            return None
        content = message[names[0]]
        parts = content if isinstance(content, list) else [content]
        if any(isinstance(part, dict) and part.get("text") is None for part in parts):
            raise ValueError("a message holds an image or another part that is not text; remove the row")
        texts = (as_text(part["text"] if isinstance(part, dict) else part, names[0]) for part in parts)
        role = unicodedata.normalize("NFKC", role).lower().strip(" .:")
        turns.append(Turn(_ROLES.get(role, role), "\n".join(texts)))
    return turns


def as_json(value: Any) -> JsonValue:
    """The value with its JSON type. An untyped cell becomes a number only if no digit is lost: 007 stays text."""
    if isinstance(value, Mapping):
        return {str(name): as_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(each) for each in value]
    if isinstance(value, Unreadable | bytes):
        return None
    if isinstance(value, Number | Decimal):
        number = _number(str(value))
        return as_json(float(value)) if number is None else number
    if isinstance(value, Untyped):
        text = (value.stored if isinstance(value, Rounded) else value).strip()
        if text.lower() in ("", "true", "false"):
            return text.lower() == "true" if text else None
        number = _number(text)
        return as_json(parsed(unicodedata.normalize("NFC", text))) if number is None else number
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    # Half of a surrogate pair is valid in JSON, but cannot be stored.
    return value if value is None or isinstance(value, int) else str(value).encode(errors="replace").decode()


def _number(text: str) -> int | float | None:
    if not re.fullmatch(r"-?(?:0|[1-9][0-9]{0,999})(?:\.[0-9]+)?", text):
        return None
    if "." not in text:
        return int(text)
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else None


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
