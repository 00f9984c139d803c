"""A process that is killed while it saves leaves a folder from which the same command goes on."""

import os
import shutil
from pathlib import Path

import pytest
import tiny

import zseval as package


@pytest.fixture
def folders_at_each_rename(monkeypatch):
    """Copy the folder `out` before and after every rename in it. A kill would leave just that."""
    copies = []

    def copy():
        copies.append(shutil.copytree("out", f"killed-{len(copies)}"))

    def watched(rename):
        def call(source, target):
            is_of_a_run = Path(source).parts[0] == "out"
            if is_of_a_run:
                copy()
            rename(source, target)
            if is_of_a_run and Path(target).name == "run.json":
                copy()

        return call

    monkeypatch.setattr(os, "rename", watched(os.rename))
    monkeypatch.setattr(os, "replace", watched(os.replace))
    monkeypatch.setattr("zseval.sweep.as_html", lambda *_: b"")  # drawing a page is slow
    return copies


@pytest.mark.parametrize("stops_early", [False, True])
def test_a_kill_at_any_rename_loses_nothing(
    stops_early, folders_at_each_rename, model_folder, zseval, monkeypatch
):
    monkeypatch.setattr("zseval.analysis.compare.early_stopping.FIRST_LOOK", 4)
    flags = ["-b", "sample:copa", "-f", "cloze", "-r", "sum", "--limit", 8]
    if stops_early:
        zseval("run", model_folder, *flags, "--out", "base")
        flags = ["--against", "base", "--stop-early"]
    zseval("run", model_folder, *flags, "--out", "out")
    expected = tiny.logprobs(package.load_run("out"))
    assert len(folders_at_each_rename) >= (8 if stops_early else 4)

    sizes = []
    for folder in folders_at_each_rename:
        try:
            sizes.append(len(package.load_run(folder).items()))
        except package.InputError:
            sizes.append(0)
        zseval("run", model_folder, *flags, "--out", folder)
        assert tiny.logprobs(package.load_run(folder)) == expected
    assert sizes == sorted(sizes), "a round that was saved was lost again"
