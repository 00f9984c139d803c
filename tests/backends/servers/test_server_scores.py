"""Scores from stand-ins for vLLM and SGLang, and the replies that cannot be trusted."""

import shutil
import time
from contextlib import closing
from itertools import chain
from pathlib import Path

import pytest
import tiny
from stand_ins import SMALL, assert_equals_local, on_scoring, with_both_servers

import zseval
from zseval.backends.local.paths.plain import plain_score
from zseval.backends.servers.backend import ServerBackend
from zseval.backends.servers.source import ServedSource
from zseval.errors import InputError, ZsevalError
from zseval.scoring.cache import cached_counts
from zseval.settings import ModelSettings
from zseval.types import TokenRequest


def answers(reply):
    return reply["choices"] if isinstance(reply, dict) else reply


@with_both_servers
def test_scores_need_no_weights_and_replies_may_be_out_of_order(server, model_folder):
    bare = shutil.copytree(model_folder, "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    server.tamper = on_scoring(lambda _, reply: answers(reply).reverse() or reply)
    run = zseval.evaluate(bare, **SMALL, server=f"{server.url}/v1/")
    assert_equals_local(run, model_folder)
    assert run.info["server"] == {"address": server.url, "kind": server.owner, "model": "tiny"}


@with_both_servers
def test_the_limit_is_the_servers(server, model_folder):
    server.limit = 40
    run = zseval.evaluate(model_folder, **SMALL, shots=2, server=server.url)
    assert run.info["counts"]["truncated"] > 0


def each_choice(change):
    def tamper(body, reply):
        for choice in reply["choices"]:
            choice["logprobs"] = change(choice["logprobs"]) if body["echo"] else choice["logprobs"]
        return reply

    return on_scoring(tamper)


def values(change):
    return each_choice(lambda table: {**table, "token_logprobs": change(table["token_logprobs"])})


@pytest.mark.parametrize(
    ("tamper", "reason"),
    [
        (
            each_choice(lambda table: {key: column[-1:] for key, column in table.items()}),
            "ignores `echo`",
        ),
        (each_choice(lambda _: None), "ignores `logprobs`"),
        (values(lambda row: [None, -1.0, *row[1:-1]]), "off by one"),
        (values(lambda row: [-1.0] * len(row)), "same value for everything"),
        (values(lambda row: [*row[:-2], -9999.0, row[-1]]), "no usable log-probability"),
        (
            each_choice(lambda table: {key: [column[0], *column] for key, column in table.items()}),
            "other tokens",
        ),
        (
            each_choice(lambda table: {key: column[:-2] for key, column in table.items()}),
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


@with_both_servers
def test_another_vocabulary_is_refused(server, model_folder):
    server.tokenizer = tiny.llama_tokenizer()
    with pytest.raises(InputError, match="another vocabulary"):
        zseval.evaluate(model_folder, **SMALL, server=server.url)


def test_score_and_verify_take_a_server(server, zseval, tmp_path):
    server.model, server.limit = tiny.model(max_position_embeddings=1024), 1024
    folder = tiny.save(server.model, tmp_path / "model")
    Path("r.jsonl").write_text('{"context": "Ice is", "continuation": " cold"}')
    (local,) = zseval("score", folder, "r.jsonl").lines
    (served,) = zseval("score", folder, "r.jsonl", "--server", server.url).lines
    assert served == pytest.approx(local, abs=1e-4)
    assert "vllm" in zseval("verify", folder, "--server", server.url).out


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"dtype": "float16"}, "Drop them"),
        ({"device": "cpu"}, "Drop them"),
        ({"batch_tokens": 64}, "Drop them"),
        ({"workers": 2}, "Drop them"),
        ({"revision": "step1000"}, "--revision cannot change the weights"),
        ({"server": ""}, "such as http://"),
        ({"server": "localhost:80"}, "such as http://"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused(settings, reason, server, model_folder):
    with pytest.raises(InputError, match=reason):
        zseval.evaluate(model_folder, **SMALL, **{"server": server.url, **settings})


def test_a_part_of_the_address_that_would_not_be_sent_is_refused(server, model_folder, monkeypatch):
    with pytest.raises(InputError, match="would not be sent"):
        zseval.evaluate(model_folder, **SMALL, server=f"{server.url}?model=other")
    monkeypatch.setenv("ZSEVAL_SERVER_KEY", "made-up")
    with pytest.raises(InputError, match="Only one of"):
        zseval.evaluate(model_folder, **SMALL, server=server.url.replace("//", "//me:made-up@"))


TARGETS, _ = tiny.TARGET_AND_TEXT


@with_both_servers
def test_targets_and_texts_equal_the_local_ones(server, model_folder):
    for options in tiny.TARGET_AND_TEXT:
        served = zseval.evaluate(model_folder, **options, server=server.url)
        local = zseval.evaluate(model_folder, **options)
        assert served.metrics() == pytest.approx(local.metrics(), rel=1e-4)


@pytest.mark.parametrize("lists_the_token_itself", [False, True])
def test_a_target_is_refused_without_top_tokens(lists_the_token_itself, server, model_folder):
    def without_rivals(table):
        pairs = zip(table["tokens"], table["token_logprobs"], strict=True)
        tops = [{token: logprob} if lists_the_token_itself else None for token, logprob in pairs]
        return {**table, "top_logprobs": tops}

    server.tamper = each_choice(without_rivals)
    with pytest.raises(InputError, match="the rule greedy needs that"):
        zseval.evaluate(model_folder, **TARGETS, server=server.url)
    # Multiple choice needs only the scores.
    served = zseval.evaluate(model_folder, **SMALL, server=server.url)
    assert tiny.logprobs(served) == tiny.close_to(
        tiny.logprobs(zseval.evaluate(model_folder, **SMALL))
    )


def served_scores(server, model_folder, requests):
    source = ServedSource(str(model_folder), ModelSettings(server=server.url))
    with closing(ServerBackend(source)) as backend:
        return sorted(chain.from_iterable(backend.score(requests)))


@with_both_servers
def test_the_last_id_of_the_vocabulary_is_scored(server, model_folder):
    request = TokenRequest((5, 6), (tiny.VOCABULARY - 1, 7))
    (score,) = served_scores(server, model_folder, [request])
    assert score.logprob == tiny.close_to(plain_score(server.model, request, 0).logprob)


@with_both_servers
@pytest.mark.parametrize(
    ("tied", "greedy"), [([40, 9], [9]), (range(9, 50), []), (range(tiny.VOCABULARY), [0])]
)
def test_of_tokens_that_tie_none_but_the_lowest_id_is_greedy(tied, greedy, server, model_folder):
    def tie_after_token_3(_, inputs, output):
        rows = output.logits[inputs[0] == 3]
        rows[:, list(tied)] = 50.0
        output.logits[inputs[0] == 3] = rows

    server.model.register_forward_hook(tie_after_token_3)
    tokens = [0, 9, 40]
    scores = served_scores(server, model_folder, [TokenRequest((3,), (t,)) for t in tokens])
    assert [tokens[score.index] for score in scores if score.greedy] == greedy


def test_vllm_gets_a_bounded_number_of_tokens_at_once(server, model_folder):
    in_flight, totals = [], []

    def slowly(body, reply):
        tokens = sum(map(len, body["prompt"]))
        in_flight.append(tokens)
        time.sleep(0.05)
        totals.append(sum(in_flight))
        in_flight.remove(tokens)
        return reply

    server.tamper = on_scoring(slowly)
    requests = [TokenRequest((first, *range(1, 200)), (7,)) for first in range(32)]
    assert len(served_scores(server, model_folder, requests)) == 32
    assert max(totals) <= 2048
