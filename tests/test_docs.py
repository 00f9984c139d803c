"""The docs' examples run, with the sample for the benchmarks and a tiny model for GPT-2."""

import re
import runpy
import shlex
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


@pytest.mark.parametrize(
    ("page", "language", "file"),
    [("templates.md", "yaml", "quizmaster.yaml"), ("your-questions.md", "csv", "quiz.csv")],
)
def test_commands_on_the_example_files(page, language, file, zseval, model_folder):
    Path(file).write_text(blocks(page, language)[0])
    for line in blocks(page, "console")[0].replace(GPT2, str(model_folder)).splitlines():
        assert Path(file).stem in zseval(*shlex.split(line)[2:]).out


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


@pytest.mark.parametrize("command", app.registered_commands, ids=lambda c: c.callback.__name__)
def test_each_help_shows_an_example(command, zseval):
    name = command.name or command.callback.__name__.replace("_", "-")
    assert f"Example: zseval {name}" in re.sub(r"\x1b\[[\d;]*m", "", zseval(name, "--help").out)


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
