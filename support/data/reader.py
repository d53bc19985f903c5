"""Read a user's file, a data set on the hub or a trainer's rows as prompts.

Each row is first read alone. Then come the choices that only a whole column can make, such as whether an
option's number counts from 0 or from 1. A choice is noted for the user, and what stays ambiguous is refused.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from support.data.columns import (
    KEY_READINGS,
    PLACEHOLDER,
    Columns,
    assign,
    check_fields,
    find,
    is_blank,
    known_columns,
    named_like_gold,
    plain,
    with_nested,
)
from support.data.keys import (
    MAX_GOLD_CHARS,
    Gold,
    decimal_mark,
    marked_result,
    readings_of,
    untagged,
    with_decimal_point,
    with_letters,
)
from support.data.rows import WORDS_OF_WORKING, Draft, Unusable, read_row
from support.data.tables import Row, read_table
from support.errors import UserError, explain, nearest
from support.records import SINGLE_ROUTE, Prompt

MOST_LEFT_OUT = 1 / 3
"""If more of a file's rows are unusable, it is likelier that a column is misread."""
_IF_NONE = "if any answer may be right, say --column answer="
_BARE_ANSWER = re.compile(r"[-$]?\d[\d,./]*%?|\(?[A-J]\)?|(?i:yes|no|true|false)\.?")
_LATEX_OR_LIST = re.compile(r"\\|\d, ?-?\d+, ?-?\d|\d, -?\d")
_PLACEHOLDER_ANSWER = re.compile(r"proof|not[ _]?found|tbd|todo", re.I)
_ASKS_FOR_PROOF = re.compile(r"\b(?:prove|show that|demonstrate that)\b", re.I)


@dataclass(frozen=True)
class OwnPrompts:
    rows: list[tuple[str, Prompt]]
    """Each prompt, after where it stands in the file."""
    unused_columns: list[str] = field(default_factory=list)
    """Those that went only to `extra`."""
    notes: list[str] = field(default_factory=list)
    """What the user should be told about the reading, a sentence or two each."""


def read_prompts(name: str, mapping: Mapping[str, str] | None = None) -> OwnPrompts:
    """Read a file, or `hf:OWNER/NAME[:CONFIG[:SPLIT]]`, as prompts. Raises UserError, naming any row at fault.

    `mapping` gives the column of a field, in place of the known SHAPES; "" says that there is none.
    """
    columns = {field: column or "" for field, column in (mapping or {}).items()}
    reader = Reader(name, columns)
    table = read_table(name, lambda header: known_columns(header, columns))
    rows = [(where, cells) for where, cells in table.rows if not is_blank(cells)]
    if not rows:
        raise UserError(f"{name} has no prompts.")
    for column in filter(None, columns.values()):
        if not PLACEHOLDER.search(column) and not any(find(column, with_nested(cells)) for _, cells in rows):
            hint = nearest(column, with_nested(rows[0][1]))
            raise UserError(f"{name} has no column {column!r}. Did you mean {hint!r}?")

    found = reader.read(rows, table.semicolons, may_leave_out=int(MOST_LEFT_OUT * len(rows)))
    seen: dict[str, tuple[str, set[str | None]]] = {}
    for where, prompt in found.rows:
        answers = {prompt.answer, *(prompt.aliases or [])}
        first, earlier_answers = seen.setdefault(prompt.question, (where, answers))
        if not answers & earlier_answers:
            raise UserError(f"{name}, {where}: the same question has another answer in {first}. Keep one.")
    return replace(found, notes=[*table.notes, *found.notes])


