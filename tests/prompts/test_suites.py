import re
import shutil
from pathlib import Path

import pytest
import scripted
import tiny
from tiny import FIXTURES, INPUTS

from zseval.plans.plan import make_plan
from zseval.prompts.suites import tasks_of
from zseval.results.run import load_run
from zseval.settings import TaskSettings

STORED = FIXTURES / "suite-v1.yaml"


def cells(**settings):
    results = scripted.printed(None, suite=STORED, **settings)["results"]
    return [
        (r["benchmark"], r["format"], r["rule"], r["shots"], r["n"], r["headline"]) for r in results
    ]


def test_a_stored_suite_of_version_1():
    assert cells() == [
        ("sample:hellaswag", "cloze", "per-char", 0, 4, True),
        ("sample:hellaswag", "cloze", "sum", 0, 4, False),
        ("sample:copa", "cloze", "sum", 2, 3, True),
        ("quiz", "stored", "sum", 1, 4, True),
    ]


def test_formats_and_rules_add_cells_and_leave_the_headlines():
    more = cells(formats="letters", rules="pmi")
    assert [cell for cell in more if cell[-1]] == [cell for cell in cells() if cell[-1]]
    assert len(more) == 5 + 4 + 4


def test_a_given_option_overrules_the_suite_even_at_its_default_value():
    assert {cell[3:5] for cell in cells(shots=0, limit=2)} == {(0, 2)}
    assert [task.settings.split for task in tasks_of(TaskSettings("obqa", suite="card"))[1]] == [
        "harness"
    ]
    assert tasks_of(TaskSettings("obqa", suite="card", split="dev"))[1][0].settings.split == "dev"


def test_benchmarks_pick_and_add(zseval):
    def names(*given):
        return [task.source.name for task in tasks_of(TaskSettings(given, suite=STORED))[1]]

    assert names("quiz", "sample:piqa") == ["quiz", "sample:piqa"]
    assert names("sample:piqa") == ["sample:hellaswag", "sample:copa", "quiz", "sample:piqa"]
    Path("s.yaml").write_text("formats: harness\nbenchmarks: [sample:copa]")
    added = zseval("prompts", "--suite", "s.yaml", "-b", INPUTS / "clean.csv", "--json")
    assert {row["format"] for row in added.lines if row["benchmark"] == "clean"} == {"cloze"}
    assert "cloze is used" in added.err
    more = scripted.analysed(INPUTS / "clean.csv", formats="letters", suite="s.yaml")
    assert [cell.method.format for cell in more.headlines] == ["harness", "cloze"]


def test_skip_leaves_benchmarks_out(zseval):
    def names(**settings):
        return [task.source.name for task in tasks_of(TaskSettings(**settings))[1]]

    assert names(suite=STORED, skip="quiz") == ["sample:hellaswag", "sample:copa"]
    assert names(suite=STORED, skip=iter(["quiz", "sample:copa"])) == ["sample:hellaswag"]
    assert names(skip="siqa") == ["csqa", "copa", "obqa", "piqa"]
    assert names(skip=[]) == names()
    misspelt = zseval("run", "no-such-model", "--suite", "card", "--skip", "mlmu", code=2)
    assert "Unknown benchmark to skip 'mlmu'. Did you mean 'mmlu'?" in misspelt.err
    assert "leaves no benchmark" in zseval("prompts", "-b", "copa", "--skip", "copa", code=2).err


def test_skip_excuses_a_shared_key_that_only_the_skipped_benchmark_used(zseval):
    shutil.copy(INPUTS / "clean.csv", "quiz.csv")
    Path("s.yaml").write_text("encoding: utf-8\nbenchmarks: {quiz: {file: quiz.csv}, sample:copa:}")
    rows = zseval("prompts", "--suite", "s.yaml", "--skip", "quiz", "--json").lines
    assert {row["benchmark"] for row in rows} == {"sample:copa"}


@pytest.mark.parametrize("command", ["prompts", "data"])
@pytest.mark.parametrize("name", ["copa", "boolq"])  # from its authors, and from the Hub
def test_a_failed_download_points_to_skip(command, name, zseval):
    Path("s.yaml").write_text(f"benchmarks: [sample:piqa, {name}]")
    assert f"add --skip {name}." in zseval(command, "--suite", "s.yaml", code=1).err
    zseval(command, "--suite", "s.yaml", "--skip", name)
    assert "--skip" not in zseval(command, "-b", name, code=1).err


