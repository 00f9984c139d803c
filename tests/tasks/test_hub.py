"""The benchmarks that come from the Hub, on made-up rows and a loopback stand-in for it."""

import http.server
import io
import json
import threading
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scripted

from zseval.files import sha256
from zseval.plans.plan import make_plan
from zseval.settings import TaskSettings
from zseval.store.run_files import write_record
from zseval.tasks.catalog import CATALOG
from zseval.tasks.hub import items_digest

MMLU = [
    {"question": f" {subject} {n}? ", "subject": subject, "choices": [*"wxyz"], "answer": n}
    for subject in ("ice_age", "tea")
    for n in range(3)
]
ARC = [
    {
        "id": "a",
        "question": "Cold? ",
        "choices": {"text": ["no", "yes", "so"], "label": [*"123"]},
        "answerKey": "2",
    },
    {
        "id": "b",
        "question": "Hot?",
        "choices": {"text": [*"vwxyz"], "label": [*"ABCDE"]},
        "answerKey": "E",
    },
]
ROWS = {
    "mmlu": MMLU,
    "arc-easy": ARC,
    "boolq": [{"question": "is it", "passage": "It is.", "idx": 0, "label": 1}],
}


def parquet(rows):
    output = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), output)
    return output.getvalue()


@pytest.fixture
def hub(monkeypatch):
    """The files that it serves, by path, with hashes for commits. Examples are the scored rows."""
    files = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(self.path, b"")
            if isinstance(content, str):  # the Hub's name for an error
                self.send_response(404)
                self.send_header("X-Error-Code", content)
                self.end_headers()
                return
            self.send_response(200 if content else 404)
            for name, value in {
                "ETag": sha256(content),
                "X-Repo-Commit": sha256(content)[:40],
                "Content-Length": len(content),
            }.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(files.get(self.path, b""))

    for name, rows in ROWS.items():
        entry = CATALOG[name]
        digest, pinned = items_digest(map(entry.read_row, rows)), {}
        for key in ("scored", "examples"):
            if file := getattr(entry, key):
                pinned[key] = replace(file, items=len(rows), digest=digest)
                files[f"/datasets/{file.repository}/resolve/{file.revision}/{file.file}"] = parquet(
                    rows
                )
        monkeypatch.setitem(CATALOG, name, replace(entry, **pinned))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield files
        server.shutdown()


def sent(zseval, *arguments):
    rows = zseval("prompts", "-f", "harness", "-r", "sum", *arguments, "--json").lines
    return [(row["context"], row["continuation"]) for row in rows if row["gold"]]


def test_rows_become_lm_evals_requests_and_then_need_no_hub(hub, zseval):
    assert (
        zseval("data", "--suite", "card", *(f"-b{name}" for name in ROWS)).out.count("verified")
        == 5
    )
    hub.clear()
    assert sent(zseval, "-b", "boolq") == [("It is.\nQuestion: is it?\nAnswer:", " yes")]
    assert sent(zseval, "-b", "arc-easy") == [
        ("Question: Cold? \nAnswer:", " yes"),
        ("Question: Hot?\nAnswer:", " z"),
    ]
    options = "?\nA. w\nB. x\nC. y\nD. z\nAnswer:"
    assert sent(zseval, "-b", "mmlu", "--shots", 2)[1] == (
        "The following are multiple choice questions (with answers) about ice age.\n\n"
        f"ice_age 0{options} A\n\nice_age 1{options} B\n\nice_age 1{options}",
        " B",
    )


def test_hellaswag_loses_its_markup():
    item = scripted.benchmarks("sample:hellaswag")[0].items[1][1]
    assert (
        item.question == "Home and Garden: How to hang a picture. Mark the wall. "
        "Use a pencil to show where the nail goes."
    )
    assert item.options[item.gold] == " Tap the nail in at the mark."


def test_main_stands_in_for_a_lost_revision_and_other_items_are_recorded(hub, caplog):
    hub["/datasets/aps/super_glue/resolve/main/boolq/validation-00000-of-00001.parquet"] = parquet(
        [{**ROWS["boolq"][0], "label": 0}]
    )
    del hub[next(path for path in hub if "super_glue" in path)]
    assert make_plan(TaskSettings("boolq")).info.benchmarks[0].altered
    assert "differ from those that zseval was checked on" in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "404"), (b"<html>", "does not read"), (parquet(ROWS["boolq"] * 2), "2 items, not 1")],
    ids=["absent", "garbage", "count"],
)
def test_a_failed_download_says_which_file_to_put_where(content, cause, hub, zseval):
    hub.update(dict.fromkeys(hub, content))
    error = zseval("prompts", "-b", "boolq", "--data-dir", "data", code=1).err
    assert cause in error
    assert "validation-00000-of-00001.parquet as data/boolq/validation.parquet" in error
    assert list(Path("data/boolq").iterdir()) == []
    Path("data/boolq/validation.parquet").write_bytes(content)
    assert "Delete it" in zseval("prompts", "-b", "boolq", "--data-dir", "data", code=2).err


