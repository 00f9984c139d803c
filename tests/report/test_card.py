"""Compressed models against their base: the check, the card, and what is refused."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import pyarrow.parquet as pq
import pytest
import scripted
import tiny
import torch
from transformers import AutoModelForCausalLM

import zseval as package
from zseval.cli.main import main
from zseval.scoring.cache import ScoreCache, cached_counts

ASKED = ("-b", "wikitext-chunks", "-b", "sample:copa", "-f", "cloze", "-r", "sum")
ASKED += ("--data-dir", ".", "--max-length", "64", "--kl")
MODELS = ("base", "near", "nearer", "far")

pytestmark = pytest.mark.xdist_group("card")


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """The models and their runs. `far` and `near` are stored in half precision, and so smaller."""
    folder = tmp_path_factory.mktemp("card")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("ZSEVAL_HOME", str(folder / "home"))
        patch.setattr("zseval.sweep.as_html", lambda *_: b"")  # drawing is slow
        patch.setattr(sys, "argv", ["zseval", "run", *MODELS, *ASKED, "--out", "runs"])
        tiny.write_wikitext()
        base = tiny.model()
        tiny.save(base, "base")
        tiny.save(tiny.noised(base, 0.002).half(), "near")
        tiny.save(tiny.noised(base, 0.0005), "nearer")
        tiny.save(tiny.noised(base, 0.3).half(), "far")
        with pytest.raises(SystemExit) as stop:
            main()
        assert not stop.value.code
    return folder


@pytest.fixture(autouse=True)
def copied(scored, tmp_path, isolated):
    shutil.copytree(scored, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("home"))


def test_a_run_opens_with_the_smallest_model_that_passes(zseval):
    outcome = zseval("run", *MODELS, *ASKED, "--out", "runs", "--check", code=3)
    assert outcome.text.startswith("near is the smallest model that passes the check, with ")
    assert "far fails: it needs " in outcome.text
    assert "more bits per byte on WikiText in chunks, where the limit is 1%." in outcome.text
    assert "Every gap in KL divergence between these models is significant." in outcome.text
    rows = {line.split()[0]: line.split() for line in outcome.out.splitlines() if "% " in line}
    assert [rows[name][-1] for name in MODELS[1:]] == ["passed", "passed", "failed"]
    _, _, on_the_passes = " ".join(outcome.err.split()).partition("It passed for near and nearer.")
    assert on_the_passes.count("could have been missed") == 2
    page = Path("runs/comparison.html").read_text()
    assert "Where far departs most from base on WikiText in chunks" in page
    assert "Quality against size" in page


def test_a_ranking_calls_no_model_best_where_no_gap_is_significant(zseval):
    assert "On COPA-like, none is significantly behind the best." in zseval("report", "runs").text


def exact_figures(name):
    tokenizer = tiny.tokenizer()
    text = pq.read_table("wikitext/test.parquet")["text"].to_pylist()
    tokens = torch.tensor(tokenizer.encode("".join(text)))
    chunks = tokens[: len(tokens) // 64 * 64].view(-1, 64)
    with torch.no_grad():
        log_p, log_q = (
            AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(chunks)
            .logits[:, 32:-1]
            .log_softmax(-1)
            for folder in ("base", name)
        )
    same_top = (log_p.argmax(-1) == log_q.argmax(-1)).float().mean().item()
    return (log_p.exp() * (log_p - log_q)).sum(-1), 100 * same_top


def test_the_json_has_each_models_fidelity_and_who_is_closer(zseval):
    comparison = zseval("compare", "runs/base", "runs", "--json").json
    found = {(one["model"], one["measure"]): one for one in comparison["fidelity"]}
    divergences, same_top = exact_figures("near")
    kl = found["near", "kl_divergence"]
    assert kl["ci_low"] < kl["value"] < kl["ci_high"]
    assert kl["value"] == pytest.approx(divergences.mean().item(), rel=0.02)
    assert kl["median"] == pytest.approx(divergences.median().item(), rel=0.05)
    assert kl["median"] < kl["p99"] < kl["p999"] < kl["highest"]
    assert found["near", "top_token_agreement"]["value"] == pytest.approx(same_top)

    (effect,) = [one for one in comparison["effects"] if one["model"] == "far"]
    base = zseval("report", "runs/base", "--json").json["results"][0]["accuracy"]
    recovery = found["far", "recovery"]
    assert recovery["value"] == pytest.approx(100 * (base + effect["points"]) / base)
    assert recovery["ci_low"] == pytest.approx(100 * (base + effect["ci_low"]) / base)

    verdicts = {(one["model"], one["baseline"]): one["verdict"] for one in comparison["closer"]}
    assert verdicts == {
        ("nearer", "near"): "helps",
        ("far", "near"): "hurts",
        ("far", "nearer"): "hurts",
    }


def test_max_kl_passes_only_where_the_whole_interval_is_under_it(zseval):
    pair = ("compare", "runs/base", "runs/near")
    kl, *_ = zseval(*pair, "--json").json["fidelity"]
    limits = {
        "failed": 0.99 * kl["value"],
        "undecided": (kl["value"] + kl["ci_high"]) / 2,
        "passed": 1.01 * kl["ci_high"],
    }
    for outcome, limit in limits.items():
        code = 0 if outcome == "passed" else 3
        (checked,) = zseval(*pair, "--check", "--max-kl", limit, "--json", code=code).json["check"]
        assert checked["outcome"] == outcome
    between_others = ("compare", "runs/near", "runs/far", "--check", "--max-kl", 1)
    assert "no KL divergence from this run of near" in zseval(*between_others, code=2).err


def test_the_card_and_the_figure_are_exported(zseval):
    zseval("compare", "runs/base", "runs", "--only", "card", "--export", "card.md")
    header = next(line for line in Path("card.md").read_text().splitlines() if "Model" in line)
    names = ["Model", "MB", "Token perplexity", "KL divergence", "Same top token", "Accuracy"]
    assert [name.strip() for name in header.strip("|").split("|")] == [*names, "Recovery"]
    zseval("compare", "runs/base", "runs", "--only", "size", "--export", "size.png")
    assert Path("size.png").read_bytes().startswith(b"\x89PNG")


def test_two_models_are_tested_on_their_distance_only_from_one_base(zseval):
    def tested(*runs):
        return {one["measure"] for one in zseval("compare", *runs, "--json").json["measures"]}

    zseval("run", "far", "--against", "runs/base", "--out", "again")
    assert "kl_divergence" in tested("runs/near", "again")
    zseval("run", "nearer", "far", *ASKED, "--out", "other")
    assert "kl_divergence" not in tested("runs/near", "other/far")
    assert "another base" in zseval("run", "nearer", "far", *ASKED, "--out", "runs", code=2).err


def test_what_has_no_divergence_is_refused_before_any_scoring(zseval):
    def refusal(*arguments):
        error = zseval("run", *arguments, "--out", "new", code=2).err
        assert cached_counts() == []
        return error

    tiny.model().save_pretrained("stranger")
    tiny.llama_tokenizer().save_pretrained("stranger")
    tiny.save(tiny.model("t5"), "t5")
    other_tokens = "stranger does not give the text the same tokens"
    assert other_tokens in refusal("base", "near", "stranger", *ASKED)
    assert other_tokens in refusal("stranger", "--against", "runs/base")
    assert "encoder-decoder" in refusal("base", "t5", *ASKED)
    assert "A server" in refusal("near", "--against", "runs/base", "--server", "http://127.0.0.1:1")
    assert "holds no sketch" in refusal("far", "--against", "runs/near", "--kl")
    assert "there is none" in refusal("base", "-b", "sample:copa", "--kl")
    assert "not measured" in refusal("base", "far", "-b", "sample:copa", "--check", "--max-kl", 1)

    sketch = Path("runs/base/sketch.parquet")
    sketch.write_bytes(sketch.read_bytes()[:-1])
    assert "damaged. sketch.parquet" in refusal("far", "--against", "runs/base")
    sketch.unlink()
    assert "damaged. sketch.parquet" in refusal("far", "--against", "runs/base")


def test_an_interrupted_run_resumes_with_the_same_figures(zseval, monkeypatch):
    command = ("run", "base", "near", *ASKED, "--batch-tokens", 256, "--out", "new", "--json")
    write = ScoreCache.write

    def write_and_stop(cache, requests, scores):
        write(cache, requests, scores)
        if any(score.by_token for score in scores):
            raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(ScoreCache, "write", write_and_stop)
        zseval(*command, code=130)
    resumed = zseval(*command).json
    assert 0 < resumed["runs"][0]["counts"]["cached"] < resumed["runs"][0]["counts"]["distinct"]
    whole = zseval("compare", "runs/base", "runs/near", "--json").json["fidelity"]
    found = [one["value"] for one in resumed["comparison"]["fidelity"]]
    assert found == pytest.approx([one["value"] for one in whole], rel=1e-2)


def test_a_check_skips_no_checkpoint(zseval):
    for step, name in enumerate(("base", "near")):
        shutil.copytree(name, f"training/checkpoint-{step}")
    Path("training/checkpoint-1/model.safetensors").write_bytes(b"cut")
    assert "is cut or missing" in zseval("run", "training", *ASKED, "--check", code=2).err


def test_max_kl_needs_the_divergence_on_every_text(zseval):
    texts = {name: [{"text": f"{name} is cold. " * 30}] for name in ("Ice", "Snow")}
    options = {"benchmarks": texts, "kind": "text", "max_length": 32, "kl": True}
    evaluator = package.Evaluator(**options)
    base, near = evaluator("base"), evaluator("near")
    sketches = base._analysis.record.side_tables["sketch"]
    hashes = ["of another run", *sketches["sketch_hash"].to_pylist()[1:]]
    column = sketches.column_names.index("sketch_hash")
    base._analysis.record.side_tables["sketch"] = sketches.set_column(
        column, "sketch_hash", [hashes]
    )
    base.save("rescored")
    near.save("of-near")
    assert "from another run of base" in zseval("compare", "rescored", "of-near").text
    limited = ("compare", "rescored", "of-near", "--check", "--max-kl", 1)
    assert "on every text" in zseval(*limited, code=2).err


def test_an_exported_card_says_where_its_figures_are_not_comparable(zseval):
    for seed, name in enumerate(("base", "near")):
        zseval(
            "run",
            name,
            *ASKED[:2],
            *ASKED[-5:-1],
            "--sample",
            4,
            "--seed",
            seed,
            "--out",
            f"of-{name}",
        )
    zseval("compare", "of-base", "of-near", "--only", "card", "--export", "card.md")
    assert "near is not comparable with base on WikiText in chunks" in Path("card.md").read_text()


@pytest.mark.parametrize(("parameters", "has_card"), [(1010, True), (2000, False)])
def test_the_card_leads_only_for_quantisations_of_one_model(parameters, has_card, zseval):
    scripted.write_record(scripted.record("sample:copa", label="a"), Path("a"))
    other = scripted.record("sample:copa", label="b")
    model = replace(other.info.model, parameters=parameters, quantisation="Q4_0")
    other = replace(other, info=msgspec.structs.replace(other.info, model=model))
    scripted.write_record(other, Path("b"))
    assert ("What each model keeps" in zseval("compare", "a", "b").text) == has_card
