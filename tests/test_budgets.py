"""`--time`, `--against` and `--stop-early`, from the command and from Python."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
import scripted
import tiny
import torch

import zseval as package
from zseval import sweep
from zseval.backends.local.runner import Runner
from zseval.models import loader
from zseval.plans.plan import make_plan
from zseval.plans.samples import NestedSamples
from zseval.scoring import scorer
from zseval.settings import TaskSettings
from zseval.store.run_files import read_record, write_record

TWO_SETS = ["sample:copa", "sample:piqa"]
TASK = ("-b", "sample:copa", "-b", "sample:piqa", "-f", "cloze", "-r", "sum")
OPTIONS = {"benchmarks": TWO_SETS, "formats": "cloze", "rules": "sum", "progress": False}


@pytest.fixture(autouse=True)
def no_pages(monkeypatch):
    """Drawing the figures would take most of these tests' time."""
    for module in ("zseval.sweep", "zseval.results.run"):
        monkeypatch.setattr(f"{module}.as_html", lambda report, *_: report.answer.encode())


@pytest.fixture
def clock(monkeypatch):
    """A clock on which a request takes a second, and loading a model takes an hour."""
    state = SimpleNamespace(now=0.0, requests=0)
    real_score = Runner.score
    real_load = loader.load_model

    def score(runner, requests):
        state.now += len(requests)
        state.requests += len(requests)
        return real_score(runner, requests)

    def load(*arguments):
        state.now += 3600
        return real_load(*arguments)

    monkeypatch.setattr(Runner, "score", score)
    monkeypatch.setattr(loader, "load_model", load)
    monkeypatch.setattr(scorer, "time", SimpleNamespace(perf_counter=lambda: state.now))
    return state


def overconfident():
    model = tiny.model()
    with torch.no_grad():
        model.transformer.ln_f.weight *= 3
    return model


@pytest.fixture(scope="module")
def base(tmp_path_factory, model_folder):
    """A run on 220 questions that are in no file."""
    folder = tmp_path_factory.mktemp("runs") / "base"
    questions = {"quiz": scripted.questions(range(220))}
    run = package.evaluate(model_folder, **OPTIONS | {"benchmarks": questions}, cache=False)
    write_record(run._analysis.record, folder)
    return folder


@pytest.mark.parametrize("whole", [{}, {"sample": 20}])
def test_a_rounds_sample_is_that_of_the_flag(whole):
    samples = NestedSamples(make_plan(TaskSettings(TWO_SETS, seed=3, shots=1, **whole)), {})
    flagged = make_plan(TaskSettings(TWO_SETS, seed=3, shots=1, sample=7))
    assert samples.of_size(7).groups == flagged.groups
    assert samples.of_size(7).info == flagged.info


def test_time_gives_an_ordinary_sample_and_later_models_get_it(zseval, model_folder, clock):
    other = tiny.save(tiny.model(seed=1), Path("other"))
    printed = zseval("run", model_folder, other, *TASK, "--time", 50, "--out", "all", "--json").json
    first, second = printed["runs"]
    size = first["selection"]["sample"]
    assert 40 <= first["timings"]["scoring_seconds"] <= 55
    assert [benchmark["items"] for benchmark in first["benchmarks"]] == [size, size]
    assert second["benchmarks"] == first["benchmarks"]

    timed = package.load_run("all/tiny")
    sampled = package.evaluate(model_folder, **OPTIONS, sample=size, cache=False)
    assert timed.items().equals(sampled.items())
    assert tiny.logprobs(timed) == tiny.close_to(tiny.logprobs(sampled))
    assert timed.info["counts"] == sampled.info["counts"]
    assert timed.info["tokens"]["asked"] == sampled.info["tokens"]["asked"]


