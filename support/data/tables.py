"""Read a file or a data set on the hub into rows of cells, with every value as it was typed."""

import csv
import datetime
import io
import itertools
import json
import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Context, Decimal
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from support.data.columns import Number, Rounded, Unreadable, Untyped, as_json
from support.errors import UserError, explain

MAX_FILE_BYTES = 200 << 20
MAX_HUB_ROWS = 1_000_000
HEADER_WITHIN_ROWS = 30
WINDOWS = "windows-1252"
Model = TypeVar("Model", bound=BaseModel)

Row = tuple[str, dict[str, Any]]
"""Where a row stands, in words, and its cells by column name."""
Grid = list[tuple[int, list[Any]]]
Recognise = Callable[[list[Any]], int]
"""How many of a row's cells name known columns; 0 if none names the prompts."""


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    notes: tuple[str, ...] = ()
    semicolons: bool = False
    """Whether they divide the cells, as they do where a comma is the decimal mark."""


def read_table(name: str, recognise: Recognise) -> Table:
    """The rows of `hf:OWNER/NAME[:CONFIG[:SPLIT]]`, or of a file by its suffix. Raises UserError if it is malformed."""
    if name.startswith("hf:"):
        return _numbered(_from_hub(name))
    path = Path(name).expanduser()
    _check_size(path)
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            text, notes = _decode(path)
            grid, delimiter = _delimited(path, text, recognise)
            return Table(_under_header(path, grid, recognise), notes, delimiter == ";")
        case ".xlsx":
            return Table(_under_header(path, _sheet(path, recognise), recognise))
        case ".json" | ".jsonl" | ".ndjson":
            text, notes = _decode(path)
            return Table(_json_rows(path, text, recognise), notes)
        case ".parquet":
            return _numbered(_parquet(path))
    raise UserError(f"{path}: the name must end in .csv, .tsv, .xlsx, .json, .jsonl or .parquet.")


def read_json_rows(path: Path) -> list[Row]:
    """The rows of a JSON file. Numbers stay text, except in `extra`. Raises UserError if it is malformed."""
    _check_size(path)
    rows = _json_rows(path, _decode(path)[0], lambda _: 0)
    return [(where, row | {"extra": as_json(row["extra"])} if "extra" in row else row) for where, row in rows]


def read_records(path: Path, kind: type[Model]) -> list[Model]:
    """The rows of a JSON file, each as a `kind`. Raises UserError, naming any row that is not one."""
    records = []
    for where, row in read_json_rows(path):
        try:
            records.append(kind.model_validate(row))
        except ValidationError as error:
            raise UserError(f"{path}, {where}: {explain(error)}.") from None
    return records


def hub_rows(hub_id: str, config: str | None, split: str) -> Collection[dict[str, Any]]:
    """One split of a data set on the Hugging Face hub. Raises UserError if it cannot be loaded."""
    import datasets

    try:
        try:
            return datasets.load_dataset(hub_id, config, split=split)
        except RuntimeError as error:
            if "scripts are no longer supported" not in str(error):
                raise
            # For a data set that is published as a script, the hub keeps a Parquet copy on this branch.
            files = f"hf://datasets/{hub_id}@refs%2Fconvert%2Fparquet/{config or 'default'}/{split}/*.parquet"
            return datasets.load_dataset("parquet", data_files=files, split="train")
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(
            f"The data set {hub_id} ({split}) could not be loaded: {error} "
            "Check its name and the internet connection, or use local files."
        ) from None


def _from_hub(name: str) -> Iterable[dict[str, Any]]:
    hub_id, _, rest = name.removeprefix("hf:").partition(":")
    config, _, split = rest.partition(":")
    rows = hub_rows(hub_id, config or None, split or "train")
    if len(rows) > MAX_HUB_ROWS:
        example = f"hf:{hub_id}:{config}:train[:50000]"
        raise UserError(f"{name} has over {MAX_HUB_ROWS:,} rows. Take a slice, as in {example}.")
    return rows


