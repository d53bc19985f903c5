"""Which of a table's columns holds each field of a prompt, and what its cells hold.

A column is found in one table of known shapes, unless the user maps it with `--column`.
"""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from pydantic import JsonValue

from support.errors import UserError, nearest


class Shape(NamedTuple):
    """Names that a field's column is known by, without case or punctuation, and where such a column counts."""

    field: str
    names: str
    place: Literal["top", "chat", "nested", "beside options", "beside q", "labelled text"] = "top"


CONTEXT_ABOVE = "body story article paragraph premise"
"""These hold the start of the problem, which the question only ends."""
_PROMPT = "prompt question instruction problem query prompts questions questiontext problemstatement"
_ANSWER = "answer answerkey finalanswer correctanswer expectedanswer groundtruth answernumber"
_ANSWERS = "answers goldanswer goldanswers goldenanswers groundtruthanswer gtanswer answertext answersspans"

# A field that the user has not mapped takes the first shape that fits. Columns that fit one shape must agree.
SHAPES = [
    Shape("prompt", _PROMPT),
    Shape("prompt", "messages conversations conversation"),
    Shape("prompt", "input task"),
    Shape("prompt", "inputs ctx goal sentence q"),
    Shape("context", "context input passage"),
    Shape("context", CONTEXT_ABOVE),
    Shape("choices", "choices options"),
    Shape("choices", "answerchoices answeroptions endings mc1targets targetscores"),
    Shape("answer", _ANSWER),
    Shape("answer", _ANSWERS),
    Shape("answer", "bestanswer"),
    Shape("answer", "solution target"),
    Shape("answer", "targets answerindex answeridx correctoption correctchoice correctindex"),
    Shape("aliases", "aliases answeraliases answers possibleanswers acceptedanswers acceptableanswers correctanswers"),
    Shape("reference", "reference response output completion referenceanswer"),
    Shape("reference", "solution rationale explanation"),
    *(Shape("reference", name) for name in ("generatedsolution", "reasoning")),
    Shape("criteria", "criteria rubric"),
    *(Shape("domain", name) for name in ("domain", "category", "subject", "topic")),
    Shape("prompt", "", "chat"),  # A conversation, under any name.
    Shape("prompt", _PROMPT, "nested"),
    Shape("choices", "choices options", "nested"),
    *(Shape("answer", name, "beside options") for name in ("correct", "label", "gold", "cop")),
    Shape("answer", "a", "beside q"),
    Shape("prompt", "text", "labelled text"),
    *(Shape("answer", name, "labelled text") for name in ("labeltext", "label")),
    *(Shape("answer", names, "nested") for names in ("groundtruth", _ANSWER, _ANSWERS)),
]
FIELDS = {shape.field for shape in SHAPES} | {"difficulty"}
KEY_READINGS = {
    "answer_index": "counts from 0",
    "answer_position": "counts from 1",
    "answer_text": "is an option's text",
}
"""Mapped in place of `answer`, they say how to read it. Without options, `answer_text` is the text as typed."""
PLACEHOLDER = re.compile(r"\{(\w[^{}]*)\}")
COUNTDOWN = (
    "Using the numbers {%s}, write an expression that equals {target}. "
    "Use each number exactly once, with +, -, *, / and brackets."
)
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant", "developer": "system"}
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMPY_SYNTAX = re.compile(
    rf"(?P<item>{_STRING}|[\d.\]}}])(?P<gap>\s+(?=[-\d'\"\[{{]))?|\barray(?=\()|,\s*dtype=[^)]+", re.S
)
_OPTION = re.compile(r"(?:option|choice|answer|op)?([a-j])|(?:option|choice|ending|sol)(\d)")
_GOLD_WORDS = re.compile(
    r"\b(?:answers?|ans|labels?|gold|golden|targets?|solutions?|truth|gt|correct|key|results?|expected|value"
    r"|antwort|lösung|ergebnis|réponse|respuesta|resposta|risposta|antwoord|ответ)\b"
    r"(?!.*\b(?:id|type|format|start|length|count|language|source)$)|^[ay]$|答案|解答|정답"
)


class Number(str):
    """A JSON number as it was written, so that an answer of 1.50 keeps its zero."""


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


