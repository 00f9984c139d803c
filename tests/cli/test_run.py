"""`zseval run` and `zseval score`, flag by flag."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import transformers

from zseval.backends.local.paths import tree

SMALL = ("-b", "sample:copa", "--limit", 4)
RESULT_KEYS = "model benchmark format rule strategy n correct accuracy ci_low ci_high ties"
EFFECT_KEYS = "model benchmark effect points ci_low ci_high p p_adjusted verdict"


def test_run_then_report(zseval, model_folder):
    output = zseval("run", model_folder, *SMALL, "--json")
    (folder,) = Path("runs").iterdir()
    assert {path.name for path in folder.iterdir()} == {
        "run.json",
        "items.parquet",
        "scores.parquet",
        "report.html",
    }
    assert "Each model gets 4 items." in output.err
    assert [result["strategy"] for result in output.json["results"]] == ["ZS", "CA", "PE", "FULL"]
    (run,) = output.json["runs"]
    assert run["tokens"]["asked"] > run["tokens"]["computed"] == run["tokens"]["distinct"] > 0
    assert run["start_token"] is False
    assert set(RESULT_KEYS.split()) <= output.json["results"][0].keys()
    assert set(EFFECT_KEYS.split()) <= output.json["effects"][0].keys()
    assert zseval("report", folder, "--json").json == output.json
    assert (
        "model-written, model-labelled"
        in zseval("report", folder, "-r", "blind", "-r", "per-char").text
    )
    assert (
        "blind"
        not in (folder / "report.html")
        .read_text("utf-8")
        .partition("<script")[0]
        .partition("</style>")[2]
    )
    assert "needs scores that the run" in zseval("report", folder, "-r", "contextual", code=2).err


@pytest.mark.parametrize(
    ("flags", "is_the_papers"),
    [
        (("--tokenize", "separate"), True),
        (("--tokenize", "joint"), False),
        (("--chat", "--system", "Hi"), False),
    ],
)
def test_strategies_are_named_only_under_the_papers_conditions(
    flags, is_the_papers, zseval, model_folder
):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    tokenizer.save_pretrained("chatty")
    output = zseval(
        "run", model_folder, *SMALL, "-f", "plain", "--tokenizer", "chatty", *flags, "--json"
    ).json
    assert {bool(result["strategy"]) for result in output["results"]} == {is_the_papers}
    assert (output["runs"][0]["chat"] or {}).get("system") == ("Hi" if "--chat" in flags else None)


def test_a_grid_and_groups_fit_the_terminal(zseval, model_folder):
    Path("q.csv").write_text(
        "topic,question,A,B,answer\nx,Q,y,n,A\nx,R,y,n,B\nz,<|endoftext|>,y,n,A"
    )
    output = zseval(
        "run",
        model_folder,
        "-b",
        "q.csv",
        "-f",
        "all",
        "-r",
        "all",
        "--group-by",
        "Topic",
        "--out",
        "run",
    )
    assert max(map(len, output.out.splitlines())) <= 80
    assert "Accuracy under each rule and prompt" in Path("run/report.html").read_text("utf-8")
    assert "spelling of the special token <|endoftext|>" in output.err
    stored = zseval("report", "run", "-r", "sum", "--json").json
    assert [(group["group"], group["n"]) for group in stored["groups"][:2]] == [("x", 2), ("z", 1)]


@pytest.fixture
def score(zseval, model_folder):
    pairs = [("Ice is ", "cold"), ("Ans", "wer"), ("", "Ice is cold"), ("Ice is ", "cold")]
    Path("r.jsonl").write_text(
        "".join(json.dumps({"context": a, "continuation": b}) + "\n" for a, b in pairs)
    )
    return lambda *flags, model=model_folder, code=0: zseval(
        "score", model, "r.jsonl", "--no-cache", *flags, code=code
    )


def test_score_keeps_the_order_and_obeys_its_flags(score, monkeypatch):
    joint = score("--device", "cpu").lines
    assert [line["tokens"] for line in joint] == [1, 1, 3, 1]
    assert joint[0] == joint[3] != score("--tokenize", "separate").lines[0]
    assert 0 < abs(score("--dtype", "bfloat16").lines[2]["logprob"] - joint[2]["logprob"]) < 0.2
    batches = []
    real_forward = tree.TreePath._forward

    def forward(path, batch, running):
        batches.append(batch)
        return real_forward(path, batch, running)

    monkeypatch.setattr(tree.TreePath, "_forward", forward)
    assert [line["logprob"] for line in score("--batch-tokens", 1).lines] == tiny.close_to(
        [x["logprob"] for x in joint]
    )
    assert [len(batch.sequences) for batch in batches[-3:]] == [1, 1, 1]


def test_score_names_bad_lines(zseval):
    Path("r.jsonl").write_text('{"context": "a", "continuation": "b"}\n\n{"context": "a"}\n')
    assert "line 3" in zseval("score", "model", "r.jsonl", code=2).err


def test_revision_picks_the_commit(score, tmp_path, monkeypatch, offline):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub/models--team--tiny"
    (repository / "refs").mkdir(parents=True)
    for seed, branch in enumerate(("main", "older")):
        tiny.save(tiny.model(seed=seed), repository / "snapshots" / (str(seed) * 40))
        (repository / "refs" / branch).write_text(str(seed) * 40)
    older = score("--revision", "older", model="team/tiny").lines
    assert (
        older
        == score(model=repository / "snapshots" / ("1" * 40)).lines
        != score(model="team/tiny").lines
    )
    assert "revision 'oldr'" in score("--revision", "oldr", model="team/tiny", code=2).err


def test_remote_code_runs_only_when_trusted(score, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules")
    )
    folder = tiny.save(tiny.model(), tmp_path / "custom")
    (folder / "own.py").write_text(
        "import pathlib\nfrom transformers import GPT2Config, GPT2LMHeadModel\n"
        "pathlib.Path('ran').touch()\n"
        "class Config(GPT2Config):\n    model_type = 'own'\n"
        "class Model(GPT2LMHeadModel):\n    config_class = Config\n"
    )
    remote_code_keys = {
        "model_type": "own",
        "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"},
    }
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | remote_code_keys)
    )
    assert "--trust-remote-code" in score(model=folder, code=2).err
    assert not Path("ran").exists()
    trusted = score("--trust-remote-code", model=folder).lines
    assert [line["logprob"] for line in trusted] == tiny.close_to(
        [line["logprob"] for line in score().lines]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("google/flan-t5-smal", "Did you mean 'google/flan-t5-small'?"),
        ("./no/such/folder", "not on disk"),
        ("bert", "not a causal or encoder-decoder language model"),
        ("vit", "not a causal or encoder-decoder language model"),
        ("MODEL bert", "not a causal or encoder-decoder language model"),
        ("MODEL -b cpoa", "Did you mean 'copa'?"),
        ("MODEL -b absent.csv", "Cannot read absent.csv"),
        ("MODEL -r pmii", "Did you mean 'pmi'?"),
        ("MODEL -f close", "Did you mean 'cloze'?"),
        ("MODEL --device cdua", "Did you mean 'cuda'?"),
        ("MODEL --device cuda:99", "no device cuda:99"),
        ("MODEL --dtype bf16", "Did you mean 'bfloat16'?"),
        ("MODEL -b piqa --split test", "-b copa -b obqa"),
        ("MODEL --split harness", "Drop it"),
        ("MODEL --limit 0", "1 or more"),
        ("MODEL --limit 1 --sample 1", "Give one"),
        ("MODEL --system Hi", "Add --chat"),
        ("MODEL --chat", "no chat template"),
        ("MODEL --revision v1", "for Hub models"),
        ("MODEL --label a --label b", "once for each model"),
        ("MODEL --out bert/config.json/run", "Cannot write"),
    ],
)
def test_bad_input_exits_2_before_any_model_loads(
    arguments, message, zseval, model_folder, offline
):
    for kind in ("bert", "vit"):
        transformers.AutoConfig.for_model(kind).save_pretrained(kind)
    error = zseval(
        "run", *arguments.replace("MODEL", str(model_folder)).split(), "-b", "sample:copa", code=2
    ).err
    assert message in error.splitlines()[-1]
    assert "Loading" not in error
    assert not Path("runs").exists()


def test_any_locale_and_no_torch_until_a_model_runs(model_folder):
    """One real process: an ASCII locale, and a first line of output before the slow imports."""
    Path("q.csv").write_bytes("question,A,B,answer,town\nŁódź→雪,x,y,A,Łódź→雪".encode())
    watched = (
        "import sys\nfrom zseval.cli.main import main\n"
        "def watch(event, details):\n"
        "    if event == 'import' and details[0] == 'torch': print('TORCH', file=sys.stderr)\n"
        "sys.addaudithook(watch)\nmain()"
    )
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            watched,
            "run",
            model_folder,
            "-b",
            "q.csv",
            "--group-by",
            "town",
            "--out",
            "run",
        ],
        capture_output=True,
        env={**os.environ, **ascii_locale},
    )
    assert "Łódź→雪" in done.stdout.decode(), done.stderr
    assert "Łódź→雪" in Path("run/report.html").read_text("utf-8")
    assert done.stderr.index(b"Each model gets") < done.stderr.index(b"TORCH")


def test_a_long_run_says_how_many_tokens_it_needs(score, monkeypatch):
    assert "tokens" not in score().err
    monkeypatch.setattr("zseval.scoring.progress.LONG_RUN_TOKENS", 1)
    # "Ice is", "Ans", and the start token before "Ice is"; a last token is no input.
    expected = 2 + len(tiny.tokenizer().encode("Ans")) + 3
    expected += len(tiny.tokenizer().encode("wer")) - 1
    assert f"This needs {expected} tokens" in score().err
