"""A few real checkpoints from the Hub, against forward passes written out here."""

import os
import subprocess
import sys

import pytest
import tiny
import torch
import transformers

import zseval

GPT2, FLAN = "openai-community/gpt2", "google/flan-t5-small"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def own_score(model, context, continuation):
    if model.config.is_encoder_decoder:
        inputs, labels = context, continuation
    else:
        inputs, labels = context + continuation, [-100] * len(context) + continuation
    with torch.no_grad():
        return (
            -len(continuation)
            * model(torch.tensor([inputs]), labels=torch.tensor([labels])).loss.item()
        )


@pytest.mark.parametrize(("name", "path"), [(GPT2, "tree"), (FLAN, "shared-encoder")])
def test_scores_equal_a_plain_forward_pass(name, path):
    run = zseval.evaluate(name, benchmarks="sample:copa", limit=1, revision="main")
    auto = transformers.AutoModelForSeq2SeqLM if name == FLAN else transformers.AutoModelForCausalLM
    model, encode = (
        auto.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name).encode,
    )
    rows = run._analysis.record.scores.to_pylist()
    expected = [
        own_score(model, encode(row["context"]), encode(row["continuation"])) for row in rows
    ]
    assert tiny.logprobs(run) == pytest.approx(expected, abs=1e-3)
    assert min(expected) > -100  # with its head tied by mistake, Flan-T5 gives thousands
    assert run.info["engine"] == path
    assert run.info["model"]["parameters"] == model.num_parameters()
    assert len(run.info["model"]["revision"]) == 40


def test_a_real_chat_model_in_its_own_template():
    run = zseval.evaluate(
        SMOL,
        benchmarks="sample:obqa",
        formats="cloze",
        rules="sum",
        limit=1,
        chat=True,
        system="Hi.",
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    encode = transformers.AutoTokenizer.from_pretrained(SMOL).encode
    row = run._analysis.record.scores.to_pylist()[-1]
    turns = f"<|im_start|>system\nHi.<|im_end|>\n<|im_start|>user\n{row['context']}<|im_end|>\n"
    expected = own_score(
        model, encode(f"{turns}<|im_start|>assistant\n"), encode(row["option_text"])
    )
    assert row["logprob"] == pytest.approx(expected, abs=1e-3)
    assert run.info["engine"] == "tree"


NO_NETWORK = """
import socket, sys
from zseval.cli.main import main

def unreachable(*arguments, **settings):
    print("LOOKUP", file=sys.stderr)
    raise socket.gaierror(socket.EAI_AGAIN, "no network")

socket.getaddrinfo = unreachable
main()
"""


def test_a_downloaded_model_needs_no_network_and_no_secret_is_written(tmp_path):
    zseval.evaluate(FLAN, benchmarks="sample:copa", formats="cloze", limit=1, cache=False)
    secret = "hf_" + "notARealToken" * 3
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            NO_NETWORK,
            "run",
            FLAN,
            "-b",
            "sample:copa",
            "--limit",
            "1",
            "--out",
            "run",
            "--json",
        ],
        capture_output=True,
        env={**os.environ, "HF_TOKEN": secret},
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count(b"LOOKUP") <= 2  # one check; retries would take minutes
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert len(written) == 5
    assert not any(secret.encode() in content for content in (*written, done.stdout, done.stderr))


def test_characters_that_t5_lacks_are_named_and_earn_nothing_by_position():
    """Every right answer of this file is its first option, so the first must not win each tie."""
    file = tiny.INPUTS / "misread/unknown-characters.jsonl"
    run = zseval.evaluate(FLAN, benchmarks=file, formats="cloze", rules="sum")
    assert run.results[0]["accuracy"] < 100
    (unreadable,) = run.info["unreadable_options"]
    assert (unreadable["items"], unreadable["characters"]) == ([0, 1, 2], "{}<魚石机^~")
