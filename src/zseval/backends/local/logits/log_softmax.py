"""From logits to each request's score, without ever holding all of the logits.

The logits are a table, with a row for each needed slot and a column for each token of the
vocabulary. They come in groups of rows, and each group may come in slices of the columns.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from zseval.backends.local.batches import Predictions
from zseval.backends.local.logits.sketching import Sketcher
from zseval.backends.local.rows import Integers
from zseval.backends.local.transfers import Download, upload
from zseval.errors import ZsevalError
from zseval.scoring.prefixes import TokenSequence
from zseval.types import Score

_LOG2_E = math.log2(math.e)

Slices = Iterable[Tensor]  # the logits of one group of rows, from the first token to the last
# Gives scores that the device may still be computing, and waits for them if it is.
PendingScores = Callable[[], list[Score]]


def already_computed(scores: list[Score]) -> PendingScores:
    return lambda: scores


def score_logits(
    batches: Sequence[Predictions], groups: Iterable[Slices], group_size: int
) -> PendingScores:
    """Score batches from their needed slots' logits, which it may overwrite.

    The rows are those of one batch after another, and each group but the last has `group_size`.
    """
    targets = np.concatenate([batch.targets for batch in batches])
    rows_by_batch = []
    row_count = 0
    for batch in batches:
        rows_by_batch.append(row_count + batch.target_rows)
        row_count += len(batch.needed)
    target_rows = np.concatenate(rows_by_batch)

    sequences = [sequence for batch in batches for sequence in batch.sequences]
    sketcher = Sketcher(sequences, target_rows)

    downloads = []
    for first_row, slices in zip(range(0, row_count, group_size), groups, strict=True):
        if sketcher.has_work:
            logits = torch.cat(list(slices), dim=-1)
            sketcher.read(logits, first_row)
            slices = [logits]
        is_in_group = (first_row <= target_rows) & (target_rows < first_row + group_size)
        # In the order of their ids, the targets that fall in one slice stand together.
        chosen = np.flatnonzero(is_in_group)
        chosen = chosen[np.argsort(targets[chosen])]
        results = _log_softmax_at(slices, target_rows[chosen] - first_row, targets[chosen])
        downloads.append((chosen, Download(results)))

    def wait_for_scores() -> list[Score]:
        logprobs = np.empty(len(targets), dtype=np.float64)
        is_greedy = np.empty(len(targets), dtype=np.bool_)
        for chosen, download in downloads:
            logprobs[chosen], is_greedy[chosen] = download.wait()
        return _scores_by_request(sequences, logprobs, is_greedy, sketcher)

    return wait_for_scores


def _log_softmax_at(slices: Slices, target_rows: Integers, sorted_targets: Integers) -> Tensor:
    """Give a tensor of two rows, with a column for each target.

    The first row has the log-probabilities. The second has 1 where the target is the most
    likely token, or the lowest of several, and otherwise 0. As one tensor, they reach the host in
    one copy.
    """
    target_logits = []
    target_slices = []  # the number of the slice in which a target wins, or else -1
    slice_peaks = []
    slice_sums = []
    slice_start = 0
    for slice_number, logit_slice in enumerate(slices):
        logits = logit_slice.float()
        if slice_start == 0:  # only now is the device known
            rows = upload(target_rows, logits.device)
            columns = upload(sorted_targets, logits.device)

        # Pick the logits of the targets that lie in this slice.
        slice_end = slice_start + logits.shape[1]
        first, last = np.searchsorted(sorted_targets, [slice_start, slice_end])
        rows_in_slice = rows[first:last]
        columns_in_slice = columns[first:last] - slice_start
        target_logits.append(logits[rows_in_slice, columns_in_slice])
        wins_slice = _first_peaks(logits, rows_in_slice) == columns_in_slice
        target_slices.append(torch.where(wins_slice, slice_number, -1))

        # Sum exp(logits - peak) over the slice. On a CPU, torch's exp2 is faster than its exp.
        peak = logits.amax(-1, keepdim=True)
        exponentials = logits.sub_(peak).mul_(_LOG2_E).exp2_()
        slice_peaks.append(peak)
        slice_sums.append(exponentials.sum(-1, keepdim=True))
        slice_start = slice_end

    # Bring each slice's sum to the scale of its row's highest logit.
    peaks = torch.cat(slice_peaks, dim=-1)
    highest = peaks.amax(-1)
    sums = torch.cat(slice_sums, dim=-1) * (peaks - highest[:, None]).exp()
    log_totals = sums.sum(-1).log()

    below_highest = torch.cat(target_logits) - highest[rows]
    logprobs = below_highest - log_totals[rows]
    is_greedy = torch.cat(target_slices) == peaks.argmax(-1)[rows]
    return torch.stack([logprobs, is_greedy.to(logprobs.dtype)])


def _first_peaks(logits: Tensor, rows: Tensor) -> Tensor:
    """Give the first column with the highest logit in each of these rows, which may repeat."""
    if 2 * len(rows) < len(logits):  # most slices hold few targets, and `argmax` is slow
        return logits.index_select(0, rows).argmax(-1)
    return logits.argmax(-1)[rows]


def _scores_by_request(
    sequences: Sequence[TokenSequence],
    logprobs: NDArray[np.float64],
    is_greedy: NDArray[np.bool_],
    sketcher: Sketcher,
) -> list[Score]:
    """Sum the log-probabilities of each sequence's targets."""
    indices = [sequence.request_index for sequence in sequences]
    counts = [len(sequence.targets) for sequence in sequences]
    starts = np.cumsum([0, *counts[:-1]])
    sums = np.add.reduceat(logprobs, starts).tolist()
    all_greedy = np.logical_and.reduceat(is_greedy, starts).tolist()
    return list(map(Score, indices, sums, counts, all_greedy, map(sketcher.by_token, indices)))


def _is_damaged(weight: torch.Tensor) -> bool:
    is_plain = type(weight.data) is torch.Tensor and not weight.is_meta
    is_usual_float = weight.is_floating_point() and weight.element_size() > 1
    return is_plain and is_usual_float and not bool(weight.isfinite().all())


def check_finite(logprobs: Sequence[float], model: nn.Module) -> None:
    if all(map(math.isfinite, logprobs)):
        return
    damaged = (name for name, weight in model.named_parameters() if _is_damaged(weight))
    dtypes = {weight.dtype for weight in model.parameters()}
    if torch.float16 in dtypes:  # in which sound weights can overflow too
        fix = "It overflows in float16: use --dtype bfloat16 or --dtype float32."
    elif name := next(damaged, None):
        fix = f"So are its weights, in {name}: score an earlier checkpoint."
    elif torch.bfloat16 in dtypes:
        fix = "Try --dtype float32."
    else:
        fix = "Its weights are finite, so look for an overflow or a mask in its forward pass."
    raise ZsevalError(f"The model gave a score that is NaN or infinite. {fix}")
