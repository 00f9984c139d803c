"""Each page's commands run as they are written, on tiny models and a few items.

A command that needs another program has only its options checked here. One on the page's own
questions or the sample also runs on the page's model, and must print what the page shows.
"""

import re
import runpy
import shlex
from dataclasses import replace
from pathlib import Path

import core_files
import pytest
import scripted
import tiny
from typer.main import get_command

from perf import gpu
from zseval.cli.app import app
from zseval.tasks import selection
from zseval.tasks.catalog import CATALOG
from zseval.types import TARGET, TEXT, Item

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A folder of such a name is found before the Hub is asked.
MODEL_NAMES = (
    *("MODEL", "OTHER", "CHANGED", "candidate", "noisy", "output/checkpoint-1"),
    *("openai-community/gpt2", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"),
)
NEEDS_MORE = re.compile(
    r"--server|runs/q4|\.gguf|runs/quants|--workers|--loader|hf://|lm-eval|logs/|reproduce|demo"
)
NEEDS_NO_BENCHMARK = re.compile(r"-b quiz\.csv|-b sample:")
ITEM_COUNT = 7  # enough for five examples


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def transcripts_of(page):
    """Give each of zseval's commands with the output that the page shows for it."""
    text = "".join(code_blocks(page, "console")).replace("\\\n", "")
    transcripts = []
    for entry in re.split(r"^\$ ", text, flags=re.MULTILINE):
        line, _, shown = entry.partition("\n")
        if command := re.fullmatch(r"(?:\S+=\S+ )?zseval (.*)", line):
            transcripts.append((command[1], shown))
    return transcripts


def commands_of(page):
    return [command for command, _ in transcripts_of(page)]


def missing_parts(shown, printed):
    """List what a page shows but was not printed in that order. A line of dots skips some."""
    rest = " ".join(printed.split())
    missing = []
    for part in shown.split("...\n"):
        words = " ".join(part.split())
        if words in rest:
            rest = rest[rest.index(words) + len(words) :]
        else:
            missing.append(words)
    return missing


def stand_in(name, settings=None):
    kind = CATALOG[name].kind
    if kind == TEXT:
        items = [Item("Ice is cold. " * 200, (), 0)]
    elif kind == TARGET:
        items = [Item("Ice is", (" cold",), 0), Item("Fire is", (" hot",), 0)]
    else:
        sample_name = f"sample:{name}"
        if sample_name not in selection.SAMPLE_NAMES:
            sample_name = "sample:copa" if name == "boolq" else "sample:obqa"
        items = [item for _, item in selection._sample(sample_name).first(ITEM_COUNT).items]
    return selection._built_in(name, items, source="published", origin=name, hashes=())


@pytest.fixture
def readers_files():
    """Save the files that the pages tell their reader to save."""
    Path("quiz.csv").write_text(code_blocks(ROOT / "docs/your-questions.md", "csv")[0])
    Path("quizmaster.yaml").write_text(code_blocks(ROOT / "docs/templates.md", "yaml")[0])


@pytest.fixture
def readers_folder(readers_files, model_folder, monkeypatch):
    """Fill the working folder with what the pages take for granted."""
    for name in MODEL_NAMES:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).symlink_to(model_folder)
    Path("book.txt").write_text("Ice is cold. Fire is hot.")
    Path("endings.jsonl").write_text('{"context": "Ice is", "continuation": "cold"}')

    Path("runs").mkdir()
    scripted.write_record(scripted.record("sample:copa"), Path("runs/gpt2"))
    for width in (16, 64):
        for seed in range(2):
            record = scripted.record("sample:copa", scripted.noise(width + seed), "cloze", "sum")
            scripted.write_record(record, Path(f"runs/width-{width}/seed-{seed}"))

    core_files.write_bundle(monkeypatch, count=11)
    monkeypatch.setenv("ZSEVAL_DATA_DIR", core_files.BUNDLE)
    monkeypatch.setattr(selection, "_published", stand_in)
    for name, entry in CATALOG.items():
        if entry.examples:  # they then come from the scored items
            monkeypatch.setitem(CATALOG, name, replace(entry, examples=None))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_has_only_options_that_exist(page):
    subcommands = get_command(app).commands
    for command in commands_of(page):
        name, *arguments = shlex.split(command, comments=True)
        subcommands[name].make_context(name, arguments)


def test_the_example_in_each_help_has_only_options_that_exist():
    for name, subcommand in get_command(app).commands.items():
        example = subcommand.help.partition(f"Example: zseval {name}")[2]
        subcommand.make_context(name, shlex.split(example))


def runnable_commands_of(page):
    return [command for command in commands_of(page) if not NEEDS_MORE.search(command)]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if runnable_commands_of(page)],
    ids=lambda page: page.name,
)
def test_a_pages_commands_run_in_order(page, zseval, readers_folder, offline):
    for command in runnable_commands_of(page):
        arguments = shlex.split(command, comments=True)
        # A few items can show no loss to be within a margin.
        assert zseval(*arguments, code=3 if "--margin" in arguments else 0).out, command


SHOWN_WITHOUT_BENCHMARKS = [
    (command, shown)
    for page in PAGES
    for command, shown in transcripts_of(page)
    if shown and NEEDS_NO_BENCHMARK.search(command)
]


@pytest.mark.parametrize(
    ("command", "shown"),
    SHOWN_WITHOUT_BENCHMARKS,
    ids=[command for command, _ in SHOWN_WITHOUT_BENCHMARKS],
)
def test_a_command_prints_the_figures_that_its_page_shows(command, shown, zseval, readers_files):
    printed = zseval(*shlex.split(command)).out
    assert missing_parts(shown, printed) == []
    with_another_figure = re.sub(r"\d", "99", shown, count=1)
    assert missing_parts(with_another_figure, printed)


def test_the_training_example_starts_and_ends_as_its_page_shows(capsys):
    transcript = code_blocks(ROOT / "docs/training.md", "console")[0]
    shown = transcript.partition("\n")[2]
    train = runpy.run_path(str(ROOT / "examples/train.py"))["train"]
    train(seed=0, width=64, learning_rate=0.003, steps=1, every=1, out="runs/sums")
    assert missing_parts(shown, capsys.readouterr().out) == []


@pytest.mark.parametrize("page", ["README.md", "docs/core.md"])
def test_the_short_training_examples_run(page, readers_folder):
    (example,) = code_blocks(ROOT / page, "python")
    names = {"model": tiny.model(), "tokenizer": tiny.tokenizer(), "start_token": 0}
    exec(f"import zseval\n{example}", names)
    assert len(names["run"].results) >= 8


def test_the_script_for_gpus_runs_on_a_cpu_and_agrees_with_its_peers(
    readers_folder, offline, capsys
):
    assert gpu.main(["--device", "cpu", "--tiny"]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    rows = [line.strip("| ").split(" | ") for line in lines[2:]]
    assert [row[3] for row in rows] == ["tree", "folded", "tree", "tree", "shared-encoder"]
    assert max(float(row[-1]) for row in rows) < 0.01
