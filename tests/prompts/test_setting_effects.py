"""Each setting about questions changes the plan, from a suite as from its flag, or is refused."""

import json
from dataclasses import fields, replace
from pathlib import Path

import openpyxl
import pytest
from tiny import INPUTS

from zseval.errors import InputError
from zseval.plans.plan import make_plan
from zseval.prompts import suites
from zseval.settings import TaskSettings
from zseval.tasks import catalog, selection
from zseval.tasks.sources import SAMPLE_FOLDER

QUIZ = "question,support,topic,A,B,answer\n" + "".join(
    f"Is {number} _ or not?,Look.,t{number % 2},odd,even,{'AB'[number % 2]}\n"
    for number in range(6)
)
# For each key of a suite: a benchmark, the key's value, the same as flags, and flags for both.
CASES = {
    "formats": ("quiz.csv", ["cloze"], "-f cloze", ""),
    "rules": ("quiz.csv", ["contextual"], "-r contextual", ""),
    "examples": ("quiz.csv", "more.csv", "--examples more.csv", "--shots 1"),
    "columns": ("quiz.csv", {"context": "support"}, "--column context=support", ""),
    "shots": ("quiz.csv", 2, "--shots 2", ""),
    "variants": ("quiz.csv", 2, "--variants 2", ""),
    "limit": ("quiz.csv", 2, "--limit 2", ""),
    "sample": ("quiz.csv", 2, "--sample 2", ""),
    "seed": ("quiz.csv", 5, "--seed 5", "--sample 2"),
    "split": ("copa", "test", "--split test", ""),
    "kind": ("quiz.csv", "blank", "--kind blank", ""),
    "split_options": ("parted.csv", ";", "--split-options ;", ""),
    "answers": ("numbered.csv", "from-1", "--answers from-1", ""),
    "sheet": ("book.xlsx", "second", "--sheet second", ""),
    "encoding": ("polish.csv", "cp1250", "--encoding cp1250", ""),
    "delimiter": ("ends.jsonl", ":", "--delimiter :", "--kind target"),
    "kl": ("book.txt", True, "--kl", "--kind text"),
    "group_by": ("quiz.csv", "topic", "--group-by topic", ""),
}


@pytest.fixture(autouse=True)
def files(monkeypatch):
    Path("quiz.csv").write_text(QUIZ)
    Path("more.csv").write_text("question,A,B,answer\nMore?,x,y,A")
    Path("german.csv").write_text("Frage,A,B,answer\nKalt?,ja,nein,A")
    Path("parted.csv").write_text("question,choices,answer\nQ,x; y,A")
    Path("numbered.csv").write_text("question,A,B,answer\nQ,x,y,1")
    Path("beside.csv").write_text("question,correct,wrong\nQ,x,y")
    Path("polish.csv").write_text("question,A,B,answer\nŁąka?,x,y,A", "cp1250")
    Path("ends.jsonl").write_text('{"context": "One, two", "target": "three"}')
    Path("book.txt").write_text("Ice is cold.")
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("second")):
        sheet.append(["question", "A", "B", "answer"])
        sheet.append([sheet.title, "x", "y", "A"])
    book.save("book.xlsx")

    # COPA's splits are played by its sample, whose first items stand for the test set.
    entry = catalog.CATALOG["copa"]
    splits = {**entry.splits, "dev": replace(entry.splits["dev"], skip=28)}
    monkeypatch.setitem(catalog.CATALOG, "copa", replace(entry, splits=splits))
    sample = [SAMPLE_FOLDER / "copa/copa-dev.xml"]
    monkeypatch.setattr(selection, "verified_paths", lambda files, folder: sample)


@pytest.fixture
def planned(zseval, monkeypatch):
    """Return the requests and items that `prompts` plans under some flags, or else its error."""

    def call(flags):
        outcomes = []

        def spy(settings):
            try:
                plan = make_plan(settings)
                tables = (plan.requests.to_pylist(), plan.items.to_pylist())
                outcomes.append((*tables, plan.sketched_groups))
            except InputError as error:
                outcomes.append(str(error))
            raise InputError("seen")

        monkeypatch.setattr("zseval.cli.data_commands.make_plan", spy)
        zseval("prompts", *flags.split(), code=2)
        return outcomes[0]

    return call


def test_every_key_of_a_suite_and_every_setting_has_a_case():
    Path("s.yaml").write_text("unheard_of: 1")
    with pytest.raises(InputError) as refusal:
        suites.load_suite("s.yaml")
    accepted = str(refusal.value).partition("Choose from: ")[2].rstrip(".").split(", ")
    # `max_length` shows only in the tokens, and test_nested_suites.py has its cases.
    assert set(accepted) == {*CASES, "version", "name", "benchmarks", "max_length"}
    settings = {setting.name for setting in fields(TaskSettings)}
    assert settings == {*CASES, "benchmarks", "skip", "suite", "data_dir"}


