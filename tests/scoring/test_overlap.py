"""What a GPU gets: requests in parts, and each batch's scores read after the next is queued."""

import pytest
import tiny

import zseval
from zseval.backends.local import transfers
from zseval.backends.local.backend import LocalBackend
from zseval.scoring import tally
from zseval.scoring.cache import ScoreCache

SETTINGS = {"benchmarks": "sample:copa", "batch_tokens": 256}


@pytest.fixture
def part_sizes(monkeypatch):
    """Make the CPU pass for a device that works in the background, and note what it is sent."""
    monkeypatch.setattr(transfers, "works_in_background", lambda device: True)
    monkeypatch.setattr(tally, "SMALLEST_PART", 32)
    monkeypatch.setattr(tally, "_GROUPS_IN_A_STEP", 4)
    sizes = []
    score = LocalBackend.score_without_waiting

    def noting(backend, requests, has_other_work):
        sizes.append(len(requests))
        return score(backend, requests, has_other_work)

    monkeypatch.setattr(LocalBackend, "score_without_waiting", noting)
    return sizes


@pytest.fixture
def expected(model_folder):
    return tiny.logprobs(zseval.evaluate(model_folder, **SETTINGS, cache=False))


def test_parts_give_the_same_scores_and_each_request_is_sent_once(
    expected, part_sizes, model_folder
):
    run = zseval.evaluate(model_folder, **SETTINGS)
    assert tiny.logprobs(run) == tiny.close_to(expected)
    assert len(part_sizes) > 2
    assert sum(part_sizes) == run.info["counts"]["distinct"]


def test_the_host_prepares_while_it_would_wait_and_no_score_depends_on_that(
    part_sizes, model_folder, monkeypatch
):
    with_a_fast_device = tiny.logprobs(zseval.evaluate(model_folder, **SETTINGS, cache=False))
    part_sizes.clear()
    parts_at_each_read = []

    def noting_read(cache, requests):
        parts_at_each_read.append(len(part_sizes))
        return []

    monkeypatch.setattr(ScoreCache, "read", noting_read)
    monkeypatch.setattr(transfers.Marker, "is_reached", lambda marker: False)
    assert tiny.logprobs(zseval.evaluate(model_folder, **SETTINGS)) == with_a_fast_device
    assert max(parts_at_each_read) == 1 < len(part_sizes)


def test_a_run_that_is_stopped_keeps_each_finished_batch(
    expected, part_sizes, model_folder, monkeypatch
):
    written = []
    write = ScoreCache.write

    def write_then_stop(cache, requests, scores):
        write(cache, requests, scores)
        written.extend(scores)
        if len(part_sizes) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(ScoreCache, "write", write_then_stop)
    with pytest.raises(KeyboardInterrupt):
        zseval.evaluate(model_folder, **SETTINGS)
    monkeypatch.setattr(ScoreCache, "write", write)

    run = zseval.evaluate(model_folder, **SETTINGS)
    assert run.info["counts"]["cached"] == len(written) > part_sizes[0]
    assert tiny.logprobs(run) == tiny.close_to(expected)
