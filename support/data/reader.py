"""Rows as prompts, with what only a whole column shows: how its keys count, and whether any were lost."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pydantic import ValidationError

from support.data.columns import KEY_READINGS, Columns, assign, check_fields, named_like_a_key, plain, with_nested
from support.data.keys import MAX_KEY_CHARS, Key, decimal_mark, marked_result, with_decimal_point
from support.data.options import letters_for, readings_of
from support.data.rows import WORDS_OF_WORKING, Draft, read_row
from support.data.tables import Row
from support.errors import UserError, explain
from support.facts.claims import chosen_label
from support.records import Prompt

_BARE_KEY = re.compile(r"[-$]?\d[\d,./]*%?|\(?[A-J]\)?|(?i:yes|no|true|false)\.?")
_PLACEHOLDER = re.compile(r"proof|not[ _]?found|tbd|todo", re.I)
_ASKS_FOR_PROOF = re.compile(r"\b(?:prove|show that|demonstrate that)\b", re.I)
_MEANINGS = dict(zip(KEY_READINGS, ("counts from 0", "counts from 1", "is an option's text"), strict=True))
_NO_KEY = "or say that there is none (--column answer=)"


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
