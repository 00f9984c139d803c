"""How `--time` sizes its rounds, by a clock that only scoring and loading move."""

import pytest

from zseval.scoring.time_budget import TimeBudget


def rounds(seconds, seconds_for, largest=10_000, cached=0, shared_tokens=0):
    """Give the sizes reached, and the seconds spent on them. An item has 100 tokens."""
    now = 0.0
    loads = []
    sizes = [0]

    def load_model(size):
        nonlocal now
        loads.append(size)
        now += 1000

    def tokens_up_to(size):
        new_items = size - max(sizes[-1], cached)
        return 100 * new_items + shared_tokens if new_items > 0 else 0

    budget = TimeBudget(seconds, lambda: now, load_model)
    while sizes[-1] < largest and (size := budget.next_size(sizes[-1], largest, tokens_up_to)):
        now += seconds_for(tokens_up_to(size))
        sizes.append(size)
    assert len(loads) == (0 if cached >= largest else 1)
    return sizes[1:], now - 1000 * len(loads)


@pytest.mark.parametrize("cached", [0, 137, 5000])
@pytest.mark.parametrize("shared_tokens", [0, 2000])
@pytest.mark.parametrize(
    "seconds_for",
    [
        lambda tokens: tokens / 1000,
        lambda tokens: 0.3 + tokens / 5000,
        lambda tokens: (tokens / 1000) ** 1.05,
    ],
    ids=["steady", "with overhead", "slowing"],
)
def test_the_time_is_used_and_not_passed(seconds_for, shared_tokens, cached):
    sizes, seconds = rounds(30, seconds_for, cached=cached, shared_tokens=shared_tokens)
    assert 25 <= seconds <= 31
    assert sizes[0] == 1
    assert sizes[-1] > cached
    assert len(sizes) < 40


def test_what_is_cached_says_nothing_of_the_rate():
    sizes, _ = rounds(30, lambda tokens: tokens / 1000, cached=137)
    assert sizes[sizes.index(137) + 1] == 138


def test_a_run_that_is_all_cached_loads_no_model():
    sizes, _ = rounds(1, lambda tokens: 0.01, largest=500, cached=500)
    assert sizes[-1] == 500


def test_the_first_round_is_scored_however_short_the_time():
    assert rounds(0.001, lambda tokens: tokens / 1000)[0] == [1]
