import csv
import datetime
import io
import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from support.cli import app
from support.data import tables
from support.data.reader import read_prompts
from support.errors import UserError

ROWS = [
    ("Bond's number; please, now?", "007"),
    ('Half of "one"\nis what?', "1/2"),
    ("Le symbole du sodium à l'écran ?", "NA"),
    ("Python 的空值?", "None"),
    ("1 - 1?", "0"),
    ("Write a poem.", ""),
]
WANTED = [(question, answer or None) for question, answer in ROWS]
RECORDS = [{"question": question, "answer": answer} for question, answer in ROWS]


def read(path, **mapping):
    return [(prompt.prompt, prompt.answer) for _, prompt in read_prompts(str(path), mapping).rows]


def delimited(rows, **style):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | style).writerows(rows)
    return text.getvalue()


def workbook(path, rows, formats=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell, shown_as in (formats or {}).items():
        book.active[cell].number_format = shown_as
    book.save(path)
    return path


CLEAN = [("question", "answer"), *ROWS]
SAVED = {
    "clean.csv": delimited(CLEAN),
    "excel.csv": "\ufeff" + delimited(CLEAN, delimiter=";").replace("\n", "\r\n"),
    "hint.csv": "sep=;\n" + delimited(CLEAN, delimiter=";"),
    "title.csv": delimited([["Quiz, week 3"], [], ["Questions"], (" QUESTION ", "Answer"), ["", ""], *ROWS, []]),
    "margins.CSV": delimited([("", *row, "") for row in CLEAN]),
    "tabs.tsv": delimited([("Instruction", "Solution"), *ROWS], delimiter="\t"),
    "lines.jsonl": "\ufeff" + "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS),
    "array.json": json.dumps(RECORDS, indent=2),
    "wrapped.json": json.dumps({"name": "quiz", "data": RECORDS}),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name):
    (tmp_path / name).write_text(SAVED[name], encoding="utf-8", newline="")
    assert read(tmp_path / name) == WANTED


def test_xlsx_parquet_and_the_hub(tmp_path, monkeypatch):
    pd.DataFrame(RECORDS).to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr("datasets.load_dataset", lambda *_, split: {"test[:6]": RECORDS}[split])
    sheet = workbook(tmp_path / "a.xlsx", [["Quiz"], [], *CLEAN])
    assert read(sheet) == read(tmp_path / "a.parquet") == read("hf:owner/name::test[:6]") == WANTED


def test_numbers_stay_as_typed(tmp_path):
    rows = [("question", "answer"), ("a", 7), ("b", 0.5), ("c", 0), ("d", 0.1 + 0.2)]
    assert [key for _, key in read(workbook(tmp_path / "a.xlsx", rows, {"B2": "000", "B3": "0%"}))] == [
        "007",
        "50%",
        "0",
        "0.3",
    ]
    (tmp_path / "a.json").write_text(
        '[{"prompt": "a", "answer": 1.50}, {"prompt": "b", "answer": 0}, {"prompt": "c", "answer": null}]'
    )
    assert [key for _, key in read(tmp_path / "a.json")] == ["1.50", "0", None]


def test_one_column_keeps_its_commas_and_columns_can_be_mapped(tmp_path):
    (tmp_path / "a.csv").write_text('prompt\nRed, green; or blue?\n"Two\nlines"\n')
    assert read(tmp_path / "a.csv") == [("Red, green; or blue?", None), ("Two\nlines", None)]
    (tmp_path / "b.csv").write_text("Frage;Lösung;Notiz\nWie viel?;3,5;x\n")
    mapping = ["--column", "prompt=frage", "--column", "answer=Lösung"]
    done = CliRunner().invoke(app, ["prompts", str(tmp_path / "b.csv"), *mapping])
    assert json.loads(done.stdout) == {"prompt": "Wie viel?", "answer": "3.5", "extra": {"Lösung": "3,5", "Notiz": "x"}}
    assert "Notiz" in done.stderr


@pytest.mark.parametrize("table", ["question\nWhy?", "question,notes\nWhy?,x"])
def test_a_title_that_looks_like_a_header(tmp_path, table):
    (tmp_path / "a.csv").write_text(f"Questions\n\n{table}")
    assert read(tmp_path / "a.csv") == [("Why?", None)]


def test_solutions_context_and_options(tmp_path):
    rows = [
        {"question": "Sum?", "answer": "2 + 2 = 4\n#### 4"},
        {"instruction": "Summarise.", "input": "A text.", "output": "Short."},
        {"question": "Which?", "A": "ice", "B": "steam", "answer": "steam"},
    ]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    worked, open_ended, choice = (prompt for _, prompt in read_prompts(str(tmp_path / "a.json")).rows)
    assert (worked.answer, worked.reference) == ("4", "2 + 2 = 4")
    assert (open_ended.prompt, open_ended.answer, open_ended.reference) == ("Summarise.\n\nA text.", None, "Short.")
    assert choice.question == "Which?\n(A) ice\n(B) steam"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "question,answer\nok,1".encode("utf-16-le"), "this is not UTF-8"),
        ("a.csv", b"question,answer\nOne, two,3", "row 2: there are more cells"),
        ("a.csv", b'question,answer\nok,1\n"open,2\nnext,3', "row 3: a quotation mark"),
        ("a.csv", b"question,prompt\na,b", "row 2: 'question' and 'prompt' could both"),
        ("a.csv", b"question,answer\n,5", "row 2: 'question' is empty"),
        ("a.csv", b"question,answer\na,1\na,2", "row 3: the same question has another answer in row 2"),
        ("a.csv", b"foo,bar\n1,2", "row 1: no column holds the prompts"),
        ("a.csv", b"question,answer\na," + b"word " * 60, "row 2: 'answer' is too long"),
        ("a.csv", b"question,answer\na,1\nTotal,1", "row 3: 'Total' heads"),
        ("a.csv", b"", "is empty"),
        ("a.csv", b"```csv\nquestion,answer\na,1\n```", "row 4: '```' is a code fence"),
        ("a.jsonl", b'{"prompt": "a"}\n{"prompt": }', "line 2: this is not valid JSON"),
        ("a.jsonl", b'{"prompt": "a", "choices": ["x", "y"], "answer": 1}', "line 1: the answer '1' is neither"),
        ("a.xlsx", b"not a workbook", "cannot be read"),
        ("a.parquet", b"nor this", "cannot be read"),
    ],
)
def test_what_is_unclear_names_the_file_the_row_and_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(tmp_path / name)


