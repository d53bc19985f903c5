"""Read a user's file, a data set on the hub or a trainer's rows as prompts."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from support.data.columns import (
    KEY_READINGS,
    PLACEHOLDER,
    Columns,
    Untyped,
    as_collection,
    as_json,
    as_text,
    as_turns,
    assign,
    check_fields,
    comes_first,
    find,
    is_blank,
    known_columns,
    named_like_a_key,
    parsed,
    plain,
    with_nested,
)
from support.data.keys import (
    DIVIDED,
    EXCEL_ERROR,
    MAX_KEY_CHARS,
    Key,
    Options,
    decimal_mark,
    letters_for,
    marked_result,
    read_aliases,
    read_key,
    read_options,
    readings_of,
    typed_key,
    with_decimal_point,
    without_own_labels,
)
from support.data.sources import hub_rows
from support.data.tables import Row, Table, read_table
from support.errors import UserError, explain, nearest
from support.facts.claims import chosen_label
from support.records import Prompt

WORDS_OF_WORKING = 5
"""A text with this many words more than a key is a solution, not another key."""

_BARE_KEY = re.compile(r"[-$]?\d[\d,./]*%?|\(?[A-J]\)?|(?i:yes|no|true|false)\.?")
_PLACEHOLDER = re.compile(r"proof|not[ _]?found|tbd|todo", re.I)
_ASKS_FOR_PROOF = re.compile(r"\b(?:prove|show that|demonstrate that)\b", re.I)
_MEANINGS = dict(zip(KEY_READINGS, ("counts from 0", "counts from 1", "is an option's text"), strict=True))
_NO_KEY = "or say that there is none (--column answer=)"

MAX_HUB_ROWS = 1_000_000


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


@dataclass(frozen=True)
class OwnPrompts:
    rows: list[tuple[str, Prompt]]
    """Each prompt, after where it stands in the file."""
    unused_columns: list[str]
    """Those that went only to `extra`."""
    notes: list[str]
    """What the user should be told about the reading, a sentence or two each."""


class Reader:
    """Reads the rows of one data set, at once or in batches. `name` stands for it in errors.

    `mapping` gives the column of a field, in place of the names in COLUMN_NAMES; "" says that there is none.
    """

    def __init__(self, name: str, mapping: Mapping[str, str] | None = None) -> None:
        self._name, self._mapping = name, dict(mapping or {})
        check_fields(self._mapping)
        self._stated = next((reading for reading in KEY_READINGS if reading in self._mapping), None)
        self._key_is_mapped = bool(self._stated) or "answer" in self._mapping
        self._readings: dict[str, set[str]] = {}
        """For each column of keys to options, the readings that have fitted every row so far."""

    def read(self, rows: Iterable[Row], semicolons: bool = False) -> OwnPrompts:
        """A prompt for each row. Raises UserError, naming the row, the cause and the fix.

        `semicolons` says that they divided the cells, as they do where a comma is the decimal mark.
        """
        drafts = []
        # JSON rows need not share their keys, so columns are assigned for each set of keys.
        assigned: dict[tuple[str, ...], Columns] = {}
        for where, cells in rows:
            with self._blaming(where):
                names = tuple(with_nested(cells))
                if names not in assigned:
                    assigned[names] = assign(cells, self._mapping)
                drafts.append(read_row(where, cells, assigned[names], self._mapping))
        self._settle_solutions(drafts)
        self._settle_options([draft for draft in drafts if draft.options and draft.key.text])
        _relabel(drafts)
        if not self._stated:
            self._settle_decimals([d for d in drafts if d.key_is_untyped and not d.options], semicolons)
        if not self._key_is_mapped:
            self._refuse_lost_keys(drafts)
        if not self._stated:
            _drop_placeholders([draft for draft in drafts if not draft.options])
        _place_system_messages(drafts)
        prompts = []
        for draft in drafts:
            with self._blaming(draft.where):
                prompts.append((draft.where, draft.prompt()))
        unused = dict.fromkeys(c for draft in drafts for c in draft.unused if c in draft.others["extra"])
        return OwnPrompts(prompts, list(unused), self._notes(drafts))

    @contextmanager
    def _blaming(self, where: str) -> Iterator[None]:
        try:
            yield
        except RecursionError:
            raise self._refusal(where, "a value is nested too deeply") from None
        except ValueError as error:
            raise self._refusal(where, explain(error) if isinstance(error, ValidationError) else str(error)) from None

    def _refusal(self, where: str, cause: str) -> UserError:
        return UserError(f"{self._name}, {where}: {cause}.")

    def _settle_solutions(self, drafts: list[Draft]) -> None:
        """Where most rows are worked solutions, take each key from its solution, and no solution for a key."""
        if not self._key_is_mapped and "reference" not in self._mapping:
            marked = [(d, marked_result(d.reference or "", d.text)) for d in drafts if not d.key.text]
            # In open-ended data, the odd box or heading in a response is no key.
            if 2 * sum(key is None for _, key in marked) <= len(drafts):
                for draft, key in marked:
                    if key and len(key.text) <= MAX_KEY_CHARS:
                        draft.key, draft.key_column = key, draft.reference_column
                        draft.remarks.append(f"The key is the result marked in {draft.reference_column!r}")
        worked = 2 * sum(bool(draft.key.working) for draft in drafts) >= len(drafts)
        for draft in drafts:
            key, column = draft.key, draft.key_column
            too_long = len(key.text) > MAX_KEY_CHARS
            unmarked = not key.working and len(key.text.split()) > WORDS_OF_WORKING and not self._stated
            if worked and unmarked and not draft.options:
                draft.key, draft.reference = Key(), draft.reference or key.text
                draft.remarks.append(f"The solution in {column!r} marks no result")
            elif too_long and not key.working and not draft.options:
                raise self._refusal(
                    draft.where,
                    f"{column!r} is too long to match exactly; if it is a model response, "
                    f"map it with prompt_columns (--column reference={column})",
                )
            elif unmarked and plain(column) == "solution" and not self._key_is_mapped and not draft.options:
                raise self._refusal(
                    draft.where,
                    f"{column!r} reads like working, but marks no result; say whether it is the key "
                    f"(--column answer={column}) or a model response (--column reference={column})",
                )

    def _settle_options(self, drafts: list[Draft]) -> None:
        """Read each column of keys in the one way that fits all of its rows: as text, or counted from 0 or 1."""
        fitting = [readings_of(draft.key.text, draft.options) for draft in drafts]
        for draft, fits in zip(drafts, fitting, strict=True):
            if "label" in fits and not self._stated:
                continue
            left = self._readings.get(draft.key_column, {self._stated} if self._stated else set(KEY_READINGS))
            if not left & fits.keys():
                earlier = " if, as in other rows, it " + " or ".join(sorted(_MEANINGS[each] for each in left))
                raise self._refusal(
                    draft.where,
                    f"the answer {draft.key.text!r} is neither the label nor the text of one option "
                    f"({', '.join(draft.options)})" + (f", and cannot be read{earlier}" if fits else ""),
                )
            self._readings[draft.key_column] = left & fits.keys()
        for draft, fits in zip(drafts, fitting, strict=True):
            if "label" in fits and not self._stated:
                continue
            left = self._readings[draft.key_column]
            if "answer_index" in left and plain(draft.key_column).endswith(("index", "idx")):
                left = {"answer_index"}
            if len({fits[reading] for reading in left}) > 1:
                ways = (f"{fits[r]} if it {_MEANINGS[r]} (--column {r}={draft.key_column})" for r in sorted(left))
                what = "" if "answer_text" in fits else "neither a label nor an option's text, and as a number is "
                raise self._refusal(draft.where, f"the answer {draft.key.text!r} is {what}ambiguous: {', '.join(ways)}")
            if "answer_text" not in left:
                draft.key = replace(draft.key, text=fits[min(left)])
                draft.remarks.append(f"The key in {draft.key_column!r} {_MEANINGS[min(left)]}")
            others = {readings_of(alias, draft.options).get("answer_text") for alias in draft.key.aliases}
            if others - {fits[min(left)], None} and "aliases" not in self._mapping:
                raise self._refusal(draft.where, "several options are marked as right, and only one can be; keep one")

    def _settle_decimals(self, drafts: list[Draft], semicolons: bool) -> None:
        """Read 2,5 as 2.5 where the whole column agrees, and refuse a number that could be either."""
        marks = [(draft, decimal_mark(draft.key.text)) for draft in drafts]
        shown = {mark for _, mark in marks}
        # Beside decimal points, LaTeX or longer lists, 2,5 is a list of two.
        lists = any(re.search(r"\\|\d, ?-?\d+, ?-?\d|\d, -?\d", d.key.text) for d, mark in marks if not mark)
        if semicolons and "," in shown and "." not in shown and not lists:
            for draft, mark in marks:
                if mark:
                    draft.key = replace(draft.key, text=with_decimal_point(draft.key.text))
                    draft.remarks.append("A comma in the key is read as the decimal mark, and a point as thousands")
            return
        if lists or ("." in shown and not semicolons):
            return
        for draft, mark in marks:
            if mark == "," or (mark == "?" and semicolons and not shown & {".", ","}):
                raise self._refusal(
                    draft.where,
                    f"the answer {draft.key.text!r} is ambiguous, as a comma may be the decimal mark; write numbers "
                    f"as in 1250.5 and lists as in 2, 5, or keep it as it is (--column answer_text={draft.key_column})",
                )

    def _refuse_lost_keys(self, drafts: list[Draft]) -> None:
        keyless = [draft for draft in drafts if not draft.key.text]
        bare = [draft for draft in keyless if _BARE_KEY.fullmatch(draft.reference or "")]
        if 2 * len(bare) > len(keyless) and "reference" not in self._mapping:
            column = bare[0].reference_column
            raise self._refusal(
                bare[0].where,
                f"there is no key, but the response in {column!r} looks like one; "
                f"take it (--column answer={column}), {_NO_KEY}",
            )
        for draft in keyless:
            labels = [column for column, value in draft.unused.items() if str(value).strip() in draft.options]
            if suspects := named_like_a_key(draft.unused) or labels:
                raise self._refusal(
                    draft.where,
                    f"there is no key, but {suspects[0]!r} looks like one; "
                    f"take it (--column answer={suspects[0]}), {_NO_KEY}",
                )

    def _notes(self, drafts: list[Draft]) -> list[str]:
        places: dict[str, list[str]] = {}
        for draft in drafts:
            remarks = [*draft.remarks, draft.key.remark]
            if not draft.key.text and self._mapping.get("answer") != "":
                remarks.append("There is no key, so a judge or a `check` must score the answers")
            for remark in filter(None, remarks):
                places.setdefault(remark, []).append(draft.where)
        return [f"{remark} ({_some(rows, len(drafts))})." for remark, rows in places.items()]


def _relabel(drafts: list[Draft]) -> None:
    """Label options with letters where an answer of 3 could be the label of one and the text of another."""
    for draft in drafts:
        if letters := letters_for(draft.options):
            picked = (chosen_label(text, draft.options) for text in (draft.key.text, *draft.key.aliases))
            first, *others = (letters.get(label or "", "") for label in picked)
            draft.key = replace(draft.key, text=first, aliases=tuple(others))
            draft.options = {letters[label]: text for label, text in draft.options.items()}
            draft.remarks.append("The options' labels and texts are both numbers, so the labels become letters")


def _drop_placeholders(drafts: list[Draft]) -> None:
    """Take "proof" and "notfound" for no key, unless the word could be the answer to its question."""
    others = [draft.key.text for draft in drafts if draft.key.text and not _PLACEHOLDER.fullmatch(draft.key.text)]
    is_mathematics = 2 * sum(bool(re.search(r"[\d\\]", text)) for text in others) > len(others)
    for draft in drafts:
        if not _PLACEHOLDER.fullmatch(text := draft.key.text):
            continue
        is_a_type = text in draft.unused.values()
        if is_mathematics or is_a_type or text in ("notfound", "not_found") or _ASKS_FOR_PROOF.search(draft.text):
            draft.key = Key()
            draft.remarks.append(
                f"{text!r} is taken for a placeholder; keep it with --column answer_text={draft.key_column}"
            )
        else:
            draft.remarks.append(f"{text!r} is kept as the key, though it may be a placeholder")


def _place_system_messages(drafts: list[Draft]) -> None:
    """One message for every row is a setting. Messages that differ are part of their questions."""
    shared = len({draft.system for draft in drafts} - {""}) == 1
    for draft in drafts:
        if draft.system and shared:
            draft.remarks.append(
                f"The system message {draft.system[:80]!r} is left out, as the run has its own template"
            )
        elif draft.system:
            draft.text = f"{draft.system}\n\n{draft.text}"
            draft.remarks.append("The system messages differ, so each is put above its question")


def _some(places: list[str], total: int) -> str:
    if len(places) == total:
        return "every row"
    return ", ".join(places[:5]) + (f" and {len(places) - 5:,} more" if places[5:] else "")


def read_prompts(name: str, mapping: Mapping[str, str] | None = None) -> OwnPrompts:
    """Read a file, or `hf:OWNER/NAME[:CONFIG[:SPLIT]]`, as prompts. Raises UserError, naming any row at fault.

    `mapping` gives the column of a field, in place of the names in COLUMN_NAMES; "" says that there is none.
    """
    columns = {field: column or "" for field, column in (mapping or {}).items()}
    check_fields(columns)
    if name.startswith("hf:"):
        table = _from_hub(name)
    else:
        table = read_table(Path(name).expanduser(), lambda header: known_columns(header, columns))
    rows = [(where, cells) for where, cells in table.rows if not is_blank(cells)]
    if not rows:
        raise UserError(f"{name} has no prompts.")
    for column in filter(None, columns.values()):
        if not PLACEHOLDER.search(column) and not any(find(column, with_nested(cells)) for _, cells in rows):
            hint = nearest(column, with_nested(rows[0][1]))
            raise UserError(f"{name} has no column {column!r}. Did you mean {hint!r}?")
    found = Reader(name, columns).read(rows, table.semicolons)
    seen: dict[str, tuple[str, set[str | None]]] = {}
    for where, prompt in found.rows:
        keys = {prompt.answer, *(prompt.aliases or [])}
        first, earlier = seen.setdefault(prompt.question, (where, keys))
        if not keys & earlier:
            raise UserError(f"{name}, {where}: the same question has another answer in {first}. Keep one.")
    return OwnPrompts(found.rows, found.unused_columns, [*table.notes, *found.notes])


def _from_hub(name: str) -> Table:
    hub_id, config, split = [*name.removeprefix("hf:").split(":", 2), "", ""][:3]
    rows: Any = hub_rows(hub_id, config or None, split or "train")
    if len(rows) > MAX_HUB_ROWS:
        raise UserError(
            f"{name} has over {MAX_HUB_ROWS:,} rows. Take a slice, as in hf:{hub_id}:{config}:train[:50000]."
        )
    return Table([(f"row {number}", row) for number, row in enumerate(rows, 1)])
