"""What `--check` refuses to judge, since no outcome would say anything about the model."""

from zseval.analysis.cells import Cell
from zseval.analysis.comparison import Comparison, ModelPair
from zseval.analysis.mismatches import with_other_prompts
from zseval.analysis.texts import FEWEST_DOCUMENTS, TEXT_BITS_PER_BYTE, TextCell
from zseval.errors import InputError

LEAST_SHARED = 0.9  # of the smaller run's items
_FIRST_VERSION_WITH_TRAINED_IDS = 4  # of scoring; see models/trained_ids.py


def require_checkable(comparison: Comparison) -> None:
    # Every run is looked at for a lack first, since one that lacks a headline moves the others'.
    for pair in comparison.pairs_of_runs:
        for headline in pair.base.all_headlines:
            _require_headline(pair, headline)
    for pair in comparison.pairs_of_runs:
        _require_the_same_questions(pair)
        _require_the_same_windows(pair)
        _require_tokens_of_one_version(pair)
        _require_bits_of_texts(pair)
    for pair in comparison.pairs:
        _require_tests(pair)


def _require_headline(pair: ModelPair, headline: Cell) -> None:
    name = headline.benchmark.name
    for base, _ in pair.cell_pairs:
        if (base.benchmark.name, base.method) == (name, headline.method):
            return
    format, rule = headline.method
    raise InputError(
        f"{pair.other.label} cannot be checked: it lacks {pair.base.label}'s items of {name} under "
        f"-f {format} -r {rule}. Run both with the same suite or options."
    )


def _require_the_same_questions(pair: ModelPair) -> None:
    """A check on other prompts, or on a few shared items, would say nothing about the model."""
    base = pair.base.label
    other = pair.other.label
    for column in pair.all_columns:
        shared = len(column.first)
        smaller = min(column.full_sizes[base], column.full_sizes[other])
        if shared < LEAST_SHARED * smaller:
            raise InputError(
                f"{other} cannot be checked: the runs share only {shared:,} of {smaller:,} items "
                f"of {column.first.benchmark.name}. Run all of them with the same --sample, "
                "--limit and --seed."
            )
    if differing := with_other_prompts(pair, pair.all_headline_pairs):
        raise InputError(
            f"{other} cannot be checked: it saw other prompts or examples than {base} on "
            f"{differing[0].base.benchmark.name}. Run both with the same -f, --shots, --examples "
            "and --seed."
        )


def _require_the_same_windows(pair: ModelPair) -> None:
    """Refuse a text on which the check could fail for its windows' sake."""
    for base, other in pair.all_headline_pairs:
        if base.window and other.window and base.window != other.window:
            raise InputError(
                f"{other.model} cannot be checked on {base.benchmark.name}: its windows have "
                f"{other.window:,} tokens, and {base.model}'s have {base.window:,}. Run both with "
                f"--max-length {min(base.window, other.window)}."
            )


def _require_tokens_of_one_version(pair: ModelPair) -> None:
    older, newer = sorted((pair.base, pair.other), key=lambda run: run.record.info.scoring_version)
    has_old_ids = older.record.info.scoring_version < _FIRST_VERSION_WITH_TRAINED_IDS
    if has_old_ids and newer.record.info.counts.rebuilt_ids > 0:
        raise InputError(
            f"{pair.other.label} cannot be checked: {older.label} was scored by an older zseval, "
            "which did not give this tokenizer's own tokens. Give its `zseval run` again."
        )


def _require_bits_of_texts(pair: ModelPair) -> None:
    for cells in pair.all_headline_pairs:
        for cell in cells:
            if isinstance(cell, TextCell) and TEXT_BITS_PER_BYTE not in cell.measures:
                raise InputError(
                    f"{pair.other.label} cannot be checked on {cell.benchmark.name}: {cell.model} "
                    "has no bits per byte there, since its tokenizer loses some of the text. Take "
                    "a text that it can read."
                )


def _require_tests(pair: ModelPair) -> None:
    """Refuse a benchmark without an accuracy on which the check could not fail."""
    for cells in pair.all_headline_pairs:
        base, other = cells
        if base.has_accuracy:
            continue
        change = pair.headline(base.main_measure, cells) if base.measures else None
        if change is not None and change.difference.has_interval:
            continue
        if not isinstance(base, TextCell):
            cause = "the runs share too few values of its metric. Run both on more items."
        elif change is None:
            cause = (
                f"it has another tokenizer than {base.model}, so their windows cannot be paired. "
                f"Score a text of {FEWEST_DOCUMENTS} documents or more."
            )
        else:
            cause = (
                "one window is too few for a test. Score a longer text, or give a smaller "
                "--max-length."
            )
        raise InputError(f"{other.model} cannot be checked on {base.benchmark.name}: {cause}")
