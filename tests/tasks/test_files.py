import csv
import datetime
import json
import re
import zipfile
from pathlib import Path

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scripted
from tiny import INPUTS

from zseval.errors import InputError
from zseval.tasks.files import binary_files, items

with (INPUTS / "clean.csv").open(encoding="utf-8") as _file:
    HEADER, *ROWS = csv.reader(_file)
SIX = [(row[0], tuple(row[1:4]), gold) for row, gold in zip(ROWS, [1, 0, 2, 0, 1, 2], strict=True)]


def load(source, **options):
    (benchmark,) = scripted.benchmarks(source, **options)
    return [item for _, item in benchmark.items]


def read(source, **options):
    return [(item.question, item.options, item.gold) for item in load(source, **options)]


def written(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def workbook(*sheets):
    book = openpyxl.Workbook(write_only=True)
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"sheet{number}")
        for row in rows:
            sheet.append([cell(sheet) if callable(cell) else cell for cell in row])
    book.save("book.xlsx")
    return "book.xlsx"


@pytest.mark.parametrize(
    "name",
    [
        "clean.csv",
        "clean.jsonl",
        "windows.csv",
        "excel-europe.csv",
        "answer-as-text.tsv",
        "from-one.jsonl",
        "hub-export.parquet",
        "workbook.xlsx",
    ],
)
def test_the_same_six_items(name, caplog):
    assert read(INPUTS / name) == SIX
    assert (SIX[3][1], SIX[5][1]) == (("None", "A litre", "N/A"), ("1.50", "12", "007"))
    assert ("Windows-1252" in caplog.text) == (name in ("windows.csv", "excel-europe.csv"))


def test_option_counts_may_vary():
    assert [(len(options), gold) for _, options, gold in read(INPUTS / "ragged.csv")] == [
        (2, 0),
        (4, 2),
    ]


@pytest.mark.parametrize(
    ("name", "kind", "golds"),
    [
        ("unclear-base.csv", "from-0", [1, 2]),
        ("unclear-base.csv", "from-1", [0, 1]),
        ("unclear-number.csv", "text", [0, 2]),
    ],
)
def test_unclear_answers_are_refused_until_settled(name, kind, golds, zseval):
    assert f"--answers {kind}" in zseval("prompts", "-b", INPUTS / name, code=2).err
    rows = zseval(
        "prompts", "-b", INPUTS / name, "--answers", kind, "-f", "cloze", "-r", "sum", "--json"
    ).lines
    assert [row["option"] for row in rows if row["gold"]] == golds


def test_all_bad_rows_come_in_one_message(zseval):
    error = zseval("prompts", "-b", INPUTS / "bad-rows.csv", code=2).err
    assert "line 3: no option E" in error
    assert "line 4: no question" in error


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_separators_encodings_and_line_ends(separator, encoding, ending):
    with Path("quiz.csv").open("w", encoding=encoding, newline="") as file:
        rows = [["A quiz, part 1; draft"], [], [name.upper() for name in HEADER], *ROWS, [""] * 5]
        csv.writer(file, delimiter=separator, lineterminator=ending).writerows(rows)
    assert read("quiz.csv") == SIX


@pytest.mark.parametrize("text", ["Łódź→雪", "¿¡§¶ ±÷ ©®?", "Ã©", "é charset=cp1252"])
def test_utf8_is_never_taken_for_something_else(text):
    assert load(written("q.csv", f"question,A,B,answer\n{text},x,y,A\n"))[0].question == text


def test_a_named_encoding(zseval):
    written("q.csv", "question,A,B,answer\nŁódź?,x,y,A\n", "cp1250")
    assert "Łódź" in zseval("prompts", "-b", "q.csv", "--encoding", "windows-1250").out
    assert "--encoding" in zseval("prompts", "-b", "q.csv", "--encoding", "nonsense", code=2).err


CELLS = {
    "list": list,
    "array": np.array,
    "mapping": lambda options: dict(zip("ABC", options, strict=True)),
    "hub": lambda options: {"label": np.array([*"ABC"], object), "text": np.array(options, object)},
    "labelled": lambda options: [
        {"label": x, "text": o} for x, o in zip("ABC", options, strict=True)
    ],
}
SAVERS = {
    "q.csv": lambda frame, name: frame.to_csv(name),
    "q.xlsx": lambda frame, name: frame.to_excel(name),
    "q.parquet": lambda frame, name: frame.to_parquet(name),
    "columns.json": lambda frame, name: frame.to_json(name),
    "index.json": lambda frame, name: frame.to_json(name, orient="index"),
    "records.json": lambda frame, name: frame.to_json(name, orient="records", indent=2),
    "table.json": lambda frame, name: frame.to_json(name, orient="table"),
    "lines.json": lambda frame, name: frame.to_json(name, orient="records", lines=True),
}


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("name", SAVERS)
def test_what_pandas_writes(cell, name):
    rows = [
        {"question": q, "choices": CELLS[cell](options), "answer": "ABC"[gold]}
        for q, options, gold in SIX
    ]
    SAVERS[name](pd.DataFrame(rows), name)
    assert read(name) == SIX