def _parquet(path: Path) -> list[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        return pyarrow.parquet.read_table(path).to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from None


def _numbered(rows: Iterable[dict[str, Any]]) -> Table:
    return Table([(f"row {number}", row) for number, row in enumerate(rows, 1)])


def _check_size(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MB.")


def _decode(path: Path) -> tuple[str, tuple[str, ...]]:
    """A file's text, and a note if its encoding was assumed. Raises UserError if it is not text."""
    from bs4.dammit import UnicodeDammit

    if not path.stat().st_size:
        return "", ()
    # It tries a byte-order mark and then these, in order. Statistical detectors read a short file's £ as Ł.
    decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", WINDOWS])
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    advice = 'save it as UTF-8 ("CSV UTF-8" in Excel).'
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{path}, line {line}: this is not UTF-8 text, as it has a NUL character; {advice}")
    if decoded.contains_replacement_characters or not encoding.startswith(("utf-", WINDOWS)):
        raise UserError(f"{path}: this is not UTF-8, UTF-16 or Windows-1252 text; {advice}")
    note = f"The file is not UTF-8, and was read as Windows-1252. If its letters look wrong, {advice}"
    return re.sub("\r\n?", "\n", text), (note,) if encoding == WINDOWS else ()


def _json_rows(path: Path, text: str, recognise: Recognise) -> list[Row]:
    """The rows of JSON Lines, an array, or an object around one array."""
    found = list(_json_values(path, text))
    if len(found) == 1:
        whole = _unwrapped(found[0][1], recognise)
        if isinstance(whole, list):
            found = [(f"item {number}", item) for number, item in enumerate(whole, 1)]
    for where, value in found:
        if not isinstance(value, dict | str):
            raise UserError(f'{path}, {where}: expected an object such as {{"prompt": "..."}}.')
    return [(where, {"prompt": value} if isinstance(value, str) else value) for where, value in found]


def _json_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise UserError(f"{path}, line {line}: an object has the same key twice.")
        return dict(pairs)

    decoder = json.JSONDecoder(parse_float=Number, parse_int=Number, object_pairs_hook=distinct)
    start = end = 0
    line = 1
    while opening := re.compile(r"[^\s\ufeff]").search(text, end):
        line, start = line + text.count("\n", start, opening.start()), opening.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}).") from None
        except RecursionError:
            raise UserError(f"{path}, line {line}: the JSON is nested too deeply.") from None
        yield f"line {line}", value


def _unwrapped(whole: Any, recognise: Recognise) -> Any:
    """The rows inside an object such as {"data": [...]}. Any other value as it is."""
    if not isinstance(whole, dict) or whole.keys() & {"prompt", "question"}:
        return whole
    lists = [value for value in whole.values() if isinstance(value, list)]
    if len(lists) != 1 or not all(isinstance(item, dict) for item in lists[0]):
        return whole
    # A file of one row also holds one list, if the row has messages or options.
    inner = list(lists[0][0]) if lists[0] else []
    is_row = {"role", "from"} & set(inner) or (recognise(list(whole)) and not recognise(inner))
    return whole if is_row else lists[0]


def _delimited(path: Path, text: str, recognise: Recognise) -> tuple[Grid, str]:
    csv.field_size_limit(MAX_FILE_BYTES)

    def header(delimiter: str) -> tuple[int, int]:
        opening = csv.reader(io.StringIO(text[:100_000]), delimiter=delimiter, skipinitialspace=True)
        grid = _without_blanks(list(enumerate(opening)))
        known, index = _best_header(grid, recognise)
        return known, len(grid[index][1]) if grid else 0

    # NUL is never in the text. It comes first so that a file of one column keeps its commas.
    delimiter = max("\0,;\t|", key=header)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    grid: Grid = []
    try:
        grid.extend(enumerate(reader, 1))
    except csv.Error:
        raise UserError(
            f"{path}, row {len(grid) + 1}: a quotation mark is not closed, or text follows it. "
            'Put the whole cell in quotes, and double any quote inside it ("").'
        ) from None
    return _without_blanks(grid), delimiter