class Reader:
    """Reads the rows of one data set, at once or in batches. `name` stands for it in errors.

    `mapping` is as in `read_prompts`.
    """

    def __init__(self, name: str, mapping: Mapping[str, str] | None = None) -> None:
        self._name = name
        self._mapping = dict(mapping or {})
        check_fields(self._mapping)
        self._stated_reading = self._mapping.keys() & KEY_READINGS.keys()
        """The one that the user has mapped, if any."""
        self._gold_is_mapped = bool(self._stated_reading) or "answer" in self._mapping
        self._readings: dict[str, set[str]] = {}
        """For each column that picks options, the readings that have fitted every row so far."""
        self._may_leave_out = 0
        self._left_out: dict[str, str] = {}
        """The cause, by row."""

    def read(self, rows: Iterable[Row], semicolons: bool = False, may_leave_out: int = 0) -> OwnPrompts:
        """A prompt for each row. Raises UserError, naming the row, the cause and the fix.

        `semicolons` says that they divided the cells, as they do where a comma is the decimal mark.
        `may_leave_out` is how many unusable rows get a note in place of a prompt.
        """
        self._may_leave_out, self._left_out = may_leave_out, {}
        drafts = []
        # JSON rows need not share their names, so columns are assigned for each set of names.
        assigned: dict[tuple[str, ...], Columns] = {}
        for where, cells in rows:
            with self._blaming(where):
                names = tuple(with_nested(cells))
                if names not in assigned:
                    assigned[names] = assign(cells, self._mapping)
                drafts.append(read_row(where, cells, assigned[names], self._mapping))

        if not self._gold_is_mapped and "reference" not in self._mapping:
            _take_results_from_references(drafts)
        self._settle_solutions(drafts)
        drafts = [draft for draft in drafts if draft.where not in self._left_out]
        with_options = [draft for draft in drafts if draft.options]
        without_options = [draft for draft in drafts if not draft.options]
        self._settle_options([draft for draft in with_options if draft.gold.text])
        _relabel(with_options)
        if not self._stated_reading:
            self._settle_decimals([draft for draft in without_options if draft.gold_is_untyped], semicolons)
        if not self._gold_is_mapped:
            self._refuse_lost_answers([draft for draft in drafts if not draft.gold.text])
        if not self._stated_reading:
            _drop_placeholders(without_options)
        _place_system_messages(drafts)

        prompts = []
        for draft in drafts:
            with self._blaming(draft.where):
                prompts.append((draft.where, draft.prompt()))
        unused = [column for draft in drafts for column in draft.unused if column in draft.others["extra"]]
        unused = [column for column in unused if column.lower() != SINGLE_ROUTE]
        return OwnPrompts(prompts, list(dict.fromkeys(unused)), self._notes(drafts))

    @contextmanager
    def _blaming(self, where: str) -> Iterator[None]:
        try:
            yield
        except RecursionError:
            raise self._refusal(where, "a value is nested too deeply") from None
        except Unusable as error:
            self._leave_out(where, str(error))
        except ValidationError as error:
            if error.errors()[0]["type"] != "string_too_long":
                raise self._refusal(where, explain(error)) from None
            self._leave_out(where, explain(error))
        except ValueError as error:
            raise self._refusal(where, str(error)) from None

    def _leave_out(self, where: str, cause: str) -> None:
        """Note an unusable row. One too many refuses the file, at the first of them."""
        self._left_out[where] = cause
        if len(self._left_out) > self._may_leave_out:
            first, cause = next(iter(self._left_out.items()))
            if self._may_leave_out:
                cause += ". Over a third of the rows are unusable, which is too many to leave out"
            raise self._refusal(first, cause) from None

    def _refusal(self, where: str, cause: str) -> UserError:
        return UserError(f"{self._name}, {where}: {cause}.")

    def _settle_solutions(self, drafts: list[Draft]) -> None:
        """Take no solution for a gold answer. Among others that mark their result it is a reference, else refused."""
        most_mark_a_result = 2 * sum(bool(draft.gold.working) for draft in drafts) >= len(drafts)
        for draft in drafts:
            gold, column = draft.gold, draft.gold_column
            if draft.options or gold.working:
                continue
            is_wordy = gold.words > WORDS_OF_WORKING and not self._stated_reading
            if is_wordy and most_mark_a_result:
                draft.gold = Gold()
                draft.reference = draft.reference or gold.text
                draft.remarks.append(f"The solution in {column!r} marks no result")
            elif len(gold.text) > MAX_GOLD_CHARS:
                self._leave_out(
                    draft.where,
                    f"{column!r} is too long to match exactly; if it is a model response, "
                    f"map it with prompt_columns (--column reference={column})",
                )
            elif is_wordy and plain(column) == "solution" and not self._gold_is_mapped:
                raise self._refusal(
                    draft.where,
                    f"{column!r} reads like working, but marks no result; say whether it is the gold answer "
                    f"(--column answer={column}) or a model response (--column reference={column})",
                )

    def _settle_options(self, drafts: list[Draft]) -> None:
        """Read each column of gold answers in the one way that fits all its rows: as text, or counted from 0 or 1."""
        unsettled = []
        for draft in drafts:
            picks = readings_of(draft.gold.text, draft.options)
            if "label" in picks and not self._stated_reading:
                continue
            possible = self._readings.get(draft.gold_column, self._stated_reading or set(KEY_READINGS))
            if not possible & picks.keys():
                labels = ", ".join(draft.options)
                cause = f"the answer {draft.gold.text!r} is neither the label nor the text of one option ({labels})"
                if picks:
                    meanings = " or ".join(sorted(KEY_READINGS[reading] for reading in possible))
                    cause += f", and cannot be read if, as in other rows, it {meanings}"
                raise self._refusal(draft.where, cause)
            self._readings[draft.gold_column] = possible & picks.keys()
            unsettled.append((draft, picks))
        for draft, picks in unsettled:
            self._pick_option(draft, picks)

    def _pick_option(self, draft: Draft, picks: dict[str, str]) -> None:
        """Turn a counted gold answer into its label. `picks` has the label that each reading would give."""
        column = draft.gold_column
        readings = sorted(self._readings[column])
        if "answer_index" in readings and plain(column).endswith(("index", "idx")):
            readings = ["answer_index"]
        if len({picks[reading] for reading in readings}) > 1:
            ways = ", ".join(f"{picks[way]} if it {KEY_READINGS[way]} (--column {way}={column})" for way in readings)
            what = "" if "answer_text" in picks else "neither a label nor an option's text, and as a number is "
            raise self._refusal(draft.where, f"the answer {draft.gold.text!r} is {what}ambiguous: {ways}")
        label = picks[readings[0]]
        if "answer_text" not in readings:
            draft.gold = replace(draft.gold, text=label)
            draft.remarks.append(f"The gold answer in {column!r} {KEY_READINGS[readings[0]]}")
        others = {readings_of(alias, draft.options).get("answer_text") for alias in draft.gold.aliases}
        if others - {label, None} and "aliases" not in self._mapping:
            raise self._refusal(draft.where, "several options are marked as right, and only one can be; keep one")

    def _settle_decimals(self, drafts: list[Draft], semicolons: bool) -> None:
        """Read 2,5 as 2.5 where the whole column agrees, and refuse a number that could be either."""
        marks = [(draft, decimal_mark(draft.gold.text)) for draft in drafts]
        shown = {mark for _, mark in marks} & {".", ","}
        # Beside decimal points, LaTeX or longer lists, 2,5 is a list of two.
        has_lists = any(_LATEX_OR_LIST.search(draft.gold.text) for draft, mark in marks if not mark)
        if has_lists or ("." in shown and not semicolons):
            return
        for draft, mark in marks:
            if mark and semicolons and shown == {","}:
                draft.gold = replace(draft.gold, text=with_decimal_point(draft.gold.text))
                draft.remarks.append("A comma in the gold answer is read as the decimal mark, and a point as thousands")
            elif mark == "," or (mark == "?" and semicolons and not shown):
                raise self._refusal(
                    draft.where,
                    f"the answer {draft.gold.text!r} is ambiguous, as a comma may be the decimal mark; "
                    "write numbers as in 1250.5 and lists as in 2, 5, "
                    f"or keep it as it is (--column answer_text={draft.gold_column})",
                )

    def _refuse_lost_answers(self, drafts: list[Draft]) -> None:
        """Of rows that have no gold answer, refuse one that seems to hold it in another column."""

        def refusal(draft: Draft, suspect: str, column: str) -> UserError:
            fix = f"take it (--column answer={column}), or say that there is none (--column answer=)"
            return self._refusal(draft.where, f"there is no gold answer, but {suspect} looks like one; {fix}")

        bare = [draft for draft in drafts if _BARE_ANSWER.fullmatch(draft.reference or "")]
        if 2 * len(bare) > len(drafts) and "reference" not in self._mapping:
            column = bare[0].reference_column
            raise refusal(bare[0], f"the response in {column!r}", column)
        for draft in drafts:
            with_a_label = [column for column, value in draft.unused.items() if str(value).strip() in draft.options]
            if suspects := named_like_gold(draft.unused) or with_a_label:
                raise refusal(draft, repr(suspects[0]), suspects[0])

    def _notes(self, drafts: list[Draft]) -> list[str]:
        """Each remark once, with the rows that it was made of."""
        places: dict[str, list[str]] = {}
        for draft in drafts:
            remarks = [*draft.remarks, draft.gold.remark]
            if not draft.gold.text and self._mapping.get("answer") != "":
                remarks.append("There is no gold answer, so a judge or a `check` must score the answers")
            for remark in filter(None, remarks):
                places.setdefault(remark, []).append(draft.where)
        for where, cause in self._left_out.items():
            places.setdefault(f"Left out, because {cause}", []).append(where)
        return [f"{remark} ({_some(rows, len(drafts))})." for remark, rows in places.items()]