def assign(row: Mapping[str, Any], mapping: Mapping[str, str]) -> Columns:
    """The columns of each field. A field mapped to "" has none. Raises ValueError if nothing gives the prompt."""
    cells = with_nested(row)
    mapping = {"answer" if field in KEY_READINGS else field: name for field, name in mapping.items()}
    fields = {field: [column] for field, name in mapping.items() if (column := find(name, cells))}

    def free(columns: Iterable[str]) -> list[str]:
        return [column for column in columns if not any(column in taken for taken in fields.values())]

    def options() -> dict[str, str]:
        return {} if "choices" in mapping else _option_columns(free(row))

    def fitting(shape: Shape) -> list[str]:
        match shape.place:
            case "chat":
                return [column for column, value in cells.items() if as_turns(value)]
            case "nested":
                among = [column for column in cells if column not in row and not column.startswith("extra.")]
            case "beside options":
                among = list(row) if options() or "choices" in fields else []
            case "beside q":
                is_q = [plain(column) for column in fields.get("prompt", [])] == ["q"]
                among = list(row) if is_q and not options() and "choices" not in fields else []
            case "labelled text":  # As classification sets have it. Alone, either name could mean much else.
                is_text = all(plain(column) == "text" for column in fields.get("prompt", []))
                among = list(row) if is_text and {"text", "label"} <= set(map(plain, row)) else []
            case "top":
                among = list(row)
        names = set(shape.names.split())
        return [column for column in free(among) if names & {plain(column), plain(column.rpartition(".")[2])}]

    for shape in SHAPES:
        if shape.field not in fields and shape.field not in mapping and (found := fitting(shape)):
            fields[shape.field] = found
    template = "" if "prompt" in fields else _template(cells, mapping.get("prompt", ""))
    return Columns(fields, options(), template)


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


def check_fields(mapping: Mapping[str, str]) -> None:
    """Raise UserError if the mapping names a field that a prompt lacks, or names the gold answer twice."""
    for field in mapping.keys() - {*FIELDS, *KEY_READINGS}:
        raise UserError(f"A prompt has no field {field!r}. Did you mean {nearest(field, FIELDS)!r}?")
    answers = sorted(mapping.keys() & {"answer", *KEY_READINGS})
    if len(answers) > 1:
        raise UserError(f"Map only one of {' and '.join(answers)}.")


def named_like_gold(columns: Iterable[str]) -> list[str]:
    """The columns with a name such as `gold_label` or `Antwort`. It is grounds to ask the user, never to read one."""

    def words(column: str) -> str:
        return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", column.rpartition(".")[2]).lower().strip()

    return [column for column in columns if _GOLD_WORDS.search(words(column))]


def find(name: str, columns: Mapping[str, Any]) -> str | None:
    """The column of that name, or else one that differs only in case and punctuation."""
    if name in columns:
        return name
    return next((column for column in columns if name and plain(column) == plain(name)), None)


def plain(name: Any) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", str(name)).casefold())


def with_nested(cells: Mapping[str, Any], prefix: str = "", depth: int = 4) -> dict[str, Any]:
    """The cells, and what their objects hold under dotted names such as `reward_model.ground_truth`."""
    found = {f"{prefix}{name}": value for name, value in cells.items()}
    for name, value in list(found.items()):
        inside = parsed(value) if isinstance(value, Untyped) else value
        if isinstance(inside, dict) and depth:
            found = found | with_nested(inside, f"{name}.", depth - 1)
    return found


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
        if not text:
            return None
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        number = _number(text)
        return as_json(parsed(unicodedata.normalize("NFC", text))) if number is None else number
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    # Half of a surrogate pair is valid in JSON, but cannot be stored.
    return str(value).encode(errors="replace").decode()


def _option_columns(columns: list[str]) -> dict[str, str]:
    """The columns such as A, B, C or option1, option2, by the letter of their option."""
    marks = {found[1] or found[2]: column for column in columns if (found := _OPTION.fullmatch(plain(column)))}
    letters = "".join(sorted(filter(str.isalpha, marks)))
    if letters.startswith("ab"):
        return {letter.upper(): marks[letter] for letter in letters}
    digits = sorted(filter(str.isdigit, marks))
    if len(digits) < 2:
        return {}
    return {chr(ord("A") + index): marks[digit] for index, digit in enumerate(digits)}


def _template(columns: Mapping[str, Any], mapped: str) -> str:
    for template in [mapped] if mapped else [COUNTDOWN % name for name in ("nums", "numbers")]:
        names = PLACEHOLDER.findall(template)
        if names and all(find(name, columns) for name in names):
            return template
    if mapped:
        lacking = f"there is no column {mapped!r} among {list(columns)}"
    else:
        lacking = f"none of {list(columns)} holds the prompt"
    raise ValueError(f"{lacking}; map one with prompt_columns (--column prompt=NAME)")


def _number(text: str) -> int | float | None:
    if not re.fullmatch(r"-?(?:0|[1-9][0-9]{0,999})(?:\.[0-9]+)?", text):
        return None
    if "." not in text:
        return int(text)
    return float(text) if Decimal(repr(float(text))) == Decimal(text) else None
