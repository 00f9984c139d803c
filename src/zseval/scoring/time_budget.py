"""`--time`: how large the next round may be. It sees tokens and seconds, and never a score."""

import math
from collections.abc import Callable

_SHARE_PLANNED = 0.9  # of the time that is left, since the rate varies from round to round
_MOST_GROWTH = 4  # times the tokens that have been timed; a rate says little of far larger rounds


class TimeBudget:
    """Sizes rounds by the rate so far. A size is a number of items of each benchmark."""

    def __init__(
        self, seconds: float, clock: Callable[[], float], load_model: Callable[[int], None]
    ) -> None:
        """Start the time. `load_model` gets the first size that needs the model, and is free."""
        self._clock = clock
        self._load_model = load_model
        self._deadline = clock() + seconds
        self._timed_tokens = 0
        self._timed_seconds = 0.0
        self._round_tokens = 0
        self._round_started = 0.0

    def next_size(self, size: int, goal: int, tokens_up_to: Callable[[int], int]) -> int | None:
        """Start a round, and give the size that it is to reach. None means that none would fit.

        `tokens_up_to` counts the tokens that a size needs, beyond what is scored or cached.
        """
        now = self._clock()
        if self._round_tokens > 0:  # a round that came from the cache says nothing of the rate
            self._timed_tokens += self._round_tokens
            self._timed_seconds += now - self._round_started
        seconds_left = self._deadline - now
        if size > 0 and seconds_left <= 0:
            return None

        affordable = self._tokens_in(_SHARE_PLANNED * seconds_left)
        planned = min(affordable, _MOST_GROWTH * self._timed_tokens)
        added = min(size, goal - size)  # at most doubling, so that a kill loses at most half
        while added > 0:
            tokens = tokens_up_to(size + added)
            if tokens <= planned:
                return self._start_round(size + added, tokens)
            # The cost is not spread evenly over the items, so the step shrinks by half at most.
            added = max(added // 2, math.floor(added * planned / tokens))

        # The smallest round is always scored if there is no rate yet, since it gives one.
        tokens = tokens_up_to(size + 1)
        if self._timed_tokens > 0 and tokens > affordable:
            return None
        return self._start_round(size + 1, tokens)

    def _tokens_in(self, seconds: float) -> int:
        if self._timed_tokens == 0:
            return 0
        return math.floor(seconds * self._timed_tokens / self._timed_seconds)

    def _start_round(self, size: int, tokens: int) -> int:
        if tokens > 0 and self._timed_tokens == 0:
            before_loading = self._clock()
            self._load_model(size)
            self._deadline += self._clock() - before_loading
        self._round_tokens = tokens
        self._round_started = self._clock()
        return size