@pytest.mark.parametrize(
    ("row", "gold"),
    [
        (
            {
                "question_stem": "Q",
                "choices": {"text": ["x", "y"], "label": ["1", "2"]},
                "answerKey": "1",
            },
            0,
        ),
        (
            {
                "question": {
                    "stem": "Q",
                    "choices": [{"label": "A", "text": "x"}, {"label": "B", "text": "y"}],
                },
                "answerKey": "B",
            },
            1,
        ),
        ({"goal": "Q", "sol1": "x", "sol2": "y", "label": 1}, 1),
        (
            {
                "context": "",
                "question": "Q",
                "answerA": "x",
                "answerB": "y",
                "answerC": "",
                "label": "1",
            },
            0,
        ),
        ({"ctx": "Q", "ctx_a": "Q", "ctx_b": "", "endings": ["x", "y"], "label": "1"}, 1),
        ({"question": "Q", "choice2": "y", "choice1": "x", "answer": "choice2"}, 1),
        ({"question": "Q", "choices": ["x", "y"], "answer": 2.0}, 1),
        ({"question": "Q", "choices": ["x", "y"], "answer": "(b)"}, 1),
    ],
)
def test_layouts(row, gold):
    assert read([row]) == read(written("q.jsonl", json.dumps(row))) == [("Q", ("x", "y"), gold)]


def test_copa_from_the_hub_asks_its_question():
    (item,) = load(
        [{"premise": "It fell.", "choice1": "x", "choice2": "y", "question": "cause", "label": 1}]
    )
    assert (item.context, item.question, item.gold) == ("It fell.", "What was the cause?", 1)


def test_quotes_in_unquoted_tsv_are_text():
    name = written("q.tsv", 'question\tA\tB\tanswer\n"Break a leg" means?\tluck\t6" of pain\tA')
    assert read(name) == [('"Break a leg" means?', ("luck", '6" of pain'), 0)]


def test_records_under_a_key_and_unused_columns(zseval):
    written(
        "q.json",
        json.dumps({"items": [{"text": "Q", "note": "", "options": ["x", "y"], "answer": 0}]}),
    )
    assert (
        "not using the column note"
        in zseval("prompts", "-b", "q.json", "--column", "question=text").err
    )


def test_records_in_python():
    rows = [{"question": q, "choices": list(options), "answer": gold} for q, options, gold in SIX]
    assert read(rows) == read(datasets.Dataset.from_list(rows)) == read(pd.DataFrame(rows)) == SIX
    assert [b.name for b in scripted.benchmarks({"mine": rows, "cause": "sample:copa"})] == [
        "mine",
        "cause",
    ]


def test_numbers_keep_their_spelling():
    line = '{"question": "Q", "choices": [1.50, 7], "answer": "A"}'
    assert load(written("q.jsonl", line))[0].options == ("1.50", "7")
    assert load(written("q.csv", "question,choices,answer\nQ,[1.50 7],A"))[0].options == (
        "1.50",
        "7",
    )

    def styled(value, style):
        def make(sheet):
            cell = openpyxl.cell.WriteOnlyCell(sheet, value)
            cell.number_format = style
            return cell

        return make

    row = ["Q", styled(1.5, "0.00"), styled(7, "000"), styled(0.5, "0%"), 12, True, "A"]
    assert load(workbook([["question", *"ABCDE", "answer"], row]))[0].options == (
        "1.50",
        "007",
        "50%",
        "12",
        "TRUE",
    )


@pytest.mark.parametrize("cell", [datetime.date(2020, 1, 2), "=1+1", "#N/A"])
def test_cells_whose_text_is_unknown_are_refused(cell):
    with pytest.raises(InputError, match="row 2: D2"):
        load(workbook([HEADER, ["Q", "x", "y", cell, "A"]]))


def test_sheets(zseval):
    assert read(workbook([["Notes"]], [HEADER, *ROWS])) == SIX
    name = workbook([HEADER, *ROWS[:1]], [HEADER, *ROWS[1:]])
    assert "--sheet" in zseval("prompts", "-b", name, code=2).err
    assert "Zoé" in zseval("prompts", "-b", name, "--sheet", "sheet1", "--limit", 1).out


