"""The docs' examples run, with the sample for the benchmarks and a tiny model for GPT-2."""

import re
import runpy
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
import tiny

from zseval.benchmarks import selection
from zseval.cli.main import app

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


@pytest.mark.parametrize(
    "example",
    blocks("training.md", "python")[:2] + blocks("your-questions.md", "python"),
    ids=["callback", "live", "records"],
)
def test_python_examples(example, model_folder, monkeypatch, capsys):
    def sample_instead(self, name):
        return replace(selection._sample(f"sample:{name}"), name=name)

    monkeypatch.setattr(selection.Selection, "_published", sample_instead)
    names = {"trainer": tiny.trainer(), "model": tiny.model(), "tokenizer": tiny.tokenizer()}
    exec(example.replace(GPT2, str(model_folder)), names)
    assert 0 <= float(capsys.readouterr().out.splitlines()[-1]) <= 100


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
