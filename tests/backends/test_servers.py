"""--server, against loopback stand-ins and a real llama-server."""

import base64
import shutil
import threading
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import scripted
import tiny
from llama_files import free_port, llama_server, quantise, write_gguf
from stand_ins import StandIn

import zseval
from zseval.backends.servers import connection
from zseval.backends.servers.dialect import Dialect
from zseval.errors import InputError, ZsevalError
from zseval.scoring.cache import ScoreCache, cached_counts

SMALL = {"benchmarks": "sample:copa", "formats": "cloze", "limit": 12, "progress": False}
WHAT = ("-b", "sample:copa", "-f", "cloze", "--limit", 2)
SCORING = ("/v1/completions", "/generate")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(connection, "FIRST_PAUSE_SECONDS", 0.002)


@pytest.fixture
def server(request):
    with StandIn(getattr(request, "param", "vllm"), tiny.model(), tiny.tokenizer()) as stand_in:
        threading.Thread(target=stand_in.serve_forever, args=(0.01,), daemon=True).start()
        yield stand_in
        stand_in.shutdown()


both = pytest.mark.parametrize("server", ["vllm", "sglang"], indirect=True)


def assert_equals_local(run, model_folder):
    local = zseval.evaluate(model_folder, **SMALL, cache=False)
    assert tiny.logprobs(run) == tiny.close_to(tiny.logprobs(local))
    assert run.scores()["greedy"] == local.scores()["greedy"]


def on_scoring(change):
    return lambda path, body, reply: change(body, reply) if path in SCORING else reply


def answers(reply):
    return reply["choices"] if isinstance(reply, dict) else reply


