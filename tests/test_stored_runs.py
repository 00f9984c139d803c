import errno
import shutil
from pathlib import Path

import pytest
import scripted
from tiny import FIXTURES

import zseval
from zseval.record import is_run
from zseval.run import Run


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
    assert list(Path("run").iterdir()) == []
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
    assert message in zseval("report", stored, code=2).err
