"""Texts and targets through the commands: reports, comparisons, the check, curves and storage."""

import copy
import csv
import json
import random
import shutil
from pathlib import Path

import pytest
import tiny
import torch

import zseval as api
from zseval.store.run_files import write_record

FIXTURES = Path(__file__).parents[1] / "fixtures"
WORDS = [
    "the",
    "cat",
    "sat",
    "on",
    "a",
    "mat",
    "and",
    "then",
    "ran",
    "to",
    "its",
    "house",
    "under",
    "blue",
    "sky",
]
SUITE = """version: 1
formats: [cloze]
rules: [sum]
benchmarks:
  docs: {file: docs.jsonl, kind: text, group_by: topic}
  book: {file: book.txt, kind: text}
  ends: {file: ends.jsonl, kind: target}
  sample:copa: {limit: 6}
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Runs in KIND/MODEL. `damaged` is `base` with a sharper head, and so is worse."""
    folder, generator = tmp_path_factory.mktemp("perplexities"), random.Random(0)

    def words(count):
        return " ".join(generator.choices(WORDS, k=count))

    documents = [{"text": words(20 + 3 * n), "topic": "ab"[n % 2]} for n in range(10)]
    ends = [{"context": words(6), "continuation": words(1)} for _ in range(8)]
    for name, rows in (("docs", documents), ("ends", ends)):
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (folder / "book.txt").write_text(words(150))
    (folder / "suite.yaml").write_text(SUITE)
    base = tiny.model()
    damaged = copy.deepcopy(base)
    with torch.no_grad():
        damaged.transformer.ln_f.weight *= 2

    def save(kind, label, model=base, step=None, **options):
        options = {"tokenizer": tiny.tokenizer(), "max_length": 64, **options}
        picked = {"mixed": None, "curve": ["docs", "ends"]}.get(kind, [kind])
        evaluator = api.Evaluator(
            suite=folder / "suite.yaml", benchmarks=picked, label=label, **options
        )
        write_record(evaluator(model, step=step)._analysis.record, folder / kind / Path(label).name)

    for kind in ("docs", "book", "mixed"):
        save(kind, "base")
        save(kind, "damaged", damaged)
    for kind in ("docs", "book"):
        save(kind, "llama", tokenizer=tiny.llama_tokenizer())
    save("docs", "short", max_length=32)
    save("curve", "t/checkpoint-0", step=0)
    save("curve", "t/checkpoint-5", damaged, step=5)
    return folder


def measures_tested(zseval, runs, kind, other):
    output = zseval("compare", runs / kind / "base", runs / kind / other, "--json").json
    return {record["measure"] for record in output["measures"]}


def test_one_text_has_no_accuracy_and_every_output_names_its_windows(runs, zseval):
    run = runs / "book/base"
    exports = [f"--export=out.{suffix}" for suffix in ("md", "tex", "csv")]
    assert "in windows of 64 tokens" in zseval("report", run, *exports, "--items=items.csv").text
    for file in (run / "report.html", Path("out.md"), Path("out.tex")):
        assert "windows of 64 tokens" in " ".join(file.read_text().split())
    for file in ("out.csv", "items.csv"):
        assert {row["window"] for row in csv.DictReader(Path(file).read_text().splitlines())} == {
            "64"
        }
    zseval("report", run, "--only", "model-index", "--export", "card.yaml")
    assert "token perplexity (windows of 64 tokens)" in Path("card.yaml").read_text()
    output = zseval("report", run, "--json").json
    assert output["results"] == output["headline_means"] == []
    assert len(output["measure_results"]) == 3
    assert all(r["ci_low"] < r["value"] < r["ci_high"] for r in output["measure_results"])


def test_a_text_stays_out_of_the_mean_and_a_target_is_in_it(runs, zseval):
    output = zseval("report", runs / "mixed", "--json", "--items=i.parquet", "--export=o.csv").json
    assert output["headline_means"][0]["benchmarks"] == ["ends", "sample:copa"]
    measures = output["comparison"]["measures"]
    (mean,) = [record for record in measures if record["benchmark"] == "mean"]
    assert (mean["measure"], mean["n"]) == ("bits_per_byte", 14)
    verdicts = {(r["benchmark"], r["measure"]): r["verdict"] for r in measures}
    assert verdicts["docs", "word_perplexity"] == verdicts["ends", "perplexity"] == "hurts"
    assert "docs by topic" in zseval("report", runs / "mixed/base").text


def test_only_runs_that_cut_a_text_alike_are_paired_by_token_or_window(runs, zseval):
    per_document = {"bits_per_byte", "word_perplexity"}
    assert measures_tested(zseval, runs, "book", "damaged") == {*per_document, "token_perplexity"}
    assert measures_tested(zseval, runs, "docs", "llama") == per_document
    assert measures_tested(zseval, runs, "docs", "short") == per_document
    assert measures_tested(zseval, runs, "book", "llama") == set()
    text = zseval("compare", runs / "book/base", runs / "book/llama").text
    assert "There is no test" in text
    assert "tokenizers differ" in text
    assert "token perplexity" not in zseval("report", runs / "book").text


def test_the_check_allows_a_text_one_percent(runs, zseval):
    base, damaged = runs / "docs/base", runs / "docs/damaged"
    assert "than the limit of +1%" in zseval("compare", base, damaged, "--check", code=3).err
    zseval("compare", base, damaged, "--check", "--max-bits", 200)
    zseval("compare", damaged, base, "--check", "--items", "documents.jsonl")
    documents = [json.loads(line) for line in Path("documents.jsonl").read_text().splitlines()]
    assert [document["logprob"] > document["base_logprob"] for document in documents] == [True] * 10


@pytest.mark.parametrize(
    ("base", "other", "flags", "message"),
    [
        ("docs/base", "docs/short", ["--check"], "--max-length 32"),
        ("book/base", "book/llama", ["--check"], "tokenizers differ"),
        ("mixed/base", "docs/base", ["--check"], "items of book"),
        ("docs/base", "docs/damaged", ["--margin", 1], "nothing here has an accuracy"),
    ],
)
def test_what_cannot_be_checked_is_refused(base, other, flags, message, runs, zseval):
    assert message in zseval("compare", runs / base, runs / other, *flags, code=2).err


def test_a_curve_follows_a_text(runs, zseval):
    assert "at step 5, a significant loss" in zseval("report", runs / "curve").text
    assert "docs, in windows of 64 tokens" in (runs / "curve/report.html").read_text()


def test_a_run_of_format_3_opens_whole_and_its_windows_are_checked(zseval):
    """The fixture and its expected output are never regenerated: users hold runs like it."""
    folder = shutil.copytree(FIXTURES / "run-v3", Path("run"))
    output = zseval("report", folder, "--json").json
    for kind, records in json.loads((FIXTURES / "run-v3.expected.json").read_text()).items():
        pairs = zip(output[kind], records, strict=True)
        kept = [{key: got[key] for key in want} for got, want in pairs]
        assert kept == [pytest.approx(record) for record in records]
    (folder / "windows.parquet").unlink()
    assert "is damaged. windows.parquet" in zseval("report", folder, code=2).err
