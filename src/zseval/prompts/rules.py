"""Rules: arithmetic on stored scores. Arrays are (items, options), NaN for an absent option."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zseval.errors import InputError, check_name
from zseval.types import Floats

log = logging.getLogger(__name__)

DEFAULT_RULES = ("sum", "pmi")
GREEDY = "greedy"
_TRAITS = {
    "scores-text": "scores the option's text",
    "scores-letter": "scores a letter",
    "lists-options": "lists the options",
    "scores-target": "scores one continuation and has no options, as on lambada",
}


@dataclass(frozen=True)
class Views:
    """One benchmark's scores under one format."""

    scores: Mapping[str, Floats]  # by view, each (variants, items, options)
    tokens: Floats
    characters: Floats
    bytes: Floats
    continuation_bytes: Floats  # with the separator, and whatever else is scored
    least_length: float = 1.0  # what an empty option's score is divided by

    def __getitem__(self, view: str) -> Floats:
        """Return the scores of a view that has one variant."""
        scores: Floats = self.scores[view][0]
        return scores


def _log_sum(values: Floats, axis: int) -> Floats:
    """Return the log of the sum of the exponentials, leaving out NaN."""
    total: Floats = np.logaddexp.reduce(np.where(np.isnan(values), -np.inf, values), axis=axis)
    return total


def log_softmax(values: Floats) -> Floats:
    return np.asarray(values - _log_sum(values, -1)[..., None])


def _log_mean_probability(variants: Floats) -> Floats:
    """Return the log of each option's softmax share, averaged over the variants that it has."""
    with np.errstate(divide="ignore", invalid="ignore"):
        variant_counts = (~np.isnan(variants)).sum(axis=0)
        return np.asarray(_log_sum(log_softmax(variants), axis=0) - np.log(variant_counts))


def _batch(views: Views) -> Floats:
    logprobs = log_softmax(views["question"])
    centred: Floats = logprobs - np.nanmean(logprobs, axis=0)
    return centred


def _length_fit(views: Views) -> Floats:
    """Take out what length explains, by one slope that is fitted within the items."""
    scores, lengths = views["question"], views.continuation_bytes
    option_counts = (~np.isnan(scores)).sum(axis=1, keepdims=True)
    score_gaps = scores - np.nanmean(scores, axis=1, keepdims=True)
    length_gaps = lengths - np.nanmean(lengths, axis=1, keepdims=True)
    spread = np.nansum(option_counts * length_gaps**2)
    slope = np.nansum(option_counts * length_gaps * score_gaps) / spread if spread else 0.0
    return np.asarray(scores - slope * lengths)


def _cyclic(views: Views) -> Floats:
    all_rotations = np.concatenate([views.scores["question"], views.scores["rotation"]])
    return _log_mean_probability(all_rotations)


@dataclass(frozen=True)
class Rule:
    summary: str
    apply: Callable[[Views], Floats]
    views: tuple[str, ...] = ("question",)
    needs: str | None = None  # a trait of the format
    gives_logprobs: bool = True  # or else it has no Brier score and no calibration error
    counts_tokens: bool = False
    competes: bool = True  # for the best wording and rule


def _per(unit: str) -> Rule:
    """Make the rule that divides by an option's length in `unit`, which is a field of Views."""

    def apply(views: Views) -> Floats:
        lengths: Floats = getattr(views, unit)
        means = views["question"] / np.maximum(lengths, views.least_length)
        if unit == "tokens":
            # CORE can leave an option no token to score. Its 0 wins only if it is the first.
            means[:, 1:][lengths[:, 1:] == 0] = -np.inf
        return means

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
    "length-fit": Rule(
        "sum, minus what the option's length explains", _length_fit, needs="scores-text"
    ),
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
    # A target has nothing to be ranked against. Whether it is right is stored with its score.
    GREEDY: Rule(
        "right where each token of the continuation is the most probable one",
        lambda views: views["question"],
        needs="scores-target",
        gives_logprobs=False,
    ),
}
CHOICE_RULES = tuple(name for name in RULES if name != GREEDY)  # what `all` stands for


def rule_names(given: Iterable[str]) -> list[str]:
    """Return the rules that the values of -r stand for, each once and in their order."""
    names: list[str] = []
    for name in given:
        if check_name("rule", name, (*RULES, "all")) == "all":
            names += CHOICE_RULES
        else:
            names.append(name)
    return list(dict.fromkeys(names))


def applies(rule: str, traits: Iterable[str]) -> bool:
    """Whether the rule can be used under a format with these traits."""
    needed = RULES[rule].needs
    return needed is None or needed in traits


def needed_views(rules: Sequence[str], traits: Sequence[str]) -> tuple[str, ...]:
    views: list[str] = []
    for rule in rules:
        if applies(rule, traits):
            # The question view gives the lengths, and lets any run be read under `sum`.
            views += ["question", *RULES[rule].views]
    return tuple(dict.fromkeys(views))


class Offer(NamedTuple):
    """The rules that are asked of one benchmark under one format."""

    benchmark: str
    format: str
    traits: Sequence[str]
    rules: Sequence[str]


def reasons_left_out(offers: Sequence[Offer]) -> list[str]:
    """Return a sentence for each rule that does not apply to some of its formats."""
    asked_rules: list[str] = []
    for offer in offers:
        asked_rules += offer.rules
    reasons = []
    for rule in dict.fromkeys(asked_rules):
        asked = [offer for offer in offers if rule in offer.rules]
        skipped = [offer for offer in asked if not applies(rule, offer.traits)]
        if not skipped:
            continue
        # A format that is skipped on only some benchmarks is named with those.
        formats_elsewhere = {offer.format for offer in offers if offer not in skipped}
        places = []
        for offer in skipped:
            if offer.format in formats_elsewhere:
                places.append(f"{offer.format} on {offer.benchmark}")
            else:
                places.append(offer.format)
        where = ", ".join(dict.fromkeys(places))
        needed = _TRAITS[RULES[rule].needs or ""]
        reasons.append(f"Skipping {rule} for {where}: it needs a format that {needed}.")
    return reasons


def _has_a_rule(offer: Offer) -> bool:
    return any(applies(rule, offer.traits) for rule in offer.rules)


def announce_left_out(offers: Sequence[Offer]) -> None:
    """Say which rules skip which formats, and refuse if that leaves nothing."""
    reasons = reasons_left_out(offers)
    if not any(map(_has_a_rule, offers)):
        raise InputError(f"Nothing to score. {' '.join(reasons)} Choose another -r or -f.")
    for reason in reasons:
        log.info("%s", reason)
