"""`compare --check`: is the other model clearly worse on the base's headlines?"""

import math
from collections.abc import Sequence

from zseval.analysis.comparing import Comparison, headline_mean
from zseval.analysis.contrasts import judged
from zseval.analysis.statistics import Z_95, mean_standard_error
from zseval.errors import InputError
from zseval.types import MEAN

MAX_BITS_PERCENT = 5.0


def _require_headlines(comparison: Comparison) -> None:
    found = {p.base.benchmark: p for p in comparison.headlines if p.base.is_headline}
    for cell in comparison.base.headline_cells:
        pair, other = found.get(cell.benchmark), comparison.other.label
        if pair is None or pair.other.shots != cell.shots:
            raise InputError(
                f"{other} lacks the base's headline on {cell.benchmark}: {cell.grid_name} with "
                f"{cell.shots} examples. Run both with the same suite or options."
            )


def _items_needed(sizes: Sequence[int], margin: float) -> int | None:
    """Per benchmark, if these are too few for even an unchanged model to be within the margin."""
    reach = Z_95 * 100 * math.sqrt(2)  # the interval of no differences, times n + 2
    if mean_standard_error([reach / (n + 2) for n in sizes]) < margin:
        return None
    return math.floor(reach / math.sqrt(len(sizes)) / margin) - 1


def failures(comparison: Comparison, max_bits: float = MAX_BITS_PERCENT) -> list[str]:
    """The causes, as sentences. The headlines and their mean are one family."""
    _require_headlines(comparison)
    pairs, margin = comparison.headlines, comparison.margin
    tests = judged([pair.contrast for pair in pairs] + [headline_mean(pairs)] * (len(pairs) > 1))
    causes = []
    for tested in tests:
        where = "the mean" if tested["benchmark"] == MEAN else tested["benchmark"]
        size = "{points:+.1f} points ({ci_low:+.1f} to {ci_high:+.1f})".format_map(tested)
        is_within = margin is not None and tested["ci_low"] > -margin
        if tested["verdict"] == "hurts" and not is_within:
            causes.append(f"Accuracy on {where} is clearly worse: {size}.")
        elif margin is not None and tested is tests[-1] and not is_within:
            needed = _items_needed(list(comparison.shared_items.values()), margin)
            advice = (
                f" No model can meet it on so few items: it needs {needed:,} per benchmark."
                if needed
                else ""
            )
            causes.append(
                f"Accuracy on {where} may be over {margin:g} points worse: {size}.{advice}"
            )
        bits = comparison.measure_beside(tested, "bits_per_byte")
        if bits["ci_low"] is not None and bits["ci_low"] > bits["base"] * max_bits / 100:
            causes.append(
                f"Bits per byte on {where} rose by {bits['percent']:.1f}%, "
                f"clearly over {max_bits:g}%."
            )
    return causes
