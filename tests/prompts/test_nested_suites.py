"""A suite's max_length, and suites within suites."""

from pathlib import Path

import core_files
import pytest
import tiny

import zseval
from zseval.prompts.suites import load_suite


def suite(text, name="mine.yaml"):
    Path(name).write_text(f"version: 1\n{text}")
    return name


def test_one_evaluator_does_core_and_a_text_each_with_its_own_window_and_limit(monkeypatch):
    core_files.write_bundle(monkeypatch, count=11)
    Path("validation.txt").write_text("Ice is cold. " * 40)
    text = "benchmarks:\n  core: {suite: core, sample: 1, max_length: 200}\n"
    text += "  validation: {file: validation.txt, kind: text, max_length: 32}\n"
    options = {"tokenizer": tiny.tokenizer(), "data_dir": core_files.BUNDLE}
    both = zseval.evaluate(tiny.model(), suite=suite(text), **options)
    core = zseval.evaluate(tiny.model(), suite="core", sample=1, max_length=200, **options)
    alone = {"benchmarks": "validation=validation.txt", "kind": "text", "max_length": 32}
    validation = zseval.evaluate(tiny.model(), **alone, **options)
    assert both.metrics() == pytest.approx(
        core.metrics() | validation.metrics(), rel=1e-4, abs=1e-5
    )
    assert both.info["counts"]["truncated"] == core.info["counts"]["truncated"] > 0

    again = zseval.evaluate(tiny.model(), tokenizer=tiny.tokenizer(), against=both)
    assert tiny.logprobs(again) == tiny.close_to(tiny.logprobs(both))


def test_the_lower_of_a_suites_limit_and_the_users_holds():
    Path("book.txt").write_text("Ice is cold. " * 40)
    path = suite("max_length: 300\nbenchmarks:\n  book: {file: book.txt, kind: text}\n")
    options = {"tokenizer": tiny.tokenizer(), "suite": path}
    assert (
        zseval.evaluate(tiny.model(), **options, max_length=20).measure_results[0]["window"] == 20
    )
    with pytest.raises(zseval.InputError, match="256 tokens, so the suite's max_length cannot"):
        zseval.evaluate(tiny.model(), **options)


def test_an_entrys_keys_overrule_the_inner_suites_and_those_at_the_top_fill_in():
    suite("limit: 5\nshots: 1\nbenchmarks: [copa]\n", "inner.yaml")
    outer = suite("shots: 3\nseed: 4\nbenchmarks:\n  mine: {suite: inner.yaml, sample: 2}\n")
    (task,) = load_suite(outer).tasks
    settings = task.settings
    assert (settings.limit, settings.sample, settings.shots, settings.seed) == (None, 2, 1, 4)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{suite: mine.yaml}", "takes itself in"),
        ("{suite: coer}", "Did you mean 'core'"),
        ("{suite: core, file: mine.yaml}", "a `suite` or a `file`"),
        ("{suite: core, max_length: 1}", "2 or more"),
    ],
)
def test_a_faulty_entry_is_refused_with_its_line(entry, message):
    with pytest.raises(zseval.InputError, match=f"3.*{message}"):
        load_suite(suite(f"benchmarks:\n  inner: {entry}\n"))
