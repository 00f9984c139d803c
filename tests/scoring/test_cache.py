import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import tiny

import zseval
from zseval.errors import ZsevalError
from zseval.scoring import cache
from zseval.scoring.cache import ScoreCache, cache_path
from zseval.types import Score, TokenRequest

SMALL = {"benchmarks": "sample:copa", "limit": 5}


def cached(run):
    return run.info["counts"]["cached"]


def test_a_fully_cached_run_loads_no_weights(model_folder, monkeypatch):
    first = zseval.evaluate(model_folder, **SMALL)
    monkeypatch.setattr("zseval.models.loader.load_model", lambda *_: pytest.fail("loaded"))
    again = zseval.evaluate(model_folder, **SMALL, batch_tokens=7)
    assert tiny.logprobs(again) == tiny.logprobs(first)
    assert (first.info["engine"], again.info["engine"]) == ("tree", None)


def test_no_cache_neither_reads_nor_writes(model_folder):
    zseval.evaluate(model_folder, **SMALL, cache=False)
    assert not cache_path().exists()
    zseval.evaluate(model_folder, **SMALL)
    assert cached(zseval.evaluate(model_folder, **SMALL, cache=False)) == 0


@pytest.mark.parametrize("change", ["weights", "config", "dtype", "prompt", "scoring", "library"])
def test_the_key_covers_all_that_moves_a_score(change, tmp_path, monkeypatch):
    folder = tiny.save(tiny.model(), tmp_path / "model")
    zseval.evaluate(folder, **SMALL)
    if change == "weights":
        tiny.save(tiny.model(seed=1), folder)
    if change == "config":
        tiny.save(tiny.model(layer_norm_epsilon=0.1), folder)
    if change == "scoring":
        monkeypatch.setattr(cache, "SCORING_VERSION", -1)
    if change == "library":
        monkeypatch.setattr("zseval.models.source.transformers.__version__", "5.99.0")
    settings = {"dtype": {"dtype": "bfloat16"}, "prompt": {"formats": "cloze"}}.get(change, {})
    assert cached(zseval.evaluate(folder, **SMALL, **settings)) == 0


def test_the_key_tells_context_from_continuation():
    store = ScoreCache("model", {})
    store.write([TokenRequest((1, 2), (3,))], [Score(0, -1.5, 1, True)])
    assert store.read([TokenRequest((1,), (2, 3)), TokenRequest((1, 2), (3,))]) == [
        Score(1, -1.5, 1, True)
    ]


@pytest.mark.parametrize("fault", ["garbage", "changed-value", "locked", "read-only", "no-folder"])
def test_a_faulty_cache_neither_fails_a_run_nor_changes_a_score(
    fault, model_folder, monkeypatch, caplog
):
    expected = zseval.evaluate(model_folder, **SMALL, cache=False)
    zseval.evaluate(model_folder, benchmarks="sample:copa", limit=2)
    connect = sqlite3.connect
    with closing(connect(cache_path(), isolation_level=None)) as other:
        if fault == "garbage":
            cache_path().write_bytes(b"not a database" * 100)
        elif fault == "changed-value":
            other.execute("UPDATE scores SET value = zeroblob(9)")
        elif fault == "locked":
            monkeypatch.setattr(cache, "LOCK_WAIT_SECONDS", 0.05)
            other.execute("BEGIN EXCLUSIVE")
        elif fault == "read-only":  # file modes do not bind root
            monkeypatch.setattr(
                sqlite3, "connect", lambda path, *_, **__: connect(f"file:{path}?mode=ro", uri=True)
            )
        else:
            monkeypatch.setenv("ZSEVAL_HOME", str(cache_path() / "inside-a-file"))
        run = zseval.evaluate(model_folder, **SMALL)
    assert tiny.logprobs(run) == tiny.close_to(tiny.logprobs(expected))
    assert sum("cache" in message for message in caplog.messages) == 1


