"""Read a user's file, or a data set on the hub, as prompts."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from support.data.cells import is_blank
from support.data.columns import PLACEHOLDER, check_fields, find, known_columns, with_nested
from support.data.reader import OwnPrompts, Reader
from support.data.sources import hub_rows
from support.data.tables import Table, read_table
from support.errors import UserError, nearest

MAX_HUB_ROWS = 1_000_000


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
