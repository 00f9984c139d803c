"""Plan where to fork: after a trunk, such as shared examples, and after each question's stem."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from zseval.backends.local.packing import Row, separate_rows
from zseval.scoring.sharing import Reading, common_prefix
from zseval.types import Tokens

SHORTEST_TRUNK = 48  # tokens; a shorter one saves less than its own forward pass costs
STEM_STEP = 4  # only stems of one length can share a batch, so lengths are rounded down to this


class Stem(NamedTuple):
    tokens: Tokens  # no token of it predicts a target
    rows: list[Row]  # single paths that start with it


def stems(entries: Sequence[Reading]) -> list[Stem]:
    by_start = defaultdict(list)
    for row in separate_rows(entries, None):
        by_start[tuple(row.tokens[: min(row.predictors)])].append(row)
    return [Stem(*pair) for pair in sorted(by_start.items(), key=lambda pair: pair[0])]


def by_trunk(ordered: Sequence[Stem]) -> Iterator[tuple[Tokens, list[Stem]]]:
    """Runs of stems that start alike, each with that start; last, all the others with none."""
    shared = [common_prefix(a.tokens, b.tokens) for a, b in pairwise(ordered)]
    loose, first = [], 0
    while first < len(ordered):
        last, length = first, len(ordered[first].tokens)
        while last < len(shared):
            shorter, saved = min(length, shared[last]), length * (last - first)
            starts_better_run = last + 1 < len(shared) and shared[last + 1] > 2 * shorter
            if (
                shorter < SHORTEST_TRUNK
                or shorter * (last + 1 - first) < saved
                or starts_better_run
            ):
                break
            last, length = last + 1, shorter
        if last > first:
            yield ordered[first].tokens[:length], list(ordered[first : last + 1])
        else:
            loose.append(ordered[first])
        first = last + 1
    yield (), loose


def by_depth(own: Sequence[Stem], trunk: int) -> dict[int, list[Stem]]:
    """Stems by the depth at which they fork. One with a single row gains nothing from forking."""
    groups = defaultdict(list)
    for stem in own:
        beyond = (len(stem.tokens) - trunk) // STEM_STEP * STEM_STEP if stem.rows[1:] else 0
        groups[trunk + beyond].append(stem)
    return groups
