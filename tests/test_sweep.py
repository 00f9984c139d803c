"""What `zseval run` does with the runs that are already in its folder."""

import gc
import json
import os
import shutil
import weakref
from importlib import metadata
from pathlib import Path

import openpyxl
import peft
import pyarrow.parquet as pq
import pytest
import tiny
import transformers

from zseval import sweep
from zseval.models import loader
from zseval.models.files import hashes
from zseval.models.files.expansion import expand
from zseval.results.run import load_run
from zseval.scoring.cache import SCORING_VERSION
from zseval.store import record
from zseval.store.folders import new_folder
from zseval.store.run_files import write_record

SMALL = ("-b", "sample:copa", "--limit", 4)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def edit_info(folder, **changes):
    path = Path(folder, "run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_several_models_share_a_parent_that_may_grow(zseval, model_folder):
    output = zseval("run", model_folder, model_folder, *SMALL, "--out", "all", "--json").json
    assert [run["label"] for run in output["runs"]] == ["tiny", "tiny again"]
    zseval("run", model_folder, *SMALL, "--out", "all", "--label", "third")
    assert {path.name for path in Path("all").iterdir()} == {
        "tiny",
        "tiny-again",
        "third",
        "report.html",
        "order.json",
    }
    assert "third" in Path("all/report.html").read_text("utf-8")
    for other, part in (
        ("--limit 3", "items"),
        ("--dtype bfloat16", "dtype"),
        ("-r pmi -r sum", "rules"),
        ("-f listed -f cloze", "prompts"),
        ("--bos", "start token"),
        ("--tokenize joint", "tokenisation"),
    ):
        refusal = zseval("run", model_folder, *SMALL, *other.split(), "--out", "all", code=2).err
        assert f"differs in its {part}" in refusal


def test_the_first_model_named_stays_the_base_of_its_folder(zseval, model_folder):
    def base_in_report():
        return zseval("report", "all", "--json").json["comparison"]["effects"][0]["baseline"]

    def run(*labels):
        named = [part for label in labels for part in (model_folder, "--label", label)]
        zseval("run", *named, *SMALL, "-f", "cloze", "--out", "all")

    run("z", "m")
    page = Path("all/report.html").read_bytes()
    zseval("report", "all", "--export", "table.md")
    assert Path("all/report.html").read_bytes() == page
    run("a")
    assert base_in_report() == "z"
    run("m", "a")
    assert base_in_report() == "m"


def test_runs_that_start_together_get_folders_of_their_own():
    assert len({new_folder("gpt2") for _ in range(3)}) == 3


def test_a_run_that_arrives_during_a_sweep_is_checked_too(zseval, model_folder, monkeypatch):
    zseval("run", model_folder, *SMALL, "--dtype", "bfloat16", "--out", "rival")

    def write_as_a_rival_finishes(record, folder, replacing):
        write_record(record, folder, replacing)
        Path("rival").rename("all/tiny-again")

    monkeypatch.setattr(sweep, "write_record", write_as_a_rival_finishes)
    outcome = zseval("run", model_folder, model_folder, *SMALL, "--out", "all", code=2)
    assert "differs in its dtype" in outcome.err


def test_a_final_model_beside_its_checkpoints_and_a_changed_config(zseval, tmp_path):
    for folder in ("training", "training/checkpoint-5"):
        tiny.save(tiny.model(), tmp_path / folder)
    arguments = ("run", "training", *SMALL, "-f", "cloze", "--out", "curve", "--json")
    assert [run["label"] for run in zseval(*arguments).json["runs"]] == [
        "training/checkpoint-5",
        "training/final",
    ]
    tiny.save(tiny.model(layer_norm_epsilon=0.1), tmp_path / "training")
    assert "differs in its config or tokenizer" in zseval(*arguments, code=2).err


def test_checkpoints_in_numeric_order_and_then_one_more(zseval, tmp_path, monkeypatch):
    loaded, load = [], loader.load_model

    def load_alone(source, *settings):
        gc.collect()
        assert all(model() is None for _, model in loaded)
        model = load(source, *settings)
        loaded.append((Path(source.name).name, weakref.ref(model)))
        return model

    monkeypatch.setattr(loader, "load_model", load_alone)
    tiny.tokenizer().save_pretrained("training")
    for steps in ((100, 2, 10), (20,)):
        for step in steps:
            tiny.model(seed=step).save_pretrained(f"training/checkpoint-{step}")
        output = zseval(
            "run", "training", *SMALL, "-f", "cloze", "--out", "curve", "--no-cache", "--json"
        ).json
    assert [name for name, _ in loaded] == [f"checkpoint-{step}" for step in (2, 10, 100, 20)]
    assert [run["step"] for run in output["runs"]] == [2, 10, 20, 100]
    assert "Learning curves" in Path("curve/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("file", "first", "second"),
    [
        ("q.csv", "--answers from-0", "--answers from-1"),
        ("q.csv", "--answers from-0", "--answers from-0 --column answer=other"),
        ("q.csv", "--answers from-0", "--answers from-0 --encoding cp1250"),
        ("q.xlsx", "--sheet A", "--sheet B"),
    ],
)
def test_the_same_file_read_another_way_is_another_run(file, first, second, zseval, model_folder):
    Path("q.csv").write_text("question,A,B,C,answer,other\nCafé?,x,y,z,1,2", "utf-8")
    book = openpyxl.Workbook()
    for gold in "AB":
        sheet = book.create_sheet(gold)
        sheet.append(["question", "A", "B", "answer"])
        sheet.append(["Q", "x", "y", gold])
    book.save("q.xlsx")
    arguments = ("run", model_folder, model_folder, "-b", file, "--out", "all")
    zseval(*arguments, *first.split())
    assert "differs in its items" in zseval(*arguments, *second.split(), code=2).err
    assert "already in" in zseval(*arguments, *first.split()).err


def test_a_run_of_an_older_scoring_version_is_scored_again_beside_itself(zseval, model_folder):
    arguments = (*SMALL, "-f", "cloze", "--out", "all", "--json")
    zseval("run", model_folder, model_folder, *arguments)
    for name in ("tiny", "tiny-again"):
        edit_info(f"all/{name}", scoring_version=0)
    before = contents("all/tiny")
    assert "older scoring version" in zseval("run", model_folder, *arguments).err
    assert contents("all/tiny") == before
    assert Path(f"all/tiny/scoring-{SCORING_VERSION}/report.html").exists()
    runs = zseval("report", "all", "--json").json["runs"]
    assert [run["scoring_version"] for run in runs] == [SCORING_VERSION, 0]
    assert load_run("all/tiny").info["scoring_version"] == SCORING_VERSION
    assert "mix scoring versions" in " ".join(zseval("report", "all").out.split())
    assert "tiny again" in Path("all/report.html").read_text("utf-8")
    assert "already in" in zseval("run", model_folder, *arguments).err
    other = zseval("run", model_folder, model_folder, *arguments, "--limit", 3, code=2)
    assert "differs in its items" in other.err


def test_a_curve_grows_after_an_upgrade_of_transformers(zseval, monkeypatch):
    arguments = ("run", "training", *SMALL, "-f", "cloze", "--out", "curve")
    tiny.save(tiny.model(), "training/checkpoint-1")
    zseval(*arguments)
    version = metadata.version
    monkeypatch.setattr("zseval.models.source.transformers.__version__", "5.99.0")
    upgraded = record._library_versions() | {"transformers": "5.99.0"}
    monkeypatch.setattr(record, "_library_versions", lambda: upgraded)
    tiny.save(tiny.model(seed=1), "training/checkpoint-2")
    output = zseval(*arguments)
    assert "checkpoint-1 is already in" in output.err
    assert f"transformers {version('transformers')} and 5.99.0" in " ".join(output.out.split())


@pytest.mark.parametrize(("fault", "code"), [(KeyboardInterrupt, 130), (OSError("No space"), 1)])
def test_the_same_command_finishes_an_interrupted_report(
    fault, code, zseval, model_folder, monkeypatch
):
    def fail(*_):
        raise fault

    arguments = ("run", model_folder, *SMALL, "-f", "cloze", "--out", "run")
    with monkeypatch.context() as patched:
        patched.setattr("zseval.sweep.write_whole", fail)
        zseval(*arguments, code=code)
    stored = contents("run")
    assert "Loading" not in zseval(*arguments, "--no-cache").err
    assert contents("run").keys() - stored.keys() == {Path("run/report.html")}
    assert "keeps the label that it has there, tiny" in zseval(*arguments, "--label", "b").err
    assert "never overwritten" in zseval(*arguments, "--limit", 3, code=2).err
    assert contents("run").items() >= stored.items()


@pytest.mark.parametrize("lacking", ["everything", "weights", "half the weights", "tokenizer"])
def test_a_checkpoint_that_is_being_written_is_named_and_skipped(lacking, zseval):
    for step in (1, 2, 3):
        tiny.save(tiny.model(seed=step), f"training/checkpoint-{step}")
    weights = Path("training/checkpoint-2/model.safetensors")
    weights.write_bytes(weights.read_bytes()[: 50_000 if "half" in lacking else None])
    lost = {"everything": "*", "weights": weights.name, "tokenizer": "tokenizer*"}
    for path in weights.parent.glob(lost.get(lacking, "nothing")):
        path.unlink()
    arguments = ("run", "training", *SMALL, "-f", "cloze", "--out", "curve", "--json")
    output = zseval(*arguments)
    assert [run["step"] for run in output.json["runs"]] == [1, 3]
    assert "Warning: Skipping training/checkpoint-2" in output.err
    tiny.save(tiny.model(), weights.parent)
    assert [run["step"] for run in zseval(*arguments).json["runs"]] == [1, 2, 3]


@pytest.mark.parametrize("name", ["step_{}", "global_step{}", "step{}", "iter_{:07}"])
def test_other_trainers_names_for_checkpoints(name):
    for step in (100, 20, 3):
        Path("training", name.format(step)).mkdir(parents=True)
    assert [target.step for target in expand(["training"], [])] == [3, 20, 100]


def test_no_unchanged_file_is_hashed_twice(zseval, monkeypatch):
    weights = tiny.save(tiny.model(), Path("training/checkpoint-1")) / "model.safetensors"
    hashed, read = [], hashes._read_and_hash
    monkeypatch.setattr(hashes, "SMALLEST_REMEMBERED", 0)
    monkeypatch.setattr(hashes, "SETTLED_SECONDS", 0)
    monkeypatch.setattr(
        hashes, "_read_and_hash", lambda path: hashed.append(path.name) or read(path)
    )
    arguments = ("run", "training", *SMALL, "-f", "cloze", "--out", "curve")
    zseval(*arguments)
    zseval(*arguments)
    assert hashed.count(weights.name) == 1
    before = weights.stat()
    weights.write_bytes(weights.read_bytes()[:-4] + bytes([1, 2, 3, 4]))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "differs in its weights" in zseval(*arguments, code=2).err


@pytest.mark.parametrize("model", ["training/checkpoint-1", "training/checkpoint-2", "adapter"])
def test_a_run_holds_no_path_beyond_what_was_typed(model, zseval, tmp_path):
    tiny.tokenizer().save_pretrained("training")
    tiny.model().save_pretrained("training/checkpoint-1")
    base = tiny.save(tiny.model("llama"), tmp_path / "training/checkpoint-2")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(base)
    peft.get_peft_model(loaded, peft.LoraConfig(r=2)).save_pretrained("adapter")
    shutil.copy(tiny.INPUTS / "clean.csv", "q.csv")
    shutil.copy(tiny.FIXTURES / "template-v1.yaml", "own.yaml")
    zseval("run", model, "-b", "q.csv", "-f", "own.yaml", "--out", "run")
    tables = [pq.read_table(file).to_pylist() for file in Path("run").glob("*.parquet")]
    assert tables
    assert str(tmp_path) not in str([tables, contents("run")])
