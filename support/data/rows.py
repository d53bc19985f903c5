"""Read one row into a draft of a prompt. What depends on the other rows is left to the reader."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from support.data.columns import (
    CONTEXT_ABOVE,
    PLACEHOLDER,
    Columns,
    Untyped,
    as_collection,
    as_json,
    as_text,
    as_turns,
    find,
    is_blank,
    parsed,
    plain,
    with_nested,
)
from support.data.keys import (
    DIVIDED,
    EXCEL_ERROR,
    Gold,
    Options,
    read_aliases,
    read_gold,
    read_options,
    typed_gold,
    untagged,
    without_own_labels,
)
from support.records import Prompt

WORDS_OF_WORKING = 5
"""A text with this many words more than a gold answer is a solution, not a second answer."""

_NOT_PROMPTS = {
    r"```\w*|[-=_*]{3,}": "is a code fence or a rule, not a prompt; delete the row",
    r"(?i)(?:grand |sub)?totals?:?": "heads a sheet's totals, and is not a prompt; delete the row",
    EXCEL_ERROR: "is an error from a formula, not a prompt; format the cell as Text and type it again",
}


class Unusable(ValueError):
    """A row that is blank or too long where it matters. Nothing is ambiguous, so a file can do without it."""


@dataclass
class Draft:
    """A row's fields. Its gold answer may still depend on what the other rows show."""

    where: str
    text: str = ""
    system: str = ""
    gold: Gold = field(default_factory=Gold)
    gold_column: str = ""
    gold_is_untyped: bool = False
    has_gold_column: bool = False
    options: Options = field(default_factory=dict)
    reference: str = ""
    reference_column: str = ""
    others: dict[str, Any] = field(default_factory=dict)
    """The prompt's remaining fields."""
    unused: dict[str, Any] = field(default_factory=dict)
    """The columns that gave no field, nested ones too."""
    remarks: list[str] = field(default_factory=list)

    def prompt(self) -> Prompt:
        aliases = [alias for alias in dict.fromkeys(self.gold.aliases) if alias and alias != self.gold.text]
        reference = self.reference or self.gold.working
        if self.gold.text and (blocks := untagged(reference or "")):
            reference = blocks[0]
        return Prompt(
            prompt=self.text,
            answer=self.gold.text,
            aliases=aliases or None,
            choices=self.options or None,
            reference=reference,
            **self.others,
        )


def read_row(where: str, row: Mapping[str, Any], columns: Columns, mapping: Mapping[str, str]) -> Draft:
    """The row's fields, from the columns assigned to them. Raises ValueError, with the cause and the fix."""
    cells = with_nested(row)
    draft = Draft(where)
    _read_question(draft, cells, columns, mapping)

    draft.options, marked = _agreed(cells, columns, "choices", read_options)[0] or ({}, [])
    if not draft.options:
        by_label = {label: as_text(cells[column], column) for label, column in columns.options.items()}
        draft.options = without_own_labels(by_label)
    if len(draft.options) == 1:
        raise ValueError("there is only one option; put each on a line of its own")

    _read_answer(draft, cells, columns, mapping)
    if mapping.get("answer") != "":
        _add_aliases(draft, cells, columns, mapping)
    if marked and not draft.gold.text and "answer" not in mapping:
        draft.gold = Gold(marked[0], tuple(marked[1:]))

    for name, read in (("criteria", as_collection), ("domain", _domain), ("difficulty", as_text)):
        draft.others[name], _ = _agreed(cells, columns, name, read)
    draft.others["extra"] = _extra(row, columns, draft.gold_column)
    draft.unused = _unused(cells, columns)
    return draft


def _agreed(cells: Mapping[str, Any], columns: Columns, name: str, read: Callable[[Any, str], Any]) -> tuple[Any, str]:
    """A field's value and its column, or None and "" if it is blank. Raises ValueError if two columns differ."""
    found = [(read(cells[column], column), column) for column in columns[name] if not is_blank(cells[column])]
    for value, column in found[1:]:
        if value != found[0][0]:
            raise _rivals(name, found[0][1], column)
    return found[0] if found else (None, "")


def _rivals(name: str, first: str, second: str) -> ValueError:
    return ValueError(
        f"{first!r} and {second!r} could both be the {name}; choose one with prompt_columns (--column {name}=NAME)"
    )


def _read_question(draft: Draft, cells: Mapping[str, Any], columns: Columns, mapping: Mapping[str, str]) -> None:
    """Fill in the prompt's text, with its conversation and context, and the reference."""
    draft.text, column = _agreed(cells, columns, "prompt", _question)
    if columns.template:
        draft.text = PLACEHOLDER.sub(lambda name: _shown(cells, name[1]), columns.template)
        if "prompt" not in mapping:
            draft.remarks.append("No column holds a prompt, so Countdown's was written")
    if not draft.text:
        raise Unusable(f"{(columns['prompt'] or ['prompt'])[0]!r} is empty, and the row is not")
    for pattern, cause in _NOT_PROMPTS.items():
        if re.fullmatch(pattern, draft.text):
            raise ValueError(f"{draft.text!r} {cause}")

    draft.reference, draft.reference_column = _agreed(cells, columns, "reference", _reply)
    _add_conversation(draft, cells.get(column), column, take_reply="reference" not in mapping)

    context, column = _agreed(cells, columns, "context", _paragraphs)
    if not context or (len(context.split()) > WORDS_OF_WORKING and context in draft.text):
        return
    if plain(column) in CONTEXT_ABOVE.split():
        draft.text = f"{context}\n\n{draft.text}"
    else:
        draft.text = f"{draft.text}\n\n{context}"