def test_the_real_hub_is_never_asked(zseval, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", "http://localhost:1")
    assert "not in ZSEVAL_DATA_HOSTS" in zseval("data", "-b", "mmlu", code=1).err


def test_subjects_on_request(hub, zseval):
    write_record(scripted.record("mmlu", formats="harness", rules="sum"), Path("run"))
    assert zseval("report", "run", "--json").json["groups"] == []
    groups = zseval("report", "run", "--group-by", "subject", "--json").json["groups"]
    assert [(group["group"], group["n"]) for group in groups] == [("ice_age", 3), ("tea", 3)]
    assert (
        len(scripted.analysed("mmlu", formats="harness", rules="sum", group_by="subject").groups)
        == 2
    )
    assert "covers only 1 of its 2. --sample" in zseval("prompts", "-b", "mmlu", "--limit", 2).err
    assert "Warning" not in zseval("prompts", "-b", "mmlu", "--sample", 2).err


def test_lambada_comes_as_json_lines(hub, zseval, monkeypatch):
    entry = CATALOG["lambada"]
    file = replace(entry.scored, items=1)
    monkeypatch.setitem(CATALOG, "lambada", replace(entry, scored=file))
    address = f"/datasets/{file.repository}/resolve/{file.revision}/{file.file}"
    hub[address] = b'{"text": "He knocked.\\nShe opened the door"}\n'
    assert sent(zseval, "-b", "lambada") == [("He knocked.\nShe opened the", " door")]


QUIZ = "hf://datasets/owner/quiz/data/lang=en/test-00000-of-00001.parquet"
QUIZ_PATH = "/datasets/owner/quiz/resolve/{}/data/lang%3Den/test-00000-of-00001.parquet"


def planned(*arguments, **settings):
    return make_plan(TaskSettings(*arguments, formats="cloze", **settings)).info.benchmarks


def test_an_address_is_read_as_a_file_and_its_commit_is_recorded(hub, zseval, monkeypatch):
    hub[QUIZ_PATH.format("main")] = parquet(MMLU)
    commit = sha256(parquet(MMLU))[:40]
    pinned = QUIZ.replace("quiz", f"quiz@{commit}")
    write_record(scripted.record(QUIZ), Path("run"))
    (stored,) = json.loads(Path("run/run.json").read_text())["benchmarks"]
    assert (stored["name"], stored["items"]) == ("quiz-lang=en-test", 6)
    assert (stored["path"], stored["revision"]) == (QUIZ, commit)
    assert stored["sha256"] == {pinned: sha256(parquet(MMLU))}

    # The branch moves on. Its earlier commit needs no Hub, and nor does its last one.
    hub[QUIZ_PATH.format("main")] = parquet(MMLU[:4])
    assert [benchmark.items for benchmark in planned([QUIZ, f"old={pinned}"])] == [4, 6]
    monkeypatch.setenv("ZSEVAL_DATA_HOSTS", "")
    assert planned(QUIZ)[0].revision == sha256(parquet(MMLU[:4]))[:40]
    error = zseval("prompts", "-b", f"new={QUIZ}x", "-b", "sample:copa", code=1).err
    assert "not in ZSEVAL_DATA_HOSTS" in error
    assert "add --skip new." in error


def test_addresses_in_a_suite_and_as_examples(hub, zseval):
    hub[QUIZ_PATH.format("v1")] = parquet(MMLU)
    hub["/datasets/owner/quiz/resolve/main/book.txt"] = b"Ice is cold."
    tagged = QUIZ.replace("quiz", "quiz@v1")
    Path("s.yaml").write_text(
        f"benchmarks:\n  {tagged}: {{shots: 1, examples: '{tagged}'}}\n"
        "  book: {file: 'hf://datasets/owner/quiz/book.txt', kind: text}\n"
    )
    assert zseval("data", "--suite", "s.yaml").out.count("downloaded") == 2
    quiz, book = planned(suite="s.yaml")
    assert (quiz.name, quiz.shots, len(quiz.sha256)) == ("quiz-lang=en-test", 1, 2)
    assert (book.name, book.item_kind) == ("book", "text")


@pytest.mark.parametrize(
    ("address", "served", "message"),
    [
        ("hf://datasets/o", None, "is not an address of the form hf://datasets/OWNER/NAME/FILE"),
        ("hf://o/n/q.csv", None, "is not in a data set"),
        ("hf://datasets/o/n", None, "does not name one file"),
        ("hf://datasets/o/n/*.csv", None, "does not name one file"),
        ("hf://datasets/o/n@v/q.csv", "GatedRepo", "o/n is gated"),
        ("hf://datasets/o/n@v/q.csv", "RepoNotFound", "has no data set o/n"),
        ("hf://datasets/o/n@v/q.csv", "RevisionNotFound", "o/n has no revision v"),
        ("hf://datasets/o/n@v/q.csv", "EntryNotFound", "o/n has no file q.csv"),
        ("hf://datasets/o/n@v/q.csv", b"question,A,B,answer\n", "o/n@v/q.csv: it has a header"),
    ],
)
def test_a_bad_address_says_what_is_wrong(address, served, message, hub, zseval):
    hub["/datasets/o/n/resolve/v/q.csv"] = served
    assert message in " ".join(zseval("prompts", "-b", address, code=2).err.split())
