"""The docs' Python examples run on a tiny model, and their links and reference are right."""

import re
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import tiny

from zseval.cli.app import app
from zseval.evaluation import evaluate
from zseval.tasks import selection

ROOT = Path(__file__).parents[1]
GPT2 = "openai-community/gpt2"


def blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL
    )


LIVE, CALLBACK = blocks("training.md", "python")[:2]
(RECORDS,) = blocks("your-questions.md", "python")
ICE = [{"question": "Is ice cold?", "choices": ["yes", "no"], "answer": "A"}]


@pytest.mark.parametrize(
    ("example", "questions", "measure"),
    [
        (CALLBACK, "copa", "gold_probability"),
        (LIVE, "copa", "accuracy"),
        (RECORDS, ICE, "accuracy"),
    ],
    ids=["callback", "live", "records"],
)
def test_python_examples(example, questions, measure, model_folder, monkeypatch, capsys):
    def sample_instead(name, settings):
        return replace(selection._sample(f"sample:{name}"), name=name)

    monkeypatch.setattr(selection, "_published", sample_instead)
    names = {"trainer": tiny.trainer(), "model": tiny.model(), "tokenizer": tiny.tokenizer()}
    exec(example.replace(GPT2, str(model_folder)), names)
    printed = float(capsys.readouterr().out.splitlines()[-1])
    model = names["trainer"].model if example is CALLBACK else model_folder
    run = evaluate(
        model, tokenizer=tiny.tokenizer(), benchmarks=questions, formats="cloze", rules="sum"
    )
    assert printed == pytest.approx(run.results[0][measure], abs=1e-5)


def test_the_command_reference_is_current():
    generated = runpy.run_path(str(ROOT / "docs/generate_commands.py"))["reference"]()
    assert (ROOT / "docs/commands.md").read_text("utf-8") == generated, "run `make docs`"


def test_the_papers_table_is_that_of_the_measured_counts(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs")
    page = runpy.run_path(str(ROOT / "docs/generate_reproduction.py"))["current_page"]()
    assert "| GPT-2 | 0.0 | 20 of 20 |  | 20 |" in page
    assert (ROOT / "docs/reproduction.md").read_text("utf-8") == page, "run its generator"


@pytest.mark.parametrize("command", app.registered_commands, ids=lambda c: c.callback.__name__)
def test_each_help_shows_an_example(command, zseval):
    name = command.name or command.callback.__name__.replace("_", "-")
    assert f"Example: zseval {name}" in re.sub(r"\x1b\[[\d;]*m", "", zseval(name, "--help").out)


def anchors_of(page):
    """Give the headings' anchors, as GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_lead_to_a_file_and_a_heading():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text("utf-8")):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {link}"
            assert not anchor or anchor in anchors_of(target), f"{page.name} links to {link}"
