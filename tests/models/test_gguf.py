"""A GGUF file gets llama.cpp's tokens and scores, or a message with the way forward."""

import importlib.metadata
import json
import random
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import gguf
import pytest
import tiny
import torch

import zseval
from perf.shared.llama_files import free_port, llama_server, quantise, write_gguf
from zseval.backends.llama_cpp.backend import LlamaBackend
from zseval.errors import InputError
from zseval.models.opening import open_files
from zseval.settings import ModelSettings
from zseval.types import TokenRequest

needs_the_programs = pytest.mark.skipif(
    not shutil.which("llama-server"), reason="needs llama.cpp's programs"
)

SMALL = {"benchmarks": "sample:copa", "limit": 3, "formats": "cloze", "rules": "sum", "shots": 1}
GAP = 0.05  # nats; llama.cpp keeps keys and values in half precision

_GEMMA = {"head_dim": 256, "sliding_window": 4, "num_attention_heads": 2}
MODELS = {
    "llama": lambda: tiny.model("llama"),
    # Its sixth layer is the first that sees every token.
    "gemma3": lambda: tiny.model(
        "gemma3_text", **_GEMMA, num_hidden_layers=6, final_logit_softcapping=None
    ),
    "qwen35": lambda: tiny.family("qwen3_5_text"),
}


def write(architecture="llama", tokenizer=None, keys=None, tensors=None):
    model = MODELS[architecture]()
    write_gguf(model, tokenizer or tiny.tokenizer(), "model.gguf", keys=keys, tensors=tensors)
    return model


def scores(model="model.gguf", **settings):
    return tiny.logprobs(zseval.evaluate(model, **SMALL | settings))


@contextmanager
def served():
    port = free_port()
    with llama_server("model.gguf", port, "--threads", 1, "--ctx-size", 256, "-np", 1):
        yield f"http://127.0.0.1:{port}"


FILES = {
    "Llama 3's RoPE": {"tensors": {"rope_freqs.weight": torch.tensor([1.0, 4.0, 8.0, 8.0])}},
    "SentencePiece": {"tokenizer": tiny.llama_tokenizer()},
    "Gemma 3": {"architecture": "gemma3"},
    "hybrid": {"architecture": "qwen35"},
}


@tiny.needs_llama_cpp_python
@needs_the_programs
@pytest.mark.parametrize("name", FILES)
def test_a_file_gets_llama_servers_scores(name, no_children):
    model = write(**FILES[name])
    with served() as address:
        expected = scores(server=address)
    run = zseval.evaluate("model.gguf", **SMALL)
    assert tiny.logprobs(run) == pytest.approx(expected, abs=GAP)
    assert run.info["engine"] == "llama.cpp"
    assert run.info["tokens"]["computed"] < run.info["tokens"]["asked"] / 2
    if "RoPE" in name:
        assert expected != pytest.approx(scores(model, tokenizer=tiny.tokenizer()), abs=2 * GAP)


def branching_requests():
    """Two shared starts, more options than a row has branches, and requests within others."""
    generator = random.Random(0)

    def tokens(count):
        return tuple(generator.choices(range(1, 9), k=count))

    requests = [TokenRequest(tokens(2), tokens(200))]
    for start in (tokens(40), tokens(9)):
        for _ in range(45):
            context = start + tokens(generator.randint(0, 4))
            requests += [TokenRequest(context, tokens(generator.randint(1, 4))) for _ in range(3)]
    return list(dict.fromkeys(requests))


@tiny.needs_llama_cpp_python
@pytest.mark.parametrize("batch_tokens", [16, None])
@pytest.mark.parametrize("architecture", MODELS)
def test_shared_prefixes_give_the_scores_of_plain_passes(architecture, batch_tokens, no_children):
    write(architecture)
    llama = LlamaBackend(open_files("model.gguf", ModelSettings(batch_tokens=batch_tokens)))
    requests = branching_requests()
    shared = sorted(score for batch in llama.score(requests) for score in batch)
    assert llama.work.checked > 0
    plain = sorted(score for batch in llama.score_plainly(requests[::7]) for score in batch)
    expected = [score.logprob for score in plain]
    assert [score.logprob for score in shared[::7]] == pytest.approx(expected, abs=GAP, rel=1e-3)
    assert [score.index for score in shared] == list(range(len(requests)))


@tiny.needs_llama_cpp_python
def test_a_leak_between_branches_is_caught_and_scored_plainly(no_children, monkeypatch):
    write()
    expected = scores(cache=False)
    engine = importlib.import_module("zseval.backends.llama_cpp.engine").Engine
    score = engine.score

    def wrong_where_shared(self, row):
        found, tokens = score(self, row)
        shift = 9 if len(found) > 1 else 0
        return [one._replace(logprob=one.logprob - shift) for one in found], tokens

    monkeypatch.setattr(engine, "score", wrong_where_shared)
    run = zseval.evaluate("model.gguf", **SMALL)
    assert run.info["engine"] == "llama.cpp-plain"
    assert tiny.logprobs(run) == pytest.approx(expected, abs=GAP)


