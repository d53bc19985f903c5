"""Understand a user's table as prompts."""

import json
import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from support.data.sources import hub_rows
from support.data.tables import Recognise, Row, Unreadable, read_table
from support.errors import UserError, explain, nearest
from support.records import Prompt
from support.reward.claims import boxed, chosen_label

# For each field, sets of names in order of preference. Two names from one set are ambiguous.
COLUMN_NAMES = {
    "prompt": ["prompt question instruction problem query prompts questions questiontext", "input task"],
    "context": ["context input passage"],
    "answer": ["answer answers answerkey finalanswer correctanswer expectedanswer groundtruth", "solution target"],
    "reference": ["reference response output completion referenceanswer", "solution rationale explanation"],
    "choices": ["choices options"],
    "criteria": ["criteria rubric"],
    "domain": ["domain", "category", "subject", "topic"],
    "difficulty": [],
}
MAX_KEY_CHARS = 200
MAX_HUB_ROWS = 1_000_000
_OPTION = re.compile("(?:option|choice)?([a-h])")


@dataclass(frozen=True)
class OwnPrompts:
    rows: list[tuple[str, Prompt]]
    unused_columns: list[str]


def _plain(name: Any) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", str(name)).casefold())


def read_prompts(name: str, mapping: Mapping[str, str] | None = None) -> OwnPrompts:
    """`name` is a file, or `hf:OWNER/NAME[:CONFIG[:SPLIT]]`. `mapping` names the column of a field."""
    mapping = mapping or {}
    for field in mapping.keys() - COLUMN_NAMES.keys():
        raise UserError(f"A prompt has no field {field!r}. Did you mean {nearest(field, COLUMN_NAMES)!r}?")
    rows = _from_hub(name) if name.startswith("hf:") else read_table(Path(name).expanduser(), _recogniser(mapping))
    rows = [(where, cells) for where, cells in rows if not all(map(_is_blank, cells.values()))]
    if not rows:
        raise UserError(f"{name} has no prompts.")
    prompts, unused, keys = [], dict[str, None](), dict[str, tuple[str, str | None]]()
    # JSON rows need not share their keys, so columns are assigned for each set of keys.
    assignments: dict[tuple[str, ...], dict[str, str]] = {}
    for where, cells in rows:
        try:
            if tuple(cells) not in assignments:
                assignments[tuple(cells)] = _assign(list(cells), mapping)
            columns = assignments[tuple(cells)]
            prompt = _prompt(cells, columns)
        except ValueError as error:
            raise UserError(
                f"{name}, {where}: {explain(error) if isinstance(error, ValidationError) else error}."
            ) from None
        first, key = keys.setdefault(prompt.question, (where, prompt.answer))
        if key != prompt.answer:
            raise UserError(f"{name}, {where}: the same question has another answer in {first}. Keep one.")
        unused |= {c: None for c, value in cells.items() if c not in columns.values() and not _is_blank(value)}
        prompts.append((where, prompt))
    for field, column in mapping.items():
        if not any(field in columns for columns in assignments.values()):
            raise UserError(f"{name} has no column {column!r}. Did you mean {nearest(column, rows[0][1])!r}?")
    return OwnPrompts(prompts, list(unused))


def _from_hub(name: str) -> list[Row]:
    hub_id, config, split = [*name.removeprefix("hf:").split(":", 2), "", ""][:3]
    rows: Any = hub_rows(hub_id, config or None, split or "train")
    if len(rows) > MAX_HUB_ROWS:
        raise UserError(
            f"{name} has over {MAX_HUB_ROWS:,} rows. Take a slice, as in hf:{hub_id}:{config}:train[:50000]."
        )
    return [(f"row {number}", row) for number, row in enumerate(rows, 1)]


def _recogniser(mapping: Mapping[str, str]) -> Recognise:
    names = {
        field: {_plain(mapping[field])} if field in mapping else set(" ".join(sets).split())
        for field, sets in COLUMN_NAMES.items()
    }

    def recognise(cells: list[Any]) -> int:
        # "question;answer" read as one cell must not pass for "questionanswer", nor "question," for "question".
        present = {_plain(cell) for cell in cells if len(cell) < 100 and not re.search(r"[,;|\t]", cell.strip(" "))}
        present |= {_plain(cell) for cell in cells if cell.strip() in mapping.values()}
        return sum(bool(present & each) for each in names.values()) if present & names["prompt"] else 0

    return recognise


