"""CORE from its files to its figure, against a plain loop that follows docs/protocol.md."""

import functools
import hashlib
import http.server
import math
import random
import shutil
import threading
import zipfile
from dataclasses import replace
from pathlib import Path

import core_files
import pytest
import tiny
import torch
from core_files import BUNDLE

import zseval as package
from zseval.errors import InputError
from zseval.plans.plan import make_plan
from zseval.settings import TaskSettings
from zseval.store.run_files import write_record
from zseval.tasks.catalog import CORE_TASKS

LIMIT = 96  # tokens, which is fewer than many texts with ten examples have


@pytest.fixture
def rows_by_task(monkeypatch):
    return core_files.write_bundle(monkeypatch)


def texts_of(row, delimiter):
    if "choices" in row:
        return [row["query"] + delimiter + choice for choice in row["choices"]]
    if "context_options" in row:
        return [context + delimiter + row["continuation"] for context in row["context_options"]]
    return [row["context"].strip() + delimiter + row["continuation"]]


def shared_length(sequences):
    columns = list(zip(*sequences, strict=False))
    return next((n for n, column in enumerate(columns) if len(set(column)) > 1), len(columns))


@torch.no_grad()
def plain_item(model, task, rows, place):
    """Give each option's log-probability and scored tokens, and whether the item is right."""
    row = rows[place]
    others = [other for other in range(len(rows)) if other != place]
    examples = [rows[other] for other in random.Random(1234 + place).sample(others, task.shots)]
    lead = "".join(texts_of(e, task.delimiter)[e.get("gold", 0)] + "\n\n" for e in examples)
    encode = tiny.tokenizer().encode
    sequences = [[0, *encode(lead + text)] for text in texts_of(row, task.delimiter)]
    if task.kind == "target":
        prompt = (lead + row["context"].strip() + task.delimiter).strip()
        counts = [len(sequences[0]) - 1 - len(encode(prompt))]
    elif task.kind == "blank":
        counts = [shared_length([sequence[::-1] for sequence in sequences])] * len(sequences)
    else:
        counts = [len(sequence) - shared_length(sequences) for sequence in sequences]

    scores = []
    for sequence, count in zip(sequences, counts, strict=True):
        ids = torch.tensor(sequence[-LIMIT:])
        start = len(ids) - count
        logprobs = model(ids[None]).logits[0, start - 1 : -1].log_softmax(-1)
        scores.append((logprobs.gather(1, ids[start:, None]).sum().item(), ids[start:].tolist()))
    if task.kind == "target":
        return scores, logprobs.argmax(-1).tolist() == scores[0][1]
    # Nothing compares as greater than NaN, and NaN as greater than nothing.
    means = [total / len(tokens) if tokens else math.nan for total, tokens in scores]
    return scores, means.index(max(means)) == row["gold"]


def test_core_equals_a_plain_loop_on_22_made_up_files(rows_by_task):
    model = tiny.model(max_position_embeddings=LIMIT, num_hidden_layers=1)
    run = package.evaluate(
        model, tokenizer=tiny.tokenizer(), suite="core", limit=11, data_dir=BUNDLE
    )
    scores, outcomes, centred = [], [], []
    for name, task in CORE_TASKS.items():
        rows = list(rows_by_task[name])
        random.Random(1337).shuffle(rows)
        items = [plain_item(model, task, rows[:11], place) for place in range(11)]
        scores += [score for item_scores, _ in items for score in item_scores]
        outcomes += [is_right for _, is_right in items]
        centred.append((100 * sum(outcomes[-11:]) / 11 - task.baseline) / (100 - task.baseline))

    stored = run.scores().to_pydict()
    assert stored["tokens"] == [len(tokens) for _, tokens in scores]
    assert stored["logprob"] == pytest.approx([total for total, _ in scores], abs=1e-3)
    assert stored["scored_bytes"] == [len(tiny.tokenizer().decode(ids)) for _, ids in scores]
    assert run.items()["correct"].to_pylist() == outcomes
    assert len(centred) == 22
    assert run.metrics()["core"] == pytest.approx(sum(centred) / 22)
    assert "core/partial" not in run.metrics()

    # The files hold the hard cases: cut texts, and options with no token, first and later.
    assert 0 < run.info["counts"]["truncated"] < len(scores)
    without_tokens = zip(stored["option"], stored["tokens"], strict=True)
    assert {option for option, tokens in without_tokens if tokens == 0} == {0, 1, 2}

    write_record(run._analysis.record, Path("run"))
    assert package.load_run("run").metrics() == run.metrics()


