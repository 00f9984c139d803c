import csv
import json
import random
import re
from pathlib import Path
from statistics import fmean

import matplotlib.image
import pyarrow.parquet as pq
import pytest
import scripted
from markdown_it import MarkdownIt
from tiny import INPUTS

from zseval.results.run import Run
from zseval.store.run_files import write_record

LABEL = r"=Łódź_[b]50%|$x$ & <i>\y"


@pytest.fixture
def results(tmp_path):
    record = scripted.record(INPUTS / "hostile-text.jsonl", label=LABEL)
    write_record(record, tmp_path / "run")
    return Run(record).results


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
        "{accuracy:.1f} ({ci_low:.1f} to {ci_high:.1f})".format_map(result) for result in results
    ]
    tokens = MarkdownIt().enable("table").parse(Path("out/t.md").read_text("utf-8"))
    texts = [
        "".join(c.content for c in t.children if c.type == "text") for t in tokens if t.children
    ]
    assert texts[0] == LABEL
    assert texts[1].startswith(f"{LABEL} gets 1 of 2 questions right")
    assert texts[texts.index("hostile-text") + 3 :][:4] == figures

    latex = Path("out/t.tex").read_text("utf-8")
    escaped = r"=Łódź\_{[}b{]}50\%\textbar{}\$x\$ \& \textless{}i\textgreater{}\textbackslash{}y"
    assert escaped in latex.replace(r"\allowbreak{}", "")
    without_bold = re.sub(r"\\textbf{(.*?)}", r"\1", latex)
    rows = re.findall(r"\\midrule\n(.*) \\\\\n\\bottomrule", without_bold)
    accuracies, intervals = rows[0].split(" & ")[3:], rows[1].split(" & ")[1:]
    assert list(map("{} ({})".format, accuracies, intervals)) == figures


def test_one_table_or_figure_on_request(zseval, results):
    zseval("report", "run", "--only", "effects", "--export", "t.tex")
    assert Path("t.tex").read_text("utf-8").count(r"\label{tab:effects}") == 1
    assert "tab:best" not in Path("t.tex").read_text("utf-8")
    zseval("report", "run", "--only", "bias", "--export", "f.pdf")
    assert len(re.findall(rb"/Type /Page\b", Path("f.pdf").read_bytes())) == 1
    assert (
        "Choose from: best, headlines, forest"
        in zseval("report", "run", "--only", "x", "--export", "t.md", code=2).err
    )
    assert (
        ".pdf or .png" in zseval("report", "run", "--only", "bias", "--export", "t.md", code=2).err
    )


def test_labels_and_groups_become_plain_text(zseval):
    rows = [{**row, "topic": "a\nb\x1b[0m"} for row in scripted.questions(range(2))]
    write_record(scripted.record(rows, label="x\r\ny\x1b", group_by="topic"), Path("run"))
    zseval(
        "report",
        "run",
        *(f"--export=t.{kind}" for kind in ("csv", "md", "tex")),
        "--items",
        "i.csv",
    )
    for name in ("t.csv", "t.md", "t.tex", "i.csv"):
        text = Path(name).read_text("utf-8")
        assert "\x1b" not in text
        assert "x y" in text
        assert "a b" in text or name == "t.csv"


def test_the_csv_has_steps_and_means(zseval):
    write_record(
        scripted.record(["sample:copa", "sample:piqa"], None, "cloze", "sum", step=7), Path("run")
    )
    zseval("report", "run", "--export", "t.csv")
    rows = csv_rows("t.csv")
    assert [(row["benchmark"], row["rule"], row["step"]) for row in rows[2:]] == [
        ("mean", "sum", "7"),
        ("mean", "headline", "7"),
    ]
    assert float(rows[3]["accuracy"]) == pytest.approx(
        fmean(float(row["accuracy"]) for row in rows[:2])
    )


def test_the_studys_summary_fits_thirty_lines(zseval):
    """With every effect significant somewhere, which makes the longest sentences."""
    sets = {
        name: scripted.questions(range(at * 100, at * 100 + 60))
        for at, name in enumerate(["aaaa", "bbbb", "cccc", "dddd", "eeee"])
    }

    for rows in sets.values():  # or the favoured position would be flagged
        for row in rows[::2]:
            row.update(choices=["wrong", "right"], answer="B")

    def logprob(context, text):
        asked = re.search(r"Question (\d+)", context)
        cell = (int(asked[1]) // 100, "square" in context) if asked else "square" in context
        if "right" not in text:
            return -9.0
        return -9 + random.Random(str(cell)).uniform(-3, 3)

    write_record(scripted.record(sets, logprob), Path("run"))
    lines = zseval("report", "run").out.splitlines()
    assert "does significantly better" in " ".join(lines[:5])
    assert len(lines) <= 30


def test_a_run_in_a_notebook():
    run = Run(scripted.record("sample:copa", label="<i>"))
    assert run.items()["correct"].to_pylist().count(True) == run.results[0]["correct"]
    assert (len(run.items()), len(run.scores())) == (30, 240)
    assert "&lt;i&gt;" in run._repr_html_()
    assert f"{run.results[0]['accuracy']:.1f}" in run._repr_html_()


def test_figures(zseval, results):
    zseval("report", "run", "--export", "f.pdf")
    zseval("report", "run", "--only", "bias", "--export", "f.png")
    assert len(re.findall(rb"/Type /Page\b", Path("f.pdf").read_bytes())) == 3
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