@tiny.needs_llama_cpp_python
def test_a_short_request_keeps_its_rotary_frequencies_beside_a_long_one(no_children):
    factors = {"rope_factors_short.weight": torch.ones(4)}
    factors["rope_factors_long.weight"] = torch.full((4,), 8.0)
    keys = {"phi3.rope.scaling.original_context_length": 256, "phi3.context_length": 1024}
    model = tiny.model("phi3")
    write_gguf(model, tiny.tokenizer(), "model.gguf", keys=keys, tensors=factors)
    llama = LlamaBackend(open_files("model.gguf", ModelSettings()))
    requests = [TokenRequest((1,), tuple(range(2, length))) for length in (40, 300)]
    short, long = sorted(score for batch in llama.score(requests) for score in batch)
    with torch.no_grad():
        unscaled = [tiny.plain_score(model, request).logprob for request in requests]
    assert short.logprob == pytest.approx(unscaled[0], abs=GAP)
    assert long.logprob != pytest.approx(unscaled[1], abs=1)


@tiny.needs_llama_cpp_python
@needs_the_programs
def test_a_quantised_file_is_measured_from_its_folder_without_torch_in_the_command(zseval):
    model = tiny.model("llama", hidden_size=64, intermediate_size=64)
    tiny.save(model, "model")
    write_gguf(model, tiny.tokenizer(), "F32.gguf", keys={"tokenizer.ggml.pre": "gpt-2"})
    quantise("F32.gguf", "Q8_0.gguf", "Q8_0")
    Path("book.txt").write_text("Ice is cold, and 123 is a number. " * 9)
    zseval("run", "model", "-b", "book.txt", "--kind", "text", "--kl", "--out", "base")

    script = "import sys\nfrom zseval.cli.main import main\ntry: main()\n"
    script += "finally: assert not {'torch', 'transformers', 'llama_cpp'} & set(sys.modules)"
    command = [sys.executable, "-c", script, "run", "Q8_0.gguf", "--against", "base", "--json"]
    printed = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    divergence, _ = printed["comparison"]["fidelity"]
    assert 1e-5 < divergence["value"] < 0.01
    recorded = printed["runs"][0]["model"]
    assert recorded["quantisation"] == "Q8_0"
    assert recorded["weights_bytes"] == Path("Q8_0.gguf").stat().st_size


@tiny.needs_llama_cpp_python
def test_its_tokens_start_token_and_chat_template_are_the_files_own(no_children, zseval):
    template = "{% for m in messages %}{{ bos_token }}{{ m.role }}: {{ m.content }}{% endfor %}"
    original = tiny.tokenizer()
    original.chat_template = template
    keys = {"tokenizer.chat_template": template, "tokenizer.ggml.add_bos_token": True}
    model = write(keys=keys)
    for ours, theirs in (({}, {"bos": True}), ({"chat": True}, {"chat": True})):
        expected = scores(model, tokenizer=original, **theirs)
        assert scores(**ours) == pytest.approx(expected, abs=GAP)
    tokenizer = open_files("model.gguf", ModelSettings()).load_tokenizer()
    assert tokenizer.decode(tokenizer.encode("Café , 雪 .")[1:]) == "Café , 雪 ."
    assert "llama.cpp path agrees" in zseval("verify", "model.gguf").text


def cut_short():
    write()
    Path("model.gguf").write_bytes(Path("model.gguf").read_bytes()[:-5000])


def of_a_new_architecture():
    write()
    content = Path("model.gguf").read_bytes()
    Path("model.gguf").write_bytes(content.replace(b"llama", b"vicun"))


def with_weights_that_are_no_numbers():
    write()
    reader = gguf.GGUFReader("model.gguf", "r+")
    reader.tensors[-1].data[:] = float("nan")
    reader.data.flush()


BAD_FILES = {
    "Download or convert it again": cut_short,
    "invalid magic": lambda: Path("model.gguf").write_text("<html>Not found</html>"),
    "'vicun'.*Upgrade llama-cpp-python, or serve it": of_a_new_architecture,
    "GGML_ASSERT": lambda: write(keys={"llama.expert_used_count": 3}),
    "scores that are not numbers": with_weights_that_are_no_numbers,
    "only if its model is causal": lambda: write(keys={"llama.attention.causal": False}),
}


@tiny.needs_llama_cpp_python
@pytest.mark.parametrize("message", BAD_FILES)
def test_a_file_that_cannot_be_scored_is_refused_with_the_way_forward(message):
    BAD_FILES[message]()
    Path("inspect.py").write_text("raise SystemExit('a file in the working folder was run')")
    with pytest.raises(InputError, match=message):
        scores()


@tiny.needs_llama_cpp_python
def test_the_tokens_of_an_unknown_architecture_are_read_for_a_server(no_children):
    of_a_new_architecture()
    files = open_files("model.gguf", ModelSettings(server="http://127.0.0.1:1"))
    assert (files.family, files.hidden_size) == ("vicun", 32)
    assert files.load_tokenizer().encode("Ice is cold") == tiny.tokenizer().encode("Ice is cold")


def test_without_the_extra_or_the_file_the_message_says_what_to_do(monkeypatch):
    with pytest.raises(InputError, match=r"no file model\.gguf"):
        scores()
    Path("model.gguf").touch()
    monkeypatch.setattr("zseval.extras.metadata.version", lambda _: "0.1")
    with pytest.raises(InputError, match=r"version 0\.1 is installed.*pip install '\.\[gguf\]'"):
        scores()

    def not_installed(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr("zseval.extras.metadata.version", not_installed)
    with pytest.raises(InputError, match=r"llama-cpp-python.*is not installed"):
        scores()