def test_a_sample_keeps_the_whole_sets_prompts_and_a_limit_does_not(rows_by_task):
    def contexts(**settings):
        plan = make_plan(TaskSettings("core:jeopardy", data_dir=BUNDLE, **settings))
        return {row["item"]: row["context"] for row in plan.prompt_rows()}

    whole = contexts()
    assert len(contexts(sample=3)) == 3
    assert contexts(sample=3).items() <= whole.items()
    assert not contexts(limit=11).items() <= whole.items()


class Characters:
    """A tokenizer that names no start token and cannot decode."""

    def encode(self, text):
        return list(text.encode())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shots": 5}, "Drop --shots"),
        ({"formats": "cloze", "rules": "pmi"}, "Drop -f cloze and -r pmi"),
        ({"variants": 2}, "Drop --variants"),
        ({"tokenize": "joint"}, "Drop --tokenize"),
        ({"limit": 10}, "a limit of 11 or more, or take --sample 10"),
        ({"bos": False}, "Drop --no-bos"),
        ({"max_length": 2}, "higher --max-length"),
        ({"tokenizer": Characters()}, "bos_token_id="),
        ({"benchmarks": "core"}, "Give --suite core"),
        ({"benchmarks": "core:arc-easy"}, "Did you mean 'arc_easy'"),
    ],
)
def test_what_would_change_core_is_refused(settings, message, rows_by_task):
    usual = {"benchmarks": "core:arc_easy", "data_dir": BUNDLE, "tokenizer": tiny.tokenizer()}
    with pytest.raises(InputError, match=message):
        package.evaluate(tiny.model(), **usual | settings)


def test_any_tokenizer_serves_with_its_start_token(rows_by_task, caplog):
    model = tiny.model()
    settings = {"benchmarks": "core:winograd", "data_dir": BUNDLE, "sample": 1}
    run = package.evaluate(model, tokenizer=Characters(), bos_token_id=7, **settings)
    row = run.scores().to_pylist()[0]
    ids = torch.tensor([7, *(row["context"] + row["continuation"]).encode()])
    logprobs = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
    assert row["logprob"] == pytest.approx(logprobs[-row["tokens"] :].sum().item(), abs=1e-3)
    assert "core/partial" in run.metrics()
    assert "core" not in run.metrics()


def test_beside_other_benchmarks_the_flags_are_for_those(rows_by_task):
    settings = TaskSettings(["core:copa", "sample:copa"], "cloze", "sum", shots=2, data_dir=BUNDLE)
    info = make_plan(settings, tokenize="separate").info
    assert [(b.shots, b.rules) for b in info.benchmarks] == [(0, ["per-token"]), (2, ["sum"])]
    assert [t.tokenize for t in info.templates] == ["after-shared-start", "separate"]


@pytest.mark.parametrize("name", ["core:copa", "core:hellaswag"])
def test_a_cut_file_is_refused(name, rows_by_task):
    path = Path(BUNDLE, "eval_data", CORE_TASKS[name].file)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError, match="cut or altered"):
        make_plan(TaskSettings(name, data_dir=BUNDLE))


def test_files_come_from_the_gauntlet_or_else_from_the_bundle(rows_by_task, monkeypatch, zseval):
    source = Path(BUNDLE, "eval_data")
    squad = (source / CORE_TASKS["core:squad"].file).read_bytes()
    blob_id = hashlib.sha1(f"blob {len(squad)}\0".encode() + squad).hexdigest()
    pinned = replace(CORE_TASKS["core:squad"], checksum=f"git:{blob_id}")
    monkeypatch.setitem(CORE_TASKS, "core:squad", pinned)
    shutil.copytree(source / "reading_comprehension", "served/gauntlet/reading_comprehension")
    (source / CORE_TASKS["core:piqa"].file).write_text("altered")
    with zipfile.ZipFile("served/eval_bundle.zip", "w") as archive:
        for path in source.rglob("*.jsonl"):
            archive.write(path)

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr("zseval.tasks.core.GAUNTLET_URL", f"{address}/gauntlet")
        monkeypatch.setattr("zseval.tasks.core.BUNDLE_URL", f"{address}/eval_bundle.zip")
        try:
            assert "verified" in zseval("data", "-b", "core:squad", "--data-dir", "data").out
            assert [path.name for path in Path("data").rglob("*.jsonl")] == ["squad.jsonl"]
            both = ("-b", "core:copa", "-b", "core:piqa")
            error = zseval("data", *both, "--data-dir", "data", code=1).err
        finally:
            server.shutdown()
    assert "--skip core:piqa" in " ".join(error.split())
    # One download of the bundle gives every intact file, but for HellaSwag's.
    assert len(list(Path("data").rglob("*.jsonl"))) == 19