def _sheet(path: Path, recognise: Recognise) -> Grid:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
                raise UserError(f"{path} unpacks to more than the limit of {MAX_FILE_BYTES >> 20} MB.")
        values, formulas = (openpyxl.load_workbook(path, data_only=computed) for computed in (True, False))
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"{path} cannot be read as an Excel workbook: {error}") from None
    grids = {}
    for sheet in values.worksheets:
        typed = formulas[sheet.title]
        grid = [(row[0].row, [_cell(cell, typed[cell.coordinate]) for cell in row]) for row in sheet.iter_rows()]
        grids[sheet.title] = _without_blanks(grid)
    with_prompts = [title for title, grid in grids.items() if _best_header(grid, recognise)[0]]
    if len(with_prompts) > 1:
        raise UserError(f"{path} has prompts on several sheets ({', '.join(with_prompts)}). Put them on one.")
    return grids[with_prompts[0] if with_prompts else values.worksheets[0].title]


def _cell(cell: Any, formula: Any) -> str:
    value, shown_as = cell.value, cell.number_format
    if cell.data_type == "e" or (value is None and formula.data_type == "f" and cell.data_type == "n"):
        return Unreadable(
            "the cell holds a formula with an error or no stored value; save it from Excel, or type the value"
        )
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return Unreadable(
            "Excel stored the cell as a date or time, so what was typed is lost; "
            "format the column as Text and type it again, as in 9 June 1987, 3:45 pm or 1/2"
        )
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if "?/" in shown_as and value % 1:
            return Unreadable("Excel stored the fraction as a decimal; format the cell as Text and type it again")
        return _as_shown(value, shown_as)
    return "" if value is None else str(value).replace("_x000D_", "")


def _as_shown(value: float, number_format: str) -> str:
    """A number with the digits that its format shows, without a currency sign or thousands separators."""
    digits = re.sub(r'"[^"]*"|\[[^]]*]|[\\_*].', "", number_format).split(";")[0]
    unit = "%" if "%" in digits else ""
    stored = f"{value * 100 if unit else value:.15g}"
    shown = Decimal(stored)
    if fixed := re.fullmatch(r"[^0#]*[#,0]*0(?:\.([0#]+))?[^0#,E]*", digits):
        step = Decimal(1).scaleb(-len(fixed[1] or ""))
        shown = shown.quantize(step, ROUND_HALF_UP, Context(prec=400))
    if shown == Decimal(stored):
        return stored.zfill(len(digits) if re.fullmatch("0+", digits) else 0) + unit
    rounded = Rounded(f"{shown:f}{unit}")
    rounded.stored = stored + unit
    return rounded


def _without_blanks(grid: Grid) -> Grid:
    return [(number, cells) for number, cells in grid if any(cell.strip() for cell in cells)]


def _best_header(grid: Grid, recognise: Recognise) -> tuple[int, int]:
    """The number of known columns in the likeliest header, and its index."""
    merits = [(recognise(cells), sum(map(bool, cells))) for _, cells in grid[:HEADER_WITHIN_ROWS]] or [(0, 0)]
    index = merits.index(max(merits))
    # A title such as "Questions" can stand right above a lone header.
    if merits[index : index + 2] == [(1, 1), (1, 1)]:
        index += 1
    return merits[index][0], index


def _under_header(path: Path, grid: Grid, recognise: Recognise) -> list[Row]:
    known, index = _best_header(grid, recognise)
    if not grid:
        raise UserError(f"{path} is empty.")
    if not known:
        raise UserError(
            f"{path}, row {grid[0][0]}: no column holds the prompts. The first row reads {str(grid[0][1])[:200]}. "
            "Head one column `question`, or map it with prompt_columns (--column prompt=NAME)."
        )
    header = [cell.strip() for cell in grid[index][1]]
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UserError(f"{path}, row {grid[index][0]}: two columns are headed {repeated[0]!r}. Rename one.")
    width = max(position for position, name in enumerate(header, 1) if name)
    rows = []
    for number, cells in grid[index + 1 :]:
        if any(cell.strip() for cell in cells[width:]):
            raise UserError(
                f"{path}, row {number}: there are more cells than headed columns. "
                "Put a cell that holds the separator in quotes, or head the extra column."
            )
        if [cell.strip() for cell in cells] == header:  # Files joined end to end repeat their header.
            continue
        row = {}
        for position, (name, cell) in enumerate(itertools.zip_longest(header[:width], cells, fillvalue=""), 1):
            if name or cell.strip():
                row[name or f"column {position}"] = cell if isinstance(cell, Untyped) else Untyped(cell)
        rows.append((f"row {number}", row))
    return rows
