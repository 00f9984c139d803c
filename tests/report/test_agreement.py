"""Whatever the situation and the kinds, everything that states a verdict states the same one."""

import re
from dataclasses import replace

import msgspec
import numpy as np
import pinned
import pyarrow as pa
import pytest
import scripted
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st

import zseval
from zseval.analysis.compare.check import Outcome, check
from zseval.analysis.compare.comparison import compare_systems
from zseval.analysis.compare.early_stopping import is_settled
from zseval.analysis.compare.systems import System
from zseval.analysis.records.comparisons import comparison_json
from zseval.analysis.run.analysis import analyse
from zseval.report.document import Sentences, Table
from zseval.report.reports import comparison_report, run_report
from zseval.report.tables.entries import change_entry
from zseval.settings import BudgetSettings
from zseval.stats.verdicts import Verdict, judge
from zseval.store.run_files import read_record

BENCHMARKS = {
    "quiz": "quiz: {file: quiz.jsonl}",
    "copa": "sample:copa: {limit: 20}",
    "ends": "ends: {file: ends.jsonl, kind: target}",
    "docs": "docs: {file: docs.jsonl, kind: text}",
}
MIXES = [("quiz", "docs"), ("ends", "docs"), ("quiz", "copa", "ends", "docs")]
# How many runs each system has.
SITUATIONS = {
    "two": (1, 1),
    "many": (1, 1, 1, 1),
    "checkpoints": (1, 1, 1),
    "recipes": (2, 3),
}
COUNTED = ("accuracy", "acc")
SAYS_SIGNIFICANT = re.compile(r"(?<!not )(?<!no )significant(ly)? (better|worse|behind|gain|loss)")


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A run of each kind alone, and of some mixes."""
    folder = tmp_path_factory.mktemp("agreement")
    texts = [f"the cat {'sat on a mat ' * (1 + n % 4)}{n}" for n in range(14)]
    files = {
        "quiz": scripted.questions(range(30)),
        "ends": [{"context": text, "target": " sat"} for text in texts],
        "docs": [{"text": text} for text in texts],
    }
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_bytes(b"\n".join(map(msgspec.json.encode, rows)))
    records = [read_record(pinned.STORED / kind / "0") for kind in pinned.KINDS]
    for mix in MIXES:
        lines = ["version: 1", "formats: [cloze]", "rules: [sum]", "benchmarks:"]
        lines += [f"  {BENCHMARKS[name]}" for name in mix]
        (folder / "suite.yaml").write_text("\n".join(lines))
        run = zseval.evaluate(tiny.model(), tokenizer=tiny.tokenizer(), suite=folder / "suite.yaml")
        run.save(folder / "-".join(mix))
        records.append(read_record(folder / "-".join(mix)))
    return records.__getitem__  # Hypothesis would print a list in full


def changed(record, label, step, generator):
    """The same requests, as a model of another skill would score them."""
    skill, fluency = generator.choice([-3, 0, 0, 3]), generator.choice([0.8, 1, 1, 1.2])
    gold = {(row["benchmark"], row["item"]): row["gold"] for row in record.items.to_pylist()}

    def with_column(table, name, values):
        values = pa.array(values, table.schema.field(name).type)
        return table.set_column(table.column_names.index(name), name, values)

    rows = record.scores.to_pylist()
    is_gold = np.array([gold[row["benchmark"], row["item"]] == row["option"] for row in rows])
    logprobs = skill * is_gold - 10 + generator.normal(size=len(rows))
    scores = with_column(record.scores, "logprob", logprobs)
    scores = with_column(scores, "greedy", logprobs > -10)
    tables = dict(record.side_tables)
    if "windows" in tables:
        nats = tables["windows"]["logprob"].to_numpy()
        noise = generator.normal(1, 0.05, len(nats))
        tables["windows"] = with_column(tables["windows"], "logprob", fluency * noise * nats)
    if "metrics" in tables:
        is_right = generator.normal(skill, size=len(tables["metrics"])) > 0
        tables["metrics"] = with_column(tables["metrics"], "value", is_right.astype(float))
    info = msgspec.structs.replace(record.info, label=label, step=step)
    return replace(record, info=info, scores=scores, side_tables=tables, folder=None)


def systems_of(original, situation, seed):
    generator = np.random.default_rng(seed)
    systems = []
    for number, run_count in enumerate(SITUATIONS[situation]):
        step = number + 1 if situation == "checkpoints" else None
        name = f"t/step-{step}" if step else f"m{number}"
        labels = [name] if run_count == 1 else [f"{name}/seed-{n}" for n in range(run_count)]
        records = [changed(original, label, step, generator) for label in labels]
        systems.append(System(name, analyse(records)))
    return systems


def first_sentence(report):
    return re.split(r"(?<=[.)%a-z]\.) ", report.answer)[0]


def said(report):
    lines = [
        line for block in report.blocks if isinstance(block, Sentences) for line in block.lines
    ]
    return " ".join([report.answer, *lines])


@settings(max_examples=60)
@given(
    which=st.integers(0, len(pinned.KINDS) + len(MIXES) - 1),
    situation=st.sampled_from(list(SITUATIONS)),
    seed=st.integers(0, 999),
)
def test_every_output_gives_the_same_verdict(originals, which, situation, seed):
    systems = systems_of(originals(which), situation, seed)
    comparison = compare_systems(systems)
    report = comparison_report(comparison)
    changes = [change for pair in comparison.pairs for change in pair.summary_changes]
    differs = any(change.test.is_significant for change in changes)
    assert changes

    # The first sentence, before any clause on the right answers' bits.
    opening = first_sentence(report).partition("; in bits")[0]
    assert bool(SAYS_SIGNIFICANT.search(opening)) == differs, opening

    printed = comparison_json(comparison)
    records = [record for value in printed.values() if isinstance(value, list) for record in value]
    tests = [record for record in records if "verdict" in record]
    stars = {
        (entry.text, bool(entry.sign))
        for block in report.lead
        if isinstance(block, Table)
        for row in block.entries
        for entry in row
    }
    for change in changes:
        figures = (change.other.name, change.test.p_adjusted, change.verdict.value)
        assert figures in [(test["model"], test["p_adjusted"], test["verdict"]) for test in tests]
        assert (change_entry(change).text, change.test.is_significant) in stars
        if change.difference.excludes_zero != change.test.is_significant:
            notes = [block.note for block in report.lead if isinstance(block, Table)]
            assert re.search("interval (misses zero|is more cautious)", " ".join(notes))
    for test in tests:
        # Right and wrong answers have an exact test, which no interval mirrors.
        if test["ci_low"] is not None and test.get("measure", "accuracy") not in COUNTED:
            misses_zero = not test["ci_low"] <= 0 <= test["ci_high"]
            assert misses_zero == (test["p"] < 0.05), test

    # A margin of next to nothing leaves the verdicts to decide, also where there are no bits.
    has_points = any(change.loss_in_points for change in changes)
    comparison = compare_systems(systems, margin=1e-9 if has_points else None)
    changes = [change for pair in comparison.pairs for change in pair.summary_changes]
    failed = {
        finding.change
        for checked in check(comparison, max_bits=1e9)
        for finding in checked.findings
        if finding.outcome is Outcome.FAILED
    }
    losses = {c for c in changes if c.verdict is Verdict.WORSE and c.measure.max_rise is None}
    assert failed & set(changes) == losses
    tight = check(comparison, max_bits=1e-9)
    for pair, checked in zip(comparison.pairs, tight, strict=True):
        if any(change.verdict is Verdict.WORSE for change in pair.summary_changes):
            assert checked.outcome is Outcome.FAILED

    if situation == "two":
        # An early look asks about every summary at once, and so allows for their number.
        stops = is_settled(compare_systems(systems), BudgetSettings(against="m0", stop_early=True))
        assert stops == any(t.is_significant for t in judge([c.difference for c in changes]))
        assert differs or not stops

    if situation != "recipes":
        runs = [system.runs[0] for system in systems]
        (stranger,) = analyse([scripted.record(scripted.questions(range(500, 505)), label="x")])
        alone, beside = run_report(runs), run_report([*runs, stranger])
        assert beside.answer == alone.answer
        tables = [[b.entries for b in r.lead if isinstance(b, Table)] for r in (alone, beside)]
        assert tables[0] == tables[1]
        assert "x is not ranked" in said(beside)