def test_the_built_in_suites():
    def described(suite):
        tasks = tasks_of(TaskSettings(suite=suite))[1]
        return [
            (t.source.name, list(t.settings.formats), list(t.settings.rules), t.settings.shots)
            for t in tasks
        ]

    assert described("paper") == described(None)
    assert described("card") == [*described("commonsense"), ("mmlu", ["harness"], ["sum"], 5)]
    assert [name for name, _, rules, _ in described("commonsense") if rules[0] == "sum"] == [
        "boolq",
        "siqa",
        "winogrande",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("benchmarks:\n  mmlu: {shot: 5}", "line 3: Unknown key 'shot'. Did you mean 'shots'?"),
        ("benchmarks:\n  mmlu:\n  helaswag:", "line 4: Unknown benchmark 'helaswag'"),
        ("benchmarks:\n  mmlu:\n  mmlu:", "line 4: mmlu is given twice"),
        ("benchmarks:\n  mmlu: {shots: five}", "line 3: Expected a whole number"),
        ("rules: [sum, pmii]\nbenchmarks: [mmlu]", "line 2: Unknown rule 'pmii'"),
        ("split: tset\nbenchmarks: [mmlu]", "line 2: Unknown split 'tset'"),
        ("limit: 1\nsample: 1\nbenchmarks: [mmlu]", "line 3: --limit takes"),
        ("benchmarks:\n  quiz: {file: absent.csv}", "line 3: There is no absent.csv"),
        ("benchmarks:\n  copa: {file: s.yaml}", "line 3: 'copa' must be"),
        ("benchmarks:", "needs `benchmarks`"),
    ],
)
def test_a_faulty_suite_names_its_line_before_any_model_loads(text, message, zseval):
    Path("s.yaml").write_text(f"version: 1\n{text}")
    assert message in zseval("run", "no-such-model", "--suite", "s.yaml", code=2).err


def test_one_table_for_a_suite_in_the_terminal_and_every_export(zseval, model_folder):
    output = zseval("run", model_folder, "--suite", STORED, "--out", "run", "--json").json
    headlines = [result["accuracy"] for result in output["results"] if result["headline"]]
    (mean,) = output["headline_means"]
    assert mean["accuracy"] == pytest.approx(sum(headlines) / 3)
    assert load_run("run").metrics()["mean/headline/accuracy"] == mean["accuracy"]
    shown = zseval("report", "run", *(f"--export=t.{kind}" for kind in ("md", "tex", "html"))).out
    row = r"[^\d]*".join(["tiny", *(f"{value:.1f}" for value in (*headlines, mean["accuracy"]))])
    for text in (shown, *(Path(f"t.{kind}").read_text("utf-8") for kind in ("md", "tex", "html"))):
        assert re.search(row, re.sub(r"<small>.*?</small>|<[^>]*>|\(.*?\)", " ", text))
        assert "2-shot" in text


def test_the_callback_takes_a_suite_without_its_own_defaults():
    from zseval.integrations import ZsevalCallback

    trainer = tiny.trainer()
    trainer.add_callback(ZsevalCallback(trainer, suite=STORED, benchmarks="quiz"))
    trainer.evaluate()
    logged = {key for entry in trainer.state.log_history for key in entry}
    assert {key for key in logged if re.match("(quiz|mean)/.*/accuracy", key)} == {
        "quiz/stored/sum/accuracy",
        "mean/headline/accuracy",
    }


def test_files_of_one_name_can_be_named_apart(zseval):
    for folder in "ab":
        Path(folder).mkdir()
        shutil.copy(INPUTS / "clean.csv", f"{folder}/test.csv")
    assert "-b NAME=FILE" in zseval("prompts", "-b", "a/test.csv", "-b", "b/test.csv").err
    shutil.copy(INPUTS / "clean.csv", "x=y.csv")
    info = make_plan(TaskSettings(["mmlu=a/test.csv", "b/test.csv", "x=y.csv"])).info
    assert [(b.name, b.kind, b.path) for b in info.benchmarks] == [
        ("mmlu", "file", "a/test.csv"),
        ("test", "file", "b/test.csv"),
        ("x=y", "file", "x=y.csv"),
    ]
