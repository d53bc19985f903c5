"""A cell's value as text, as a list or object, as a conversation, or as JSON."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic import JsonValue

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant", "developer": "system"}
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMPY_SYNTAX = re.compile(
    rf"(?P<item>{_STRING}|[\d.\]}}])(?P<gap>\s+(?=[-\d'\"\[{{]))?|\barray(?=\()|,\s*dtype=[^)]+", re.S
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
