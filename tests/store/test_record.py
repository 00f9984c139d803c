import errno
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import scripted
from tiny import FIXTURES

import zseval
from zseval.results.run import Run
from zseval.store.run_files import is_run, read_record, write_record


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FIXTURES / "run-v1", tmp_path / "run")


def test_saving_and_loading_lose_nothing():
    run = Run(scripted.record("sample:copa"))
    run.save("run")
    loaded = zseval.load_run("run")
    assert (loaded.results, loaded.effects, loaded.metrics()) == (
        run.results,
        run.effects,
        run.metrics(),
    )
    assert loaded.metrics()["sample:copa/plain/sum/accuracy"] == run.results[0]["accuracy"]
    with pytest.raises(zseval.ZsevalError, match="never overwritten"):
        run.save("run")
    with pytest.raises(zseval.ZsevalError, match="Load one"):
        zseval.load_run(".")


def test_a_full_disk_leaves_no_half_run(monkeypatch):
    def full(*arguments, **settings):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = Run(scripted.record("sample:copa"))
    with monkeypatch.context() as patched:
        patched.setattr(Path, "write_text", full)
        with pytest.raises(zseval.ZsevalError, match="No space left"):
            run.save("run")
    assert [path.name for path in Path("run").iterdir()] == [".saving.lock"]
    run.save("run")
    assert is_run(Path("run"))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("scores.parquet", lambda content: content[:-100], "damaged"),
        ("scores.parquet", lambda content: content[:2000] + bytes(50) + content[2050:], "damaged"),
        ("run.json", lambda content: content[:100], "damaged"),
        ("run.json", lambda content: content.replace(b'version": 1', b'version": 99'), "Upgrade"),
    ],
)
def test_a_damaged_or_newer_run_is_refused(file, change, message, stored, zseval):
    (stored / file).write_bytes(change((stored / file).read_bytes()))
    expected = f"is damaged. {file}:" if message == "damaged" else message
    assert expected in zseval("report", stored, code=2).err


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("file", ["items.parquet", "scores.parquet"])
def test_another_runs_table_is_damage(version, file, stored, zseval):
    other = FIXTURES / "models-v1/first"
    if version == 2:  # the same questions, so that only the hash can tell
        stored, other = Path("ours"), Path("theirs")
        for folder in (stored, other):
            rows = [{**row, "id": folder.name} for row in scripted.questions(range(3))]
            write_record(scripted.record(rows, scripted.noise(folder.name)), folder)
    shutil.copy(other / file, stored)
    assert file in zseval("report", stored, code=2).err.partition("is damaged.")[2]


@pytest.mark.parametrize("fixture", ["run-v1", "run-v2"])
def test_a_missing_key_is_damage_unless_no_figure_depends_on_it(fixture):
    folder = shutil.copytree(FIXTURES / fixture, Path("run"))
    whole = zseval.load_run(folder)
    info = json.loads((folder / "run.json").read_text())
    refusals = {}
    for part in (info, info["model"], info["counts"], *info["benchmarks"], info["templates"][0]):
        for key in list(part):
            value = part.pop(key)
            (folder / "run.json").write_text(json.dumps(info))
            try:
                assert zseval.load_run(folder).results == whole.results, key
            except zseval.InputError as error:
                refusals[key] = str(error)
            part[key] = value
    assert {"label", "dtype", "chat", "rules", "source", "id", "tokenize"} <= refusals.keys()
    for key, message in refusals.items():
        assert key in message.partition("is damaged. run.json:")[2]


def test_of_two_writers_exactly_one_succeeds(monkeypatch):
    """Each waits at its first rename for the other, which must never get that far."""
    meeting, rename = threading.Barrier(2, timeout=0.5), Path.replace

    def rename_together(path, target):
        with suppress(threading.BrokenBarrierError):
            meeting.wait()
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", rename_together)
    records = [scripted.record("sample:copa", scripted.noise(n), label=str(n)) for n in range(2)]
    with ThreadPoolExecutor(2) as pool:
        errors = [
            job.exception() for job in [pool.submit(write_record, r, Path("run")) for r in records]
        ]
    assert errors.count(None) == 1
    assert "never overwritten" in str(errors[1 - errors.index(None)])
    assert read_record(Path("run")) == records[errors.index(None)]


def test_a_run_whose_benchmark_has_left_the_catalog_still_opens(stored, zseval):
    info = json.loads((stored / "run.json").read_text())
    info["benchmarks"][0] |= {"kind": "retired", "split": "test", "source": "published"}
    (stored / "run.json").write_text(json.dumps(info))
    assert info["benchmarks"][0]["name"] in zseval("report", stored).out


@pytest.mark.parametrize(
    ("path", "cause"),
    [("absent", "There is no absent."), (".", "holds no run."), ("notes.txt", "is a file")],
)
def test_a_path_that_is_no_run_gets_its_real_cause(path, cause, zseval):
    Path("notes.txt").touch()
    assert cause in zseval("compare", path, FIXTURES / "run-v2", code=2).err