@pytest.mark.parametrize("is_shared", [False, True], ids=["for one benchmark", "at the top"])
@pytest.mark.parametrize("key", CASES)
def test_a_key_does_what_its_flag_does(key, is_shared, planned):
    benchmark, value, flag, both = CASES[key]
    entry = {"file": benchmark} if "." in benchmark else {}
    suite = {"benchmarks": {Path(benchmark).stem: entry}}
    (suite if is_shared else entry)[key] = value
    Path("s.yaml").write_text(json.dumps(suite))
    by_flag = planned(f"-b {benchmark} {flag} {both}")
    assert not isinstance(by_flag, str), by_flag
    assert by_flag != planned(f"-b {benchmark} {both}")
    assert planned(f"--suite s.yaml {both}") == by_flag


def test_a_column_flag_overrules_only_its_role(planned):
    Path("s.yaml").write_text("benchmarks:\n  quiz: {file: quiz.csv, columns: {context: support}}")
    both = planned("-b quiz.csv --column context=support --column id=topic")
    assert planned("--suite s.yaml --column id=topic") == both
    overruled = planned("-b quiz.csv --column context=topic")
    assert planned("--suite s.yaml --column context=topic") == overruled


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("  copa: {kind: blank}", "line 3: `kind` describes your own question file"),
        ("  copa: {columns: {id: n}}", "line 3: `columns` describes"),
        ("  copa: {group_by: topic}", "line 3: `group_by` describes"),
        ("  piqa: {split: test}", "line 3: piqa has no test split"),
        ("  more: {file: more.csv, split: dev}", "line 3: `split` chooses among"),
        ("  more: {file: more.csv, sheet: first}", "line 3: more.csv: it is not a workbook"),
        ("  more: {file: more.csv, columns: {context: support}}", "line 3: more.csv: found no"),
        ("  more: {file: more.csv, formats: [harness]}", "line 3: harness has no wording"),
        ("  more: {file: more.csv, shots: 3}", "line 3: more has only 0 examples"),
        ("  copa: {examples: more.csv}", "line 3: `examples` needs --shots"),
        ("  copa: {rules: []}", "line 3: This list is empty"),
        ("  sample:winogrande: {formats: cloze, rules: per-char}", "line 3: No rule applies to"),
        ("split: harness", "line 3: `split` chooses among"),
        ("sheet: first", "line 3: quiz.csv: it is not a workbook"),
    ],
)
def test_a_key_that_cannot_apply_is_an_error_with_its_line(text, message, zseval):
    first = "benchmarks:\n  quiz: {file: quiz.csv, columns: {context: support}}\n"
    Path("s.yaml").write_text(first + text)
    assert f"s.yaml, {message}" in zseval("prompts", "--suite", "s.yaml", code=2).err


@pytest.mark.parametrize("flags", ["", "-b copa", "-b quiz", "--shots 0"])
def test_a_key_at_the_top_need_apply_to_only_one_benchmark(flags, zseval):
    Path("s.yaml").write_text(
        "split: test\nsheet: second\nexamples: more.csv\ncolumns: {context: support}\n"
        "benchmarks:\n  copa:\n  book: {file: book.xlsx}\n  quiz: {file: quiz.csv, shots: 1}"
    )
    shown = zseval("prompts", "--suite", "s.yaml", *flags.split()).out
    assert ("Look. Is 0" in shown) == (flags != "-b copa")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-b quiz.csv --sheet first", "not a workbook"),
        ("-b book.xlsx --sheet second --encoding cp1250", "not a text file"),
        ("-b quiz.csv --split-options ;", "nothing to part"),
        ("-b beside.csv --split-options ;", "nothing to part"),
        ("-b beside.csv --answers letter", "no answers to read"),
        ("-b quiz.csv --examples more.csv --shots 0", "--examples needs --shots"),
        ("-b copa --examples more.csv --shots 1 --kind blank", "--kind describes your own"),
        ("-b copa --examples more.csv --shots 1 --group-by topic", "--group-by describes"),
        ("-b copa -b sample:winogrande -f cloze -r per-char", "No rule applies to sample:winog"),
        ("-b quiz.csv --group-by=", "--group-by is empty"),
        ("-b quiz.csv --chat --tokenize separate", "Drop --tokenize"),
    ],
)
def test_a_flag_that_would_change_nothing_is_refused(flags, message, zseval):
    assert message in zseval("run", "no-such-model", *flags.split(), code=2).err


def test_a_column_that_only_the_questions_have_still_applies_to_them(zseval):
    flags = ("-b", "german.csv", "--column", "question=Frage", "--examples", "more.csv")
    first, *_ = zseval("prompts", *flags, "--shots", 1, "-f", "cloze", "--json").lines
    assert first["context"] == "Question: More?\nAnswer: x\n\nQuestion: Kalt?\nAnswer:"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": {"question": ["topic", "question"]}}, "takes one column"),
        ({"shots": 1.5}, "whole number"),
        ({"limit": True}, "whole number"),
    ],
)
def test_a_keyword_that_would_be_bent_to_fit_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        make_plan(TaskSettings(INPUTS / "clean.csv", **settings))


@pytest.mark.parametrize(
    ("name", "meant"), [("nciq", None), ("sample:sciq", None), ("social_iqa", "siqa")]
)
def test_a_benchmark_that_is_not_built_in_is_not_taken_for_a_typo(name, meant, zseval):
    error = zseval("prompts", "-b", name, code=2).err
    assert ("it is not built in. Save its questions" in error) == (meant is None)
    assert (f"Did you mean '{meant}'?" in error) == ("Did you mean" in error) == bool(meant)
