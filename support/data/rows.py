"""One row of a table as a prompt, as far as the row alone can tell."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from support.data.cells import Untyped, as_collection, as_json, as_text, as_turns, is_blank, parsed
from support.data.columns import PLACEHOLDER, Columns, comes_first, find, plain, with_nested
from support.data.keys import DIVIDED, EXCEL_ERROR, Key, read_aliases, read_key, typed_key
from support.data.options import Options, read_options, without_own_labels
from support.records import Prompt

WORDS_OF_WORKING = 5
"""A text with this many words more than a key is a solution, not another key."""


@dataclass
class Draft:
    """A row's fields. Its key may still depend on what the other rows show."""

    where: str
    text: str = ""
    system: str = ""
    key: Key = field(default_factory=Key)
    key_column: str = ""
    key_is_untyped: bool = False
    options: Options = field(default_factory=dict)
    reference: str = ""
    reference_column: str = ""
    others: dict[str, Any] = field(default_factory=dict)
    """The prompt's remaining fields."""
    unused: dict[str, Any] = field(default_factory=dict)
    """The columns that gave no field, nested ones too."""
    remarks: list[str] = field(default_factory=list)

    def prompt(self) -> Prompt:
        aliases = [alias for alias in dict.fromkeys(self.key.aliases) if alias and alias != self.key.text]
        return Prompt(
            prompt=self.text,
            answer=self.key.text,
            aliases=aliases or None,
            choices=self.options or None,
            reference=self.reference or self.key.working,
            **self.others,
        )


def read_row(where: str, cells: Mapping[str, Any], columns: Columns, mapping: Mapping[str, str]) -> Draft:
    """The row's fields, from the columns assigned to them. Raises ValueError, with the cause and the fix."""
    every, draft = with_nested(cells), Draft(where)

    def agreed(name: str, read: Callable[[Any, str], Any]) -> tuple[Any, str]:
        """The field's value and its column, or None and "" if it is blank."""
        found = [(read(every[column], column), column) for column in columns[name] if not is_blank(every[column])]
        for value, column in found[1:]:
            if value != found[0][0]:
                raise _rivals(name, found[0][1], column)
        return found[0] if found else (None, "")

    text, column = agreed("prompt", _question)
    if columns.template:
        text = PLACEHOLDER.sub(lambda name: _shown(every, name[1]), columns.template)
        draft.remarks += [] if "prompt" in mapping else ["No column holds a prompt, so Countdown's was written"]
    _require_prompt(text, (columns["prompt"] or ["prompt"])[0])
    draft.reference, draft.reference_column = agreed("reference", _reply)
    draft.text = _with_conversation(draft, text, every.get(column), column, "reference" not in mapping)
    context, column = agreed("context", _paragraphs)
    if context and not (len(context.split()) > WORDS_OF_WORKING and context in draft.text):
        draft.text = f"{context}\n\n{draft.text}" if comes_first(column) else f"{draft.text}\n\n{context}"

    draft.options, marked = agreed("choices", read_options)[0] or ({}, [])
    draft.options = draft.options or without_own_labels({k: as_text(every[c], c) for k, c in columns.options.items()})
    if len(draft.options) == 1:
        raise ValueError("there is only one option; put each on a line of its own")
    _read_keys(draft, every, columns, mapping)
    if marked and not draft.key.text and "answer" not in mapping:
        draft.key = Key(marked[0], tuple(marked[1:]))

    described = {
        c for name in ("prompt", "context", "choices", "criteria", "domain", "difficulty") for c in columns[name]
    }
    described = (described | set(columns.options.values())) - {draft.key_column}
    described |= {c for name in ("answer", "aliases", "reference") for c in columns[name] if plain(c) == name}
    extra = {name: as_json(value) for name, value in cells.items() if name not in described}
    given = extra.pop("extra") if isinstance(extra.get("extra", 0), dict | None) else None
    draft.others = {
        "criteria": agreed("criteria", as_collection)[0],
        "domain": agreed("domain", _domain)[0],
        "difficulty": agreed("difficulty", as_text)[0],
        "extra": extra | (given if isinstance(given, dict) else {}),
    }
    used = [*(c for taken in columns.fields.values() for c in taken), *columns.options.values(), "extra"]
    used += [find(name, every) or name for name in PLACEHOLDER.findall(columns.template)]
    draft.unused = {
        column: value
        for column, value in every.items()
        if not any(f"{column}.".startswith(f"{c}.") or c.startswith(f"{column}.") for c in used) and not is_blank(value)
    }
    return draft


