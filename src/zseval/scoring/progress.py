"""The progress of scoring. It counts tokens, since requests differ a hundredfold in cost."""

import logging
import sys

from tqdm import tqdm

log = logging.getLogger(__name__)

LONG_RUN_TOKENS = 20_000
_SECONDS_BETWEEN_LINES = 30


class _Lines(tqdm):  # type: ignore[misc]
    """Progress for a log file, in which a bar cannot be drawn over itself."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None and self.n > 0:
            print(self, file=sys.stderr, flush=True)
        return False

    def clear(self, nolock: bool = False) -> None:
        """Leave the lines that are written."""

    def close(self) -> None:
        if not self.disable and self.n > self.last_print_n:
            self.display()
        self.leave = False
        super().close()


def progress_bar(title: str, total: int, is_shown: bool = True) -> tqdm:
    """Give a bar on a terminal, and elsewhere a line now and then."""
    is_terminal = sys.stderr.isatty()
    bar = " {bar:20}" if is_terminal else ","
    progress_class = tqdm if is_terminal else _Lines
    return progress_class(
        total=total,
        desc=title,
        bar_format="{desc} {percentage:3.0f}%" + bar + " {elapsed} gone, {remaining} left",
        smoothing=0,
        miniters=0,
        mininterval=0.2 if is_terminal else _SECONDS_BETWEEN_LINES,
        maxinterval=2 * _SECONDS_BETWEEN_LINES,
        disable=not is_shown,
    )


class Progress:
    """Appears with the first requests that the model has to score."""

    def __init__(self, is_shown: bool, hides_short_runs: bool) -> None:
        self._is_shown = is_shown
        self._hides_short_runs = hides_short_runs
        self._tokens_so_far = 0
        self._bar: tqdm | None = None

    def add_part(self, request_count: int, tokens: int, share_so_far: float) -> None:
        """Count a part's tokens. Until the last part, the total is a guess from that share."""
        self._tokens_so_far += tokens
        total = round(self._tokens_so_far / share_so_far)
        if self._bar is not None:
            self._bar.total = total
            return
        is_long = total >= LONG_RUN_TOKENS
        is_shown = self._is_shown and (is_long or not self._hides_short_runs)
        is_the_whole = share_so_far == 1
        if is_shown and is_long and is_the_whole:
            log.info("%s", f"This needs {total:,} tokens, counting what prompts share once.")
        title = f"Scoring {request_count:,} requests" if is_the_whole else "Scoring"
        self._bar = progress_bar(title, total, is_shown)

    def advance(self, tokens: int) -> None:
        assert self._bar is not None, "a part is added before it is scored"
        self._bar.update(tokens)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
