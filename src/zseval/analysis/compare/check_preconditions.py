"""What `--check` refuses to judge, since no outcome would say anything about the model."""

from zseval.analysis.compare.columns import headline_spots
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.mismatches import (
    are_generated_alike,
    pairs_of_runs,
    with_other_prompts,
)
from zseval.analysis.compare.pairs import Pair
from zseval.analysis.compare.systems import runs_of
from zseval.analysis.summaries.summary import Summary
from zseval.errors import InputError
from zseval.kinds.cell import Cell

LEAST_SHARED = 0.9  # of the smaller run's items
_FIRST_VERSION_WITH_TRAINED_IDS = 4  # of scoring; see models/tokenizers/trained_ids.py


def require_checkable(comparison: Comparison) -> None:
    for recipe in comparison.systems:
        if recipe.cut_short:
            raise InputError(
                f"{recipe.name} cannot be checked: not all of its seeds go as far as "
                f"{recipe.cut_short[0]}. Score the others' last steps, or name one with --step."
            )
    pairs = pairs_of_runs(comparison)
    # Every run is looked at for a lack first, since one that lacks a headline moves the others'.
    for pair in pairs:
        for headline in pair.base.runs[0].headlines:
            _require_headline(pair, headline)
    for pair in pairs:
        _require_the_same_questions(pair)
        _require_the_same_windows(pair)
        _require_each_main_metric(pair)
        _require_a_limit_to_hold(pair)
        _require_tokens_of_one_version(pair)
    for pair in comparison.pairs:
        for summary in comparison.summaries:
            _require_a_test(pair, summary)


def _require_headline(pair: Pair, headline: Cell) -> None:
    name = headline.benchmark.name
    for base, _ in pair.cell_pairs(pair.spots):
        if (base.benchmark.name, base.method) == (name, headline.method):
            return
    for cell in pair.other.runs[0].cells:
        if (cell.benchmark.name, cell.method) == (name, headline.method):
            shared = len(cell.rows_by_item.keys() & headline.rows_by_item.keys())
            raise _too_few_shared(pair, name, shared, min(len(cell), len(headline)))
    format, rule = headline.method
    raise InputError(
        f"{pair.other.name} cannot be checked: it lacks {pair.base.name}'s items of {name} under "
        f"-f {format} -r {rule}. Run both with the same suite or options."
    )


def _too_few_shared(pair: Pair, benchmark: str, shared: int, smaller: int) -> InputError:
    return InputError(
        f"{pair.other.name} cannot be checked: the runs share only {shared:,} of {smaller:,} items "
        f"of {benchmark}. Run all of them with the same --sample, --limit and --seed."
    )


def _require_the_same_questions(pair: Pair) -> None:
    """A check on other prompts, or on a few shared items, would say nothing about the model."""
    base = pair.base.name
    other = pair.other.name
    for column in pair.columns:
        shared = min(column.headline_of(base).size, column.headline_of(other).size)
        smaller = min(column.full_sizes[base], column.full_sizes[other])
        if shared < LEAST_SHARED * smaller:
            raise _too_few_shared(pair, column.first.benchmark.name, shared, smaller)
    for cells in pair.headline_pairs:
        if not are_generated_alike(cells):
            raise InputError(
                f"{other} cannot be checked: it wrote its answers to {cells.base.benchmark.name} "
                f"under other settings than {base}. Run lm-eval on both with the same --gen_kwargs."
            )
    if differing := with_other_prompts(pair, pair.headline_pairs):
        raise InputError(
            f"{other} cannot be checked: it saw other prompts or examples than {base} on "
            f"{differing[0].base.benchmark.name}. Run both with the same -f, --shots, --examples "
            "and --seed."
        )


def _require_the_same_windows(pair: Pair) -> None:
    """Refuse a text on which the check could fail for its windows' sake."""
    for base, other in pair.headline_pairs:
        if base.window and other.window and base.window != other.window:
            raise InputError(
                f"{other.model} cannot be checked on {base.benchmark.name}: its windows have "
                f"{other.window:,} tokens, and {base.model}'s have {base.window:,}. Run both with "
                f"--max-length {min(base.window, other.window)}."
            )


def _require_each_main_metric(pair: Pair) -> None:
    for cells in pair.headline_pairs:
        for cell in cells:
            task = cell.benchmark.lm_eval
            if task and task.lacks_its_main_metric:
                raise InputError(
                    f"{pair.other.name} cannot be checked on {cell.benchmark.name}: its main "
                    f"metric, {task.left_out[0]}, is no mean over items, and so has no test. Leave "
                    "that task out of the logs."
                )


def _require_tokens_of_one_version(pair: Pair) -> None:
    older, newer = sorted(
        runs_of([pair.base, pair.other]), key=lambda run: run.record.info.scoring_version
    )
    has_old_ids = older.record.info.scoring_version < _FIRST_VERSION_WITH_TRAINED_IDS
    if has_old_ids and newer.record.info.counts.rebuilt_ids > 0:
        raise InputError(
            f"{pair.other.name} cannot be checked: {older.label} was scored by an older zseval, "
            "which did not give this tokenizer's own tokens. Give its `zseval run` again."
        )


def _require_a_limit_to_hold(pair: Pair) -> None:
    """Refuse a benchmark that lost the only measure in which the check could read it."""
    for run in runs_of([pair.base, pair.other]):
        unscored = {entry.benchmark for entry in run.record.info.unscored_bytes}
        for cell in run.headlines:
            if (
                cell.benchmark.name in unscored
                and cell.measures
                and cell.main_measure.counts_tokens
            ):
                raise InputError(
                    f"{pair.other.name} cannot be checked on {cell.benchmark.name}: {run.label} "
                    "has no bits per byte there, since its tokenizer loses some of the text. Take "
                    "a text that it can read."
                )


def _require_a_test(pair: Pair, summary: Summary) -> None:
    """Refuse a summary on which the check could not fail."""
    opening = f"{pair.other.name} cannot be checked {summary.scope}"
    measure = summary.measure
    change = pair.change_in(summary)
    if change is None:
        (spot,) = headline_spots(summary.columns)
        reason = pair.why_not_tested(measure, spot)
        raise InputError(f"{opening}, because {reason}. Score both alike, or on more of it.")
    if change.loss_in_points is None and not change.difference.has_interval:
        raise InputError(
            f"{opening}: there is too little of it for a test. Score more of it, or for a text "
            "give a smaller --max-length."
        )