def _assign(columns: list[str], mapping: Mapping[str, str]) -> dict[str, str]:
    """Field to column. Columns of options are given under their letters."""
    assigned = {field: column for field in mapping for column in columns if _plain(column) == _plain(mapping[field])}
    for field, sets in COLUMN_NAMES.items():
        for names in [] if field in mapping else sets:
            found = [
                column for column in columns if _plain(column) in names.split() and column not in assigned.values()
            ]
            if len(found) > 1:
                raise ValueError(
                    f"{found[0]!r} and {found[1]!r} could both be the {field}; "
                    f"choose one with prompt_columns (--column {field}=NAME)"
                )
            if found:
                assigned[field] = found[0]
                break
    if "prompt" not in assigned:
        raise ValueError(f"none of {columns} holds the prompt; map one with prompt_columns (--column prompt=NAME)")
    options = {m[1].upper(): c for c in columns if c not in assigned.values() and (m := _OPTION.fullmatch(_plain(c)))}
    return assigned | (options if {"A", "B"} <= set(options) else {})


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == [] or (isinstance(value, float) and math.isnan(value))


def _text(value: Any, column: str) -> str:
    if isinstance(value, Unreadable):
        raise ValueError(f"in {column!r}, {value}")
    if isinstance(value, list) and len(value) == 1:
        only = value[0]
        value = only["content"] if isinstance(only, dict) and "content" in only else only
    if _is_blank(value):
        return ""
    if isinstance(value, list | dict | bytes):
        raise ValueError(f"{column!r} should hold one piece of text")
    return unicodedata.normalize("NFC", str(value).replace("\r\n", "\n")).strip()


def _collection(value: Any, column: str) -> Any:
    """A list or mapping as it is; in a cell, JSON or one item a line."""
    if isinstance(value, list | dict):
        return value or None
    text = _text(value, column)
    if not text.startswith(("[", "{")):
        return [line.strip() for line in text.splitlines() if line.strip()] or None
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        raise ValueError(f"{column!r} should be JSON, with double quotes, or have one item a line") from None


def _prompt(cells: dict[str, Any], columns: dict[str, str]) -> Prompt:
    def text(field: str) -> str:
        return _text(cells[columns[field]], columns[field]) if field in columns else ""

    def collection(field: str) -> Any:
        return _collection(cells[columns[field]], columns[field]) if field in columns else None

    if not text("prompt"):
        raise ValueError(f"{columns['prompt']!r} is empty, and the row is not")
    if re.fullmatch(r"```\w*|[-=_*]{3,}", text("prompt")):
        raise ValueError(f"{text('prompt')!r} is a code fence or a rule, not a prompt; delete the row")
    key, solution = _split_solution(text("answer"))
    if len(key) > MAX_KEY_CHARS:
        raise ValueError(
            f"{columns['answer']!r} is too long to match exactly; if it is a model response, "
            f"map it with prompt_columns (--column reference={columns['answer']})"
        )
    options = {letter: text(letter) for letter in sorted(columns) if len(letter) == 1 and text(letter)}
    prompt = Prompt(
        prompt=f"{text('prompt')}\n\n{text('context')}".strip(),
        answer=key,
        choices=collection("choices") or options or None,
        reference=text("reference") or solution,
        criteria=collection("criteria"),
        domain=text("domain"),
        difficulty=text("difficulty") or None,  # type: ignore[arg-type]
    )
    if prompt.choices and len(prompt.choices) < 2:
        raise ValueError("there is only one option; put each on a line of its own")
    if prompt.choices and key and not chosen_label(key, prompt.choices):
        raise ValueError(
            f"the answer {key!r} is neither the label nor the text of one option ({', '.join(prompt.choices)})"
        )
    return prompt


def _split_solution(answer: str) -> tuple[str, str]:
    """A worked solution that marks its result, as GSM8K's and MATH's do, gives both a key and a reference."""
    working, marker, key = answer.rpartition("####")
    if marker and working.strip() and key.strip():
        return key.strip(), working.strip()
    boxes = boxed(answer)
    if len(boxes) == 1 and len(answer.split()) > len(boxes[0][2].split()) + 2:
        return boxes[0][2], answer
    return answer, ""
