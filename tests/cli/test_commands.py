import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import FIXTURES

from zseval.cli import data_commands, model_commands


def test_demo_names_its_sample_and_ends_with_the_real_command(zseval, model_folder, monkeypatch):
    monkeypatch.setattr(model_commands, "DEMO_MODEL", str(model_folder))
    shown = zseval("demo", "--out", "demo").out
    assert "model-written, model-labelled" in shown
    assert shown.splitlines()[-1].endswith("zseval run openai-community/gpt2 --sample 50")
    assert max(map(len, shown.splitlines())) <= 80
    assert Path("demo/report.html").exists()


def test_cache_shows_and_clears(zseval, model_folder):
    Path("r.jsonl").write_text('{"context": "a", "continuation": "b"}')
    zseval("score", model_folder, "r.jsonl")
    assert zseval("cache").out.split()[-1] == "1"
    assert "empty" in zseval("cache", "--clear").out


def test_list_version_and_completion(zseval, monkeypatch):
    assert all(name in zseval("list").out for name in ("siqa", "lettered", "cyclic", "flan-t5-xl"))
    assert zseval("--version").out.startswith("zseval 0.")
    for name, value in {
        "_ZSEVAL_COMPLETE": "complete_bash",
        "COMP_WORDS": "zseval rep",
        "COMP_CWORD": "1",
    }.items():
        monkeypatch.setenv(name, value)
    assert zseval().out.split() == ["report", "reproduce"]


@pytest.mark.parametrize(("fault", "code"), [(RuntimeError("boom"), 1), (KeyboardInterrupt(), 130)])
def test_exit_codes(fault, code, zseval, monkeypatch):
    def fail():
        raise fault

    monkeypatch.setattr(data_commands, "cached_counts", fail)
    expected = "Error: RuntimeError: boom. --debug shows the traceback." if code == 1 else ""
    assert zseval("cache", code=code).err.strip() == expected


def test_debug_lets_the_traceback_through(zseval):
    with pytest.raises(ValueError, match="Unknown rule"):
        zseval("prompts", "-r", "nope", "--debug")


def test_commands_without_a_model_import_no_model_library():
    run = str(FIXTURES / "run-v1")
    script = (
        "import sys\nfrom zseval.cli.app import app\n"
        f"for given in (['list'], ['prompts', '-b', 'sample'], ['compare', {run!r}, {run!r}]):\n"
        "    app(given, standalone_mode=False)\n"
        "slow = {'torch', 'transformers', 'huggingface_hub', 'matplotlib'}\n"
        "sys.exit(sorted(slow & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("flags", [["--json"], []])
def test_a_closed_pipe_ends_quietly(flags):
    shutil.copytree(FIXTURES / "models-v1/first", "run")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "zseval", "report", "run", *flags]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr.replace("Report: run/report.html\n", "")) == (1, "")
    assert Path("run/report.html").exists()


def test_ctrl_c_at_the_first_library_import_is_quiet():
    script = (
        "import sys\n"
        "def stop(event, details):\n"
        "    if event == 'import' and details[0] in ('typer', 'numpy', 'platformdirs'):\n"
        "        raise KeyboardInterrupt\n"
        "sys.addaudithook(stop)\nfrom zseval.cli.main import main\nmain()"
    )
    done = subprocess.run([sys.executable, "-c", script, "list"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")
