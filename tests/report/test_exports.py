import csv
import json
import re
from pathlib import Path

import matplotlib.image
import pyarrow.parquet as pq
import pytest
import scripted
from markdown_it import MarkdownIt
from tiny import INPUTS

from zseval.analysis.summary import Analysis
from zseval.paper.study import STUDY
from zseval.runs.record import write_record

LABEL = r"=Łódź_[b]50%|$x$ & <i>\y"


@pytest.fixture
def results(tmp_path):
    record = scripted.record(INPUTS / "hostile-text.jsonl", label=LABEL)
    write_record(record, tmp_path / "run")
    return Analysis(record, STUDY).results


def csv_rows(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_tables(zseval, results):
    shown = zseval(
        "report", "run", *(f"--export=out/t.{kind}" for kind in ("csv", "md", "tex"))
    ).out
    assert LABEL in shown
    assert max(map(len, shown.splitlines())) <= 80
    rows = csv_rows("out/t.csv")
    assert [(row["strategy"], float(row["ci_low"])) for row in rows] == [
        (r["strategy"], r["ci_low"]) for r in results
    ]
    assert rows[0]["model"] == f"'{LABEL}"

    figures = [
        "{accuracy:.1f} ({ci_low:.1f}-{ci_high:.1f})".format_map(result) for result in results
    ]
    tokens = MarkdownIt().enable("table").parse(Path("out/t.md").read_text("utf-8"))
    texts = [
        "".join(c.content for c in t.children if c.type == "text") for t in tokens if t.children
    ]
    assert texts[0] == f"{LABEL}: Accuracy"
    assert texts[11:15] == figures

    latex = Path("out/t.tex").read_text("utf-8")
    assert (
        r"=Łódź\_{[}b{]}50\%\textbar{}\$x\$ \& \textless{}i\textgreater{}\textbackslash{}y" in latex
    )
    assert re.search(r"\\midrule\n(.*) \\\\\n\\bottomrule", latex)[1].split(" & ")[3:] == figures


def test_figures(zseval, results):
    zseval("report", "run", "--export", "f.pdf", "--export", "f.png")
    assert len(re.findall(rb"/Type /Page\b", Path("f.pdf").read_bytes())) == 4
    pixels = matplotlib.image.imread("f.png")[..., :3]
    assert (abs(pixels - matplotlib.colors.to_rgb("#0072B2")).max(-1) < 0.01).sum() > 100


@pytest.mark.parametrize("name", ["i.csv", "i.jsonl", "i.parquet"])
def test_items(name, zseval, results):
    zseval("report", "run", "--items", name)
    read = {
        "i.csv": csv_rows,
        "i.jsonl": lambda name: list(map(json.loads, Path(name).read_text().splitlines())),
        "i.parquet": lambda name: pq.read_table(name).to_pylist(),
    }
    rows = read[name](name)
    assert len(rows) == 8
    assert sum(str(row["correct"]) == "True" for row in rows) == sum(r["correct"] for r in results)
    assert rows[0]["gold_text"] == ("'=1+1" if name == "i.csv" else "=1+1")


def test_an_unknown_kind_of_export_is_refused(zseval, results):
    assert ".tex" in zseval("report", "run", "--export", "t.docx", code=2).err
    assert "finished run" in zseval("report", "run", "--items", "run/items.parquet", code=2).err


def test_an_export_never_replaces_the_runs_question_file(zseval, results):
    Path("mine.jsonl").write_bytes((INPUTS / "hostile-text.jsonl").read_bytes())
    assert "questions" in zseval("report", "run", "--items", "mine.jsonl", code=2).err


def test_control_characters_never_reach_the_terminal(zseval, tmp_path):
    Path("q.jsonl").write_text(
        json.dumps({"question": "\x1b[2J\x9b?", "choices": ["x", "y"], "answer": "A"})
    )
    write_record(scripted.record("q.jsonl", label="\x1b[31m"), tmp_path / "run")
    shown = zseval("report", "run").out + zseval("prompts", "-b", "q.jsonl").out
    assert not {"\x1b", "\x9b"} & set(shown)
    assert r"\u001b[2J\u009b?" in shown