def _take_results_from_references(drafts: list[Draft]) -> None:
    """Take a missing gold answer from the result that the reference marks, if half of the rows then have one."""

    def result_of(draft: Draft) -> Gold | None:
        # Every tagged reply has an answer block, so beside a blank gold answer it marks nothing.
        is_open_ended = draft.has_gold_column and untagged(draft.reference or "")
        return None if is_open_ended else marked_result(draft.reference or "", draft.text)

    results = [(draft, result_of(draft)) for draft in drafts if not draft.gold.text]
    # In open-ended data, the odd box or heading in a response is no answer.
    if 2 * sum(gold is None for _, gold in results) > len(drafts):
        return
    for draft, gold in results:
        if gold and len(gold.text) <= MAX_GOLD_CHARS:
            draft.gold, draft.gold_column = gold, draft.reference_column
            draft.remarks.append(f"The gold answer is the result marked in {draft.reference_column!r}; {_IF_NONE}")


def _relabel(drafts: list[Draft]) -> None:
    for draft in drafts:
        if lettered := with_letters(draft.options, draft.gold):
            draft.options, draft.gold = lettered
            draft.remarks.append("The options' labels and texts are both numbers, so the labels become letters")


def _drop_placeholders(drafts: list[Draft]) -> None:
    """Take "proof" and "notfound" for no gold answer, unless the word could be the answer to its question."""
    answers = [draft.gold.text for draft in drafts if draft.gold.text]
    real = [text for text in answers if not _PLACEHOLDER_ANSWER.fullmatch(text)]
    is_mathematics = 2 * sum(bool(re.search(r"[\d\\]", text)) for text in real) > len(real)
    for draft in drafts:
        text = draft.gold.text
        if not _PLACEHOLDER_ANSWER.fullmatch(text):
            continue
        is_a_type = text in draft.unused.values()
        if is_mathematics or is_a_type or text in ("notfound", "not_found") or _ASKS_FOR_PROOF.search(draft.text):
            draft.gold = Gold()
            remark = f"is taken for a placeholder; keep it with --column answer_text={draft.gold_column}"
        else:
            remark = "is kept as the gold answer, though it may be a placeholder"
        draft.remarks.append(f"{text!r} {remark}")


def _place_system_messages(drafts: list[Draft]) -> None:
    """One message for every row is a setting. Messages that differ are part of their questions."""
    drafts = [draft for draft in drafts if draft.system]
    is_shared = len({draft.system for draft in drafts}) == 1
    for draft in drafts:
        if is_shared:
            remark = f"The system message {draft.system[:80]!r} is left out, as the run has its own template"
        else:
            draft.text = f"{draft.system}\n\n{draft.text}"
            remark = "The system messages differ, so each is put above its question"
        draft.remarks.append(remark)


def _some(places: list[str], total: int) -> str:
    if len(places) == total:
        return "every row"
    return ", ".join(places[:5]) + (f" and {len(places) - 5:,} more" if places[5:] else "")
