"""What users read has none of our own terms, and fits the terminal."""

import html
import logging
import re

import pytest
import scripted
from tqdm import tqdm

from zseval.analysis.run.analysis import analyse
from zseval.cli.app import app
from zseval.report.document import Table
from zseval.report.render.exports import EXPORTS, only
from zseval.report.render.terminal import print_report, print_table
from zseval.report.reports import run_report

OUR_TERMS = re.compile(
    r"\b(ZS|CA|PE|FULL)\b|(?i:\b(cells?|headlines?|held.out|gold|twins?|clearly)\b)"
    r"|\b(not|no|a|is|are) clear\b"
)
LONG = "HuggingFaceTB/SmolLM2-135M-Instruct"
NAMES = [
    LONG,
    "meta-llama/Llama-3.2-1B-Instruct",
    "EleutherAI/pythia-160m",
    "openai-community/gpt2",
]
SAMPLES = ["sample:csqa", "sample:obqa"]


def models(count):
    return [
        scripted.record(SAMPLES, scripted.noise(seed), label=name)
        for seed, name in enumerate(NAMES[:count])
    ]


def checkpoints():
    return [
        scripted.record(SAMPLES, scripted.noise(n), "cloze", "sum", f"{LONG}/checkpoint-{n}", n)
        for n in (500, 1000, 1500)
    ]


def users_file():
    rows = [{**row, "topic": "law"} for row in scripted.questions([*range(30), 3])]
    return [scripted.record({"quiz": rows}, None, "all", "all", LONG, group_by="topic")]


RUNS = {
    "one-model": lambda: models(1),
    "two-models": lambda: models(2),
    "four-models": lambda: models(4),
    "checkpoints": checkpoints,
    "rewordings": lambda: [scripted.record(SAMPLES[0], None, "cloze", label=LONG, variants=6)],
    "users-file": users_file,
}


def visible_text(page):
    page = re.sub(r"<(script|style)\b.*?</\1>", "", page, flags=re.DOTALL)
    return html.unescape(re.sub(r"<[^>]*>", " ", page))


@pytest.mark.parametrize("name", RUNS)
def test_reports_are_in_plain_words_and_fit_the_terminal(name, capsys):
    report = run_report(analyse(RUNS[name]()))
    print_report(report)
    terminal = capsys.readouterr().out
    markdown, page = (EXPORTS[suffix](report).decode() for suffix in (".md", ".html"))
    for text in (terminal, markdown, visible_text(page)):
        assert [match.group() for match in OUR_TERMS.finditer(text)] == []

    assert [line for line in terminal.splitlines() if len(line) > 80 or line.endswith(" ")] == []
    blocks = [*report.lead, *(b for s in report.sections if s.is_summary for b in s.blocks)]
    tables = [block for block in blocks if isinstance(block, Table)]
    assert len(re.findall("^─+$", terminal, re.MULTILINE)) == len(tables), "a table was split"
    assert ("more methods" in " ".join(terminal.split())) == (name == "users-file")
    whole = EXPORTS[".md"](only(report, "all")).decode()
    assert ("Does calibration help?" in whole) == ("Does calibration help?" in page)


def test_a_wide_table_loses_its_minor_columns_and_is_then_turned_or_split(capsys):
    def printed(columns, rows=1):
        figures = [f"{column:08}" for column in range(1, columns + 1)]
        print_table(
            Table(
                "t",
                "Title",
                ["Run", *["A long heading"] * columns],
                [["r", *figures]] * rows,
                minor=(2,),
            )
        )
        return capsys.readouterr().out

    assert "00000002" in printed(8)
    assert "00000002" not in printed(9)
    assert printed(9).count("Run") == 1
    turned = printed(12)
    assert len(re.findall(r"^A long heading +\d+$", turned, re.MULTILINE)) == 12
    split = printed(12, rows=12)
    assert len(split.strip().split("\n\n")) == split.count("Run") == 2
    assert set(re.findall(r"\d+", split)) == {f"{n:08}" for n in range(1, 13) if n != 2}


COMMANDS = [c.name or c.callback.__name__.replace("_", "-") for c in app.registered_commands]


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_is_in_plain_words(command, zseval):
    shown = zseval(*command.split(), "--help").text
    assert "Usage" in shown
    assert not OUR_TERMS.search(shown)
    assert not re.search(r"<(bool|str|path|list)", shown, re.IGNORECASE)


def test_prompts_are_in_plain_words(zseval):
    shown = zseval("prompts", "-b", "sample:copa", "--limit", 1, "-f", "lettered", "-r", "all").out
    assert "COPA-like item 0: lettered, without the question" in shown
    assert "(right answer)" in shown
    assert not OUR_TERMS.search(shown)
    assert " view" not in shown


def test_a_message_does_not_share_the_progress_bars_line(zseval, capsys):
    zseval("list")  # sets up the command's logging
    with tqdm(total=2, desc="Scoring"):
        logging.getLogger("zseval").info("A message")
    line = next(line for line in capsys.readouterr().err.split("\n") if "A message" in line)
    assert line.rpartition("\r")[2] == "A message"