def _add_conversation(draft: Draft, value: Any, column: str, take_reply: bool) -> None:
    """If the cell is a conversation, take its system message, its earlier turns and its reply."""
    turns = as_turns(value) or []
    draft.system = "\n\n".join(turn.text for turn in turns if turn.role == "system")
    turns = [turn for turn in turns if turn.role != "system"]
    last = max((index for index, turn in enumerate(turns) if turn.role == "user"), default=0)
    replies = [turn.text for turn in turns[last:] if turn.role == "assistant"]
    # A turn that ends in an opening tag is the start of a reply, for the model to finish.
    if take_reply and replies and not draft.reference and not re.search(r"<\w+>\Z", replies[-1]):
        draft.reference, draft.reference_column = replies[-1], column
    if last:
        draft.text = "\n\n".join(f"{turn.role.capitalize()}: {turn.text}" for turn in turns[: last + 1])
        draft.remarks.append("The conversation's earlier turns are written into the prompt")


def _read_answer(draft: Draft, cells: Mapping[str, Any], columns: Columns, mapping: Mapping[str, str]) -> None:
    """Take the shortest answer for the gold one. Any other column must agree with it, or be its solution."""

    def read(column: str) -> Gold:
        value = cells[column]
        if "answer_text" in mapping:
            return typed_gold(value, column)
        if plain(column) == "solution" and isinstance(value, list) and any(" " in str(step) for step in value):
            value = _reply(value, column)
        return read_gold(value, column, draft.text, any_is_right=column in columns["aliases"])

    draft.has_gold_column = bool(columns["answer"])
    found = {column: gold for column in columns["answer"] if (gold := read(column)).text}
    if not found:
        return
    draft.gold_column = min(found, key=lambda column: (found[column].words, bool(found[column].working)))
    draft.gold = found[draft.gold_column]
    draft.gold_is_untyped = isinstance(cells[draft.gold_column], Untyped)
    for column, gold in found.items():
        is_solution = gold.words >= draft.gold.words + WORDS_OF_WORKING
        if not is_solution and gold.text.replace(",", "") != draft.gold.text.replace(",", ""):
            raise _rivals("answer", draft.gold_column, column)
        if not draft.reference:
            draft.reference = gold.text if is_solution else gold.working


def _add_aliases(draft: Draft, cells: Mapping[str, Any], columns: Columns, mapping: Mapping[str, str]) -> None:
    for column in columns["aliases"]:
        more = read_aliases(cells[column], column, draft.text, draft.gold.text, "aliases" in mapping)
        if more.remark == DIVIDED:
            draft.remarks.append(DIVIDED)
        if answers := draft.gold.answers + more.answers:
            draft.gold = replace(draft.gold, text=answers[0], aliases=answers[1:])


def _extra(row: Mapping[str, Any], columns: Columns, gold_column: str) -> dict[str, Any]:
    """The columns that a `check` cannot find under a field's name. So a gold answer headed `target` is among them."""
    stored = set(columns.options.values())
    for name in ("prompt", "context", "choices", "criteria", "domain", "difficulty"):
        stored.update(columns[name])
    stored.discard(gold_column)
    for name in ("answer", "aliases", "reference"):
        stored.update(column for column in columns[name] if plain(column) == name)
    extra: dict[str, Any] = {column: as_json(value) for column, value in row.items() if column not in stored}
    # What the `prompts` command prints has an `extra` of its own, and must read back the same.
    if isinstance(extra.get("extra"), dict | None):
        extra |= extra.pop("extra", None) or {}
    return extra


def _unused(cells: Mapping[str, Any], columns: Columns) -> dict[str, Any]:
    """The cells with a value that no field was read from, nor from an object around or inside them."""
    used = ["extra", *columns.options.values()]
    used += [column for assigned in columns.fields.values() for column in assigned]
    used += [find(name, cells) or name for name in PLACEHOLDER.findall(columns.template)]

    def is_used(column: str) -> bool:
        return any(f"{column}.".startswith(f"{each}.") or each.startswith(f"{column}.") for each in used)

    return {column: value for column, value in cells.items() if not is_used(column) and not is_blank(value)}


def _shown(cells: Mapping[str, Any], name: str) -> str:
    """A cell as a template writes it into the prompt."""
    column = find(name, cells) or name
    value = as_json(cells[column])
    if value is None or value == "":
        raise Unusable(f"{column!r} is empty, and the prompt needs it")
    return str(value) if isinstance(value, list) else as_text(cells[column], column)


def _question(value: Any, column: str) -> str:
    if turns := as_turns(value):
        asked = [turn.text for turn in turns if turn.role == "user"]
        if not asked:
            raise Unusable(f"{column!r} has no message from the user")
        return asked[-1]
    inside = parsed(value) if isinstance(value, Untyped) else value
    if isinstance(inside, dict):
        value = inside.get("stem") or inside.get("text") or inside.get("question") or value
    return as_text(value, column)


def _reply(value: Any, column: str) -> str:
    turns = as_turns(value)
    return turns[-1].text if turns else _paragraphs(value, column)


def _paragraphs(value: Any, column: str) -> str:
    parts = value if isinstance(value, list) else [value]
    return "\n".join(as_text(part, column) for part in parts).strip()


def _domain(value: Any, column: str) -> str:
    return as_text(value[0] if isinstance(value, list) else value, column)