def test_a_stopped_run_is_whole_and_goes_on(zseval, model_folder, clock, monkeypatch):
    def write_until_stopped(record, folder, replacing):
        write_record(record, folder, replacing)
        if len(record.items) >= 8:
            raise KeyboardInterrupt

    command = ("run", model_folder, *TASK, "--out", "run")
    with monkeypatch.context() as patched:
        patched.setattr(sweep, "write_record", write_until_stopped)
        zseval(*command, "--time", 1000, code=130)
    assert (
        "sample of 4 items of each benchmark. Under --time 1000, tiny took 8 of the 60"
        in zseval("report", "run").text
    )

    again = zseval(*command, "--time", 20, "--json").json["runs"][0]
    assert again["counts"]["cached"] == 16
    assert 8 < again["counts"]["items"] < 60
    assert "No larger sample fits" in zseval(*command, "--time", 5, "--no-cache").err
    assert read_record(Path("run")).info.item_count == again["counts"]["items"]

    for other in ("--sample 2", "--seed 1", "--dtype bfloat16", "-r pmi"):
        assert "Only a larger sample of itself" in zseval(*command, *other.split(), code=2).err
    Path("run/report-custom.html").touch()
    assert zseval(*command, "--sample", 25, "--json").json["runs"][0]["counts"]["items"] == 50
    assert not Path("run/report-custom.html").exists()
    # It is an ordinary run now.
    assert "never overwritten" in zseval(*command, "--time", 1000, code=2).err


def test_a_rival_process_is_not_overwritten():
    small, rival, large = (scripted.record("sample:copa", sample=size) for size in (2, 9, 4))
    write_record(rival, Path("run"))
    with pytest.raises(package.InputError, match="never overwritten"):
        write_record(large, Path("run"), replacing=small.info)


def test_every_step_of_a_timed_training_has_the_first_ones_items(clock):
    options = OPTIONS | {"tokenizer": tiny.tokenizer(), "out": "curve"}
    evaluator = package.Evaluator(**options, time=30)
    first = evaluator(tiny.model(), step=0)
    assert clock.requests == first.info["counts"]["distinct"] + 1  # one warms the model up
    resumed = package.Evaluator(**options, time=1000)
    for run in (evaluator(tiny.model(), step=1), resumed(tiny.model(), step=2)):
        assert run.items().equals(first.items())
    assert len(first.items()) < 60


def chat_tokenizer():
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}"
    return tokenizer


@pytest.mark.parametrize(
    "options",
    [
        {"benchmarks": ["sample:copa", "sample:winogrande"], "rules": "all", "limit": 2},
        {"benchmarks": "sample:piqa", "shots": 2, "sample": 3, "bos": True, "tokenize": "joint"},
        {"benchmarks": "sample:siqa", "shots": 2, "limit": 2, "chat": True, "system": "Be brief."},
        {"benchmarks": [{"context": "Ice is", "continuation": "cold"}] * 2, "kind": "target"},
        {"benchmarks": [{"text": "Ice is cold. " * 20}], "kind": "text", "max_length": 16},
    ],
    ids=["rules", "examples", "chat", "target", "text"],
)
def test_against_asks_exactly_what_the_run_asked(options):
    model = tiny.model()
    tokenizer = chat_tokenizer()
    package.evaluate(model, tokenizer=tokenizer, **options).save("base")
    stored = package.load_run("base")
    again = package.evaluate(model, tokenizer=tokenizer, against="base")
    assert again.scores().to_pylist() == stored.scores().to_pylist()
    assert again.metrics() == stored.metrics()
    assert {change["difference"] for change in again.comparison.measures} == {0}


@pytest.mark.parametrize("name", ["run-v1", "run-v2"])
def test_against_a_run_of_an_earlier_format(name, model_folder):
    run = package.evaluate(model_folder, against=tiny.FIXTURES / name)
    stored = package.load_run(tiny.FIXTURES / name)
    assert run.scores()["context"].equals(stored.scores()["context"])
    assert sum(run.comparison.shared_items.values()) == len(stored.items())


