"""Rules: arithmetic on stored scores. Arrays are (items, options), NaN for an absent option."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zseval.errors import InputError, check_name

log = logging.getLogger(__name__)

Floats = NDArray[np.float64]

DEFAULT_RULES = ("sum", "pmi")
_TRAITS = {
    "scores-text": "scores the option's text",
    "scores-letter": "scores a letter",
    "lists-options": "lists the options",
}


@dataclass(frozen=True)
class Views:
    """One benchmark's scores under one format."""

    scores: Mapping[str, Floats]  # by view, each (variants, items, options)
    tokens: Floats
    characters: Floats
    bytes: Floats

    def __getitem__(self, view: str) -> Floats:
        only: Floats = self.scores[view][0]
        return only


def _log_sum(values: Floats, axis: int) -> Floats:
    """The log of the sum of the exponentials, leaving out NaN."""
    total: Floats = np.logaddexp.reduce(np.where(np.isnan(values), -np.inf, values), axis=axis)
    return total


def log_softmax(values: Floats) -> Floats:
    return np.asarray(values - _log_sum(values, -1)[..., None])


def _log_mean_probability(variants: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        present = (~np.isnan(variants)).sum(0)
        return np.asarray(_log_sum(log_softmax(variants), 0) - np.log(present))


def _batch(views: Views) -> Floats:
    logprobs = log_softmax(views["question"])
    centred: Floats = logprobs - np.nanmean(logprobs, axis=0)
    return centred


def _cyclic(views: Views) -> Floats:
    return _log_mean_probability(
        np.concatenate([views.scores["question"], views.scores["rotation"]])
    )


@dataclass(frozen=True)
class Rule:
    summary: str
    apply: Callable[[Views], Floats]
    views: tuple[str, ...] = ("question",)
    needs: str | None = None  # a trait of the format
    gives_logprobs: bool = True  # or else it has no Brier score and no calibration error
    counts_tokens: bool = False
    competes: bool = True  # for the best cell


def _per(unit: str) -> Rule:
    def apply(views: Views) -> Floats:
        lengths: Floats = getattr(views, unit)
        return views["question"] / np.maximum(lengths, 1)

    return Rule(
        f"sum, divided by the option's {unit}",
        apply,
        needs="scores-text",
        gives_logprobs=False,
        counts_tokens=unit == "tokens",
    )


RULES = {
    "sum": Rule("the option's log-probability", lambda views: views["question"]),
    "pmi": Rule(
        "sum, minus the score without the question",
        lambda views: views["question"] - views["domain"],
        ("question", "domain"),
    ),
    "per-token": _per("tokens"),
    "per-char": _per("characters"),
    "per-byte": _per("bytes"),
    "pmi-empty": Rule(
        "sum, minus the score after an empty context",
        lambda views: views["question"] - views["empty"],
        ("question", "empty"),
    ),
    "contextual": Rule(
        "sum, minus the bias seen with content-free questions",
        lambda views: views["question"] - _log_mean_probability(views.scores["filler"]),
        ("question", "filler"),
    ),
    "batch": Rule(
        "the letter's score, minus its mean over the items", _batch, needs="scores-letter"
    ),
    "cyclic": Rule(
        "the mean probability over the list's rotations",
        _cyclic,
        ("question", "rotation"),
        needs="lists-options",
    ),
    "blind": Rule(
        "the score without the question", lambda views: views["domain"], ("domain",), competes=False
    ),
}


def rule_names(given: Iterable[str]) -> list[str]:
    names = [check_name("rule", name, (*RULES, "all")) for name in given]
    return list(
        dict.fromkeys(rule for name in names for rule in (RULES if name == "all" else [name]))
    )


def applies(rule: str, traits: Iterable[str]) -> bool:
    return RULES[rule].needs in (None, *traits)


class Offer(NamedTuple):
    """The rules that are asked of one benchmark under one format."""

    benchmark: str
    format: str
    traits: Sequence[str]
    rules: Sequence[str]


def announce_left_out(offers: Sequence[Offer]) -> None:
    """Say which rules skip which formats."""
    reasons = []
    for rule in dict.fromkeys(rule for offer in offers for rule in offer.rules):
        asked = [offer for offer in offers if rule in offer.rules]
        if skipped := [offer for offer in asked if not applies(rule, offer.traits)]:
            kept = {offer.format for offer in offers if offer not in skipped}
            where = dict.fromkeys(
                f"{o.format} on {o.benchmark}" if o.format in kept else o.format for o in skipped
            )
            needed = _TRAITS[RULES[rule].needs or ""]
            reasons.append(
                f"Skipping {rule} for {', '.join(where)}: it needs a format that {needed}."
            )
    if not any(applies(rule, offer.traits) for offer in offers for rule in offer.rules):
        raise InputError(f"Nothing to score. {' '.join(reasons)} Choose another -r or -f.")
    for reason in reasons:
        log.info("%s", reason)
