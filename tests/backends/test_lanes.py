"""Two batches at a time, each on its own modules."""

import threading
import time

import pytest
import tiny
import torch

from zseval.backends.local import products
from zseval.backends.local.lanes import Lane, halves, side_by_side
from zseval.backends.local.runner import Runner
from zseval.scoring.sharing import added_tokens, sorted_entries
from zseval.types import TokenRequest


def requests_after(lead, count=40):
    contexts = [(*lead, 10 + n, *range(100, 104 + n % 7)) for n in range(count)]
    return [TokenRequest(own, (7 + n, 9, 5 + n)) for own in contexts for n in range(3)]


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr("zseval.backends.local.runner.is_tuned", lambda: True)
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
    monkeypatch.setattr(products, "_SMALLEST_FOR_ONEDNN", 1)
    monkeypatch.setattr(products, "onednn_lead", lambda: lead)
    model = tiny.model(name) if name in ("gpt2", "t5") else tiny.family(name)
    runner = tiny.assert_equals_plain(model, requests_after((3, 4), 30), path, 60)
    assert "two-lanes" in runner.work.kernels
    assert torch.get_num_threads() == 2


def test_another_program_keeps_its_threads(two_cores, monkeypatch):
    monkeypatch.setattr("zseval.backends.local.runner.is_tuned", lambda: False)
    runner = tiny.assert_equals_plain(tiny.model(), requests_after(()), "tree", 60)
    assert "two-lanes" not in runner.work.kernels


def test_a_twin_shares_every_weight_and_no_module():
    runner = Runner(tiny.model())
    twin = Lane(runner._paths[0], runner._kernels).twin().path.model
    assert list(map(id, twin.parameters())) == list(map(id, runner.model.parameters()))
    assert not set(twin.modules()) & set(runner.model.modules())
    assert twin.config is not runner.model.config


@pytest.mark.parametrize(
    ("lead", "count", "budget", "parts"),
    [(2, 40, 60, 2), (200, 40, 60, 1), (2, 40, 2000, 1), (2, 1, 1, 1)],
)
def test_work_is_halved_only_where_that_pays(lead, count, budget, parts):
    requests = requests_after(range(lead), count)
    entries = sorted_entries(requests, range(len(requests)), None)
    found = halves(entries, budget)
    costs = [sum(added_tokens(part)) for part in found]
    assert [entry for part in found for entry in part] == entries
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