def test_against_prints_what_compare_prints(zseval, base):
    worse = tiny.save(overconfident(), Path("worse"))
    failed = zseval("run", worse, "--against", base, "--check", "--out", "run", "--json", code=3)
    compared = zseval("compare", base, "run", "--check", "--json", code=3)
    assert failed.json["comparison"] == compared.json
    assert [run["label"] for run in failed.json["runs"]] == ["worse"]
    assert failed.err.endswith(compared.err.partition("Error")[2])
    assert "worse fails: it needs 47.3% more bits" in Path("run/comparison.html").read_text()
    allowed = zseval("run", worse, "--against", base, "--check", "--max-bits", 999, "--out", "run")
    assert allowed.out == zseval("compare", base, "run", "--check", "--max-bits", 999).out


def test_stop_early_fails_at_the_first_look(base):
    with pytest.raises(package.CheckFailedError, match="Bits per byte on quiz rose") as failure:
        package.evaluate(
            overconfident(), tokenizer=tiny.tokenizer(), against=base, stop_early=True, check=True
        )
    run = failure.value.run
    assert run.comparison.shared_items == {"quiz": 50}
    assert run.comparison.level == run.info["rounds"]["level"] == 0.025 / 3


def test_stop_early_passes_early_and_goes_on_for_a_narrower_margin(zseval, base, model_folder):
    command = ("run", model_folder, "--against", base, "--stop-early", "--check", "--out", "run")
    passed = zseval(*command, "--margin", 4)
    assert "took 100 of the 220 items" in passed.text
    assert "99.17% interval" in passed.text
    assert "is already in run" in zseval(*command, "--margin", 4).err

    failed = zseval(*command, "--margin", 1, "--json", code=3)
    (warning,) = [line for line in failed.err.splitlines() if "Even an unchanged model" in line]
    assert "97.5% interval" in warning
    assert failed.json["comparison"]["level"] == 0.025
    assert failed.json["runs"][0]["counts"]["items"] == 220
    assert failed.json["runs"][0]["counts"]["cached"] == 200


def test_a_run_that_is_out_of_time_does_not_pass_a_margin(zseval, base, model_folder, clock):
    flags = ("--stop-early", "--time", 130, "--check", "--margin", 4, "--json")
    failed = zseval("run", model_folder, "--against", base, *flags, code=3)
    assert 50 < failed.json["comparison"]["shared_items"]["quiz"] < 70
    assert failed.json["comparison"]["level"] == 0.025 / 4
    assert "Some items were not scored" in failed.err


def test_against_a_run_that_lacks_its_prompts(zseval, model_folder):
    shutil.copytree(tiny.FIXTURES / "run-v1", "stripped")
    scores = pq.read_table("stripped/scores.parquet")
    pq.write_table(scores.drop_columns("context"), "stripped/scores.parquet")
    assert "lacks its prompts" in zseval("run", model_folder, "--against", "stripped", code=2).err

    write_record(scripted.record("sample:copa", shots=1), Path("no-chat"))
    refusal = zseval("run", model_folder, "--against", "no-chat", "--chat", code=2).err
    assert "lacks its prompts as a chat" in refusal
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--time 0", "--time must be"),
        ("--time inf", "--time must be"),
        ("--stop-early", "--stop-early needs a run"),
        ("--check", "--check needs a run"),
        ("--margin 1", "--margin needs a run"),
        ("--against BASE --max-bits 1", "Add --check"),
        ("--against BASE --margin -1", "--margin must be"),
        ("--against BASE -b copa --shots 0", "Drop -b and --shots"),
        ("--against nowhere", "There is no nowhere"),
        ("second-model --against BASE --stop-early", "decides on one model"),
        ("-b sample:copa --limit 1 --time 5", "no benchmark here has more than one"),
    ],
)
def test_what_could_not_work_is_refused_before_any_model(flags, message, zseval, base):
    arguments = flags.replace("BASE", str(base)).split()
    assert message in zseval("run", "no-such-model", *arguments, code=2).err