def test_named_columns(zseval):
    written("q.csv", "Frage,Ja,Nein,Richtig,Lage\nKalt?,ja,nein,ja,Eis.\n")
    assert "--column question=" in zseval("prompts", "-b", "q.csv", code=2).err
    roles = ("question=frage", "options=Ja", "options=Nein", "answer=Richtig", "context=Lage")
    row = zseval(
        "prompts", "-b", "q.csv", "-f", "cloze", "--json", *(f"--column={role}" for role in roles)
    ).lines[0]
    assert (row["context"], row["continuation"], row["gold"]) == (
        "Question: Eis. Kalt?\nAnswer:",
        " ja",
        True,
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("q.csv", "question,A,B,answer\nHot, or not?,x,y,A", "line 2: more cells"),
        ("q.csv", 'question,A,B,answer\n"Q,x,y,A\nR,x,y,A', "line 2 has a stray quote"),
        ("q.csv", 'question,A,B,answer\n"Q\nQ",x,y,A\nR,,y,B', "line 4: option A is empty"),
        ("q.csv", "question,A,B,D,answer\nQ,x,y,z,A", "skip or repeat"),
        ("q.csv", "question,A,B,answer,answer\nQ,x,y,A,B", "two columns"),
        ("q.csv", "question,A,B,answer,label\nQ,x,y,A,B", "--column answer=label"),
        ("q.csv", "question,A,B,answer\nBlood type?,B,A,A", "--answers letter or --answers text"),
        ("q.csv", "question,A,B,C,answer\nQ,x,x,y,x", "matches 2 options"),
        ("q.csv", "question,A,B,answer\n", "no questions"),
        ("q.csv", "", "empty"),
        ("q.csv", "question,A,B,C,answer\n1+1?,3,1,2,2.0", "--answers text"),
        ("q.csv", "question,A,B,C,answer\nQ,3,1,2,3\nR,2,3,1,1\nS,7,8,9,2", "--answers text"),
        ("q.csv", "question,A,B,C (optional),answer\nQ,x,y,z,A", "one more option"),
        ("q.csv", 'question,choices,answer\nQ,"[1,500, 2,500]",B', "inside a number"),
        ("q.csv", "question,A,B,answer\n" + "Q" * 100_001 + ",x,y,A", "longer than 100,000"),
        ("q.csv", "question,A,B,answer\n" + "Q" * 200_000 + ",x,y,A", "over 100,000"),
        ("q.jsonl", '{"question": "Q", "choices": ["x", "y"], "answer": 1}', "--answers from-0"),
        (
            "q.jsonl",
            '{"question": "Q", "choices": ["x", "y"], "answer": 0}\n{"que',
            "line 2: not valid JSON",
        ),
        (
            "q.jsonl",
            '{"question": "Q", "choices": ["x", "y", null], "answer": 0}',
            "option C is empty",
        ),
        (
            "q.jsonl",
            '{"question": "Q", "choices": ["x", "y"], "answer": 0, "answer": 1}',
            "two fields",
        ),
        ("q.jsonl", '{"question": "\\ud800", "choices": ["x", "y"], "answer": 0}', "surrogate"),
        (
            "q.jsonl",
            json.dumps({"question": "Q", "choices": list(range(27)), "answer": "A"}),
            "27 options",
        ),
        ("q.json", "[" * 100_000, "20 levels"),
        ("q.json", '[{"question": ' + "[" * 30 + "]" * 30 + "}]", "20 levels"),
        ("q.json", '[\n{"question": "Q",}\n]', "line 2"),
        ("q.parquet", "text", "not whole Parquet"),
        ("q.xlsx", "text", "not a whole workbook"),
        ("q.xls", "text", ".xlsx"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals_name_the_cause(name, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(written(name, text))


def test_limits_on_size_and_unpacked_size(monkeypatch):
    monkeypatch.setattr(binary_files, "MAX_UNPACKED_BYTES", 1 << 20)
    with zipfile.ZipFile("q.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2 << 20))
    pd.DataFrame({"question": ["Q" * 1000] * 3000}).to_parquet("q.parquet")
    for name in ("q.xlsx", "q.parquet"):
        with pytest.raises(InputError, match="unpacks to more than 1 MB"):
            load(name)
    monkeypatch.setattr(items, "MAX_FILE_BYTES", 100)
    with pytest.raises(InputError, match="larger than"):
        load(INPUTS / "clean.csv")


def test_a_users_file_cannot_pass_for_a_benchmark():
    written("copa.csv", "question,A,B,answer\nQ,x,y,A")
    assert scripted.benchmarks("copa.csv")[0].name == "copa.csv"
    with pytest.raises(InputError, match="a name that is not"):
        scripted.benchmarks({"copa": "copa.csv"})
