"""Options that differ as text and that a tokenizer turns into the same tokens."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

from zseval.grouping import grouped
from zseval.models.tokenizers.adapters import adapted
from zseval.scoring.encode.token_ids import TokenIds
from zseval.scoring.scored import UnreadableOptions
from zseval.tasks.benchmark import Benchmark


def unreadable_options(tokenizer: Any, benchmarks: Sequence[Benchmark]) -> list[UnreadableOptions]:
    """Find such options in the user's own questions.

    T5's tokenizer, for one, reads both "{" and "}" as its unknown token.
    """
    found = []
    for benchmark in benchmarks:
        if benchmark.source not in ("file", "records"):
            continue
        token_ids = TokenIds(adapted(tokenizer))
        all_options = [option for _, item in benchmark.items for option in item.options]
        token_ids.prepare([all_options], [])

        positions = []
        characters = ""
        for position, item in benchmark.items:
            by_tokens = grouped(dict.fromkeys(item.options), token_ids.of)
            lost = "".join(_differing_characters(options) for options in by_tokens.values())
            if lost:
                positions.append(position)
                characters += lost
        if positions:
            distinct_characters = "".join(dict.fromkeys(characters))
            found.append(UnreadableOptions(benchmark.name, positions, distinct_characters))
    return found


def _differing_characters(options: Sequence[str]) -> str:
    """Give the characters in which these options differ: "<^" for "2 < 3" and "2 ^ 3"."""
    first, *others = options
    characters = ""
    for other in others:
        edits = SequenceMatcher(None, first, other).get_opcodes()
        for operation, first_start, first_end, other_start, other_end in edits:
            if operation != "equal":
                characters += first[first_start:first_end] + other[other_start:other_end]
    return characters
