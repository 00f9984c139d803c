"""Characters that a tokenizer drops, or turns into its unknown token.

A model pays little or nothing for those, so bits per byte would flatter it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import pyarrow.compute as pc

from zseval.errors import InputError
from zseval.grouping import grouped
from zseval.models.tokenizers.adapters import TokenizerAdapter
from zseval.plans.plan import Plan
from zseval.scoring.scored import UnscoredBytes
from zseval.types import NO_ANSWER, SAMPLED_CUTS, Tokens

LARGEST_HARMLESS_SHARE = 0.001
_MOST_NAMED = 20
# Characters for private use. A tokenizer that gives both the same ids knows neither.
_STRANGERS = ["\U000f0123", "\U0010abcd"]
_HALF_A_CHARACTER = "\ufffd"


def unscored_bytes(tokenizer: TokenizerAdapter, plan: Plan) -> list[UnscoredBytes]:
    """Find the benchmarks in which such characters are too many for a figure per byte."""
    found = {}
    for template in plan.info.templates:
        # Such windows leave some tokens out, so only decoding tells which bytes were scored.
        if template.tokenize in SAMPLED_CUTS and not tokenizer.decodes_faithfully:
            found[template.benchmark] = UnscoredBytes(template.benchmark, None, "")
    for benchmark, texts in _scored_texts(plan):
        whole = "".join(texts)
        lost = _lost_characters(tokenizer, sorted(set(whole)))
        sizes = {character: whole.count(character) * len(character.encode()) for character in lost}
        share = sum(sizes.values()) / max(1, len(whole.encode()))
        if share > LARGEST_HARMLESS_SHARE:
            commonest = sorted(lost, key=lambda character: -sizes[character])[:_MOST_NAMED]
            found[benchmark] = UnscoredBytes(benchmark, share, "".join(commonest))
    return list(found.values())


def _scored_texts(plan: Plan) -> Iterator[tuple[str, list[str]]]:
    """Give each benchmark's right answers, or documents, once for each of its formats."""
    key = ["benchmark", "item"]
    asked = plan.requests.select([*key, "format", "view", "option", "continuation"])
    asked = asked.filter(pc.field("view") == "question").join(
        plan.items.select([*key, "gold"]), key
    )
    is_counted = (pc.field("option") == pc.field("gold")) | (pc.field("gold") == NO_ANSWER)
    rows = asked.filter(is_counted).select(["benchmark", "format", "continuation"]).to_pylist()
    by_format = grouped(rows, lambda row: (row["benchmark"], row["format"]))
    for benchmark, format_name in sorted(by_format):
        yield benchmark, [row["continuation"] for row in by_format[benchmark, format_name]]


def _lost_characters(tokenizer: TokenizerAdapter, characters: Sequence[str]) -> list[str]:
    unknown = _ids_of_the_unknown(tokenizer)
    lost = []
    for character in characters:
        # A table of characters may refuse a probe. It would refuse the text too, and lose nothing.
        with suppress(InputError):
            if _is_lost(tokenizer, character, unknown):
                lost.append(character)
    return lost


def _is_lost(tokenizer: TokenizerAdapter, character: str, unknown: Tokens) -> bool:
    if character.isspace():
        # Many tokenizers write a space as part of the next word, and give it no id alone.
        apart, together = tokenizer.encode([f"q{character}z", "qz"])
        return apart == together
    (ids,) = tokenizer.encode([character])
    if ids in ((), unknown):
        return True
    # A tokenizer of bytes may know only some of a character's.
    return (
        tokenizer.can_decode
        and character != _HALF_A_CHARACTER
        and _HALF_A_CHARACTER in tokenizer.decode(ids)
    )


def _ids_of_the_unknown(tokenizer: TokenizerAdapter) -> Tokens:
    """Give the ids that the tokenizer has for any character that it lacks."""
    try:
        first, second = tokenizer.encode(_STRANGERS)
    except InputError:
        return ()
    return first if first == second else ()