@both
def test_scores_need_no_weights_and_replies_may_be_out_of_order(server, model_folder):
    bare = shutil.copytree(model_folder, "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    server.tamper = on_scoring(lambda _, reply: answers(reply).reverse() or reply)
    run = zseval.evaluate(bare, **SMALL, server=f"{server.url}/v1/")
    assert_equals_local(run, model_folder)
    assert run.info["server"] == {"address": server.url, "kind": server.owner, "model": "tiny"}


@both
def test_the_limit_is_the_servers(server, model_folder):
    server.limit = 40
    assert zseval.evaluate(model_folder, **SMALL, shots=2, server=server.url).info["counts"][
        "truncated"
    ]


def each_choice(change):
    def tamper(body, reply):
        for choice in reply["choices"]:
            choice["logprobs"] = change(choice["logprobs"]) if body["echo"] else choice["logprobs"]
        return reply

    return on_scoring(tamper)


def values(change):
    return each_choice(lambda own: {**own, "token_logprobs": change(own["token_logprobs"])})


@pytest.mark.parametrize(
    ("tamper", "reason"),
    [
        (
            each_choice(lambda own: {key: column[-1:] for key, column in own.items()}),
            "ignores `echo`",
        ),
        (each_choice(lambda _: None), "ignores `logprobs`"),
        (values(lambda own: [None, -1.0, *own[1:-1]]), "off by one"),
        (values(lambda own: [-1.0] * len(own)), "same value for everything"),
        (values(lambda own: [*own[:-2], -9999.0, own[-1]]), "no usable log-probability"),
        (
            each_choice(lambda own: {key: [column[0], *column] for key, column in own.items()}),
            "other tokens",
        ),
        (
            each_choice(lambda own: {key: column[:-2] for key, column in own.items()}),
            "other tokens",
        ),
        (on_scoring(lambda _, reply: {"choices": reply["choices"][:-1]}), "2 answers to 3 prompts"),
        (on_scoring(lambda *_: {"text": "hello"}), "another shape"),
        (lambda path, _, reply: (404, {}) if path == "/detokenize" else reply, "no /detokenize"),
        (lambda *_: (401, {}), "Set ZSEVAL_SERVER_KEY"),
    ],
)
def test_an_untrustworthy_server_is_refused_with_the_reason(tamper, reason, server, model_folder):
    server.tamper = tamper
    with pytest.raises(ZsevalError, match=reason):
        zseval.evaluate(model_folder, **SMALL, server=server.url)
    assert cached_counts() == []


@both
def test_another_vocabulary_is_refused(server, model_folder):
    server.tokenizer = tiny.llama_tokenizer()
    with pytest.raises(InputError, match="another vocabulary"):
        zseval.evaluate(model_folder, **SMALL, server=server.url)


@both
def test_busy_and_cut_replies_are_asked_again(server, model_folder):
    faults = iter([(429, {"Retry-After": "0.3"}), (503, {}), b'{"choices": [{"ind'])
    server.tamper = on_scoring(lambda _, reply: next(faults, reply))
    assert_equals_local(zseval.evaluate(model_folder, **SMALL, server=server.url), model_folder)
    first, second, *_ = (moment for path, _, moment in server.seen if path in SCORING)
    assert second - first >= 0.3


def test_requests_in_flight_are_bounded(server, model_folder, monkeypatch):
    monkeypatch.setattr(Dialect, "in_flight", 2)
    inside, counts = [], []

    def slowly(_, reply):
        inside.append(1)
        time.sleep(0.03)
        counts.append(len(inside))
        inside.pop()
        return reply

    server.tamper = on_scoring(slowly)
    zseval.evaluate(model_folder, **SMALL | {"limit": 30}, server=server.url)
    assert max(counts) <= 2 < len(counts)


def test_other_weights_behind_the_same_name_get_no_cached_score(server, model_folder):
    def cached():
        return zseval.evaluate(model_folder, **SMALL, server=server.url).info["counts"]["cached"]

    assert (cached(), cached()) == (0, 48)
    server.model = tiny.model(seed=1)
    assert cached() == 0
    server.model = tiny.model()
    assert cached() == 48


def test_weights_that_change_during_an_outage_stop_the_run(server, model_folder):
    def swap_once(body, reply):
        if len(body["prompt"]) > 3 and server.model is first:
            server.model = tiny.model(seed=1)
            return 503, {}
        return reply

    first, server.tamper = server.model, on_scoring(swap_once)
    with pytest.raises(ZsevalError, match="came back with other weights"):
        zseval.evaluate(model_folder, **SMALL | {"limit": 3}, server=server.url)
    assert cached_counts() == []


@pytest.mark.parametrize("how", ["key", "password"])
def test_a_secret_goes_to_that_address_and_nowhere_else(
    how, server, model_folder, zseval, tmp_path, monkeypatch, caplog
):
    caplog.set_level("DEBUG")
    secret, url = "not-a-real-secret", server.url
    monkeypatch.setenv("ZSEVAL_SERVER_KEY", secret * (how == "key"))
    url = url.replace("//", f"//me:{secret}@") if how == "password" else url
    outputs = [zseval("run", model_folder, *WHAT, "--server", url, "--out", "run", "--json")]
    sent = (
        f"Bearer {secret}"
        if how == "key"
        else f"Basic {base64.b64encode(f'me:{secret}'.encode()).decode()}"
    )
    assert {header for _, header, _ in server.seen} == {sent}
    for refusal in ((401, {}), (307, {"Location": f"{server.url}/elsewhere"})):
        server.tamper = lambda *_, refusal=refusal: refusal
        outputs.append(zseval("run", model_folder, *WHAT, "--server", url, code=1))
    assert "/elsewhere" not in {path for path, *_ in server.seen}
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(own in str([outputs, written, caplog.text]) for own in (secret, sent.split()[1]))


def test_score_and_verify_take_a_server(server, zseval, tmp_path):
    folder = tiny.save(model := tiny.model(max_position_embeddings=1024), tmp_path / "model")
    server.model, server.limit = model, 1024
    Path("r.jsonl").write_text('{"context": "Ice is", "continuation": " cold"}')
    (ours,), (theirs,) = (
        zseval("score", folder, "r.jsonl", *own).lines for own in ((), ("--server", server.url))
    )
    assert theirs == pytest.approx(ours, abs=1e-4)
    assert "The vllm path agrees" in zseval("verify", folder, "--server", server.url).out
    assert (
        "Drop them"
        in zseval(
            "score", folder, "r.jsonl", "--server", server.url, "--dtype", "float16", code=2
        ).err
    )
    assert (
        "such as http://"
        in zseval("score", folder, "r.jsonl", "--server", "localhost:80", code=2).err
    )


real = pytest.mark.skipif(not shutil.which("llama-server"), reason="no llama-server on the PATH")
OPTIONS = (
    "--threads",
    1,
    "--parallel",
    2,
    "--ctx-size",
    512,
    "--flash-attn",
    "off",
    "--alias",
    "tiny",
)
OPTIONS += ("--cache-type-k", "f32", "--cache-type-v", "f32")


@pytest.fixture
def llama():
    """A model's folder, beside its file F32.gguf, and the settings to score it on a free port."""
    model, port = tiny.model("llama", hidden_size=64, intermediate_size=64), free_port()
    write_gguf(model, tiny.tokenizer(), "F32.gguf")
    evaluate = partial(zseval.evaluate, tiny.save(model, "model"), **SMALL | {"limit": 4})
    return SimpleNamespace(
        port=port, local=evaluate, served=partial(evaluate, server=f"http://127.0.0.1:{port}")
    )


@real
def test_llama_server_gives_the_local_scores_even_for_parts_of_characters(llama):
    rows = [
        *scripted.questions([1]),
        {"question": "Snow?", "choices": ["雪", "é a"], "answer": "A"},
    ]
    with llama_server("F32.gguf", llama.port, *OPTIONS):
        run = llama.served(benchmarks=rows)
    assert tiny.logprobs(run) == pytest.approx(
        tiny.logprobs(llama.local(benchmarks=rows)), abs=0.01
    )
    assert run.info["engine"] == "llama-server"


@real
def test_a_server_killed_in_mid_run_is_resumed(llama, monkeypatch):
    write = ScoreCache.write
    with (
        llama_server("F32.gguf", llama.port, *OPTIONS) as process,
        monkeypatch.context() as patched,
    ):
        patched.setattr(ScoreCache, "write", lambda *own: (write(*own), process.kill()))
        with pytest.raises(ZsevalError, match="run the same command again"):
            llama.served()
    with llama_server("F32.gguf", llama.port, *OPTIONS):
        run = llama.served()
    assert 0 < run.info["counts"]["cached"] < run.info["counts"]["distinct"]
    assert tiny.logprobs(run) == pytest.approx(tiny.logprobs(llama.local()), abs=0.01)


@real
def test_a_q8_file_swapped_for_a_q4_one_is_scored_anew(llama):
    runs = []
    for kind in ("Q8_0", "Q4_0", "Q8_0"):
        quantise("F32.gguf", "served.gguf", kind)
        with llama_server("served.gguf", llama.port, *OPTIONS):
            runs.append(llama.served(limit=2))
    assert [run.info["counts"]["cached"] for run in runs] == [0, 0, 8]
    assert tiny.logprobs(runs[0]) != pytest.approx(tiny.logprobs(runs[1]), abs=0.05)
