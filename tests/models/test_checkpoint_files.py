"""--loader: state dicts, which only the user's own code can load."""

import os
import sys
from pathlib import Path

import own_models
import pytest
import tiny
import torch

import zseval as package
from zseval.models.files.expansion import loaded_targets
from zseval.scoring.cache import cached_counts

LOADER = """
import own_models, tiny, torch

def load(path, device):
    print("this must not spoil the JSON")
    model = own_models.NanoGptLike().to(device)
    model.load_state_dict(torch.load(path, map_location=device))
    return model, tiny.tokenizer()

def model_alone(path, device):
    return load(path, device)[0]

def state_dict(path, device):
    return torch.load(path)
"""
ASKED = ("-b", "sample:copa", "-f", "cloze", "-r", "sum", "--limit", 3, "--out", "runs")


@pytest.fixture(autouse=True)
def loader_file(isolated, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    monkeypatch.setattr("zseval.sweep.as_html", lambda *_: b"")  # drawing is slow
    Path("mine.py").write_text(LOADER)


def saved(path, seed=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    torch.save(own_models.built(own_models.NanoGptLike, seed=seed).state_dict(), path)
    return path


def test_state_dicts_become_a_curve_to_which_only_new_ones_are_added(zseval):
    files = [saved(f"d12/ckpt_{step}_ema.pt", step) for step in (100, 20)]
    first = zseval("run", *files, "--loader", "mine.py:load", *ASKED, "--json")
    assert [(run["label"], run["step"]) for run in first.json["runs"]] == [
        ("d12/ckpt_20_ema", 20),
        ("d12/ckpt_100_ema", 100),
    ]
    model = own_models.built(own_models.NanoGptLike, seed=20)
    options = {"benchmarks": "sample:copa", "formats": "cloze", "rules": "sum", "limit": 3}
    expected = tiny.logprobs(package.evaluate(model, tokenizer=tiny.tokenizer(), **options))
    assert tiny.logprobs(package.load_run("runs/d12-ckpt_20_ema")) == tiny.close_to(expected)
    assert cached_counts() == []

    again = zseval("run", *files, saved("d12/ckpt_300_ema.pt"), "--loader", "mine.py:load", *ASKED)
    assert again.err.count("Loading d12") == 1
    assert "“d12” goes from" in again.text
    assert "at step 300" in again.text
    saved(files[0], seed=7)
    assert "its weights" in zseval("run", *files, "--loader", "mine.py:load", *ASKED, code=2).err


def test_a_step_may_be_in_the_name_of_a_files_folder(zseval, model_folder):
    files = [saved(f"out/step-{step:05}/lit_model.pth") for step in (1, 2)]
    loading = ("--loader", "mine.py:model_alone", "--tokenizer", model_folder, "--bos-token-id", 5)
    runs = zseval("run", *files, *loading, *ASKED, "--json").json["runs"]
    assert [(run["step"], run["bos_token_id"]) for run in runs] == [(1, 5), (2, 5)]
    assert (
        "agrees with"
        in zseval("verify", files[0], *loading, "--autocast", "bfloat16", "--max-length", 200).text
    )


def test_only_the_newest_is_skipped_and_only_while_it_may_be_being_written(zseval):
    files = [saved(f"d/{step}.pt") for step in (1, 2, 3)]
    command = ("run", *files, "--loader", "mine.py:load", *ASKED)
    Path(files[1]).write_bytes(b"cut")
    assert "The loader failed on d/2.pt: UnpicklingError" in zseval(*command, code=2).err
    saved(files[1])
    Path(files[2]).write_bytes(b"cut")
    assert "Skipping d/3" in zseval(*command).err
    assert "The loader failed on d/3.pt" in zseval(*command, "--check", code=2).err
    os.utime(files[2], (0, 0))
    assert "The loader failed on d/3.pt" in zseval(*command, code=2).err


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        (None, "--loader FILE.py:FUNCTION"),
        ("mine.py", "names no Python file"),
        ("mine.py:lod", "has no function lod"),
        ("mine.py:state_dict", "returned (OrderedDict)"),
        ("mine.py:model_alone", "return it too or give --tokenizer"),
        ("script.py:load", "Importing script.py failed: SystemExit"),
    ],
)
def test_a_loader_that_cannot_serve_is_refused(loader, message, zseval):
    Path("script.py").write_text("import argparse; argparse.ArgumentParser().parse_args()")
    flag = ("--loader", loader) if loader else ()
    assert message in zseval("run", saved("d/1.pt"), *flag, *ASKED, code=2).err


def test_an_optimizers_file_is_not_taken_for_the_same_step(zseval):
    files = [saved("d/model_5.pt"), saved("d/optim_5.pt")]
    assert "both have the step 5" in zseval("run", *files, "--loader", "mine.py:load", code=2).err


def test_one_curve_has_one_loader_and_one_tokenizer(zseval, model_folder):
    command = ("run", saved("d/1.pt"), saved("d/2.pt"), *ASKED, "--loader")
    zseval(*command, "mine.py:model_alone", "--tokenizer", model_folder)
    tiny.llama_tokenizer().save_pretrained("other")
    for loading in (["mine.py:model_alone", "other"], ["mine.py:load", model_folder]):
        loader, tokenizer = loading
        refused = zseval(*command, loader, "--tokenizer", tokenizer, code=2)
        assert "loader or tokenizer" in refused.err


@pytest.mark.parametrize(
    "name", ["step-900/gpt2.pt", "epoch=0-step=900-val_loss=2.31.ckpt", "d12_000900.pt"]
)
def test_the_step_of_a_checkpoints_name(name):
    (target,) = loaded_targets([saved(f"out/{name}")], [])
    assert target.step == 900