def _rivals(name: str, first: str, second: str) -> ValueError:
    return ValueError(
        f"{first!r} and {second!r} could both be the {name}; choose one with prompt_columns (--column {name}=NAME)"
    )


def _require_prompt(text: str | None, column: str) -> None:
    if not text:
        raise ValueError(f"{column!r} is empty, and the row is not")
    if re.fullmatch(r"```\w*|[-=_*]{3,}", text):
        raise ValueError(f"{text!r} is a code fence or a rule, not a prompt; delete the row")
    if re.fullmatch(r"(?:grand |sub)?totals?:?", text, re.I):
        raise ValueError(f"{text!r} heads a sheet's totals, and is not a prompt; delete the row")
    if EXCEL_ERROR.fullmatch(text):
        raise ValueError(
            f"{text!r} is an error from a formula, not a prompt; format the cell as Text and type it again"
        )


def _shown(cells: Mapping[str, Any], name: str) -> str:
    column = find(name, cells) or name
    value = as_json(cells[column])
    if value is None or value == "":
        raise ValueError(f"{column!r} is empty, and the prompt needs it")
    return str(value) if isinstance(value, list) else as_text(cells[column], column)


def _question(value: Any, column: str) -> str:
    if turns := as_turns(value):
        asked = [turn.text for turn in turns if turn.role == "user"]
        if not asked:
            raise ValueError(f"{column!r} has no message from the user")
        return asked[-1]
    inside = parsed(value) if isinstance(value, Untyped) else value
    if isinstance(inside, dict):
        value = inside.get("stem") or inside.get("text") or inside.get("question") or value
    return as_text(value, column)


def _with_conversation(draft: Draft, text: str, value: Any, column: str, take_reply: bool) -> str:
    """The question after any earlier turns. The system message and the reply go to `draft`."""
    turns = as_turns(value) or []
    draft.system = "\n\n".join(turn.text for turn in turns if turn.role == "system")
    turns = [turn for turn in turns if turn.role != "system"]
    last = max((index for index, turn in enumerate(turns) if turn.role == "user"), default=0)
    replies = [turn.text for turn in turns[last:] if turn.role == "assistant"]
    # A turn that ends in an opening tag is the start of a reply, for the model to finish.
    if take_reply and replies and not draft.reference and not re.search(r"<\w+>\Z", replies[-1]):
        draft.reference, draft.reference_column = replies[-1], column
    if not last:
        return text
    draft.remarks.append("The conversation's earlier turns are written into the prompt")
    return "\n\n".join(f"{turn.role.capitalize()}: {turn.text}" for turn in turns[: last + 1])


def _paragraphs(value: Any, column: str) -> str:
    return "\n".join(as_text(each, column) for each in (value if isinstance(value, list) else [value])).strip()


def _domain(value: Any, column: str) -> str:
    return as_text(value[0] if isinstance(value, list) else value, column)


def _reply(value: Any, column: str) -> str:
    turns = as_turns(value)
    return turns[-1].text if turns else _paragraphs(value, column)


def _read_keys(draft: Draft, cells: Mapping[str, Any], columns: Columns, mapping: Mapping[str, str]) -> None:
    def read(column: str) -> Key:
        value = cells[column]
        if "answer_text" in mapping:
            return typed_key(value, column)
        if plain(column) == "solution" and isinstance(value, list) and any(" " in str(step) for step in value):
            value = _reply(value, column)
        return read_key(value, column, draft.text, any_is_right=column in columns["aliases"])

    keys = {column: key for column in columns["answer"] if (key := read(column)).text}
    if keys:
        draft.key_column = min(keys, key=lambda column: (len(keys[column].text.split()), bool(keys[column].working)))
        draft.key = keys[draft.key_column]
        draft.key_is_untyped = isinstance(cells[draft.key_column], Untyped)
    for column, key in keys.items():
        if len(key.text.split()) >= len(draft.key.text.split()) + WORDS_OF_WORKING:
            draft.reference = draft.reference or key.text
        elif key.text.replace(",", "") != draft.key.text.replace(",", ""):
            raise _rivals("answer", draft.key_column, column)
        else:
            draft.reference = draft.reference or key.working
    for column in [] if mapping.get("answer") == "" else columns["aliases"]:
        key = read_aliases(cells[column], column, draft.text, draft.key.text, "aliases" in mapping)
        draft.remarks += [key.remark] if key.remark == DIVIDED else []
        first, *others = [text for text in (draft.key.text, *draft.key.aliases, key.text, *key.aliases) if text] or [""]
        draft.key = replace(draft.key, text=first, aliases=tuple(others))
