"""--server, against a real llama-server on loopback."""

import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gguf
import httpx
import peft
import pytest
import scripted
import tiny
from stand_ins import SMALL

import zseval
from perf.shared.llama_files import free_port, llama_server, quantise, write_gguf
from zseval.backends.servers import backend, connection
from zseval.backends.servers.llama import LlamaServer
from zseval.errors import InputError, ZsevalError
from zseval.scoring.cache import ScoreCache, cached_counts

pytestmark = pytest.mark.skipif(
    not shutil.which("llama-server"), reason="no llama-server on the PATH"
)
EXACT = ("--threads", 1, "--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32")
OPTIONS = (*EXACT, "--parallel", 2, "--ctx-size", 512, "--alias", "tiny")


def tiny_llama(**overrides):
    return tiny.model("llama", **{"hidden_size": 64, "intermediate_size": 64, **overrides})


@pytest.fixture
def llama():
    """A model as the folder `model` and the file F32.gguf, and calls that score it both ways."""
    model, port = tiny_llama(), free_port()
    write_gguf(model, tiny.tokenizer(), "F32.gguf")
    tiny.save(model, "model")
    settings = {**SMALL, "limit": 4}

    def local(name="model", **overrides):
        return zseval.evaluate(name, **settings | overrides)

    served = partial(local, server=f"http://127.0.0.1:{port}")
    return SimpleNamespace(port=port, local=local, served=served)


@pytest.fixture
def one_job_per_round(monkeypatch):
    monkeypatch.setattr(backend, "ROUND_SECONDS", 0)
    monkeypatch.setattr(backend, "LONGEST_ROUND_SECONDS", 0)


def assert_same_scores(served_run, local_run):
    assert tiny.logprobs(served_run) == pytest.approx(tiny.logprobs(local_run), abs=0.01)


def test_it_gives_the_local_scores_even_for_parts_of_characters(llama):
    rows = [
        *scripted.questions([1]),
        {"question": "Snow?", "choices": ["雪", "é a"], "answer": "A"},
    ]
    with llama_server("F32.gguf", llama.port, *OPTIONS):
        run = llama.served(benchmarks=rows)
        for options in tiny.TARGET_AND_TEXT:
            served = llama.served(**options, formats=None).metrics()
            assert served == pytest.approx(llama.local(**options, formats=None).metrics(), rel=0.01)
    assert_same_scores(run, llama.local(benchmarks=rows))
    assert run.info["engine"] == "llama-server"


def test_long_prompts_fit_the_context_that_its_slots_share_by_default(llama):
    rows = [
        {"question": f"{number} " + "Ice is cold " * 55, "choices": ["a b", "c d"], "answer": "A"}
        for number in range(12)
    ]
    with llama_server("F32.gguf", llama.port, *EXACT):
        run = llama.served(benchmarks=rows, limit=12)
    assert run.info["counts"]["truncated"] == 0
    assert_same_scores(run, llama.local(benchmarks=rows, limit=12))


def test_a_server_killed_in_mid_run_is_resumed(llama, one_job_per_round, monkeypatch):
    write = ScoreCache.write
    with (
        llama_server("F32.gguf", llama.port, *OPTIONS) as process,
        monkeypatch.context() as patched,
    ):

        def write_and_kill(*arguments):
            write(*arguments)
            process.kill()

        patched.setattr(ScoreCache, "write", write_and_kill)
        with pytest.raises(ZsevalError, match="run the same command again"):
            llama.served()
    with llama_server("F32.gguf", llama.port, *OPTIONS):
        run = llama.served()
    assert 0 < run.info["counts"]["cached"] < run.info["counts"]["distinct"]
    assert_same_scores(run, llama.local())


def test_a_q8_file_swapped_for_a_q4_one_is_scored_anew(llama):
    runs = []
    for kind in ("Q8_0", "Q4_0", "Q8_0"):
        quantise("F32.gguf", "served.gguf", kind)
        with llama_server("served.gguf", llama.port, *OPTIONS):
            runs.append(llama.served(limit=2))
    assert [run.info["counts"]["cached"] for run in runs] == [0, 0, 8]
    assert tiny.logprobs(runs[0]) != pytest.approx(tiny.logprobs(runs[1]), abs=0.05)


class RestartableServer(ExitStack):
    """Serves one file after another under one path and name, with one call at a time."""

    def __init__(self, port):
        super().__init__()
        self.port = port

    def restart_with(self, file):
        self.close()
        shutil.copy(file, "served.gguf")
        self.enter_context(llama_server("served.gguf", self.port, *EXACT, "--parallel", 1))


