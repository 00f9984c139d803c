"""Plan where to fork: after a trunk, such as shared examples, and after each question's stem."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from zseval.backends.local.rows import Row, separate_rows
from zseval.scoring.prefixes import TokenSequence, common_prefix
from zseval.types import Tokens

SHORTEST_TRUNK = 48  # tokens; a shorter one saves less than its own forward pass costs
STEM_STEP = 4  # only stems of one length can share a batch, so lengths are rounded down to this


class Stem(NamedTuple):
    """What a question's options start with. None of its tokens predicts a target."""

    tokens: Tokens
    rows: list[Row]  # each starts with the stem, and has no branch

    @property
    def longest_row(self) -> int:
        return max(len(row.tokens) for row in self.rows)


Group = tuple[Tokens, list[Stem]]  # a trunk, and the stems that start with it


def sorted_stems(sequences: Sequence[TokenSequence]) -> list[Stem]:
    rows_by_stem = defaultdict(list)
    for row in separate_rows(sequences, max_slots=None):
        stem_tokens = tuple(row.tokens[: min(row.predictors)])
        rows_by_stem[stem_tokens].append(row)
    return [Stem(tokens, rows_by_stem[tokens]) for tokens in sorted(rows_by_stem)]


def group_by_trunk(stems: Sequence[Stem]) -> Iterator[Group]:
    """Yield each trunk with the sorted stems that start with it, then the rest with no trunk."""
    shared_with_next = [
        common_prefix(stem.tokens, next_stem.tokens) for stem, next_stem in pairwise(stems)
    ]
    without_trunk = []
    first = 0
    while first < len(stems):
        last, trunk_length = _grow_group(first, len(stems[first].tokens), shared_with_next)
        if last > first:
            yield stems[first].tokens[:trunk_length], list(stems[first : last + 1])
        else:
            without_trunk.append(stems[first])
        first = last + 1
    yield (), without_trunk


def longest_group_first(groups: Iterable[Group]) -> list[Group]:
    def longest_row(group: Group) -> int:
        _, stems = group
        return max((stem.longest_row for stem in stems), default=0)

    return sorted(groups, key=longest_row, reverse=True)


def _grow_group(first: int, trunk_length: int, shared_with_next: Sequence[int]) -> tuple[int, int]:
    """Add stems to a group while that pays. Give its last stem's index and its trunk's length."""
    last = first
    while last < len(shared_with_next):
        new_length = min(trunk_length, shared_with_next[last])
        saved_tokens = trunk_length * (last - first)
        new_saved_tokens = new_length * (last + 1 - first)
        next_starts_better_group = (
            last + 1 < len(shared_with_next) and shared_with_next[last + 1] > 2 * new_length
        )
        if (
            new_length < SHORTEST_TRUNK
            or new_saved_tokens < saved_tokens
            or next_starts_better_group
        ):
            break
        last += 1
        trunk_length = new_length
    return last, trunk_length


def group_by_depth(stems: Sequence[Stem], trunk_length: int) -> dict[int, list[Stem]]:
    """Group stems by the depth at which their rows fork."""
    stems_by_depth = defaultdict(list)
    for stem in stems:
        depth = trunk_length
        # A stem with a single row would gain nothing from a fork after the trunk's.
        if len(stem.rows) > 1:
            whole_steps = (len(stem.tokens) - trunk_length) // STEM_STEP
            depth += whole_steps * STEM_STEP
        stems_by_depth[depth].append(stem)
    return stems_by_depth
