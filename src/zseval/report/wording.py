"""Figures and terms in words, the same in every table."""

from collections.abc import Iterable

from zseval.analysis.contrasts import UNCLEAR
from zseval.analysis.summary import Analysis
from zseval.prompts.formats import BUILT_IN
from zseval.prompts.rules import RULES
from zseval.report.document import BAD, GOOD, Entry
from zseval.types import Record

TOO_FEW = "too few items to tell"
MEASURE_NAMES = {
    "accuracy": "accuracy",
    "gold_probability": "gold probability",
    "bits_per_byte": "bits per byte",
}
_VERDICTS = {"helps": ("better", GOOD), "hurts": ("worse", BAD), UNCLEAR: ("not clear", "")}


def cell_name(record: Record) -> str:
    return record.get("strategy") or f"{record['format']}:{record['rule']}"


def interval(low: float | None, high: float | None, style: str = ".1f") -> str:
    return "" if low is None or high is None else f"{low:{style}} to {high:{style}}"


def with_interval(record: Record | None, mark: str = "") -> Entry:
    if record is None:
        return Entry("-")
    return Entry(f"{record['accuracy']:.1f}", "{ci_low:.1f}-{ci_high:.1f}".format_map(record), mark)


def change(tested: Record) -> Entry:
    bounds = interval(tested["ci_low"], tested["ci_high"], "+.1f")
    return Entry(f"{tested['points']:+.1f}", bounds, _VERDICTS[tested["verdict"]][1])


def size(tested: Record) -> str:
    return "{0.text} points ({0.detail})".format(change(tested))


def verdict(tested: Record) -> Entry:
    word, mark = _VERDICTS[tested["verdict"]]
    return Entry(word, mark=mark)


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def detectable_size(points: float) -> str:
    return TOO_FEW if points >= 100 else f"detectable: {points:.1f}"


def model_entry(analysis: Analysis) -> Entry:
    return Entry(analysis.label, run=analysis.record.folder)


def terms(analysis: Analysis, records: Iterable[Record]) -> str:
    """What the names of these cells mean."""
    records = list(records)
    named = {record.get("strategy") for record in records}
    meanings = [f"{s.name}: {s.meaning}" for s in analysis.study.strategies if s.name in named]
    others = [record for record in records if not record.get("strategy")]
    formats = dict.fromkeys(record["format"].partition("~")[0] for record in others)
    meanings += [f"{name}: {BUILT_IN[name]}" for name in formats if name in BUILT_IN]
    meanings += [
        f"{rule}: {RULES[rule].summary}"
        for rule in dict.fromkeys(r["rule"] for r in others)
        if rule in RULES
    ]
    return "; ".join(meanings) + "." if meanings else ""