@pytest.mark.parametrize(("value", "cause"), [(datetime.date(2026, 1, 2), "date"), ("=1+1", "formula")])
def test_a_cell_that_excel_changed_is_refused(tmp_path, value, cause):
    with pytest.raises(UserError, match=f"row 2.*{cause}"):
        read(workbook(tmp_path / "a.xlsx", [("question", "answer"), ("Half?", value)]))


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(tables.MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match="over the limit"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_excels_encodings(tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes("question,answer\r\nA café’s £2 × 3?,£6\r\n".encode(encoding))
    assert read(tmp_path / "a.csv") == [("A café’s £2 × 3?", "£6")]
    assert any("Windows-1252" in note for note in read_prompts(str(tmp_path / "a.csv")).notes) == (encoding == "cp1252")


@given(text=st.text(st.characters(codec="utf-8")))
def test_utf8_is_never_taken_for_anything_else(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_text(json.dumps({"prompt": text}, ensure_ascii=False), encoding="utf-8")
    assert tables.read_json_rows(path) == [("line 1", {"prompt": text})]


@pytest.mark.parametrize(
    ("value", "shown_as", "keys"),
    [
        (0.125, "0.00", ("0.13", ["0.125"])),
        (1234.567, "[$€-407] #,##0.00;[Red]-#,##0.00", ("1234.57", ["1234.567"])),
        (0.1234, "0.0%", ("12.3%", ["12.34%"])),
        (2.5, "0.00", ("2.5", None)),
        (123456, "0.00E+00", ("123456", None)),
    ],
)
def test_a_rounded_cell_is_right_as_shown_and_as_stored(tmp_path, value, shown_as, keys):
    sheet = workbook(tmp_path / "a.xlsx", [("question", "answer"), ("a", value)], {"B2": shown_as})
    ((_, prompt),) = read_prompts(str(sheet)).rows
    assert (prompt.answer, prompt.aliases) == keys


def test_groups_in_a_file_keep_the_numbers_in_extra(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"prompt": "a", "answer": 1.50, "extra": {"nums": [3, 0.5, "007"]}}')
    assert tables.read_json_rows(tmp_path / "a.jsonl")[0][1] == {
        "prompt": "a",
        "answer": "1.50",
        "extra": {"nums": [3, 0.5, "007"]},
    }
