"""Two batches at a time, each on its own modules."""

import threading
import time

import pytest
import tiny
import torch

from zseval.backends.local.cpu import onednn
from zseval.backends.local.cpu.lanes import copy_for_lane, halves, side_by_side
from zseval.backends.local.runner import Runner
from zseval.scoring.prefixes import added_tokens, sorted_sequences
from zseval.types import TokenRequest


def requests_after(lead, count=40):
    contexts = [(*lead, 10 + n, *range(100, 104 + n % 7)) for n in range(count)]
    return [TokenRequest(context, (7 + n, 9, 5 + n)) for context in contexts for n in range(3)]


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr("zseval.backends.local.cpu.lanes.is_tuned", lambda: True)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("lead", [0, 2])
@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("gpt2", "tree"),
        ("t5", "shared-encoder"),
        ("gemma2", "tree"),
        ("gpt_oss", "tree"),
        ("lfm2", "tree"),
        ("qwen3_next", "fork"),
    ],
)
def test_two_lanes_equal_plain(name, path, lead, two_cores, monkeypatch):
    monkeypatch.setattr(onednn, "_SMALLEST_FOR_ONEDNN", 1)
    monkeypatch.setattr(onednn, "onednn_lead", lambda: lead)
    model = tiny.model(name) if name in ("gpt2", "t5") else tiny.family(name)
    runner = tiny.assert_equals_plain(model, requests_after((3, 4), 30), path, 60)
    assert "two-lanes" in runner.work.kernels
    assert torch.get_num_threads() == 2


def test_memory_for_only_one_long_prompt_means_one_lane(two_cores):
    model = tiny.model()

    def run_out_beside_another_lane(module, args):
        if threading.current_thread() is not threading.main_thread():
            raise MemoryError

    model.transformer.wte.register_forward_pre_hook(run_out_beside_another_lane)
    runner = tiny.assert_equals_plain(model, requests_after(()), "tree", 60)
    assert "two-lanes" in runner.work.kernels
    assert runner.budget == 60


def test_another_program_keeps_its_threads(two_cores, monkeypatch):
    monkeypatch.setattr("zseval.backends.local.cpu.lanes.is_tuned", lambda: False)
    runner = tiny.assert_equals_plain(tiny.model(), requests_after(()), "tree", 60)
    assert "two-lanes" not in runner.work.kernels


def test_a_lanes_copy_shares_every_weight_and_no_module():
    runner = Runner(tiny.model())
    copied = copy_for_lane(runner._router.fast_paths[0], runner._kernels)[0].model
    assert list(map(id, copied.parameters())) == list(map(id, runner.model.parameters()))
    assert not set(copied.modules()) & set(runner.model.modules())
    assert copied.config is not runner.model.config


@pytest.mark.parametrize(
    ("lead", "count", "budget", "parts"),
    [(2, 40, 60, 2), (200, 40, 60, 1), (2, 40, 2000, 1), (2, 1, 1, 1)],
)
def test_work_is_halved_only_where_that_pays(lead, count, budget, parts):
    requests = requests_after(range(lead), count)
    sequences = sorted_sequences(requests, range(len(requests)), None)
    found = halves(sequences, budget)
    costs = [sum(added_tokens(part)) for part in found]
    assert [sequence for part in found for sequence in part] == sequences
    assert len(found) == parts
    assert max(costs) < 1.1 * min(costs)


def test_a_lane_that_fails_ends_both(two_cores):
    def failing():
        yield "first"
        raise MemoryError

    before = threading.active_count()
    with pytest.raises(MemoryError):
        list(side_by_side([failing(), iter(lambda: "more", None)]))
    assert (threading.active_count(), torch.get_num_threads()) == (before, 2)


def test_a_lane_that_ends_leaves_its_cores_in_mid_batch(two_cores):
    has_begun = threading.Event()

    def short():
        has_begun.wait(10)
        yield from ()

    def long():
        threads = [torch.get_num_threads()]
        has_begun.set()
        deadline = time.monotonic() + 10
        while torch.get_num_threads() == 1 and time.monotonic() < deadline:
            torch.nn.Identity()(None)
        yield [*threads, torch.get_num_threads()]

    assert list(side_by_side([short(), long()])) == [[1, 2]]
