"""`distributed=True`, under torchrun with two gloo ranks on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import tiny

import zseval
from zseval.backends.ranks.backend import shares
from zseval.types import TokenRequest

pytestmark = pytest.mark.xdist_group("ranks")

HERE = Path(__file__).parent
SMALL = {"benchmarks": "sample:copa", "limit": 2, "tokenizer": tiny.tokenizer()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        free_port = listener.getsockname()[1]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],  # loopback
        "PYTHONPATH": os.pathsep.join([str(HERE.parent), *sys.path]),
        "ZSEVAL_HOME": str(folder / "home"),
    }
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={free_port}", HERE / "two_ranks.py"]
    subprocess.run(command, cwd=folder, env=environment, check=True, timeout=600)
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in (0, 1)]


@pytest.mark.parametrize(
    ("case", "path"),
    [
        ("ddp nanogpt", "folded"),
        ("ddp nanochat", "folded"),
        ("ddp llama", "tree"),
        ("ddp t5", "shared-encoder"),
        ("fsdp nanogpt", "folded"),
        ("fsdp nanochat", "folded"),
        ("fsdp llama", "folded"),
    ],
)
def test_each_rank_does_half_the_work_and_gets_one_processs_scores(ranks, case, path):
    first, second = (rank[case] for rank in ranks)
    assert first["got"] == second["got"] == tiny.close_to(first["expected"])
    info = first["info"]
    assert info["counts"]["by_path"] == {path: info["counts"]["distinct"]}
    assert len(info["workers"]) == 2
    for worker in info["workers"]:
        assert 0.4 <= worker["tokens"] / info["tokens"]["computed"] <= 0.6


@pytest.mark.parametrize("way", ["ddp", "fsdp"])
def test_a_path_that_fails_its_check_on_one_rank_is_left_by_all(ranks, way):
    first, second = (rank[f"{way} wrong on one"] for rank in ranks)
    assert first["got"] == second["got"] == tiny.close_to(first["expected"])
    for seen in (first, second):
        counts = seen["info"]["counts"]
        assert counts["by_path"] == {"padded": counts["distinct"]}
    assert first["info"]["checked"] == second["info"]["checked"]


def test_a_rank_with_no_share_still_lends_its_weights(ranks):
    first, second = (rank["fsdp few"] for rank in ranks)
    assert first["got"] == second["got"] == tiny.close_to(first["expected"])
    assert [worker["requests"] for worker in first["info"]["workers"]] == [2, 0]


@pytest.mark.parametrize("kind", ["target", "text"])
def test_targets_and_texts_get_one_processs_scores(ranks, kind):
    first, second = (rank[f"fsdp {kind}"] for rank in ranks)
    assert first["got"] == second["got"] == tiny.close_to(first["expected"])


def test_fsdps_mixed_precision_is_recorded_and_keeps_the_fast_path(ranks):
    seen = ranks[0]["fsdp bfloat16"]
    assert seen["got"] == pytest.approx(seen["expected"], rel=0.02)
    assert (seen["info"]["dtype"], seen["info"]["engine"]) == ("bfloat16", "folded")


@pytest.mark.parametrize("way", ["ddp", "fsdp"])
def test_an_error_in_one_rank_ends_both_and_both_can_go_on(ranks, way):
    first, second = (rank[f"{way} planted"] for rank in ranks)
    assert first["message"].startswith("Rank 1 failed")
    for seen in (first, second):
        assert "planted" in seen["message"]
        assert not seen["timed_out"]
        assert seen["afterwards"] == tiny.close_to(ranks[0]["ddp nanogpt"]["expected"])


def test_one_ranks_lack_of_memory_is_overcome_under_ddp_and_ends_both_under_fsdp(ranks):
    for rank in ranks:
        assert rank["ddp out of memory"]["message"] == "no error"
        assert "lower batch_tokens=" in rank["fsdp out of memory"]["message"]


def test_training_gives_the_same_weights_with_and_without_evaluation(ranks):
    for rank in ranks:
        assert rank["ddp trains the same"]
        assert rank["fsdp trains the same"]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("bad out", "holds one finished run"),
        ("other questions", "different questions"),
        ("other weights", "different weights"),
    ],
)
def test_every_rank_refuses(ranks, case, message):
    for rank in ranks:
        assert message in rank[case]["message"]


def test_only_rank_0_writes(folder):
    assert len(zseval.load_run(folder / "curve-0/step-5").info["workers"]) == 2
    assert not (folder / "curve-1").exists()


def test_the_callback_gives_every_rank_the_metrics(ranks):
    first, second = (rank["trainer"] for rank in ranks)
    assert first["got"] == second["got"] == tiny.close_to(first["expected"])


def test_like_prefixes_go_to_one_rank():
    requests = [TokenRequest((index % 4,) * 50, (index, 1)) for index in range(40)]
    for rank, share in enumerate(shares(requests, 4, is_encoder_decoder=False)):
        assert share == list(range(rank, 40, 4))


def test_a_lone_process_scores_alone_but_a_forgotten_group_is_refused(monkeypatch, model_folder):
    run = zseval.evaluate(tiny.model(), **SMALL, distributed=True)
    assert tiny.logprobs(run) == tiny.logprobs(zseval.evaluate(tiny.model(), **SMALL))
    with pytest.raises(zseval.InputError, match="pass workers="):
        zseval.evaluate(model_folder, **SMALL, distributed=True)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(zseval.InputError, match="init_process_group"):
        zseval.Evaluator(**SMALL, distributed=True)


def test_ranks_sketch_a_base_and_measure_from_it(ranks):
    for seen in ranks:
        shared, alone = seen["kl"]
        assert shared == pytest.approx(alone, rel=1e-3)
        assert shared > 1e-3


def test_each_rank_gets_a_like_share_of_the_long_rows_and_of_the_short_ones():
    examples = tuple(range(30))
    long = [TokenRequest((*examples, index), (1, 2, 3)) for index in range(8000)]
    short = [TokenRequest((99, index), (1, 2, 3)) for index in range(8000)]
    requests = long + short
    parts = shares(requests, 4, is_encoder_decoder=False)
    assert sorted(index for part in parts for index in part) == list(range(16_000))
    slots = [sum(requests[index].input_length for index in part) for part in parts]
    assert max(slots) < 1.2 * min(slots)


def test_each_rank_tokenises_only_its_share(ranks):
    for rank in ranks:
        shared, alone = rank["texts encoded"]
        assert shared < 0.7 * alone
