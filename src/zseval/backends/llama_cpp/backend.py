"""The back end of GGUF files. It lays the requests out in rows, and checks what comes back."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from zseval.backends.local.checks.tolerance import HALF_PRECISION_TOLERANCE
from zseval.backends.local.history import FAR_LONGER, SHARE_OF_TOKENS, History
from zseval.backends.local.rows import Row, tree_rows
from zseval.backends.local.vocabulary import check_vocabulary
from zseval.errors import InputError
from zseval.grouping import grouped
from zseval.models.gguf.header import advice_on
from zseval.models.gguf.process import Child
from zseval.models.gguf.source import GgufSource
from zseval.scoring.backend import FailedSelfCheckError, Work
from zseval.scoring.prefixes import (
    TokenSequence,
    added_tokens,
    longest_of,
    sorted_sequences,
    starting_at_longest,
)
from zseval.types import Score, TokenRequest

log = logging.getLogger(__name__)

SHARED_PATH = "llama.cpp"
PLAIN_PATH = "llama.cpp-plain"
BATCH_TOKENS = 512  # llama.cpp's own default; each token attends over its whole row


def _is_a_plain_pass(row: Row) -> bool:
    return row.past == 0 and len(row.sequences) == 1


class LlamaBackend:
    # Quantised kernels round differently with the size of the batch.
    tolerance = HALF_PRECISION_TOLERANCE
    attention_window = 0  # llama.cpp builds its own masks

    def __init__(self, source: GgufSource, threads: int | None = None) -> None:
        self._source = source
        self._threads = threads
        self._device = source.choose_device(source.settings.device)
        self._batch_tokens = source.settings.batch_tokens or BATCH_TOKENS
        self._tokens_to_spend = 0.0  # on checks
        self.info = source.info(self._device)
        self.work = Work()
        self.history = History()
        # It takes seconds to import its libraries, and does so while the requests are tokenised.
        self._child = Child("zseval.backends.llama_cpp.engine", partial(advice_on, source.name))

    @cached_property
    def _engine(self) -> Child:
        """The model is not loaded until a request misses the cache."""
        log.info("Loading %s with llama.cpp on the %s", self._source.name, self._device.upper())
        self._child.make("Engine", str(self._source.base.gguf_path), self._device, self._threads)
        return self._child

    def score(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        if SHARED_PATH in self.history.faults:
            yield from self.score_plainly(requests)
            return
        vocabulary_size, most_branches = self._engine.call("limits")
        check_vocabulary(requests, vocabulary_size)
        for sequences, row_size in self._with_room_made(requests):
            self._tokens_to_spend += SHARE_OF_TOKENS * sum(added_tokens(sequences))
            rows = tree_rows(starting_at_longest(sequences), row_size, max_branches=most_branches)
            yield from self._checked(rows)

    def score_plainly(self, requests: Sequence[TokenRequest]) -> Iterator[list[Score]]:
        for sequences, _ in self._with_room_made(requests):
            for sequence in sequences:
                yield self._score_row(Row(sequence), PLAIN_PATH)

    def _with_room_made(
        self, requests: Sequence[TokenRequest]
    ) -> Iterator[tuple[list[TokenSequence], int]]:
        """Yield the sequences that may share a context, each time with the size of their rows.

        llama.cpp picks some models' rotary frequencies by the size of the context. So requests
        within the original length get a context that is within it too, whatever else is scored.
        """
        original_length = self._source.header.original_length or math.inf
        sequences = sorted_sequences(requests, range(len(requests)), decoder_start=None)
        for is_short, group in grouped(
            sequences, lambda one: one.length <= original_length
        ).items():
            longest = longest_of(group).length
            size = longest + self._batch_tokens
            size = int(min(size, original_length)) if is_short else size
            self._engine.call("make_room", size, self._batch_tokens)
            yield group, size - longest

    def _score_row(self, row: Row, path: str | None) -> list[Score]:
        """Score a row, and count it as the work of that path."""
        scored: tuple[list[Score], int] = self._engine.call("score", row)
        scores, tokens = scored
        if not all(math.isfinite(score.logprob) for score in scores):
            raise InputError(advice_on(self._source.name, "it gives scores that are not numbers"))
        if path:
            self.work.paths[path] += len(scores)
            self.work.tokens += tokens
        return scores

    def _checked(self, rows: Iterator[Row]) -> Iterator[list[Score]]:
        """Check the first row that shares tokens, and later ones ever more rarely."""
        next_check = 0
        for count, row in enumerate(rows, start=1):
            scores = self._score_row(row, SHARED_PATH)
            if count >= next_check and not _is_a_plain_pass(row) and self._check(row, scores):
                next_check = 2 * count
            yield scores

    def _check(self, row: Row, scores: Sequence[Score]) -> bool:
        """Score a row's longest, shortest and last request alone. Say if that was affordable."""
        shortest = min(row.sequences, key=lambda sequence: sequence.length)
        chosen = dict.fromkeys([longest_of(row.sequences), shortest, row.sequences[-1]])
        cost = sum(sequence.length for sequence in chosen)
        checked_length = self.history.checked_lengths.get(SHARED_PATH, 0)
        length = longest_of(chosen).length
        if length <= FAR_LONGER * checked_length:
            if cost > self._tokens_to_spend:
                return False
            self._tokens_to_spend -= cost

        found = {score.index: score.logprob for score in scores}
        for sequence in chosen:
            (plain,) = self._score_row(Row(sequence._replace(sketching=None)), path=None)
            self._compare(sequence, found[sequence.request_index], plain.logprob)
        self.history.checked_lengths[SHARED_PATH] = max(checked_length, length)
        return True

    def _compare(self, sequence: TokenSequence, found: float, expected: float) -> None:
        if not self.tolerance.allows(found, expected):
            fault = (
                f"with shared prefixes, llama.cpp gave a request of {sequence.length:,} tokens the "
                f"score {found:.3f}, where a plain pass gives {expected:.3f}"
            )
            self.history.faults[SHARED_PATH] = fault
            self.work.clear()
            raise FailedSelfCheckError(SHARED_PATH, fault)
        self.work.checked += 1
        self.work.largest_gap = max(self.work.largest_gap, abs(found - expected))

    def peak_bytes(self) -> int | None:
        peak: int | None = self._engine.call("peak_bytes")
        return peak

    def close(self) -> None:
        self._child.close()