def before_jobs(monkeypatch, actions):
    """Call `actions[n]` before job number n. The checks, which ask afresh, are not counted."""
    score, jobs_seen = LlamaServer.score, []

    def act_and_score(dialect, requests, fresh=False):
        if not fresh and len(requests) > 1:
            jobs_seen.append(requests)
            actions.get(len(jobs_seen), lambda: None)()
        return score(dialect, requests, fresh)

    monkeypatch.setattr(LlamaServer, "score", act_and_score)


def test_a_restart_on_the_q8_file_stops_the_run_though_no_call_fails(llama, monkeypatch):
    quantise("F32.gguf", "Q8.gguf", "Q8_0")
    with RestartableServer(llama.port) as server:
        server.restart_with("F32.gguf")
        before_jobs(monkeypatch, {2: partial(server.restart_with, "Q8.gguf")})
        with pytest.raises(ZsevalError, match=r"describes served\.gguf differently"):
            llama.served()
    assert cached_counts() == []


def test_scores_from_between_two_restarts_are_computed_again(llama, monkeypatch):
    quantise("F32.gguf", "Q8.gguf", "Q8_0")
    files = iter(["Q8.gguf", "F32.gguf"])
    with RestartableServer(llama.port) as server:
        server.restart_with("F32.gguf")
        before_jobs(monkeypatch, {2: server.close, 4: server.close})
        # The server comes back while the failed call waits for its next try.
        monkeypatch.setattr(
            connection.Connection, "_pause", lambda *_: server.restart_with(next(files))
        )
        run = llama.served()
    assert next(files, None) is None
    assert_same_scores(run, llama.local())


@tiny.needs_llama_cpp_python
def test_another_size_or_another_file_is_refused(llama):
    write_gguf(tiny_llama(hidden_size=128), tiny.tokenizer(), "larger.gguf")
    with llama_server("larger.gguf", llama.port, *OPTIONS):
        with pytest.raises(InputError, match="its hidden size is 128, not 64"):
            llama.served()
        with pytest.raises(InputError, match=r"holds larger\.gguf, not F32\.gguf"):
            llama.served("F32.gguf")


def write_adapter():
    """Write one LoRA adapter as the folder `adapter` and as adapter.gguf."""
    base = tiny_llama()
    base.name_or_path = str(Path("model").absolute())
    config = peft.LoraConfig(
        r=2, lora_alpha=2, target_modules=["down_proj"], init_lora_weights=False
    )
    peft.get_peft_model(base, config).save_pretrained("adapter", save_embedding_layers=False)
    writer = gguf.GGUFWriter("adapter.gguf", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 2.0)
    for number, layer in enumerate(base.model.layers):
        projection = layer.mlp.down_proj
        for name, factor in (("lora_a", projection.lora_A), ("lora_b", projection.lora_B)):
            values = factor["default"].weight.detach().numpy()
            writer.add_tensor(f"blk.{number}.ffn_down.weight.{name}", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_an_adapter_and_its_base_are_not_taken_for_each_other(llama):
    write_adapter()
    with (
        llama_server("F32.gguf", llama.port, *OPTIONS),
        pytest.raises(InputError, match="the server applies none"),
    ):
        llama.served("adapter")
    with llama_server("F32.gguf", llama.port, *OPTIONS, "--lora", "adapter.gguf"):
        assert_same_scores(llama.served("adapter"), llama.local("adapter"))
        with pytest.raises(InputError, match=r"applies adapter\.gguf"):
            llama.served()


@contextmanager
def router(folder, port):
    command = ["llama-server", "--models-dir", folder, "--host", "127.0.0.1", "--port", port]
    command += ["--offline", *EXACT]
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **silent) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False)
                    break
                time.sleep(0.05)
            yield
        finally:
            process.terminate()  # unlike kill, this lets it end the servers that it started


@tiny.needs_llama_cpp_python
def test_router_mode_scores_the_named_file(llama, tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "downloads"))  # it lists those models too
    Path("files").mkdir()
    shutil.copy("F32.gguf", "files/right.gguf")
    write_gguf(tiny_llama(seed=1), tiny.tokenizer(), "files/other.gguf")
    with router("files", llama.port):
        run = llama.served("files/right.gguf")
        with pytest.raises(InputError, match="has other and right, and none is named model"):
            llama.served()
    assert_same_scores(run, llama.local())
    assert run.info["server"]["model"] == "right"