def test_a_full_disk_is_an_error_and_keeps_finished_scores(model_folder, monkeypatch):
    connect = sqlite3.connect

    def small_disk(*arguments, **settings):
        database = connect(*arguments, **settings)
        database.execute("PRAGMA max_page_count = 6")
        return database

    monkeypatch.setattr(sqlite3, "connect", small_disk)
    with pytest.raises(ZsevalError, match="is full"):
        zseval.evaluate(model_folder, benchmarks="sample:csqa", batch_tokens=64)
    monkeypatch.setattr(sqlite3, "connect", connect)
    assert cached(zseval.evaluate(model_folder, benchmarks="sample:csqa")) > 0


def test_nan_is_an_error_and_is_not_cached(tmp_path):
    model = tiny.model()
    model.transformer.wpe.weight.data[20] = float("nan")  # past the probe's positions
    for _ in range(2):
        with pytest.raises(ZsevalError, match="NaN"):
            zseval.evaluate(tiny.save(model, tmp_path / "model"), **SMALL)


STOP_IN_FOURTH_BATCH = """
import os, sys
from zseval.cli.main import main
from zseval.backends.local.paths import tree

forward, finished, signal = tree.TreePath._forward, [], int(sys.argv.pop())

def stopping(self, batch, running):
    if len(finished) == 3:
        print(sum(finished), flush=True)
        os.kill(os.getpid(), signal)
    if finished or batch.tokens.size > 40:  # past the probe
        finished.append(len(batch.sequences))
    return forward(self, batch, running)

tree.TreePath._forward = stopping
main()
"""


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_process_loses_only_its_current_batch(sent, code, model_folder, zseval):
    arguments = [
        "run",
        str(model_folder),
        "-b",
        "sample:copa",
        "--batch-tokens",
        "200",
        "--out",
        "run",
    ]
    stopped = subprocess.run(
        [sys.executable, "-c", STOP_IN_FOURTH_BATCH, *arguments, str(sent.value)],
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # background jobs ignore it
    )
    assert stopped.returncode == code
    assert "Traceback" not in stopped.stderr
    resumed = zseval(*arguments, "--json").json
    whole = zseval(*arguments[:-2], "--no-cache", "--json").json
    assert resumed["runs"][0]["counts"]["cached"] == int(stopped.stdout) > 0
    assert resumed["effects"] == whole["effects"]
    assert [r["correct"] for r in resumed["results"]] == [r["correct"] for r in whole["results"]]


WRITER = """
import sys
from zseval.scoring.cache import ScoreCache
from zseval.types import Score, TokenRequest

print(flush=True)
writer, store = int(input()), ScoreCache("model", {})
for batch in range(40):
    requests = [TokenRequest((writer, batch), (n,)) for n in range(10)]
    store.write(requests, [Score(n, -writer - n / 10, 1, False) for n in range(10)])
"""


def test_four_processes_write_at_once():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER], text=True, **pipes) for _ in range(4)
    ]
    for writer in writers:
        writer.stdout.readline()
    for number, writer in enumerate(writers):
        print(number, file=writer.stdin, flush=True)
    assert [(writer.communicate()[1], writer.returncode) for writer in writers] == [("", 0)] * 4
    keys = [(writer, batch, n) for writer in range(4) for batch in range(40) for n in range(10)]
    scores = ScoreCache("model", {}).read([TokenRequest(key[:2], key[2:]) for key in keys])
    assert [score.logprob for score in scores] == [-writer - n / 10 for writer, _, n in keys]


def test_only_the_scores_asked_for_are_read(monkeypatch):
    store, requests = ScoreCache("model", {}), [TokenRequest((n,), (1,)) for n in range(3000)]
    store.write(requests, [Score(n, -n, 1, False) for n in range(3000)])
    rows, connect = [], sqlite3.connect

    def watched(*arguments, **settings):
        database = connect(*arguments, **settings)
        database.row_factory = lambda _, row: rows.append(row) or row
        return database

    monkeypatch.setattr(sqlite3, "connect", watched)
    assert [score.logprob for score in store.read(requests[:1000])] == [-n for n in range(1000)]
    assert len(rows) == 1000
